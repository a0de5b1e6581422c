"""The simulator of Shin, Kim and Ko (2023), section 3, and their three data sets. Needs only NumPy."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

ROWS, COLUMNS = 700, 1200  # 1 s by 0.3°
KNOT = 1852 / 3600  # m/s
SPLITS = ("train", "validation", "test")

_PROFILE = np.arange(-12, 13)  # beyond four of the widest sigmas a target rounds to zero in 8 bits


class Case(NamedTuple):
    detection_probability: float
    snr_db: float
    gaps: bool = False  # whether a target also falls silent for long runs of rows


@dataclass(frozen=True)
class PaperSet:
    """Records are dealt to `cases` in turn. `sizes` follows the order of `SPLITS`."""

    cases: tuple[Case, ...]
    sizes: tuple[int, int, int]


PAPER_SETS = {
    "pd100-snr15": PaperSet((Case(1.0, 15),), (19_164, 300, 1_000)),
    "pd50-snr5": PaperSet((Case(0.5, 5),), (19_164, 300, 1_000)),
    "composite": PaperSet(
        tuple(Case(*case) for case in product((1.0, 0.8, 0.5), (15, 10, 5))), (40_500, 2_700, 2_700)
    ),
}
# Ours, to find where context along time pays.
HARDER_SETS = {
    "pd50-snr0": PaperSet((Case(0.5, 0),), (19_164, 300, 1_000)),
    "pd20-snr5": PaperSet((Case(0.2, 5),), (19_164, 300, 1_000)),
    "gaps": PaperSet((Case(0.8, 10, gaps=True),), (19_164, 300, 1_000)),
}
GAP_ROWS = (32, 96)
_SETS = PAPER_SETS | HARDER_SETS
_STREAMS = [*PAPER_SETS, "wide", *HARDER_SETS]  # of random numbers; the wide simulation has the fourth


class Window(NamedTuple):
    """Part of a record. Its columns may run past 180° and wrap."""

    top: int = 0
    left: int = 0
    height: int = ROWS
    width: int = COLUMNS


def _own_heading(rng: np.random.Generator) -> np.ndarray:
    """Degrees in each row: a leg, a turn, a leg, a turn, and straight on."""
    turn_rate = np.zeros(ROWS)
    end = 0
    for _ in range(2):
        start = end + int(rng.integers(180, 201))
        end = start + int(rng.integers(50, 81))
        turn_rate[start:end] = rng.choice((-1, 1)) * rng.uniform(0.3, 0.5)
    return rng.uniform(0, 360) + turn_rate.cumsum()


def _unit(degrees: float | np.ndarray) -> np.ndarray:
    """A compass direction as north + i·east."""
    return np.exp(1j * np.radians(degrees))


def target_columns(rng: np.random.Generator) -> np.ndarray:
    """The label pixel of each target in each row, as (targets, ROWS)."""
    seconds = np.arange(ROWS)
    heading = _own_heading(rng)
    own_position = (rng.choice((3, 5, 7)) * KNOT * _unit(heading)).cumsum()
    relative, sinusoid = rng.random(2) < 0.5
    bearings = []
    for _ in range(2 if rng.random() < 1 / 3 else 1):
        start = rng.choice((10_000, 18_000)) * _unit(rng.uniform(0, 360))
        velocity = rng.choice((5, 10, 15)) * KNOT * _unit(rng.uniform(0, 360))
        bearing = np.angle(start + velocity * seconds - own_position, deg=True)
        if relative:
            bearing -= heading
        if sinusoid:
            bearing += rng.uniform(1, 5) * np.sin(
                2 * np.pi * (seconds / rng.uniform(100, 350) + rng.random())
            )
        bearings.append(bearing)
    return np.rint((np.array(bearings) + 180) * COLUMNS / 360).astype(np.int64) % COLUMNS


def _heard(rng: np.random.Generator, rows: int) -> np.ndarray:
    """(rows, 1): a gap of one length, then twice as long without one, over and over."""
    gap = rng.integers(GAP_ROWS[0], GAP_ROWS[1] + 1)
    return (np.arange(rows)[:, None] + rng.integers(3 * gap)) % (3 * gap) >= gap


def render(
    rng: np.random.Generator, columns: np.ndarray, case: Case, window: Window
) -> tuple[np.ndarray, np.ndarray]:
    """The 8-bit image and boolean label of one window, at a cost in proportion to its size."""
    image = rng.standard_normal((window.height, window.width), np.float32)
    image *= 10 ** (-case.snr_db / 20)
    label = np.zeros(image.shape, bool)
    for centres in columns[:, window.top : window.top + window.height]:
        sigma = rng.uniform(1, 3, (window.height, 1))
        detected = rng.random((window.height, 1)) < case.detection_probability
        if case.gaps:
            detected &= _heard(rng, window.height)
        profile = detected * np.exp(-(_PROFILE**2) / (2 * sigma**2))
        spread = (centres[:, None] + _PROFILE - window.left) % COLUMNS
        rows, taps = np.nonzero(spread < window.width)
        pixels = spread[rows, taps]
        image[rows, pixels] += profile[rows, taps]
        on_label = _PROFILE[taps] == 0
        label[rows[on_label], pixels[on_label]] = True
    image.clip(0, 1, out=image)
    image *= 255
    return np.rint(image, out=image).astype(np.uint8), label


def window_on_target(rng: np.random.Generator, columns: np.ndarray, height: int, width: int) -> Window:
    top = int(rng.integers(ROWS - height + 1))
    anchor = columns[rng.integers(len(columns)), top + height // 2]
    return Window(top, int(anchor - rng.integers(width)), height, width)


@dataclass(frozen=True)
class PaperRecords:
    """One split of a data set. Item `i` is an (image, label) pair that depends only on the fields.

    With `crop=(height, width)` an item is one window of its record, placed at random over a target.
    """

    name: str = "composite"
    split: str = "train"
    seed: int = 0
    crop: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        if self.name not in _SETS:
            raise ValueError(f"unknown data set {self.name!r}: choose from {', '.join(_SETS)}")
        if self.split not in SPLITS:
            raise ValueError(f"unknown split {self.split!r}: choose from {', '.join(SPLITS)}")
        if self.crop and not (0 < self.crop[0] <= ROWS and 0 < self.crop[1] <= COLUMNS):
            raise ValueError(
                f"a crop of {self.crop} does not fit a record of {ROWS} rows by {COLUMNS} columns"
            )

    def __len__(self) -> int:
        return _SETS[self.name].sizes[SPLITS.index(self.split)]

    def case(self, index: int) -> Case:
        cases = _SETS[self.name].cases
        return cases[index % len(cases)]

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        if not 0 <= index < len(self):
            raise IndexError(f"{self.name} has {len(self)} {self.split} records, so no record {index}")
        stream = (_STREAMS.index(self.name), SPLITS.index(self.split), index)
        rng = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=stream))
        columns = target_columns(rng)
        window = window_on_target(rng, columns, *self.crop) if self.crop else Window()
        return render(rng, columns, self.case(index), window)

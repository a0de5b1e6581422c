"""The tracker on simulated records, with default settings."""

import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from statistics import median

import numpy as np
from scipy.ndimage import maximum_filter

from btrkernels.models import Detector, track
from btrkernels.models.inference.sampling import reduced_width
from btrkernels.models.simulate.paper import COLUMNS, ROWS, PaperRecords
from btrkernels.models.simulate.scenes import KINDS
from btrkernels.models.tracking.confidence import TOLERANCE
from btrkernels.models.tracking.scoring import Points, Score
from btrkernels.models.tracking.tracks import Tracks

from .calibration import Bin, binned
from .case import Case, Tracker, our_tracks, ours
from .results import Scores
from .scenes import BUSY_TARGETS, as_case, busy_scene, compared, scenes

SHAPE = (ROWS, COLUMNS)
NOISES: dict[str, Callable[[np.random.Generator], np.ndarray]] = {
    "the paper's": lambda rng: rng.normal(0, 10 ** (-rng.choice((5, 10, 15)) / 20), SHAPE).clip(0, 1),
    "Gaussian": lambda rng: rng.standard_normal(SHAPE),
    "Rayleigh": lambda rng: rng.rayleigh(size=SHAPE),
    "dB": lambda rng: 10 * np.log10(rng.gamma(4, size=SHAPE)),
    "counts": lambda rng: rng.poisson(10 ** rng.uniform(-2, 0), SHAPE),
}
WIDE_SHAPE = (500, 360)


def nearest_pixels(tracks: Tracks) -> np.ndarray:
    """What the CSV says: one pixel for each row and track."""
    pixels = np.zeros_like(tracks.mask)
    for one in tracks:
        pixels[one.rows, np.rint(one.columns).astype(int) % pixels.shape[1]] = True
    return pixels


def overlap(found: np.ndarray, true: np.ndarray, rows: int = 0, columns: int = 0) -> np.ndarray:
    """True cells with a found one within reach, all true cells, and the same two counts the other way."""
    size = (2 * rows + 1, 2 * columns + 1)
    near_found, near_true = (maximum_filter(cells, size, mode="constant") for cells in (found, true))
    return np.array([(true & near_found).sum(), true.sum(), (found & near_true).sum(), found.sum()])


def f_score(counts: np.ndarray, beta: float) -> float:
    recall, precision = counts[::2] / np.maximum(counts[1::2], 1)
    return (1 + beta**2) * precision * recall / (beta**2 * precision + recall or 1)


def describe(counts: np.ndarray, beta: float) -> str:
    recall, precision = 100 * counts[::2] / np.maximum(counts[1::2], 1)
    return f"F{beta} {100 * f_score(counts, beta):.2f} (recall {recall:.2f}, precision {precision:.2f})"


def paper(model: Detector, name: str, count: int, seed: int) -> str:
    records = PaperRecords(name, "test", seed)
    masks, tables, miscounted = [], [], []
    for index in range(count):
        image, label = records[index]
        tracks = track(image, model=model)
        masks.append(overlap(tracks.mask, label))
        tables.append(overlap(nearest_pixels(tracks), label))
        if len(tracks) != label.sum(1).max():
            miscounted.append(index)
    worst = min(range(count), key=lambda index: f_score(masks[index], 3))
    return (
        f"mask {describe(np.sum(masks, 0), 3)}; CSV {describe(np.sum(tables, 0), 3)};\n"
        f"  worst record {worst}, F3 {100 * f_score(masks[worst], 3):.1f}; tracks miscounted in {miscounted}"
    )


def noise(model: Detector, count: int, seed: int) -> str:
    alarms = dict.fromkeys(NOISES, 0)
    for index in range(count):
        kind = list(NOISES)[index % len(NOISES)]
        alarms[kind] += bool(track(NOISES[kind](np.random.default_rng([seed, index])), model=model))
    return f"{sum(alarms.values())} of {count} records yield a track: {alarms}"


def _pooled(tracker: Tracker, cases: Iterable[Case]) -> Score:
    return sum((case.score(tracker(case)) for case in cases), Score())


def wide(model: Detector, count: int, seed: int) -> str:
    return str(_pooled(partial(ours, model=model), map(as_case, scenes(count, seed, WIDE_SHAPE))))


def clutter(model: Detector, count: int, seed: int) -> str:
    alarms = sum(
        bool(our_tracks(as_case(scene), model)) for scene in scenes(count, seed, WIDE_SHAPE, targets=0)
    )
    return f"{alarms} of {count} records yield a track"


def scene_scores(trackers: Mapping[str, Tracker], count: int, seed: int) -> Scores:
    """For each kind of scene. It takes a twentieth of `count` of each, since Stone Soup is slow."""
    table = {}
    for kind in KINDS:
        cases = list(map(as_case, scenes(max(count // 20, 1), seed, WIDE_SHAPE, kind=kind)))
        table[kind] = {name: _pooled(tracker, cases) for name, tracker in trackers.items()}
    return table


def calibration(model: Detector, count: int, seed: int) -> list[Bin]:
    confidence, right = [], []
    for scene in scenes(count, seed, WIDE_SHAPE):
        tracks = our_tracks(as_case(scene), model)
        tolerance = TOLERANCE * WIDE_SHAPE[1] / reduced_width(scene.image)  # as `confidence` is defined
        comparison = compared(scene, Points.of_tracks(tracks), tolerance)
        confidence.append(np.concatenate([[], *(one.confidence for one in tracks)])[comparison.source])
        right.append(comparison.right)
    return binned(np.concatenate(confidence), np.concatenate(right))


def speed(model: Detector, seed: int) -> str:
    records, seconds = PaperRecords("composite", "test", seed), []
    for index in range(27):
        image, _ = records[index]
        started = time.perf_counter()
        track(image, model=model)
        seconds.append(time.perf_counter() - started)
    return f"median {median(seconds):.3f} s, slowest {max(seconds):.3f} s for {ROWS}×{COLUMNS}"


def busy(model: Detector, seed: int) -> str:
    case = as_case(busy_scene(np.random.default_rng(seed)))
    started = time.process_time()
    found = ours(case, model)
    seconds = time.process_time() - started
    size = "{:,}×{:,} with {} targets".format(*case.image.shape, BUSY_TARGETS)
    return f"{seconds:.1f} core-seconds for {size}; {case.score(found)}"

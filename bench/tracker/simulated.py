"""The tracker on simulated records, with default settings."""

import time
from collections.abc import Callable
from statistics import median

import numpy as np
from scipy.ndimage import maximum_filter

from btrkernels.models import Detector, track
from btrkernels.models.simulate.paper import COLUMNS, ROWS, PaperRecords
from btrkernels.models.simulate.scenes import simulate_scene
from btrkernels.models.tracking.tracks import Tracks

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


def wide(model: Detector, count: int, seed: int, targets: int | None) -> str:
    counts, alarms = [], 0
    for index in range(count):
        scene = simulate_scene(np.random.default_rng([seed, index]), *WIDE_SHAPE, targets)
        tracks = track(scene.image, bearings=None if scene.wrap else (0, 180), model=model)
        counts.append(overlap(nearest_pixels(tracks), scene.label, 0, 2))
        alarms += bool(tracks)
    return f"{alarms} of {count} records yield a track" if targets == 0 else describe(np.sum(counts, 0), 1)


def speed(model: Detector, seed: int) -> str:
    records, seconds = PaperRecords("composite", "test", seed), []
    for index in range(27):
        image, _ = records[index]
        started = time.perf_counter()
        track(image, model=model)
        seconds.append(time.perf_counter() - started)
    return f"median {median(seconds):.3f} s, slowest {max(seconds):.3f} s for {ROWS}×{COLUMNS}"

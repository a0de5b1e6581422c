"""Simulated scenes as cases. A point is right if it is paired with a sounding target within two columns."""

from collections.abc import Iterator

import numpy as np

from btrkernels.models.simulate.scenes import Scene, simulate_scene
from btrkernels.models.tracking.scoring import Comparison, Points, compare

from .case import Case, bearings_at

COLUMNS_APART = 2
BUSY_SHAPE, BUSY_TARGETS = (7000, 1200), 300


def scenes(
    count: int, seed: int, shape: tuple[int, int], targets: int | None = None, kind: str | None = None
) -> Iterator[Scene]:
    return (
        simulate_scene(np.random.default_rng([seed, index]), *shape, targets, kind=kind)
        for index in range(count)
    )


def busy_scene(rng: np.random.Generator) -> Scene:
    """Strong targets in Rayleigh noise, each on a steady course for 300 to 1,100 rows: about 30 at a time."""
    height, width = BUSY_SHAPE
    image = rng.rayleigh(size=BUSY_SHAPE).astype(np.float32)
    columns = np.full((BUSY_TARGETS, height), np.nan)
    for path in columns:
        length = rng.integers(300, 1101)
        rows = rng.integers(height - length + 1) + np.arange(length)
        path[rows] = (rng.uniform(0, width) + rng.uniform(-0.5, 0.5) * np.arange(length)) % width
        near = np.rint(path[rows, None]).astype(int) + np.arange(-5, 6)
        image[rows[:, None], near % width] += 4 * np.exp(-0.5 * ((near - path[rows, None]) / 1.5) ** 2)
    return Scene(image, columns, np.isfinite(columns), wrap=True)


def _bearings(scene: Scene) -> np.ndarray:
    return np.linspace(0, 360 if scene.wrap else 180, scene.image.shape[1], endpoint=False)


def compared(scene: Scene, found: Points, columns_apart: float = COLUMNS_APART) -> Comparison:
    bearings, (targets, rows) = _bearings(scene), scene.sounding.nonzero()
    true = Points.of(targets, rows, bearings_at(scene.columns[scene.sounding], bearings))
    return compare(found, true, columns_apart * bearings[1], complete=True, seconds_per_row=1)


def as_case(scene: Scene) -> Case:
    return Case(scene.image, _bearings(scene), 1, lambda found: compared(scene, found).score)

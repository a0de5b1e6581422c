"""What is bright but no target, in drawn scenes."""

import numpy as np
from numpy.random import Generator

from .draws import log_uniform, span, spans, wander
from .sources import lifetime

# Shares of the scenes that have each.
_AMBIENT, _BANDS, _GAIN_CHANGES, _INTERFERENCE, _TRANSIENTS = 0.45, 0.4, 0.3, 0.3, 0.3


def draw_clutter(rng: Generator, shape: tuple[int, int], beam: float) -> np.ndarray:
    """In units of the noise."""
    height, width = shape
    columns = np.arange(width, dtype=np.float32)
    field = np.zeros(shape, np.float32)
    for _ in range(2 if rng.random() < _AMBIENT else 0):  # directional noise that drifts
        across = wander(rng, width, log_uniform(rng, 15, 100) + 8 * beam)
        field += np.outer(1 + 0.5 * wander(rng, height, 60), across * log_uniform(rng, 0.1, 4))
    for _ in range(rng.poisson(1 + width / 300) if rng.random() < _BANDS else 0):
        field += _band(rng, shape, beam)
    if rng.random() < _GAIN_CHANGES:
        field += wander(rng, height, log_uniform(rng, 0.3, 40))[:, None] * log_uniform(rng, 0.1, 2)
    for rows in spans(rng, height, 40, 1, 6) if rng.random() < _INTERFERENCE else ():
        sector = slice(None) if rng.random() < 0.6 else span(rng, width, 10 + 8 * beam, width + 80)
        field[rows, sector] += log_uniform(rng, 1, 30)
    for _ in range(
        rng.poisson(field.size * log_uniform(rng, 5e-5, 1e-3)) if rng.random() < _TRANSIENTS else 0
    ):
        offset = (columns - rng.uniform(0, width)) / (beam * log_uniform(rng, 0.7, 3))
        field[span(rng, height, 1, 4)] += np.exp(-0.5 * np.minimum(offset**2, 60)) * log_uniform(rng, 2, 30)
    return field


def _band(rng: Generator, shape: tuple[int, int], beam: float) -> np.ndarray:
    """Much wider than a beam, with soft or hard edges. Some drift, and some switch on and off."""
    height, width = shape
    half_width = log_uniform(rng, 1, 5) * (6 + 3 * beam)
    drift = rng.normal(0, 0.1) * np.arange(height, dtype=np.float32)[:, None] if rng.random() < 0.3 else 0
    offset = np.abs(np.arange(width, dtype=np.float32) - rng.uniform(0, width) - drift) / half_width
    band = np.exp(-np.minimum(offset ** (2, 2, 4, 12)[rng.integers(4)], 30))
    return band * (lifetime(rng, height) * log_uniform(rng, 0.4, 8))[:, None]

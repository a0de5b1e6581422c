"""Random numbers, curves and spans that every part of a scene is drawn from."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np
from numpy.random import Generator

Option = TypeVar("Option")


def one_of(rng: Generator, shares: Mapping[Option, float]) -> Option:
    bounds = np.cumsum(list(shares.values()))
    return list(shares)[bounds.searchsorted(rng.random() * bounds[-1])]


def log_uniform(rng: Generator, low: float, high: float, skew: float = 1) -> float:
    """A `skew` above 1 favours low values."""
    return low * (high / low) ** (rng.random() ** skew)


def sign(rng: Generator) -> int:
    return 1 if rng.random() < 0.5 else -1


def wander(rng: Generator, length: int, scale: float) -> np.ndarray:
    """A smooth random curve of unit variance that changes over about `scale` samples."""
    waves = rng.normal(0, 1 / scale, (4, 1)) * np.arange(length) + rng.uniform(0, 2 * np.pi, (4, 1))
    return np.sin(waves.astype(np.float32)).sum(0) * np.float32(0.5**0.5)


def span(rng: Generator, length: int, shortest: float, longest: float) -> slice:
    size = round(log_uniform(rng, shortest, longest))
    start = rng.integers(-size // 2, length)
    return slice(max(start, 0), max(start + size, 0))


def spans(rng: Generator, length: int, spacing: float, shortest: float, longest: float) -> list[slice]:
    """About one in every `spacing` samples."""
    return [span(rng, length, shortest, longest) for _ in range(rng.poisson(length / spacing))]

"""Whether `confidence` is the probability that a point is right."""

from typing import NamedTuple

import numpy as np

BINS = 10


class Bin(NamedTuple):
    least: float
    points: int
    confidence: float  # the mean
    right: float  # the share


def binned(confidence: np.ndarray, right: np.ndarray) -> list[Bin]:
    """The bins of equal width that hold any point."""
    places = np.minimum((confidence * BINS).astype(int), BINS - 1)
    members = {place / BINS: places == place for place in np.unique(places).tolist()}
    return [
        Bin(least, int(inside.sum()), float(confidence[inside].mean()), float(right[inside].mean()))
        for least, inside in members.items()
    ]


def expected_error(bins: list[Bin]) -> float:
    """Σ points × |confidence − right| / Σ points."""
    points = sum(each.points for each in bins)
    return sum(each.points * abs(each.confidence - each.right) for each in bins) / max(points, 1)

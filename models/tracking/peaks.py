"""Peaks: the places in a row where the network sees a target."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from .columnar import Columnar

OPEN_PERIOD = 2.0**16  # a sector is part of a circle so large that its ends never meet
REACH = 64  # columns within which two peaks can be neighbours

_FLOOR = 0.01  # a pixel below this probability is part of no peak
_WEAKEST = 0.15
_WIDEST = 16  # columns of a peak that can lie past the ends of a circle


class Maps(NamedTuple):
    """A network's verdict on each pixel. All but the first hold given that the pixel is on a track."""

    on_track: np.ndarray  # a probability
    sounding: np.ndarray  # a probability
    rate: np.ndarray  # columns a row
    rate_error: np.ndarray  # mean absolute


@dataclass(frozen=True)
class Peaks(Columnar):
    """One entry for each peak, in order of row. Along one track, the columns are unwrapped."""

    rows: np.ndarray
    columns: np.ndarray
    masses: np.ndarray  # the summed probability, which is near 2 where two tracks coincide
    spreads: np.ndarray  # the standard deviation, in columns
    sounding: np.ndarray
    rates: np.ndarray
    rate_errors: np.ndarray
    unseen: np.ndarray  # where a track is filled in, the rows to its nearest peak of its own; otherwise 0

    @property
    def strengths(self) -> np.ndarray:
        return np.minimum(self.masses, 1)


def shortest_turn(change: np.ndarray, period: float) -> np.ndarray:
    return (change + period / 2) % period - period / 2


class Places:
    """Points, indexed for finding neighbours within a row."""

    def __init__(self, rows: np.ndarray, columns: np.ndarray, period: float) -> None:
        self.period = period
        self.tree = KDTree(self._points(rows, columns), boxsize=(0, period), balanced_tree=False)

    def _points(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        # Twice, since -1e-17 % period is period.
        return np.column_stack([rows * 2.0 * REACH, columns % self.period % self.period])

    def two_nearest(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Their distances and indices, each (2, places). Past `REACH` they are infinity and the count."""
        distances, indices = self.tree.query(self._points(rows, columns), k=2, distance_upper_bound=REACH)
        return distances.T, indices.T


def find_peaks(maps: Maps, wrap: bool) -> Peaks:
    """Each row's runs of likely pixels, split at their valleys."""
    width = maps.on_track.shape[1]
    margin = _WIDEST if wrap else 0
    padded = np.pad(np.pad(maps.on_track, ((0, 0), (margin, margin)), "wrap"), ((0, 0), (2, 2)))
    cells = np.flatnonzero(padded > _FLOOR)
    around = padded.ravel()[cells + np.arange(-2, 3)[:, None]]
    before, here, after = around[:-2] + 2 * around[1:-1] + around[2:]
    peak = np.cumsum((around[1] <= _FLOOR) | ((here < before) & (here <= after))) - 1
    rows, columns = np.divmod(cells, padded.shape[1])
    columns -= margin + 2
    chance = around[2].astype(float)
    mass = np.bincount(peak, chance)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(peak, values * chance) / mass

    centres = mean(columns)
    sounding, rates, rate_errors = (mean(each[rows, columns % width]) for each in maps[1:])
    peaks = Peaks(
        rows[np.diff(peak, prepend=-1) > 0],
        centres,
        mass,
        np.sqrt(mean((columns - centres[peak]) ** 2)),
        sounding,
        rates,
        rate_errors,
        np.zeros(len(mass)),
    )
    return peaks[(mass > _WEAKEST) & (centres >= -0.5) & (centres < width - 0.5)]

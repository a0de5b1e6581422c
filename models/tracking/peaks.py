"""Peaks: the places in a row where the network sees a target."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

REACH = 64  # columns within which two peaks can be neighbours

_FLOOR = 0.02  # a pixel below this probability is part of no peak
_WEAKEST = 0.3
_WIDEST = 16  # columns of a peak that can lie past the ends of a circle


@dataclass(frozen=True)
class Peaks:
    """One entry for each peak, in order of row. Along one track, the columns are unwrapped."""

    rows: np.ndarray
    columns: np.ndarray
    strengths: np.ndarray  # the summed probability, up to 1
    spreads: np.ndarray  # the standard deviation, in columns

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: np.ndarray | slice) -> "Peaks":
        return Peaks(self.rows[which], self.columns[which], self.strengths[which], self.spreads[which])

    @classmethod
    def joined(cls, parts: "list[Peaks]") -> "Peaks":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def shortest_turn(change: np.ndarray, period: float) -> np.ndarray:
    return (change + period / 2) % period - period / 2


def two_nearest(peaks: Peaks, rows: np.ndarray, columns: np.ndarray, period: float) -> tuple[np.ndarray, ...]:
    """For each place, the distances to the two nearest peaks of its row, and their indices.

    Where there is none within `REACH`, the distance is infinite and the index is `len(peaks)`.
    """

    def points(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return np.column_stack([rows * 2.0 * REACH, columns % period % period])  # -1e-17 % period is period

    tree = KDTree(points(peaks.rows, peaks.columns), boxsize=(0, period), balanced_tree=False)
    distances, indices = tree.query(points(rows, columns), k=2, distance_upper_bound=REACH)
    return distances.T, indices.T


def find_peaks(chances: np.ndarray, wrap: bool) -> Peaks:
    """Each row's runs of likely pixels, split at their valleys."""
    width = chances.shape[1]
    margin = _WIDEST if wrap else 0
    padded = np.pad(np.pad(chances, ((0, 0), (margin, margin)), "wrap"), ((0, 0), (2, 2)))
    cells = np.flatnonzero(padded > _FLOOR)
    around = padded.ravel()[cells + np.arange(-2, 3)[:, None]]
    before, here, after = around[:-2] + 2 * around[1:-1] + around[2:]
    peak = np.cumsum((around[1] <= _FLOOR) | ((here < before) & (here <= after))) - 1
    rows, columns = np.divmod(cells, padded.shape[1])
    columns -= margin + 2

    def mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.bincount(peak, values * weights) / np.bincount(peak, weights)

    chance = around[2].astype(float)
    centres = mean(columns, chance**2)
    peaks = Peaks(
        rows[np.diff(peak, prepend=-1) > 0],
        centres,
        np.bincount(peak, chance).clip(max=1),
        np.sqrt(mean((columns - centres[peak]) ** 2, chance)),
    )
    return peaks[(peaks.strengths > _WEAKEST) & (centres >= -0.5) & (centres < width - 0.5)]

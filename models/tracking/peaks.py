"""Peaks: the places in a row where the network sees a target."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

REACH = 64  # columns within which two peaks can be neighbours

_FLOOR = 0.02  # a pixel below this probability is part of no peak
_WEAKEST = 0.5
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

    def unwrapped(self, period: float) -> "Peaks":
        turns = np.rint(np.diff(self.columns, prepend=self.columns[0]) / period).cumsum()
        return replace(self, columns=self.columns - period * turns)

    @classmethod
    def joined(cls, parts: "list[Peaks]") -> "Peaks":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def shortest_turn(change: np.ndarray, period: float) -> np.ndarray:
    return (change + period / 2) % period - period / 2


def chained(pieces: list[Peaks], following: dict[int, int], period: float) -> list[Peaks]:
    """The pieces put end to end. `following` maps the index of a piece to that of the next."""
    tracks = []
    for index in sorted(set(range(len(pieces))) - set(following.values())):
        parts = [pieces[index]]
        while index in following:
            index = following[index]
            parts.append(pieces[index])
        tracks.append(Peaks.joined(parts).unwrapped(period) if len(parts) > 1 else parts[0])
    return tracks


class Places:
    """Peaks, indexed for finding neighbours within a row."""

    def __init__(self, peaks: Peaks, period: float) -> None:
        self.period = period
        self.tree = KDTree(self._points(peaks.rows, peaks.columns), boxsize=(0, period), balanced_tree=False)

    def _points(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        # Twice, since -1e-17 % period is period.
        return np.column_stack([rows * 2.0 * REACH, columns % self.period % self.period])

    def two_nearest(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Their distances and indices, each (2, places). Past `REACH` they are infinity and `len(peaks)`."""
        distances, indices = self.tree.query(self._points(rows, columns), k=2, distance_upper_bound=REACH)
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

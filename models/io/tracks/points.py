"""The points of any number of tracks."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike


class TrackLike(Protocol):
    @property
    def number(self) -> int: ...
    @property
    def time_s(self) -> np.ndarray: ...
    @property
    def bearing_deg(self) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Points:
    """Three arrays of one length, in any order. `track` holds numbers or names."""

    track: np.ndarray
    time_s: np.ndarray
    bearing_deg: np.ndarray

    @classmethod
    def of(cls, track: ArrayLike, time_s: ArrayLike, bearing_deg: ArrayLike) -> "Points":
        points = cls(np.asarray(track), np.asarray(time_s, float), np.asarray(bearing_deg, float))
        if {points.track.shape, points.time_s.shape, points.bearing_deg.shape} != {(points.track.size,)}:
            raise ValueError("the points' tracks, times and bearings must be lists of one length")
        if not (np.isfinite(points.time_s).all() and np.isfinite(points.bearing_deg).all()):
            raise ValueError("every point needs a finite time and bearing")
        return points

    @classmethod
    def of_tracks(cls, tracks: Iterable[TrackLike]) -> "Points":
        """One track's points after another's."""
        parts = [(np.full(len(one.time_s), one.number), one.time_s, one.bearing_deg) for one in tracks]
        return cls.of(*map(np.concatenate, zip(*parts, strict=True))) if parts else cls.of([], [], [])

    def __len__(self) -> int:
        return len(self.track)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Points":
        return Points(self.track[chosen], self.time_s[chosen], self.bearing_deg[chosen])

    def by_track(self) -> np.ndarray:
        """The indices that sort the points by track, and each track by time."""
        return np.lexsort((self.time_s, self.track))

    def row_seconds(self) -> float:
        """The usual interval between a track's points, leaving out its gaps. 0 if no track has two times."""
        ordered = self[self.by_track()]
        steps = np.diff(ordered.time_s)[ordered.track[1:] == ordered.track[:-1]]
        if not len(steps := steps[steps > 0]):
            return 0.0
        return float(np.median(steps[steps < 1.75 * np.quantile(steps, 0.1, method="lower")]))


def turn(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The signed angle from one bearing to another, the short way round."""
    return (end - start + 180) % 360 - 180

"""What every tracker is given, and ours as one of them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import make_interp_spline

from btrkernels.models import Detector, LiveTracker, track
from btrkernels.models.tracking.scoring import Points, Score
from btrkernels.models.tracking.tracks import Tracks


@dataclass(frozen=True, eq=False)
class Case:
    """A record with time running down from 0, each column's bearing, and the rule that scores its tracks."""

    image: np.ndarray
    bearings: np.ndarray
    seconds_per_row: float
    score: Callable[[Points], Score]

    @property
    def wrap(self) -> bool:
        return bool(np.isclose(2 * self.bearings[-1] - self.bearings[-2] - self.bearings[0], 360))

    def points(self, numbers: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> Points:
        return Points.of(numbers, rows * self.seconds_per_row, bearings_at(columns, self.bearings))


def bearings_at(columns: np.ndarray, bearings: np.ndarray) -> np.ndarray:
    """Between the columns' own bearings, and straight on past the outer ones."""
    return make_interp_spline(np.arange(len(bearings)), bearings, k=1)(columns)


Tracker = Callable[[Case], Points]


def our_tracks(case: Case, model: Detector | None = None) -> Tracks:
    return track(case.image, bearings=case.bearings, seconds_per_row=case.seconds_per_row, model=model)


def ours_live(case: Case, model: Detector | None = None, block: int = 8) -> Points:
    tracker = LiveTracker(bearings=case.bearings, seconds_per_row=case.seconds_per_row, model=model)
    calls = [tracker.push(case.image[top : top + block]) for top in range(0, len(case.image), block)]
    return Points.of_tracks(each for call in (*calls, tracker.close()) for each in call)


def ours(case: Case, model: Detector | None = None) -> Points:
    return Points.of_tracks(our_tracks(case, model))

"""What is reported of a track: its likely points, as exactly as the record allows."""

from dataclasses import dataclass, replace

import numpy as np

from .columnar import Columnar
from .confidence import LIKELY_POINT, point_probabilities
from .peaks import Peaks, Places
from .refinement.fit import refine

_BACKGROUND_COLUMNS = 128
_WORTH_FITTING = 0.05  # the confidence from which a row helps to place its neighbours


@dataclass(frozen=True)
class Estimates(Columnar):
    """Points of one track, in the record's rows and columns. The columns are unwrapped."""

    rows: np.ndarray
    columns: np.ndarray
    runners_up: np.ndarray  # a second column to mark, where the nearest pixel is in doubt
    errors: np.ndarray  # the column's standard deviation
    rates: np.ndarray  # columns a row
    confidences: np.ndarray
    levels: np.ndarray  # above the row's median, in the record's units


class Estimator:
    """For the rows of a record from `top` on, which the network read at `width` columns."""

    def __init__(self, record: np.ndarray, top: int, width: int, wrap: bool) -> None:
        self.record, self.top, self.wrap = record, top, wrap
        self.scale = record.shape[1] / width
        sample = np.sort(record[:, :: -(-record.shape[1] // _BACKGROUND_COLUMNS)])
        middle = np.isneginf(sample).sum(1) + np.isfinite(sample).sum(1) // 2  # NaN sorts last
        self.backgrounds = sample[np.arange(len(sample)), middle % sample.shape[1]].astype(float)

    def __call__(self, track: Peaks, neighbours: Places | None) -> Estimates:
        """With `neighbours`, the points of all likely tracks and so of this one, the columns are refined."""
        confidences = point_probabilities(track)
        fitted = (track.rows >= self.top) & (confidences > _WORTH_FITTING)
        track, confidences, width = track[fitted], confidences[fitted], self.record.shape[1]
        columns, runners_up, errors, rows = track.columns, track.columns, track.spreads, track.rows - self.top
        # A wide beam does not peak at its bearing near endfire or a neighbour, so there the network's stands.
        if neighbours is not None and self.scale == 1:
            clearance = neighbours.two_nearest(track.rows, track.columns)[0][1]
            columns, runners_up, errors = refine(self.record, self.wrap, replace(track, rows=rows), clearance)
        columns, runners_up = ((each + 0.5) * self.scale - 0.5 for each in (columns, runners_up))
        nearest = np.rint(columns).astype(int)
        with np.errstate(invalid="ignore"):
            levels = self.record[rows, nearest % width if self.wrap else nearest.clip(0, width - 1)]
            levels = np.nan_to_num(levels - self.backgrounds[rows], nan=np.nan, posinf=np.nan, neginf=np.nan)
        errors, rates = errors * self.scale, track.rates * self.scale
        estimates = Estimates(track.rows, columns, runners_up, errors, rates, confidences, levels)
        return estimates[confidences > LIKELY_POINT]

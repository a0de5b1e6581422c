"""A list of detections, and the record that counting them in cells makes."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..tables.margins import MIN_SIDE
from .axes import check_options
from .axis import Axis
from .record import Record, check_size

_PER_ROW = 4  # detections in an average row, at the least, where the rows' length is ours to choose


@dataclass(frozen=True, eq=False)
class Detections:
    """Times (seconds or time stamps), bearings in degrees and perhaps levels, in any order."""

    times: ArrayLike
    bearings: ArrayLike
    levels: ArrayLike | None = None

    def record(self, span: tuple[float, float] | None = None, seconds_per_row: float | None = None) -> Record:
        """Counts in cells of 1°, round the circle or over `span`. Louder detections count for more.

        A list that gives a level for every time and bearing is a record already, and is only rearranged.
        """
        check_options(span, seconds_per_row)
        stamps = np.asarray(self.times)
        seconds, start = Axis(stamps, "seconds").seconds()
        bearings = Axis(np.asarray(self.bearings), "degrees").degrees()
        levels = np.ones(bearings.shape) if self.levels is None else np.asarray(self.levels, float)
        if not (seconds.ndim == 1 and seconds.shape == bearings.shape == levels.shape):
            raise ValueError("the detections' times, bearings and levels must be lists of one length")
        known = np.isfinite(seconds) & np.isfinite(bearings)
        if not known.any():
            raise ValueError("there is no detection with a time and a bearing")
        seconds, bearings, levels = seconds[known], bearings[known], levels[known]

        (times, rows), (beams, columns) = (
            np.unique(each, return_inverse=True) for each in (seconds, bearings)
        )
        is_grid = self.levels is not None and 0.9 * len(times) * len(beams) <= len(levels)
        if is_grid and min(len(times), len(beams)) >= MIN_SIDE and span is None and seconds_per_row is None:
            grid = np.full((len(times), len(beams)), np.nan)
            grid[rows, columns] = levels
            return Record.of(grid, Axis(times, "seconds", start), Axis(beams, "degrees"))

        step = seconds_per_row or _row_seconds(times, len(seconds))
        first, last = span or ((0, 359) if bearings.min() >= 0 else (-180, 179))
        beams = np.linspace(first, last, max(round(abs(last - first)) + 1, MIN_SIDE))
        check_size((float(times[-1]) - float(times[0])) / step * len(beams))
        cell = beams[1] - beams[0]
        rows = np.rint((seconds - times[0]) / step).astype(int)
        columns = (((bearings - first) / cell + 0.5) % (360 / abs(cell))).astype(int)
        ranks = np.searchsorted(np.sort(levels), np.nan_to_num(levels, nan=-np.inf), "right")
        counts = np.zeros((max(rows.max() + 1, MIN_SIDE), len(beams)), np.float32)
        inside = columns < len(beams)
        np.add.at(counts, (rows[inside], columns[inside]), 1 + ranks[inside] / len(ranks))
        centres = times[0] + step * np.arange(len(counts))
        return Record.of(counts, Axis(centres, "seconds", start), Axis(beams, "degrees"))


def _row_seconds(times: np.ndarray, detections: int) -> float:
    """The interval between scans, if the distinct `times` have one. Otherwise a round number."""
    steps = np.diff(times)
    if not len(steps) or not np.isfinite(steps.sum()):
        return 1.0
    scan = np.median(steps)
    if np.abs(steps / scan - np.rint(steps / scan).clip(1)).max() < 0.1:
        return float(steps.sum() / np.rint(steps / scan).sum())
    least = _PER_ROW * steps.sum() / detections
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= least)

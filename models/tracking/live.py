"""Tracking a record while it is being made."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ..io.records.axes import Axes, check_options
from ..io.records.record import as_array
from ..io.tables.margins import MIN_SIDE
from .detection import Detector, as_detector
from .follower import Follower
from .pipeline import gathered
from .tracks import Track

MAX_LAG = 1024


class LiveTracker:
    """Takes rows as they arrive, and returns the bearings that they settle. Its memory does not grow.

    Args:
        bearings: each beam's, or the first and the last, in degrees. Default: the full circle from -180°.
        lag: the rows that must follow a row before it is settled. More make the tracks better, and later.
        model, min_length, max_gap: as for `track`.
    """

    def __init__(
        self,
        *,
        bearings: ArrayLike | None = None,
        seconds_per_row: float = 1,
        lag: int = 32,
        model: Detector | str | Path | None = None,
        min_length: float = 0,
        max_gap: float | None = None,
    ) -> None:
        check_options(None, seconds_per_row)
        if lag not in range(MAX_LAG + 1):
            raise ValueError(f"the lag is a whole number of rows from 0 to {MAX_LAG}: got {lag}")
        self._bearings, self._step = bearings, float(seconds_per_row)
        self._follower = Follower.in_seconds(
            as_detector(model), False, int(lag), self._step, min_length, max_gap
        )
        self._axes: Axes | None = None  # from the first row
        self._closed = False

    def push(self, rows: ArrayLike) -> list[Track]:
        """Take one row, or a block with time running down. Give a lost row as NaN.

        Returns the new points of each track that has any. A track keeps its number from call to call, and
        its first points may come late, once it has proved likely.
        """
        if self._closed:
            raise ValueError("this tracker is closed: make a new one")
        if not np.size(rows):
            return []
        block = as_array(np.ma.atleast_2d(rows), least_rows=1)
        if self._axes is None:
            self._axes = Axes.of(np.zeros((MIN_SIDE, block.shape[1])), self._bearings, None, self._step)
            self._follower.wrap = self._axes.circle is not None
        if block.shape[1] != len(self._axes.bearings):
            raise ValueError(
                f"the rows so far had {len(self._axes.bearings)} beams, but this has {block.shape[1]}"
            )
        return self._advance(block.copy(), self._axes)  # the caller may reuse its buffer

    def close(self) -> list[Track]:
        """The points of the last `lag` rows."""
        axes, self._axes, self._closed = self._axes, None, True
        return self._advance(np.zeros((0, len(axes.bearings)), bool), axes) if axes else []

    def _advance(self, block: np.ndarray, axes: Axes) -> list[Track]:
        found = gathered(self._follower.advance(block[:, : axes.circle], self._closed))
        return [
            Track.of(number, points, axes, points.rows * self._step, self._step)
            for number, points in found.items()
        ]

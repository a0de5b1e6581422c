"""Where a piece of a track is heading, and the cost of taking another piece for its continuation."""

from typing import NamedTuple

import numpy as np

from ..peaks import Peaks, shortest_turn

_COURSE_ROWS = 24
_CORNER_COST = 4.0
_OVERSHOOT_COST = 0.08  # per row
# (the variance that each row adds to the rate, that of one jump in it, the cost): steady, weaving, turning
_MOTIONS = np.array([(1e-4, 0, 0), (3e-3, 0, 1.5), (0, 2, 4)]).T[..., None]


class Course(NamedTuple):
    """Where a piece is at one of its ends, and where it is heading. Fields may be arrays."""

    row: np.ndarray
    column: np.ndarray
    rate: np.ndarray
    column_variance: np.ndarray
    rate_variance: np.ndarray

    def at(self, indices: np.ndarray) -> "Course":
        return Course(*(field[indices] for field in self))


def courses(pieces: list[Peaks], end: int) -> Course:
    """Straight lines through the first (`end` is 0) or last (-1) rows of each piece."""
    fields = []
    for piece in pieces:
        part = piece[-_COURSE_ROWS:] if end else piece[:_COURSE_ROWS]
        times, weights = part.rows - piece.rows[end], part.strengths + 0.01
        weights /= weights.sum()
        middle, column = weights @ times, weights @ part.columns
        extent = weights @ (times - middle) ** 2 + 0.1
        rate = weights @ ((times - middle) * part.columns) / extent
        column -= rate * middle
        # Errors in neighbouring rows are much alike, so more rows do not average them away.
        variance = 0.3 + weights @ (part.spreads**2 / 2 + (column + rate * times - part.columns) ** 2)
        fields.append((piece.rows[end], column, rate, variance, 0.4 * variance / extent + (0.1 * rate) ** 2))
    return Course(*np.reshape(fields, (-1, len(Course._fields))).T)


def smooth_cost(end: Course, start: Course, period: float) -> np.ndarray:
    """The negative log likelihood that `start` continues `end`, under the motion that suits them best."""
    drift, jump, rarity = _MOTIONS
    gap = np.abs(start.row - end.row)
    unknown, change = end.rate_variance + start.rate_variance, drift * gap + jump
    rate_variance = unknown + change
    column_variance = end.column_variance + start.column_variance + gap**2 * (unknown / 4 + change / 12)
    travel = (start.row - end.row) * (end.rate + start.rate) / 2
    miss = shortest_turn(start.column - end.column - travel, period)
    misfit = miss**2 / column_variance + (start.rate - end.rate) ** 2 / rate_variance
    return ((misfit + np.log(column_variance * rate_variance)) / 2 + rarity).min(0)


def corner(end: Course, start: Course, period: float) -> tuple[np.ndarray, np.ndarray]:
    """The row in which two courses meet, and the cost of a turn there. The network often overshoots one."""
    turn = start.rate - end.rate
    sharp = turn**2 > 4 * (end.rate_variance + start.rate_variance)
    apart = shortest_turn(start.column - end.column - start.rate * (start.row - end.row), period)
    row = end.row - apart / np.where(sharp, turn, 1)
    cost = _CORNER_COST + turn**2 / 8 + _OVERSHOOT_COST * (np.abs(row - end.row) + np.abs(row - start.row))
    return row, np.where(sharp, cost, np.inf)

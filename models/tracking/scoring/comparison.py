"""The rules by which found tracks are scored. docs/scoring.md states them."""

import math
from dataclasses import dataclass

import numpy as np

from ...io.tracks.points import Points, turn
from ...io.tracks.resampling import resampled
from .matching import NONE, one_to_one, within_reach
from .totals import Score

SHORTEST_RUN = 5  # points: a shorter run under another number is no switch
_ROUNDING_ROWS = 0.02  # times in a file are rounded, so that a reach of three rows may fall just short


@dataclass(frozen=True, eq=False)
class Comparison:
    """
    Attributes:
        found, true: the points that were scored.
        source: for each of `found`, its index among the points that were given.
        right, recalled: whether each of `found`, and of `true`, has a match.
        switches: the indices in `true` at which another found track has taken over.
    """

    found: Points
    true: Points
    source: np.ndarray
    right: np.ndarray
    recalled: np.ndarray
    switches: np.ndarray
    score: Score


def score(
    found: Points,
    true: Points,
    degrees: float,
    seconds: float = 0,
    complete: bool = False,
    seconds_per_row: float | None = None,
) -> Score:
    """The totals of `compare`."""
    return compare(found, true, degrees, seconds, complete, seconds_per_row).score


def compare(
    found: Points,
    true: Points,
    degrees: float,
    seconds: float = 0,
    complete: bool = False,
    seconds_per_row: float | None = None,
) -> Comparison:
    """Match found points with true ones.

    Args:
        degrees: the tolerance in bearing, and GOSPA's cut-off.
        seconds: at 0, points are paired one to one in each row that has truth. Otherwise a point counts when
            the other side has one within `seconds` and `degrees`.
        complete: whether a time without truth has no target, so that rows without truth are scored too.
        seconds_per_row: the interval between a track's points, gaps aside. Default: each side's usual one.
    """
    check_tolerances(degrees, seconds)
    true_step = seconds_per_row or true.row_seconds() or found.row_seconds()
    found_step = seconds_per_row or found.row_seconds() or true_step
    rows = _rows(true, found if complete else found[:0], true_step)
    (found_in_rows, source), (true_in_rows, _) = _at(found, rows, found_step), _at(true, rows, true_step)
    gospa_squares = _gospa_squares(found_in_rows, true_in_rows, degrees)

    if seconds:
        reach = seconds + _ROUNDING_ROWS * min(seconds, found_step, true_step)
        partners = within_reach(true, found, degrees, reach)
        right = within_reach(found, true, degrees, reach) != NONE
        source, unscored = np.arange(len(found)), 0
    else:
        unscored = _count_beyond(found.time_s, rows, max(true_step, found_step) / 2)
        found, true = found_in_rows, true_in_rows
        partners = one_to_one(true, found, degrees, most_pairs=True)
        right = np.isin(np.arange(len(found)), partners)
    recalled, switches = partners != NONE, _switches(true, found, partners)
    totals = Score(
        found=len(found),
        right=int(right.sum()),
        true=len(true),
        recalled=int(recalled.sum()),
        switches=len(switches),
        unscored=unscored,
        gospa_squares=gospa_squares,
        rows=len(rows),
    )
    return Comparison(found, true, source, right, recalled, switches, totals)


def check_tolerances(degrees: float, seconds: float) -> None:
    if not 0 < degrees <= 180:
        raise ValueError(f"the tolerance in degrees must be above 0 and at most 180, not {degrees:g}")
    if not 0 <= seconds < math.inf:
        raise ValueError(f"the tolerance in seconds must be 0 or more, and finite, not {seconds:g}")


def _rows(true: Points, found: Points, step: float) -> np.ndarray:
    """The truth's times, and those of `found` where it has none. Times within half a step are one row."""
    rows = _thinned(true.time_s, step / 2)
    beyond = found.time_s[_distances(found.time_s, rows) > step / 2]
    return np.union1d(rows, _thinned(beyond, 0.9 * step))


def _thinned(times: np.ndarray, spacing: float) -> np.ndarray:
    kept = [-math.inf]
    for time in np.unique(times).tolist():
        if time - kept[-1] > spacing:
            kept.append(time)
    return np.array(kept[1:])


def _distances(times: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """From each time to the nearest row."""
    padded = np.concatenate([[-np.inf], rows, [np.inf]])
    after = np.searchsorted(padded, times)
    return np.minimum(padded[after] - times, times - padded[after - 1])


def _count_beyond(times: np.ndarray, rows: np.ndarray, seconds: float) -> int:
    return int((_distances(times, rows) > seconds * (1 + _ROUNDING_ROWS)).sum())


def _at(points: Points, rows: np.ndarray, step: float) -> tuple[Points, np.ndarray]:
    points, source = resampled(points, rows, step)
    order = np.argsort(points.time_s, kind="stable")
    return points[order], source[order]


def _gospa_squares(found: Points, true: Points, degrees: float) -> float:
    """Σ error² over pairs + degrees² / 2 for each point in none: GOSPA² with p = 2 and α = 2."""
    partners = one_to_one(true, found, degrees, most_pairs=False)
    paired = partners != NONE
    errors = turn(true.bearing_deg[paired], found.bearing_deg[partners[paired]])
    return float(np.square(errors).sum() + degrees**2 / 2 * (len(found) + len(true) - 2 * len(errors)))


def _switches(true: Points, found: Points, partners: np.ndarray) -> np.ndarray:
    order = true.by_track()
    order = order[partners[order] != NONE]
    if not len(order):
        return order
    targets, numbers = true.track[order], found.track[partners[order]]
    starts = np.flatnonzero(np.append(True, (targets[1:] != targets[:-1]) | (numbers[1:] != numbers[:-1])))
    starts = starts[np.diff(starts, append=len(order)) >= SHORTEST_RUN]
    before, after = starts[:-1], starts[1:]
    return order[after[(targets[after] == targets[before]) & (numbers[after] != numbers[before])]]

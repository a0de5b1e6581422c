"""From peaks to tracks.

Peaks in neighbouring rows form pieces wherever the choice is plain. Pieces are then joined, best first and
over ever longer gaps, by how well one's course leads into the other's.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..peaks import Peaks, Places, chained, shortest_turn
from .courses import corner, courses, smooth_cost
from .crossings import pass_behind, untangle

# Evidence is summed strength, so it counts confident rows.
MIN_EVIDENCE = 20
MAX_GAP = 120  # rows with data
# Rows. Across a longer gap with no peaks along it, a track keeps its number but has no bearings.
FILLED_GAP = 12

_FASTEST = 7  # columns per row
_SHORTEST = 3  # rows in a piece
_OVERLAP = 30  # rows by which two pieces of one track may overlap
_MAX_COST = 7.0
_GAP_COST, _OVERLAP_COST = 0.025, 0.2  # per row
_SUPPORT = 6  # columns within which a peak supports the path across a gap


def link(peaks: Peaks, period: float, live_rows: np.ndarray) -> list[Peaks]:
    """The tracks, in order of their first row. `live_rows` is False where a ping was lost."""
    clock = live_rows.cumsum()
    pieces = _join(_pieces(peaks, period), period, clock, FILLED_GAP)
    pieces = _join(_at_least(pieces, 4), period, clock, MAX_GAP // 4)
    pieces = pass_behind(_filled(_at_least(pieces, 10), peaks, period), period)
    pieces = _join(pieces, period, clock, MAX_GAP)
    tracks = _at_least(pieces, min(MIN_EVIDENCE, 0.6 * len(live_rows)))
    tracks = untangle(_filled(tracks, peaks, period), period)
    return sorted(tracks, key=lambda track: (track.rows[0], track.columns[0] % period))


def _at_least(pieces: list[Peaks], evidence: float) -> list[Peaks]:
    return [piece for piece in pieces if piece.strengths.sum() >= evidence]


def _filled(pieces: list[Peaks], peaks: Peaks, period: float) -> list[Peaks]:
    """With peaks of no strength in short gaps, and in longer ones that pass through a tangle of `peaks`."""
    places = Places(peaks, period)
    filled = []
    for piece in pieces:
        gaps = np.diff(piece.rows, append=piece.rows[-1] + 1) - 1
        counts = np.where(gaps <= FILLED_GAP, gaps + 1, 1)
        for index in np.flatnonzero((gaps > FILLED_GAP) & (gaps <= MAX_GAP)):
            rows = np.arange(*piece.rows[index : index + 2])
            path = np.interp(rows, piece.rows[index : index + 2], piece.columns[index : index + 2])
            if np.median(places.two_nearest(rows, path)[0][0]) < _SUPPORT:
                counts[index] = len(rows)
        seen = counts.cumsum() - counts
        rows = np.repeat(piece.rows - seen, counts) + np.arange(counts.sum())
        strengths = np.zeros(len(rows))
        strengths[seen] = piece.strengths
        columns, spreads = (np.interp(rows, piece.rows, field) for field in (piece.columns, piece.spreads))
        filled.append(Peaks(rows, columns, strengths, spreads))
    return filled


def _pieces(peaks: Peaks, period: float) -> list[Peaks]:
    count, places = len(peaks), Places(peaks, period)
    (step, rival), (after, _) = places.two_nearest(peaks.rows + 1, peaks.columns)
    (_, rival_before), (before, _) = places.two_nearest(peaks.rows - 1, peaks.columns)
    source = np.flatnonzero(step <= _FASTEST)
    target = after[source]
    plain = (before[target] == source) & (
        np.minimum(rival[source], rival_before[target]) > 2 * step[source] + 2
    )
    source, target = source[plain], target[plain]

    # A step unlike the one before it is a jump to another track.
    arriving = np.full(count, np.nan)
    arriving[target] = shortest_turn(peaks.columns[target] - peaks.columns[source], period)
    steady = ~(np.abs(arriving[target] - arriving[source]) > 2 + peaks.spreads[source])

    links = coo_array((np.ones(steady.sum()), (source[steady], target[steady])), (count, count))
    labels = connected_components(links, directed=False)[1]
    members = np.flatnonzero(np.bincount(labels)[labels] >= _SHORTEST)
    members = members[labels[members].argsort(kind="stable")]
    groups = np.split(members, np.flatnonzero(np.diff(labels[members])) + 1) if len(members) else []
    return [peaks[group].unwrapped(period) for group in groups]


def _join(pieces: list[Peaks], period: float, clock: np.ndarray, max_gap: int) -> list[Peaks]:
    pieces = sorted(pieces, key=lambda piece: piece.rows[0])
    starts, ends = courses(pieces, 0), courses(pieces, -1)
    start_times, end_times = clock[starts.row.astype(int)], clock[ends.row.astype(int)]
    lows = np.searchsorted(starts.row, np.maximum(ends.row - _OVERLAP, starts.row), "right")
    highs = np.searchsorted(start_times, end_times + max_gap, "right")
    counts = np.maximum(highs - lows, 0)
    earlier = np.repeat(np.arange(len(pieces)), counts)
    later = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts - lows, counts)
    end, start = ends.at(earlier), starts.at(later)

    smooth_costs = smooth_cost(end, start, period) + _OVERLAP_COST * np.maximum(end.row - start.row, 0)
    corners, corner_costs = corner(end, start, period)
    inside = (corners >= starts.row[earlier] + _SHORTEST) & (corners <= ends.row[later] - _SHORTEST)
    corner_costs[~inside] = np.inf
    gaps = np.maximum(start_times[later] - end_times[earlier], 0)
    costs = np.minimum(smooth_costs, corner_costs) + _GAP_COST * gaps
    cuts = np.where(corner_costs < smooth_costs, corners, (end.row + start.row) / 2)
    good = np.flatnonzero((costs < _MAX_COST) & (ends.row[later] > end.row))

    following: dict[int, int] = {}
    taken = set()
    for pair in good[costs[good].argsort(kind="stable")]:
        one, other = earlier[pair], later[pair]
        kept, next_kept = pieces[one].rows <= cuts[pair], pieces[other].rows > cuts[pair]
        if one not in following and other not in taken and kept.any() and next_kept.any():
            following[one] = other
            taken.add(other)
            pieces[one], pieces[other] = pieces[one][kept], pieces[other][next_kept]
    return chained(pieces, following, period)

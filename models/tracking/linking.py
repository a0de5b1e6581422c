"""From peaks to tracks.

Peaks in neighbouring rows form pieces wherever the choice is plain. Pieces are then joined, best first and
over ever longer gaps, by how well one's course leads into the other's.
"""

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from .peaks import Peaks, shortest_turn, two_nearest

# Evidence is summed strength, so it counts confident rows.
MIN_EVIDENCE = 20
MAX_GAP = 120  # rows with data
FILLED_GAP = 12  # rows. Across a longer gap a track keeps its number but has no bearings.

_FASTEST = 7  # columns per row
_SHORTEST = 3  # rows in a piece
_OVERLAP = 30  # rows by which two pieces of one track may overlap
_COURSE_ROWS = 24
_MAX_COST = 8.0
_CORNER_COST = 4.0
_GAP_COST, _OVERLAP_COST, _OVERSHOOT_COST = 0.025, 0.2, 0.08  # per row
# (the variance that each row adds to the rate, that of one jump in it, the cost): steady, weaving, turning
_MOTIONS = np.array([(1e-4, 0, 0), (3e-3, 0, 1.5), (0, 2, 4)]).T[..., None]
_HIDING_DISTANCE = 12  # columns
_LONGEST_HIDING = 600  # rows


class Course(NamedTuple):
    """Where a piece is at one of its ends, and where it is heading. Fields may be arrays."""

    row: np.ndarray
    column: np.ndarray
    rate: np.ndarray
    column_variance: np.ndarray
    rate_variance: np.ndarray


def link(peaks: Peaks, period: float, live_rows: np.ndarray) -> list[Peaks]:
    """The tracks, in order of their first row. `live_rows` is False where a ping was lost."""
    clock = live_rows.cumsum()
    pieces = _join(_pieces(peaks, period), period, clock, FILLED_GAP)
    pieces = _join(_at_least(pieces, 4), period, clock, 30)
    pieces = _pass_behind([_filled(piece) for piece in _at_least(pieces, 10)], period)
    pieces = _join(pieces, period, clock, MAX_GAP)
    tracks = _at_least(pieces, min(MIN_EVIDENCE, 0.6 * len(live_rows)))
    return sorted(map(_filled, tracks), key=lambda track: (track.rows[0], track.columns[0] % period))


def _at_least(pieces: list[Peaks], evidence: float) -> list[Peaks]:
    return [piece for piece in pieces if piece.strengths.sum() >= evidence]


def _filled(piece: Peaks) -> Peaks:
    """With peaks of no strength in its short gaps."""
    gaps = np.diff(piece.rows, append=piece.rows[-1] + 1)
    counts = np.where(gaps <= FILLED_GAP + 1, gaps, 1)
    seen = counts.cumsum() - counts
    rows = np.repeat(piece.rows - seen, counts) + np.arange(counts.sum())
    strengths = np.zeros(len(rows))
    strengths[seen] = piece.strengths
    columns, spreads = (np.interp(rows, piece.rows, field) for field in (piece.columns, piece.spreads))
    return Peaks(rows, columns, strengths, spreads)


def _pieces(peaks: Peaks, period: float) -> list[Peaks]:
    count = len(peaks)
    (step, rival), (after, _) = two_nearest(peaks, peaks.rows + 1, peaks.columns, period)
    (_, rival_before), (before, _) = two_nearest(peaks, peaks.rows - 1, peaks.columns, period)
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
    return [_unwrapped(peaks[group], period) for group in groups]


def _unwrapped(piece: Peaks, period: float) -> Peaks:
    turns = np.rint(np.diff(piece.columns, prepend=piece.columns[0]) / period).cumsum()
    return replace(piece, columns=piece.columns - period * turns)


def _courses(pieces: list[Peaks], end: int) -> Course:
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


def _cost(end: Course, start: Course, period: float) -> np.ndarray:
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


def _corner(end: Course, start: Course, period: float) -> tuple[np.ndarray, np.ndarray]:
    """The row in which two courses meet, and the cost of a turn there. The network often overshoots one."""
    turn = start.rate - end.rate
    sharp = turn**2 > 4 * (end.rate_variance + start.rate_variance)
    apart = shortest_turn(start.column - end.column - start.rate * (start.row - end.row), period)
    row = end.row - apart / np.where(sharp, turn, 1)
    cost = _CORNER_COST + turn**2 / 8 + _OVERSHOOT_COST * (np.abs(row - end.row) + np.abs(row - start.row))
    return row, np.where(sharp, cost, np.inf)


def _pick(courses: Course, indices: np.ndarray) -> Course:
    return Course(*(field[indices] for field in courses))


def _join(pieces: list[Peaks], period: float, clock: np.ndarray, max_gap: int) -> list[Peaks]:
    pieces = sorted(pieces, key=lambda piece: piece.rows[0])
    starts, ends = _courses(pieces, 0), _courses(pieces, -1)
    start_times, end_times = clock[starts.row.astype(int)], clock[ends.row.astype(int)]
    lows = np.searchsorted(starts.row, np.maximum(ends.row - _OVERLAP, starts.row), "right")
    highs = np.searchsorted(start_times, end_times + max_gap, "right")
    counts = np.maximum(highs - lows, 0)
    earlier = np.repeat(np.arange(len(pieces)), counts)
    later = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts - lows, counts)
    end, start = _pick(ends, earlier), _pick(starts, later)

    smooth_costs = _cost(end, start, period) + _OVERLAP_COST * np.maximum(end.row - start.row, 0)
    corners, corner_costs = _corner(end, start, period)
    corner_costs[(corners < starts.row[earlier] + _SHORTEST) | (corners > ends.row[later] - _SHORTEST)] = (
        np.inf
    )
    costs = np.minimum(smooth_costs, corner_costs) + _GAP_COST * (
        start_times[later] - end_times[earlier]
    ).clip(0)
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
    return _assemble(pieces, following, period)


def _assemble(pieces: list[Peaks], following: dict[int, int], period: float) -> list[Peaks]:
    tracks = []
    for index in sorted(set(range(len(pieces))) - set(following.values())):
        parts = [pieces[index]]
        while index in following:
            index = following[index]
            if len(later := pieces[index][pieces[index].rows > parts[-1].rows[-1]]):
                parts.append(later)
        tracks.append(_unwrapped(Peaks.joined(parts), period) if len(parts) > 1 else parts[0])
    return tracks


class _Hiding(NamedTuple):
    """One piece ends beside a host, and another later starts beside it. Offsets are from the host."""

    arriving: int
    leaving: int
    rows: tuple[int, int]
    offsets: tuple[float, float]


def _hidings(pieces: list[Peaks], period: float) -> dict[int, list[_Hiding]]:
    everything = Peaks.joined(pieces)
    owners = np.repeat(np.arange(len(pieces)), [len(piece) for piece in pieces])
    events = defaultdict(list)
    for end in (0, -1):
        rows, columns = np.transpose([(piece.rows[end], piece.columns[end]) for piece in pieces])
        (_, distances), (_, nearest) = two_nearest(everything, rows, columns, period)
        for index in np.flatnonzero(distances < _HIDING_DISTANCE):
            offset = shortest_turn(columns[index] - everything.columns[nearest[index]], period)
            if owners[nearest[index]] != index:
                events[owners[nearest[index]]].append((int(rows[index]), end, index, offset))
    hidings = defaultdict(list)
    for host, passed in events.items():
        for one, other in pairwise(sorted(passed)):
            rows, ends, indices, offsets = zip(one, other, strict=True)
            inside = (
                pieces[host].rows[0] + FILLED_GAP < rows[0] and rows[1] < pieces[host].rows[-1] - FILLED_GAP
            )
            crossed = offsets[0] * offsets[1] < 0 or np.abs(offsets).max() < _HIDING_DISTANCE / 2
            if ends == (-1, 0) and inside and crossed and 0 < rows[1] - rows[0] <= _LONGEST_HIDING:
                hidings[host].append(_Hiding(*indices, rows, offsets))
    return hidings


def _pass_behind(pieces: list[Peaks], period: float) -> list[Peaks]:
    """Two tracks that cross slowly share one peak for a while. Give it to both, and see which is which."""
    hidings = _hidings(pieces, period) if pieces else {}
    parts = list(pieces)
    last_part = list(range(len(pieces)))
    following, crossings = {}, []
    for host, passes in hidings.items():
        for hiding in passes:
            before, whole = last_part[host], parts[last_part[host]]
            first, last = np.searchsorted(whole.rows, hiding.rows, "right")
            if first < _SHORTEST:  # too soon after the last crossing to tell the host's course
                continue
            shared = whole[first:last]
            hidden = replace(shared, columns=shared.columns + np.interp(shared.rows, *hiding[2:]))
            parts[before] = whole[:first]
            parts += [shared, hidden, whole[last:]]
            last_part[host] = len(parts) - 1
            crossings.append((before, hiding, len(parts) - 3))
    for before, hiding, shared_index in crossings:
        arriving = [before, last_part[hiding.arriving]]
        leaving = [shared_index + 2, hiding.leaving]
        ends = _courses([parts[index] for index in arriving], -1)
        kept, swapped = (
            _cost(ends, _courses([parts[index] for index in order], 0), period).sum()
            for order in (leaving, leaving[::-1])
        )
        for lane, index in enumerate(leaving if kept <= swapped else leaving[::-1]):
            following[arriving[lane]] = shared_index + lane
            following[shared_index + lane] = index
    return _assemble(parts, following, period)

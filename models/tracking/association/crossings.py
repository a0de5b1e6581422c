"""Tracks that meet. The network merges them into one peak, or draws them bouncing off each other."""

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..peaks import Peaks, Places, chained, shortest_turn
from .courses import courses, smooth_cost

_BESIDE = 12  # columns within which a piece may end because another hides it
_CLOSE = 7  # columns within which two tracks may have been mistaken for each other
_LONGEST_HIDING = 600  # rows
_LONGEST_MEETING = 300
_CLEAR_ROWS = 12  # needed on each side to know a track's course


class _End(NamedTuple):
    """The first (`end` is 0) or last (-1) peak of a piece, `offset` columns from a host."""

    row: int
    end: int
    piece: int
    offset: float


def _pooled(pieces: list[Peaks]) -> tuple[Peaks, np.ndarray]:
    """All their peaks, and the index of the piece that each belongs to."""
    return Peaks.joined(pieces), np.repeat(np.arange(len(pieces)), [len(piece) for piece in pieces])


def pass_behind(pieces: list[Peaks], period: float) -> list[Peaks]:
    """Where one piece ends beside a host and another later starts beside it, join them along the host."""
    if len(pieces) < 3:
        return pieces
    points, owners = _pooled(pieces)
    places, events = Places(points, period), defaultdict(list)
    for end in (0, -1):
        rows, columns = np.transpose([(piece.rows[end], piece.columns[end]) for piece in pieces])
        (_, distances), (_, nearest) = places.two_nearest(rows, columns)
        for index in np.flatnonzero(distances < _BESIDE):
            offset = shortest_turn(columns[index] - points.columns[nearest[index]], period)
            if owners[nearest[index]] != index:
                events[owners[nearest[index]]].append(_End(int(rows[index]), end, int(index), float(offset)))

    parts = list(pieces)
    following: dict[int, int] = {}
    for owner, passed in events.items():
        host = pieces[owner]
        for one, other in pairwise(sorted(passed)):
            first, last, offsets = one.row, other.row, (one.offset, other.offset)
            inside = host.rows[0] + _CLEAR_ROWS < first < last < host.rows[-1] - _CLEAR_ROWS
            behind = offsets[0] * offsets[1] < 0 or np.abs(offsets).max() < _BESIDE / 2
            if (one.end, other.end) == (-1, 0) and inside and behind and last - first <= _LONGEST_HIDING:
                shared = host[slice(*np.searchsorted(host.rows, (first + 1, last)))]
                following |= {one.piece: len(parts), len(parts): other.piece}
                parts.append(
                    replace(shared, columns=shared.columns + np.interp(shared.rows, (first, last), offsets))
                )
    return chained(parts, following, period)


def _meetings(points: Peaks, owners: np.ndarray, period: float) -> list[np.ndarray]:
    """For each stretch in which two tracks are close: its first and last point on each, as 2×2 indices."""
    distances, nearest = Places(points, period).two_nearest(points.rows, points.columns)
    one = np.flatnonzero(distances[1] < _CLOSE)
    other = np.where(nearest[1, one] == one, nearest[0, one], nearest[1, one])
    pairs = np.column_stack([one, other])[owners[one] < owners[other]]
    pairs = pairs[np.lexsort((pairs[:, 0], owners[pairs[:, 1]]))]
    breaks = np.diff(owners[pairs], axis=0).any(1) | (np.diff(points.rows[pairs[:, 0]]) > _CLEAR_ROWS)
    return [run[[0, -1]] for run in np.split(pairs, np.flatnonzero(breaks) + 1) if len(run)]


def untangle(tracks: list[Peaks], period: float) -> list[Peaks]:
    """After each meeting, give each track the branch that continues its course."""
    if len(tracks) < 2:
        return tracks
    points, owners = _pooled(tracks)
    bounds = np.searchsorted(owners, np.arange(len(tracks) + 1))
    swaps = []
    for firsts, lasts in _meetings(points, owners, period):
        length = points.rows[lasts[0]] - points.rows[firsts[0]]
        pair = owners[firsts]
        clear = min(*(firsts - bounds[pair]), *(bounds[pair + 1] - lasts)) > _CLEAR_ROWS
        if not clear or length > _LONGEST_MEETING or (lasts - firsts != length).any():
            continue
        ends = courses([points[start:stop] for start, stop in zip(bounds[pair], firsts, strict=True)], -1)
        starts = courses([points[start:stop] for start, stop in zip(lasts, bounds[pair + 1], strict=True)], 0)
        kept, swapped = (
            smooth_cost(ends, starts.at(np.array(order)), period).sum() for order in ((0, 1), (1, 0))
        )

        # The two part evenly about their middle, which the network knows better than either.
        inside = firsts[:, None] + np.arange(length + 1)
        apart = shortest_turn(np.subtract(*points.columns[inside]), period)
        leaving = -apart[-1] if swapped < kept else apart[-1]
        if apart[0] * leaving < 0:
            even = np.linspace(apart[0], leaving, length + 1)
            even[length // 2 + 1 :] *= -1 if swapped < kept else 1
            points.columns[inside] += np.outer((0.5, -0.5), even - apart)
        if swapped < kept:
            swaps.append(inside[:, length // 2] + 1)

    # A swap cuts both tracks, and each part before a cut is followed by the other's part after it.
    cuts = np.unique([*bounds, *np.ravel(swaps)]).astype(int)
    following = {
        index: index + 1 for index in range(len(cuts) - 2) if owners[cuts[index]] == owners[cuts[index + 1]]
    }
    for one, other in np.searchsorted(cuts, np.reshape(swaps, (-1, 2))):
        following[one - 1], following[other - 1] = following[other - 1], following[one - 1]
    return chained([points[start:stop] for start, stop in pairwise(cuts)], following, period)

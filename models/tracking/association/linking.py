"""The most probable tracks through the pieces: a minimum-cost flow, solved as a sparse assignment.

Each piece chooses what comes before it: an earlier piece, at minus the log density of that link; nothing, at
the cost of a new track; or itself, which leaves it out and forfeits its evidence. No piece is chosen twice.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from ..peaks import Peaks, Places, shortest_turn
from .courses import Courses, courses, link_cost
from .pieces import STRONG, pieces_of

# Costs, in nats.
_NEW_TRACK = 12.0
_EVIDENCE = 2.0  # of each peak of strength 1
_OVERLAP = 0.1  # for each row in which both pieces have a peak, as when the network overshoots a corner
_HIDDEN = 9.0  # of passing behind another track
_COST_STEP = 1e-3  # the solver can cycle on costs that differ by rounding, so they are whole numbers of this

_FULL_REACH = 8  # peaks with which a piece may reach across the longest gap; with fewer, its share of it
_LEAST_REACH = 16  # rows
_MOST_OVERLAP = 20  # rows
_GATE = (32, 1.5)  # columns, and more for each row of a gap, off course, past which no link is tried
_PAIRS_AT_ONCE = 2**18
_BESIDE = 6.0  # columns within which a track can be hidden by another


class _Links(NamedTuple):
    earlier: np.ndarray
    later: np.ndarray
    costs: np.ndarray


def _joined(parts: Sequence[_Links]) -> _Links:
    return _Links(*map(np.concatenate, zip(*parts, strict=True)))


def link(
    tails: Sequence[Peaks], peaks: Peaks, period: float, max_gap: float, newest_row: int | None = None
) -> tuple[list[Peaks], list[Peaks]]:
    """The later `peaks` that continue each of `tails`, and the new tracks in order of their first rows.

    If more rows will follow `newest_row`, a strong piece that reaches it is kept, however short so far.
    """
    if not len(peaks):
        return [peaks] * len(tails), []
    known, every = len(tails), Peaks.joined([*tails, peaks])
    piece = np.append(
        np.arange(known).repeat([len(tail) for tail in tails]), known + pieces_of(peaks, period)
    )
    order, sizes = piece.argsort(kind="stable"), np.bincount(piece)
    stops = sizes.cumsum()
    starts, ends = (courses(every, piece, order[at], period) for at in (stops - sizes, stops - 1))
    evidence = np.bincount(piece, every.strengths**2)

    reach = np.minimum(_LEAST_REACH + evidence / _FULL_REACH * max_gap, max_gap + 1)
    links = _direct_links(starts, ends, known, reach, period)
    growing = (ends.rows == newest_row) & (every.strengths[order[stops - 1]] > STRONG)
    evidence[growing] += _NEW_TRACK / _EVIDENCE
    chains = _best_chains(links, evidence, known)
    if len((hidden := _hidden_links(chains, starts, ends, every, piece, period)).costs):
        chains = _best_chains(_joined([links, hidden]), evidence, known)

    def track(chain: list[int]) -> Peaks:
        """Where its pieces overlap, the stronger peak."""
        found = every[np.concatenate([order[:0], *(order[stops[i] - sizes[i] : stops[i]] for i in chain)])]
        ranked = np.lexsort((-found.masses, found.rows))
        return found[ranked[np.diff(found.rows[ranked], prepend=-1) > 0]]

    return [track(chain[1:]) for chain in chains[:known]], [track(chain) for chain in chains[known:]]


def _direct_links(starts: Courses, ends: Courses, known: int, reach: np.ndarray, period: float) -> _Links:
    """From each piece to those from `known` on that start and end later, and lie within the reach of both."""
    since = np.maximum(ends.rows - _MOST_OVERLAP, starts.rows)
    lows, highs = (known + starts.rows[known:].searchsorted(at, "right") for at in (since, ends.rows + reach))
    counts, links = highs - lows, []
    for group in np.array_split(np.arange(len(ends)), 1 + counts.sum() // _PAIRS_AT_ONCE):
        earlier = group.repeat(counts[group])
        later = np.arange(len(earlier)) - (counts[group].cumsum() - highs[group]).repeat(counts[group])
        gaps = starts.rows[later] - ends.rows[earlier]
        drift = starts.columns[later] - ends.columns[earlier] - gaps * ends.rates[earlier]
        near = (gaps <= reach[later]) & (ends.rows[later] > ends.rows[earlier])
        near &= np.abs(shortest_turn(drift, period)) < _GATE[0] + _GATE[1] * np.abs(gaps)
        earlier, later = earlier[near], later[near]
        costs = link_cost(ends[earlier], starts[later], period) + _OVERLAP * np.maximum(1 - gaps[near], 0)
        links.append(_Links(*(field[costs < _NEW_TRACK] for field in (earlier, later, costs))))
    return _joined(links)


def _hidden_links(
    chains: list[list[int]], starts: Courses, ends: Courses, peaks: Peaks, piece: np.ndarray, period: float
) -> _Links:
    """From each track that ends beside another, to those that start beside that other one later on."""
    track_of = np.full(len(starts), -1)
    for index, chain in enumerate(chains):
        track_of[chain] = index
    tracks = track_of[piece]
    used = tracks >= 0
    places, owners = Places(peaks.rows[used], peaks.columns[used], period), np.append(tracks[used], -1)

    def hosts(pieces: np.ndarray, at: Courses, step: int) -> np.ndarray:
        at = at[pieces]
        (distances, _), (nearest, _) = places.two_nearest(at.rows + step, at.columns + step * at.rates)
        return np.where(distances < _BESIDE, owners[nearest], -1)

    firsts, lasts = (np.array([chain[at] for chain in chains], int) for at in (0, -1))
    entered, left = hosts(lasts, ends, 1), hosts(firsts, starts, -1)
    ending, starting = np.flatnonzero(entered >= 0), np.flatnonzero(left >= 0)
    pairs = np.nonzero(entered[ending, None] == left[starting])
    earlier, later = lasts[ending[pairs[0]]], firsts[starting[pairs[1]]]
    gaps = starts.rows[later] - ends.rows[earlier]
    return _Links(earlier[gaps > 0], later[gaps > 0], _HIDDEN + 0.1 * np.log(gaps[gaps > 0]))


def _best_chains(links: _Links, evidence: np.ndarray, known: int) -> list[list[int]]:
    """Each track's pieces: first those that begin with a `known` one, then the new."""
    count = len(evidence)
    free, links = np.arange(known, count), _Links(*(field[links.later >= known] for field in links))
    choosers = np.concatenate([links.later, free, free]) - known
    choices = np.concatenate([links.earlier, free, free + count])
    costs = np.concatenate([links.costs, _EVIDENCE * evidence[free], np.full(len(free), _NEW_TRACK)])
    cheapest = costs.argsort(kind="stable")
    cheapest = cheapest[np.unique((choosers * 2 * count + choices)[cheapest], return_index=True)[1]]
    # Every piece chooses once, so a constant may be added to make the costs positive.
    whole = np.rint((costs[cheapest] - costs.min()) / _COST_STEP) + 1
    matrix = csr_array((whole, (choosers[cheapest].astype(np.int32), choices[cheapest].astype(np.int32))))
    before = min_weight_full_bipartite_matching(matrix)[1]

    following = dict(zip(before.tolist(), free.tolist(), strict=True))
    chains = [[first] for first in (*range(known), *free[before >= count].tolist())]
    for chain in chains:
        while chain[-1] in following:
            chain.append(following[chain[-1]])
    return chains

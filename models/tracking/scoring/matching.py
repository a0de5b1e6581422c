"""Which found point goes with which true one. Each function gives an index for each point, or `NONE`."""

import itertools

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import KDTree

from ...io.tracks.points import Points

NONE = -1
_EDGE = 1 + 1e-9  # a distance that equals the tolerance is within it, however it was rounded
_BLOCK_POINTS = 1000  # the solver's time grows with the square of what it is given at once
_COST_STEPS = 2**24  # whole costs keep the solver's ties exact


def _tree(time: np.ndarray, bearing_deg: np.ndarray, degrees: float) -> KDTree:
    """In units of the tolerance, with bearings on a circle. A box size of 0 leaves time unwrapped."""
    circle = 360 / degrees
    around = bearing_deg / degrees % circle % circle  # twice, since -1e-20 % circle rounds to circle
    return KDTree(np.column_stack([time, around]), boxsize=[0, circle], balanced_tree=False)


def within_reach(points: Points, others: Points, degrees: float, seconds: float) -> np.ndarray:
    """For each of `points`, the nearest of `others` that is within both tolerances."""
    if not len(points) or not len(others):
        return np.full(len(points), NONE)
    origin = others.time_s.min()
    own, tree = (
        _tree((each.time_s - origin) / seconds, each.bearing_deg, degrees) for each in (points, others)
    )
    # The circle inside the tolerances' box holds the nearest point, unless all lie in the box's corners.
    _, nearest = tree.query(own.data, distance_upper_bound=_EDGE)
    cornered = nearest == len(others)
    nearest[cornered] = tree.query(own.data[cornered], p=np.inf, distance_upper_bound=_EDGE)[1]
    return np.where(nearest < len(others), nearest, NONE)


def one_to_one(points: Points, others: Points, degrees: float, most_pairs: bool) -> np.ndarray:
    """For each of `points`, its partner among the `others` of the same time. Both ascend in time.

    The pairs minimise the sum of squared errors, in which a point without a partner counts as `degrees`.
    With `most_pairs`, they are first of all as many as can be.
    """
    partners = np.full(len(points), NONE)
    edges = np.append(np.unique(points.time_s[::_BLOCK_POINTS]), np.inf)
    for span in itertools.pairwise(edges):
        own, theirs = (slice(*np.searchsorted(each.time_s, span)) for each in (points, others))
        if theirs.stop > theirs.start:
            paired = _assigned(points[own], others[theirs], degrees, most_pairs)
            partners[own] = np.where(paired == NONE, NONE, paired + theirs.start)
    return partners


def _assigned(points: Points, others: Points, degrees: float, most_pairs: bool) -> np.ndarray:
    times = np.union1d(points.time_s, others.time_s)
    # Rows lie two tolerances apart, so that no pair joins two of them.
    own, theirs = (
        _tree(2 * np.searchsorted(times, each.time_s), each.bearing_deg, degrees) for each in (points, others)
    )
    pairs = own.sparse_distance_matrix(theirs, _EDGE, output_type="ndarray")
    # Each point has a column of its own, for no partner. To the solver, a cost of 0 is no edge.
    count = len(points)
    alone = np.full(count, count + 1 if most_pairs else 1)
    costs = 1 + np.rint(_COST_STEPS * np.concatenate([pairs["v"] ** 2, alone]))
    rows = np.concatenate([pairs["i"], np.arange(count)])
    columns = np.concatenate([pairs["j"], len(others) + np.arange(count)])
    _, chosen = min_weight_full_bipartite_matching(csr_matrix((costs, (rows, columns))))
    return np.where(chosen < len(others), chosen, NONE)

"""Pieces: runs of peaks in neighbouring rows, between which there is no doubt."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..peaks import Peaks, Places

STRONG = 0.5  # a piece's peaks are all above this strength or all below, so its weak ends can be left out
_STEP_ERRORS = 3  # of the rate and the spread, by which a step may differ from the predicted one
_RIVAL = 1.5  # columns, beyond twice the step's error, within which another peak puts it in doubt


def pieces_of(peaks: Peaks, period: float) -> np.ndarray:
    """Each peak's piece. They are numbered in the order of their first rows."""
    count, places = len(peaks), Places(peaks.rows, peaks.columns, period)
    (miss, rival), (after, _) = places.two_nearest(peaks.rows + 1, peaks.columns + peaks.rates)
    (_, rival_before), (before, _) = places.two_nearest(peaks.rows - 1, peaks.columns - peaks.rates)
    source = np.flatnonzero(miss < np.hypot(_STEP_ERRORS * peaks.rate_errors, 0.7 + peaks.spreads))
    target = after[source]
    plain = (
        (before[target] == source)
        & (np.minimum(rival[source], rival_before[target]) > 2 * miss[source] + _RIVAL)
        & ((peaks.strengths[source] > STRONG) == (peaks.strengths[target] > STRONG))
    )
    links = coo_array((np.ones(plain.sum()), (source[plain], target[plain])), (count, count))
    return connected_components(links, directed=False)[1]

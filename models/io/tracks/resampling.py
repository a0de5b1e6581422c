"""Tracks at the times of other rows than their own."""

import numpy as np

from .points import Points, turn

GAP_ROWS = 1.5  # points of a track that are further apart have a gap between them


def resampled(points: Points, times: np.ndarray, row_seconds: float) -> tuple[Points, np.ndarray]:
    """Each track at those of the ascending `times` that it covers, and the nearest point's index for each.

    A point covers half of `row_seconds` on either side. Bearings are interpolated, but not across a gap.
    """
    order = points.by_track()
    points = points[order]
    steps = np.diff(points.time_s)
    joined = (points.track[1:] == points.track[:-1]) & (steps > 0) & (steps <= GAP_ROWS * row_seconds)
    middles = points.time_s[:-1] + steps / 2
    starts, ends = points.time_s - row_seconds / 2, np.nextafter(points.time_s + row_seconds / 2, np.inf)
    starts[1:][joined] = ends[:-1][joined] = middles[joined]
    first = np.searchsorted(times, starts)
    counts = np.searchsorted(times, ends) - first
    nearest = np.repeat(np.arange(len(points)), counts)
    at = times[np.arange(len(nearest)) + np.repeat(first - (counts.cumsum() - counts), counts)]

    rates = np.zeros(len(points) + 1)  # of the step that ends at each point
    rates[1:-1][joined] = turn(points.bearing_deg[:-1], points.bearing_deg[1:])[joined] / steps[joined]
    elapsed = at - points.time_s[nearest]
    bearings = points.bearing_deg[nearest] + elapsed * rates[nearest + (elapsed > 0)]
    return Points(points.track[nearest], at, bearings), order[nearest]

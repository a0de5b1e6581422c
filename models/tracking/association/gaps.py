"""A track's path through the rows in which it has no peak of its own."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..peaks import Peaks, Places

_LONGEST = 96  # rows
_SHARED = 2.0  # columns within which a peak, such as that of two tracks that cross, supports the path


def whole_paths(tracks: Sequence[Peaks], peaks: Peaks, period: float) -> list[Peaks]:
    """Each track, unwrapped and with its gaps filled in. Its confidence says how far to believe those."""
    places = Places(peaks.rows, peaks.columns, period)
    return [_filled(track, peaks, places) for track in tracks]


def _filled(track: Peaks, peaks: Peaks, places: Places) -> Peaks:
    """With straight lines across the gaps, where it has the mass of a peak nearby, or none."""
    track = replace(track, columns=np.unwrap(track.columns, period=places.period))
    steps = np.diff(track.rows, append=track.rows[-1] + 1)
    counts = np.where(steps <= _LONGEST, steps, 1)
    if (counts == 1).all():
        return track
    since = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    whole, gaps = track.at(track.rows.repeat(counts) + since), np.flatnonzero(since)
    whole.unseen[gaps] = np.minimum(since, counts.repeat(counts) - since)[gaps]
    (distances, _), (nearest, _) = places.two_nearest(whole.rows[gaps], whole.columns[gaps])
    near = distances < _SHARED
    whole.masses[gaps] = 0
    whole.masses[gaps[near]] = peaks.masses[nearest[near]]
    whole.sounding[gaps[near]] = peaks.sounding[nearest[near]]
    return whole

"""The part of a record that lies along a track."""

import numpy as np

from ..peaks import Peaks

STRIP = np.arange(-24, 25)  # columns around the track's nearest pixel


def strip_along(track: Peaks, record: np.ndarray, wrap: bool) -> np.ndarray:
    """(rows, STRIP) values, with NaN beyond the ends of a sector."""
    width = record.shape[1]
    columns = np.rint(track.columns).astype(int)[:, None] + STRIP
    strip = record[track.rows[:, None], columns % width].astype(float)
    return strip if wrap else np.where((columns >= 0) & (columns < width), strip, np.nan)

"""Smoothing and peak picking: each row's peaks, with no identities."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.ndimage import gaussian_filter, maximum_filter1d, median_filter, uniform_filter

from btrkernels.models.tracking.scoring import Points

from ..case import Case

_NOISE_CELLS = (65, 21)  # rows and columns over which the local noise is measured
_WINDOW_STEP = 5  # columns between the background's samples, which the smoothing has made alike


@dataclass(frozen=True)
class PeakSettings:
    """A peak passes three thresholds, all on its height above the background.

    Attributes:
        rows, columns: the sigmas of the smoothing.
        window: the columns whose median is the background. 0 takes the whole row.
        separation: a peak is the highest within this many columns.
        margin: the columns at each end of a sector that hold no peak.
        noise: the threshold in standard deviations of the smoothed noise.
        local: the share of the local noise's variance that counts, where that is above the whole record's.
        spread: the threshold in standard deviations of the whole smoothed record.
        floor: the threshold as a share of the highest peak within `floor_rows`, which rejects sidelobes.
    """

    rows: float = 2
    columns: float = 1.5
    window: int = 81
    separation: int = 3
    margin: int = 1
    noise: float = 3
    local: float = 0.5
    spread: float = 1
    floor: float = 0.1
    floor_rows: int = 8


@lru_cache(maxsize=512)  # tuning tries many thresholds on each
def _heights(case: Case, rows: float, columns: float, window: int) -> tuple[np.ndarray, float, np.ndarray]:
    """The smoothed record less its background, and its noise's variance, overall and about each cell."""
    known = np.isfinite(case.image)
    image = np.ma.array(case.image, np.float32, mask=~known)
    image = (image - np.ma.median(image, axis=1, keepdims=True)).filled(0)
    edge = "wrap" if case.wrap else "reflect"

    def smoothed(values: np.ndarray) -> np.ndarray:
        return gaussian_filter(values, (rows, columns), mode=("reflect", edge))

    heights = smoothed(image)
    if window:
        heights -= median_filter(heights, footprint=[np.arange(window) % _WINDOW_STEP == 0], mode=edge)
    # Differences between rows leave out what lasts. Random signs make them independent again, as noise is.
    changes = np.diff(image, axis=0, prepend=image[1:2]) / np.sqrt(2)
    noise = smoothed(changes * np.random.default_rng(0).choice((-1, 1), (len(image), 1)))
    return heights, float(noise.var()), uniform_filter(noise**2, _NOISE_CELLS, mode=("reflect", edge))


def find_peaks(case: Case, settings: PeakSettings) -> tuple[np.ndarray, np.ndarray]:
    """Rows, in order, and sub-pixel columns."""
    heights, overall, local = _heights(case, settings.rows, settings.columns, settings.window)
    noise = np.sqrt(np.maximum(overall, settings.local * local))
    padded = np.pad(heights, ((0, 0), (1, 1)), "wrap" if case.wrap else "reflect")
    left, right = padded[:, :-2], padded[:, 2:]
    highest = maximum_filter1d(heights, 2 * settings.separation + 1, mode="wrap" if case.wrap else "nearest")
    loudest = maximum_filter1d(heights.max(axis=1), 2 * settings.floor_rows + 1)[:, None]
    least = np.maximum(
        settings.noise * noise, np.maximum(settings.spread * heights.std(), settings.floor * loudest)
    )
    peaks = (heights == highest) & (heights > left) & (heights > least)
    if not case.wrap:
        peaks[:, : settings.margin] = peaks[:, peaks.shape[1] - settings.margin :] = False
    rows, columns = peaks.nonzero()
    rise, fall = heights[peaks] - left[peaks], heights[peaks] - right[peaks]
    return rows, columns + (rise - fall) / (2 * (rise + fall))  # the top of a parabola through three cells


def pick_peaks(case: Case, settings: PeakSettings) -> Points:
    rows, columns = find_peaks(case, settings)
    return case.points(np.arange(len(rows)), rows, columns)

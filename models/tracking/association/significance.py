"""A check of each track against the record itself, which noise and the edges of clutter fail."""

import numpy as np
from scipy.ndimage import uniform_filter1d

from ...inference.normal_scores import normal_scores
from ..peaks import Peaks
from ..strips import STRIP, strip_along

# In standard errors, times the network's confidence. Noise passes it in under 1 record of 100.
MIN_HEIGHT = 7.0

_WINDOW = 2000  # rows
_BOXES = (1, 3, 5, 9, 15)  # columns that are averaged
_BLOCK = 12  # rows that may share their noise


def stands_out(track: Peaks, record: np.ndarray, wrap: bool) -> bool:
    parts = (track[start : start + _WINDOW] for start in range(0, len(track), _WINDOW))
    return any(
        _ridge_height(strip_along(part, record, wrap)) * part.strengths.mean() > MIN_HEIGHT for part in parts
    )


def _ridge_height(strip: np.ndarray) -> float:
    """How far the middle of a strip stands above the valleys on both sides, in standard errors."""
    if len(strip) < 2:
        return 0.0
    valid = np.isfinite(strip)
    scores = normal_scores(strip)
    scores -= valid * scores.sum(1, keepdims=True) / valid.sum(1, keepdims=True).clip(1)
    blocks = np.add.reduceat(scores, np.arange(0, len(strip), np.clip(len(strip) // 4, 1, _BLOCK)))
    seen = valid.sum(0)
    middle = len(STRIP) // 2
    skew = max(float(np.mean(scores**3) / (np.mean(scores**2) ** 1.5 + 1e-9)), 0.01)
    best, narrower = 0.0, np.inf
    for box in _BOXES:
        boxed, rows = uniform_filter1d(blocks, box, axis=1), uniform_filter1d(seen.astype(float), box).clip(1)
        noise = np.sqrt(np.mean(np.diff(boxed, axis=0) ** 2) / 2 * boxed.size / (seen.sum() + 1)) + 1e-3
        profile = boxed.sum(0) / rows
        sides = (np.arange(box // 2 + 1, min(2 * box + 3, middle + 1)) * sign + middle for sign in (-1, 1))
        # With no data on one side, a ridge cannot be told from a slope.
        valleys = [profile[side].min(where=2 * seen[side] > seen[middle], initial=np.inf) for side in sides]
        # A wide box must not borrow its height from tracks on either side of the middle.
        height = max(min(profile[middle], narrower) - max(valleys), 0) / noise * np.sqrt(seen[middle])
        best = max(best, _as_normal(height, skew / np.sqrt(box * seen[middle] + 1)))
        narrower = profile[middle]
    return best


def _as_normal(height: float, skew: float) -> float:
    """The normal deviate that is as rare (Wilson and Hilferty). Sums of sparse counts have a long tail."""
    return 6 / skew * (np.cbrt(1 + skew * height / 2) - 1)

"""Records with many more cells than independent ones: beams many columns wide, and enlarged pictures.

The network reads a beam best at a few columns to its width, so such a record is reduced first.
"""

import numpy as np
import torch
from torch.nn import functional as F

from ..io.records.record import MAX_CELLS
from .normal_scores import normal_scores

_SAMPLE_CELLS = 2**16
_LEAST_ROWS, _LEAST_COLUMNS = 64, 40
_LONGEST_STRIDE = 16
_PAUSE = 256  # rows that stand for a longer one
# Change over a lag against that over twice the lag is 1 for noise and 0.5 for a smooth curve. Down a
# display that keeps a running average of its rows, it is a little over 0.7.
_SMOOTH_DOWN, _SMOOTH_ACROSS = 0.75, 0.62
_SMOOTH_COLUMNS = 2.0  # over which a reduced record is still smooth


def _smooth_length(scores: np.ndarray, smooth: float, longest: int) -> float:
    """The lag down the first axis at which the ratio of changes rises to `smooth`; 0 if it starts there."""

    def change(lag: int) -> float:
        return float(np.abs(scores[lag:] - scores[:-lag]).mean())

    lag, before, near = 1, None, change(1)
    while 2 * lag < len(scores) and lag <= longest:
        far = change(2 * lag)
        if not near < smooth * far:
            ratio = near / far if far else 1
            return 0 if before is None else lag / 2 * 2 ** ((smooth - before) / (ratio - before))
        lag, before, near = 2 * lag, near / far, far
    return lag / 2


def row_stride(record: np.ndarray) -> int:
    """The longest stride, a power of two, that skips only rows that repeat their neighbours."""
    height, width = record.shape
    rows = min(height, _LONGEST_STRIDE * _LEAST_ROWS)
    sample = normal_scores(record[(height - rows) // 2 :][:rows, :: -(-rows * width // _SAMPLE_CELLS)])
    length = _smooth_length(sample, _SMOOTH_DOWN, rows // _LEAST_ROWS // 2)
    return 2 ** int(np.log2(2 * length)) if length >= 1 else 1


def evenly_timed(record: np.ndarray, times: np.ndarray, longest_gap: float) -> tuple[np.ndarray, np.ndarray]:
    """The record with lost rows where its times skip some, and each row's place in `record`, or -1.

    A long pause is cut short, though never from above `longest_gap` rows to below it.
    """
    steps = np.diff(times)
    steps = np.rint(steps / np.median(steps)).clip(1)
    steps = np.minimum(steps, np.where(steps > longest_gap, np.ceil(longest_gap) + _LONGEST_STRIDE, _PAUSE))
    if (steps.sum() + 1) * record.shape[1] > MAX_CELLS:
        raise ValueError(
            f"with the rows that its times skip, the record is past the limit of {MAX_CELLS:,} cells"
        )
    places = np.append(0, steps.astype(int).cumsum())
    row_of = np.full(places[-1] + 1, -1)
    row_of[places] = np.arange(len(record))
    if len(row_of) == len(record):
        return record, row_of
    filled = np.full((len(row_of), record.shape[1]), np.nan, np.promote_types(record.dtype, np.float32))
    filled[places] = record
    return filled, row_of


def reduced_width(window: np.ndarray) -> int:
    """The number of columns at which the network should read `window`."""
    width = window.shape[1]
    sample = normal_scores(window[:: -(-window.size // _SAMPLE_CELLS)]).T
    factor = max(_smooth_length(sample, _SMOOTH_ACROSS, width // 4) / _SMOOTH_COLUMNS, 1)
    return max(round(width / factor), min(width, _LEAST_COLUMNS))


def reduced(window: np.ndarray, width: int) -> np.ndarray:
    """`window` averaged down to `width` columns that span the same bearings. Lost cells count for nothing."""
    if width == window.shape[1]:
        return window
    valid = np.isfinite(window)
    planes = torch.from_numpy(np.array([np.where(valid, window, 0), valid], float))
    total, weight = F.interpolate(planes[None], (len(window), width), mode="bilinear", antialias=True)[0]
    return torch.where(weight > 0.5, total / weight, torch.nan).numpy()

"""What the tracker's network reads: each cell's rank, and its level against the noise and the peak."""

import numpy as np

from .normal_scores import normal_scores

_SAMPLE_CELLS = 2**15
_LOUDEST_CELLS = 20  # fewer may be spikes


def record_planes(record: np.ndarray) -> np.ndarray:
    """(3, rows, columns) float32, which gain and offset do not change. Lost cells (NaN, ±inf) are 0."""
    return np.stack([normal_scores(record), *level_planes(record)])


def level_planes(record: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The excess over the median: as asinh(excess / noise) / 2, and as a share of the loudest cells'."""
    values = record.astype(np.promote_types(record.dtype, np.float32))
    valid = np.isfinite(values)
    values[~valid] = np.nan
    if not len(known := values[valid]):
        return np.zeros(record.shape, np.float32), np.zeros(record.shape, np.float32)
    stride = 1 + record.size // _SAMPLE_CELLS
    # A stride that divided the width would sample only some bearings.
    median = np.median(known[:: stride | 1])
    steps = np.abs(values[1::stride] - values[:-1:stride])
    steps = steps[steps > 0]  # so that in sparse counts the noise is one count
    noise = np.median(steps) if len(steps) else np.ptp(known) or 1
    place = max(len(known) - _LOUDEST_CELLS, 0)
    loudest = max(np.partition(known, place)[place] - median, noise)
    excess = np.where(valid, values - median, 0)
    with np.errstate(over="ignore"):
        planes = (np.arcsinh(excess / noise) / 2).clip(-3, 6), (excess / loudest).clip(-1, 1.5)
    return planes[0].astype(np.float32, copy=False), planes[1].astype(np.float32, copy=False)

"""Brightness on one scale. Only the order of a record's values is kept, so gain, offset and dB drop out."""

import numpy as np
from scipy.special import ndtri


def level_scores(counts: np.ndarray) -> np.ndarray:
    """For rising levels seen `counts` times, the mean of a standard normal over each level's share of ranks.

    Taking the mean keeps ties honest: clipped pixels and empty cells land at their expected value.
    """
    total = max(counts.sum(), 1)
    density = np.exp(-0.5 * ndtri(np.minimum(counts.cumsum() / total, 1)) ** 2) / np.sqrt(2 * np.pi)
    return (-np.diff(density, prepend=0) * total / np.maximum(counts, 1)).astype(np.float32)


def normal_scores(record: np.ndarray) -> np.ndarray:
    """`record` with its histogram made standard normal, in float32. Lost values (NaN, ±inf) become 0."""
    if record.dtype in (np.uint8, np.uint16):
        return level_scores(np.bincount(record.ravel()))[record]
    valid = np.isfinite(record)
    _, levels, counts = np.unique(record[valid], return_inverse=True, return_counts=True)
    scores = np.zeros(record.shape, np.float32)
    scores[valid] = level_scores(counts)[levels]
    return scores

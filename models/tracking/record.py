"""What counts as a record."""

import numpy as np
from numpy.typing import ArrayLike

MIN_SIDE = 8
MAX_COLUMNS = 16_384
MAX_CELLS = 150_000_000  # 34 hours of 1200 beams at one row a second


def check_size(cells: float) -> None:
    if cells > MAX_CELLS:
        raise ValueError(f"the record has more than the limit of {MAX_CELLS:,} cells: split it in time")


def as_record(values: ArrayLike) -> np.ndarray:
    """A 2-D array of real numbers, copied only where it must be."""
    record = np.squeeze(values) if np.ndim(values) > 2 else values
    if np.ma.is_masked(record):
        record = np.ma.asarray(record, float).filled(np.nan)
    record = np.asarray(record)
    if record.dtype.kind == "c":
        raise ValueError("the record is complex: give its magnitude")
    if record.dtype.kind not in "buif":
        raise ValueError(f"the record must hold numbers, not {record.dtype}")
    if record.ndim != 2 or min(record.shape) < MIN_SIDE:
        raise ValueError(f"a record has two axes of at least {MIN_SIDE}, not the shape {record.shape}")
    check_size(record.size)
    return record

"""What counts as a record."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..tables.margins import MIN_SIDE, is_counter, leading_axes
from .axis import Axis

MAX_COLUMNS = 16_384
MAX_CELLS = 150_000_000  # 34 hours of 1200 beams at one row a second


class Record(np.ndarray):
    """A 2-D array, with the axes that its file states. Arithmetic keeps them, and a slice has none."""

    rows: Axis | None = None
    columns: Axis | None = None

    @classmethod
    def of(cls, values: ArrayLike, rows: Axis | None = None, columns: Axis | None = None) -> "Record":
        record = as_array(values).view(cls)
        record.rows, record.columns = rows, columns
        return record

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if array.shape != self.shape:
            return np.asarray(array)[()]
        result = array.view(Record)
        result.rows, result.columns = self.rows, self.columns
        return result


def check_size(cells: float) -> None:
    if cells > MAX_CELLS:
        raise ValueError(f"the record has more than the limit of {MAX_CELLS:,} cells: split it in time")


def as_array(values: ArrayLike, least_rows: int = MIN_SIDE) -> np.ndarray:
    """A plain 2-D array of real numbers, copied only where it must be."""
    record = np.squeeze(values) if np.ndim(values) > 2 else values
    if np.ma.is_masked(record):
        record = np.ma.asarray(record, float).filled(np.nan)
    record = np.asarray(record)
    if record.dtype.kind == "c":
        raise ValueError("the record is complex: give its magnitude")
    if record.dtype.kind not in "buif":
        raise ValueError(f"the record must hold numbers, not {record.dtype}")
    if record.ndim != 2 or len(record) < least_rows or record.shape[1] < MIN_SIDE:
        raise ValueError(f"a record has two axes of at least {MIN_SIDE}, not the shape {record.shape}")
    check_size(record.size)
    return record


def without_margins(values: ArrayLike, rows: Axis | None = None, columns: Axis | None = None) -> Record:
    """The record less the outer columns and top rows that only rise or fall. They serve as missing axes."""
    table = as_array(values)
    left, right = leading_axes(table.T), table.shape[1] - leading_axes(table.T[::-1])
    top = leading_axes(table[:, left:right])

    def only_axis(margins: list[np.ndarray], counters: bool) -> Axis | None:
        stated = [margin for margin in margins if not is_counter(margin)] or margins[:counters]
        return Axis(stated[0]) if len(stated) == 1 else None

    if rows is None:
        rows = only_axis([*table[top:, :left].T, *table[top:, right:].T], counters=False)
    else:
        rows = rows._replace(values=rows.values[top:])
    if columns is None or (left and is_counter(columns.values)):  # such a header only numbers the columns
        columns = only_axis([*table[:top, left:right]], counters=True)
    else:
        columns = columns._replace(values=columns.values[left:right])
    return Record.of(table[top:, left:right], rows, columns)

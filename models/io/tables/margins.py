"""Bearings and times that were saved as numbers around a table."""

import numpy as np

MIN_SIDE = 8
_MOST_AXES = 8  # an index, and a date and time in separate columns


@np.errstate(over="ignore", invalid="ignore")
def is_counter(values: np.ndarray) -> bool:
    """Whether `values` only number their places, from 0 or 1."""
    return values.dtype.kind in "uif" and values[0] in (0, 1) and bool((np.diff(values) == 1).all())


@np.errstate(over="ignore", invalid="ignore")
def is_axis(values: np.ndarray) -> bool:
    """Whether `values` advance one way, as data never does. A circle or a clock may start again."""
    steps = np.diff(values[np.isfinite(values)].astype(float))
    if len(steps) < max(MIN_SIDE - 1, len(values) / 2):
        return False
    forward, backward = sorted([np.sum(steps > 0), np.sum(steps < 0)], reverse=True)
    if forward >= len(steps) / 20 + 4 and not backward:  # a coarse clock repeats its values
        return bool(forward > len(steps) / 2 or np.ptp(np.diff(np.flatnonzero(steps))) <= 1)
    # Going back to the start is one leap over about the whole range.
    along = steps * np.sign(np.median(steps))
    leaps = -along[along <= 0]
    return bool(10 * len(leaps) < len(steps) and (leaps > np.ptp(values[np.isfinite(values)]) / 2).all())


@np.errstate(over="ignore", invalid="ignore")
def leading_axes(table: np.ndarray) -> int:
    """How many of the first rows are axes. The year and month before a clock's fields count with them."""
    count = 0
    for index, row in enumerate(table[: min(_MOST_AXES, len(table) - MIN_SIDE)]):
        if is_axis(row[1:]):  # the corner belongs to neither axis
            count = index + 1
        elif np.count_nonzero(np.diff(row[1:][np.isfinite(row[1:])])) > len(row) / 20:
            break
    return count

"""What a record's rows and columns stand for."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

TimeDirection = Literal["down", "up", "right", "left"]

_DECIMALS = 4  # of a degree


def check_axes(bearings: tuple[float, float] | None, seconds_per_row: float) -> None:
    if bearings is not None and not 0 < abs(bearings[1] - bearings[0]) <= 360:
        raise ValueError(f"the bearings must span more than 0° and at most 360°: got {bearings}")
    if not 0 < seconds_per_row < math.inf:
        raise ValueError(f"the seconds per row must be above 0: got {seconds_per_row}")


@dataclass(frozen=True)
class Axes:
    """`first` and `step` are in degrees. `circle` is the number of columns in 360°, if the axis wraps."""

    first: float
    step: float
    circle: int | None
    seconds_per_row: float

    @classmethod
    def of(cls, columns: int, bearings: tuple[float, float] | None, seconds_per_row: float) -> "Axes":
        check_axes(bearings, seconds_per_row)
        first, last = bearings or (-180, 180 - 360 / columns)
        step = (last - first) / (columns - 1)
        circle = round(360 / abs(step))
        # In -180:180 the last column repeats the first.
        return cls(first, step, circle if circle in (columns, columns - 1) else None, seconds_per_row)

    def degrees(self, columns: np.ndarray) -> np.ndarray:
        """On a circle, within 360° of the first column and in the direction of the others."""
        turned = np.round(columns * self.step, _DECIMALS)
        return self.first + (turned % math.copysign(360, self.step) if self.circle else turned)


def time_downward(record: np.ndarray, time: TimeDirection) -> np.ndarray:
    """A view of `record` whose row 0 is the earliest."""
    views = {"down": record, "up": record[::-1], "right": record.T, "left": record.T[::-1]}
    if time not in views:
        raise ValueError(f"time must run {', '.join(views)}: got {time!r}")
    return views[time]

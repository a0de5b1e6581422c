"""What a record's rows and columns stand for: from the options, else from its file, else assumed."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ..tables.margins import is_counter
from .axis import Axis
from .record import MAX_COLUMNS

TimeDirection = Literal["down", "up", "right", "left"]

_DECIMALS = 4  # of a degree
_REVERSED: dict[TimeDirection, TimeDirection] = {"down": "up", "right": "left"}


def check_options(span: tuple[float, float] | None, seconds_per_row: float | None) -> None:
    if span is not None and not 0 < abs(span[1] - span[0]) <= 360:
        raise ValueError(f"the bearings must span more than 0° and at most 360°: got {span}")
    if seconds_per_row is not None and not 0 < seconds_per_row < math.inf:
        raise ValueError(f"the seconds per row must be above 0: got {seconds_per_row}")


def time_downward(record: np.ndarray, time: TimeDirection) -> np.ndarray:
    """A view of `record` whose row 0 is the earliest."""
    views = {"down": record, "up": record[::-1], "right": record.T, "left": record.T[::-1]}
    if time not in views:
        raise ValueError(f"time must run {', '.join(views)}: got {time!r}")
    return views[time]


@dataclass(frozen=True, eq=False)
class Axes:
    """The axes of a record, once it is turned so that time runs down.

    Attributes:
        time: the direction in which time runs through the record as it was given.
        times: each row's, in seconds. They rise.
        start: second 0 in ISO form, if the record has dates. It is UTC, and ends in Z, if they had a zone.
        bearings: each column's, in degrees. They rise or fall, on past 360° if need be.
        lowest: for bearings that were given through a turn, the start of the 360° that they were given in.
        assumed: the axes, "bearings" or "times", that neither the record nor an option stated.
    """

    time: TimeDirection
    times: np.ndarray
    start: str | None
    bearings: np.ndarray
    lowest: float | None
    assumed: tuple[str, ...]

    @classmethod
    def of(
        cls,
        record: np.ndarray,
        bearings: ArrayLike | None = None,
        times: ArrayLike | None = None,
        seconds_per_row: float | None = None,
        time: TimeDirection | None = None,
    ) -> "Axes":
        check_options(None, seconds_per_row)
        along, across = getattr(record, "rows", None), getattr(record, "columns", None)
        sideways = (along and along.kind == "bearing") or (across and across.kind == "time")
        direction = time or ("right" if sideways else "down")
        height, width = time_downward(record, direction).shape
        if width > MAX_COLUMNS:
            raise ValueError(
                f"{width:,} bearings are more than the limit of {MAX_COLUMNS:,}: does time run across?"
            )
        if direction in ("right", "left"):
            along, across = across, along
        if times is not None:
            along = Axis(_vector(times, height, "times"), "seconds")
        elif along and along.kind == "bearing":
            along = None
        if across and (across.kind == "time" or (is_counter(across.values) and width > 361)):
            across = None

        seconds, start = np.arange(height) * float(seconds_per_row or 1), None
        if along and (times is not None or seconds_per_row is None):
            seconds, start = along.seconds()
            if _falls(seconds):
                seconds, direction = seconds[::-1], time or _REVERSED[direction]
            seconds = _rising(seconds)
        elif along and time is None and _runs_backward(along):
            direction = _REVERSED[direction]
        stated = {"bearings": across or bearings is not None, "times": along or seconds_per_row}
        assumed = tuple(name for name, known in stated.items() if not known)
        return cls(direction, seconds, start, *_bearings(bearings, across, width), assumed)

    @property
    def circle(self) -> int | None:
        """The number of columns in 360°, if the axis wraps. In -180:180 the last repeats the first."""
        steps = np.abs(np.diff(self.bearings))
        missing = round((360 - steps.sum()) / steps[[0, -1]].mean())
        return len(steps) + missing if missing in (0, 1) else None

    def unwrapped(self, columns: np.ndarray) -> np.ndarray:
        """The bearings of sub-pixel columns, on the scale of `bearings`."""
        inner = self.bearings
        extended = [2 * inner[0] - inner[1], *inner, 2 * inner[-1] - inner[-2]]
        return np.interp(columns, np.arange(-1, len(inner) + 1), extended)

    def degrees(self, columns: np.ndarray) -> np.ndarray:
        """On a circle, within 360° of the first column and in the direction of the others."""
        first = self.bearings[0]
        turned = np.round(self.unwrapped(columns) - first, _DECIMALS)
        if self.lowest is not None:
            return (first + turned - self.lowest) % 360 + self.lowest
        return first + (turned % math.copysign(360, self.bearings[1] - first) if self.circle else turned)

    def stamps(self, seconds: np.ndarray) -> list[str]:
        """In the form of `start`, to the microsecond."""
        assert self.start
        moments = np.datetime64(self.start.removesuffix("Z")) + np.rint(seconds * 1e6).astype("m8[us]")
        return np.datetime_as_string(moments, "us", "UTC" if self.start.endswith("Z") else "naive").tolist()

    def __str__(self) -> str:
        notes = dict.fromkeys(self.assumed, " (assumed)")
        origin = f" from {self.start}" if self.start else ""
        return (
            f"bearings {self.bearings[0]:g}° to {self.bearings[-1]:g}°{notes.get('bearings', '')}, "
            f"time running {self.time} at {np.median(np.diff(self.times)):.6g} s a row"
            f"{origin}{notes.get('times', '')}"
        )


def _vector(values: ArrayLike, length: int, name: str) -> np.ndarray:
    vector = np.asarray(values)
    if vector.shape != (length,):
        raise ValueError(f"the record needs {length} {name}, not an array of shape {vector.shape}")
    return vector


def _bearings(given: ArrayLike | None, stated: Axis | None, width: int) -> tuple[np.ndarray, float | None]:
    if given is None and stated is None:
        given = (-180, 180 - 360 / width)
    if given is not None and np.shape(given) == (2,):
        first, last = np.asarray(given, float).tolist()
        check_options((first, last), None)
        return np.linspace(first, last, width), None
    values = stated.degrees() if stated and given is None else _vector(given, width, "bearings")  # type: ignore[arg-type]
    values = values.astype(float)
    unwrapped = np.unwrap(values, period=360) if np.isfinite(values).all() else np.zeros(width)
    steps = np.diff(unwrapped)
    if not ((steps > 0).all() or (steps < 0).all()) or abs(steps.sum()) > 360.001:
        raise ValueError(
            f"the bearings, from {values[0]:g} to {values[-1]:g}, must rise or fall through at most 360°: "
            "put the columns in order, or give --bearings"
        )
    turns = not np.allclose(unwrapped, values)
    return unwrapped, (0 if values.min() >= 0 else -180) if turns else None


def _falls(seconds: np.ndarray) -> bool:
    return np.sign(np.diff(seconds[np.isfinite(seconds)])).sum() < 0


def _runs_backward(axis: Axis) -> bool:
    """Whether the latest row comes first, in times whose spacing an option overrides."""
    try:
        return _falls(axis.seconds()[0])
    except ValueError:
        return False


def _rising(seconds: np.ndarray) -> np.ndarray:
    """A time for every row. Rows without one, or under one tick of a coarse clock, are spaced evenly."""
    rows = np.flatnonzero(np.isfinite(seconds))
    steps = np.diff(seconds[rows], prepend=-np.inf)
    if (steps < 0).any():
        before, after = rows[np.argmax(steps < 0) - 1 :][:2]
        raise ValueError(
            f"time goes back by {seconds[before] - seconds[after]:g} s at row {after + 1} of the data: "
            "put the rows in order, or give --seconds-per-row"
        )
    ticks = rows[steps > 0]
    if len(ticks) < 2:
        raise ValueError("the times do not advance: give --seconds-per-row")
    if len(ticks) > 2 and ticks[1] - ticks[0] < np.median(np.diff(ticks)):
        ticks = ticks[1:]  # the record began part of the way through a tick
    every = np.arange(len(seconds))
    beyond = every - every.clip(ticks[0], ticks[-1])
    return np.interp(every, ticks, seconds[ticks]) + beyond * np.median(
        np.diff(seconds[ticks]) / np.diff(ticks)
    )

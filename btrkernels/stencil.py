"""Sweep geometry: every direction and kernel as one table of taps on one causal recurrence."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from torch import Tensor

Offsets = list[tuple[int, int]]

# direction -> (the axis of NCHW that is walked, the sign of travel)
DIRECTIONS = {"down": (2, 1), "up": (2, -1), "right": (3, 1), "left": (3, -1)}


def _line(radius: int, vertical: bool) -> Offsets:
    return [(0, d) if vertical else (d, 0) for d in range(-radius, radius + 1)]


def _x(radius: int, vertical: bool) -> Offsets:
    span = range(-radius, radius + 1)
    return [(d, d) for d in span] + [(d, -d) for d in span if d]


class Kernel(NamedTuple):
    """A stencil of `1 + arms * radius` taps, one of which is the centre, (0, 0)."""

    arms: int
    offsets: Callable[[int, bool], Offsets]  # (radius, whether the sweep is vertical) -> (dy, dx) of each tap


KERNELS = {"line": Kernel(2, _line), "x": Kernel(4, _x)}


def offsets(direction: str, kernel: str, taps: int) -> Offsets:
    axis, _ = DIRECTIONS[direction]
    return KERNELS[kernel].offsets((taps - 1) // KERNELS[kernel].arms, axis == 2)


class Tap(NamedTuple):
    """Updating slice `i` at position `j`, a tap reads slice `i - lag` at position `j + shift`.

    Slices are numbered in the order of travel. A tap with `lag >= 1` is causal: it reads the output.
    The others read the input, so they do not wait for the recurrence.
    """

    lag: int
    shift: int


class Stencil(NamedTuple):
    axis: int
    reverse: bool
    taps: tuple[Tap, ...]
    wrap: bool
    skip_last: bool
    reads_input: bool  # whether any tap is hoisted

    @property
    def causal(self) -> list[int]:
        """Indices of the taps that read the output."""
        return [index for index, tap in enumerate(self.taps) if tap.lag >= 1]

    @property
    def hoisted(self) -> list[int]:
        """Indices of the taps that read the input."""
        return [index for index, tap in enumerate(self.taps) if tap.lag < 1]

    def updated(self, slices: int) -> range:
        """The slices that receive a message, in the order of travel."""
        return range(1, slices - self.skip_last)

    def by_slice(self, x: Tensor) -> Tensor:
        """An (N, C, H, W) tensor viewed as (N, slices, length, C). `reverse` is not applied."""
        return x.permute(0, self.axis, 5 - self.axis, 1)


@lru_cache(maxsize=256)
def make_stencil(direction: str, kernel: str, taps: int, wrap: bool, skip_last: bool) -> Stencil:
    axis, sign = DIRECTIONS[direction]
    across_and_along = [(dy, dx) if axis == 2 else (dx, dy) for dy, dx in offsets(direction, kernel, taps)]
    table = tuple(Tap(1 - sign * across, along) for across, along in across_and_along)
    return Stencil(axis, sign < 0, table, wrap, skip_last, min(table).lag < 1)

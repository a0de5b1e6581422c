"""A sweep's large products, as convolutions. In float32 they follow the convolutions' TF32 flag.

A map is copied once into a column of pixels, with margins between its slices and its images. Every tap is
then a fixed offset along that column. Folded at the distance between evenly spaced taps, the column has those
taps one above the other, so an arm of an X is an ordinary (taps × 1) convolution.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_weight

from ..stencil import Stencil
from .base import without_autocast


class _Arm(NamedTuple):
    """Consecutive taps of the weight, at the offsets `first`, `first + fold`, ... or at those in reverse."""

    taps: slice
    first: int
    fold: int
    reversed: bool

    def ordered(self, weight: Tensor) -> Tensor:
        return weight.flip(2) if self.reversed else weight


class _Column:
    """The layout of maps like `x` as (pixels, C), padded for the offsets of `taps`."""

    def __init__(self, x: Tensor, stencil: Stencil, taps: Sequence[int]) -> None:
        self.stencil = stencil
        # Without tensor cores cuDNN may pick an FFT, which turns a window of zeros into rounding noise.
        self.joins_taps = not (x.is_cuda and x.dtype == torch.float32)
        self.batch, self.slices, self.length, _ = stencil.by_slice(x).shape
        self.depth = max(abs(stencil.taps[index].lag) for index in taps)
        self.reach = max(abs(stencil.taps[index].shift) for index in taps)
        # Neighbouring slices share a margin of zeros, but a circle needs both its ends.
        self.period = max(self.length + self.reach * (1 + stencil.wrap), 2 * self.reach + 1)
        self.count = self.batch * (self.slices + self.depth) * self.period
        self.margin = self.depth * self.period + self.reach

    def _by_slice(self, column: Tensor, first: int, length: int) -> Tensor:
        """The (N, slices, length, C) view that starts at pixel `first`."""
        grid = column[first : first + self.count].unflatten(0, (self.batch, -1, self.period))
        return grid[:, : self.slices, :length]

    def lay_out(self, x: Tensor, wrap: bool) -> Tensor:
        column = x.new_zeros(self.count + 4 * self.margin, x.shape[1])  # a fold is at most two margins
        values, reach = self.stencil.by_slice(x), self.reach * wrap
        if wrap:
            values = values[:, :, torch.arange(-reach, self.length + reach, device=x.device) % self.length]
        self._by_slice(column, self.margin - reach, self.length + 2 * reach).copy_(values)
        return column

    def arms(self, taps: Sequence[int], sign: int) -> Iterator[_Arm]:
        travel = -1 if self.stencil.reverse else 1
        offsets = [sign * (shift - travel * lag * self.period) for lag, shift in self.stencil.taps]
        remaining = list(taps)
        while remaining:
            start = stop = remaining.pop(0)
            step = offsets[start + 1] - offsets[start] if self.joins_taps and start + 1 in remaining else 1
            while self.joins_taps and stop + 1 in remaining and offsets[stop + 1] - offsets[stop] == step:
                stop = remaining.pop(0)
            yield _Arm(slice(start, stop + 1), min(offsets[start], offsets[stop]), abs(step), step < 0)

    def folded(self, column: Tensor, arm: _Arm, read: bool) -> Tensor:
        """A channels-last (1, C, rows, fold) view: of what the arm reads, or of the pixels that it writes."""
        rows = -(-self.count // arm.fold) + (arm.taps.stop - arm.taps.start - 1) * read
        pixels = column.narrow(0, self.margin + arm.first * read, rows * arm.fold)
        return pixels.view(1, rows, arm.fold, -1).permute(0, 3, 1, 2)

    def unfolded(self, folded: Tensor) -> Tensor:
        """(N, slices, length, C) of a convolution's result."""
        return self._by_slice(folded[0].flatten(1).T, 0, self.length)


def add_hoisted_taps(out: Tensor, source: Tensor, weight: Tensor, stencil: Stencil, adjoint: bool) -> None:
    """Add to `out` the sum over the hoisted taps of `source`, or that sum's adjoint."""
    layout = _Column(source, stencil, stencil.hoisted)
    column = layout.lay_out(source, stencil.wrap)
    weight = weight.transpose(0, 1) if adjoint else weight
    with without_autocast(source.device):
        for arm in layout.arms(stencil.hoisted, -1 if adjoint else 1):
            kernel = arm.ordered(weight[:, :, arm.taps, None]).contiguous(memory_format=torch.channels_last)
            stencil.by_slice(out).add_(layout.unfolded(F.conv2d(layout.folded(column, arm, True), kernel)))


def weight_gradient(dz: Tensor, x: Tensor | None, y: Tensor, stencil: Stencil) -> Tensor:
    """As `Backend.weight_gradient`."""
    channels, taps = dz.shape[1], len(stencil.taps)
    layout = _Column(dz, stencil, range(taps))
    written = layout.lay_out(dz, wrap=False)
    dweight = dz.new_empty(channels, channels, taps)
    with without_autocast(dz.device):
        for source, indices in ((y, stencil.causal), (x, stencil.hoisted)):
            if source is None or not indices:
                continue
            read = layout.lay_out(source, stencil.wrap)
            for arm in layout.arms(indices, 1):
                part = dweight[:, :, arm.taps, None]
                operands = layout.folded(read, arm, True), part.shape, layout.folded(written, arm, False)
                part.copy_(arm.ordered(conv2d_weight(*operands)))
    return dweight


def times_transposed(rows: Tensor, matrix: Tensor) -> Tensor:
    """Contiguous `rows @ matrix.T`."""
    with without_autocast(rows.device):
        if rows.dtype != torch.float32:
            return F.linear(rows, matrix)
        image = rows[None, :, None].permute(0, 3, 1, 2)
        return F.conv2d(image, matrix[:, :, None, None])[0, :, :, 0].T.contiguous()

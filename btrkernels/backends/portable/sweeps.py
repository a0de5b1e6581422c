"""Sweeps in PyTorch operators: one convolution for each slice, in the maps' own type, as the plain loop has.

A slice is (N, C, 1, W) or (N, C, H, 1). Lists of slices are in the order of travel.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_weight

from ...stencil import Stencil, Tap
from .. import products
from ..base import MASK_BITS, Backend, empty_map, empty_mask, without_autocast

# Eight bools are the bytes of one little-endian int64, so a multiplication gathers or spreads their bits.
_GATHER_BITS, _SPREAD_BYTE = 0x0102040810204080, 0x0101010101010101
_ONE_BIT_OF_EACH_BYTE = 0x8040201008040201 - (1 << 64)


def _slices(x: Tensor, stencil: Stencil) -> Sequence[Tensor]:
    slices = x.split(1, stencil.axis)
    return slices[::-1] if stencil.reverse else slices


def _joined(slices: Sequence[Tensor], like: Tensor, stencil: Stencil) -> Tensor:
    return torch.cat(tuple(slices[::-1] if stencil.reverse else slices), stencil.axis, out=empty_map(like))


def _pack(bits: Tensor, like: Tensor) -> Tensor:
    """The mask of a map like `like`, from (N, H, W, C rounded up to whole words) bools. Overwrites them."""
    mask = empty_mask(like)
    octets = bits.view(-1).view(torch.int64).mul_(_GATHER_BITS).view(torch.uint8)[7::8]
    mask.permute(0, 2, 3, 1).view(-1).view(torch.uint8).copy_(octets)
    return mask


def _unpack(mask: Tensor, like: Tensor) -> Tensor:
    """Ones and zeros, of the shape and type of `like`."""
    words = mask.permute(0, 2, 3, 1)
    spread = words.reshape(-1).view(torch.uint8).long().mul_(_SPREAD_BYTE).bitwise_and_(_ONE_BIT_OF_EACH_BYTE)
    bits = spread.view(torch.uint8).clamp_max_(1).view(*words.shape[:3], -1)[..., : like.shape[1]]
    return bits.to(like.dtype).permute(0, 3, 1, 2)


def _gated(values: Tensor, gates: Tensor) -> Tensor:
    """ReLU's own backward, which on a CPU is ten times as fast as `torch.where`."""
    return torch.ops.aten.threshold_backward.default(values, gates, 0)


def _is_padded_line(stencil: Stencil) -> bool:
    radius = len(stencil.taps) // 2
    return not stencil.wrap and stencil.taps == tuple(Tap(1, shift) for shift in range(-radius, radius + 1))


def _line_padding(stencil: Stencil) -> tuple[int, int]:
    radius = len(stencil.taps) // 2
    return (0, radius) if stencil.axis == 2 else (radius, 0)


class _LineMessages:
    """The messages of taps that lie side by side in the slice before."""

    def __init__(self, weight: Tensor, bias: Tensor | None, stencil: Stencil, adjoint: bool) -> None:
        kernel = (weight.transpose(0, 1).flip(2) if adjoint else weight).unsqueeze(stencil.axis)
        self.kernel = kernel.contiguous(memory_format=torch.channels_last)
        self.bias, self.padding = bias, _line_padding(stencil)

    def after(self, previous: Tensor) -> Tensor:
        return F.conv2d(previous, self.kernel, self.bias, padding=self.padding)


class _GatheredMessages:
    """The messages of any causal taps, gathered from a ring of the latest slices, each ending in a zero."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, stencil: Stencil, adjoint: bool, like: Tensor
    ) -> None:
        batch, _, length, channels = stencil.by_slice(like).shape
        taps = [Tap(lag, -shift if adjoint else shift) for lag, shift in stencil.taps if lag >= 1]
        depth, device = max(tap.lag for tap in taps), like.device
        ring = like.new_zeros(depth, batch, length + 1, channels)
        self.pixels = ring.view(-1, channels)
        self.slots = ring[:, :, :length].mT.unsqueeze(stencil.axis + 1).unbind()
        matrices = (weight.transpose(0, 1) if adjoint else weight).unbind(2)
        self.kernel = torch.cat([matrices[index] for index in stencil.causal], 1)[:, :, None, None]
        self.bias, self.step = bias, 0
        self.shape = (batch, 1, length, -1) if stencil.axis == 2 else (batch, length, 1, -1)

        # Made on the device: a copy from the host could not be captured in a CUDA graph.
        positions = torch.arange(length, device=device)
        along = torch.stack([positions + tap.shift for tap in taps], 1)
        along = along % length if stencil.wrap else along.masked_fill((along < 0) | (along >= length), length)
        latest = torch.arange(depth, device=device)
        slots = torch.stack([latest + 1 - tap.lag for tap in taps], 1) % depth
        rows = slots[:, None, None] * batch + torch.arange(batch, device=device)[:, None, None]
        # For each slot that may be the latest, the rows of `pixels` to gather: (N · length · taps,)
        self.reads = (rows * (length + 1) + along).flatten(1).unbind()

    def after(self, previous: Tensor) -> Tensor:
        slot, self.step = self.step % len(self.slots), self.step + 1
        self.slots[slot].copy_(previous)
        windows = self.pixels.index_select(0, self.reads[slot]).view(self.shape)
        return F.conv2d(windows.permute(0, 3, 1, 2), self.kernel, self.bias)


def _messages(
    weight: Tensor, bias: Tensor | None, stencil: Stencil, adjoint: bool, like: Tensor
) -> _LineMessages | _GatheredMessages:
    """The adjoint has the same lags, since it travels the other way, but is mirrored along the slice."""
    if _is_padded_line(stencil):
        return _LineMessages(weight, bias, stencil, adjoint)
    return _GatheredMessages(weight, bias, stencil, adjoint, like)


def _forward(
    x: Tensor, weight: Tensor, bias: Tensor | None, stencil: Stencil, passed: Tensor | None
) -> Tensor:
    slices = list(_slices(x, stencil))
    hoisted = gates = None
    if stencil.reads_input:
        from_input = empty_map(x).zero_()
        products.add_hoisted_taps(from_input, x, weight, stencil, adjoint=False)
        hoisted = _slices(from_input, stencil)
    if passed is not None:
        gates = _slices(passed, stencil)
    with without_autocast(x.device):
        messages = _messages(weight, bias, stencil, adjoint=False, like=x)
        for index in stencil.updated(len(slices)):
            message = messages.after(slices[index - 1])
            if hoisted:
                message += hoisted[index]
            message.relu_()
            if gates:
                gates[index].copy_(message)  # true for NaN too
            slices[index] = message.add_(slices[index])
    return _joined(slices, x, stencil)


class PortableSweeps(Backend):
    def sweep(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, stencil: Stencil
    ) -> tuple[Tensor, Tensor]:
        batch, channels, height, width = x.shape
        bits = x.new_zeros(batch, height, width, channels + -channels % MASK_BITS, dtype=torch.bool)
        y = _forward(x, weight, bias, stencil, bits[..., :channels].permute(0, 3, 1, 2))
        return y, _pack(bits, x)

    def sweep_without_mask(self, x: Tensor, weight: Tensor, bias: Tensor | None, stencil: Stencil) -> Tensor:
        return _forward(x, weight, bias, stencil, None)

    def sweep_adjoint(
        self, grad: Tensor, weight: Tensor, mask: Tensor, stencil: Stencil
    ) -> tuple[Tensor, Tensor]:
        backward = stencil._replace(reverse=not stencil.reverse)
        passed = _unpack(mask, grad)
        slices, gates = list(_slices(grad, backward)), _slices(passed, backward)
        with without_autocast(grad.device):
            messages = _messages(weight, None, stencil, adjoint=True, like=grad)
            for index in range(1, len(slices)):
                gated = _gated(slices[index - 1], gates[index - 1])
                slices[index] = messages.after(gated).add_(slices[index])
        dx = _joined(slices, grad, backward)
        dz = _gated(dx, passed)
        if stencil.reads_input:
            products.add_hoisted_taps(dx, dz, weight, stencil, adjoint=True)
        return dx, dz

    def weight_gradient(self, dz: Tensor, x: Tensor | None, y: Tensor, stencil: Stencil) -> Tensor:
        if not _is_padded_line(stencil):
            return products.weight_gradient(dz, x, y, stencil)
        axis, channels = stencil.axis, y.shape[1]
        count = len(stencil.updated(y.shape[axis]))
        written = y.shape[axis] - 1 - count if stencil.reverse else 1
        read = written + 1 if stencil.reverse else 0
        shape = (channels, channels, *(2 * side + 1 for side in _line_padding(stencil)))
        with without_autocast(y.device):
            dweight = conv2d_weight(
                y.narrow(axis, read, count),
                shape,
                dz.narrow(axis, written, count),
                padding=_line_padding(stencil),
            )
        return dweight.flatten(2).contiguous()

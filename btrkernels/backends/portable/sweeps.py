"""Sweeps in PyTorch operators."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ...stencil import Stencil, Tap
from ..base import MASK_BITS, Backend, accumulator_type, empty_map, empty_mask, without_autocast


class _Slices:
    """A map as (N, slices, length, C) in the order of travel, in a margin that makes every tap a view."""

    def __init__(self, x: Tensor, stencil: Stencil) -> None:
        values = stencil.by_slice(x).to(accumulator_type(x.dtype))
        values = values.flip(1) if stencil.reverse else values
        _, self.count, self.length, _ = values.shape
        self.stencil = stencil
        self.depth = max(abs(tap.lag) for tap in stencil.taps)
        self.reach = max(abs(tap.shift) for tap in stencil.taps)
        self.circle = torch.arange(-self.reach, self.length + self.reach, device=x.device) % self.length
        self.padded = F.pad(self._with_ends(values), (0, 0, 0, 0, self.depth, self.depth))

    def _with_ends(self, values: Tensor) -> Tensor:
        return (
            values[:, :, self.circle] if self.stencil.wrap else F.pad(values, (0, 0, self.reach, self.reach))
        )

    def view(self, slices: range, tap: Tap = Tap(0, 0)) -> Tensor:  # noqa: B008
        """What `tap` reads for each position of `slices`."""
        rows = self.padded.narrow(1, self.depth + slices.start - tap.lag, len(slices))
        return rows.narrow(2, self.reach + tap.shift, self.length)

    def put(self, index: int, values: Tensor) -> None:
        self.padded.narrow(1, self.depth + index, 1).copy_(self._with_ends(values))

    def product(self, slices: range, taps: Sequence[Tap], matrix: Tensor) -> Tensor:
        """Σ over taps, with `matrix` as (taps, C read, C written)."""
        if len(slices) == 1:
            return torch.cat([self.view(slices, tap) for tap in taps], 3) @ matrix.flatten(0, 1)
        total = torch.zeros_like(self.view(slices))
        for tap, block in zip(taps, matrix, strict=True):  # one tap at a time bounds the memory
            total += self.view(slices, tap) @ block
        return total


def _to_map(values: Tensor, out: Tensor, stencil: Stencil) -> Tensor:
    stencil.by_slice(out).copy_(values.flip(1) if stencil.reverse else values)
    return out


def _bit_values(device: torch.device) -> Tensor:
    return (1 << torch.arange(MASK_BITS, device=device)).to(torch.int16)


def _pack(bits: Tensor) -> Tensor:
    words = F.pad(bits, (0, -bits.shape[-1] % MASK_BITS)).unflatten(-1, (-1, MASK_BITS))
    return (words * _bit_values(bits.device)).sum(-1, dtype=torch.int16)


def _unpack(words: Tensor, channels: int) -> Tensor:
    return (words[..., None] & _bit_values(words.device)).flatten(-2)[..., :channels] != 0


def _recurrence(
    state: _Slices,
    order: Sequence[int],
    taps: list[Tap],
    matrix: Tensor,
    update: Callable[[int, Tensor], Tensor],
) -> None:
    for index in order:
        state.put(index, update(index, state.product(range(index, index + 1), taps, matrix)))


def _subset(indices: list[int], taps: Sequence[Tap], matrix: Tensor) -> tuple[list[Tap], Tensor]:
    return [taps[t] for t in indices], torch.stack([matrix[t] for t in indices])


class PortableSweeps(Backend):
    def sweep(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, stencil: Stencil
    ) -> tuple[Tensor, Tensor]:
        state = _Slices(x, stencil)
        everything = range(state.count)
        values = state.view(everything)
        matrix = weight.permute(2, 1, 0).to(values.dtype)
        passed = torch.zeros_like(values, dtype=torch.bool)
        with without_autocast(x.device):
            hoisted = None
            if stencil.hoisted:
                hoisted = state.product(everything, *_subset(stencil.hoisted, stencil.taps, matrix))

            def update(index: int, z: Tensor) -> Tensor:
                here = slice(index, index + 1)
                if hoisted is not None:
                    z += hoisted[:, here]
                if bias is not None:
                    z += bias
                passed[:, here] = ~(z <= 0)
                return z.relu_().add_(values[:, here])

            _recurrence(
                state, stencil.updated(state.count), *_subset(stencil.causal, stencil.taps, matrix), update
            )
        return _to_map(values, empty_map(x), stencil), _to_map(_pack(passed), empty_mask(x), stencil)

    def sweep_adjoint(
        self, grad: Tensor, weight: Tensor, mask: Tensor, stencil: Stencil
    ) -> tuple[Tensor, Tensor]:
        dz = _Slices(grad, stencil)  # each slice is overwritten before any tap reads it
        everything = range(dz.count)
        dx = dz.view(everything).clone()
        passed = _unpack(stencil.by_slice(mask), grad.shape[1])
        passed = passed.flip(1) if stencil.reverse else passed
        matrix = weight.permute(2, 0, 1).to(dx.dtype)
        taps = [Tap(-tap.lag, -tap.shift) for tap in stencil.taps]

        def update(index: int, message: Tensor) -> Tensor:
            here = slice(index, index + 1)
            return torch.where(passed[:, here], dx[:, here].add_(message), 0)

        with without_autocast(grad.device):
            _recurrence(dz, everything[::-1], *_subset(stencil.causal, taps, matrix), update)
            if stencil.hoisted:
                dx += dz.product(everything, *_subset(stencil.hoisted, taps, matrix))
        return _to_map(dx, empty_map(grad), stencil), _to_map(dz.view(everything), empty_map(grad), stencil)

    def weight_gradient(self, dz: Tensor, x: Tensor | None, y: Tensor, stencil: Stencil) -> Tensor:
        output = _Slices(y, stencil)
        input = output if x is None else _Slices(x, stencil)
        updated = stencil.updated(output.count)
        written = _Slices(dz, stencil).view(updated).flatten(0, 2).T
        with without_autocast(dz.device):
            blocks = [
                written @ (output if tap.lag >= 1 else input).view(updated, tap).flatten(0, 2)
                for tap in stencil.taps
            ]
        return torch.stack(blocks, 2).to(dz.dtype)

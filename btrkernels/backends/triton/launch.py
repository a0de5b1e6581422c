"""Buffers and launches. Nothing here reads a tensor's values, copies from the host or keeps a tensor."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from ...stencil import Stencil, Tap
from ..base import MASK_BITS, Backend, Workload, empty_map, empty_mask
from ..tf32 import uses_tf32
from . import devices, plans, runs, sweep_kernels
from .devices import card_of

# N × H × W × ⌈C / 16⌉ bounds a sweep's pixel numbers and its tickets, which must fit 32 bits with overhang.
MAX_WORDS = 2**30


def run(kernel: Any, grid: tuple[int, ...], first: Tensor, /, *arguments: object, **named: object) -> None:
    with torch.cuda.device_of(first):  # Triton launches on the current device, wherever the tensors are
        kernel[grid](first, *arguments, **named)


def _arithmetic(x: Tensor | Workload) -> plans.Arithmetic:
    size = x.dtype.itemsize
    return plans.Arithmetic(size, uses_tf32(x), aligned=x.shape[1] * size % plans.VECTOR_BYTES == 0)


def _geometry(x: Tensor | Workload, stencil: Stencil, backward: bool = False) -> tuple[int, ...]:
    """The kernels' rows, slices, length, origin, slice_stride, position_stride and updated."""
    batch, _, height, width = x.shape
    slices, length, across, along = (
        (height, width, width, 1) if stencil.axis == 2 else (width, height, 1, width)
    )
    origin, across = ((slices - 1) * across, -across) if stencil.reverse != backward else (0, across)
    return batch * length, slices, length, origin, across, along, len(stencil.updated(slices))


@lru_cache(maxsize=1024)
def _runs(stencil: Stencil, name: str) -> tuple[tuple[runs.Run, ...], int]:
    """The runs of one pass, and their table. The adjoint walks backward, so only its shifts change sign."""
    if name == "forward":
        found = runs.group(stencil.taps, range(len(stencil.taps)))
    elif name == "weights":
        found = [runs.Run(lag, shift, index) for index, (lag, shift) in enumerate(stencil.taps)]
    else:
        mirrored = [Tap(lag, -shift) for lag, shift in stencil.taps]
        found = runs.group(mirrored, stencil.causal if name == "adjoint" else stencil.hoisted)
    return tuple(found), runs.encode(found)


def recurrence_plan(x: Tensor | Workload, stencil: Stencil, name: str) -> tuple[plans.Tile, int]:
    """The tile of the pass `name` over a map like `x`, and the number of programs to start."""
    rows, found = _geometry(x, stencil)[0], _runs(stencil, name)[0]
    return plans.recurrence(rows, x.shape[1], found, _arithmetic(x), card_of(x.device))


def _packed(weight: Tensor) -> Tensor:
    channels, _, taps = weight.shape
    packed = weight.new_empty((taps, channels, channels))
    blocks = plans.ceil_div(channels, plans.PACK_BLOCK)
    run(
        sweep_kernels.pack_weight,
        (blocks, blocks),
        *(weight, packed),
        *weight.stride()[:2],
        TAPS=taps,
        C=channels,
        TF32=uses_tf32(weight),
        BLOCK=plans.PACK_BLOCK,
    )
    return packed


def _recur(
    name: str,
    stencil: Stencil,
    start: Tensor,
    state: Tensor,
    weight: Tensor,
    *,
    out: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
) -> None:
    rows, slices, *_ = geometry = _geometry(start, stencil, backward=name != "forward")
    channels = start.shape[1]
    found, table = _runs(stencil, name)
    tile, programs = recurrence_plan(start, stencil, name)
    counters = start.new_zeros(1 + slices, dtype=torch.int32)
    run(
        sweep_kernels.recurrence,
        (min(programs, slices * tile.covering(rows, channels)),),
        *(start, state, out, weight, bias, mask, counters),
        *geometry,
        PASS=name,
        TABLE=table,
        RUNS=len(found),
        WRAP=stencil.wrap,
        C=channels,
        TF32=uses_tf32(start),
        **tile._asdict(),
    )


class TritonSweeps(Backend):
    def unsupported_reason(self, work: Workload) -> str | None:
        if reason := devices.unsupported_reason(work.device):
            return reason
        if work.dtype == torch.float64:
            return "it computes in float32, so it does not take float64"
        if work.stencil is not None:
            batch, channels, height, width = work.shape
            if batch * height * width * plans.ceil_div(channels, MASK_BITS) > MAX_WORDS:
                return f"N * H * W * ceil(C / {MASK_BITS}) must be at most {MAX_WORDS}, got {work.shape}"
            if len(work.stencil.taps) > runs.MAX_TAPS:
                return f"it takes at most {runs.MAX_TAPS} taps, got {len(work.stencil.taps)}"
        return None

    def sweep(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, stencil: Stencil
    ) -> tuple[Tensor, Tensor]:
        y, mask = empty_map(x), empty_mask(x)
        _recur("forward", stencil, x, y, _packed(weight), bias=bias, mask=mask)
        return y, mask

    def sweep_adjoint(
        self, grad: Tensor, weight: Tensor, mask: Tensor, stencil: Stencil
    ) -> tuple[Tensor, Tensor]:
        dx, dz = empty_map(grad), empty_map(grad)
        transposed = _packed(weight.transpose(0, 1))
        _recur("adjoint", stencil, grad, dz, transposed, out=dx, mask=mask)
        if stencil.hoisted:
            _recur("hoisted", stencil, dx, dz, transposed, out=dx)
        return dx, dz

    def weight_gradient(self, dz: Tensor, x: Tensor | None, y: Tensor, stencil: Stencil) -> Tensor:
        rows, *_, updated = geometry = _geometry(dz, stencil)
        channels, taps = dz.shape[1], len(stencil.taps)
        arithmetic = _arithmetic(dz)
        tile, share = plans.weight_gradient(rows * updated, channels, taps, arithmetic, card_of(dz.device))
        splits = plans.ceil_div(rows * updated, share)
        partial = dz.new_empty((splits, taps, channels, channels), dtype=torch.float32)
        run(
            sweep_kernels.weight_gradient,
            (taps * tile.covering(channels, channels), splits),
            *(dz, y if x is None else x, y, partial),
            *geometry,
            share,
            TABLE=_runs(stencil, "weights")[1],
            TAPS=taps,
            WRAP=stencil.wrap,
            C=channels,
            TF32=arithmetic.tf32,
            **tile._asdict(),
        )
        total = partial[0] if splits == 1 else partial.sum(0)
        return dz.new_empty((channels, channels, taps)).copy_(total.permute(1, 2, 0))

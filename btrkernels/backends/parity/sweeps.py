"""The parity check of the sweeps."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ... import reference
from ...stencil import DIRECTIONS, KERNELS, Stencil, make_stencil
from ..base import MASK_BITS, Backend, Workload
from ..portable import Portable
from ..variants import SweepVariants
from .operands import Operands, relative_error

FLIPS_BY_CHANCE = 1e-3  # the share of ReLUs that may be within rounding of zero
DISTINCT_IMAGES = 3  # A larger batch repeats them, so that the oracle's work does not grow with it.
# With less than this, a relative error is mostly chance.
FEWEST_CHANNELS, FEWEST_VALUES, MOST_SLICES = 8, 8192, 64


class SweepCase(NamedTuple):
    shape: tuple[int, ...]
    direction: str
    kernel: str
    taps: int
    wrap: bool = False
    skip_last: bool = False

    @property
    def stencil(self) -> Stencil:
        return make_stencil(*self[1:])


# Large enough for several blocks to share an image, and for every lag of the X.
SWEEPS = (SweepCase((2, 64, 7, 20), "down", "line", 9), SweepCase((2, 64, 7, 20), "up", "x", 17, wrap=True))


def _resized(work: Workload, axis: int, size: int) -> Workload:
    return work._replace(shape=(*work.shape[:axis], size, *work.shape[axis + 1 :]))


def _halved(backend: SweepVariants, work: Workload, axis: int, least: int) -> Workload:
    while work.shape[axis] >= 2 * least:
        half = _resized(work, axis, work.shape[axis] // 2)
        if backend.variant(half) != backend.variant(work):
            break
        work = half
    return work


def small_case(backend: Backend, work: Workload) -> SweepCase:
    """A quick sweep that runs the same code as `work`, with enough slices to reach every tap."""
    stencil = work.stencil
    assert stencil is not None and isinstance(backend, SweepVariants)
    along = 5 - stencil.axis
    work = _halved(backend, _halved(backend, work, 0, DISTINCT_IMAGES), along, 32)
    work = _resized(work, 1, max(work.shape[1], FEWEST_CHANNELS))
    slice_values = min(work.shape[0], DISTINCT_IMAGES) * work.shape[1] * work.shape[along]
    slices = max(max(tap.lag for tap in stencil.taps) + 3, min(FEWEST_VALUES // slice_values, MOST_SLICES))
    options = len(stencil.taps), stencil.wrap, stencil.skip_last
    shape = _resized(work, stencil.axis, slices).shape
    cases = (SweepCase(shape, direction, kernel, *options) for direction in DIRECTIONS for kernel in KERNELS)
    return next(case for case in cases if case.stencil == stencil)


def sweep_errors(backend: Backend, operands: Operands, case: SweepCase) -> Iterator[float]:
    draw, send, stencil = operands.draw, operands.send, case.stencil
    batch, channels, *sides = case.shape
    images = torch.arange(batch, device="cpu") % DISTINCT_IMAGES

    def repeated(maps: Tensor) -> Tensor:
        return maps.detach()[images].contiguous(memory_format=torch.channels_last)

    x, upstream = (draw(min(batch, DISTINCT_IMAGES), channels, *sides) for _ in range(2))
    upstream /= 2 ** ((batch // DISTINCT_IMAGES).bit_length() // 2)  # so that float16 holds the batch's sums
    weight = draw(channels, channels, case.taps) / 2 ** round(math.log2(4 * channels * case.taps) / 2)
    bias = draw(channels) / 4
    _, exact_mask = Portable().sweep(x.contiguous(memory_format=torch.channels_last), weight, bias, stencil)
    exact_mask = repeated(exact_mask)

    # The adjoint gets the exact mask, since one ReLU flipped by rounding would swamp its error.
    source = send(repeated(x))
    y, mask = backend.sweep(source, send(weight), send(bias), stencil)
    dx, dz = backend.sweep_adjoint(send(repeated(upstream)), send(weight), exact_mask.to(y.device), stencil)
    dweight = backend.weight_gradient(dz, source if stencil.hoisted else None, y, stencil)

    leaves = [tensor.requires_grad_() for tensor in (x, weight, bias)]
    want = reference.sweep(
        x, weight, case.direction, bias, kernel=case.kernel, wrap=case.wrap, skip_last=case.skip_last
    )
    copies = images.bincount()[:, None, None, None]
    want_dx, *want_parameters = torch.autograd.grad((want * upstream * copies).sum(), leaves)
    yield from map(relative_error, (y, dx), (repeated(want), repeated(want_dx / copies)))
    yield from map(relative_error, (dweight, dz.cpu().double().sum((0, 2, 3))), want_parameters)
    flipped = float(
        ((mask.cpu() ^ exact_mask)[..., None] >> torch.arange(MASK_BITS, device="cpu") & 1).double().mean()
    )
    yield flipped if flipped > FLIPS_BY_CHANCE else 0

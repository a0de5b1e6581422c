"""The parity check of the sweeps."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch

from ... import reference
from ...stencil import Stencil, make_stencil
from ..base import MASK_BITS, Backend
from ..portable import Portable
from .operands import Operands, relative_error

FLIPS_BY_CHANCE = 1e-3  # the share of ReLUs that may be within rounding of zero


class SweepCase(NamedTuple):
    shape: tuple[int, int, int, int]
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


def sweep_errors(backend: Backend, operands: Operands, case: SweepCase) -> Iterator[float]:
    draw, send, stencil, channels = operands.draw, operands.send, case.stencil, case.shape[1]
    x, upstream = (draw(*case.shape).contiguous(memory_format=torch.channels_last) for _ in range(2))
    weight = draw(channels, channels, case.taps) / 2 ** round(math.log2(4 * channels * case.taps) / 2)
    bias = draw(channels) / 4
    _, exact_mask = Portable().sweep(x, weight, bias, stencil)

    # The adjoint gets the exact mask, since one ReLU flipped by rounding would swamp its error.
    y, mask = backend.sweep(send(x), send(weight), send(bias), stencil)
    dx, dz = backend.sweep_adjoint(send(upstream), send(weight), exact_mask.to(y.device), stencil)
    dweight = backend.weight_gradient(dz, send(x) if stencil.hoisted else None, y, stencil)

    leaves = [tensor.requires_grad_() for tensor in (x, weight, bias)]
    want = reference.sweep(
        x, weight, case.direction, bias, kernel=case.kernel, wrap=case.wrap, skip_last=case.skip_last
    )
    gradients = torch.autograd.grad((want * upstream).sum(), leaves)
    yield from map(relative_error, (y, dx, dweight, dz.cpu().double().sum((0, 2, 3))), (want, *gradients))
    flipped = float(
        ((mask.cpu() ^ exact_mask)[..., None] >> torch.arange(MASK_BITS, device="cpu") & 1).double().mean()
    )
    yield flipped if flipped > FLIPS_BY_CHANCE else 0

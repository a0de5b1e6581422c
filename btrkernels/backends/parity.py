"""One tiny comparison of a back end with the float64 oracle, for `auto` and for `btrkernels selfcheck`."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .. import reference
from ..stencil import Stencil, make_stencil
from .base import MASK_BITS, Backend, LossTerms, Workload
from .portable import Portable
from .tf32 import tf32_allowed

TOLERANCES = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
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
LOSS_SHAPE = (2, 3, 1500)


class Parity(NamedTuple):
    error: float  # the largest ‖got − want‖ / ‖want‖ over the outputs and gradients
    tolerance: float
    crash: str | None = None

    @property
    def passed(self) -> bool:
        return self.error < self.tolerance

    def __str__(self) -> str:
        return self.crash or f"error {self.error:.1e}, limit {self.tolerance:.0e}"


def workload(op: str, device: torch.device, dtype: torch.dtype) -> Workload:
    """What `measure` asks of a back end."""
    if op == "loss":
        return Workload(op, device, dtype, LOSS_SHAPE)
    return Workload(op, device, dtype, SWEEPS[-1].shape, SWEEPS[-1].stencil)


def uses_tf32(work: Workload) -> bool:
    return (
        work.op == "sweep" and work.dtype == torch.float32 and work.device.type == "cuda" and tf32_allowed()
    )


def _error(got: Tensor, want: Tensor) -> float:
    return float((got.cpu().double() - want.detach()).norm() / want.detach().norm())


class _Operands:
    """Draws float64 values from a generator of its own, and sends them to the device under test."""

    def __init__(self, work: Workload) -> None:
        self.work, self.generator = work, torch.Generator().manual_seed(0)

    def draw(self, *shape: int) -> Tensor:
        """Multiples of 1/64 within ±2, which every type holds exactly."""
        return (
            torch.randint(-128, 129, shape, generator=self.generator, dtype=torch.float64, device="cpu") / 64
        )

    def send(self, tensor: Tensor) -> Tensor:
        return tensor.detach().to(self.work.device, self.work.dtype)


def _sweep_errors(backend: Backend, operands: _Operands, case: SweepCase) -> Iterator[float]:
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
    yield from map(_error, (y, dx, dweight, dz.cpu().double().sum((0, 2, 3))), (want, *gradients))
    flipped = float(
        ((mask.cpu() ^ exact_mask)[..., None] >> torch.arange(MASK_BITS, device="cpu") & 1).double().mean()
    )
    yield flipped if flipped > FLIPS_BY_CHANCE else 0


def _loss_errors(backend: Backend, operands: _Operands, activation: str) -> Iterator[float]:
    logits, scores = operands.draw(*LOSS_SHAPE).requires_grad_(), operands.draw(*LOSS_SHAPE)
    target = scores > 0 if activation == "sigmoid" else scores.argmax(1)
    terms = LossTerms(activation, 0.25, 0.75, modified=True, per_image=False, ignore_index=None)
    scale, gamma, smooth = 1024, 1.25, 1.0  # the scale keeps float16 gradients normal
    want = scale * reference.tversky_loss(logits, target, gamma=gamma, smooth=smooth, **terms._asdict())

    input, labels = operands.send(logits), target.to(operands.work.device)
    sums = backend.tversky_sums(input, labels, terms)
    got = backend.tversky_algebra(sums, scale / LOSS_SHAPE[1], gamma, smooth)
    gradient = backend.tversky_gradient(input, labels, sums, terms)
    yield from map(_error, (got, gradient), (want, *torch.autograd.grad(want, logits)))


def measure(backend: Backend, work: Workload, sweeps: Sequence[SweepCase] = SWEEPS) -> Parity:
    """Parity for `work`'s op, device and type. It needs autograd on, and leaves the random state alone."""
    operands = _Operands(work)
    tolerance = TOLERANCES[torch.float16 if uses_tf32(work) else work.dtype]
    if work.op == "sweep":
        runs = [_sweep_errors(backend, operands, case) for case in sweeps]
    else:
        runs = [_loss_errors(backend, operands, activation) for activation in ("sigmoid", "softmax")]
    try:
        errors = [error for run in runs for error in run]
    except torch.cuda.OutOfMemoryError:
        raise  # no fault of the kernel's
    except Exception as error:
        return Parity(math.inf, tolerance, f"{type(error).__name__}: {error}".splitlines()[0])
    return Parity(math.nan if any(map(math.isnan, errors)) else max(errors), tolerance)

"""Comparing a back end with the float64 oracle."""

import math

import pytest
import torch

import btrkernels
from btrkernels import backends, reference
from btrkernels.backends.base import Workload
from btrkernels.stencil import make_stencil

FLOAT32_TOLERANCE = 1e-5
DIRECTIONS = ("down", "up", "right", "left")


def error(got, want):
    got, want = got.detach().cpu().double(), want.detach().cpu().double()
    assert got.shape == want.shape
    difference = (got - want).norm().item()
    return difference and difference / max(want.norm().item(), 1e-300)


def assert_close(got, want, tolerance=FLOAT32_TOLERANCE):
    errors = [error(a, b) for a, b in zip(got, want, strict=True)]
    assert all(value < tolerance for value in errors), errors


def skip_unless_served(backend, op, dtype):
    """The back ends that promise every type are never skipped."""
    stencil = make_stencil("down", "line", 3, False, False) if op == "sweep" else None
    work = Workload(op, torch.device(backend.device), dtype, (1, 16, 4, 4) if stencil else (1, 1, 4), stencil)
    reason = backends.unsupported_reason(backend.name, work)
    if reason and (dtype == torch.float64 or backend.name == "cuda"):
        pytest.skip(reason)


def sweep_case(shape, k, kernel="line", bias=False):
    """x, weight, bias and an upstream gradient."""
    channels, taps = shape[1], k if kernel == "line" else 2 * k - 1
    weight = torch.randn(channels, channels, taps) * 0.5 / math.sqrt(channels * taps)
    return torch.randn(shape), weight, torch.randn(channels) * 0.2 if bias else None, torch.randn(shape)


def run_sweep(function, case, direction, device="cpu", dtype=torch.float32, **options):
    """The output, then the gradients of x, weight and bias."""
    x, weight, bias, upstream = (None if t is None else t.detach().to(device, dtype) for t in case)
    leaves = [t.requires_grad_() for t in (x, weight, bias) if t is not None]
    y = function(x, weight, direction, bias, **options)
    return [y, *torch.autograd.grad(y, leaves, upstream, materialize_grads=True)]


def oracle_sweep(case, direction, **options):
    return run_sweep(reference.sweep, case, direction, dtype=torch.float64, **options)


def clear_of_relu_thresholds(case, direction, **options):
    """Whether every pre-activation is further from zero than float32 rounding, so no ReLU can flip."""
    x, weight = case[0].double(), case[1].double()
    bias = torch.zeros(x.shape[1]).double() if case[2] is None else case[2].double()
    low, high = (reference.sweep(x, weight, direction, bias + d, **options) > x for d in (-1e-6, 1e-6))
    return torch.equal(low, high)


def check_sweep(backend, case, direction, **options):
    got = run_sweep(btrkernels.sweep, case, direction, backend.device, **options)
    assert_close(got, oracle_sweep(case, direction, **options))


LAYOUTS = {
    "contiguous": lambda t: t.contiguous(),
    "channels_last": lambda t: t.movedim(1, -1).contiguous().movedim(-1, 1),
    "transposed": lambda t: t.transpose(0, -1).contiguous().transpose(0, -1),
    "strided": lambda t: t.repeat_interleave(2, -1)[..., ::2],
}

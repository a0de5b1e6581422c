"""Steps of RESA: the sweeps' kernels on a CPU, and PyTorch's convolutions everywhere else."""

import math
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import backends, checks, reference
from ..backends.base import Workload, empty_map, empty_mask
from ..stencil import make_stencil
from .layout import channels_last, laid_out_as
from .library import UNFUSED, backend_name, define

_HAS_CPU_KERNELS = find_spec("btrkernels._cpu") is not None  # a constant, which the compiler can read


class Step(NamedTuple):
    """Slice `i` along `axis` gains `alpha · relu(bias + weight ∗ slice (i + shift) mod slices)`."""

    weight: Tensor  # (C, C, k)
    bias: Tensor | None
    axis: int
    shift: int  # of either sign, and smaller than the number of slices
    alpha: float  # above 0


def _backend(name: str, x: Tensor) -> Any:
    """A back end serves RESA where it serves a line sweep."""
    stencil = make_stencil("down", "line", 1, False, False)
    return backends.resolve(name, Workload("sweep", x.device, x.dtype, tuple(x.shape), stencil))


def _dense(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


# The kernels as operators. Their annotations are the schemas.


def _step(
    x: Tensor, weight: Tensor, bias: Tensor | None, axis: int, shift: int, alpha: float
) -> tuple[Tensor, Tensor]:
    if {x.dtype, weight.dtype} != {torch.float32}:  # only a recorded graph, cast afterwards, gets here
        raise TypeError(f"RESA's CPU kernels take float32, got {x.dtype} and {weight.dtype}")
    bias = None if bias is None else bias.contiguous()
    return _backend("cpu", x).resa_step(_dense(x), weight.contiguous(), bias, axis, shift, alpha)


def _adjoint(
    grad: Tensor, weight: Tensor, mask: Tensor, axis: int, shift: int, alpha: float
) -> tuple[Tensor, Tensor]:
    return _backend("cpu", grad).resa_adjoint(
        _dense(grad), weight.contiguous(), _dense(mask), axis, shift, alpha
    )


def _weight_gradient(dz: Tensor, x: Tensor, taps: int, axis: int) -> Tensor:
    return _backend("cpu", dz).resa_weight_gradient(_dense(dz), _dense(x), taps, axis)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, weight, _, ctx.axis, ctx.shift, ctx.alpha = inputs
    ctx.save_for_backward(x if weight.requires_grad else None, weight, output[1])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    if grad is None:
        return (None,) * 6
    x, weight, mask = ctx.saved_tensors
    _, trains_weight, trains_bias = ctx.needs_input_grad[:3]
    dx, dz = _adjoint_op(grad, weight, mask, ctx.axis, ctx.shift, ctx.alpha)
    dweight = _weight_gradient_op(dz, x, weight.shape[2], ctx.axis) if trains_weight else None
    return dx, dweight, dz.sum((0, 2, 3)) if trains_bias else None, None, None, None


def _flops(shape: torch.Size, taps: int) -> int:
    return 2 * math.prod(shape) * shape[1] * taps


_step_op = define(
    "resa_step",
    _step,
    lambda x, *_: (empty_map(x), empty_mask(x)),
    _backward,
    _setup_context,
    flops=lambda x, weight, *_: _flops(x, weight[2]),
)
_adjoint_op = define(
    "resa_adjoint",
    _adjoint,
    lambda grad, *_: (empty_map(grad), empty_map(grad)),
    flops=lambda grad, weight, *_: _flops(grad, weight[2]),
)
_weight_gradient_op = define(
    "resa_weight_gradient",
    _weight_gradient,
    lambda dz, x, taps, _: dz.new_empty(x.shape[1], x.shape[1], taps),
    flops=lambda dz, x, taps, _: _flops(dz, taps),
)


def _convolved(x: Tensor, weight: Tensor, bias: Tensor | None, axis: int, shift: int, alpha: float) -> Tensor:
    """Two slices and a `cat` roll the map in operators that every exporter and runtime has."""
    parts = (x[:, :, shift:], x[:, :, :shift]) if axis == 2 else (x[..., shift:], x[..., :shift])
    radius = int(weight.shape[2]) // 2
    padding = (0, radius) if axis == 2 else (radius, 0)
    message = F.conv2d(torch.cat(parts, axis), weight.unsqueeze(axis), bias, padding=padding).relu()
    return x.add(message, alpha=alpha)


def _uses_kernels(x: Tensor, backend: str) -> bool:
    if backend not in ("auto", *UNFUSED) and not checks.being_traced():
        _backend(backend, x)  # a named back end that cannot serve the call says why
    # A TorchScript trace would keep the example's shifts, and run on no other device.
    if backend not in ("auto", "cpu") or torch.jit.is_tracing():
        return False
    return _HAS_CPU_KERNELS and x.is_cpu and x.dtype != torch.float64


def run_steps(x: Tensor, steps: Sequence[Step]) -> Tensor:
    """The result has `x`'s shape. It is channels-last if `x` is, and otherwise contiguous."""
    y, operands = x, []
    for step in steps:
        y, weight, bias = checks.sweep_operands(y, step.weight, step.bias, "down", "line")
        operands.append((weight, bias))
    if not torch.jit.is_tracing() and 0 in y.shape:  # no message, so zero gradients
        return y + sum(tensor[:0].sum() for pair in operands for tensor in pair if tensor is not None)
    backend, dtype = backend_name(), y.dtype
    fused = _uses_kernels(y, backend)
    if backend not in UNFUSED:
        y = channels_last(y.float() if fused else y)
    step_in_pytorch: Any = reference.resa_step if backend == "reference" else _convolved
    for (weight, bias), (_, _, *options) in zip(operands, steps, strict=True):
        if fused:
            y, _ = _step_op(y, weight.float(), None if bias is None else bias.float(), *options)
        else:
            y = step_in_pytorch(y, weight, bias, *options)
    return y if backend in UNFUSED else laid_out_as(y, x).to(dtype)

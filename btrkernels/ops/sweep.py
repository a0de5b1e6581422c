"""One sweep: the public function, its operators and their autograd."""

from typing import Any

import torch
from torch import Tensor

from .. import backends, checks, onnx_sweep, reference
from ..backends.base import Backend, Workload, accumulator_type, empty_map, empty_mask
from ..stencil import KERNELS, Stencil, make_stencil
from .layout import channels_last, laid_out_as
from .library import backend_name, define


def _prepare(
    x: Tensor, taps: int, direction: str, kernel: str, wrap: bool, skip_last: bool, backend: str
) -> tuple[Backend, Stencil]:
    stencil = make_stencil(direction, kernel, taps, wrap, skip_last)
    return backends.resolve(backend, Workload("sweep", x.device, x.dtype, tuple(x.shape), stencil)), stencil


def _passes_no_message(x: Tensor, stencil: Stencil) -> bool:
    return x.numel() == 0 or not stencil.updated(x.shape[stencil.axis])


def _dense(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def _forward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    direction: str,
    kernel: str,
    wrap: bool,
    skip_last: bool,
    backend: str,
) -> tuple[Tensor, Tensor]:
    kernels, stencil = _prepare(x, weight.shape[2], direction, kernel, wrap, skip_last, backend)
    if _passes_no_message(x, stencil):
        return empty_map(x).copy_(x), empty_mask(x).zero_()
    return kernels.sweep(_dense(x), weight.contiguous(), None if bias is None else bias.contiguous(), stencil)


def _adjoint(
    grad: Tensor,
    weight: Tensor,
    mask: Tensor,
    direction: str,
    kernel: str,
    wrap: bool,
    skip_last: bool,
    backend: str,
) -> tuple[Tensor, Tensor]:
    kernels, stencil = _prepare(grad, weight.shape[2], direction, kernel, wrap, skip_last, backend)
    if _passes_no_message(grad, stencil):
        return empty_map(grad).copy_(grad), empty_map(grad).zero_()
    return kernels.sweep_adjoint(_dense(grad), weight.contiguous(), _dense(mask), stencil)


def _weight_gradient(
    dz: Tensor,
    x: Tensor | None,
    y: Tensor,
    taps: int,
    direction: str,
    kernel: str,
    wrap: bool,
    skip_last: bool,
    backend: str,
) -> Tensor:
    kernels, stencil = _prepare(dz, taps, direction, kernel, wrap, skip_last, backend)
    if _passes_no_message(dz, stencil):
        return dz.new_zeros(dz.shape[1], dz.shape[1], taps)
    return kernels.weight_gradient(_dense(dz), None if x is None else _dense(x), _dense(y), stencil)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, weight, _, *ctx.options = inputs
    y, mask = output
    trains_weight = weight.requires_grad
    reads_input = KERNELS[ctx.options[1]].reads_ahead
    ctx.save_for_backward(
        weight, mask, x if trains_weight and reads_input else None, y if trains_weight else None
    )
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    dx = dweight = dbias = None
    if grad is not None:
        weight, mask, x, y = ctx.saved_tensors
        dx, dz = adjoint_op(grad, weight, mask, *ctx.options)
        if ctx.needs_input_grad[1]:
            dweight = weight_gradient_op(dz, x, y, weight.shape[2], *ctx.options)
        if ctx.needs_input_grad[2]:
            dbias = dz.sum((0, 2, 3), dtype=accumulator_type(dz.dtype)).to(dz.dtype)
    return dx, dweight, dbias, *(None for _ in ctx.options)


sweep_op = define("sweep", _forward, lambda x, *_: (empty_map(x), empty_mask(x)), _backward, _setup_context)
adjoint_op = define("sweep_adjoint", _adjoint, lambda grad, *_: (empty_map(grad), empty_map(grad)))
weight_gradient_op = define(
    "sweep_weight_gradient",
    _weight_gradient,
    lambda dz, x, y, taps, *_: dz.new_empty(dz.shape[1], dz.shape[1], taps),
)


def sweep(
    x: Tensor,
    weight: Tensor,
    direction: str,
    bias: Tensor | None = None,
    *,
    kernel: str = "line",
    wrap: bool = False,
    skip_last: bool = False,
) -> Tensor:
    """Pass messages through `x` slice by slice: each gains `relu(bias + weight ∗ the slices before it)`.

    Args:
        x: (N, C, H, W). It is never modified.
        weight: (C, C, taps): k taps for a line kernel and 2k − 1 for an X, with k odd.
        direction: "down", "up", "right" or "left".
        bias: (C,), or None.
        kernel: "line" or "x".
        wrap: treat each slice as a circle instead of padding it with zeros.
        skip_last: leave the last slice in the direction of travel unchanged.

    Returns:
        A tensor of `x`'s shape: channels-last if `x` is, and otherwise contiguous.
    """
    backend = backend_name()
    if backend == "reference":
        return reference.sweep(x, weight, direction, bias, kernel=kernel, wrap=wrap, skip_last=skip_last)
    if backend == "onnx":
        return onnx_sweep.sweep(x, weight, direction, bias, kernel, wrap, skip_last)
    source, weight, bias = checks.sweep_operands(x, weight, bias, direction, kernel)
    y, _ = sweep_op(
        channels_last(source), weight, bias, direction, kernel, bool(wrap), bool(skip_last), backend
    )
    return laid_out_as(y, x)

"""One sweep: the public function → autograd → a back end's kernels."""

import math
from typing import Any

import torch
from torch import Tensor

from .. import backends, checks, onnx_sweep, reference
from ..backends.base import Workload, accumulator_type, empty_map, empty_mask
from ..stencil import make_stencil
from .layout import channels_last, laid_out_as
from .library import backend_name, is_plain_eager, record_fx_call, register

Options = tuple[str, str, bool, bool, str]  # direction, kernel, wrap, skip_last, back end


def _dense(x: Tensor) -> Tensor:
    return x if x.is_contiguous(memory_format=torch.channels_last) else empty_map(x).copy_(x)


class _Launcher:
    """The kernels that serve one sweep of maps like `x`, given operands in any layout."""

    __slots__ = ("backend", "idle", "stencil")

    def __init__(self, x: Tensor, taps: int, options: Options) -> None:
        direction, kernel, wrap, skip_last, backend = options
        shape = tuple(x.shape)
        self.stencil = stencil = make_stencil(direction, kernel, taps, wrap, skip_last)
        self.backend = backends.resolve(backend, Workload("sweep", x.device, x.dtype, shape, stencil))
        self.idle = 0 in shape or shape[stencil.axis] <= 1 + skip_last  # no slice gets a message

    def sweep(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
        if self.idle:
            return empty_map(x).copy_(x), empty_mask(x).zero_()
        bias = None if bias is None else bias.contiguous()
        return self.backend.sweep(_dense(x), weight.contiguous(), bias, self.stencil)

    def sweep_without_mask(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if self.idle:
            return empty_map(x).copy_(x)
        bias = None if bias is None else bias.contiguous()
        return self.backend.sweep_without_mask(_dense(x), weight.contiguous(), bias, self.stencil)

    def adjoint(self, grad: Tensor, weight: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        if self.idle:
            return empty_map(grad).copy_(grad), empty_map(grad).zero_()
        return self.backend.sweep_adjoint(_dense(grad), weight.contiguous(), _dense(mask), self.stencil)

    def weight_gradient(self, dz: Tensor, x: Tensor | None, y: Tensor) -> Tensor:
        if self.idle:
            return dz.new_zeros(dz.shape[1], dz.shape[1], len(self.stencil.taps))
        return self.backend.weight_gradient(
            _dense(dz), x if x is None else _dense(x), _dense(y), self.stencil
        )


class _Sweep(torch.autograd.Function):
    """Autograd for plain eager calls. The operator `sweep` has the same `_save` and `_gradients`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, options: Options) -> Tensor:
        ctx.options = options
        ctx.launcher = launcher = _Launcher(x, weight.shape[2], options)
        y, mask = launcher.sweep(x, weight, bias)
        _save(ctx, x, weight, y, mask, launcher.stencil.reads_input)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        direct = not torch.is_grad_enabled() and is_plain_eager(grad)
        return *_gradients(ctx, grad, ctx.launcher if direct else None), None


def _save(ctx: Any, x: Tensor, weight: Tensor, y: Tensor, mask: Tensor, reads_input: bool) -> None:
    trains_weight = weight.requires_grad
    ctx.save_for_backward(
        weight, mask, x if trains_weight and reads_input else None, y if trains_weight else None
    )


def _gradients(ctx: Any, grad: Tensor, launcher: _Launcher | None) -> tuple[Tensor | None, ...]:
    """Of x, weight and bias: from `launcher`, or without one from the operators."""
    weight, mask, x, y = ctx.saved_tensors
    _, trains_weight, trains_bias = ctx.needs_input_grad[:3]
    dweight = dbias = None
    dx, dz = (
        launcher.adjoint(grad, weight, mask) if launcher else _adjoint_op(grad, weight, mask, *ctx.options)
    )
    if trains_weight and launcher:
        dweight = launcher.weight_gradient(dz, x, y)
    elif trains_weight:
        dweight = _weight_gradient_op(dz, x, y, weight.shape[2], *ctx.options)
    if trains_bias:
        dbias = dz.sum((0, 2, 3), dtype=accumulator_type(dz.dtype)).to(dz.dtype)
    return dx, dweight, dbias


# The launcher's kernels as operators. Their annotations are the schemas.


def _sweep(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    direction: str,
    kernel: str,
    wrap: bool,
    skip_last: bool,
    backend: str,
) -> tuple[Tensor, Tensor]:
    return _Launcher(x, weight.shape[2], (direction, kernel, wrap, skip_last, backend)).sweep(x, weight, bias)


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
    launcher = _Launcher(grad, weight.shape[2], (direction, kernel, wrap, skip_last, backend))
    return launcher.adjoint(grad, weight, mask)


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
    return _Launcher(dz, taps, (direction, kernel, wrap, skip_last, backend)).weight_gradient(dz, x, y)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, weight, _, *ctx.options = inputs
    direction, kernel, wrap, skip_last, _ = ctx.options
    stencil = make_stencil(direction, kernel, int(weight.shape[2]), wrap, skip_last)
    _save(ctx, x, weight, *output, stencil.reads_input)
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    gradients = (None, None, None) if grad is None else _gradients(ctx, grad, None)
    return *gradients, *(None for _ in ctx.options)


def _flops(shape: torch.Size, taps: int, options: tuple[Any, ...]) -> int:
    """As the loop of convolutions would count, whatever the kernels' method."""
    direction, kernel, wrap, skip_last, _ = options
    stencil = make_stencil(direction, kernel, int(taps), wrap, skip_last)
    batch, channels, *_ = shape
    updated = max(shape[stencil.axis] - 1 - skip_last, 0)
    return 2 * math.prod((batch, updated, shape[5 - stencil.axis], channels, channels, taps))


_sweep_op = register(
    "sweep",
    _sweep,
    lambda x, *_: (empty_map(x), empty_mask(x)),
    _backward,
    _setup_context,
    flops=lambda x, weight, bias, *options: _flops(x, weight[2], options),
)
_adjoint_op = register(
    "sweep_adjoint",
    _adjoint,
    lambda grad, *_: (empty_map(grad), empty_map(grad)),
    flops=lambda grad, weight, mask, *options: _flops(grad, weight[2], options),
)
_weight_gradient_op = register(
    "sweep_weight_gradient",
    _weight_gradient,
    lambda dz, x, y, taps, *_: dz.new_empty(dz.shape[1], dz.shape[1], taps),
    flops=lambda dz, x, y, taps, *options: _flops(dz, taps, options),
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
    eager = is_plain_eager(x, weight, bias)
    if not eager:
        node = record_fx_call(
            sweep, x, weight, direction, bias, kernel=kernel, wrap=wrap, skip_last=skip_last
        )
        if node is not None:
            return node
    backend = backends.selected() if eager else backend_name()
    if backend == "reference":
        return reference.sweep(x, weight, direction, bias, kernel=kernel, wrap=wrap, skip_last=skip_last)
    if backend == "onnx":
        return onnx_sweep.sweep(x, weight, direction, bias, kernel, wrap, skip_last)
    source, weight, bias = checks.sweep_operands(x, weight, bias, direction, kernel)
    options = direction, kernel, bool(wrap), bool(skip_last), backend
    if not (eager and source.is_contiguous(memory_format=torch.channels_last)):
        source = channels_last(source)
    if not eager:
        y, _ = _sweep_op(source, weight, bias, *options)
    elif torch.is_grad_enabled():
        y = _Sweep.apply(source, weight, bias, options)
    else:
        y = _Launcher(source, weight.shape[2], options).sweep_without_mask(source, weight, bias)
    return laid_out_as(y, x)

"""The losses as functions, with their autograd and their operators."""

from typing import Any

import torch
from torch import Tensor, fx
from torch import distributed as dist

from .. import backends, checks, loss_checks, reference
from ..backends.base import Backend, accumulator_type
from ..backends.loss_contract import SLOPES, empty_per_class
from ..loss_checks import ClassWeight
from ..loss_options import CROSS_ENTROPY_ALONE, LossOptions, checked_options, takes_options
from ..torch_internals import process_group_named
from .library import UNFUSED, backend_name, is_plain_eager, record_fx_call, register
from .loss_call import Plan, plan_for


class _Loss(torch.autograd.Function):
    """Autograd for plain eager calls."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, target: Tensor, call: tuple[Plan, Backend, str, Any, Any]) -> Tensor:
        plan, kernels, _, class_weight, group = ctx.call = call
        loss, slopes = plan.forward(kernels, input, target, class_weight, group)
        ctx.save_for_backward(input, target, slopes)
        return loss

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        plan, kernels, backend, _, _ = ctx.call
        if torch.is_grad_enabled() or not is_plain_eager(grad):
            return _gradient_op(*ctx.saved_tensors, grad, backend, *plan.options), None, None
        return plan.gradient(kernels, *ctx.saved_tensors, grad), None, None


# The two passes as operators, for compilers, tracers and modes. Their signatures are the schemas.


@takes_options
def _forward(
    input: Tensor,
    target: Tensor,
    class_weight: Tensor | None,
    group_name: str | None,
    backend: str,
    *fields: Any,
) -> tuple[Tensor, Tensor]:
    plan, kernels = plan_for(input, target, LossOptions(*fields)._asdict(), backend)
    loss_checks.check_class_weight(class_weight, plan.options, input.shape[1])  # a trace may meet any shapes
    group = None if group_name is None else process_group_named(group_name)
    return plan.forward(kernels, input, target, class_weight, group)


def _fake_forward(
    input: Tensor,
    target: Tensor,
    class_weight: Tensor | None,
    group_name: str | None,
    backend: str,
    *fields: Any,
) -> tuple[Tensor, Tensor]:
    options = LossOptions(*fields)
    slopes = empty_per_class(input, options, SLOPES)
    included = input.shape[1] - (0 if options.include_background else 1)
    return slopes.new_empty(() if options.reduction == "mean" else (slopes.shape[0], included)), slopes


@takes_options
def _gradient(
    input: Tensor, target: Tensor, slopes: Tensor, upstream: Tensor, backend: str, *fields: Any
) -> Tensor:
    plan, kernels = plan_for(input, target, LossOptions(*fields)._asdict(), backend)
    grad = plan.gradient(kernels, input, target, slopes, upstream)
    strides = zip(input.shape, grad.stride(), torch.empty_like(input, device="meta").stride(), strict=True)
    as_promised = all(size == 1 or got == promised for size, got, promised in strides)
    return grad if as_promised else torch.empty_like(input).copy_(grad)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    input, target, _, _, *ctx.backend_and_options = inputs
    ctx.save_for_backward(input, target, output[1])
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    dinput = None if grad is None else _gradient_op(*ctx.saved_tensors, grad, *ctx.backend_and_options)
    return (dinput,) + (None,) * (3 + len(ctx.backend_and_options))


_loss_op = register("tversky_loss", _forward, _fake_forward, _backward, _setup_context)
_gradient_op = register("tversky_gradient", _gradient, lambda input, *_: torch.empty_like(input))


def _being_captured(input: Tensor) -> bool:
    if not input.is_cuda or checks.being_traced():
        return False
    return loss_checks.has_values(input) and torch.cuda.is_current_stream_capturing()


def _weights_beside(input: Tensor, class_weight: ClassWeight) -> Tensor:
    dtype = accumulator_type(input.dtype)
    weights = torch.as_tensor(
        class_weight, dtype=dtype, device=getattr(class_weight, "device", "cpu")
    ).detach()
    if weights.is_cpu and _being_captured(input):  # a CUDA graph would replay the copy from freed memory
        return torch.stack([input.new_full((), value, dtype=dtype) for value in weights.tolist()])
    return loss_checks.unwrapped(weights).to(input.device, non_blocking=input.is_cuda)


@takes_options
def tversky_loss(
    input: Tensor,
    target: Tensor,
    *,
    class_weight: ClassWeight = None,
    process_group: "dist.ProcessGroup | None" = None,
    **given: Any,
) -> Tensor:
    """The mean over classes of `(E / (TP + E + smooth)) ** gamma`, where `E = alpha·FP + beta·FN`, plus
    `cross_entropy` times the mean cross-entropy.

    Args:
        input: (N, K, ...) logits, or probabilities with `activation="none"`.
        target: values in 0–1 of `input`'s shape, or a class map (N, ...) or (N, 1, ...).
        class_weight: K weights, normalised over the included classes. They weigh the cross-entropy as in
            `F.cross_entropy`; for K = 1 it may have two, the background's and the foreground's.
        process_group: pool over these ranks, so that DDP's gradients equal one process's.
        alpha: the weight of false positives.
        beta: the weight of false negatives.
        gamma: the focal exponent of the Tversky term, taken before the mean.
        modified: use `FP = Σ (p² − p·y)`. Needs `alpha <= beta`.
        activation: "sigmoid", "softmax", "none", or "auto": sigmoid for K = 1, softmax for a class map.
        per_image: sum over each image and average the images' losses, instead of summing over the batch.
        smooth: added to the denominator.
        ignore_index: a label that masks its element, or its whole pixel under softmax.
        include_background: whether class 0 counts in the Tversky term.
        cross_entropy: the weight of the cross-entropy, which is binary under sigmoid.
        focal: multiply each element's cross-entropy by `(1 − p_true) ** focal`.
        upsample: first resize `input` to `target`'s size, as `F.interpolate` does in its linear modes.
        align_corners: as in `F.interpolate`.
        soft_labels: use `TP = Σ min(p, y)`, so that a prediction equal to its target costs 0.
        reduction: "mean", or "none" for each included class's loss: (K,), or (N, K) with `per_image`.

    Returns:
        float32, or float64 for float64 input. A label out of range is an error on the CPU, and gives NaN on
        a GPU.
    """
    eager = is_plain_eager(input, target) and input is not None and target is not None
    if not eager and (isinstance(input, fx.Proxy) or isinstance(target, fx.Proxy)):
        return record_fx_call(
            tversky_loss, input, target, class_weight=class_weight, process_group=process_group, **given
        )
    backend = backends.selected() if eager else backend_name()
    if backend in UNFUSED:
        return reference.tversky_loss(
            input, target, class_weight=class_weight, process_group=process_group, **given
        )

    if eager:
        plan, kernels = plan_for(input, target, given, backend)
        options = plan.options
    else:
        options = checked_options(given)
        input, target = loss_checks.loss_operands(input, target, options)
    if options.upsample and input.ndim == 5:  # volumes are not fused
        input, target = loss_checks.loss_operands(input, target, options)
        if input.shape[2:] != target.shape[2:]:
            input = loss_checks.upsampled(input, target, options)
        given = {**given, "upsample": False}
        return tversky_loss(input, target, class_weight=class_weight, process_group=process_group, **given)
    if class_weight is not None:
        loss_checks.check_class_weight(class_weight, options, input.shape[1])
        class_weight = _weights_beside(input, class_weight)
    each_class = options.reduction == "none"
    group = None if each_class and options.per_image else process_group

    if not eager:
        group_name = None if group is None else group.group_name
        loss, _ = _loss_op(input, target, class_weight, group_name, backend, *options)
    elif torch.is_grad_enabled():
        loss = _Loss.apply(input, target, (plan, kernels, backend, class_weight, group))
    else:
        loss, _ = plan.forward(kernels, input, target, class_weight, group)
    return loss[0] if each_class and not options.per_image else loss


def cross_entropy(
    input: Tensor,
    target: Tensor,
    *,
    weight: ClassWeight = None,
    ignore_index: int | None = None,
    focal: float = 0.0,
    upsample: bool = False,
    align_corners: bool = False,
    process_group: "dist.ProcessGroup | None" = None,
) -> Tensor:
    """`F.cross_entropy`'s mean, or the binary cross-entropy of one class's logits: `tversky_loss` without its
    Tversky term. It is 0 when every label is ignored."""
    options: dict[str, Any] = {
        "ignore_index": ignore_index,
        "focal": focal,
        "upsample": upsample,
        "align_corners": align_corners,
        "process_group": process_group,
    }
    if isinstance(input, fx.Proxy):
        return record_fx_call(cross_entropy, input, target, weight=weight, **options)
    activation = loss_checks.cross_entropy_activation(input)
    return tversky_loss(
        input, target, class_weight=weight, activation=activation, **CROSS_ENTROPY_ALONE, **options
    )

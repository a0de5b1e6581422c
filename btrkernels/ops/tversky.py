"""The losses' operators: a fused reduction to per-class sums, and a fused gradient."""

import math
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor, fx
from torch import distributed as dist

from .. import backends, checks, loss_checks, reference
from ..backends import loss_algebra
from ..backends.base import Backend, Workload, accumulator_type
from ..backends.loss_contract import SLOPES, SUMS, empty_per_class, variant_of
from ..loss_checks import ClassWeight, is_class_map
from ..loss_options import CROSS_ENTROPY_ALONE, LossOptions, activation_for, checked_options, takes_options
from ..torch_internals import process_group_named
from .library import UNFUSED, backend_name, define, record_fx_call


@lru_cache(maxsize=256)
def _resolved(fields: tuple[Any, ...], classes: int, class_map: bool, smaller: bool) -> LossOptions:
    """The options as the kernels take them, without those that change nothing for these tensors."""
    options = LossOptions(*fields)
    return options._replace(
        activation=activation_for(classes, options),
        upsample=options.upsample and smaller,
        soft_labels=options.soft_labels and not class_map,
    )


def _plan(
    input: Tensor, target: Tensor, backend: str, fields: tuple[Any, ...]
) -> tuple[Backend, LossOptions]:
    batch, classes, *sides = input.shape
    _, label_planes, *label_sides = target.shape
    options = _resolved(fields, classes, label_planes != classes, sides != label_sides)
    shape = batch, classes, math.prod(label_sides)
    work = Workload("loss", input.device, input.dtype, shape, variant=variant_of(input, target, options))
    return backends.resolve(backend, work), options


def _pooled_loss(
    kernels: Backend,
    sums: Tensor,
    class_weight: Tensor | None,
    class_map: bool,
    options: LossOptions,
    group: Any,
) -> tuple[Tensor, Tensor]:
    if options.per_image:
        pool = partial(dist.all_reduce, group=group)
        loss, slopes = loss_algebra.loss_of_sums(sums, class_weight, class_map, options, pool)
    else:
        dist.all_reduce(sums, group=group)
        loss, slopes = kernels.loss_of_sums(sums, class_weight, class_map, options)
    return loss, slopes * group.size()  # which DDP's average then removes


@takes_options
def _forward(
    input: Tensor,
    target: Tensor,
    class_weight: Tensor | None,
    group_name: str | None,
    backend: str,
    *fields: Any,
) -> tuple[Tensor, Tensor]:
    """The loss, and its derivatives by the sums."""
    kernels, options = _plan(input, target, backend, fields)
    if group_name is None and input.numel():
        loss, slopes = kernels.tversky_loss(input, target, class_weight, options)
    else:
        if input.numel():
            sums = kernels.tversky_sums(input, target, options)
        else:
            sums = empty_per_class(input, options, SUMS).zero_()
        operands = sums, class_weight, is_class_map(input, target), options
        if group_name is None:
            loss, slopes = loss_algebra.loss_of_sums(*operands)
        else:
            group = process_group_named(group_name)
            loss, slopes = _pooled_loss(kernels, *operands, group)
    # On a GPU the NaN stands, since looking would sync the host.
    if loss.is_cpu and math.isnan(loss.sum() if loss.ndim else loss):
        loss_checks.raise_if_out_of_range(input, target, options)
    return loss, slopes


def _fake(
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
    if input.numel() == 0:
        return torch.empty_like(input)
    kernels, options = _plan(input, target, backend, fields)
    if options.reduction == "none":
        slopes, upstream = loss_algebra.slopes_for_each_class(slopes, upstream), upstream.new_ones(())
    return kernels.tversky_gradient(input, target, slopes.contiguous(), upstream, options)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    input, target, _, _, *ctx.backend_and_options = inputs
    ctx.save_for_backward(input, target, output[1])
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    dinput = None if grad is None else gradient_op(*ctx.saved_tensors, grad, *ctx.backend_and_options)
    return (dinput,) + (None,) * (3 + len(ctx.backend_and_options))


loss_op = define("tversky_loss", _forward, _fake, _backward, _setup_context)
gradient_op = define("tversky_gradient", _gradient, lambda input, *_: torch.empty_like(input))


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


def _as_kernels_take_them(input: Tensor, target: Tensor, options: LossOptions) -> tuple[Tensor, Tensor]:
    """See `LossKernels`."""
    if options.upsample and input.shape[2:] != target.shape[2:]:
        if input.ndim == 3:
            return input.unsqueeze(2), target.unsqueeze(2)
        if input.ndim == 4:
            return input, target
        input = loss_checks.upsampled(input, target, options)  # volumes are not fused
    if input.ndim == 2:
        input, target = input.unsqueeze(2), target.unsqueeze(2)
    # A view costs a node in the autograd graph, so a dense tensor goes as it is.
    if checks.being_traced() or not (input.is_contiguous() and target.is_contiguous()):
        input, target = input.flatten(2), target.flatten(2)
    if not options.per_image and math.prod(input.shape[2:]) == 1:  # the kernels vectorise over pixels
        return input.flatten(2).transpose(0, 2), target.flatten(2).transpose(0, 2)
    return input, target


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
    if isinstance(input, fx.Proxy) or isinstance(target, fx.Proxy):
        return record_fx_call(
            tversky_loss, input, target, class_weight=class_weight, process_group=process_group, **given
        )
    backend = backend_name()
    if backend in UNFUSED:
        return reference.tversky_loss(
            input, target, class_weight=class_weight, process_group=process_group, **given
        )
    options = checked_options(given)
    input, target = loss_checks.loss_operands(input, target, options)
    if class_weight is not None:
        loss_checks.check_class_weight(class_weight, options, input.shape[1])
        class_weight = _weights_beside(input, class_weight)
    if process_group is None or (options.per_image and options.reduction == "none"):
        group_name = None
    else:
        group_name = process_group.group_name
    loss, _ = loss_op(
        *_as_kernels_take_them(input, target, options), class_weight, group_name, backend, *options
    )
    return loss[0] if options.reduction == "none" and not options.per_image else loss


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
    options = {"ignore_index": ignore_index, "focal": focal, "upsample": upsample}
    options = {**options, "align_corners": align_corners, "process_group": process_group}
    if isinstance(input, fx.Proxy):
        return record_fx_call(cross_entropy, input, target, weight=weight, **options)
    activation = loss_checks.cross_entropy_activation(input)
    return tversky_loss(
        input, target, class_weight=weight, activation=activation, **CROSS_ENTROPY_ALONE, **options
    )

"""The Tversky losses: a fused reduction to per-class sums, and the algebra on those sums."""

from typing import Any

import torch
from torch import Tensor
from torch import distributed as dist

from .. import backends, checks, reference
from ..backends.base import Backend, LossTerms, Workload, accumulator_type
from .library import UNFUSED, backend_name, define


def _kernels(input: Tensor, backend: str) -> Backend:
    return backends.resolve(backend, Workload("loss", input.device, input.dtype, tuple(input.shape)))


def _empty_sums(input: Tensor, per_image: bool) -> Tensor:
    return input.new_empty(
        input.shape[0] if per_image else 1, input.shape[1], 3, dtype=accumulator_type(input.dtype)
    )


def _sums(
    input: Tensor,
    target: Tensor,
    activation: str,
    alpha: float,
    beta: float,
    modified: bool,
    per_image: bool,
    ignore_index: int | None,
    backend: str,
) -> Tensor:
    kernels = _kernels(input, backend)
    if input.numel() == 0:
        return _empty_sums(input, per_image).zero_()
    sums = kernels.tversky_sums(
        input, target, LossTerms(activation, alpha, beta, modified, per_image, ignore_index)
    )
    if sums.is_cpu and sums[:, 0, 2].isnan().any():  # on a GPU the NaN stands, since looking would sync
        checks.raise_if_out_of_range(input, target, ignore_index, activation)
    return sums


def _gradient(
    input: Tensor,
    target: Tensor,
    grad_sums: Tensor,
    activation: str,
    alpha: float,
    beta: float,
    modified: bool,
    per_image: bool,
    ignore_index: int | None,
    backend: str,
) -> Tensor:
    if input.numel() == 0:
        return torch.empty_like(input)
    terms = LossTerms(activation, alpha, beta, modified, per_image, ignore_index)
    return _kernels(input, backend).tversky_gradient(input, target, grad_sums.contiguous(), terms)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    input, target, *ctx.options = inputs
    ctx.save_for_backward(input, target)


def _backward(ctx: Any, grad_sums: Tensor) -> tuple[Tensor | None, ...]:
    return gradient_op(*ctx.saved_tensors, grad_sums, *ctx.options), None, *(None for _ in ctx.options)


sums_op = define(
    "tversky_sums",
    _sums,
    lambda input, target, activation, alpha, beta, modified, per_image, *_: _empty_sums(input, per_image),
    _backward,
    _setup_context,
)
gradient_op = define("tversky_gradient", _gradient, lambda input, *_: torch.empty_like(input))


def _pooled(local: Tensor, group: "dist.ProcessGroup | None") -> Tensor:
    """The sum over ranks. Its gradient is scaled by their number, which DDP's average then removes."""
    if group is None:
        return local
    total = local.detach().clone()
    dist.all_reduce(total, group=group)
    return total + (local - local.detach()) * dist.get_world_size(group)


def tversky_loss(
    input: Tensor,
    target: Tensor,
    *,
    alpha: float = 0.1,
    beta: float = 0.9,
    gamma: float = 1.0,
    modified: bool = False,
    activation: str = "auto",
    per_image: bool = False,
    smooth: float = 1e-5,
    ignore_index: int | None = None,
    include_background: bool = True,
    class_weight: checks.ClassWeight = None,
    process_group: "dist.ProcessGroup | None" = None,
) -> Tensor:
    """The mean over classes of `(E / (TP + E + smooth)) ** gamma`, where `E = alpha·FP + beta·FN`.

    Args:
        input: (N, K, ...) logits, or probabilities with `activation="none"`.
        target: values in 0–1 of `input`'s shape, or a class map (N, ...) or (N, 1, ...).
        alpha: the weight of false positives.
        beta: the weight of false negatives.
        gamma: the focal exponent, taken before the mean.
        modified: use `FP = Σ (p² − p·y)`. Needs `alpha <= beta`.
        activation: "sigmoid", "softmax", "none", or "auto": sigmoid for K = 1, softmax for a class map.
        per_image: sum over each image and average the images' losses, instead of summing over the batch.
        smooth: added to the denominator.
        ignore_index: a label that masks its element, or its whole pixel under softmax.
        include_background: whether class 0 counts.
        class_weight: K weights, normalised over the included classes.
        process_group: pool over these ranks, so that DDP's gradients equal one process's.

    Returns:
        A float32 scalar, or float64 for float64 input. A label out of range is an error on the CPU, and
        gives NaN on a GPU.
    """
    backend = backend_name()
    if backend in UNFUSED:
        return reference.tversky_loss(
            input,
            target,
            alpha=alpha,
            beta=beta,
            gamma=gamma,
            modified=modified,
            activation=activation,
            per_image=per_image,
            smooth=smooth,
            ignore_index=ignore_index,
            include_background=include_background,
            class_weight=class_weight,
            process_group=process_group,
        )
    checks.check_loss_options(alpha, beta, gamma, modified, activation, smooth, ignore_index)
    input, target, activation = checks.loss_operands(input, target, activation, include_background)
    checks.check_class_weight(class_weight, include_background, input.shape[1])

    sums = sums_op(input, target, activation, alpha, beta, modified, per_image, ignore_index, backend)
    tp, error, counted = (sums if per_image else _pooled(sums, process_group)).unbind(2)
    perfect = error == 0
    error = error.masked_fill(perfect, 1)
    losses = ((error / (tp + error + smooth)) ** gamma).masked_fill(perfect, 0)
    first = 0 if include_background else 1
    if class_weight is None:
        total = losses[:, first:].mean(1).sum()
    else:
        weights = torch.as_tensor(class_weight, dtype=losses.dtype).to(losses.device, non_blocking=True)[
            first:
        ]
        total = (losses[:, first:] * (weights / weights.sum())).sum()
    if not per_image:
        return total
    total, images = _pooled(torch.stack([total, counted.any(1).sum(dtype=total.dtype)]), process_group)
    return total / images.clamp(min=1)

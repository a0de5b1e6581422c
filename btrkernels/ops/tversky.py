"""The Tversky losses: a fused reduction to per-class sums, and the algebra on those sums."""

import math
from typing import Any

import torch
from torch import Tensor
from torch import distributed as dist

from .. import backends, checks, loss_checks, reference
from ..backends.base import Backend, Workload, accumulator_type
from ..backends.loss_contract import LossTerms, empty_sums
from .library import UNFUSED, backend_name, define

_TERMS = len(LossTerms._fields)


def _kernels(input: Tensor, backend: str) -> Backend:
    return backends.resolve(backend, Workload("loss", input.device, input.dtype, tuple(input.shape)))


def _as_arrays(tensor: Tensor) -> Any:
    """On so few numbers, NumPy's calls cost less than PyTorch's."""
    return tensor.numpy() if tensor.is_cpu else tensor


def _forward(
    input: Tensor,
    target: Tensor,
    activation: str,
    alpha: float,
    beta: float,
    modified: bool,
    per_image: bool,
    ignore_index: int | None,
    backend: str,
    gamma: float,
    smooth: float,
    include_background: bool,
    class_weight: Tensor | None,
    group_name: str | None,
) -> tuple[Tensor, Tensor]:
    """The loss, and its derivatives by the sums."""
    kernels = _kernels(input, backend)
    terms = LossTerms(activation, alpha, beta, modified, per_image, ignore_index)
    sums = (
        kernels.tversky_sums(input, target, terms) if input.numel() else empty_sums(input, per_image).zero_()
    )
    values = _as_arrays(sums)
    if sums.is_cpu and math.isnan(values[:, 0, 2].sum()):  # on a GPU the NaN stands, since looking would sync
        loss_checks.raise_if_out_of_range(input, target, ignore_index, activation)

    group = None if group_name is None else dist.distributed_c10d._resolve_process_group(group_name)  # type: ignore[arg-type]
    if group and not per_image:
        dist.all_reduce(sums, group=group)
    first = 0 if include_background else 1
    weights: Any = 1 / (input.shape[1] - first)
    if class_weight is not None:
        weights = _as_arrays(class_weight)[first:]
        weights = weights / weights.sum()
    if per_image:
        images = sums[..., 2].any(1).sum()
        if group:
            dist.all_reduce(images, group=group)
        weights = weights / _as_arrays(images.clamp(min=1).to(sums.dtype))
    loss = kernels.tversky_algebra(values[:, first:], weights, gamma, smooth)
    loss = torch.as_tensor(loss, dtype=sums.dtype, device=sums.device)
    if first:
        values[:, 0] = 0
    if group:
        if per_image:
            dist.all_reduce(loss, group=group)
        sums *= group.size()  # which DDP's average then removes
    return loss, sums


def _fake(input: Tensor, target: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    slopes = empty_sums(input, LossTerms(*options[:_TERMS]).per_image)
    return slopes.new_empty(()), slopes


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


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    input, target, *ctx.options = inputs
    ctx.save_for_backward(input, target, output[1])
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    input, target, slopes = ctx.saved_tensors
    dinput = None if grad is None else gradient_op(input, target, slopes * grad, *ctx.options[: _TERMS + 1])
    return dinput, None, *[None] * len(ctx.options)


loss_op = define("tversky_loss", _forward, _fake, _backward, _setup_context)
gradient_op = define("tversky_gradient", _gradient, lambda input, *_: torch.empty_like(input))


def _being_captured(input: Tensor) -> bool:
    return input.is_cuda and not checks.being_traced() and torch.cuda.is_current_stream_capturing()


def _weights_beside(input: Tensor, class_weight: loss_checks.ClassWeight) -> Tensor:
    dtype = accumulator_type(input.dtype)
    weights = torch.as_tensor(
        class_weight, dtype=dtype, device=getattr(class_weight, "device", "cpu")
    ).detach()
    if weights.is_cpu and _being_captured(input):  # a CUDA graph would replay the copy from freed memory
        return torch.stack([input.new_full((), value, dtype=dtype) for value in weights.tolist()])
    return weights.to(input.device, non_blocking=input.is_cuda)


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
    class_weight: loss_checks.ClassWeight = None,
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
    loss_checks.check_loss_options(alpha, beta, gamma, modified, activation, smooth, ignore_index)
    input, target, activation = loss_checks.loss_operands(input, target, activation, include_background)
    loss_checks.check_class_weight(class_weight, include_background, input.shape[1])

    if class_weight is not None:
        class_weight = _weights_beside(input, class_weight)
    if input.shape[2] == 1 and not per_image:  # (N, K) scores: the kernels vectorise over pixels
        input, target = input.transpose(0, 2), target.transpose(0, -1)
    terms = activation, float(alpha), float(beta), bool(modified), bool(per_image), ignore_index
    group_name = None if process_group is None else process_group.group_name
    return loss_op(
        input,
        target,
        *terms,
        backend,
        float(gamma),
        float(smooth),
        bool(include_background),
        class_weight,
        group_name,
    )[0]

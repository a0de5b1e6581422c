"""The losses' oracle."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch import distributed as dist

from .. import checks, loss_checks
from ..loss_checks import ClassWeight
from ..loss_options import CROSS_ENTROPY_ALONE, LossOptions, activation_for, checked_options, takes_options
from ..torch_internals import under_transform


def _elements(input: Tensor, target: Tensor, options: LossOptions) -> tuple[Tensor, Tensor, Tensor]:
    """Inputs, labels and 1 for what counts, all (N, K, pixels) in at least float32, and 0 where ignored."""
    x = input.to(torch.promote_types(input.dtype, torch.float32))
    if options.upsample and input.ndim > 2:
        x = loss_checks.upsampled(x, target, options)
    ignored = loss_checks.ignored_elements(input, target, options)
    if checks.being_traced() or under_transform() or not loss_checks.has_values(input):
        bad = loss_checks.bad_labels(input, target, ignored).any()
        if options.activation == "none":
            bad = bad | loss_checks.bad_probabilities(x, input.dtype, ignored).any()
        x = x * torch.where(bad, torch.nan, 1.0)
    else:
        loss_checks.raise_if_out_of_range(input, target, options)
    x, y, ignored = (tensor.unsqueeze(-1).flatten(2) for tensor in (x, target, ignored))
    if loss_checks.is_class_map(input, target):
        y = y.float() == torch.arange(x.shape[1], device=x.device)[:, None]
    y = y.to(x.dtype).clamp(0, 1)
    return torch.where(ignored, 0, x), torch.where(ignored, 0, y), (~ignored).to(x.dtype).expand_as(x)


def _overlap_terms(p: Tensor, y: Tensor, options: LossOptions) -> tuple[Tensor, Tensor]:
    """Each element's share of TP and of E."""
    true_positive = torch.minimum(p, y) if options.soft_labels else p * y
    false_positive = p * p - p * y if options.modified else p - true_positive
    false_negative = y - true_positive
    return true_positive, options.alpha * false_positive + options.beta * false_negative


def _cross_entropy_terms(
    x: Tensor, y: Tensor, weights: Tensor, class_map: bool, options: LossOptions
) -> tuple[Tensor, Tensor]:
    """Each element's weighted cross-entropy, and its share of the mean's denominator."""
    classes = x.shape[1]
    positive = weights[-classes:, None] * y
    if activation_for(classes, options) == "softmax":
        log_p = x.log_softmax(1)
        entropy, miss = -positive * torch.where(y > 0, log_p, 0), 1 - log_p.exp()
        mass = positive if class_map else torch.ones_like(y) / classes
    else:
        negative = weights[:classes, None] * (1 - y)
        entropy = -positive * F.logsigmoid(torch.where(y > 0, x, 0))
        entropy = entropy - negative * F.logsigmoid(torch.where(y < 1, -x, 0))
        miss, mass = y * (-x).sigmoid() + (1 - y) * x.sigmoid(), positive + negative
    if options.focal:
        entropy = entropy * miss.clamp(min=torch.finfo(x.dtype).tiny) ** options.focal
    return entropy, mass


@takes_options
def tversky_loss(
    input: Tensor,
    target: Tensor,
    *,
    class_weight: ClassWeight = None,
    process_group: "dist.ProcessGroup | None" = None,
    **given: Any,
) -> Tensor:
    """`btrkernels.tversky_loss` as its formula."""
    options = checked_options(given)
    input, target = loss_checks.loss_operands(input, target, options)
    classes = input.shape[1]
    loss_checks.check_class_weight(class_weight, options, classes)
    x, y, kept = _elements(input, target, options)
    weights = torch.ones(classes) if class_weight is None else torch.as_tensor(class_weight, dtype=x.dtype)
    weights = loss_checks.unwrapped(weights).to(x)

    def pooled(local: Tensor) -> Tensor:
        if process_group is None:
            return local
        from torch.distributed.nn.functional import all_reduce

        return all_reduce(local, group=process_group)

    def total(terms: Tensor, per_image: bool) -> Tensor:
        """(N or 1, K)"""
        sums = (terms * kept).sum(2)
        return sums if per_image else pooled(sums.sum(0, keepdim=True))

    activation = activation_for(classes, options)
    if activation == "none":
        p = x + (x.clamp(0, 1) - x).detach()
    else:
        p = x.sigmoid() if activation == "sigmoid" else x.softmax(1)
    tp, error = (total(terms, options.per_image) for terms in _overlap_terms(p, y, options))
    perfect = error <= 0
    error = torch.where(perfect, 1, error)
    first = 0 if options.include_background else 1
    loss = torch.where(perfect, 0, (error / (tp + error + options.smooth)) ** options.gamma)[:, first:]

    if options.reduction == "mean":
        shares = weights[first:] / weights[first:].sum() if classes > 1 else 1
        loss = (loss * shares).sum()
        if options.per_image:
            loss = pooled(loss) / pooled((kept.sum((1, 2)) > 0).sum().to(x.dtype)).clamp(min=1)
    if options.cross_entropy:
        terms = _cross_entropy_terms(x, y, weights, loss_checks.is_class_map(input, target), options)
        each_image = options.per_image and options.reduction == "none"
        entropy, mass = (total(values, each_image).sum(1, keepdim=True) for values in terms)
        mean = entropy / torch.where(mass > 0, mass, 1)
        loss = loss + options.cross_entropy * (mean.sum() if options.reduction == "mean" else mean)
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
    """`btrkernels.cross_entropy` as its formula."""
    return tversky_loss(
        input,
        target,
        class_weight=weight,
        process_group=process_group,
        activation=loss_checks.cross_entropy_activation(input),
        ignore_index=ignore_index,
        focal=focal,
        upsample=upsample,
        align_corners=align_corners,
        **CROSS_ENTROPY_ALONE,
    )

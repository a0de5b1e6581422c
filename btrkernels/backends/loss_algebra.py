"""From the per-class sums to the loss, and to its derivatives by those sums, in PyTorch operators."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..loss_options import LossOptions


def _tversky(tp: Tensor, error: Tensor, options: LossOptions) -> tuple[Tensor, Tensor, Tensor]:
    """(E / (TP + E + smooth)) ** gamma and its derivatives by TP and by E. All are 0 where E is."""
    overlap = tp + options.smooth
    denominator = overlap + error
    ratio = error / denominator
    by_ratio = options.gamma * ratio ** (options.gamma - 1)
    results = torch.stack(
        [
            ratio**options.gamma,
            -by_ratio * ratio / denominator,
            by_ratio * (overlap / denominator) / denominator,
        ]
    )
    loss, by_tp, by_error = torch.where((error == 0) | (ratio == 0), 0, results)
    return loss, by_tp, by_error


def loss_of_sums(
    sums: Tensor,
    class_weight: Tensor | None,
    class_map: bool,
    options: LossOptions,
    pool_images: Callable[[Tensor], object] | None = None,
) -> tuple[Tensor, Tensor]:
    """See `LossKernels.loss_of_sums`. `pool_images` adds other ranks' totals into its argument."""
    classes = sums.shape[1]
    weights = sums.new_ones(classes) if class_weight is None else class_weight
    nan_if_invalid = 0 * sums[..., -1].sum(1)[:, None, None]  # the count is NaN after a value out of range
    # Each is (images or 1, K). `LossKernels.tversky_sums` defines them.
    tp, error, positive, negative, labels, count = (sums + nan_if_invalid).unbind(2)
    losses, by_tp, by_error = _tversky(tp, error, options)

    # One class may have two weights: the background's, then its own.
    negative_weight, positive_weight = weights[:classes], weights[-classes:]
    entropy = (positive_weight * positive + negative_weight * negative).sum(1, keepdim=True)
    if options.activation != "softmax":
        mass = positive_weight * labels + negative_weight * (count - labels)
    else:
        mass = positive_weight * labels if class_map else count / classes
    mass = mass.sum(1, keepdim=True)

    first = 0 if options.include_background else 1
    shares = weights.clone() if options.reduction == "mean" and classes > 1 else sums.new_ones(classes)
    shares[:first].zero_()
    if options.reduction == "mean":
        shares = shares / shares.sum()
        images = (count.sum(1) > 0).sum(dtype=sums.dtype)
        totals = torch.stack([(shares * losses).sum(), images, entropy.sum(), mass.sum()])
        if pool_images:
            pool_images(totals)
        total, images, entropy, mass = totals
        images = images.clamp(min=1)
        losses, shares = total / images, shares / images
    else:
        losses = losses[:, first:]
    scale = torch.where(mass == 0, 0, options.cross_entropy / mass)
    slopes = shares * by_tp, shares * by_error, scale * positive_weight, scale * negative_weight
    return losses + scale * entropy, torch.stack(torch.broadcast_tensors(*slopes), 2)


def slopes_for_each_class(slopes: Tensor, upstream: Tensor) -> Tensor:
    """The slopes of Σ upstream · losses, for `reduction="none"`. Each class's holds the cross-entropy."""
    upstream = torch.nn.functional.pad(upstream, (slopes.shape[1] - upstream.shape[1], 0))[..., None]
    return torch.cat([slopes[..., :2] * upstream, slopes[..., 2:] * upstream.sum(1, keepdim=True)], 2)

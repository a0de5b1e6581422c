"""One call of the loss on real tensors: its checks, its back end, and its two passes."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch import distributed as dist

from .. import backends, loss_checks
from ..backends import loss_algebra
from ..backends.base import Backend, Workload
from ..backends.loss_contract import SUMS, empty_per_class, variant_of
from ..loss_options import activation_for, checked_options

_CONSTANT_TYPES = frozenset((float, int, bool, str, type(None)))
_MOST_PLANS = 256


class Plan:
    """What follows from the options and the tensors' shapes, types and devices. Making one checks them."""

    def __init__(self, input: Tensor, target: Tensor, given: dict[str, Any]) -> None:
        options = checked_options(given)
        input, target = loss_checks.loss_operands(input, target, options)
        batch, classes = input.shape[:2]
        pixels = math.prod(target.shape[2:])
        self.class_map, self.empty = loss_checks.is_class_map(input, target), input.numel() == 0
        # Without the options that change nothing for these tensors.
        self.options = options._replace(
            activation=activation_for(classes, options),
            upsample=options.upsample and input.shape[2:] != target.shape[2:],
            soft_labels=options.soft_labels and not self.class_map,
        )
        self.scores = pixels == 1 and not options.per_image  # the kernels vectorise over pixels, not images
        variant = variant_of(input, target, self.options)
        self.work = Workload("loss", input.device, input.dtype, (batch, classes, pixels), variant=variant)

    def arranged(self, input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """As `LossKernels` takes them."""
        target = loss_checks.as_label_planes(input, target)
        if self.options.upsample:
            return (input, target) if input.ndim == 4 else (input.unsqueeze(2), target.unsqueeze(2))
        if self.scores:
            return _flattened(input).transpose(0, 2), _flattened(target).transpose(0, 2)
        if input.ndim > 2 and input.is_contiguous() and target.is_contiguous():
            return input, target
        return _flattened(input), _flattened(target)

    def forward(
        self, kernels: Backend, input: Tensor, target: Tensor, class_weight: Tensor | None, group: Any
    ) -> tuple[Tensor, Tensor]:
        """The loss, and its derivatives by the sums."""
        input, target = self.arranged(input, target)
        options = self.options
        if self.empty:
            sums = empty_per_class(input, options, SUMS).zero_()
            return self._pooled_loss(kernels, sums, class_weight, group)
        if group is None:
            loss, slopes = kernels.tversky_loss(input, target, class_weight, options)
        else:
            sums = kernels.tversky_sums(input, target, options)
            loss, slopes = self._pooled_loss(kernels, sums, class_weight, group)
        # On a GPU the NaN stands, since looking would sync the host.
        if loss.is_cpu and math.isnan(loss.sum() if loss.ndim else loss):
            loss_checks.raise_if_out_of_range(input, target, options)
        return loss, slopes

    def _pooled_loss(
        self, kernels: Backend, sums: Tensor, class_weight: Tensor | None, group: Any
    ) -> tuple[Tensor, Tensor]:
        operands = sums, class_weight, self.class_map, self.options
        if group is None:
            return loss_algebra.loss_of_sums(*operands)
        if self.options.per_image:
            loss, slopes = loss_algebra.loss_of_sums(*operands, partial(dist.all_reduce, group=group))
        else:
            dist.all_reduce(sums, group=group)
            loss, slopes = kernels.loss_of_sums(*operands)
        return loss, slopes * group.size()  # which DDP's average then removes

    def gradient(
        self, kernels: Backend, input: Tensor, target: Tensor, slopes: Tensor, upstream: Tensor
    ) -> Tensor:
        if self.empty:
            return torch.empty_like(input)
        if self.options.reduction == "none":
            slopes, upstream = loss_algebra.slopes_for_each_class(slopes, upstream), upstream.new_ones(())
        source, target = self.arranged(input, target)
        grad = kernels.tversky_gradient(source, target, slopes.contiguous(), upstream, self.options)
        return grad if source is input else (grad.transpose(0, 2) if self.scores else grad).view(input.shape)


def _flattened(tensor: Tensor) -> Tensor:
    return tensor.flatten(2) if tensor.ndim > 2 else tensor.unsqueeze(2)


_plans: dict[tuple[object, ...], Plan] = {}


def plan_for(input: Tensor, target: Tensor, given: dict[str, Any], backend: str) -> tuple[Plan, Backend]:
    """Plans are kept, because making one takes longer than a GPU takes for a small loss."""
    if target.requires_grad or not _CONSTANT_TYPES.issuperset(map(type, given.values())):
        plan = Plan(input, target, given)
    else:
        tensors = input.shape, input.dtype, input.device, target.shape, target.dtype, target.device
        key = tensors, tuple(given), tuple(given.values())
        if (known := _plans.get(key)) is None:
            if len(_plans) >= _MOST_PLANS:
                _plans.clear()
            known = _plans[key] = Plan(input, target, given)
        plan = known
    return plan, backends.resolve(backend, plan.work)

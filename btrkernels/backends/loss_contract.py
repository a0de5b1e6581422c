"""What a back end supplies for the losses: a pass that sums, and a pass that writes the gradient.

With prediction `p`, `q = 1 − p` and label `y`, each element that is not ignored adds to its class's sums:

    TP        p·y                                     with soft labels   min(p, y)
    E         (1 − y)·p·a + y·q·b                                        max(p − y, 0)·a + max(y − p, 0)·b
    POSITIVE  −y·log p · miss ** focal
    NEGATIVE  −(1 − y)·log q · miss ** focal          under sigmoid only
    LABELS    y
    COUNT     1

`a, b = alpha, beta`, or when modified `alpha·p, beta − alpha + alpha·q`. No term of E is negative, so nothing
cancels near a perfect fit. `miss` is `q` under softmax, and `y·q + (1 − y)·p` under sigmoid. Only the
cross-entropy needs POSITIVE, NEGATIVE and LABELS; without it they may hold zero.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from ..loss_checks import is_class_map
from ..loss_options import LossOptions
from .loss_algebra import loss_of_sums

SUMS = 6
SLOPES = 4  # the loss's derivatives by TP, E, POSITIVE and NEGATIVE


class LossVariant(NamedTuple):
    """All that decides which kernels a call runs, besides its input's type and its strides."""

    activation: str
    labels: str  # "mask" (one class), "class map" or "planes" (one for each class)
    label_type: torch.dtype
    upsample: bool
    extras: bool  # cross-entropy or soft labels


def variant_of(input: Tensor, target: Tensor, options: LossOptions) -> LossVariant:
    labels = "mask" if input.shape[1] == 1 else "class map" if is_class_map(input, target) else "planes"
    extras = bool(options.cross_entropy or options.soft_labels)
    return LossVariant(options.activation, labels, target.dtype, options.upsample, extras)


def empty_per_class(input: Tensor, options: LossOptions, fields: int) -> Tensor:
    """(N if per_image else 1, K, fields), in at least float32."""
    shape = input.shape
    dtype = torch.float64 if input.dtype == torch.float64 else torch.float32
    return input.new_empty(shape[0] if options.per_image else 1, shape[1], fields, dtype=dtype)


class LossKernels(ABC):
    """`input` is (N, K, ...) and `target` (N, K, ...) or a class map (N, 1, ...), of any of `LABEL_TYPES`.

    With `options.upsample` both have two spatial axes, of any strides. Otherwise their spatial axes agree,
    and can be viewed as one. `options.activation` is never "auto".
    """

    @abstractmethod
    def tversky_sums(self, input: Tensor, target: Tensor, options: LossOptions) -> Tensor:
        """Return `empty_per_class(input, options, SUMS)`, filled. A label out of range, or under
        `activation="none"` a probability, makes some COUNT of its image (or of the batch) NaN. An ignored
        element adds nothing, even if its input is NaN."""

    def loss_of_sums(
        self, sums: Tensor, class_weight: Tensor | None, class_map: bool, options: LossOptions
    ) -> tuple[Tensor, Tensor]:
        """Return the loss, a scalar or (N or 1, included classes), and its contiguous `SLOPES`."""
        return loss_of_sums(sums, class_weight, class_map, options)

    def tversky_loss(
        self, input: Tensor, target: Tensor, class_weight: Tensor | None, options: LossOptions
    ) -> tuple[Tensor, Tensor]:
        """Both steps, where nothing is pooled between them."""
        sums = self.tversky_sums(input, target, options)
        return self.loss_of_sums(sums, class_weight, is_class_map(input, target), options)

    @abstractmethod
    def tversky_gradient(
        self, input: Tensor, target: Tensor, slopes: Tensor, upstream: Tensor, options: LossOptions
    ) -> Tensor:
        """Return the input's gradient, laid out as `torch.empty_like(input)` and zero where ignored. It is
        scaled by the scalar `upstream` before the cast to the input's type."""

"""What a back end supplies for the losses."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor


class LossTerms(NamedTuple):
    """The per-element half of a Tversky loss.

    With prediction `p` and label `y`, an element adds `p·y` to TP and, to E,
    `alpha·p·(1 − y) + beta·y·(1 − p)`, or `alpha·p²·(1 − y) + y·(1 − p)·(beta − alpha·p)` when modified.
    No term is negative, so nothing cancels near a perfect fit.
    """

    activation: str  # "sigmoid", "softmax" or "none"
    alpha: float
    beta: float
    modified: bool
    per_image: bool
    ignore_index: int | None


def empty_sums(input: Tensor, per_image: bool) -> Tensor:
    """Room for the result of `Backend.tversky_sums`."""
    images = input.shape[0] if per_image else 1
    return input.new_empty(images, input.shape[1], 3, dtype=torch.promote_types(input.dtype, torch.float32))


class LossKernels(ABC):
    @abstractmethod
    def tversky_sums(self, input: Tensor, target: Tensor, terms: LossTerms) -> Tensor:
        """Return (N if per_image else 1, K, 3) of `accumulator_type`: TP, E and the elements not ignored.

        `input` is (N, K, pixels). `target` has that shape, or is a class map (N, pixels) with K > 1. Both
        have any strides, and `target` any real type. A label out of range, or under `activation="none"`
        a probability outside 0–1, makes every sum of its image (or of the batch) NaN, the counts too.
        An ignored element adds nothing, even if its input is NaN.
        """

    def tversky_algebra(self, sums: Any, weights: Any, gamma: float, smooth: float) -> Any:
        """Return Σ weight · (E / (TP + E + smooth)) ** gamma, and overwrite TP and E with its derivatives.

        `sums` is some classes of `tversky_sums`' result, as a tensor or a NumPy array. `weights` is a float,
        or has the sums' type and broadcasts over those classes.
        """
        tp, error = sums[..., 0], sums[..., 1]
        perfect = error == 0  # then the loss and its derivatives are 0
        right = tp + smooth
        whole = right + error + perfect
        ratio = error / whole
        factor = weights if gamma == 1 else weights * (ratio + (ratio == 0)) ** (gamma - 1)
        loss = (factor * ratio).sum()
        factor = factor * gamma / whole * ~perfect
        sums[..., 0], sums[..., 1] = -factor * ratio, factor * (right / whole)
        return loss

    @abstractmethod
    def tversky_gradient(self, input: Tensor, target: Tensor, grad_sums: Tensor, terms: LossTerms) -> Tensor:
        """Return the input's gradient, laid out as `torch.empty_like(input)`, given the contiguous
        gradient of the sums. It is scaled before the cast to the input's type, and zero where ignored."""

"""What a back end supplies. Checks, geometry and autograd live above it."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..stencil import Stencil

MASK_BITS = 16


class Workload(NamedTuple):
    """What the choice of a back end may depend on."""

    op: str  # "sweep" or "loss"
    device: torch.device
    dtype: torch.dtype
    shape: tuple[int, ...]  # (N, C, H, W) for a sweep, (N, K, pixels) for the loss
    stencil: Stencil | None = None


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


def empty_map(like: Tensor) -> Tensor:
    return torch.empty(like.shape, dtype=like.dtype, device=like.device, memory_format=torch.channels_last)


def empty_mask(x: Tensor) -> Tensor:
    """Room for a sweep's ReLU mask, (N, words, H, W) channels-last: channel `c` is bit `c % 16` of word
    `c // 16`. Slices that are not updated, and bits past the last channel, hold zero."""
    batch, channels, height, width = x.shape
    shape = (batch, (channels + MASK_BITS - 1) // MASK_BITS, height, width)
    return torch.empty(shape, dtype=torch.int16, device=x.device, memory_format=torch.channels_last)


def accumulator_type(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def empty_sums(input: Tensor, per_image: bool) -> Tensor:
    """Room for the result of `Backend.tversky_sums`."""
    images = input.shape[0] if per_image else 1
    return input.new_empty(images, input.shape[1], 3, dtype=accumulator_type(input.dtype))


class Backend(ABC):
    """Kernels for validated, non-empty arguments, which they never modify.

    Maps are dense channels-last (N, C, H, W). `weight` (C, C, taps) and `bias` (C,) are contiguous and
    have the maps' type. Below, `i` counts slices in the order of travel and `t` runs over the taps.
    """

    @abstractmethod
    def refusal(self, work: Workload) -> str | None:
        """Why this back end cannot serve `work`, or None if it can."""

    @abstractmethod
    def sweep(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, stencil: Stencil
    ) -> tuple[Tensor, Tensor]:
        """Return `y` and the mask of `z > 0` (or NaN), where on updated slices

        z[i, j] = bias + Σ W_t · (y if causal else x)[i − lag_t, j + shift_t],    y = x + relu(z).
        """

    @abstractmethod
    def sweep_adjoint(
        self, grad: Tensor, weight: Tensor, mask: Tensor, stencil: Stencil
    ) -> tuple[Tensor, Tensor]:
        """Return the gradients `dx` and `dz`, from the recurrence in reverse:

        h[i, j] = grad[i, j] + Σ causal W_tᵀ · dz[i + lag_t, j − shift_t],    dz = mask ? h : 0,
        dx = h + the same sum over the hoisted taps.
        """

    @abstractmethod
    def weight_gradient(self, dz: Tensor, x: Tensor | None, y: Tensor, stencil: Stencil) -> Tensor:
        """Return contiguous dW_t = Σ dz[i, j] ⊗ (y if causal else x)[i − lag_t, j + shift_t], over the
        updated slices. `x` is None when no tap is hoisted."""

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

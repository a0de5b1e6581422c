"""What a back end supplies. Checks, geometry and autograd live above it."""

import re
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor

from ..stencil import Stencil
from .loss_contract import LossKernels

MASK_TYPE, MASK_BITS = torch.int16, 16


class Workload(NamedTuple):
    """What the choice of a back end may depend on."""

    op: str  # "sweep" or "loss"
    device: torch.device
    dtype: torch.dtype
    shape: tuple[int, ...]  # (N, C, H, W) for a sweep, (N, K, pixels) for the loss
    stencil: Stencil | None = None
    variant: Hashable = None  # which of a back end's kernels the call takes


def empty_map(like: Tensor) -> Tensor:
    return torch.empty(like.shape, dtype=like.dtype, device=like.device, memory_format=torch.channels_last)


def mask_shape(shape: Sequence[int]) -> tuple[int, int, int, int]:
    """(N, words, H, W) for a map of (N, C, H, W): channel `c` is bit `c % 16` of word `c // 16`."""
    batch, channels, height, width = shape
    return batch, (channels + MASK_BITS - 1) // MASK_BITS, height, width


def empty_mask(x: Tensor) -> Tensor:
    """A sweep's ReLU mask, channels-last, yet to be written. Kernels write zero for slices that are not
    updated, and for bits past the last channel."""
    return torch.empty(
        mask_shape(x.shape), dtype=MASK_TYPE, device=x.device, memory_format=torch.channels_last
    )


def is_out_of_memory(error: Exception) -> bool:
    """Such an error is no kernel's fault. CUDA, cuBLAS and cuDNN report it only in their messages."""
    return isinstance(error, torch.cuda.OutOfMemoryError) or bool(
        re.search("out of memory|_ALLOC", str(error))
    )


def accumulator_type(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def without_autocast(device: torch.device) -> AbstractContextManager[object]:
    enabled = device.type != "meta" and torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if enabled else nullcontext()


class Backend(LossKernels):
    """Kernels for validated, non-empty arguments, which they never modify.

    Maps are dense channels-last (N, C, H, W). `weight` (C, C, taps) and `bias` (C,) are contiguous and
    have the maps' type. Below, `i` counts slices in the order of travel and `t` runs over the taps.
    """

    @abstractmethod
    def unsupported_reason(self, work: Workload) -> str | None:
        """Why this back end cannot serve `work`, or None if it can."""

    @abstractmethod
    def sweep(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, stencil: Stencil
    ) -> tuple[Tensor, Tensor]:
        """Return `y` and the mask of `z > 0` (or NaN), where on updated slices

        z[i, j] = bias + Σ W_t · (y if causal else x)[i − lag_t, j + shift_t],    y = x + relu(z).
        """

    def sweep_without_mask(self, x: Tensor, weight: Tensor, bias: Tensor | None, stencil: Stencil) -> Tensor:
        """For when no gradient is wanted. Override it if the mask is costly."""
        return self.sweep(x, weight, bias, stencil)[0]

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

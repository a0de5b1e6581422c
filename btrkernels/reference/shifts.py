"""RESA's oracle."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def resa_step(x: Tensor, weight: Tensor, bias: Tensor | None, axis: int, shift: int, alpha: float) -> Tensor:
    """Slice `i` along `axis` gains `alpha · relu(bias + weight ∗ slice (i + shift) mod slices)`."""
    slices, radius = x.shape[axis], weight.shape[2] // 2
    shifted = x.index_select(axis, (torch.arange(slices, device=x.device) + shift) % slices)
    padding = (0, radius) if axis == 2 else (radius, 0)
    return x + alpha * F.relu(F.conv2d(shifted, weight.unsqueeze(axis), bias, padding=padding))


def resa(x: Tensor, weights: Sequence[Tensor], *, alpha: float = 2.0) -> Tensor:
    """`btrkernels.RESA`, given its parameters in their order: `4 · iterations` of shape (C, C, k)."""
    iterations, remaining = len(weights) // 4, iter(weights)
    for axis, sign in ((2, 1), (2, -1), (3, 1), (3, -1)):
        for i in range(iterations):
            x = resa_step(
                x, next(remaining), None, axis, sign * (x.shape[axis] // 2 ** (iterations - i)), alpha
            )
    return x

"""The values that a parity check computes with, and its measure of error."""

import torch
from torch import Tensor

from ..base import Workload


def relative_error(got: Tensor, want: Tensor) -> float:
    return float((got.cpu().double() - want.detach()).norm() / want.detach().norm())


class Operands:
    """Draws float64 values from a generator of its own, and sends them to the device under test."""

    def __init__(self, work: Workload) -> None:
        self.work, self.generator = work, torch.Generator().manual_seed(0)

    def draw(self, *shape: int) -> Tensor:
        """Multiples of 1/64 within ±2, which every type holds exactly."""
        return (
            torch.randint(-128, 129, shape, generator=self.generator, dtype=torch.float64, device="cpu") / 64
        )

    def send(self, tensor: Tensor) -> Tensor:
        return tensor.detach().to(self.work.device, self.work.dtype)

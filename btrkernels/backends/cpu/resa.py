"""Steps of RESA on the CPU: see csrc/cpu/resa_api.h. Maps are dense channels-last float32, and not empty."""

from typing import Any

import torch
from torch import Tensor

from ...stencil import Stencil, Tap
from ..base import empty_mask
from .extension import _cpu
from .sweeps import CpuSweeps, recycled_map


class CpuResa(CpuSweeps):
    def _run_resa(self, name: str, like: Tensor, taps: int, axis: int, *operands: Tensor | float) -> None:
        line = tuple(Tap(0, tap - taps // 2) for tap in range(taps))
        stencil = Stencil(axis, reverse=False, taps=line, wrap=False, skip_last=False, reads_input=True)
        kernel: Any = getattr(_cpu.resa_kernels(self.instruction_set), name)
        values = (each.data_ptr() if isinstance(each, Tensor) else each for each in operands)
        kernel(self._geometry(like.shape, stencil), *values)

    def resa_step(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, axis: int, shift: int, alpha: float
    ) -> tuple[Tensor, Tensor]:
        y, mask = recycled_map(x), empty_mask(x)
        operands = shift % x.shape[axis], alpha, x, weight, 0 if bias is None else bias, y, mask
        self._run_resa("step", x, weight.shape[2], axis, *operands)
        return y, mask

    def resa_adjoint(
        self, grad: Tensor, weight: Tensor, mask: Tensor, axis: int, shift: int, alpha: float
    ) -> tuple[Tensor, Tensor]:
        dx, dz = recycled_map(grad), recycled_map(grad)
        operands = shift % grad.shape[axis], alpha, grad, weight, mask, dx, dz
        self._run_resa("step_adjoint", grad, weight.shape[2], axis, *operands)
        return dx, dz

    def resa_weight_gradient(self, dz: Tensor, x: Tensor, taps: int, axis: int) -> Tensor:
        dweight = torch.empty(x.shape[1], x.shape[1], taps, dtype=x.dtype, device=x.device)
        self._run_resa("weight_gradient", x, taps, axis, dz, x, dweight)
        return dweight

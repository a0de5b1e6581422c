"""Sweeps and transposes on the CPU."""

from typing import Any

import torch
from torch import Tensor

from ...stencil import Stencil
from ..base import Backend, Workload, empty_map, empty_mask
from .extension import INSTRUCTION_SETS, _cpu


def _address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


class CpuSweeps(Backend):
    """`transform` fixes the DFT size of line kernels (0 for none), and `period` how many slices share an X
    kernel's products. Both are otherwise planned per shape."""

    def __init__(
        self,
        instruction_set: str = next(iter(INSTRUCTION_SETS)),
        transform: int | None = None,
        period: int | None = None,
    ) -> None:
        self.instruction_set, self.transform, self.period = instruction_set, transform, period
        self.kernels = INSTRUCTION_SETS[instruction_set]

    def refusal(self, work: Workload) -> str | None:
        if work.device.type != "cpu":
            return f"the tensors are on {work.device}"
        return "it computes in float32, and the tensors are float64" if work.dtype == torch.float64 else None

    def _geometry(self, shape: tuple[int, ...], stencil: Stencil) -> Any:
        flags = stencil.axis == 2, stencil.reverse, stencil.wrap, stencil.skip_last
        return _cpu.Sweep(*shape, *flags, stencil.taps, torch.get_num_threads(), self.transform, self.period)

    def plan(self, shape: tuple[int, ...], stencil: Stencil) -> dict[str, int]:
        """How a sweep of this shape is computed: its DFT size, its period and its grid of threads."""
        names = "transform", "period", "row_groups", "channel_groups"
        return dict(zip(names, self.kernels.plan(self._geometry(shape, stencil)), strict=True))

    def _run(self, kernel: Any, stencil: Stencil, first: Tensor, *others: Tensor | None) -> Any:
        """Returns the kernel's account of its method: see csrc/cpu/api.h."""
        return kernel(self._geometry(first.shape, stencil), first.data_ptr(), *map(_address, others))

    def sweep(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, stencil: Stencil
    ) -> tuple[Tensor, Tensor]:
        wide = x.float()
        y, mask = empty_map(wide), empty_mask(x)
        self._run(
            self.kernels.sweep, stencil, wide, weight.float(), None if bias is None else bias.float(), y, mask
        )
        return y.to(x.dtype), mask

    def sweep_adjoint(
        self, grad: Tensor, weight: Tensor, mask: Tensor, stencil: Stencil
    ) -> tuple[Tensor, Tensor]:
        wide = grad.float()
        dx, dz = empty_map(wide), empty_map(wide)
        self._run(self.kernels.sweep_adjoint, stencil, wide, weight.float(), mask, dx, dz)
        return dx.to(grad.dtype), dz.to(grad.dtype)

    def weight_gradient(self, dz: Tensor, x: Tensor | None, y: Tensor, stencil: Stencil) -> Tensor:
        dweight = dz.new_empty(dz.shape[1], dz.shape[1], len(stencil.taps), dtype=torch.float32)
        self._run(
            self.kernels.weight_gradient,
            stencil,
            dz.float(),
            None if x is None else x.float(),
            y.float(),
            dweight,
        )
        return dweight.to(dz.dtype)

    def transpose(self, x: Tensor, to_channels_last: bool) -> Tensor:
        """A float32 map from one dense memory format to the other."""
        batch, channels, height, width = x.shape
        out = empty_map(x) if to_channels_last else x.new_empty(x.shape)
        sides = (channels, height * width) if to_channels_last else (height * width, channels)
        self.kernels.transpose(x.data_ptr(), out.data_ptr(), batch, *sides, torch.get_num_threads())
        return out

"""Sweeps and transposes on the CPU."""

from typing import Any

import torch
from torch import Tensor

from ...stencil import Stencil
from ..base import Backend, Workload, empty_mask
from . import recycling
from .extension import INSTRUCTION_SETS, _cpu


def _address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def _converted(dtype: torch.dtype, *tensors: Tensor | None) -> list[Any]:
    return [tensor if tensor is None or tensor.dtype == dtype else tensor.to(dtype) for tensor in tensors]


def recycled_map(
    like: Tensor, dtype: torch.dtype | None = None, layout: torch.memory_format = torch.channels_last
) -> Tensor:
    return recycling.empty_like(like, dtype, layout)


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
        self.bfloat16_kernels = _cpu.bfloat16_kernels(instruction_set)

    def unsupported_reason(self, work: Workload) -> str | None:
        if work.device.type != "cpu":
            return f"the tensors are on {work.device}"
        return "it computes in float32, and the tensors are float64" if work.dtype == torch.float64 else None

    def _geometry(self, shape: tuple[int, ...], stencil: Stencil) -> Any:
        flags = stencil.axis == 2, stencil.reverse, stencil.wrap, stencil.skip_last
        return _cpu.Sweep(*shape, *flags, stencil.taps, torch.get_num_threads(), self.transform, self.period)

    def _kernels(self, dtype: torch.dtype) -> tuple[Any, torch.dtype]:
        """The build that serves `dtype`, and the type that it takes."""
        if dtype == torch.bfloat16 and self.bfloat16_kernels:
            return self.bfloat16_kernels, dtype
        return self.kernels, torch.float32

    def takes(self, dtype: torch.dtype) -> bool:
        """Whether maps of this type need no conversion."""
        return self._kernels(dtype)[1] == dtype

    def plan(
        self, shape: tuple[int, ...], stencil: Stencil, dtype: torch.dtype = torch.float32
    ) -> dict[str, int]:
        """How a sweep of this shape is computed: its DFT size, its period and its grid of threads."""
        names = "transform", "period", "row_groups", "channel_groups"
        return dict(zip(names, self._kernels(dtype)[0].plan(self._geometry(shape, stencil)), strict=True))

    def _run(self, kernel: Any, stencil: Stencil, first: Tensor, *others: Tensor | None) -> Any:
        """Returns the kernel's account of its method: see csrc/cpu/api.h."""
        return kernel(self._geometry(first.shape, stencil), first.data_ptr(), *map(_address, others))

    def _sweep(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, stencil: Stencil, mask: Tensor | None
    ) -> Tensor:
        kernels, dtype = self._kernels(x.dtype)
        y = recycled_map(x, dtype)
        self._run(kernels.sweep, stencil, *_converted(dtype, x, weight, bias), y, mask)
        return y.to(x.dtype)

    def sweep(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, stencil: Stencil
    ) -> tuple[Tensor, Tensor]:
        mask = empty_mask(x)
        return self._sweep(x, weight, bias, stencil, mask), mask

    def sweep_without_mask(self, x: Tensor, weight: Tensor, bias: Tensor | None, stencil: Stencil) -> Tensor:
        return self._sweep(x, weight, bias, stencil, None)

    def sweep_adjoint(
        self, grad: Tensor, weight: Tensor, mask: Tensor, stencil: Stencil
    ) -> tuple[Tensor, Tensor]:
        kernels, dtype = self._kernels(grad.dtype)
        dx, dz = recycled_map(grad, dtype), recycled_map(grad, dtype)
        self._run(kernels.sweep_adjoint, stencil, *_converted(dtype, grad, weight), mask, dx, dz)
        return dx.to(grad.dtype), dz.to(grad.dtype)

    def weight_gradient(self, dz: Tensor, x: Tensor | None, y: Tensor, stencil: Stencil) -> Tensor:
        kernels, dtype = self._kernels(dz.dtype)
        dweight = dz.new_empty(dz.shape[1], dz.shape[1], len(stencil.taps), dtype=dtype)
        self._run(kernels.weight_gradient, stencil, *_converted(dtype, dz, x, y), dweight)
        return dweight.to(dz.dtype)

    def transpose(self, x: Tensor, to_channels_last: bool) -> Tensor:
        """A map of a type that it `takes`, from one dense memory format to the other."""
        batch, channels, height, width = x.shape
        out = recycled_map(x, x.dtype, torch.channels_last if to_channels_last else torch.contiguous_format)
        sides = (channels, height * width) if to_channels_last else (height * width, channels)
        self._kernels(x.dtype)[0].transpose(
            x.data_ptr(), out.data_ptr(), batch, *sides, torch.get_num_threads()
        )
        return out

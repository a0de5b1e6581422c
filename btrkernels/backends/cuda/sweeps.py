"""Sweeps on the CUDA kernels."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from ...stencil import Stencil
from ..base import Workload, empty_map, empty_mask
from ..tf32 import tf32_allowed
from .runtime import Runtime

VECTOR_BYTES = 16


def _cropped(padded: Tensor, like: Tensor) -> Tensor:
    return padded if padded.shape == like.shape else empty_map(like).copy_(padded[:, : like.shape[1]])


class CudaSweeps(Runtime):
    def __init__(self, kernels: Any, **limits: int) -> None:
        super().__init__(kernels, **limits)
        self._planned = lru_cache(maxsize=1024)(self._make_plan)

    def refusal(self, work: Workload) -> str | None:
        if reason := super().refusal(work):
            return reason
        if work.stencil is not None:
            batch, channels, height, width = work.shape
            for what, count, most in (
                ("taps", len(work.stencil.taps), self.kernels.MAX_TAPS),
                ("channels", channels, self.kernels.MAX_CHANNELS),
                ("pixels a batch", batch * height * width, self.kernels.MAX_PIXELS),
            ):
                if count > most:
                    return f"it takes at most {most} {what}, got {count}"
        return None

    def _make_plan(
        self, device: torch.device, dtype: torch.dtype, tf32: bool, shape: tuple[int, ...], stencil: Stencil
    ) -> Any:
        card = self.card(device)
        precision = self.kernels.Type.tf32 if tf32 and card.code_arch >= 80 else self._types[dtype]
        flags = stencil.axis == 2, stencil.reverse, stencil.wrap, stencil.skip_last
        with self._on(device):
            return self.kernels.Sweep(card, precision, self.kernels.Geometry(*shape, *flags, stencil.taps))

    def _plan(self, x: Tensor, stencil: Stencil) -> Any:
        return self._planned(x.device, x.dtype, x.dtype == torch.float32 and tf32_allowed(), x.shape, stencil)

    def plan(self, x: Tensor, stencil: Stencil) -> dict[str, int]:
        """How a sweep of `x` is launched: whether its weights are resident, and its teams of blocks."""
        return self._plan(x, stencil).describe()

    def _room(self, like: Tensor) -> Tensor:
        """An empty map whose channels are padded to whole groups."""
        batch, channels, height, width = like.shape
        shape = batch, channels + -channels % self.kernels.CHANNEL_GROUP, height, width
        return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=torch.channels_last)

    def _padded(self, x: Tensor) -> Tensor:
        if x.shape[1] % self.kernels.CHANNEL_GROUP == 0 and x.data_ptr() % VECTOR_BYTES == 0:
            return x
        padded = self._room(x).zero_()
        padded[:, : x.shape[1]] = x
        return padded

    def _run(self, name: str, like: Tensor, stencil: Stencil, *tensors: Tensor | None) -> None:
        addresses = (0 if tensor is None else tensor.data_ptr() for tensor in tensors)
        self._launch(getattr(self._plan(like, stencil), name), like.device, *addresses)

    def sweep(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, stencil: Stencil
    ) -> tuple[Tensor, Tensor]:
        y, mask = self._room(x), empty_mask(x)
        self._run("forward", x, stencil, self._padded(x), weight, bias, y, mask)
        return _cropped(y, x), mask

    def sweep_adjoint(
        self, grad: Tensor, weight: Tensor, mask: Tensor, stencil: Stencil
    ) -> tuple[Tensor, Tensor]:
        dx, dz = self._room(grad), self._room(grad)
        self._run("adjoint", grad, stencil, self._padded(grad), weight, mask, dx, dz)
        return _cropped(dx, grad), _cropped(dz, grad)

    def weight_gradient(self, dz: Tensor, x: Tensor | None, y: Tensor, stencil: Stencil) -> Tensor:
        dweight = dz.new_empty(dz.shape[1], dz.shape[1], len(stencil.taps))
        maps = (None if tensor is None else self._padded(tensor) for tensor in (dz, x, y))
        self._run("weight_gradient", dz, stencil, *maps, dweight)
        return dweight

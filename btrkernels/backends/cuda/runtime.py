"""The card, the stream and launches."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch

from ...loss_checks import LABEL_TYPES
from ...torch_internals import raw_cuda_stream
from ..base import Backend, Workload, is_out_of_memory

_ALREADY_THERE = nullcontext()


class Runtime(Backend):
    """`limits` overrides fields of the kernels' `Device`, to plan for a lesser card or pin a tiling."""

    device_type = "cuda"

    def __init__(self, kernels: Any, **limits: int) -> None:
        self.kernels, self.limits = kernels, limits
        self._types = {dtype: getattr(kernels.Type, str(dtype).partition(".")[2]) for dtype in LABEL_TYPES}
        self.card = cache(self._open)

    def _on(self, device: torch.device) -> AbstractContextManager[object]:
        index = device.index or 0
        return _ALREADY_THERE if index == torch.cuda.current_device() else torch.cuda.device(index)

    def _stream(self, device: torch.device) -> int:
        return raw_cuda_stream(device.index)

    def _open(self, device: torch.device) -> Any:
        """The card, or why the kernels cannot run on it."""
        try:
            with self._on(device):
                card = self.kernels.Device(device.index or 0)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            return f"{error} ({self})"
        for name, value in self.limits.items():
            setattr(card, name, value)
        return card

    def __str__(self) -> str:
        return f"built with CUDA {self.kernels.CUDA_VERSION} for {self.kernels.ARCHITECTURES}"

    def unsupported_reason(self, work: Workload) -> str | None:
        if work.device.type != self.device_type:
            return f"it needs an NVIDIA GPU, and the tensors are on {work.device}"
        if isinstance(card := self.card(work.device), str):
            return card
        if work.dtype == torch.float64:
            return "it has no float64 kernels"
        return None

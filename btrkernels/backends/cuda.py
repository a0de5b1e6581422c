"""The "cuda" back end: the kernels of csrc/cuda, for NVIDIA GPUs from the V100 on.

Nothing here reads a tensor's values or keeps a tensor, so every call can be captured in a CUDA graph.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from ..checks import LABEL_TYPES
from ..stencil import Stencil
from .base import Backend, LossTerms, Workload, empty_map, empty_mask, empty_sums
from .tf32 import tf32_allowed

VECTOR_BYTES = 16
NOT_BUILT = "it was not built: install btrkernels again with nvcc on PATH, and without BTRKERNELS_CUDA=0"


def _cropped(padded: Tensor, like: Tensor) -> Tensor:
    return padded if padded.shape == like.shape else empty_map(like).copy_(padded[:, : like.shape[1]])


def _tensor(values: Any) -> Tensor:
    """In the emulator, whose tensors are on the CPU, the algebra's operands arrive as NumPy arrays."""
    return values if isinstance(values, Tensor) else torch.as_tensor(values, device="cpu")


class Cuda(Backend):
    """`limits` overrides `multiprocessors`, `shared_bytes` or `cooperative`, to plan for a lesser card."""

    device_type = "cuda"

    def __init__(self, kernels: Any, **limits: int) -> None:
        self.kernels, self.limits = kernels, limits
        self._types = {dtype: getattr(kernels.Type, str(dtype).partition(".")[2]) for dtype in LABEL_TYPES}
        self.card = cache(self._open)
        self._planned = lru_cache(maxsize=1024)(self._make_plan)

    # The kernels' own CUDA runtime switches the thread's device, and this switches it back.
    def _on(self, device: torch.device) -> Any:
        return torch.cuda.device(device.index or 0)

    def _stream(self, device: torch.device) -> int:
        return torch._C._cuda_getCurrentRawStream(device.index)

    def _open(self, device: torch.device) -> Any:
        """The card, or why the kernels cannot run on it."""
        try:
            with self._on(device):
                card = self.kernels.Device(device.index or 0)
        except RuntimeError as error:
            return f"{error} ({self})"
        for name, value in self.limits.items():
            setattr(card, name, value)
        return card

    def __str__(self) -> str:
        return f"built with CUDA {self.kernels.CUDA_VERSION} for {self.kernels.ARCHITECTURES}"

    def refusal(self, work: Workload) -> str | None:
        if work.device.type != self.device_type:
            return f"it needs an NVIDIA GPU, and the tensors are on {work.device}"
        if isinstance(card := self.card(work.device), str):
            return card
        if work.dtype == torch.float64:
            return "it has no float64 kernels"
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

    def _launch(self, kernel: Callable[..., None], device: torch.device, *arguments: object) -> None:
        scratch = []  # freed on return, and torch hands it out again only in this stream's order

        def allocate(size: int) -> int:
            scratch.append(torch.empty(size, dtype=torch.uint8, device=device))
            return scratch[-1].data_ptr()

        with self._on(device):
            kernel(self.kernels.Queue(self._stream(device), allocate), *arguments)

    # ---- Sweeps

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

    # ---- The loss

    def _strided(self, tensor: Tensor) -> Any:
        image, *per_class, pixel = tensor.stride()
        return self.kernels.Strided(
            tensor.data_ptr(), self._types[tensor.dtype], image, sum(per_class), pixel
        )

    def _loss(self, input: Tensor, target: Tensor, terms: LossTerms) -> Any:
        return self.kernels.Loss(
            *(self._strided(input), self._strided(target), *input.shape, target.ndim == 2),
            getattr(self.kernels.Activation, terms.activation),
            *(terms.alpha, terms.beta, terms.modified, terms.per_image),
            *(terms.ignore_index is not None, terms.ignore_index or 0),
        )

    def tversky_sums(self, input: Tensor, target: Tensor, terms: LossTerms) -> Tensor:
        sums = empty_sums(input, terms.per_image)
        arguments = self.card(input.device), self._loss(input, target, terms), sums.data_ptr()
        self._launch(self.kernels.tversky_sums, input.device, *arguments)
        return sums

    def tversky_algebra(self, sums: Any, weights: Any, gamma: float, smooth: float) -> Tensor:
        sums = _tensor(sums)
        images, classes, _ = sums.shape
        if isinstance(weights, float):
            weighting = weights, 0, 0
        else:
            weights = _tensor(weights).expand(classes)
            weighting = 0.0, weights.data_ptr(), weights.stride(0)
        algebra = self.kernels.Algebra(self._strided(sums), images, classes, gamma, smooth, *weighting)
        loss = sums.new_empty(())
        self._launch(
            self.kernels.tversky_algebra, sums.device, self.card(sums.device), algebra, loss.data_ptr()
        )
        return loss

    def tversky_gradient(self, input: Tensor, target: Tensor, grad_sums: Tensor, terms: LossTerms) -> Tensor:
        grad = torch.empty_like(input)
        arguments = self.card(input.device), self._loss(input, target, terms), grad_sums.data_ptr()
        self._launch(self.kernels.tversky_gradient, input.device, *arguments, self._strided(grad))
        return grad


BACKEND = Cuda(import_module("btrkernels._cuda")) if find_spec("btrkernels._cuda") else NOT_BUILT

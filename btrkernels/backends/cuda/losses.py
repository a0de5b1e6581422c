"""The losses on the CUDA kernels: two launches forward and one backward."""

from collections.abc import Callable

import torch
from torch import Tensor

from ...loss_options import LossOptions
from ..loss_contract import SLOPES, SUMS, empty_per_class
from ..native_loss import described
from .runtime import Runtime


class CudaLosses(Runtime):
    def _enqueue(self, kernel: Callable[..., None], device: torch.device, *arguments: object) -> None:
        with self._on(device):
            kernel(self.card(device), self._stream(device), *arguments)

    def loss_kernel(self, input: Tensor, target: Tensor, options: LossOptions) -> str:
        """Which family of kernels serves this call: "packed", "strided" or "upsampled"."""
        return self.kernels.loss_kernel(described(input), described(target), options)

    def tversky_sums(self, input: Tensor, target: Tensor, options: LossOptions) -> Tensor:
        sums = empty_per_class(input, options, SUMS)
        self._enqueue(
            self.kernels.loss_sums, input.device, described(input), described(target), options, sums
        )
        return sums

    def loss_of_sums(
        self, sums: Tensor, class_weight: Tensor | None, class_map: bool, options: LossOptions
    ) -> tuple[Tensor, Tensor]:
        if options.reduction != "mean":
            return super().loss_of_sums(sums, class_weight, class_map, options)
        loss, slopes = sums.new_empty(()), sums.new_empty(*sums.shape[:2], SLOPES)
        weights = None if class_weight is None else described(class_weight)
        operands = described(sums), weights, class_map, options
        self._enqueue(self.kernels.loss_of_sums, sums.device, *operands, loss.data_ptr(), slopes.data_ptr())
        return loss, slopes

    def tversky_loss(
        self, input: Tensor, target: Tensor, class_weight: Tensor | None, options: LossOptions
    ) -> tuple[Tensor, Tensor]:
        if options.reduction != "mean":
            return super().tversky_loss(input, target, class_weight, options)
        slopes = empty_per_class(input, options, SLOPES)
        loss = slopes.new_empty(())
        weights = None if class_weight is None else described(class_weight)
        operands = described(input), described(target), weights, options
        self._enqueue(self.kernels.loss, input.device, *operands, loss.data_ptr(), slopes)
        return loss, slopes

    def tversky_gradient(
        self, input: Tensor, target: Tensor, slopes: Tensor, upstream: Tensor, options: LossOptions
    ) -> Tensor:
        # Upsampled, each source pixel is added to several times, which 16 bits would round.
        grad = torch.zeros_like(input, dtype=torch.float32) if options.upsample else torch.empty_like(input)
        operands = described(input), described(target), options, slopes.data_ptr(), upstream.data_ptr()
        self._enqueue(self.kernels.loss_gradient, input.device, *operands, described(grad))
        return grad.to(input.dtype) if options.upsample else grad

"""The losses on the CUDA kernels."""

from typing import Any

import torch
from torch import Tensor

from ..loss_contract import LossTerms, empty_sums
from .runtime import Runtime


def _tensor(values: Any) -> Tensor:
    """In the emulator, whose tensors are on the CPU, the algebra's operands arrive as NumPy arrays."""
    return values if isinstance(values, Tensor) else torch.as_tensor(values, device="cpu")


class CudaLosses(Runtime):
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

"""The losses on the CPU."""

from typing import Any

import torch
from torch import Tensor

from ..base import Backend
from ..loss_contract import LossTerms, empty_sums
from .extension import _cpu

# In the order of the enums in csrc/cpu/loss_api.h.
_TYPE_NAMES = (
    "bool",
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
)
_TYPES = {getattr(torch, name): code for code, name in enumerate(_TYPE_NAMES)}
_ACTIVATIONS = {"none": 0, "sigmoid": 1, "softmax": 2}


def _planes(tensor: Tensor) -> tuple[int, ...]:
    strides = tensor.stride()
    return tensor.data_ptr(), _TYPES[tensor.dtype], strides[0], strides[1] * (tensor.ndim == 3), strides[-1]


def _loss(input: Tensor, target: Tensor, terms: LossTerms) -> Any:
    activation, *options = terms
    operands = _planes(input), _planes(target), target.ndim == 2
    return _cpu.Loss(*input.shape, *operands, _ACTIVATIONS[activation], *options, torch.get_num_threads())


class CpuLosses(Backend):
    instruction_set: str

    def tversky_sums(self, input: Tensor, target: Tensor, terms: LossTerms) -> Tensor:
        sums = empty_sums(input, terms.per_image)
        _cpu.loss_kernels(self.instruction_set).tversky_sums(_loss(input, target, terms), sums.data_ptr())
        return sums

    def tversky_gradient(self, input: Tensor, target: Tensor, grad_sums: Tensor, terms: LossTerms) -> Tensor:
        grad = torch.empty_like(input)
        _cpu.loss_kernels(self.instruction_set).tversky_gradient(
            _loss(input, target, terms), grad_sums.data_ptr(), _planes(grad)
        )
        return grad

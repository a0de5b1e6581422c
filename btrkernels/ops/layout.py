"""Changes of memory format around the sweeps, which run channels-last."""

from typing import Any

import torch
from torch import Tensor

from .. import backends
from ..checks import being_traced
from ..torch_internals import under_transform
from .library import is_plain_eager

_WORTH_A_KERNEL = 1 << 16  # elements


def _in_format(x: Tensor, last: bool) -> bool:
    return x.is_contiguous(memory_format=torch.channels_last) if last else x.is_contiguous()


def _has_kernel(dtype: torch.dtype) -> bool:
    kernels: Any = backends.load("cpu")
    return not isinstance(kernels, str) and kernels.takes(dtype)


class _Transpose(torch.autograd.Function):
    """The gradient goes back in the input's format, which the layer before computes fastest in."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, last: bool) -> Tensor:
        ctx.last = last
        kernels: Any = backends.load("cpu")
        return kernels.transpose(x, last)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _convert(grad, not ctx.last), None


def _convert(x: Tensor, last: bool) -> Tensor:
    if not (being_traced() or under_transform()) and _in_format(x, last):
        return x
    if (
        x.is_cpu
        and is_plain_eager(x)
        and x.numel() >= _WORTH_A_KERNEL
        and _in_format(x, not last)
        and _has_kernel(x.dtype)
    ):
        return _Transpose.apply(x, last)
    return x.contiguous(memory_format=torch.channels_last if last else torch.contiguous_format)


def channels_last(x: Tensor) -> Tensor:
    return _convert(x, last=True)


def laid_out_as(y: Tensor, x: Tensor) -> Tensor:
    """Channels-last `y` in the format that the caller gave `x`, so that their `.view` keeps working."""
    return y if x.stride(1) == 1 else _convert(y, last=False)

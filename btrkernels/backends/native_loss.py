"""How the C++ and the CUDA losses are told of a tensor."""

import torch
from torch import Tensor

from ..loss_checks import LABEL_TYPES, rounding_slack

# The order of `Element` in csrc/common/loss_problem.h.
_ELEMENTS: dict[torch.dtype, tuple[int, float]] = {
    dtype: (code, rounding_slack(dtype)) for code, dtype in enumerate(LABEL_TYPES)
}


def described(tensor: Tensor) -> tuple[object, ...]:
    """Its address, type, rounding slack, shape and strides."""
    return tensor.data_ptr(), *_ELEMENTS[tensor.dtype], tensor.shape, tensor.stride()

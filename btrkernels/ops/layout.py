"""Changes of memory format around the sweeps, which run channels-last."""

import torch
from torch import Tensor


def channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def laid_out_as(y: Tensor, x: Tensor) -> Tensor:
    """Channels-last `y` in the format that the caller gave `x`, so that their `.view` keeps working."""
    return y if x.stride(1) == 1 else y.contiguous()

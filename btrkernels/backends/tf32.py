"""Whether float32 sweeps may multiply in TF32. They follow torch's flag for convolutions."""

import torch
from torch import Tensor

from .base import Workload


def tf32_allowed() -> bool:
    if hasattr(torch.backends.cudnn, "conv"):  # from torch 2.9, where reading the older flag can raise
        return torch.backends.cudnn.conv.fp32_precision == "tf32"
    return torch.backends.cudnn.allow_tf32


def uses_tf32(x: Tensor | Workload) -> bool:
    """Whether the products of a sweep's operand, or of a workload, may round their factors to TF32."""
    if isinstance(x, Workload) and x.op != "sweep":
        return False
    return x.dtype == torch.float32 and x.device.type != "cpu" and tf32_allowed()

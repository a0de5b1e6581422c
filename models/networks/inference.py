"""What scoring and segmenting both need of a network. Needs only the base install."""

import torch
from torch import Tensor


def predicted_classes(logits: Tensor) -> Tensor:
    """(N, H, W) class numbers. A single output is the logit of class 1."""
    return (logits[:, 0] > 0).long() if logits.shape[1] == 1 else logits.max(dim=1).indices


def native_half_type(device: torch.device) -> torch.dtype | None:
    """The 16-bit type that the device has instructions for, if any."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else None

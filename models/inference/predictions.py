"""Running a network, and reading its logits."""

import torch
from torch import Tensor, nn


def predicted_classes(logits: Tensor) -> Tensor:
    """(N, H, W) class numbers. A single output is the logit of class 1."""
    return (logits[:, 0] > 0).long() if logits.shape[1] == 1 else logits.max(dim=1).indices


def native_half_type(device: torch.device) -> torch.dtype | None:
    """The 16-bit type that the device has instructions for, if any."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else None


def memory_format_of(network: nn.Module) -> torch.memory_format:
    """Channels-last for a network that was converted to it. Others may `view` their activations."""
    converted = any(
        weight.ndim == 4
        and not weight.is_contiguous()
        and weight.is_contiguous(memory_format=torch.channels_last)
        for weight in network.parameters()
    )
    return torch.channels_last if converted else torch.contiguous_format


def check_finite(finite: Tensor | bool) -> None:
    if not finite:
        raise FloatingPointError(
            "the network's logits are not finite. If its sweeps were trained on smaller images without a "
            "bound, train it again with network.sweep_gain below 1"
        )

"""Whether float32 sweeps may multiply in TF32. They follow torch's flag for convolutions."""

import torch


def tf32_allowed() -> bool:
    if hasattr(torch.backends.cudnn, "conv"):  # from torch 2.9, where reading the older flag can raise
        return torch.backends.cudnn.conv.fp32_precision == "tf32"
    return torch.backends.cudnn.allow_tf32

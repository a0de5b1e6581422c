"""Layers and padding that DeepLabv3+, SegNeXt and ViT-Adapter share."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def conv_block(
    in_channels: int, out_channels: int, size: int = 1, rate: int = 1, stride: int = 1
) -> nn.Sequential:
    conv = nn.Conv2d(in_channels, out_channels, size, stride, rate * (size // 2), rate, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


def classifier(channels: int, classes: int, prior: float | None, pixels: int = 1) -> nn.Conv2d:
    """A 1×1 convolution to each class's logits for `pixels` pixels.

    With `prior`, each class but the background starts at about that probability (Lin et al., 2017).
    """
    if prior is not None and not 0 < prior < 1:
        raise ValueError(f"prior must lie between 0 and 1, not {prior}")
    conv = nn.Conv2d(channels, classes * pixels, 1)
    if prior is not None:
        with torch.no_grad():
            bias = conv.get_parameter("bias").view(classes, pixels)
            bias.fill_(math.log(prior / (1 - prior)))
            if classes > 1:
                bias[0] = 0
    return conv


def padding_to_cells(height: int, width: int, stride: int) -> tuple[int, int, int, int]:
    """As `F.pad` takes it. Whole cells keep upsampled logits in line with the pixels at any size."""
    return 0, _padding(width, stride), 0, _padding(height, stride)


def _padding(side: int, stride: int) -> int:
    """At least two cells, or batch norm would fail on a single small image."""
    cells = (side + stride - 1) // stride
    return (cells + 1 // cells) * stride - side  # not `max`, whose choice a trace would keep


def resize(x: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(x, like.shape[-2:], mode="bilinear")


def check_width(width: int, multiple: int = 1) -> None:
    if width < 1 or width % multiple:
        wanted = "at least 1" if multiple == 1 else f"a positive multiple of {multiple}"
        raise ValueError(f"width must be {wanted}, not {width}")

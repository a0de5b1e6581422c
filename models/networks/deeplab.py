"""DeepLabv3+ (Chen et al., 2018), with sweeps between the backbone and ASPP (Shin, Kim and Ko, 2023)."""

from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .context import SWEEP_GAIN, check_gain, context_layer, refuse_unbounded

STRIDE = 16
WIDTH = 256
DETAIL_WIDTH = 48
ATROUS_RATES = (6, 12, 18)


class DeepLabV3Plus(nn.Module):
    """Maps (N, in_channels, H, W) images of any size to (N, classes, H, W) logits.

    Args:
        backbone: a timm model that can run at stride 16, such as any ResNet.
        context: None, "sc", "esc" or "msc".
        context_channels: the sweeps' width, reached by 1×1 projections. None is the backbone's full width.
        pretrained: download the backbone's ImageNet weights.
        sweep_gain: the sweeps' `max_gain`. None is the paper's formula, which can blow up on a large image.
    """

    def __init__(
        self,
        in_channels: int = 1,
        classes: int = 1,
        *,
        backbone: str = "resnet101",
        context: str | None = "msc",
        context_channels: int | None = 128,
        pretrained: bool = False,
        sweep_gain: float | None = SWEEP_GAIN,
    ) -> None:
        super().__init__()
        check_gain(sweep_gain)
        self.backbone, strides, channels = _backbone(backbone, in_channels, pretrained)
        self.detail_stage = strides.index(4)
        self.context = _context(context, channels[-1], context_channels, sweep_gain)
        self.aspp = ASPP(channels[-1])
        self.detail = _conv_block(channels[self.detail_stage], DETAIL_WIDTH)
        self.head = nn.Sequential(_conv_block(WIDTH + DETAIL_WIDTH, WIDTH, 3), nn.Conv2d(WIDTH, classes, 1))
        self.register_load_state_dict_pre_hook(refuse_unbounded)

    def forward(self, images: Tensor, upsample: bool = True) -> Tensor:
        """Without `upsample`, the logits at stride 4, for a loss that upsamples them itself.

        They cover the image as it is padded, so pad the labels by `padding` too, with an ignored value.
        """
        height, width = images.shape[-2:]
        # Whole cells keep the upsampled logits in line with the pixels, whatever the image's size.
        images = F.pad(images, self.padding(height, width))
        stages = self.backbone(images)
        detail = self.detail(stages[self.detail_stage])
        coarse = _resize(self.aspp(self.context(stages[-1])), detail)
        logits = self.head(torch.cat([coarse, detail], dim=1))
        return _resize(logits, images)[..., :height, :width] if upsample else logits

    @staticmethod
    def padding(height: int, width: int) -> tuple[int, int, int, int]:
        """As `F.pad` takes it."""
        return 0, _padding(width), 0, _padding(height)


class ASPP(nn.Module):
    """Atrous spatial pyramid pooling."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        atrous = [_atrous_block(channels, rate) for rate in ATROUS_RATES]
        self.branches = nn.ModuleList([_conv_block(channels, WIDTH), *atrous])
        # No batch norm here: a batch of one would give it a single value per channel.
        self.pooled = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(channels, WIDTH, 1), nn.ReLU())
        self.merge = _conv_block(WIDTH * (len(self.branches) + 1), WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        maps = [branch(x) for branch in self.branches]
        # Spread out in the others' memory format. Given a mere expansion, `cat` would transpose them all.
        maps.append(torch.zeros_like(maps[0]) + self.pooled(x))
        return self.merge(torch.cat(maps, dim=1))


def _backbone(name: str, in_channels: int, pretrained: bool) -> tuple[nn.Module, list[int], list[int]]:
    """A network that returns each stage's map, with those maps' strides and channels."""
    if not timm.is_model(name):
        raise ValueError(f"backbone must name a timm model, not {name!r}")
    try:
        backbone: Any = timm.create_model(
            name, pretrained=pretrained, in_chans=in_channels, features_only=True, output_stride=STRIDE
        )
    except (TypeError, AssertionError, RuntimeError) as error:  # each family refuses in its own way
        raise ValueError(f"timm cannot build backbone {name!r} at stride {STRIDE}: {error!r}") from error
    strides = backbone.feature_info.reduction()
    if 4 not in strides or strides[-1] != STRIDE:
        raise ValueError(f"backbone {name!r} has strides {strides}, but needs 4 and must end with {STRIDE}")
    return backbone, strides, backbone.feature_info.channels()


def _padding(side: int) -> int:
    """Up to whole cells, and at least two, or batch norm would fail on a single small image."""
    cells = (side + STRIDE - 1) // STRIDE
    return (cells + 1 // cells) * STRIDE - side  # not `max`, whose choice a trace would keep


def _context(context: str | None, channels: int, width: int | None, gain: float | None) -> nn.Module:
    if context is None:
        return nn.Identity()
    if width is None:
        return context_layer(context, channels, gain)
    return nn.Sequential(
        _conv_block(channels, width), context_layer(context, width, gain), _conv_block(width, channels)
    )


def _atrous_block(channels: int, rate: int) -> nn.Sequential:
    block = _conv_block(channels, WIDTH, 3, rate)
    # The outer taps start at zero. On a small crop they read only padding and never learn, so random ones
    # would add noise as soon as the trained network met a larger image.
    with torch.no_grad():
        block.get_parameter("0.weight").mul_(F.pad(torch.ones(1, 1), (1, 1, 1, 1)))
    return block


def _conv_block(in_channels: int, out_channels: int, size: int = 1, rate: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(in_channels, out_channels, size, padding=rate * (size // 2), dilation=rate, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


def _resize(x: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(x, like.shape[-2:], mode="bilinear")

"""DeepLabv3+ (Chen et al., 2018), with sweeps between the backbone and ASPP (Shin, Kim and Ko, 2023)."""

from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .context import SWEEP_GAIN, check_gain, context_layer, refuse_unbounded
from .parts import check_width, classifier, conv_block, padding_to_cells, resize
from .track_fit import TrackFit

STRIDE = 16
DETAIL_STRIDE = 4
DETAIL_WIDTH = 48
ATROUS_RATES = (6, 12, 18)
HEADS = ("bilinear", "subpixel", "track-fit")


class DeepLabV3Plus(nn.Module):
    """Maps (N, in_channels, H, W) images of any size to (N, classes, H, W) logits.

    Args:
        backbone: a timm model that can run at stride 16, such as any ResNet.
        context: None, "sc", "esc" or "msc".
        context_channels: the sweeps' width, reached by 1×1 projections. None is the backbone's full width.
        pretrained: download the backbone's ImageNet weights.
        sweep_gain: the sweeps' `max_gain`. None is the paper's formula, which can blow up on a large image.
        head: "bilinear" upsamples logits from stride 4, as published. "subpixel" predicts each pixel's own.
            "track-fit" adds a `TrackFit` to that, for one class of thin tracks that run down the image.
        aspp: False puts a 1×1 convolution in its place.
        width: the channels of ASPP and the decoder.
        prior: the probability at which each class but the background starts. None is about even odds.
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
        head: str = "bilinear",
        aspp: bool = True,
        width: int = 256,
        prior: float | None = None,
    ) -> None:
        super().__init__()
        check_gain(sweep_gain)
        check_width(width)
        self.backbone, strides, channels = _backbone(backbone, in_channels, pretrained)
        self.detail_stage = strides.index(DETAIL_STRIDE)
        self.context = _context(context, channels[-1], context_channels, sweep_gain)
        self.aspp = ASPP(channels[-1], width) if aspp else conv_block(channels[-1], width)
        self.detail = conv_block(channels[self.detail_stage], DETAIL_WIDTH)
        self.head = _head(head, width, classes, prior)
        self.track_fit = TrackFit(in_channels) if head == "track-fit" else None
        self.full_size_head = head != "bilinear"
        self.register_load_state_dict_pre_hook(refuse_unbounded)

    def forward(self, images: Tensor, upsample: bool = True) -> Tensor:
        """Without `upsample`, the head's own logits, for a loss that upsamples them itself.

        They cover the image as it is padded, so pad the labels by `padding` too, with an ignored value.
        """
        height, width = images.shape[-2:]
        images = F.pad(images, self.padding(height, width))
        stages = self.backbone(images)
        detail = self.detail(stages[self.detail_stage])
        coarse = resize(self.aspp(self.context(stages[-1])), detail)
        logits = self.head(torch.cat([coarse, detail], dim=1))
        if self.track_fit is not None:
            logits = self.track_fit(logits, images)
        if not upsample:
            return logits
        return (logits if self.full_size_head else resize(logits, images))[..., :height, :width]

    @staticmethod
    def padding(height: int, width: int) -> tuple[int, int, int, int]:
        """As `F.pad` takes it."""
        return padding_to_cells(height, width, STRIDE)


class ASPP(nn.Module):
    """Atrous spatial pyramid pooling."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        atrous = [_atrous_block(channels, width, rate) for rate in ATROUS_RATES]
        self.branches = nn.ModuleList([conv_block(channels, width), *atrous])
        # No batch norm here: a batch of one would give it a single value per channel.
        self.pooled = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(channels, width, 1), nn.ReLU())
        self.merge = conv_block(width * (len(self.branches) + 1), width)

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
    if DETAIL_STRIDE not in strides or strides[-1] != STRIDE:
        raise ValueError(f"backbone {name!r} has strides {strides}, but needs 4 and must end with {STRIDE}")
    return backbone, strides, backbone.feature_info.channels()


def _head(head: str, width: int, classes: int, prior: float | None) -> nn.Sequential:
    if head not in HEADS:
        raise ValueError(f"head must be one of {', '.join(HEADS)}, not {head!r}")
    if head == "track-fit" and classes != 1:
        raise ValueError(f"the track-fit head has one output, not {classes}: use the subpixel head")
    decoder = conv_block(width + DETAIL_WIDTH, width, 3)
    if head == "bilinear":
        return nn.Sequential(decoder, classifier(width, classes, prior))
    # Shi et al. (2016): a channel for each pixel of the 4×4 cell.
    return nn.Sequential(
        decoder, classifier(width, classes, prior, DETAIL_STRIDE**2), nn.PixelShuffle(DETAIL_STRIDE)
    )


def _context(context: str | None, channels: int, width: int | None, gain: float | None) -> nn.Module:
    if context is None:
        return nn.Identity()
    if width is None:
        return context_layer(context, channels, gain)
    return nn.Sequential(
        conv_block(channels, width), context_layer(context, width, gain), conv_block(width, channels)
    )


def _atrous_block(channels: int, width: int, rate: int) -> nn.Sequential:
    block = conv_block(channels, width, 3, rate)
    # The outer taps start at zero. On a small crop they read only padding and never learn, so random ones
    # would add noise as soon as the trained network met a larger image.
    with torch.no_grad():
        block.get_parameter("0.weight").mul_(F.pad(torch.ones(1, 1), (1, 1, 1, 1)))
    return block

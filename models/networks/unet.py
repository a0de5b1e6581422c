"""U-Net: the seabed paper's, or a light decoder on one of timm's encoders."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .context import SWEEP_GAIN, check_gain, context_layer, refuse_unbounded
from .migrations import fold_spectral_norm

IMAGENET_MEAN, IMAGENET_DEVIATION = 0.45, 0.225  # of brightness from 0 to 1
_MIRRORS = ((), (-1,), (-2,), (-2, -1))


class UNet(nn.Module):
    """Logits of the input's size, for any size.

    Args:
        depth: how many times the map is halved.
        width: channels at full resolution. They double at each halving.
        encoder: a timm model, such as "resnet18", in place of the paper's encoder. It has batch norm.
        pretrained: download that encoder's ImageNet weights.
        average_flips: in evaluation mode, average the logits of the image's four mirror images.
        context: "sc", "esc" or "msc" adds those sweeps at the bottleneck.
        batch_norm: normalize after each convolution. The original has none; it shortens training.
        sweep_gain: the sweeps' `max_gain`. Without one, sweeps that were trained on small crops can blow up
            on larger images.
    """

    def __init__(
        self,
        in_channels: int = 1,
        classes: int = 3,
        *,
        depth: int = 3,
        width: int = 64,
        encoder: str | None = None,
        pretrained: bool = False,
        average_flips: bool = False,
        context: str | None = None,
        batch_norm: bool = False,
        sweep_gain: float | None = SWEEP_GAIN,
    ) -> None:
        super().__init__()
        for name, value in {
            "in_channels": in_channels,
            "classes": classes,
            "depth": depth,
            "width": width,
        }.items():
            if value < 1:
                raise ValueError(f"{name} must be at least 1, not {value}")
        check_gain(sweep_gain)
        self.sweep_gain = sweep_gain
        self.stride, self.average_flips = 2**depth, average_flips
        self.timm_encoder = encoder is not None
        self.encoder: Any
        self.decoder: Any
        if encoder is not None:
            from .encoders import timm_encoder  # the paper's network needs only the base install

            self.encoder, strides, widths = timm_encoder(encoder, in_channels, self.stride, pretrained)
            self.decoder = LightDecoder(strides, widths, width, classes)
        elif pretrained:
            raise ValueError("pretrained needs an encoder, such as 'resnet18'")
        else:
            widths = [width * 2**level for level in range(depth + 1)]
            self.encoder = nn.ModuleList(
                _block(before, after, batch_norm)
                for before, after in zip([in_channels, *widths[:-1]], widths, strict=True)
            )
            self.upsample = nn.ModuleList(nn.ConvTranspose2d(2 * c, c, 2, stride=2) for c in widths[-2::-1])
            self.decoder = nn.ModuleList(_block(2 * c, c, batch_norm) for c in widths[-2::-1])
            self.head = nn.Conv2d(width, classes, 1)
        # Made last, so that one seed gives the same convolutions with and without sweeps.
        self.context = nn.Identity() if context is None else context_layer(context, widths[-1], sweep_gain)
        self.register_load_state_dict_pre_hook(_migrate)
        self.register_load_state_dict_pre_hook(refuse_unbounded)

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[-2:]
        padding = (0, -width % self.stride, 0, -height % self.stride)
        images = F.pad(images, padding, "replicate")
        logits_of = self._timm_logits if self.timm_encoder else self._paper_logits
        averaged = self.average_flips and not self.training
        logits = mean_over_flips(logits_of, images) if averaged else logits_of(images)
        return logits[..., :height, :width]

    def _timm_logits(self, images: Tensor) -> Tensor:
        *skips, x = self.encoder((images - IMAGENET_MEAN) / IMAGENET_DEVIATION)
        return self.decoder([*skips, self.context(x)])

    def _paper_logits(self, images: Tensor) -> Tensor:
        x = self.encoder[0](images)
        skips = []
        for block in self.encoder[1:]:
            skips.append(x)
            x = block(F.max_pool2d(x, 2))
        x = self.context(x)
        for upsample, block in zip(self.upsample, self.decoder, strict=True):
            x = block(torch.cat([skips.pop(), upsample(x)], dim=1))
        return self.head(x)


class LightDecoder(nn.Module):
    """Logits from an encoder's maps, finest first, for a fraction of the encoder's cost.

    Skips are narrowed and added, as in FPN (Lin et al., 2017), and a sub-pixel head (Shi et al., 2016)
    predicts each pixel from the finest map, so nothing is convolved at full resolution.
    """

    def __init__(self, strides: list[int], channels: list[int], width: int, classes: int) -> None:
        super().__init__()
        widths = [width * min(stride, 4) for stride in strides]
        finer = [widths[0], *widths[:-1]]
        self.skips = nn.ModuleList(_normalized(*pair, 1) for pair in zip(channels, widths, strict=True))
        self.blocks = nn.ModuleList(_normalized(*pair, 3) for pair in zip(widths, finer, strict=True))
        head = nn.Conv2d(widths[0], classes * strides[0] ** 2, 3, padding=1)
        with torch.no_grad():
            # Begin by finding targets rare, as RetinaNet does. Of several outputs, 0 is the background.
            head.get_parameter("bias").view(classes, -1)[int(classes > 1) :] = -3.0
        self.head = nn.Sequential(head, nn.PixelShuffle(strides[0]))

    def forward(self, maps: list[Tensor]) -> Tensor:
        x = None
        for encoded, skip, block in reversed([*zip(maps, self.skips, self.blocks, strict=True)]):
            merged = skip(encoded) if x is None else skip(encoded) + F.interpolate(x, scale_factor=2.0)
            x = block(merged)
        return self.head(x)


def mean_over_flips(logits_of: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    return torch.stack([logits_of(images.flip(axes)).flip(axes) for axes in _MIRRORS]).mean(0)


def _normalized(in_channels: int, channels: int, size: int) -> nn.Sequential:
    conv = nn.Conv2d(in_channels, channels, size, padding=size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(channels), nn.ReLU(inplace=True))


def _migrate(network: UNet, weights: dict[str, Tensor], prefix: str, *_: object) -> None:
    if network.sweep_gain is not None:
        fold_spectral_norm(weights, network.sweep_gain, prefix)


def _block(in_channels: int, channels: int, batch_norm: bool) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before in (in_channels, channels):
        conv = nn.Conv2d(before, channels, 3, padding=1, bias=not batch_norm)
        nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
        if conv.bias is not None:
            nn.init.zeros_(conv.bias)
        layers += [conv, *([nn.BatchNorm2d(channels)] if batch_norm else []), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)

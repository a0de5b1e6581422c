"""U-Net, as the seabed paper uses it."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .context import SWEEP_GAIN, check_gain, context_layer, refuse_unbounded
from .migrations import fold_spectral_norm


class UNet(nn.Module):
    """Logits of the input's size, for any size.

    Args:
        depth: how many times the map is halved.
        width: channels at full resolution. They double at each halving.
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
        self.stride = 2**depth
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
        x = self.encoder[0](F.pad(images, padding, "replicate"))
        skips = []
        for block in self.encoder[1:]:
            skips.append(x)
            x = block(F.max_pool2d(x, 2))
        x = self.context(x)
        for upsample, block in zip(self.upsample, self.decoder, strict=True):
            x = block(torch.cat([skips.pop(), upsample(x)], dim=1))
        return self.head(x)[..., :height, :width]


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

"""U-Net, as the seabed paper uses it."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm
from torch.nn.utils.parametrize import register_parametrization

import btrkernels

from .context import context_layer


class UNet(nn.Module):
    """Logits of the input's size, for any size.

    Args:
        depth: how many times the map is halved.
        width: channels at full resolution. They double at each halving.
        context: "sc", "esc" or "msc" adds those sweeps at the bottleneck.
        batch_norm: normalize after each convolution. The original has none; it shortens training.
        sweep_gain: a bound, below 1, on what a sweep passes from one slice to the next. Without one, sweeps
            that were trained on small crops can blow up on larger images.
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
        sweep_gain: float | None = None,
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
        if sweep_gain is not None and not 0 < sweep_gain < 1:
            raise ValueError(f"sweep_gain must lie between 0 and 1, not {sweep_gain}")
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
        self.context = nn.Identity() if context is None else context_layer(context, widths[-1])
        if sweep_gain is not None:
            _bound_sweeps(self.context, sweep_gain)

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


class _Scale(nn.Module):
    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, weight: Tensor) -> Tensor:
        return weight * self.factor


def _bound_sweeps(layer: nn.Module, gain: float) -> None:
    """A convolution's norm is at most sqrt(taps) times that of its weights as a (C, C·taps) matrix."""
    for sweep in [module for module in layer.modules() if isinstance(module, btrkernels.Sweep)]:
        spectral_norm(sweep)
        register_parametrization(sweep, "weight", _Scale(gain / sweep.weight.shape[-1] ** 0.5))


def _block(in_channels: int, channels: int, batch_norm: bool) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before in (in_channels, channels):
        conv = nn.Conv2d(before, channels, 3, padding=1, bias=not batch_norm)
        nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
        if conv.bias is not None:
            nn.init.zeros_(conv.bias)
        layers += [conv, *([nn.BatchNorm2d(channels)] if batch_norm else []), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)

"""SegNeXt-T (Guo et al., 2022, arXiv:2209.08575): the MSCAN encoder and a Hamburger decoder."""

import math

import torch
from timm.layers import DropPath, LayerNorm2d
from torch import Tensor, nn
from torch.nn import functional as F

from .parts import check_width, classifier, padding_to_cells, resize

STRIDE = 32
CHANNELS = (32, 64, 160, 256)  # of the stages, at strides 4 to 32
DEPTHS = (3, 3, 5, 2)
EXPANSIONS = (8, 8, 4, 4)
STRIP_LENGTHS = (7, 11, 21)
DROP_PATH = 0.1  # in the last block; it rises from 0 in the first
RANK = 16
NMF_STEPS = 6
NORM_GROUPS = 32


class SegNeXt(nn.Module):
    """Maps (N, in_channels, H, W) images of any size to (N, classes, H, W) logits, upsampled from stride 8.

    Args:
        width: the decoder's channels.
        prior: the probability at which each class but the background starts. None is about even odds.
    """

    def __init__(
        self, in_channels: int = 1, classes: int = 1, *, width: int = 256, prior: float | None = None
    ) -> None:
        super().__init__()
        check_width(width, NORM_GROUPS)
        self.encoder = MSCAN(in_channels)
        self.decoder = nn.Sequential(
            _projection(sum(CHANNELS[1:]), width),
            nn.ReLU(),
            Hamburger(width),
            _projection(width, width),
            nn.ReLU(),
            nn.Dropout2d(0.1),
            classifier(width, classes, prior),
        )

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[-2:]
        images = F.pad(images, padding_to_cells(height, width, STRIDE))
        _, finest, *coarser = self.encoder(images)
        features = torch.cat([finest, *(resize(each, finest) for each in coarser)], dim=1)
        return resize(self.decoder(features), images)[..., :height, :width]


class MSCAN(nn.Module):
    """The multi-scale convolutional attention network. Returns each stage's map."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        drop_rates = (DROP_PATH * block / (sum(DEPTHS) - 1) for block in range(sum(DEPTHS)))
        half = CHANNELS[0] // 2
        entries = [
            nn.Sequential(_halving(in_channels, half), nn.GELU(), _halving(half, CHANNELS[0])),
            *map(_halving, CHANNELS, CHANNELS[1:]),
        ]
        self.stages = nn.ModuleList()
        for entry, channels, depth, expansion in zip(entries, CHANNELS, DEPTHS, EXPANSIONS, strict=True):
            blocks = [Block(channels, expansion, next(drop_rates)) for _ in range(depth)]
            self.stages.append(nn.Sequential(entry, *blocks, LayerNorm2d(channels)))
        for conv in self.modules():
            if isinstance(conv, nn.Conv2d):  # He initialisation by each group's fan-out
                fan_out = math.prod(conv.kernel_size) * conv.out_channels // conv.groups
                nn.init.normal_(conv.weight, std=math.sqrt(2 / fan_out))
                nn.init.zeros_(conv.get_parameter("bias"))

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = []
        for stage in self.stages:
            maps.append(x := stage(x))
        return maps


class Block(nn.Module):
    """A transformer's block, with convolutional attention in place of self-attention."""

    def __init__(self, channels: int, expansion: int, drop_rate: float) -> None:
        super().__init__()
        hidden = channels * expansion
        self.norm = nn.BatchNorm2d(channels)
        self.attention = nn.Sequential(
            nn.Conv2d(channels, channels, 1), nn.GELU(), MSCA(channels), nn.Conv2d(channels, channels, 1)
        )
        self.feed_forward = nn.Sequential(
            nn.BatchNorm2d(channels),
            nn.Conv2d(channels, hidden, 1),
            _depthwise(hidden, 3, 3),
            nn.GELU(),
            nn.Conv2d(hidden, channels, 1),
        )
        self.attention_scale = nn.Parameter(torch.full((channels,), 0.01))
        self.feed_forward_scale = nn.Parameter(torch.full((channels,), 0.01))
        self.drop = DropPath(drop_rate)

    def forward(self, x: Tensor) -> Tensor:
        normed = self.norm(x)
        x = x + self.drop((normed + self.attention(normed)) * self.attention_scale[:, None, None])
        return x + self.drop(self.feed_forward(x) * self.feed_forward_scale[:, None, None])


class MSCA(nn.Module):
    """x · conv1×1(local + Σ strips(local)), where local = conv5×5(x) and a strip is 1×k, then k×1."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.local = _depthwise(channels, 5, 5)
        self.strips = nn.ModuleList(
            nn.Sequential(_depthwise(channels, 1, length), _depthwise(channels, length, 1))
            for length in STRIP_LENGTHS
        )
        self.mix = nn.Conv2d(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        local = self.local(x)
        return x * self.mix(sum((strip(local) for strip in self.strips), local))


class Hamburger(nn.Module):
    """Global context as a low-rank reconstruction of the map (Geng et al., 2021)."""

    bases: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.lower = nn.Conv2d(channels, channels, 1)
        self.upper = _projection(channels, channels)
        # Training starts each factorisation at random. Evaluation starts here, so that it repeats.
        self.register_buffer("bases", torch.rand(channels, RANK))

    def forward(self, x: Tensor) -> Tensor:
        pixels = F.relu(self.lower(x)).flatten(2).to(self.bases.dtype)
        bases = self.bases.expand(x.shape[0], -1, -1)
        with torch.autocast(x.device.type, enabled=False):  # sums over all pixels overflow float16
            low_rank = reconstructed(pixels, torch.rand_like(bases) if self.training else bases, NMF_STEPS)
        return F.relu(x + self.upper(low_rank.view(x.shape)))


def reconstructed(x: Tensor, bases: Tensor, steps: int) -> Tensor:
    """bases @ codes ≈ x, (N, C, pixels), by Lee and Seung's multiplicative updates of non-negative factors.

    Only the last update carries a gradient, which is the Hamburger paper's one-step gradient.
    """

    def updated(factor: Tensor, other: Tensor, product: Tensor) -> Tensor:
        return factor * (other.mT @ product) / (other.mT @ other @ factor + 1e-6)

    with torch.no_grad():
        bases = F.normalize(bases, dim=1)
        codes = (bases.mT @ x).softmax(dim=1)
        for _ in range(steps):
            codes = updated(codes, bases, x)
            bases = updated(bases.mT, codes.mT, x.mT).mT
    return bases @ updated(codes, bases, x)


def _halving(in_channels: int, out_channels: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(in_channels, out_channels, 3, 2, 1), nn.BatchNorm2d(out_channels))


def _depthwise(channels: int, rows: int, columns: int) -> nn.Conv2d:
    return nn.Conv2d(channels, channels, (rows, columns), padding=(rows // 2, columns // 2), groups=channels)


def _projection(in_channels: int, out_channels: int) -> nn.Sequential:
    conv = nn.Conv2d(in_channels, out_channels, 1, bias=False)
    return nn.Sequential(conv, nn.GroupNorm(NORM_GROUPS, out_channels))

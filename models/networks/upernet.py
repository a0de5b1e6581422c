"""UperNet's head (Xiao et al., 2018, arXiv:1807.10221): pyramid pooling on top of a feature pyramid."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .parts import classifier, conv_block, resize

LEVELS = 4
POOLED_SIZES = (1, 2, 3, 6)


class UperNet(nn.Module):
    """From four maps of `channels`, the finest first, to logits at the size of the finest."""

    def __init__(self, channels: int, width: int, classes: int, prior: float | None) -> None:
        super().__init__()
        self.pools = nn.ModuleList(_pooled(channels, width, size) for size in POOLED_SIZES)
        self.top = conv_block(channels + len(POOLED_SIZES) * width, width, 3)
        self.laterals = nn.ModuleList(conv_block(channels, width) for _ in range(LEVELS - 1))
        self.outputs = nn.ModuleList(conv_block(width, width, 3) for _ in range(LEVELS - 1))
        self.fuse = nn.Sequential(
            conv_block(LEVELS * width, width, 3), nn.Dropout2d(0.1), classifier(width, classes, prior)
        )

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        coarsest, *finer = reversed(maps)
        x = self.top(torch.cat([coarsest, *(resize(pool(coarsest), coarsest) for pool in self.pools)], dim=1))
        pyramid = [x]
        for level, lateral, output in zip(finer, self.laterals, self.outputs, strict=True):
            x = lateral(level) + resize(x, level)
            pyramid.append(output(x))
        return self.fuse(torch.cat([resize(level, maps[0]) for level in pyramid], dim=1))


def _pooled(channels: int, width: int, size: int) -> nn.Sequential:
    # No batch norm on a single cell: a batch of one would give it one value per channel.
    block = conv_block(channels, width) if size > 1 else [nn.Conv2d(channels, width, 1), nn.ReLU()]
    return nn.Sequential(nn.AdaptiveAvgPool2d(size), *block)

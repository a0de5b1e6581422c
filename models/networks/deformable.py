"""Multi-scale deformable attention (Zhu et al., 2021, arXiv:2010.04159), by `grid_sample`."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Shapes = Sequence[tuple[int, int]]


class DeformableAttention(nn.Module):
    """Each query and head mixes a few points of each source map, at learnt offsets from the query's place."""

    def __init__(self, channels: int, heads: int, levels: int, points: int) -> None:
        super().__init__()
        self.heads, self.levels, self.points = heads, levels, points
        self.offsets = nn.Linear(channels, heads * levels * points * 2)
        self.weights = nn.Linear(channels, heads * levels * points)
        self.values = nn.Linear(channels, channels)
        self.output = nn.Linear(channels, channels)
        for tensor in (self.offsets.weight, *self.weights.parameters(), self.values.bias, self.output.bias):
            nn.init.zeros_(tensor)
        for layer in (self.values, self.output):
            nn.init.xavier_uniform_(layer.weight)
        # Each head starts in a direction of its own, with its points 1, 2, ... cells away.
        angles = torch.arange(heads) * (2 * math.pi / heads)
        directions = F.normalize(torch.stack([angles.cos(), angles.sin()], 1), p=math.inf)
        with torch.no_grad():
            start = directions[:, None, None] * torch.arange(1, points + 1)[:, None]
            self.offsets.bias.view(heads, levels, points, 2).copy_(start)

    def forward(
        self, queries: Tensor, query_shapes: Shapes, sources: Tensor, source_shapes: Shapes
    ) -> Tensor:
        """Queries and sources are (N, tokens, C): maps of those shapes, flattened one after another."""
        offsets = self.offsets(queries).unflatten(2, (self.heads, self.levels, self.points, 2))
        weights = self.weights(queries).unflatten(2, (self.heads, -1)).softmax(3)
        # Heads join the batch: (N·heads, queries, levels, points, ...).
        offsets = offsets.transpose(1, 2).flatten(0, 1)
        weights = weights.transpose(1, 2).flatten(0, 1).unflatten(2, (self.levels, self.points))
        places = torch.cat([_centres(*shape, like=self.offsets.bias) for shape in query_shapes])

        mixed = []
        for level, values in enumerate(as_maps(self.values(sources), source_shapes)):
            rows, columns = values.shape[2:]
            grid = places[:, None] + offsets[:, :, level] * places.new_tensor([2 / columns, 2 / rows])
            by_head = values.unflatten(1, (self.heads, -1)).flatten(0, 1).to(grid.dtype)
            samples = F.grid_sample(by_head, grid, align_corners=False)  # (N·heads, C/heads, queries, points)
            mixed.append((samples * weights[:, None, :, level]).sum(3))
        return self.output(torch.stack(mixed).sum(0).unflatten(0, (-1, self.heads)).flatten(1, 2).mT)


def as_maps(tokens: Tensor, shapes: Shapes) -> list[Tensor]:
    parts = tokens.split([rows * columns for rows, columns in shapes], dim=1)
    return [part.unflatten(1, shape).permute(0, 3, 1, 2) for part, shape in zip(parts, shapes, strict=True)]


def as_tokens(maps: Sequence[Tensor]) -> Tensor:
    return torch.cat([each.flatten(2).mT for each in maps], dim=1)


def _centres(rows: int, columns: int, like: Tensor) -> Tensor:
    """Each cell's (x, y), where the map spans -1 to 1."""
    y, x = ((2 * torch.arange(n, dtype=like.dtype, device=like.device) + 1) / n - 1 for n in (rows, columns))
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=2).flatten(0, 1)

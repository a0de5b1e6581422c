"""ViT-Adapter-T (Chen et al., 2023, arXiv:2205.08534), with the UperNet head that it was published with."""

import torch
from timm.layers import DropPath, resample_abs_pos_embed
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional as F

from .deformable import DeformableAttention, Shapes, as_maps, as_tokens
from .parts import check_width, conv_block, padding_to_cells, resize
from .upernet import LEVELS, UperNet

STRIDE = 32
CHANNELS = 192
DEPTH = 12
HEADS = 3
DROP_PATH = 0.1
STEM_CHANNELS = 64
PRIOR_LEVELS = 3  # at strides 8, 16 and 32
EXTRACTORS = (1, 1, 1, 3)  # in each interaction
EXTRACTOR_HIDDEN = 48
DEFORMABLE_HEADS = 6
DEFORMABLE_POINTS = 4


class ViTAdapter(nn.Module):
    """Maps (N, in_channels, H, W) images of any size to (N, classes, H, W) logits, upsampled from stride 4.

    Args:
        width: the head's channels.
        prior: the probability at which each class but the background starts. None is about even odds.
    """

    def __init__(
        self, in_channels: int = 1, classes: int = 1, *, width: int = 512, prior: float | None = None
    ) -> None:
        super().__init__()
        check_width(width)
        self.vit = VisionTransformer(
            in_chans=in_channels,
            embed_dim=CHANNELS,
            depth=DEPTH,
            num_heads=HEADS,
            drop_path_rate=DROP_PATH,
            dynamic_img_size=True,
            class_token=False,
            num_classes=0,
            global_pool="",
        )
        self.vit.norm = nn.Identity()  # each output map has its own
        self.spatial_prior = SpatialPrior(in_channels)
        self.interactions = nn.ModuleList(map(Interaction, EXTRACTORS))
        self.up = nn.ConvTranspose2d(CHANNELS, CHANNELS, 2, 2)
        self.norms = nn.ModuleList(nn.BatchNorm2d(CHANNELS) for _ in range(LEVELS))
        self.head = UperNet(CHANNELS, width, classes, prior)

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[-2:]
        images = F.pad(images, padding_to_cells(height, width, STRIDE))
        return resize(self.head(self._pyramid(images)), images)[..., :height, :width]

    def _pyramid(self, images: Tensor) -> list[Tensor]:
        finest, *priors = self.spatial_prior(images)
        spatial, shapes = as_tokens(priors), [(each.shape[2], each.shape[3]) for each in priors]
        grid, embedding = shapes[1], self.vit.patch_embed
        positions = resample_abs_pos_embed(
            self.vit.get_parameter("pos_embed"), list(grid), embedding.grid_size, num_prefix_tokens=0
        )
        patches = embedding(images).flatten(1, 2) + positions
        share = DEPTH // len(self.interactions)
        for index, interaction in enumerate(self.interactions):
            layers = self.vit.blocks[index * share : (index + 1) * share]
            patches, spatial = interaction(layers, patches, grid, spatial, shapes)

        maps, (final,) = as_maps(spatial, shapes), as_maps(patches, [grid])
        maps.insert(0, finest + self.up(maps[0]))
        return [norm(each + resize(final, each)) for norm, each in zip(self.norms, maps, strict=True)]


class SpatialPrior(nn.Module):
    """A small convolutional network, which returns maps at strides 4, 8, 16 and 32."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        widths = [STEM_CHANNELS * factor for factor in (1, 2, 4, 4)]
        stem = nn.Sequential(
            conv_block(in_channels, STEM_CHANNELS, 3, stride=2),
            conv_block(STEM_CHANNELS, STEM_CHANNELS, 3),
            conv_block(STEM_CHANNELS, STEM_CHANNELS, 3),
            nn.MaxPool2d(3, 2, 1),
        )
        halvings = (
            conv_block(widths[level], widths[level + 1], 3, stride=2) for level in range(PRIOR_LEVELS)
        )
        self.stages = nn.ModuleList([stem, *halvings])
        # Their biases also serve as the embedding that tells the levels apart.
        self.projections = nn.ModuleList(nn.Conv2d(width, CHANNELS, 1) for width in widths)

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = []
        for stage, projection in zip(self.stages, self.projections, strict=True):
            maps.append(projection(x := stage(x)))
        return maps


class Interaction(nn.Module):
    """Injects spatial features into the patches, runs some of the ViT's layers, and extracts features."""

    def __init__(self, extractors: int) -> None:
        super().__init__()
        self.injector = CrossAttention(PRIOR_LEVELS)
        self.injected_scale = nn.Parameter(torch.zeros(CHANNELS))
        self.extractors = nn.ModuleList(Extractor() for _ in range(extractors))

    def forward(
        self, layers: nn.Module, patches: Tensor, grid: tuple[int, int], spatial: Tensor, shapes: Shapes
    ) -> tuple[Tensor, Tensor]:
        patches = layers(patches + self.injected_scale * self.injector(patches, [grid], spatial, shapes))
        for extractor in self.extractors:
            spatial = extractor(spatial, shapes, patches, grid)
        return patches, spatial


class Extractor(nn.Module):
    """Cross-attention from the spatial features to the patches, then a feed-forward network."""

    def __init__(self) -> None:
        super().__init__()
        self.attention = CrossAttention(levels=1)
        self.narrow = nn.Sequential(nn.LayerNorm(CHANNELS), nn.Linear(CHANNELS, EXTRACTOR_HIDDEN))
        self.local = nn.Conv2d(EXTRACTOR_HIDDEN, EXTRACTOR_HIDDEN, 3, padding=1, groups=EXTRACTOR_HIDDEN)
        self.widen = nn.Sequential(nn.GELU(), nn.Linear(EXTRACTOR_HIDDEN, CHANNELS), DropPath(DROP_PATH))

    def forward(self, spatial: Tensor, shapes: Shapes, patches: Tensor, grid: tuple[int, int]) -> Tensor:
        spatial = spatial + self.attention(spatial, shapes, patches, [grid])
        hidden = [self.local(each) for each in as_maps(self.narrow(spatial), shapes)]
        return spatial + self.widen(as_tokens(hidden))


class CrossAttention(nn.Module):
    def __init__(self, levels: int) -> None:
        super().__init__()
        self.query_norm, self.source_norm = nn.LayerNorm(CHANNELS), nn.LayerNorm(CHANNELS)
        self.attention = DeformableAttention(CHANNELS, DEFORMABLE_HEADS, levels, DEFORMABLE_POINTS)

    def forward(
        self, queries: Tensor, query_shapes: Shapes, sources: Tensor, source_shapes: Shapes
    ) -> Tensor:
        return self.attention(
            self.query_norm(queries), query_shapes, self.source_norm(sources), source_shapes
        )

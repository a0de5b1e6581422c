"""A trained network on images of any size. Needs only the base install."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from ..data.classes import ClassMap
from ..data.dataset import Preparation
from ..networks.inference import native_half_type, predicted_classes
from ..training.checkpoint import load_checkpoint

TILE = 512  # pixels, for a network that works at the image's own resolution
MARGIN = 32  # pixels of a tile, at the least, that only give context to the rest
BATCH_PIXELS = 1 << 15
_STRETCH = 2  # an image is resized whole up to this multiple of the training images' size


class Span(NamedTuple):
    """Along one axis: what a tile covers, and the part of that whose prediction is kept."""

    seen: slice
    kept: slice

    @property
    def kept_in_tile(self) -> slice:
        return slice(self.kept.start - self.seen.start, self.kept.stop - self.seen.start)


def spans(length: int, tile: int, margin: int) -> list[Span]:
    """The fewest tiles that cover `length` and overlap by two margins. They meet in the overlaps' middles."""
    if length <= tile:
        return [Span(slice(0, length), slice(0, length))]
    count = math.ceil((length - 2 * margin) / (tile - 2 * margin))
    starts = [index * (length - tile) // (count - 1) for index in range(count)]
    seams = [0, *((before + tile + after) // 2 for before, after in itertools.pairwise(starts)), length]
    return [Span(slice(start, start + tile), slice(*seams[i : i + 2])) for i, start in enumerate(starts)]


class Tile(NamedTuple):
    """A part of an image as the network takes it, and the image's class map, where its prediction goes."""

    image: np.ndarray
    rows: Span
    columns: Span
    labels: np.ndarray


class Segmenter:
    """The best checkpoint of a run, as a function from an image to its class map."""

    def __init__(self, run: str | Path) -> None:
        checkpoint = load_checkpoint(run)
        data = checkpoint.config["data"]
        if "preparation" not in data:
            raise ValueError(
                f"{run} was not trained on a folder of images; for bearing-time records, use track"
            )
        self.classes = ClassMap.parse(data["classes"])
        self.preparation = Preparation(**data["preparation"])
        self.trained_shape = data["largest_image"]
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.network = checkpoint.network().to(self.device)
        mixed = checkpoint.config["recipe"]["training"]["mixed_precision"] != "no"
        half = native_half_type(self.device) if mixed else None
        self.autocast = torch.autocast(self.device.type, half, enabled=half is not None)

    def __call__(self, pixels: np.ndarray, white: float = 1.0) -> np.ndarray:
        """The uint8 class map of a grey (H, W) image whose values run from 0 to `white`.

        A large image goes through the network in overlapping tiles, so the network's memory stays the same.
        """
        return self.segment_all([(pixels, white)])[0]

    def segment_all(self, images: Sequence[tuple[np.ndarray, float]]) -> list[np.ndarray]:
        """The class map of each `(pixels, white)`. Small images share a batch."""
        maps = [np.empty(pixels.shape, np.uint8) for pixels, _ in images]
        tiles = (tile for image, out in zip(images, maps, strict=True) for tile in self._tiles(*image, out))
        for shape, alike in itertools.groupby(tiles, lambda tile: tile.image.shape):
            while batch := list(itertools.islice(alike, math.ceil(BATCH_PIXELS / math.prod(shape)))):
                self._predict(batch)
        return maps

    def outgrows_training(self, shape: Sequence[int]) -> bool:
        """Whether the network learned from resized images, all much smaller than this."""
        pairs = zip(shape, self.trained_shape, strict=True)
        return bool(self.preparation.resize) and any(side > _STRETCH * trained for side, trained in pairs)

    def _tiles(self, pixels: np.ndarray, white: float, labels: np.ndarray) -> Iterator[Tile]:
        if pixels.ndim != 2 or not pixels.size or not 0 <= pixels.min() <= pixels.max() <= white:
            raise ValueError(f"the image must be (H, W), with values from 0 to white = {white}")
        for rows, columns in itertools.product(*map(self._spans, pixels.shape, self.trained_shape)):
            part = pixels[rows.seen, columns.seen].astype(np.float32) / np.float32(white)
            yield Tile(self.preparation.image(part), rows, columns, labels)

    def _spans(self, length: int, trained: int) -> list[Span]:
        if self.preparation.resize:
            # Tiles of the training images' size keep targets at the scale that the network knows.
            return spans(length, length if length <= _STRETCH * trained else trained, trained // 8)
        count = len(spans(length, TILE, MARGIN))
        return spans(length, math.ceil((length + 2 * MARGIN * (count - 1)) / count), MARGIN)

    @torch.inference_mode()
    def _predict(self, tiles: Sequence[Tile]) -> None:
        images = torch.from_numpy(np.stack([tile.image for tile in tiles]))[:, None]
        with self.autocast:
            batch = self.network(images.to(self.device, memory_format=torch.channels_last)).float()
        for (_, rows, columns, labels), logits in zip(tiles, batch.split(1), strict=True):
            if self.preparation.resize:
                logits = F.interpolate(logits, labels[rows.seen, columns.seen].shape, mode="bilinear")
            kept = predicted_classes(logits)[0, rows.kept_in_tile, columns.kept_in_tile]
            labels[rows.kept, columns.kept] = kept.cpu().numpy()

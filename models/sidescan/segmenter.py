"""A trained network on images of any size. Needs only the base install."""

import itertools
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from ..data.classes import ClassMap
from ..data.dataset import Preparation
from ..data.pictures import read_grey
from ..networks.inference import native_half_type, predicted_classes
from ..training.checkpoint import load_checkpoint
from .overlay import mask_picture, overlay_picture

TILE = 512  # pixels, for a network that works at the image's own resolution
MARGIN = 32  # pixels of a tile, at the least, that only give context to the rest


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
        half = (
            native_half_type(self.device)
            if checkpoint.config["recipe"]["training"]["mixed_precision"] != "no"
            else None
        )
        self.autocast = torch.autocast(self.device.type, half, enabled=half is not None)

    def __call__(self, pixels: np.ndarray, white: float = 1.0) -> np.ndarray:
        """The uint8 class map of a grey (H, W) image whose values run from 0 to `white`.

        A large image goes through the network in overlapping tiles, so memory does not grow with it.
        """
        if pixels.ndim != 2 or not pixels.size or not 0 <= pixels.min() <= pixels.max() <= white:
            raise ValueError(f"the image must be (H, W), with values from 0 to white = {white}")
        labels = np.empty(pixels.shape, np.uint8)
        for rows, columns in itertools.product(*map(self._spans, pixels.shape, self.trained_shape)):
            tile = pixels[rows.seen, columns.seen].astype(np.float32) / np.float32(white)
            labels[rows.kept, columns.kept] = self._predict(tile)[rows.kept_in_tile, columns.kept_in_tile]
        return labels

    def segment_file(self, image: Path, mask: Path, overlay: Path) -> None:
        pixels, white = read_grey(image)
        labels = self(pixels, white)
        mask_picture(labels, self.classes).save(mask, compress_level=1)
        overlay_picture(pixels, white, labels, len(self.classes)).save(overlay, compress_level=1)

    def _spans(self, length: int, trained: int) -> list[Span]:
        if self.preparation.resize:
            # Tiles of the training images' size keep targets at the scale that the network knows.
            return spans(length, length if length <= 2 * trained else trained, trained // 8)
        count = len(spans(length, TILE, MARGIN))
        return spans(length, math.ceil((length + 2 * MARGIN * (count - 1)) / count), MARGIN)

    @torch.inference_mode()
    def _predict(self, tile: np.ndarray) -> np.ndarray:
        image = torch.from_numpy(self.preparation.image(tile))[None, None]
        with self.autocast:
            logits = self.network(image.to(self.device, memory_format=torch.channels_last)).float()
        if self.preparation.resize:
            logits = F.interpolate(logits, tile.shape, mode="bilinear")
        return predicted_classes(logits)[0].cpu().numpy()

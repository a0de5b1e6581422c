"""A trained network on images of any size."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from ..io.classes import IGNORE, ClassMap
from ..io.errors import naming
from ..io.rasters import Raster, Window, open_raster
from ..networks.checkpoint import Checkpoint, load_checkpoint
from ..networks.tracker import MotionTracker
from .contacts import CERTAIN, Contact, Prediction, find_contacts
from .predictions import check_finite, memory_format_of, native_half_type, predicted_classes
from .preparation import Preparation, PreparedImage
from .scales import Scale
from .sparse_map import SparseMap
from .windows import Item, Span, batches

BATCH_PIXELS = 1 << 15
_GROUP_PIXELS = 1 << 18


class Tile(NamedTuple):
    """A part of an image as the network takes it, and the image's maps, where its prediction goes."""

    image: np.ndarray
    missing: np.ndarray | None
    rows: Span
    columns: Span
    labels: np.ndarray
    confidence: SparseMap | None


class Segmenter:
    """The best checkpoint of a run, as a function from an image to its class map.

    Args:
        network: the module to load the weights into, if the run trained one that was made in Python.
        levels: the images' black and white, as in "0:4095" or "-60:0dB". Default: the training images'.
        nodata: the value that marks no data, in files that declare none.
        min_confidence: the least confidence of a contact. Default: the recipe's, or else none.
    """

    def __init__(
        self,
        run: str | Path | Checkpoint,
        *,
        network: nn.Module | None = None,
        levels: str | None = None,
        nodata: float | None = None,
        min_confidence: float | None = None,
        device: torch.device | None = None,
    ) -> None:
        if min_confidence is not None and not 0 <= min_confidence <= 1:
            raise ValueError(f"min_confidence must lie between 0 and 1, not {min_confidence}")
        checkpoint = run if isinstance(run, Checkpoint) else load_checkpoint(run)
        data = checkpoint.config["data"]
        self.classes = ClassMap.parse(data["classes"]) if "classes" in data else None
        self.preparation = Preparation.of(data).stating(Scale.parse(levels) if levels else None, nodata)
        self.class_names = tuple(checkpoint.config["classes"])
        stored = checkpoint.config["recipe"].get("contacts", {}).get("min_confidence") or 0.0
        self.min_confidence: float = stored if min_confidence is None else min_confidence
        self.device = device or torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.network = checkpoint.network(network).to(self.device)
        if isinstance(self.network, MotionTracker):
            raise ValueError("this model finds tracks, not masks: use `track --model`, and then `score`")
        self.memory_format = memory_format_of(self.network)
        mixed = checkpoint.config["recipe"]["training"]["mixed_precision"] != "no"
        half = native_half_type(self.device) if mixed else None
        self.autocast = torch.autocast(self.device.type, half, enabled=half is not None)

    def __call__(self, pixels: np.ndarray, white: float | None = None) -> np.ndarray:
        """The uint8 class map of a grey (H, W) image. It is 255 where a pixel is NaN.

        `white` is the brightest value. By default it is that of training images of this type, and 1 for
        floats if there were none.
        """
        return self.segment([self._prepared(pixels, white)])[0]

    def contacts(self, pixels: np.ndarray, white: float | None = None) -> list[Contact]:
        """The contacts in a grey (H, W) image, the most confident first."""
        (prediction,) = self.predict([self._prepared(pixels, white)])
        return find_contacts(prediction, self.class_names, self.min_confidence)

    def _prepared(self, pixels: np.ndarray, white: float | None) -> PreparedImage:
        if pixels.ndim != 2 or not pixels.size:
            raise ValueError(f"the image must be (H, W), not {pixels.shape}")
        if pixels.dtype.kind == "f" and "float" not in (self.preparation.scales or {}):
            white = white or 1.0
        preparation = self.preparation.stating(Scale(0, white) if white else None)
        return PreparedImage(Raster.of(pixels), preparation)

    def open(self, path: Path, window: Window | None = None) -> PreparedImage:
        with naming(path):
            raster = open_raster(path)
            return PreparedImage(raster.cropped(window) if window else raster, self.preparation)

    def stream(
        self, items: Iterable[Item], image_of: Callable[[Item], PreparedImage]
    ) -> Iterator[tuple[Item, Prediction]]:
        """Each item with its image's prediction. Small images share a batch, and few are held at a time."""
        group, pixels = [], 0
        for item in items:
            group.append(item)
            pixels += math.prod(image_of(item).raster.shape)
            if pixels >= _GROUP_PIXELS:
                yield from zip(group, self.predict([*map(image_of, group)]), strict=True)
                group, pixels = [], 0
        yield from zip(group, self.predict([*map(image_of, group)]), strict=True)

    def segment(self, images: Sequence[PreparedImage]) -> list[np.ndarray]:
        """The class maps, with IGNORE where there is no data. The network sees a window at a time."""
        return self._class_maps(images, [None] * len(images))

    def predict(self, images: Sequence[PreparedImage]) -> list[Prediction]:
        """The class maps with their confidence."""
        confidences = [SparseMap() for _ in images]
        return [*map(Prediction, self._class_maps(images, confidences), confidences)]

    def _class_maps(
        self, images: Sequence[PreparedImage], confidences: Sequence[SparseMap | None]
    ) -> list[np.ndarray]:
        maps = [np.full(image.raster.shape, IGNORE, np.uint8) for image in images]
        tiles = (
            Tile(*image.network_input((rows.seen, columns.seen)), rows, columns, labels, confidence)
            for image, labels, confidence in zip(images, maps, confidences, strict=True)
            for rows, columns in self.preparation.windows(labels.shape)
        )
        with_data = (tile for tile in tiles if tile.missing is None or not tile.missing.all())
        for batch in batches(with_data, lambda tile: tile.image.shape, BATCH_PIXELS):
            self._fill(batch)
        return maps

    @torch.inference_mode()
    def _fill(self, tiles: Sequence[Tile]) -> None:
        images = torch.from_numpy(np.stack([tile.image for tile in tiles]))[:, None]
        with self.autocast:
            batch = self.network(images.to(self.device, memory_format=self.memory_format)).float()
        check_finite(batch.sum().isfinite())
        for (_, missing, rows, columns, labels, confidence), logits in zip(
            tiles, batch.split(1), strict=True
        ):
            if self.preparation.resize:
                logits = F.interpolate(logits, labels[rows.seen, columns.seen].shape, mode="bilinear")
            classes = predicted_classes(logits)[0].cpu().numpy()
            if missing is not None:
                classes[missing] = IGNORE
            kept, kept_in_tile = (rows.kept, columns.kept), (rows.kept_in_tile, columns.kept_in_tile)
            labels[kept] = classes[kept_in_tile]
            if confidence is not None and classes.any():
                probability = logits[0, 0].sigmoid() if logits.shape[1] == 1 else logits[0].softmax(0).amax(0)
                levels = (probability * CERTAIN).round().byte().cpu().numpy()
                confidence[kept] = (levels * ((classes > 0) & (classes != IGNORE)))[kept_in_tile]

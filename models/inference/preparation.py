"""What is done to an image on its way to a network. It is decided once, and stored with the model."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from PIL import Image

from ..io.rasters import Raster, Window
from .normal_scores import normal_scores
from .scales import Levels, Scale, storage_of
from .windows import Span, even_spans, spans

SEABED_LEVEL = 0.3
TILE = 512  # pixels, for a network that works at the image's own resolution
MARGIN = 32  # pixels of a tile, at the least, that only give context to the rest
_STRETCH = 2  # an image is resized whole up to this multiple of the training images' size
_SAMPLE_PIXELS = 1 << 20


@dataclass(frozen=True)
class Preparation:
    """
    Attributes:
        scales: for each kind of storage in the training images. None gives each image its own full scale.
        nodata: the value that marks no data, in files that declare none.
        normalize: undo the sonar's gain, by scaling the median of an image's lit pixels to SEABED_LEVEL.
        ranks: replace each window by its normal scores, as the tracker reads a record.
        resize: the side of the square that each window is scaled to.
        window: the most rows and columns that the network takes at once. None is the whole image.
    """

    scales: Mapping[str, Scale] | None = field(default_factory=dict)
    nodata: float | None = None
    normalize: bool = False
    ranks: bool = False
    resize: int | None = None
    window: tuple[int, int] | None = None

    @classmethod
    def of(cls, metadata: Mapping[str, Any]) -> "Preparation":
        """The one that a data set's metadata, or a checkpoint's `config["data"]`, holds."""
        stored = dict(metadata.get("preparation", {}))
        if stored.get("scales"):
            stored["scales"] = {storage: Scale(*scale) for storage, scale in stored["scales"].items()}
        return cls(**stored)

    def stored(self) -> dict[str, Any]:
        return {"preparation": asdict(self)}

    def stating(self, scale: Scale | None, nodata: float | None = None) -> "Preparation":
        """For images whose scale, or whose mark of no data, the user gives."""
        scales = dict.fromkeys(("8-bit", "integer", "float"), scale) if scale else self.scales
        return replace(self, scales=scales, nodata=self.nodata if nodata is None else nodata)

    def scale_for(self, storage: str, levels: Levels) -> Scale:
        """The data set's scale. Another image's own serves only where normalizing makes it cancel."""
        if self.scales is None and storage != "8-bit" and levels.median >= 0:
            return Scale.full(levels.peak)
        scale = (self.scales or {}).get(storage, Scale() if storage == "8-bit" else None)
        if scale and scale.holds(levels):
            return scale
        own = Scale.fit([levels])
        if self.normalize and not (scale and scale.decibels):
            return own
        known = (
            f"the model's scale for {storage} images is {scale}"
            if scale
            else f"the model saw no {storage} image"
        )
        raise ValueError(
            f"its pixels run from {levels.low:g} to {levels.peak:g}, and {known}: "
            f"say which values are black and white, as in --levels {own}"
        )

    def windows(self, shape: tuple[int, ...]) -> Iterator[tuple[Span, Span]]:
        """The rows and columns of each window that the network sees."""
        height, width = shape
        rows, columns = self.window or shape
        return itertools.product(self._spans(height, rows), self._spans(width, columns))

    def _spans(self, length: int, window: int) -> list[Span]:
        if not self.resize:
            return even_spans(length, window, MARGIN)
        # Windows of the training images' size keep targets at the scale that the network knows.
        return spans(length, length if length <= _STRETCH * window else window, window // 8)

    def resized(self, pixels: np.ndarray) -> np.ndarray:
        """Brightness is interpolated, with anti-aliasing. A uint8 class map takes the nearest pixel."""
        if not self.resize:
            return pixels
        method = Image.Resampling.NEAREST if pixels.dtype == np.uint8 else Image.Resampling.BILINEAR
        return np.array(Image.fromarray(pixels).resize((self.resize, self.resize), method))


def with_nodata(raster: Raster, nodata: float | None) -> Raster:
    return raster if raster.nodata is not None else replace(raster, nodata=nodata)


def sample_of(raster: Raster) -> np.ndarray:
    """Evenly spaced pixels from the whole image, less those without data."""
    stride = max(2, math.ceil(math.sqrt(math.prod(raster.shape) / _SAMPLE_PIXELS)))
    parts = []
    for values, missing in map(raster.grey, raster.bands(stride)):
        sparse = values[::stride, ::stride]
        parts.append(sparse.flatten() if missing is None else sparse[~missing[::stride, ::stride]])
    return np.concatenate(parts)


class PreparedImage:
    """An image with its scale and gain, which are those of the whole image in every window."""

    def __init__(self, raster: Raster, preparation: Preparation) -> None:
        self.raster, self.preparation = with_nodata(raster, preparation.nodata), preparation
        self.scale, self.gain, self.fill = Scale(), np.float32(1), 0.0
        if preparation.ranks or not len(sample := sample_of(self.raster)):
            return
        levels = Levels.of(sample)
        self.scale = preparation.scale_for(storage_of(raster.dtype), levels)
        self.fill = levels.median  # where there is no data: black would look like shadow
        if preparation.normalize:
            # The water column and a tile's black padding may fill most of the image, so they are left out.
            brightness = self.scale(sample)
            if len(lit := brightness[brightness > brightness.mean() / 2]):
                self.gain = np.float32(SEABED_LEVEL / np.median(lit))

    def brightness(self, window: Window) -> np.ndarray:
        """0-1, for display. No data is black."""
        values, missing = self.raster.grey(window)
        return self.scale(values if missing is None else np.where(missing, self.scale.black, values)).clip(
            0, 1
        )

    def network_input(self, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        """The float32 (H, W) input, and where the window, before resizing, has no data."""
        values, missing = self.raster.grey(window)
        if missing is not None:
            values = np.where(missing, np.nan if self.preparation.ranks else self.fill, values)
        image = normal_scores(values) if self.preparation.ranks else self.scale(values) * self.gain
        return self.preparation.resized(image), missing

"""Mask files as maps of values, whatever their encoding.

A value is a grey level (a class index is a dark one) or, from COLOUR upward, a packed colour.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import png
from more_itertools import spy
from PIL import Image, ImageColor

from .rasters import Raster, Window

COLOUR = 1 << 24


def format_value(value: int) -> str:
    return str(value) if value < COLOUR else "#" + (value - COLOUR).to_bytes(3, "little").hex()


def parse_value(text: str) -> int:
    """The value written as a number, `#rrggbb` or a colour's name."""
    if not text.isdecimal():
        return int(pack(np.array(ImageColor.getrgb(text)).clip(0, 255)))
    if int(text) > 65535:
        raise ValueError(f"{text} is more than a mask can hold")
    return int(text)


def pack(colours: np.ndarray) -> np.ndarray:
    """Red is the low byte, so that values sort as red, green, blue, and as the PASCAL VOC palette does."""
    red, green, blue = (colours[..., channel].astype(np.int32) for channel in range(3))
    return np.where((red == green) & (red == blue), red, COLOUR | blue << 16 | green << 8 | red)


def unpack(values: np.ndarray) -> np.ndarray:
    """Red, green and blue along a new last axis."""
    values = values[..., None]
    return np.where(values < COLOUR, values, values >> np.array([0, 8, 16], np.int32) & 255)


def is_lossy(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix == ".webp":
        return b"VP8L" not in path.read_bytes()  # the lossless kind's chunk; Pillow does not tell them apart
    try:
        with Image.open(path) as picture:
            return picture.format == "JPEG" or picture.info.get("compression") == "jpeg"
    except (Image.UnidentifiedImageError, Image.DecompressionBombError):  # one that only GDAL reads
        return False


def palette_values(mask: Raster) -> np.ndarray | None:
    """The value of each palette index. A blank palette leaves only the indices to tell the classes apart."""
    if mask.palette is None:
        return None
    values = _on_black(mask.palette[None, :, :3], mask.palette[None, :, 3])[0]
    return values if np.ptp(values) else np.arange(len(values))


def value_bands(mask: Raster) -> Iterator[tuple[Window, np.ndarray]]:
    """The map of values, a band of rows at a time. What is transparent is black."""
    palette = palette_values(mask)
    ink = palette is None and _is_black_ink(mask)
    for band in mask.bands():
        values, opacity = mask.stored(band)
        if palette is not None:
            yield band, palette[values]
        else:
            yield band, opacity if ink and opacity is not None else _on_black(values, opacity)


def _on_black(values: np.ndarray, opacity: np.ndarray | None) -> np.ndarray:
    if opacity is not None:
        values = (values.T * opacity.T.astype(np.int32) // 255).T
    return pack(values) if values.ndim == 3 else values


def _is_black_ink(mask: Raster) -> bool:
    """Whether the mask is drawn in black on a transparent layer."""
    clear = False
    for values, opacity in map(mask.stored, mask.bands()):
        if opacity is None or values[opacity > 0].any():
            return False
        clear |= opacity.min() < 255
    return clear


def write_png(
    file: BinaryIO, shape: tuple[int, ...], bands: Iterable[np.ndarray], palette: np.ndarray | None = None
) -> None:
    """A grey or palette picture, from bands of uint8 or uint16 rows. Only one is in memory at a time."""
    (first,), bands = spy(bands)
    writer = png.Writer(
        *shape[::-1],
        greyscale=palette is None,
        bitdepth=8 * first.itemsize,
        palette=None if palette is None else palette.astype(np.uint8).tolist(),
        compression=1,
    )
    big_endian = first.dtype.newbyteorder(">")
    rows = (row.tobytes() for band in bands for row in band.astype(big_endian))
    writer.write_packed(file, rows)

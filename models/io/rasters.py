"""Pictures and mosaics, read a window at a time. GDAL reads TIFF, and Pillow the rest."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from .errors import decoding, naming

_TIFF = (".tif", ".tiff")
SUFFIXES = frozenset({".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".webp", *_TIFF})
MAX_PIXELS = 1 << 30
BAND_PIXELS = 1 << 18
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_GDAL_DRIVERS = ["GTiff", "PNG", "JPEG"]  # no format that can refer to other files
_GDAL_OPTIONS = {"GDAL_CACHEMAX": 128 << 20, "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE"}

Window = tuple[slice, slice]


class Pixels(NamedTuple):
    values: np.ndarray  # (H, W), or (H, W, 3) in colour, at the file's own depth
    opacity: np.ndarray | None = None  # (H, W)


@dataclass(frozen=True)
class Raster:
    """An image that need not fit in memory.

    Attributes:
        stored: gives a window's pixels, which are indices if there is a `palette` of RGBA colours.
        nodata: the value that the file declares to mean no data.
    """

    shape: tuple[int, int]
    dtype: np.dtype
    stored: Callable[[Window], Pixels]
    palette: np.ndarray | None = None
    nodata: float | None = None

    @classmethod
    def of(cls, array: np.ndarray) -> "Raster":
        """A grey (H, W), RGB or RGBA array."""
        height, width = array.shape[:2]
        return cls((height, width), array.dtype, lambda window: _split_alpha(array[window]))

    @property
    def whole(self) -> Window:
        return slice(0, self.shape[0]), slice(0, self.shape[1])

    def bands(self, multiple: int = 1) -> Iterator[Window]:
        """Windows of whole rows that cover the image. Each starts at a multiple of `multiple`."""
        height, width = self.shape
        rows = math.ceil(BAND_PIXELS / width / multiple) * multiple
        for top in range(0, height, rows):
            yield slice(top, min(top + rows, height)), slice(0, width)

    def cropped(self, part: Window) -> "Raster":
        def stored(window: Window) -> Pixels:
            rows, columns = (
                slice(outer.start + inner.start, outer.start + inner.stop)
                for outer, inner in zip(part, window, strict=True)
            )
            return self.stored((rows, columns))

        height, width = (side.stop - side.start for side in part)
        return replace(self, shape=(height, width), stored=stored)

    def read(self, window: Window) -> Pixels:
        pixels = self.stored(window)
        return pixels if self.palette is None else _split_alpha(self.palette[pixels.values])

    def missing(self, pixels: Pixels) -> np.ndarray | None:
        """Where there is no data: transparent, the declared value, or not finite. None for nowhere."""
        values = np.atleast_3d(pixels.values)
        marks = [] if pixels.opacity is None else [pixels.opacity == 0]
        if self.nodata is not None:
            marks.append((values == self.nodata).all(axis=2))
        if values.dtype.kind == "f":
            marks.append(~np.isfinite(values).all(axis=2))
        missing = np.logical_or.reduce(marks)
        return missing if missing.any() else None

    def grey(self, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        """(H, W) values, with colour reduced to luma, and where they are `missing`."""
        pixels = self.read(window)
        return luma(pixels.values), self.missing(pixels)


def luma(values: np.ndarray) -> np.ndarray:
    if values.ndim == 2:
        return values
    return np.asarray(Image.fromarray(values).convert("L")) if values.dtype == np.uint8 else values @ _LUMA


def _split_alpha(array: np.ndarray) -> Pixels:
    return Pixels(array[..., :3], array[..., 3]) if array.shape[2:] == (4,) else Pixels(array)


def _check_pixels(pixels: int) -> None:
    if pixels > MAX_PIXELS:
        raise ValueError(f"the image has more than the limit of {MAX_PIXELS:,} pixels: cut it up")


def open_raster(path: Path, check_size: Callable[[int], None] = _check_pixels) -> Raster:
    """The image, upright as a viewer shows it. Its size is checked before anything is decoded."""
    with naming(path), warnings.catch_warnings():
        # Both libraries warn of what is no fault here: a large picture, or one without a place on Earth.
        warnings.simplefilter("ignore")
        path.stat()
        return (_open_with_gdal if _is_for_gdal(path) else _open_with_pillow)(path, check_size)


def _is_for_gdal(path: Path) -> bool:
    """Pictures too large to decode whole, and TIFFs that are upright, since GDAL ignores an orientation."""
    tiff = path.suffix.lower() in _TIFF
    try:
        with Image.open(path) as picture:
            return tiff and picture.getexif().get(ExifTags.Base.Orientation, 1) == 1
    except Exception as error:  # the reader reports any damage
        return tiff or isinstance(error, Image.DecompressionBombError)


def _several_pages(count: int) -> ValueError:
    return ValueError(f"it has {count} pages: save each to a file of its own")


def _open_with_pillow(path: Path, check_size: Callable[[int], None]) -> Raster:
    with path.open("rb") as file:
        with decoding("picture"):
            picture = Image.open(file)
            pages = 1 if picture.format == "MPO" else getattr(picture, "n_frames", 1)  # a camera's preview
        check_size(picture.width * picture.height)
        if pages > 1:
            raise _several_pages(pages)
        with decoding("picture"):
            ImageOps.exif_transpose(picture, in_place=True)
    grey = picture.mode in ("L", "I", "F") or picture.mode.startswith("I;")
    palette = None
    if picture.mode == "P":
        entries = picture.crop((0, 0, 256, 1))
        entries.frombytes(bytes(range(256)))
        palette = np.asarray(entries.convert("RGBA"))[0]
    mode = "L" if picture.mode == "1" else "RGBA" if picture.has_transparency_data else "RGB"

    def stored(window: Window) -> Pixels:
        rows, columns = window
        part: Image.Image = picture
        if (columns.stop - columns.start, rows.stop - rows.start) != picture.size:
            part = picture.crop((columns.start, rows.start, columns.stop, rows.stop))
        return _split_alpha(np.asarray(part if grey or palette is not None else part.convert(mode)))

    dtype = stored(np.s_[0:1, 0:1]).values.dtype
    nodata = picture.info.get("transparency") if grey else None
    return Raster((picture.height, picture.width), dtype, stored, palette, nodata)


def _open_with_gdal(path: Path, check_size: Callable[[int], None]) -> Raster:
    import rasterio
    from rasterio.enums import ColorInterp, MaskFlags

    with decoding("picture"), rasterio.Env(**_GDAL_OPTIONS):
        if str(path.absolute()).isprintable():
            file = rasterio.DatasetReader(path.absolute(), driver=_GDAL_DRIVERS)
        else:  # GDAL takes only names in UTF-8
            file = rasterio.open("image", driver="GTiff", opener=lambda name, mode="rb": path.open("rb"))
        dtype, structure = np.dtype(file.dtypes[0]), file.tags(ns="IMAGE_STRUCTURE")
    check_size(file.width * file.height)
    if len(file.subdatasets) > 1:
        raise _several_pages(len(file.subdatasets))
    channels = [index for index, role in enumerate(file.colorinterp, 1) if role != ColorInterp.alpha]
    if len(channels) not in (1, 3) or dtype.kind == "c":
        raise ValueError(f"it has {len(channels)} band(s) of {dtype}: save one real band, or RGB")
    has_mask = MaskFlags.per_dataset in file.mask_flag_enums[0]
    negative = "MINISWHITE" in structure and "NBITS" not in structure
    palette = None
    if file.colorinterp[0] == ColorInterp.palette and not negative:
        palette = np.array([(*colour[:3], 255) for colour in file.colormap(1).values()], np.uint8)

    def stored(window: Window) -> Pixels:
        ranges = tuple((side.start, side.stop) for side in window)
        with naming(path), decoding("picture"), rasterio.Env(**_GDAL_OPTIONS):
            values = file.read(channels, window=ranges)
            opacity = file.read_masks(1, window=ranges) if has_mask else None
        values = values[0] if len(channels) == 1 else np.moveaxis(values, 0, 2)
        return Pixels(inverted(values) if negative else values, opacity)

    nodata = file.nodata if palette is None else None
    if nodata is not None and negative:
        nodata = inverted(np.array(nodata).astype(dtype)).item()
    return Raster(file.shape, dtype if palette is None else palette.dtype, stored, palette, nodata)


def inverted(values: np.ndarray) -> np.ndarray:
    return -values if values.dtype.kind == "f" else ~values

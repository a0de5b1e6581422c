"""From a picture's colours back to the values that they stand for."""

import numpy as np
from matplotlib import colormaps
from scipy.spatial import KDTree

from ..masks import pack, unpack
from ..rasters import Pixels, Raster, inverted, luma
from .frames import refuse_frame

BRIGHTNESS = "brightness"  # serves any colour map that only gets lighter
_USUAL = (
    "viridis",
    "jet",
    "turbo",
    "inferno",
    "magma",
    "plasma",
    "hot",
    "cividis",
    "bone",
    "coolwarm",
    "cool",
)
_GREY_TOLERANCE = 8  # of 255, between channels: JPEG tints grey
_MAP_TOLERANCE = 40  # median distance from the map, in RGB: JPEG smears the colours of noise far
_THUMBNAIL = 400  # pixels a side, at the most
_SAMPLE_COLOURS = 40_000


def check_colormap(name: str | None) -> None:
    if name not in (None, BRIGHTNESS) and name not in colormaps:
        raise ValueError(f"{name!r} is not a Matplotlib colour map, such as viridis, jet or gray_r")


def _palette(name: str) -> np.ndarray:
    return colormaps[name](np.linspace(0, 1, 256), bytes=True)[:, :3].astype(int)


def _misfit(colours: np.ndarray, name: str) -> float:
    return float(np.median(KDTree(_palette(name)).query(colours)[0]))


def _advice(colours: np.ndarray) -> str:
    closest = min(_USUAL, key=lambda name: _misfit(colours, name))
    if _misfit(colours, closest) > _MAP_TOLERANCE / 4:
        return f"give its colour map with --colormap NAME, or --colormap {BRIGHTNESS} if lighter means louder"
    return f"give its colour map with --colormap (it looks like {closest})"


def _is_negative(name: str | None) -> bool:
    """Whether the map is one of greys from light to dark."""
    if name in (None, BRIGHTNESS):
        return False
    palette = _palette(str(name))
    return bool(np.ptp(palette, axis=1).max() <= _GREY_TOLERANCE and palette[0, 0] > palette[-1, 0])


def picture_values(picture: Raster, colormap: str | None) -> np.ndarray:
    """One value a pixel, and NaN where there is no data. A grey picture needs no colour map."""
    thumbnail = _thumbnail(picture)
    tree = None
    if picture.dtype == np.uint8:
        refuse_frame(thumbnail)
        if thumbnail.values.ndim == 3:
            colours = thumbnail.values[() if thumbnail.opacity is None else thumbnail.opacity > 0].reshape(
                -1, 3
            )
            tree = _colour_tree(colours[:: len(colours) // _SAMPLE_COLOURS + 1], colormap)
    elif thumbnail.values.ndim == 3 and np.ptp(thumbnail.values, axis=2).any() and colormap != BRIGHTNESS:
        raise ValueError(f"the picture is in deep colour: save it in 8 bits, or give --colormap {BRIGHTNESS}")

    values = np.empty(picture.shape, luma(thumbnail.values).dtype)
    for band in picture.bands():
        pixels = picture.read(band)
        if tree is None:
            levels = luma(pixels.values)
            values[band] = inverted(levels) if _is_negative(colormap) else levels
        else:
            distinct, places = np.unique(pack(pixels.values).ravel(), return_inverse=True)
            values[band] = tree.query(unpack(distinct))[1][places].reshape(-1, picture.shape[1])
        if (missing := picture.missing(pixels)) is not None:
            values = values.astype(np.promote_types(values.dtype, np.float16), copy=False)
            values[band][missing] = np.nan
    return values


def _thumbnail(picture: Raster) -> Pixels:
    down, across = (-(-side // _THUMBNAIL) for side in picture.shape)
    parts = [
        [None if plane is None else plane[::down, ::across].copy() for plane in picture.read(band)]
        for band in picture.bands(down)
    ]
    values, opacity = zip(*parts, strict=True)
    return Pixels(np.concatenate(values), None if opacity[0] is None else np.concatenate(opacity))


def _colour_tree(colours: np.ndarray, colormap: str | None) -> KDTree | None:
    """The colour map to look `colours` up in, or None if their brightness is their value."""
    if colormap == BRIGHTNESS or not (np.ptp(colours, axis=1) > _GREY_TOLERANCE).any():
        return None
    if colormap is None:
        raise ValueError(f"the picture is in colour: {_advice(colours)}")
    if _misfit(colours, colormap) > min(
        _MAP_TOLERANCE, 3 * min(_misfit(colours, name) for name in _USUAL) + 3
    ):
        raise ValueError(f"the colours are not those of {colormap}: {_advice(colours)}")
    return KDTree(_palette(colormap))

"""From a picture's colours back to the values that they stand for."""

import numpy as np
from matplotlib import colormaps
from PIL import Image
from scipy.spatial import KDTree

from ..data.pictures import is_grey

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
_BLOCK = 2**22  # pixels converted at once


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


def picture_values(picture: Image.Image, colormap: str | None) -> np.ndarray:
    """One value a pixel, and NaN where the picture is transparent. A grey picture needs no colour map."""
    if is_grey(picture):
        values = np.asarray(picture)
        return (-values if values.dtype.kind == "f" else ~values) if _is_negative(colormap) else values

    small = picture.resize((min(picture.width, 200), min(picture.height, 200)), Image.Resampling.NEAREST)
    sample = np.asarray(small.convert("RGBA")).reshape(-1, 4)
    colours = sample[sample[:, 3] > 0, :3]
    grey = not (np.ptp(colours, axis=1) > _GREY_TOLERANCE).any()
    if not grey and colormap is None:
        raise ValueError(f"the picture is in colour: {_advice(colours)}")
    tree = None
    if not grey and colormap not in (None, BRIGHTNESS):
        misfit = _misfit(colours, str(colormap))
        if misfit > min(_MAP_TOLERANCE, 3 * min(_misfit(colours, name) for name in _USUAL) + 3):
            raise ValueError(f"the colours are not those of {colormap}: {_advice(colours)}")
        tree = KDTree(_palette(str(colormap)))

    values = np.empty(picture.size[::-1], np.uint8)
    rows = max(_BLOCK // picture.width, 1)
    for top in range(0, picture.height, rows):
        block = picture.crop((0, top, picture.width, min(top + rows, picture.height))).convert("RGBA")
        pixels = np.asarray(block)
        if tree is None:
            levels = np.asarray(block.convert("L"))
            levels = ~levels if _is_negative(colormap) else levels
        else:
            distinct, places = np.unique(pixels.view(np.uint32).ravel(), return_inverse=True)
            levels = tree.query(distinct.view(np.uint8).reshape(-1, 4)[:, :3])[1][places].reshape(
                -1, picture.width
            )
        values[top : top + rows] = levels
        if (clear := pixels[..., 3] == 0).any():
            values = values.astype(np.float16, copy=False)
            values[top : top + rows][clear] = np.nan
    return values

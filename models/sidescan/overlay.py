"""Class maps as pictures. Both kinds use a palette, so that a long strip costs one byte a pixel."""

import numpy as np
from PIL import Image, ImageColor

from ..data.classes import ClassMap
from ..data.masks import COLOUR, format_value

# Okabe and Ito's colours, which readers with any colour vision can tell apart.
COLOURS = ("#e69f00", "#56b4e9", "#009e73", "#cc79a7", "#f0e442", "#d55e00", "#0072b2")
OPACITY = 0.5
_BACKGROUND_SHADES = 128
_BAND_PIXELS = 1 << 18


def class_colour(index: int) -> str:
    return COLOURS[(index - 1) % len(COLOURS)]


def overlay_picture(pixels: np.ndarray, white: float, labels: np.ndarray, classes: int) -> Image.Image:
    """The image in grey, with each class but the background tinted."""
    shades = np.array([_BACKGROUND_SHADES] + [(256 - _BACKGROUND_SHADES) // (classes - 1)] * (classes - 1))
    palette = [np.linspace((0, 0, 0), (255, 255, 255), count) for count in shades]
    for index in range(1, classes):
        palette[index] += OPACITY * (ImageColor.getrgb(class_colour(index)) - palette[index])
    scale, first = (
        ((shades - 1) / white).astype(np.float32),
        (shades.cumsum() - shades + 0.5).astype(np.float32),
    )
    entries = np.empty_like(labels)
    rows = max(1, _BAND_PIXELS // labels.shape[1])
    for top in range(0, len(labels), rows):
        band = np.s_[top : top + rows]
        entries[band] = pixels[band].clip(0, white) * scale.take(labels[band]) + first.take(labels[band])
    return _with_palette(entries, np.concatenate(palette).round())


def mask_picture(labels: np.ndarray, classes: ClassMap) -> Image.Image:
    """The class map in the values of the masks that the model learned from, so that it can join them."""
    values = [classes.values(index)[0] for index in range(len(classes))]
    if max(values) < 256:
        return Image.fromarray(labels).point(values + [0] * (256 - len(values)))
    if max(values) < COLOUR:
        return Image.fromarray(np.array(values, np.uint16)[labels])
    colours = [ImageColor.getrgb(format_value(v)) if v >= COLOUR else (min(v, 255),) * 3 for v in values]
    return _with_palette(labels, np.array(colours))


def _with_palette(entries: np.ndarray, palette: np.ndarray) -> Image.Image:
    picture = Image.frombuffer("P", entries.shape[::-1], np.ascontiguousarray(entries), "raw", "P", 0, 1)
    picture.putpalette(palette.astype(np.uint8).tobytes())
    return picture

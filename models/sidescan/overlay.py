"""A class map drawn over its image. A palette keeps that to one byte a pixel."""

from collections.abc import Iterator

import numpy as np
from PIL import ImageColor

from ..inference.preparation import PreparedImage
from ..io.classes import IGNORE

# Okabe and Ito's colours, which readers with any colour vision can tell apart.
COLOURS = ("#e69f00", "#56b4e9", "#009e73", "#cc79a7", "#f0e442", "#d55e00", "#0072b2")
OPACITY = 0.5
_BACKGROUND_SHADES = 128


def class_colour(index: int) -> str:
    return COLOURS[(index - 1) % len(COLOURS)]


def overlay(
    image: PreparedImage, labels: np.ndarray, classes: int
) -> tuple[Iterator[np.ndarray], np.ndarray]:
    """The image in grey, with each class but the background tinted: bands of indices, and their palette."""
    shades = np.array([_BACKGROUND_SHADES] + [(256 - _BACKGROUND_SHADES) // (classes - 1)] * (classes - 1))
    palette = [np.linspace((0, 0, 0), (255, 255, 255), count) for count in shades]
    for index in range(1, classes):
        palette[index] += OPACITY * (ImageColor.getrgb(class_colour(index)) - palette[index])
    steps, first = (
        np.pad(each, (0, IGNORE + 1 - classes), constant_values=each[0]).astype(np.float32)
        for each in (shades - 1, shades.cumsum() - shades + 0.5)
    )
    bands = (
        (image.brightness(band) * steps.take(labels[band]) + first.take(labels[band])).astype(np.uint8)
        for band in image.raster.bands()
    )
    return bands, np.concatenate(palette).round().astype(np.uint8)

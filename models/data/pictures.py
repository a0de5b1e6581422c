"""Picture files as arrays."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

SUFFIXES = frozenset({".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})
_FULL_SCALES = (1, 255, 4095, 65535)


def open_picture(path: Path) -> Image.Image:
    """The decoded picture, upright as a viewer shows it. Any failure is a ValueError naming the file."""
    try:
        with warnings.catch_warnings():
            # Long records pass Pillow's warning size. Its hard limit, 179 million pixels, still holds.
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            with Image.open(path) as picture:
                ImageOps.exif_transpose(picture, in_place=True)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"{path}: not a readable picture ({error})") from error
    return picture


def is_grey(picture: Image.Image) -> bool:
    return picture.mode in ("L", "I", "F") or picture.mode.startswith("I;")


def read_picture(path: Path) -> np.ndarray:
    """Pixels at the file's own depth: (H, W) if grey, however it is stored, else (H, W, 3). No alpha."""
    picture = open_picture(path)
    if is_grey(picture):
        return np.asarray(picture)
    pixels = np.asarray(picture.convert("RGBA"))[..., :3]
    return pixels[..., 0].copy() if (pixels[..., :1] == pixels).all() else pixels


def read_grey(path: Path) -> tuple[np.ndarray, int]:
    """(H, W) pixels at the file's own depth, colour reduced to luma, and the value that stands for white."""
    picture = open_picture(path)
    pixels = np.asarray(picture if is_grey(picture) else picture.convert("L"))
    if pixels.dtype == np.uint8:
        return pixels, 255
    # Sonars often leave 8- or 12-bit samples unscaled in a deeper file, and float files have no set range.
    low, high = pixels.min(), pixels.max()
    if not 0 <= low <= high <= _FULL_SCALES[-1]:
        raise ValueError(f"{path}: pixels must lie in 0–{_FULL_SCALES[-1]}, but run from {low} to {high}")
    return pixels, next(scale for scale in _FULL_SCALES if high <= scale)


def read_image(path: Path) -> np.ndarray:
    """(H, W) float32 brightness in 0–1."""
    pixels, white = read_grey(path)
    return pixels.astype(np.float32) / np.float32(white)


def resample(pixels: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """float32 brightness is interpolated, with anti-aliasing. A uint8 class map takes the nearest pixel."""
    method = Image.Resampling.NEAREST if pixels.dtype == np.uint8 else Image.Resampling.BILINEAR
    return np.array(Image.fromarray(pixels).resize(shape[::-1], method))

"""Mask files as maps of values, whatever their encoding.

A value is a grey level (a class index is a dark one) or, from COLOUR upward, a packed colour.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor
from scipy import ndimage

from .pictures import is_grey, open_picture

COLOUR = 1 << 24
MAX_CLASSES = 32
_RINGING = 8  # levels by which a good JPEG misses a flat colour


def format_value(value: int) -> str:
    return str(value) if value < COLOUR else "#" + (value - COLOUR).to_bytes(3, "little").hex()


def parse_value(text: str) -> int:
    """The value written as a number, `#rrggbb` or a colour's name."""
    return int(text) if text.isdecimal() else int(_pack(np.array(ImageColor.getrgb(text))))


def _pack(colours: np.ndarray) -> np.ndarray:
    """Red is the low byte, so that values sort as red, green, blue, and as the PASCAL VOC palette does."""
    red, green, blue = (colours[..., channel].astype(np.int32) for channel in range(3))
    return np.where((red == green) & (red == blue), red, COLOUR | blue << 16 | green << 8 | red)


def _unpack(values: np.ndarray) -> np.ndarray:
    """Red, green and blue along a new last axis."""
    values = values[..., None]
    return np.where(values < COLOUR, values, values >> np.array([0, 8, 16], np.int32) & 255)


def _smeared(path: Path, evidence: str) -> ValueError:
    return ValueError(
        f"{path}: this mask is anti-aliased or JPEG-smeared ({evidence}). "
        "Export it again as PNG, with hard edges and one value per class."
    )


def _is_lossy(path: Path, picture: Image.Image) -> bool:
    if picture.format == "WEBP":
        return b"VP8L" not in path.read_bytes()  # the lossless kind's chunk; Pillow does not tell them apart
    return picture.format == "JPEG" or picture.info.get("compression") == "jpeg"


def _decode(picture: Image.Image) -> tuple[np.ndarray, dict[int, int]]:
    """The map of values, and each value's place in the file's palette if it has one."""
    if is_grey(picture):
        return np.asarray(picture), {}
    rgba = np.asarray(picture.convert("RGBA"))
    alpha = rgba[..., 3:].astype(np.uint16)
    values = _pack(rgba[..., :3] * alpha // 255)
    if picture.mode == "P":
        indices = np.asarray(picture)
        used, first = np.unique(indices, return_index=True)
        places = dict(zip(values.ravel()[first].tolist(), used.tolist(), strict=True))
        # A blank palette leaves only the indices to tell the classes apart.
        return (indices, {}) if len(places) == 1 < len(used) else (values, places)
    if not values.any() and alpha.min() < alpha.max():  # black ink on a transparent layer
        return alpha[..., 0], {}
    return values, {}


def read_values(path: Path) -> np.ndarray:
    return _decode(open_picture(path))[0]


@dataclass(frozen=True)
class Region:
    """The pixels of one mask that hold one value."""

    pixels: int
    brightness: float  # the image's mean there, in standard deviations from the whole image's mean
    solid: bool  # largely at least two pixels thick
    palette_index: int | None


def survey_mask(path: Path, image: np.ndarray) -> dict[int, Region]:
    """The mask's regions by value, after the checks that need no other mask."""
    picture = open_picture(path)
    if picture.size != image.shape[::-1]:
        raise ValueError(
            f"{path}: the mask is {picture.width}×{picture.height} pixels, "
            f"but its image is {image.shape[1]}×{image.shape[0]}"
        )
    values, places = _decode(picture)
    distinct = np.unique(values)
    if len(distinct) > MAX_CLASSES:
        raise _smeared(path, f"it holds {len(distinct)} values, and at most {MAX_CLASSES} can be classes")
    if not np.all((distinct >= 0) & (distinct < 2 * COLOUR) & (distinct == np.round(distinct))):
        raise ValueError(f"{path}: a mask must hold whole numbers from 0 up, not {distinct[:6].tolist()}")
    if _is_lossy(path, picture) and distinct.tolist() != [0, 255]:
        raise _smeared(path, "its compression is lossy")

    mean, deviation = image.mean(), max(image.std(), 1e-6)
    regions = {}
    for value in map(int, distinct):
        inside = values == value
        pixels, pairs = int(np.count_nonzero(inside)), inside[1:] & inside[:-1]
        regions[value] = Region(
            pixels=pixels,
            brightness=float((image[inside].mean() - mean) / deviation),
            solid=bool(4 * np.count_nonzero(pairs[:, 1:] & pairs[:, :-1]) >= pixels),
            palette_index=places.get(value),
        )
    return regions


def refuse_blends(paths: Sequence[Path], surveys: Sequence[dict[int, Region]]) -> None:
    """Refuses a value that is a hairline in every mask, if it is a step between others or all but equals one.

    A thin class, such as a track, is neither. Class indices are exempt: 1 may well lie between 0 and 2.
    """
    solid = {value for survey in surveys for value, region in survey.items() if region.solid}
    for path, survey in zip(paths, surveys, strict=True):
        hairlines = survey.keys() - solid
        if not hairlines or len(survey) < 3 or max(survey) < MAX_CLASSES:
            continue
        values = read_values(path).astype(np.int32)
        level = _unpack(values).sum(axis=-1)
        step = (ndimage.minimum_filter(level, 3) < level) & (level < ndimage.maximum_filter(level, 3))
        for value in sorted(hairlines):
            if step[values == value].mean() > 0.5:
                raise _smeared(path, f"the value {format_value(value)} occurs only along edges")
            others = _unpack(np.array(list(survey.keys() - {value})))
            if value >= MAX_CLASSES and abs(others - _unpack(np.array(value))).max(axis=-1).min() <= _RINGING:
                raise _smeared(
                    path, f"the value {format_value(value)} is a speck that all but equals another"
                )

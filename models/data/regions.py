"""What each mask holds, and which of its values are no classes but the marks of smoothing or JPEG."""

from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ..io.classes import MAX_CLASSES
from ..io.errors import naming
from ..io.masks import COLOUR, format_value, is_lossy, palette_values, unpack, value_bands
from ..io.rasters import open_raster

_RINGING = 8  # levels by which a good JPEG misses a flat colour
_SPECKS = 8  # pixels: too few to be a line


class Region(NamedTuple):
    """The pixels of one mask that hold one value."""

    pixels: int
    solid: bool  # largely at least two pixels thick
    palette_index: int | None
    coloured: bool  # in a file that can hold colours


Surveys = Mapping[Path, Mapping[int, Region]]


def _smeared(path: Path, evidence: str) -> ValueError:
    return ValueError(
        f"{path}: this mask is anti-aliased or JPEG-smeared ({evidence}). "
        "Export it again as PNG, with hard edges and one value per class."
    )


def survey_mask(path: Path, shape: tuple[int, int]) -> dict[int, Region]:
    """The regions, by value, of the mask of an image of this shape."""
    pixels, squares = Counter[int](), Counter[int]()
    with naming(path):
        mask = open_raster(path)
        if mask.shape != shape:
            raise ValueError(
                f"the mask is {mask.shape[1]}×{mask.shape[0]} pixels, but its image is {shape[1]}×{shape[0]}"
            )
        palette, places = palette_values(mask), dict[int, int]()
        for band, values in value_bands(mask):
            distinct = np.unique(values)
            if len(found := pixels.keys() | set(distinct.tolist())) > MAX_CLASSES + 1:
                raise _smeared(
                    path, f"it holds {len(found)} values, and at most {MAX_CLASSES} can be classes"
                )
            whole = (distinct >= 0) & (distinct == np.round(distinct))
            if not np.all(whole & ((distinct < 1 << 16) | (distinct >= COLOUR) & (distinct < 2 * COLOUR))):
                raise ValueError(
                    f"a mask must hold whole numbers from 0 to 65535, not {distinct[:6].tolist()}"
                )
            for value in map(int, distinct):
                inside = values == value
                pairs = inside[1:] & inside[:-1]
                pixels[value] += int(np.count_nonzero(inside))
                squares[value] += int(np.count_nonzero(pairs[:, 1:] & pairs[:, :-1]))
            if palette is not None:
                places |= {int(palette[index]): int(index) for index in np.unique(mask.stored(band).values)}
        coloured = mask.read(np.s_[0:1, 0:1]).values.ndim == 3
    return {
        value: Region(count, 4 * squares[value] >= count, places.get(value), coloured)
        for value, count in sorted(pixels.items())
    }


def find_strays(surveys: Surveys) -> dict[int, int]:
    """For each value that is only a few specks all but equal to another, such as 252 beside 255, that other.

    Masks that were smoothed, or saved with a loss that hides their classes, are refused.
    """
    solid = {value for survey in surveys.values() for value, region in survey.items() if region.solid}
    values = {value for survey in surveys.values() for value in survey}
    anchors = np.array(sorted(solid | values & {0, 255}) or [0])
    strays = {}
    for value in values - solid if max(values) >= MAX_CLASSES else ():  # among indices, 1 is no stray 0
        distances = np.abs(unpack(anchors) - unpack(np.array(value))).max(axis=-1)
        if 0 < distances.min() <= _RINGING:
            strays[value] = int(anchors[distances.argmin()])
    if max(strays, default=0) < MAX_CLASSES:  # beside an unlabelled 255, a line of 1s is a class
        lines = {
            value
            for path, survey in surveys.items()
            for value in strays.keys() & survey.keys()
            if survey[value].pixels > _SPECKS and _share(path, value, _has_like_neighbour) > 0.5
        }
        strays = {value: near for value, near in strays.items() if value not in lines}

    for path, survey in surveys.items():
        if values - strays.keys() != {0, 255} and is_lossy(path):
            raise _smeared(path, "its compression is lossy")
        # Class indices are exempt. Otherwise a thin class, such as a track, is no step between two others.
        if len(survey) > 2 and any(value >= MAX_CLASSES and value != 255 for value in survey):
            for value in sorted(survey.keys() - solid - strays.keys()):
                if _share(path, value, _is_step) > 0.5:
                    raise _smeared(path, f"the value {format_value(value)} occurs only along edges")
    return strays


def _share(path: Path, value: int, test: Callable[[np.ndarray, int], np.ndarray]) -> float:
    """Of the mask's pixels of this value, the share that pass `test`."""
    passed = [test(values, value)[values == value] for _, values in value_bands(open_raster(path))]
    return float(np.concatenate(passed).mean())


def _has_like_neighbour(values: np.ndarray, value: int) -> np.ndarray:
    return ndimage.convolve((values == value).view(np.uint8), np.ones((3, 3)), mode="constant") > 1


def _is_step(values: np.ndarray, value: int) -> np.ndarray:
    level = unpack(values.astype(np.int32)).sum(axis=-1)
    return (ndimage.minimum_filter(level, 3) < level) & (level < ndimage.maximum_filter(level, 3))

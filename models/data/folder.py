"""A data folder, read once and checked: its samples, classes and scales."""

import csv
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from pathlib import Path

import numpy as np
from more_itertools import map_reduce

from ..inference.preparation import Preparation, PreparedImage, sample_of, with_nodata
from ..inference.scales import Levels, Scale, storage_of
from ..io.classes import IGNORE, ClassMap
from ..io.errors import naming
from ..io.rasters import Window, open_raster
from ..io.text import open_text
from .labels import classes_of
from .layouts import find_pairs, pairs_of, part_named
from .regions import survey_mask

_NAMING_SAMPLES = 32
_DISTINCT = 0.5  # of an image's standard deviation, between a highlight and a shadow


@dataclass(frozen=True)
class Sample:
    """The same window of an image and its mask: all of them, unless it is a crop.

    Attributes:
        part: "train", "validation" or "test", in a folder with a published split.
        storage, levels: of the image's pixels. `levels` is None if it has no data.
    """

    group: str
    image: Path
    mask: Path
    shape: tuple[int, int]
    corner: tuple[int, int] = (0, 0)
    part: str | None = None
    storage: str = "8-bit"
    levels: Levels | None = None

    @property
    def window(self) -> Window:
        (top, left), (height, width) = self.corner, self.shape
        return slice(top, top + height), slice(left, left + width)

    def labels(self, classes: ClassMap) -> np.ndarray:
        return np.ascontiguousarray(classes.read(self.mask)[self.window])

    def load(self, classes: ClassMap, preparation: Preparation) -> tuple[np.ndarray, np.ndarray]:
        """The network's float32 input and its uint8 class map, both (H, W). No data is IGNORE."""
        with naming(self.image):
            prepared = PreparedImage(open_raster(self.image).cropped(self.window), preparation)
            image, missing = prepared.network_input(prepared.raster.whole)
        labels = self.labels(classes)
        if missing is not None:
            labels[missing] = IGNORE
        return image, preparation.resized(labels)


@dataclass(frozen=True)
class Location:
    """A data folder, or a folder of images and one of masks."""

    path: Path | None = None
    images: Path | None = None
    masks: Path | None = None

    def __post_init__(self) -> None:
        if not self.path and not (self.images and self.masks):
            raise ValueError("this needs images and masks: give --data DIR, or --images DIR and --masks DIR")
        if self.path and (self.images or self.masks):
            raise ValueError("give either --data, or --images and --masks")

    def __str__(self) -> str:
        return str(self.path or self.images)


def read_folder(
    location: Location,
    classes: ClassMap | None = None,
    *,
    nodata: float | None = None,
    other_values: bool = False,
    published: bool = True,
) -> tuple[list[Sample], ClassMap]:
    """Every sample, and the classes, inferred unless given. A fault is a ValueError naming the file.

    Without `published`, folders named train, val and test are groups like any other.
    """
    if location.images and location.masks:
        root, pairs = location.images.resolve().parent, list(pairs_of(location.images, location.masks))
    else:
        root, pairs = Path(str(location)).resolve(), find_pairs(Path(str(location)))
    samples, surveys = [], {}
    for pair in pairs:
        with naming(pair.image):
            raster = with_nodata(open_raster(pair.image), nodata)
            levels = Levels.of(pixels) if len(pixels := sample_of(raster)) else None
        surveys[pair.mask] = survey_mask(pair.mask, raster.shape)
        group = "-".join(name for name in pair.folders if not (published and part_named(name))) or root.name
        part, storage = pair.part if published else None, storage_of(raster.dtype)
        samples.append(Sample(group, pair.image, pair.mask, raster.shape, (0, 0), part, storage, levels))
    classes = classes or _listed_classes(samples[0].mask.with_name("_classes.csv"))
    return samples, classes_of(surveys, classes, other_values, lambda inferred: _named(inferred, samples))


def fit_scales(samples: Sequence[Sample]) -> dict[str, Scale]:
    """One scale for each way of storing pixels. 8 bits always run from 0 to 255."""
    deep = [(each.storage, each.levels) for each in samples if each.levels and each.storage != "8-bit"]
    levels = map_reduce(deep, itemgetter(0), itemgetter(1))
    with naming(samples[0].image.parent):
        return {storage: Scale.fit(images) for storage, images in sorted(levels.items())}


def _listed_classes(path: Path) -> ClassMap | None:
    """Roboflow lists each value and its class's name beside the masks."""
    if not path.is_file():
        return None
    with naming(path), open_text(path) as file:
        rows = [row for row in csv.reader(file) if len(row) == 2 and row[0].strip().isdecimal()]
        return ClassMap.parse(" ".join(f"{name}={value.strip()}" for value, name in rows))


def _named(classes: ClassMap, samples: Sequence[Sample]) -> ClassMap:
    """Two classes of which one is brighter than its image and one darker are a highlight and a shadow."""
    if len(classes) != 3:
        return classes
    contrasts = defaultdict(list)
    for sample in samples[:: len(samples) // _NAMING_SAMPLES + 1]:
        raster, labels = open_raster(sample.image), sample.labels(classes)
        for band in raster.bands():
            values, missing = raster.grey(band)
            values, inside = (each if missing is None else each[~missing] for each in (values, labels[band]))
            for index in np.intersect1d(inside, (1, 2)):
                contrasts[index].append(
                    (values[inside == index].mean() - values.mean()) / (values.std() or 1)
                )
    levels = [np.median(contrasts[index] or 0) for index in (1, 2)]
    if not (min(levels) < 0 < max(levels) and np.ptp(levels) > _DISTINCT):
        return classes
    return replace(
        classes, names=("background", *("highlight" if level > 0 else "shadow" for level in levels))
    )

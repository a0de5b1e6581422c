"""Data folders: `images/` and `masks/` with matching names, or a folder of such folders."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .classes import ClassMap, infer_classes
from .masks import format_value, read_values, refuse_blends, survey_mask
from .pictures import SUFFIXES, read_image

_MASK_SUFFIX = re.compile(r"[-_. ]mask$")


@dataclass(frozen=True)
class Sample:
    """The same window of an image and its mask: all of them, unless it is a crop."""

    group: str
    image: Path
    mask: Path
    shape: tuple[int, int]
    corner: tuple[int, int] = (0, 0)

    def load(self, classes: ClassMap) -> tuple[np.ndarray, np.ndarray]:
        """float32 brightness in 0–1 and the uint8 class map, both (H, W)."""
        image, labels = read_image(self.image), classes.apply(read_values(self.mask))
        window = tuple(
            slice(start, start + size) for start, size in zip(self.corner, self.shape, strict=True)
        )
        return image[window].copy(), labels[window].copy()


def read_folder(
    root: Path, classes: ClassMap | None = None, *, other_encodings: bool = False
) -> tuple[list[Sample], ClassMap]:
    """Every sample under `root`, each read once and checked, and the classes (inferred unless given).

    With `other_encodings`, the masks may mark the given classes by other values, if those can be told apart.
    A fault is a ValueError that names the file.
    """
    pairs = [(group, *pair) for group, folder in _groups(root).items() for pair in _pair(folder)]
    samples, surveys = [], []
    for group, image, mask in pairs:
        pixels = read_image(image)
        surveys.append(survey_mask(mask, pixels))
        samples.append(Sample(group, image, mask, pixels.shape))
    masks = [sample.mask for sample in samples]
    if classes is not None and all(survey.keys() <= classes.class_of.keys() for survey in surveys):
        return samples, classes
    refuse_blends(masks, surveys)
    if classes is None:
        return samples, infer_classes(masks, surveys)
    if other_encodings and (same := infer_classes(masks, surveys).numbered_as(classes)):
        return samples, same
    mask, value = next(
        (mask, value)
        for mask, survey in zip(masks, surveys, strict=True)
        for value in survey
        if value not in classes.class_of
    )
    raise ValueError(f"{mask}: the value {format_value(value)} is in none of the classes '{classes}'")


def pictures_in(folder: Path) -> list[Path]:
    pictures = [path for path in _visible(folder) if path.suffix.lower() in SUFFIXES]
    if not pictures:
        raise ValueError(f"{folder}: holds no pictures ({', '.join(sorted(SUFFIXES))})")
    return pictures


def _visible(folder: Path) -> list[Path]:
    entries = (path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))
    return sorted(entries, key=lambda path: path.name.casefold())


def _subfolder(folder: Path, name: str) -> Path | None:
    return next((path for path in _visible(folder) if path.name.casefold() == name and path.is_dir()), None)


def _groups(root: Path) -> dict[str, Path]:
    if not root.is_dir():
        raise ValueError(f"{root}: no such folder")

    def holds_data(folder: Path) -> bool:
        return folder.is_dir() and any(_subfolder(folder, name) for name in ("images", "masks"))

    if holds_data(root):
        return {root.resolve().name: root}
    groups = {folder.name: folder for folder in _visible(root) if holds_data(folder)}
    if not groups:
        raise ValueError(f"{root}: found no images/ and masks/ folders, here or one level down")
    return groups


def _pictures(folder: Path, name: str, stems: Container[str] | None = None) -> dict[str, Path]:
    """The pictures in `folder/name`, by stem in lower case. "a_mask" is "a", if `stems` lacks the former."""
    subfolder = _subfolder(folder, name)
    if subfolder is None:
        raise ValueError(f"{folder}: has no {name}/ folder")
    by_stem = defaultdict(list)
    for path in pictures_in(subfolder):
        stem = unicodedata.normalize("NFC", path.stem.casefold())
        by_stem[stem if stems is None or stem in stems else _MASK_SUFFIX.sub("", stem)].append(path)
    for first, *others in by_stem.values():
        if others:
            raise ValueError(f"{first}: {others[0].name} has the same name, so they cannot both be paired")
    return {stem: paths[0] for stem, paths in sorted(by_stem.items())}


def _pair(folder: Path) -> list[tuple[Path, Path]]:
    images = _pictures(folder, "images")
    masks = _pictures(folder, "masks", images)
    for files, partners, partner in ((images, masks, "mask"), (masks, images, "image")):
        if lone := [path for stem, path in files.items() if stem not in partners]:
            more = f" (nor for {len(lone) - 1} more)" if len(lone) > 1 else ""
            raise ValueError(f"{lone[0]}: there is no {partner} of the same name{more}")
    return [(images[stem], masks[stem]) for stem in images]

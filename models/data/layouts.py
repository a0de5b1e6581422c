"""The ways in which folders hold images and their masks."""

import re
import unicodedata
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..io.errors import naming
from ..io.rasters import SUFFIXES
from ..io.text import open_text

_IMAGES = ("images", "image", "imgs", "img", "img_dir", "jpegimages")
_MASKS = ("masks", "mask", "segmentationclass", "labels", "label", "annotations", "ann_dir", "gt")
_PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_MASK_SUFFIX = re.compile(r"[-_. ](mask|label|gt|seg)$")
_DEEPEST = 2  # folders below the root: a group and a part, in either order


class Pair(NamedTuple):
    """`folders` are those between the root and the files, less images/ and masks/."""

    folders: tuple[str, ...]
    image: Path
    mask: Path
    listed_as: str | None = None

    @property
    def part(self) -> str | None:
        """Where a published split puts it: "train", "validation" or "test"."""
        return self.listed_as or next(filter(None, map(part_named, self.folders)), None)


def part_named(folder: str) -> str | None:
    return _PARTS.get(folder.casefold())


def find_pairs(root: Path) -> list[Pair]:
    if not (pairs := list(_pairs_under(root, ()))):
        raise ValueError(
            f"{root}: found no images/ and masks/ here or below: name others with --images and --masks"
        )
    return pairs


def pairs_of(images: Path, masks: Path, folders: tuple[str, ...] = ()) -> Iterator[Pair]:
    """The pictures in two folders, or else in their subfolders of the same names."""
    if images.resolve() == masks.resolve() and (together := _together(images, folders)):
        yield from together
    elif _pictures(images) or not (subfolders := _subfolders(images)) or len(folders) == _DEEPEST:
        yield from _paired(folders, pictures_in(images), pictures_in(masks), _listed(images.parent))
    else:
        partners = _subfolders(masks)
        for name, subfolder in subfolders.items():
            if name not in partners:
                raise ValueError(f"{masks}: has no {subfolder.name}/ folder")
            yield from pairs_of(subfolder, partners[name], (*folders, subfolder.name))


def pictures_in(folder: Path) -> list[Path]:
    if not (pictures := _pictures(folder)):
        raise ValueError(f"{folder}: holds no pictures ({', '.join(sorted(SUFFIXES))})")
    return pictures


def _visible(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise ValueError(f"{folder}: no such folder")
    entries = (path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))
    return sorted(entries, key=lambda path: path.name.casefold())


def _pictures(folder: Path) -> list[Path]:
    return [path for path in _visible(folder) if path.suffix.lower() in SUFFIXES]


def _subfolders(folder: Path) -> dict[str, Path]:
    return {path.name.casefold(): path for path in _visible(folder) if path.is_dir()}


def _pairs_under(folder: Path, folders: tuple[str, ...]) -> Iterator[Pair]:
    subfolders = _subfolders(folder)
    images, masks = (next(filter(None, map(subfolders.get, names)), None) for names in (_IMAGES, _MASKS))
    if images and masks:
        yield from pairs_of(images, masks, folders)
    elif lone := subfolders.get("images") or subfolders.get("masks"):
        # A published test set may come without its labels.
        if not (lone == images and folders and part_named(folders[-1]) == "test"):
            raise ValueError(f"{folder}: has no {'masks' if lone == images else 'images'}/ folder")
    elif together := _together(folder, folders):
        yield from together
    elif len(folders) < _DEEPEST:
        for subfolder in subfolders.values():
            yield from _pairs_under(subfolder, (*folders, subfolder.name))


def _together(folder: Path, folders: tuple[str, ...]) -> list[Pair]:
    """Images with their masks beside them, as Roboflow exports them: a.jpg and a_mask.png."""
    pictures = {path: _key(path.stem) for path in _pictures(folder)}
    stems = set(pictures.values())
    masks = {path for path, stem in pictures.items() if stem != _MASK_SUFFIX.sub("", stem) in stems}
    images = [path for path in pictures if path not in masks]
    return _paired(folders, images, sorted(masks), {}) if 3 * len(masks) > len(pictures) else []


def _listed(root: Path) -> dict[str, str]:
    """Each stem's part, from PASCAL VOC's lists."""
    parts: dict[str, str] = {}
    for path in sorted((root / "ImageSets" / "Segmentation").glob("*.txt")):
        if part := part_named(path.stem):
            with naming(path), open_text(path) as file:
                parts |= {_key(line.strip()): part for line in file if line.strip()}
    return parts


def _key(stem: str) -> str:
    return unicodedata.normalize("NFC", stem.casefold())


def _by_stem(paths: Sequence[Path], stems: Container[str] | None = None) -> dict[str, Path]:
    """By stem in lower case. "a_mask" is "a", if `stems` lacks the former."""
    by_stem: dict[str, Path] = {}
    for path in paths:
        stem = _key(path.stem)
        if stems is not None and stem not in stems:
            stem = _MASK_SUFFIX.sub("", stem)
        if (first := by_stem.setdefault(stem, path)) != path:
            raise ValueError(f"{first}: {path.name} has the same name, so they cannot both be paired")
    return dict(sorted(by_stem.items()))


def _paired(
    folders: tuple[str, ...], image_files: Sequence[Path], mask_files: Sequence[Path], listed: dict[str, str]
) -> list[Pair]:
    images = _by_stem(image_files)
    masks = _by_stem(mask_files, images)
    if listed:  # the other images belong to other tasks, and a test set may be unlabelled
        wanted = {stem for stem, part in listed.items() if part != "test" or stem in masks}
        images, masks = (
            {stem: path for stem, path in each.items() if stem in wanted} for each in (images, masks)
        )
    for files, partners, partner in ((images, masks, "mask"), (masks, images, "image")):
        if lone := [path for stem, path in files.items() if stem not in partners]:
            more = f" (nor for {len(lone) - 1} more)" if len(lone) > 1 else ""
            raise ValueError(f"{lone[0]}: there is no {partner} of the same name{more}")
    return [Pair(folders, images[stem], masks[stem], listed.get(stem)) for stem in images]

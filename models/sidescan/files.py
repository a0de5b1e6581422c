"""Segmenting picture files into masks and overlays."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..data.folder import pictures_in
from ..data.pictures import read_grey
from ..data.stems import distinct_stems, refuse_overwriting
from .overlay import mask_picture, overlay_picture
from .segmenter import Segmenter

_GROUP_PIXELS = 1 << 18


class Paths(NamedTuple):
    image: Path
    mask: Path
    overlay: Path


class Loaded(NamedTuple):
    paths: Paths
    pixels: np.ndarray
    white: int


def segment_files(segmenter: Segmenter, inputs: Sequence[Path], out: Path) -> bool:
    """Segment pictures, and folders of them. An unreadable one is reported and skipped. True if none was."""
    plan = _plan(inputs, out)
    out.mkdir(parents=True, exist_ok=True)
    written = 0
    for group in _groups(_readable(plan)):
        maps = segmenter.segment_all([(pixels, white) for _, pixels, white in group])
        for (paths, pixels, white), labels in zip(group, maps, strict=True):
            if segmenter.outgrows_training(pixels.shape):
                print(
                    f"warning: {paths.image} is much larger than the model's training images, so it is cut "
                    "into pieces of their size. For whole tiles or strips, train seabed-tiles",
                    file=sys.stderr,
                )
            mask_picture(labels, segmenter.classes).save(paths.mask, compress_level=1)
            overlay_picture(pixels, white, labels, len(segmenter.classes)).save(
                paths.overlay, compress_level=1
            )
            print(f"{paths.image} -> {paths.mask}")
        written += len(group)
    return written == len(plan)


def _plan(inputs: Sequence[Path], out: Path) -> list[Paths]:
    images = [file for path in inputs for file in (pictures_in(path) if path.is_dir() else [path])]
    plan = [
        Paths(image, out / f"{stem}.mask.png", out / f"{stem}.overlay.png")
        for image, stem in zip(images, distinct_stems(images), strict=True)
    ]
    refuse_overwriting(images, (file for paths in plan for file in (paths.mask, paths.overlay)))
    return plan


def _readable(plan: Iterable[Paths]) -> Iterator[Loaded]:
    for paths in plan:
        try:
            yield Loaded(paths, *read_grey(paths.image))
        except ValueError as error:
            print(f"error: {error}", file=sys.stderr)


def _groups(images: Iterable[Loaded]) -> Iterator[list[Loaded]]:
    """Enough small images to fill batches. A large one ends its group."""
    group, pixels = [], 0
    for image in images:
        group.append(image)
        pixels += image.pixels.size
        if pixels >= _GROUP_PIXELS:
            yield group
            group, pixels = [], 0
    yield group

"""Segmenting picture files into masks and overlays."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..data.layouts import pictures_in
from ..inference.preparation import PreparedImage
from ..inference.segmenter import Segmenter
from ..io.classes import ClassMap
from ..io.errors import naming, reported
from ..io.masks import write_png
from ..io.output import check_outputs, distinct_stems, written
from .overlay import overlay


class Paths(NamedTuple):
    image: Path
    mask: Path
    overlay: Path


def segment_files(
    segmenter: Segmenter, classes: ClassMap, inputs: Sequence[Path], out: Path, overwrite: bool = False
) -> bool:
    """Segment pictures, and folders of them. A faulty one is reported and skipped. True if none was."""
    images = [file for path in inputs for file in (pictures_in(path) if path.is_dir() else [path])]
    plan = [
        Paths(image, out / f"{stem}.mask.png", out / f"{stem}.overlay.png")
        for image, stem in zip(images, distinct_stems(images), strict=True)
    ]
    check_outputs((file for paths in plan for file in paths[1:]), images, overwrite)
    done = 0
    for (paths, image), labels in segmenter.stream(_opened(segmenter, plan), lambda item: item[1]):
        with reported(), naming(paths.image):
            with written(paths.overlay, overwrite) as file:
                write_png(file, labels.shape, *overlay(image, labels, len(classes)))
            with written(paths.mask, overwrite) as file:
                classes.write(labels, file)
            print(f"{paths.image} -> {paths.mask}")
            done += 1
    return done == len(plan)


def _opened(segmenter: Segmenter, plan: Iterable[Paths]) -> Iterator[tuple[Paths, PreparedImage]]:
    preparation = segmenter.preparation
    for paths in plan:
        with reported():
            image = segmenter.open(paths.image)
            if preparation.resize and len(list(preparation.windows(image.raster.shape))) > 1:
                print(
                    f"warning: {paths.image} is much larger than the model's training images, so it is cut "
                    "into pieces of their size. For whole tiles or strips, train seabed-tiles",
                    file=sys.stderr,
                )
            if image.scale.decibels and image.scale not in (preparation.scales or {}).values():
                print(f"note: {paths.image} is mostly negative, so it is read as dB", file=sys.stderr)
            yield paths, image

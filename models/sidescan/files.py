"""Segmenting picture files into masks, overlays and lists of contacts."""

import io
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rasterio.crs import CRS

from ..data.layouts import pictures_in
from ..inference.contacts import Prediction, find_contacts, shadow_class
from ..inference.preparation import PreparedImage
from ..inference.segmenter import Segmenter
from ..io.classes import ClassMap
from ..io.errors import naming, reported
from ..io.masks import write_png
from ..io.output import check_outputs, distinct_stems, written
from .contact_list import contact_columns, write_geojson, write_table
from .georeference import Georeference
from .overlay import overlay


class Job(NamedTuple):
    image: Path
    place: Georeference | None
    outputs: dict[str, Path]  # by what follows the stem


def segment_files(
    segmenter: Segmenter,
    classes: ClassMap,
    inputs: Sequence[Path],
    out: Path,
    overwrite: bool = False,
    crs: CRS | None = None,
) -> bool:
    """Segment pictures, and folders of them. A faulty one is reported and skipped. True if none was."""
    images = [file for path in inputs for file in (pictures_in(path) if path.is_dir() else [path])]
    plan = [_job(image, out, stem, crs) for image, stem in zip(images, distinct_stems(images), strict=True)]
    check_outputs((file for job in plan for file in job.outputs.values()), images, overwrite)
    done = 0
    for (job, image), prediction in segmenter.stream(_opened(segmenter, plan), lambda item: item[1]):
        with reported(), naming(job.image):
            _write(job, image, prediction, classes, segmenter.min_confidence, overwrite)
            done += 1
        del prediction  # or a mosaic's maps would stay while the next one's are made
    return done == len(plan)


def _job(image: Path, out: Path, stem: str, crs: CRS | None) -> Job:
    try:
        place = Georeference.of(image, crs)
    except ValueError as error:
        place = None
        print(f"warning: {image} gets its contacts in pixels only: {error}", file=sys.stderr)
    endings = ["mask.png", "overlay.png", "contacts.csv"]
    if place is not None:
        endings += ["mask.tif", "contacts.geojson"] if place.on_earth else ["mask.tif"]
        if place.crs is None:
            print(f"warning: {image} names no coordinate system: for metres, give --crs", file=sys.stderr)
    return Job(image, place, {ending: out / f"{stem}.{ending}" for ending in endings})


def _write(
    job: Job, image: PreparedImage, prediction: Prediction, classes: ClassMap, floor: float, overwrite: bool
) -> None:
    found = find_contacts(prediction, classes.names)
    contacts = [contact for contact in found if contact.confidence >= floor]
    columns = contact_columns(contacts, shadow_class(classes.names) is not None, job.place)
    labels, paths = prediction.labels, job.outputs
    with written(paths["overlay.png"], overwrite) as file:
        write_png(file, labels.shape, *overlay(image, labels, len(classes)))
    classes.write(labels, mask := io.BytesIO())
    with written(paths["mask.png"], overwrite) as file:
        file.write(mask.getvalue())
    with written(paths["contacts.csv"], overwrite) as file:
        write_table(file, columns)
    if job.place is not None:
        with written(paths["mask.tif"], overwrite) as file:
            job.place.write_geotiff(mask.getvalue(), file)
    if "contacts.geojson" in paths:
        with written(paths["contacts.geojson"], overwrite) as file:
            write_geojson(file, columns)
    unlisted = f", and {len(found) - len(contacts)} below a confidence of {floor:g}"
    print(f"{job.image} -> {paths['mask.png']}")
    print(f"  {len(contacts)} contact(s){unlisted if len(found) > len(contacts) else ''}")


def _opened(segmenter: Segmenter, plan: Iterable[Job]) -> Iterator[tuple[Job, PreparedImage]]:
    preparation = segmenter.preparation
    for job in plan:
        with reported():
            image = segmenter.open(job.image)
            if preparation.resize and len(list(preparation.windows(image.raster.shape))) > 1:
                print(
                    f"warning: {job.image} is much larger than the model's training images, so it is cut "
                    "into pieces of their size. For whole tiles or strips, train seabed-tiles",
                    file=sys.stderr,
                )
            if image.scale.decibels and image.scale not in (preparation.scales or {}).values():
                print(f"note: {job.image} is mostly negative, so it is read as dB", file=sys.stderr)
            yield job, image

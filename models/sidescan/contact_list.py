"""An image's contacts as a table, and as GeoJSON."""

import json
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np

from ..inference.contacts import Contact, Size
from .georeference import Georeference
from .tables import write_csv

Columns = dict[str, list[Any]]
_DEGREE_DIGITS = 8  # a millimetre


def contact_columns(contacts: Sequence[Contact], shadows: bool, place: Georeference | None) -> Columns:
    """Which columns there are depends on the model and the image, never on what was found."""
    centres = np.reshape([contact.centre for contact in contacts], (-1, 2))
    columns: Columns = {
        "contact": list(range(1, len(contacts) + 1)),
        "class": [contact.class_name for contact in contacts],
        "confidence": [round(contact.confidence, 3) for contact in contacts],
        **_pair(("column", "row"), centres, 1),
        **_sizes([contact.size() for contact in contacts], "px", shadows, 1),
    }
    if place is None:
        return columns
    columns |= _pair(("x", "y"), place.on_map(centres), _DEGREE_DIGITS)
    if place.on_earth:
        columns |= _pair(("longitude", "latitude"), place.in_degrees(centres), _DEGREE_DIGITS)
    if place.crs is not None:
        columns |= _sizes([*map(Contact.size, contacts, place.to_metres(centres))], "m", shadows, 3)
    return columns


def write_table(file: BinaryIO, columns: Columns) -> None:
    write_csv(file, list(columns), zip(*columns.values(), strict=True))


def write_geojson(file: BinaryIO, columns: Columns) -> None:
    """A point for each contact, as RFC 7946 defines it, with the table's row as its properties."""
    rows = (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Point", "coordinates": [row["longitude"], row["latitude"]]},
            "properties": row,
        }
        for row in rows
    ]
    file.write(json.dumps({"type": "FeatureCollection", "features": features}, allow_nan=False).encode())


def _pair(names: tuple[str, str], points: np.ndarray, digits: int) -> Columns:
    return dict(zip(names, points.round(digits).T.tolist(), strict=True))


def _sizes(sizes: Sequence[Size], unit: str, shadows: bool, digits: int) -> Columns:
    return {
        f"{name}_{unit}": [
            None if size[index] is None else round(size[index] or 0.0, digits) for size in sizes
        ]
        for index, name in enumerate(Size._fields if shadows else Size._fields[:2])
    }

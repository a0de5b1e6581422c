"""Contacts: the objects in a class map, each with its shadow and its size."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import ConvexHull

from .components import Regions
from .sparse_map import SparseMap

REACH = 8  # pixels. An object's echo often comes in pieces, and its shadow may start a little beyond it.
CERTAIN = 255  # in a map of confidence


class Prediction(NamedTuple):
    """Two uint8 maps of an image. Outside the background, the confidence is the class's probability."""

    labels: np.ndarray
    confidence: np.ndarray | SparseMap


class Size(NamedTuple):
    length: float
    width: float
    shadow_length: float | None


@dataclass(frozen=True)
class Contact:
    """
    Attributes:
        confidence: the mean probability of its pixels.
        centre: the mean column and row of its pixels.
        outline, shadow_outline: (column, row) of the vertices of its convex hull, and of its shadow's.
    """

    class_name: str
    confidence: float
    centre: np.ndarray
    outline: np.ndarray
    shadow_centre: np.ndarray | None = None
    shadow_outline: np.ndarray | None = None

    def size(self, to_ground: np.ndarray | None = None) -> Size:
        """In pixels, or in the units into which the 2×2 matrix `to_ground` turns a (column, row) step.

        The width is that of the narrowest strip that holds the contact, and the length runs along that strip.
        The shadow's length is its longest chord in the direction in which it lies from the contact.
        """
        scale = np.eye(2) if to_ground is None else to_ground.T
        points = (self.outline - self.centre) @ scale
        normals = ConvexHull(points).equations[:, :2]
        x, y = normals[np.ptp(points @ normals.T, axis=0).argmin()]
        width, length = sorted(np.ptp(points @ [[x, -y], [y, x]], axis=0).tolist())
        if self.shadow_outline is None or self.shadow_centre is None:
            return Size(length, width, None)
        shadow, away = (self.shadow_outline - self.centre) @ scale, (self.shadow_centre - self.centre) @ scale
        return Size(length, width, _longest_chord(shadow, np.arctan2(away[1], away[0])))


def shadow_class(names: Sequence[str]) -> int | None:
    """The first class with the word shadow in its name, unless it is the only one beside the background."""
    named = (i for i, name in enumerate(names) if i and re.search(r"(?i)(?<![a-z])shadows?(?![a-z])", name))
    return next(named, None) if len(names) > 2 else None


def object_classes(names: Sequence[str]) -> list[int]:
    return [index for index in range(1, len(names)) if index != shadow_class(names)]


def confidences(regions: Regions) -> np.ndarray:
    return regions.mean_weights() / CERTAIN


def contact_regions(prediction: Prediction, index: int, min_confidence: float) -> Regions:
    regions = Regions.of(prediction.labels, index, REACH, prediction.confidence)
    return regions.where(confidences(regions) >= min_confidence)


def find_contacts(prediction: Prediction, names: Sequence[str], min_confidence: float = 0.0) -> list[Contact]:
    """The contacts of every class but the shadow's, the most confident first."""
    objects = {index: contact_regions(prediction, index, min_confidence) for index in object_classes(names)}
    found = [
        (names[index], float(confidence), centre, _hull(corners))
        for index, regions in objects.items()
        for confidence, centre, corners in zip(
            confidences(regions), regions.centres(), regions.corners(), strict=True
        )
    ]
    shadow = shadow_class(names)
    shadows = _shadows(prediction.labels, shadow, [*objects.values()]) if shadow and found else {}
    contacts = (Contact(*each, *shadows.get(number, (None, None))) for number, each in enumerate(found))
    return sorted(contacts, key=lambda contact: -contact.confidence)


def _shadows(
    labels: np.ndarray, index: int, objects: Sequence[Regions]
) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """By contact, its shadow's centre and outline: the largest of those that border no other contact more."""
    shadows = Regions.of(labels, index, REACH)
    if not len(shadows):
        return {}
    borders = sparse.hstack([shadows.adjacency(each, REACH) for each in objects], format="csr")
    owners, cast = np.ravel(borders.argmax(axis=1)), np.diff(borders.indptr) > 0
    shadows = shadows.where(cast)
    each = zip(shadows.areas(), owners[cast].tolist(), shadows.centres(), shadows.corners(), strict=True)
    outlined = ((area, owner, centre, _hull(corners)) for area, owner, centre, corners in each)
    return {owner: (centre, hull) for _, owner, centre, hull in sorted(outlined, key=lambda row: row[0])}


def _hull(points: np.ndarray) -> np.ndarray:
    return points[ConvexHull(points).vertices]


def _longest_chord(polygon: np.ndarray, angle: float) -> float:
    """Of a convex polygon, at this angle to the x axis. One end of it is a vertex."""
    edges = ConvexHull(polygon).equations  # inside, normal · point + offset ≤ 0
    clearance = -(polygon @ edges[:, :2].T + edges[:, 2])
    approach = edges[:, :2] @ [np.cos(angle), np.sin(angle)]
    # From each vertex, forward and back, to the first edge in the way.
    reaches = ((clearance[:, way > 1e-9] / way[way > 1e-9]).min(axis=1) for way in (approach, -approach))
    return float(max(reach.max() for reach in reaches))

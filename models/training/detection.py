"""Scores of contacts: how many labelled objects are found, and how many contacts are false."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from rich.table import Table
from rich.text import Text
from scipy import sparse
from scipy.sparse.csgraph import maximum_bipartite_matching

from ..inference.components import Regions
from ..inference.contacts import REACH, Prediction, contact_regions, object_classes

MIN_IOU = 0.1  # so that neither a speck on an object nor a blanket over it counts as finding it
RATES = {"detection_rate": "detection rate", "false_contacts_per_image": "false contacts per image"}


def count_contacts(
    prediction: Prediction, labels: np.ndarray, names: Sequence[str], min_confidence: float
) -> np.ndarray:
    """(classes, 3): labelled objects, those found, and false contacts. Each contact finds at most one."""
    counts = np.zeros((len(names), 3), np.int64)
    for index in object_classes(names):
        objects, contacts = (
            Regions.of(labels, index, REACH),
            contact_regions(prediction, index, min_confidence),
        )
        shared = objects.overlaps(contacts).tocoo()
        union = objects.areas()[shared.row] + contacts.areas()[shared.col] - shared.data
        close = shared.data >= MIN_IOU * union
        pairs = sparse.csr_array((shared.data[close], (shared.row[close], shared.col[close])), shared.shape)
        found = np.count_nonzero(maximum_bipartite_matching(pairs) >= 0)
        counts[index] = len(objects), found, len(contacts) - found
    return counts


@dataclass(frozen=True)
class ContactScores:
    classes: tuple[str, ...]
    counts: np.ndarray  # `count_contacts`, summed over the images
    images: int
    min_confidence: float

    def as_dict(self) -> dict[str, dict[str, float | None]]:
        """`{class: {name: value}}` for each class of objects, with None for 0/0."""
        rows = {self.classes[index]: self.counts[index].tolist() for index in object_classes(self.classes)}
        return {
            name: {
                "objects": objects,
                "found": found,
                "false_contacts": false,
                "detection_rate": found / objects if objects else None,
                "false_contacts_per_image": false / self.images,
            }
            for name, (objects, found, false) in rows.items()
        }

    def table(self) -> Table:
        title = "Contacts" + (
            f" of confidence {self.min_confidence:g} or more" if self.min_confidence else ""
        )
        table = Table("class", "objects", *RATES.values(), title=title)
        for name, scores in self.as_dict().items():
            rates = ("-" if scores[rate] is None else f"{scores[rate]:.3f}" for rate in RATES)
            table.add_row(Text(name), str(scores["objects"]), *rates)
        return table

"""Crops around labelled targets, like those that the seabed paper's data sets consist of."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from ..io.classes import IGNORE, ClassMap
from .folder import Sample

MARGIN = 8  # pixels


def crops_around_targets(samples: Sequence[Sample], classes: ClassMap) -> Iterator[Sample]:
    """One window per target. Labelled regions whose margins touch, as highlight and shadow do, are one."""
    for sample in samples:
        labelled = ~np.isin(sample.labels(classes), (0, IGNORE))
        targets, _ = ndimage.label(ndimage.maximum_filter(labelled, 2 * MARGIN + 1))
        for rows, columns in ndimage.find_objects(targets):
            yield replace(sample, shape=targets[rows, columns].shape, corner=(rows.start, columns.start))

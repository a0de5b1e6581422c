"""A record with its true tracks."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d

LONGEST_PAUSE = 10  # rows without a sound in which a source still counts as sounding


class Scene(NamedTuple):
    image: np.ndarray  # (rows, columns) float32, NaN where data is lost
    columns: np.ndarray  # (targets, rows): the true column, NaN where the target is absent or out of view
    sounding: np.ndarray  # (targets, rows): False there too, and in a target's silences
    wrap: bool = False  # the last column neighbours the first

    @property
    def label(self) -> np.ndarray:
        """The nearest pixel to each sounding target."""
        label = np.zeros(self.image.shape, bool)
        nearest = np.rint(self.columns[self.sounding]).astype(int)
        label[self.sounding.nonzero()[1], nearest % self.image.shape[1]] = True
        return label

    def within(self, visible: np.ndarray) -> "Scene":
        """Without the (targets, rows) points that are not `visible`."""
        return self._replace(
            columns=np.where(visible, self.columns, np.nan), sounding=self.sounding & visible
        )

    def in_view(self) -> "Scene":
        return self.within((self.columns >= -0.5) & (self.columns < self.image.shape[1] - 0.5))


def bridged(active: np.ndarray, longest: int = LONGEST_PAUSE) -> np.ndarray:
    """`active`, with gaps of up to `longest` rows filled in along the last axis. `longest` is even."""
    padded = np.pad(active, [(0, 0)] * (active.ndim - 1) + [(longest, longest)])
    return minimum_filter1d(maximum_filter1d(padded, longest + 1), longest + 1)[..., longest:-longest]

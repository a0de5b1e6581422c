"""Connected regions of a class map. They are run-length encoded, so a mosaic needs no image of labels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ..io.rasters import Raster
from .sparse_map import SparseMap

_ROW = 1 << 32  # a pixel's key is row · _ROW + column, which sorts in reading order


@dataclass(frozen=True)
class Regions:
    """Runs of pixels along rows, in reading order. Each array has one entry for each run."""

    first: np.ndarray  # the key of its first pixel
    length: np.ndarray
    weight: np.ndarray  # the sum of its pixels' weights
    region: np.ndarray  # the number of its region, from 0

    @classmethod
    def of(
        cls, labels: np.ndarray, index: int, reach: int, weights: np.ndarray | SparseMap | None = None
    ) -> "Regions":
        """The pixels of class `index`. Two that are within `reach` rows and columns are in one region."""
        parts = []
        for band in Raster.of(labels).bands():
            keys = np.flatnonzero(labels[band] == index)
            values = np.ones(len(keys)) if weights is None else weights[band].ravel()[keys].astype(float)
            rows, columns = np.divmod(keys, labels.shape[1])
            keys = (rows + band[0].start) * _ROW + columns
            starts = np.flatnonzero(np.diff(keys, prepend=-2) != 1)
            parts.append((keys[starts], np.diff(starts, append=len(keys)), np.add.reduceat(values, starts)))
        first, length, weight = map(np.concatenate, zip(*parts, strict=True))
        runs = cls(first, length, weight, np.arange(len(first)))
        for rows_down in range(reach + 1) if len(first) else ():
            ours, theirs = runs._pairs(runs, rows_down, reach)
            links = _counts(runs.region[ours], runs.region[theirs], (len(runs), len(runs)))
            _, merged = connected_components(links, directed=False)
            runs = replace(runs, region=merged[runs.region])
        return runs

    def __len__(self) -> int:
        return int(self.region.max(initial=-1)) + 1

    @property
    def last(self) -> np.ndarray:
        return self.first + self.length - 1

    def areas(self) -> np.ndarray:
        return np.bincount(self.region, self.length).astype(int)

    def mean_weights(self) -> np.ndarray:
        return np.bincount(self.region, self.weight) / self.areas()

    def centres(self) -> np.ndarray:
        """(regions, 2): the mean column and row of each one's pixels."""
        rows, columns = np.divmod(self.first, _ROW)
        middles = (columns + (self.length - 1) / 2, rows)
        sums = [np.bincount(self.region, middle * self.length) for middle in middles]
        return np.stack(sums, axis=1) / self.areas()[:, None]

    def corners(self) -> Iterator[np.ndarray]:
        """For each region, the (column, row) of its runs' corners. A pixel's centre has whole numbers."""
        order = np.argsort(self.region, kind="stable")
        for runs in np.split(order, np.bincount(self.region).cumsum())[:-1]:
            rows, columns = np.divmod(self.first[runs], _ROW)
            sides = (columns - 0.5, columns + self.length[runs] - 0.5)
            yield np.concatenate([np.stack([x, rows + dy], axis=1) for x in sides for dy in (-0.5, 0.5)])

    def where(self, kept: np.ndarray) -> "Regions":
        """The regions for which `kept` is true, numbered afresh in the same order."""
        runs = kept[self.region]
        region = (kept.cumsum() - 1)[self.region[runs]]
        return Regions(self.first[runs], self.length[runs], self.weight[runs], region)

    def overlaps(self, other: "Regions") -> sparse.csr_array:
        """How many pixels each of these regions shares with each of the other's."""
        ours, theirs = self._pairs(other, 0, 0)
        first = np.maximum(self.first[ours], other.first[theirs])
        last = np.minimum(self.last[ours], other.last[theirs])
        return _counts(self.region[ours], other.region[theirs], (len(self), len(other)), last - first + 1)

    def adjacency(self, other: "Regions", reach: int) -> sparse.csr_array:
        """For each of these regions and each of the other's, how many pairs of runs lie within `reach`."""
        total = sparse.csr_array((len(self), len(other)), dtype=int)
        for rows_down in range(-reach, reach + 1):
            ours, theirs = self._pairs(other, rows_down, reach)
            total += _counts(self.region[ours], other.region[theirs], total.shape)
        return total

    def _pairs(self, other: "Regions", rows_down: int, reach: int) -> tuple[np.ndarray, np.ndarray]:
        """Indices of our runs, and of the other's that lie `rows_down` lower and within `reach` columns."""
        start = np.searchsorted(other.last, self.first + rows_down * _ROW - reach)
        counts = np.searchsorted(other.first, self.last + rows_down * _ROW + reach, "right") - start
        ours = np.repeat(np.arange(len(counts)), counts)
        return ours, np.arange(len(ours)) + (start + counts - counts.cumsum())[ours]


def _counts(
    rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int], values: np.ndarray | None = None
) -> sparse.csr_array:
    """The values, or ones, summed at each (row, column)."""
    return sparse.csr_array((np.ones(len(rows), int) if values is None else values, (rows, columns)), shape)

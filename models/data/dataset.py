"""Samples as a network sees them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from ..inference.preparation import Preparation
from ..io.classes import ClassMap
from .augmentation import Augmentation
from .folder import Sample

_CACHE_BYTES = 512 << 20


class Samples(Protocol):
    """Pairs of a float (C, H, W) image and its (H, W) or (1, H, W) class numbers, as tensors or arrays.

    A training set may draw from the global generators of Python, NumPy and torch, which are seeded for each
    sample. One with a `set_epoch(epoch)` method is told the epoch, to seed a generator of its own.
    """

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> tuple[Any, Any]: ...


@dataclass(frozen=True)
class Data:
    """Training, validation and test samples.

    Attributes:
        classes: their names, background first.
        ignore_index: a label left out of the loss and the metrics.
        metadata: JSON values to keep with the model, as the checkpoint's `config["data"]`.
        motion: labels are the tracker's (3, H, W) `track_maps`, in place of class numbers.
    """

    train: Samples
    validation: Samples
    test: Samples = ()
    classes: tuple[str, ...] = ("background", "target")
    ignore_index: int | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    motion: bool = False


@dataclass
class SegmentationDataset:
    """Items are a float32 image (1, H, W) and its uint8 class map (H, W).

    An item depends on `seed`, the epoch and its index alone, so a resumed run sees what it would have seen.
    """

    samples: Sequence[Sample]
    classes: ClassMap
    preparation: Preparation
    augmentation: Augmentation | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        self.epoch = 0
        self._cache: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._cached_bytes = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        image, labels = self._prepared(index)
        if self.augmentation:
            rng = np.random.default_rng([self.seed, self.epoch, index])
            image, labels = self.augmentation(image, labels, rng)
        return image[None].copy(), labels.copy()

    def of_group(self, group: str | None) -> "SegmentationDataset":
        """The samples of one group, or of all for None."""
        return replace(self, samples=[sample for sample in self.samples if group in (None, sample.group)])

    def class_pixels(self) -> np.ndarray:
        """How many pixels each class has in these samples, before augmentation."""
        maps = (self._prepared(index)[1].ravel() for index in range(len(self)))
        return np.sum([np.bincount(labels, minlength=256) for labels in maps], axis=0)[: len(self.classes)]

    def _prepared(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        if index in self._cache:
            return self._cache[index]
        item = self.samples[index].load(self.classes, self.preparation)
        if self._cached_bytes < _CACHE_BYTES:
            self._cache[index] = item
            self._cached_bytes += sum(array.nbytes for array in item)
        return item

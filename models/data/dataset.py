"""Samples as a network sees them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .augmentation import Augmentation
from .classes import ClassMap
from .folder import Sample
from .pictures import resample

SEABED_LEVEL = 0.3
_CACHE_BYTES = 512 << 20


@dataclass(frozen=True)
class Preparation:
    """What is done to every image, in training and after it.

    Attributes:
        resize: the side of the square that an image is scaled to.
        normalize: undo the sonar's gain, by scaling the median of the lit pixels to SEABED_LEVEL.
    """

    resize: int | None = None
    normalize: bool = False

    def image(self, image: np.ndarray) -> np.ndarray:
        if self.normalize:
            # The water column and a tile's black padding may fill most of the image, so they are left out.
            sparse = image[::2, ::2]
            lit = sparse[sparse > sparse.mean() / 2]
            image = image * np.float32(SEABED_LEVEL / np.median(lit)) if lit.size else image
        return resample(image, (self.resize, self.resize)) if self.resize else image

    def labels(self, labels: np.ndarray) -> np.ndarray:
        return resample(labels, (self.resize, self.resize)) if self.resize else labels


class SegmentationDataset:
    """Items are a float32 image (1, H, W) and its uint8 class map (H, W).

    An item depends on `seed`, the epoch and its index alone, so a resumed run sees what it would have seen.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        classes: ClassMap,
        preparation: Preparation,
        augmentation: Augmentation | None = None,
        seed: int = 0,
    ) -> None:
        self.samples, self.classes = samples, classes
        self.preparation, self.augmentation, self.seed = preparation, augmentation, seed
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
            image, labels = self.augmentation(
                image, labels, np.random.default_rng([self.seed, self.epoch, index])
            )
        return image[None].copy(), labels.copy()

    def of_group(self, group: str | None) -> "SegmentationDataset":
        """The samples of one group, or of all for None."""
        samples = [sample for sample in self.samples if group in (None, sample.group)]
        return SegmentationDataset(samples, self.classes, self.preparation, self.augmentation, self.seed)

    def class_pixels(self) -> np.ndarray:
        """How many pixels each class has in these samples, before augmentation."""
        maps = (self._prepared(index)[1].ravel() for index in range(len(self)))
        return np.sum([np.bincount(labels, minlength=len(self.classes)) for labels in maps], axis=0)

    def _prepared(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        if index in self._cache:
            return self._cache[index]
        image, labels = self.samples[index].load(self.classes)
        item = self.preparation.image(image), self.preparation.labels(labels)
        if self._cached_bytes < _CACHE_BYTES:
            self._cache[index] = item
            self._cached_bytes += sum(array.nbytes for array in item)
        return item

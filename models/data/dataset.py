"""Samples as tensors: resized or cropped, flipped and given noise."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Dataset

from .classes import ClassMap
from .folder import Sample

NOISE_LEVEL = 0.05  # the seabed paper's variance of speckle and Gaussian noise, and share of salt and pepper
_CACHE_BYTES = 512 << 20


def resize_image(image: np.ndarray, side: int) -> np.ndarray:
    return np.array(Image.fromarray(image).resize((side, side), Image.Resampling.BILINEAR))


def add_noise(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Speckle, Gaussian or salt-and-pepper noise, chosen at random, as MATLAB's imnoise defines them."""
    kind = rng.integers(3)
    if kind == 0:
        noisy = image * (1 + (12 * NOISE_LEVEL) ** 0.5 * (rng.random(image.shape, np.float32) - 0.5))
    elif kind == 1:
        noisy = image + NOISE_LEVEL**0.5 * rng.standard_normal(image.shape, np.float32)
    else:
        draw = rng.random(image.shape, np.float32)
        noisy = np.where(draw < NOISE_LEVEL, draw < NOISE_LEVEL / 2, image)
    return noisy.clip(0, 1)


class SegmentationDataset(Dataset[tuple[torch.Tensor, torch.Tensor]]):
    """Items are a float32 image (1, H, W) in 0–1 and an int64 class map (H, W).

    An item depends on `seed`, the epoch and its index alone, so a resumed run sees what it would have seen.
    `resize` is the side of a square. `crop` is the (height, width) of a random window, of which a share
    `on_target` holds a labelled pixel. Each sample appears `repeat` times an epoch.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        classes: ClassMap,
        *,
        resize: int | None = None,
        crop: tuple[int, int] | None = None,
        on_target: float = 0.5,
        flip: bool = False,
        noise: bool = False,
        repeat: int = 1,
        seed: int = 0,
    ) -> None:
        self.samples, self.classes = samples, classes
        self.resize, self.crop, self.on_target = resize, crop, on_target
        self.flip, self.noise, self.repeat, self.seed = flip, noise, repeat, seed
        self.epoch = 0
        self._cache: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._cached_bytes = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self.samples) * self.repeat

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        if not 0 <= index < len(self):
            raise IndexError(index)
        image, labels = self._load(index % len(self.samples))
        rng = np.random.default_rng([self.seed, self.epoch, index])
        if self.crop:
            image, labels = self._random_crop(image, labels, self.crop, rng)
        if self.flip:
            axes = tuple(axis for axis in (0, 1) if rng.random() < 0.5)
            image, labels = np.flip(image, axes), np.flip(labels, axes)
        if self.noise:
            image = add_noise(image, rng)
        return torch.from_numpy(image.copy())[None], torch.from_numpy(labels.astype(np.int64))

    def class_pixels(self) -> np.ndarray:
        """How many pixels each class has in these samples, after resizing."""
        maps = (self._load(index)[1].ravel() for index in range(len(self.samples)))
        return np.sum([np.bincount(labels, minlength=len(self.classes)) for labels in maps], axis=0)

    def _load(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        if index in self._cache:
            return self._cache[index]
        image, labels = self.samples[index].load(self.classes)
        if self.resize:
            image = resize_image(image, self.resize)
            labels = np.asarray(Image.fromarray(labels).resize(image.shape, Image.Resampling.NEAREST))
        if self._cached_bytes < _CACHE_BYTES:
            self._cache[index] = image, labels
            self._cached_bytes += image.nbytes + labels.nbytes
        return image, labels

    def _random_crop(
        self, image: np.ndarray, labels: np.ndarray, size: tuple[int, int], rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        shortfall = [(0, max(0, want - have)) for want, have in zip(size, image.shape, strict=True)]
        if any(after for _, after in shortfall):
            image, labels = np.pad(image, shortfall, "symmetric"), np.pad(labels, shortfall, "symmetric")
        last = np.subtract(image.shape, size)
        corner = rng.integers(last + 1)
        if rng.random() < self.on_target and len(labelled := np.flatnonzero(labels > 0)):
            pixel = np.unravel_index(rng.choice(labelled), labels.shape)
            corner = np.clip(pixel - rng.integers(size), 0, last)
        window = np.s_[corner[0] : corner[0] + size[0], corner[1] : corner[1] + size[1]]
        return image[window], labels[window]

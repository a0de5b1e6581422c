"""The batches that the training loop draws from a data set."""

import random
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from ..data.dataset import Data

# A worker that is spawned runs the user's script again, and Python spawns by default from 3.14 on.
CAN_FORK = sys.platform == "linux"


def collate(
    samples: list[tuple[Any, Any]], data: Data, memory_format: torch.memory_format
) -> tuple[Tensor, Tensor]:
    """Checked (N, C, H, W) images and (N, H, W) labels, or (N, 3, H, W) track maps."""
    images, labels = ([torch.as_tensor(item) for item in column] for column in zip(*samples, strict=True))
    if data.motion:
        return torch.stack(images), torch.stack(labels)
    for image, label in zip(images, labels, strict=True):
        if image.ndim != 3 or label.shape not in (image.shape[1:], (1, *image.shape[1:])):
            raise ValueError(
                "a sample must be a (C, H, W) image and (H, W) labels, "
                f"not {tuple(image.shape)} and {tuple(label.shape)}"
            )
    if len(shapes := {tuple(image.shape) for image in images}) > 1:
        raise ValueError(f"a batch holds images of different shapes, {sorted(shapes)}: crop or resize them")
    batch = torch.stack(images).to(torch.float32, memory_format=memory_format)
    maps = torch.stack([label.reshape(batch.shape[2:]) for label in labels])
    _check_labels(maps.numpy(), len(data.classes), data.ignore_index)
    return batch, maps


def _check_labels(labels: np.ndarray, classes: int, ignore_index: int | None) -> None:
    """Here, on the host, since a binary cross-entropy would take a 0/255 mask and give a number."""
    known = (labels >= 0) & (labels <= classes - 1)
    if not known.all() and len(unknown := np.setdiff1d(labels[~known], [ignore_index or 0])):
        raise ValueError(f"labels must be class numbers from 0 to {classes - 1}, but one is {unknown[0]}")


@dataclass
class TrainingBatches(Dataset):
    """One rank's share of each step's batch: a pure function of the seed and the step.

    Shuffled epochs follow one another without a break, so every batch is full. Neither resuming nor the
    number of ranks and workers changes what a step sees.
    """

    data: Data
    batch_size: int
    seed: int
    rank: int = 0
    ranks: int = 1
    memory_format: torch.memory_format = torch.contiguous_format

    def load(
        self, steps: range, workers: int = 0, pin_memory: bool = False
    ) -> Iterator[tuple[Tensor, Tensor]]:
        start = "fork" if workers and CAN_FORK else None
        for batch in DataLoader(
            self,
            None,
            sampler=steps,
            num_workers=workers,
            pin_memory=pin_memory,
            multiprocessing_context=start,
        ):
            if isinstance(batch, Exception):
                raise batch
            yield batch

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor] | Exception:
        try:
            return self._batch(step)
        except (ValueError, OSError) as error:  # raised in a worker, its message would gain a traceback
            return error

    def _batch(self, step: int) -> tuple[Tensor, Tensor]:
        positions = range(step * self.batch_size, (step + 1) * self.batch_size)
        samples = [self._sample(position) for position in positions[self.rank :: self.ranks]]
        return collate(samples, self.data, self.memory_format)

    def _sample(self, position: int) -> tuple[Any, Any]:
        size = len(self.data.train)
        epoch, place = divmod(position, size)
        if hasattr(self.data.train, "set_epoch"):
            self.data.train.set_epoch(epoch)
        _seed_global_generators(hash((self.seed, position)) % 2**32)
        return self.data.train[int(_shuffled(size, self.seed, epoch)[place])]


def _seed_global_generators(seed: int) -> None:
    """For data sets that augment with them, as torchvision's transforms do."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


@lru_cache(maxsize=2)
def _shuffled(size: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(size)

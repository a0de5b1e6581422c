"""What the training loop needs of a data set, and the batches that it draws from one."""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from .recipe import checked_arguments

# The functions that a recipe's `data.source` can name. The table's other keys are their arguments.
SOURCES = {
    "btr": "training.sources:btr",
    "folder": "data.source:folder",
    "wide": "training.sources:wide",
}


class Samples(Protocol):
    """Pairs of a float (C, H, W) image and its (H, W) or (1, H, W) class numbers, as tensors or arrays.

    A training set with a `set_epoch(epoch)` method is told the epoch, to vary its augmentation. An epoch and
    an index must always give the same pair, or a resumed run would differ from an unbroken one.
    """

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> tuple[Any, Any]: ...


@dataclass(frozen=True)
class Data:
    """
    Attributes:
        classes: their names, background first.
        ignore_index: a label left out of the loss and the metrics.
        metadata: JSON values to keep with the model, as the checkpoint's `config["data"]`.
    """

    train: Samples
    validation: Samples
    test: Samples = ()
    classes: tuple[str, ...] = ("background", "target")
    ignore_index: int | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)


def load_data(table: Mapping[str, Any]) -> Data:
    """The data that a recipe's `[data]` table describes."""
    options = dict(table)
    name = options.pop("source", "folder")
    if name not in SOURCES:
        raise ValueError(f"recipe: data.source must be one of {', '.join(SOURCES)}, not {name!r}")
    source = pkgutil.resolve_name(f"btrkernels.models.{SOURCES[name]}")
    return source(**checked_arguments(source, options, "data"))


def collate(samples: list[tuple[Any, Any]]) -> tuple[Tensor, Tensor]:
    """Channels-last (N, C, H, W) images and (N, H, W) labels."""
    images, labels = ([torch.as_tensor(item) for item in column] for column in zip(*samples, strict=True))
    if len(shapes := {tuple(image.shape) for image in images}) > 1:
        raise ValueError(f"a batch holds images of different shapes, {sorted(shapes)}: crop or resize them")
    batch = torch.stack(images).to(torch.float32, memory_format=torch.channels_last)
    return batch, torch.stack(labels).reshape(len(batch), *batch.shape[2:])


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

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor]:
        positions = range(step * self.batch_size, (step + 1) * self.batch_size)
        return collate([self._sample(position) for position in positions[self.rank :: self.ranks]])

    def _sample(self, position: int) -> tuple[Any, Any]:
        size = len(self.data.train)
        epoch, place = divmod(position, size)
        if hasattr(self.data.train, "set_epoch"):
            self.data.train.set_epoch(epoch)
        return self.data.train[int(_shuffled(size, self.seed, epoch)[place])]


@lru_cache(maxsize=2)
def _shuffled(size: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(size)

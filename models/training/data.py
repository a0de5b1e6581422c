"""What the training loop needs of a data set, and the batches that it draws from one."""

import pkgutil
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, Subset

from .recipe import checked_arguments

# The functions that a recipe's `data.source` can name. The table's other keys are their arguments.
SOURCES = {
    "btr": "training.sources:btr",
    "folder": "data.source:folder",
    "wide": "training.sources:wide",
}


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
    if str(name) not in SOURCES:
        raise ValueError(f"recipe: data.source must be one of {', '.join(SOURCES)}, not {name!r}")
    source = pkgutil.resolve_name(f"btrkernels.models.{SOURCES[name]}")
    return source(**checked_arguments(source, options, "data"))


def first(samples: Samples, count: int | None) -> Samples:
    """At most `count` samples, or all of them for None."""
    return Subset(samples, range(len(samples))[:count])  # type: ignore[arg-type]


def memory_format_of(network: nn.Module) -> torch.memory_format:
    """Channels-last for a network that was converted to it. Others may `view` their activations."""
    converted = any(
        weight.ndim == 4
        and not weight.is_contiguous()
        and weight.is_contiguous(memory_format=torch.channels_last)
        for weight in network.parameters()
    )
    return torch.channels_last if converted else torch.contiguous_format


def collate(
    samples: list[tuple[Any, Any]], classes: int, ignore_index: int | None, memory_format: torch.memory_format
) -> tuple[Tensor, Tensor]:
    """Checked (N, C, H, W) images and (N, H, W) labels."""
    images, labels = ([torch.as_tensor(item) for item in column] for column in zip(*samples, strict=True))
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
    _check_labels(maps.numpy(), classes, ignore_index)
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
        for batch in DataLoader(self, None, sampler=steps, num_workers=workers, pin_memory=pin_memory):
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
        return collate(samples, len(self.data.classes), self.data.ignore_index, self.memory_format)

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

"""Scoring a network on a data set."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import reduce
from rich.console import Console
from torch import Tensor, nn

from ..btr.normalise import NORMAL_SCORES, normal_scores
from ..data.source import unseen_images
from .checkpoint import load_checkpoint
from .data import Data, Samples, collate, first, load_data, memory_format_of
from .metrics import Scores, confusion_matrix
from .ranks import from_main, this_rank
from .report import progress_bar

BATCH_PIXELS = 2**19


def evaluate(
    run: str | Path,
    data: Data | str | Path | None = None,
    *,
    network: nn.Module | None = None,
    limit: int | None = None,
    classes: str | None = None,
    everything: bool = False,
) -> Scores:
    """Score a run's best checkpoint, in float32, on images that it has not seen.

    Args:
        data: a folder of images and masks, or a `Data`, whose test set is used. Default: the run's test set.
        network: the module to load the weights into, if the run trained one that was made in Python.
        limit: score only this many images, the first ones.
        classes: a folder's mask values by class, where they differ from those of the training folder.
        everything: also score a folder's images that the run was trained or validated on.
    """
    checkpoint = from_main(lambda: load_checkpoint(run))
    config = checkpoint.config
    if data is None:
        table = config.get("recipe", {}).get("data")
        if table is None:
            raise ValueError(f"{run} does not say where its data came from: give --data DIR")
        data = table.get("path") or load_data(table)
    samples: Samples
    if isinstance(data, Data):
        samples, names, ignore_index, left_out = data.test, data.classes, data.ignore_index, 0
    else:
        images, left_out = unseen_images(Path(data), config["data"], classes=classes, everything=everything)
        names, ignore_index = images.classes.names, None
        samples = _NormalScores(images) if config["data"].get("input") == NORMAL_SCORES else images
    if len(names) != len(config["classes"]):
        raise ValueError(f"the data has the classes {list(names)}, but the model has {config['classes']}")
    samples = first(samples, limit)
    if not len(samples):
        raise ValueError("there are no test images")
    if network is None:
        network = checkpoint.network()
    else:
        checkpoint.load_into(network)
    rank = this_rank()
    with progress_bar(Console(stderr=True, quiet=not rank.is_main_process)) as bar:
        task = bar.add_task("scoring", total=len(samples))
        scores = score(
            network.to(rank.device),
            samples,
            names,
            ignore_index,
            on_batch=lambda size: bar.advance(task, size * rank.num_processes),
        )
    return dataclasses.replace(scores, left_out=left_out)


@torch.no_grad()
def score(
    network: nn.Module,
    samples: Samples,
    classes: tuple[str, ...],
    ignore_index: int | None = None,
    loss: Callable[[Tensor, Tensor], Tensor] | None = None,
    on_batch: Callable[[int], None] = lambda size: None,
) -> Scores:
    """Run `network`, in evaluation mode, on `samples` of any sizes. Ranks share the work."""
    state, memory_format = this_rank(), memory_format_of(network)
    network.eval()
    confusion = torch.zeros(len(classes), len(classes), dtype=torch.int64, device=state.device)
    total_loss = torch.zeros((), device=state.device)
    for batch in _batches(samples, state.process_index, state.num_processes):
        images, labels = collate(batch, len(classes), ignore_index, memory_format)
        logits, labels = network(images.to(state.device)), labels.to(state.device)
        confusion += confusion_matrix(logits, labels, len(classes), ignore_index)
        total_loss += torch.nan if loss is None else loss(logits, labels) * len(images)
        on_batch(len(images))
    confusion, total_loss = reduce([confusion, total_loss], "sum")
    return Scores(classes, confusion.cpu(), len(samples), total_loss.item() / len(samples))


@dataclasses.dataclass
class _NormalScores:
    """Records as the tracker's network reads them."""

    records: Samples

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        record, labels = self.records[index]
        return normal_scores(record), labels


def _batches(samples: Samples, rank: int, ranks: int) -> Iterator[list[tuple[Any, Any]]]:
    """Neighbours of one shape, about BATCH_PIXELS at a time. Batches do not depend on the number of ranks."""
    height, width = samples[0][1].shape[-2:]
    size = max(1, BATCH_PIXELS // (height * width))
    for start in range(rank * size, len(samples), ranks * size):
        chunk = (samples[index] for index in range(start, min(start + size, len(samples))))
        for _, alike in itertools.groupby(chunk, key=lambda sample: sample[0].shape):
            yield list(alike)

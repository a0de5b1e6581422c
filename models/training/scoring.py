"""Scoring a network on samples that are prepared already, as validation does."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from accelerate.utils import reduce
from torch import Tensor, nn

from ..data.dataset import Data, Samples
from ..inference.predictions import check_finite, memory_format_of, predicted_classes
from ..inference.preparation import Preparation
from ..inference.windows import batches
from .batches import collate
from .metrics import Scores, confusion_matrix
from .ranks import this_rank

BATCH_PIXELS = 2**19


@torch.no_grad()
def score(
    network: nn.Module,
    samples: Samples,
    data: Data,
    loss: Callable[[Tensor, Tensor], Tensor] | None = None,
    on_images: Callable[[int], None] = lambda count: None,
) -> Scores:
    """Run `network`, in evaluation mode, on `samples` of `data`, of any sizes. Ranks share the work."""
    state, memory_format, classes = this_rank(), memory_format_of(network), len(data.classes)
    network.eval()
    confusion = torch.zeros(classes, classes, dtype=torch.int64, device=state.device)
    total_loss, windows, total_logits = torch.zeros(3, device=state.device).unbind()
    for share in _shares(samples, state.process_index, state.num_processes):
        pieces = (piece for index in share for piece in _windows(*samples[index], data))
        for batch in batches(pieces, lambda piece: tuple(piece[0].shape[-2:]), BATCH_PIXELS):
            images, labels = collate(batch, data, memory_format)
            logits, labels = network(images.to(state.device)), labels.to(state.device)
            on_track, true = (
                (logits[:, :1], (labels[:, 0] >= 0.5).byte()) if data.motion else (logits, labels)
            )
            confusion += confusion_matrix(predicted_classes(on_track), true, classes, data.ignore_index)
            total_loss += torch.nan if loss is None else loss(logits, labels) * len(images)
            total_logits += logits.sum(dtype=torch.float32)
            windows += len(images)
        on_images(len(share))
    confusion, total_loss, windows, total_logits = reduce(
        [confusion, total_loss, windows, total_logits], "sum"
    )
    if loss is None:  # otherwise the loss shows it
        check_finite(total_logits.isfinite())
    return Scores(data.classes, confusion.cpu(), len(samples), (total_loss / windows).item())


def _shares(samples: Samples, rank: int, ranks: int) -> Iterator[range]:
    """This rank's runs of samples. Batches lie within one, and so do not depend on the number of ranks."""
    height, width = samples[0][1].shape[-2:]
    size = max(1, BATCH_PIXELS // (height * width))
    for start in range(rank * size, len(samples), ranks * size):
        yield range(start, min(start + size, len(samples)))


def _windows(image: Any, labels: Any, data: Data) -> Iterator[tuple[Any, Any]]:
    """The windows in which `segment` would show the image to the network. Each pixel is labelled in one."""
    preparation = Preparation.of(data.metadata)
    if preparation.window is None or preparation.resize:
        yield image, labels
        return
    for rows, columns in preparation.windows(labels.shape):
        kept = np.full_like(labels[rows.seen, columns.seen], data.ignore_index)
        kept[rows.kept_in_tile, columns.kept_in_tile] = labels[rows.kept, columns.kept]
        yield image[:, rows.seen, columns.seen], kept

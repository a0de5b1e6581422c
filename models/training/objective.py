"""The loss that a recipe's `[loss]` table describes."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.distributed import ProcessGroup
from torch.nn import functional as F

import btrkernels

from ..data.dataset import Data
from .recipe import Loss

FREQUENCY_SAMPLES = 1000


class Objective:
    def __init__(self, loss: Loss, data: Data, device: torch.device) -> None:
        check_weights(loss, data)
        self.loss = loss
        self.ignore_index = data.ignore_index
        self.class_weights = inverse_frequency(data).to(device) if loss.class_weights != "equal" else None

    def __call__(
        self, logits: Tensor, labels: Tensor, progress: float = 1.0, group: ProcessGroup | None = None
    ) -> Tensor:
        """The loss at `progress` (0-1) through the run, pooled over the ranks of `group`."""
        if self.loss.name == "ce":
            return self._cross_entropy(logits, labels, group)
        value = self._tversky(logits, labels, group)
        weight = self.loss.cross_entropy * max(0.0, 1 - progress / (self.loss.fade or math.inf))
        return value + weight * self._cross_entropy(logits, labels, group) if weight else value

    def _tversky(self, logits: Tensor, labels: Tensor, group: ProcessGroup | None) -> Tensor:
        loss, single = self.loss, logits.shape[1] == 1
        return btrkernels.tversky_loss(
            logits,
            labels,
            alpha=loss.alpha,
            beta=loss.beta,
            gamma=loss.gamma if loss.name in ("ftl", "mftl") else 1.0,
            modified=loss.name in ("mtl", "mftl"),
            per_image=loss.per_image,
            ignore_index=self.ignore_index,
            include_background=single or loss.include_background,
            class_weight=None if single else self.class_weights,
            process_group=group,
        )

    def _cross_entropy(self, logits: Tensor, labels: Tensor, group: ProcessGroup | None) -> Tensor:
        """The mean over pixels, each weighted by its class."""
        weights = torch.ones_like(labels, dtype=torch.float32)
        if self.ignore_index is not None:
            weights = (labels.long() != self.ignore_index).float()
            labels = labels * weights.bool()
        if self.class_weights is not None:
            weights = weights * self.class_weights[labels.long()]
        if logits.shape[1] == 1:
            losses = F.binary_cross_entropy_with_logits(
                logits[:, 0].float(), labels.float(), reduction="none"
            )
        else:
            losses = F.cross_entropy(logits.float(), labels.long(), reduction="none")
        total = weights.sum()
        if group is not None:  # DDP averages gradients, so each rank divides by the mean of the totals
            torch.distributed.all_reduce(total, group=group)
            total /= group.size()
        return (losses * weights).sum() / total.clamp(min=torch.finfo().tiny)


def check_weights(loss: Loss, data: Data) -> None:
    overlap_alone = loss.name != "ce" and not loss.cross_entropy
    if loss.class_weights != "equal" and overlap_alone and len(data.classes) == 2:
        raise ValueError(
            f"class weights do nothing for {loss.name} with a single class beside the background: "
            "weigh its misses with loss.alpha and loss.beta, or use weighted-ce"
        )


def inverse_frequency(data: Data) -> Tensor:
    """One over each class's share of the training pixels, and 0 for a class with none."""
    classes, size = len(data.classes), len(data.train)
    if hasattr(data.train, "class_pixels"):
        counts = data.train.class_pixels()
    else:
        maps = (np.asarray(data.train[i][1]) for i in range(0, size, math.ceil(size / FREQUENCY_SAMPLES)))
        counts = sum(np.bincount(m[m != data.ignore_index].astype(np.intp), minlength=classes) for m in maps)
    return torch.from_numpy(np.divide(counts.sum(), counts, out=np.zeros(classes), where=counts > 0)).float()

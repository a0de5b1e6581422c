"""The loss that a recipe's `[loss]` table describes."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.distributed import ProcessGroup
from torch.nn import functional as F

import btrkernels

from ..data.dataset import Data
from ..io.classes import IGNORE
from ..networks.tracker import LEAST_RATE_ERROR
from .recipe import Loss

FREQUENCY_SAMPLES = 1000
_RATE_WEIGHT = 0.25  # against finding the track, which matters more


class Objective:
    def __init__(self, loss: Loss, data: Data, device: torch.device) -> None:
        check_weights(loss, data)
        self.loss, self.motion = loss, data.motion
        unused = max(IGNORE, len(data.classes))  # marks padding
        self.ignore_index = unused if data.ignore_index is None else data.ignore_index
        self.class_weights = inverse_frequency(data).to(device) if loss.class_weights != "equal" else None

    def __call__(
        self, logits: Tensor, labels: Tensor, progress: float = 1.0, group: ProcessGroup | None = None
    ) -> Tensor:
        """The loss at `progress` (0-1) through the run, pooled over the ranks of `group`.

        Logits that are smaller than the labels are upsampled inside the loss.
        """
        if self.motion:
            on_track = self._segmentation(logits[:, :1], labels[:, :1], progress, group)
            return on_track + motion_loss(logits, labels)
        return self._segmentation(logits, labels, progress, group)

    def _segmentation(
        self, logits: Tensor, labels: Tensor, progress: float, group: ProcessGroup | None
    ) -> Tensor:
        loss, single = self.loss, logits.shape[1] == 1
        if loss.name == "ce":
            alpha, beta, cross_entropy = 0.0, 0.0, 1.0
        else:
            alpha, beta = loss.alpha, loss.beta
            cross_entropy = loss.cross_entropy * max(0.0, 1 - progress / (loss.fade or math.inf))
        return btrkernels.tversky_loss(
            logits,
            labels,
            alpha=alpha,
            beta=beta,
            gamma=loss.gamma if loss.name in ("ftl", "mftl") else 1.0,
            modified=loss.name in ("mtl", "mftl"),
            per_image=loss.per_image,
            ignore_index=self.ignore_index,
            include_background=single or loss.include_background,
            class_weight=None if single and not cross_entropy else self.class_weights,
            process_group=group,
            cross_entropy=cross_entropy,
            upsample=True,
        )


def motion_loss(predicted: Tensor, maps: Tensor) -> Tensor:
    """The negative log likelihood of sounding (Bernoulli) and of the rate (Laplace), on the tracks' pixels.

    It is divided by the number of all pixels, as the cross-entropy that it is added to is.
    """
    on_track = maps[:, 0].nonzero(as_tuple=True)
    _, sounding_logit, rate, log_error = predicted.movedim(1, -1)[on_track].float().T
    weight, sounding, true_rate = maps.movedim(1, -1)[on_track].T
    error = log_error.exp() + LEAST_RATE_ERROR
    of_rate = (rate - true_rate).abs() / error + (error / LEAST_RATE_ERROR).log()
    of_sounding = F.binary_cross_entropy_with_logits(sounding_logit, sounding, reduction="none")
    return weight @ (of_sounding + _RATE_WEIGHT * of_rate) / maps[:, 0].numel()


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

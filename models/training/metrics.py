"""Pixel-exact scores, pooled over a data set."""

import math
from dataclasses import dataclass

import torch
from rich.table import Table
from rich.text import Text
from torch import Tensor
from torchmetrics.functional.classification import multiclass_confusion_matrix

from .detection import ContactScores

# Each metric is TP / (TP + a·FP + b·FN). These are (a, b).
METRICS = {"recall": (0, 1), "precision": (1, 0), "f1": (0.5, 0.5), "f3": (0.1, 0.9), "iou": (1, 1)}


def confusion_matrix(
    predicted: Tensor, labels: Tensor, classes: int, ignore_index: int | None = None
) -> Tensor:
    """Pixel counts, indexed by [labelled class, predicted class]."""
    return multiclass_confusion_matrix(
        predicted.long(), labels.long(), classes, ignore_index=ignore_index, validate_args=False
    )


@dataclass(frozen=True)
class Scores:
    classes: tuple[str, ...]
    confusion: Tensor
    images: int
    loss: float = math.nan
    left_out: int = 0  # images that the model has seen, or that are not for test
    contacts: ContactScores | None = None  # for a folder of images

    def per_class(self, metric: str) -> Tensor:
        """The metric for each class: NaN where it is 0/0, as recall is for a class that is never labelled."""
        counts = self.confusion.double()
        hits = counts.diagonal()
        false_positive_weight, false_negative_weight = METRICS[metric]
        errors = false_positive_weight * (counts.sum(0) - hits) + false_negative_weight * (
            counts.sum(1) - hits
        )
        return hits / (hits + errors)

    def mean(self, metric: str) -> float:
        """The mean over the classes but the background, of those that have a value; 0 if none has."""
        return torch.nanmean(self.per_class(metric)[1:]).nan_to_num().item()

    def as_dict(self) -> dict[str, dict[str, float | None]]:
        """`{class: {metric: value}}`, with None for 0/0."""
        columns = {metric: self.per_class(metric).tolist() for metric in METRICS}
        return {
            name: {
                metric: None if math.isnan(values[row]) else values[row] for metric, values in columns.items()
            }
            for row, name in enumerate(self.classes)
        }

    def table(self) -> Table:
        title = "1 image" if self.images == 1 else f"{self.images} images"
        table = Table("class", "recall", "precision", "F1", "F3", "IoU", title=title)
        if self.left_out:
            table.caption = f"{self.left_out} left out: seen in training, or not for test"
        for name, scores in self.as_dict().items():
            table.add_row(
                Text(name), *("-" if value is None else f"{value:.4f}" for value in scores.values())
            )
        return table

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torchmetrics import functional as peer

from btrkernels.models.training import scoring
from btrkernels.models.training.metrics import Scores, confusion_matrix

from .toys import squares, toy_data

TWO = ("background", "target")


def test_worked_values():
    scores = Scores(TWO, torch.tensor([[90, 6], [1, 3]]), images=1)  # TP 3, FP 6, FN 1
    want = {"recall": 3 / 4, "precision": 3 / 9, "f1": 6 / 13, "f3": 30 / 45, "iou": 3 / 10}
    assert scores.as_dict()["target"] == pytest.approx(want)


@given(st.integers(2, 4), st.integers(0, 1000))
def test_every_metric_matches_torchmetrics(classes, seed):
    torch.manual_seed(seed)
    logits, labels = torch.randn(2, classes, 9, 7), torch.randint(classes + 1, (2, 9, 7))
    scores = Scores(
        tuple("abcd"[:classes]), confusion_matrix(logits.argmax(1), labels, classes, classes), images=2
    )
    options = {"task": "multiclass", "num_classes": classes, "average": "none", "ignore_index": classes}
    for metric, want in {
        "recall": peer.recall(logits, labels, **options),
        "precision": peer.precision(logits, labels, **options),
        "f1": peer.f1_score(logits, labels, **options),
        "f3": peer.fbeta_score(logits, labels, beta=3.0, **options),
        "iou": peer.jaccard_index(logits, labels, **options),
    }.items():
        torch.testing.assert_close(scores.per_class(metric).float(), want)


def test_zero_over_zero_is_not_a_score():
    scores = Scores(("background", "found", "absent"), torch.tensor([[5, 0, 0], [1, 1, 0], [0, 0, 0]]), 1)
    assert set(scores.as_dict()["absent"].values()) == {None}
    assert scores.mean("iou") == 0.5


@pytest.mark.parametrize("batch_pixels", [1, 500, 10**6])
def test_counts_are_pooled_over_images_of_different_sizes(monkeypatch, batch_pixels):
    monkeypatch.setattr(scoring, "BATCH_PIXELS", batch_pixels)
    samples = squares(3, 0) + squares(2, 1, side=20) + squares(2, 2)
    threshold = nn.Conv2d(1, 1, 1)
    threshold.load_state_dict({"weight": torch.ones(1, 1, 1, 1), "bias": torch.tensor([-0.8])})
    hits = sum((image > 0.8).sum() for image, _ in samples)
    labelled = sum(labels.sum() for _, labels in samples)
    scores = scoring.score(threshold, samples, toy_data())
    assert scores.confusion.tolist() == [[5 * 144 + 2 * 400 - labelled, 0], [labelled - hits, hits]]

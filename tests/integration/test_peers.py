"""The loss against MONAI's and segmentation_models_pytorch's, translated as docs/integration.md says."""

from itertools import product

import pytest
import torch
import torch.nn.functional as F

from btrkernels import tversky_loss
from tests.ops.loss_parity import run_loss
from tests.ops.parity import assert_close

IGNORED = 255
SHAPE = (2, 3, 7, 9)


@pytest.fixture(scope="module")
def monai():
    return pytest.importorskip("monai.losses").TverskyLoss


@pytest.fixture(scope="module")
def smp():
    return pytest.importorskip("segmentation_models_pytorch.losses").TverskyLoss


def agree(peer, input, target, **options):
    want = run_loss(peer, input, target, dtype=torch.float64)
    assert_close(run_loss(tversky_loss, input, target, **options), want)


def make_input(activation, shape=SHAPE):
    return torch.rand(shape) if activation == "none" else 2 * torch.randn(shape)


def with_ignored(target, ignore_index):
    return (
        target if ignore_index is None else target.masked_fill(torch.rand(target.shape) < 0.2, ignore_index)
    )


@pytest.mark.parametrize("activation", ["sigmoid", "softmax", "none"])
@pytest.mark.parametrize("labels", ["map", "ignored", "one-hot", "soft"])
def test_monai(monai, labels, activation):
    ignore_index = IGNORED if labels == "ignored" else None
    target = with_ignored(torch.randint(3, (2, 1, 7, 9)), ignore_index)
    if labels in ("one-hot", "soft"):
        target = torch.rand(SHAPE) if labels == "soft" else F.one_hot(target[:, 0], 3).movedim(-1, 1).float()
    for batch, include_background, smooth in product([False, True], [False, True], [1e-5, 1]):
        same = {
            "alpha": 0.3,
            "beta": 0.7,
            "include_background": include_background,
            "ignore_index": ignore_index,
        }
        peer = monai(
            to_onehot_y=target.shape[1] == 1,
            sigmoid=activation == "sigmoid",
            softmax=activation == "softmax",
            smooth_nr=smooth,
            smooth_dr=smooth,
            batch=batch,
            **same,
        )
        agree(
            peer,
            make_input(activation),
            target,
            activation=activation,
            per_image=not batch,
            smooth=smooth,
            **same,
        )


@pytest.mark.parametrize("sides", [(30,), (7, 9), (3, 4, 5)])
def test_monai_defaults_on_one_class_in_any_rank(monai, sides):
    input = torch.randn(2, 1, *sides)
    target = (torch.rand_like(input) < 0.3).float()
    agree(monai(sigmoid=True), input, target, alpha=0.5, beta=0.5, per_image=True)
    summed = monai(sigmoid=True, reduction="sum")
    agree(lambda *args: summed(*args) / 2, input, target, alpha=0.5, beta=0.5, per_image=True)


@pytest.mark.parametrize("ignore_index", [None, IGNORED])
@pytest.mark.parametrize("mode", ["binary", "multilabel", "multiclass"])
def test_smp(smp, mode, ignore_index):
    shape = (2, 1, 7, 9) if mode == "binary" else SHAPE
    target = torch.randint(3, (2, 7, 9)) if mode == "multiclass" else torch.randint(2, shape)
    target = with_ignored(target, ignore_index)
    if mode == "binary":
        pairs = [({"gamma": gamma}, {"gamma": gamma}) for gamma in (1, 0.75, 1.3)]
    else:
        pairs = [
            ({}, {}),
            ({"classes": [1, 2]}, {"include_background": False}),
            ({"classes": [0, 2]}, {"class_weight": [1, 0, 1]}),
            ({"class_weights": [1, 2, 5]}, {"class_weight": [1, 2, 5]}),
            ({"class_weights": [1, 2, 5], "classes": [1, 2]}, {"class_weight": [0, 2, 5]}),
        ]
    for (theirs, ours), from_logits, smooth in product(pairs, [False, True], [0, 1]):
        activation = ("softmax" if mode == "multiclass" else "sigmoid") if from_logits else "none"
        same = {"alpha": 0.3, "beta": 0.7, "smooth": smooth, "ignore_index": ignore_index}
        peer = smp(mode, from_logits=from_logits, **same, **theirs)
        agree(peer, make_input(activation, shape), target, activation=activation, **same, **ours)


def test_smp_takes_the_power_after_the_mean_and_the_log_of_the_index(smp):
    input, target = torch.randn(SHAPE), torch.randint(3, (2, 7, 9))
    plain = tversky_loss(input, target, alpha=0.5, beta=0.5, smooth=0)
    assert_close([smp("multiclass", gamma=2)(input, target)], [plain**2])
    input, target = input[:, :1], target > 0
    plain = tversky_loss(input, target, alpha=0.5, beta=0.5, smooth=0)
    assert_close([smp("binary", log_loss=True)(input, target)], [-torch.log1p(-plain)])


def test_an_absent_class_counts_as_in_monai_and_not_as_in_smp(monai, smp):
    input, target = torch.randn(2, 1, 7, 9), torch.zeros(2, 1, 7, 9)
    assert smp("binary")(input, target) == 0
    assert_close(
        [tversky_loss(input, target, alpha=0.5, beta=0.5)], [monai(sigmoid=True, batch=True)(input, target)]
    )


def test_soft_labels_by_default_differ_from_smp_and_from_monai_s_soft_label(monai, smp):
    half = torch.full((1, 1, 4, 4), 0.5)
    assert smp("binary", from_logits=False)(half, half) == monai(soft_label=True)(half, half) == 0
    assert tversky_loss(half, half, activation="none").item() == pytest.approx(0.5, abs=1e-5)


def test_soft_labels_are_smp_s(smp):
    same = {"alpha": 0.3, "beta": 0.7, "smooth": 0}
    operands = torch.randn(SHAPE), torch.rand(SHAPE)
    agree(smp("multilabel", **same), *operands, activation="sigmoid", soft_labels=True, **same)


def test_monai_keeps_a_fully_ignored_image_in_the_mean(monai):
    input, target = torch.randn(2, 1, 7, 9), torch.ones(2, 1, 7, 9)
    target[1] = IGNORED
    same = {"alpha": 0.5, "beta": 0.5, "ignore_index": IGNORED}
    theirs = monai(sigmoid=True, **same)(input, target)
    assert_close([tversky_loss(input, target, per_image=True, **same)], [2 * theirs])

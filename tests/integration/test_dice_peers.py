"""Dice and cross-entropy losses against other projects', translated as docs/integration.md says.

nnU-Net and transformers are too large for the test environment. Their formulas are always tested, and the
packages themselves where they are installed.
"""

from itertools import product

import pytest
import torch
import torch.nn.functional as F

import btrkernels
from tests.ops.loss_parity import run_loss
from tests.ops.parity import assert_close

SMOOTH = 1e-5  # MONAI's and nnU-Net's default, which they add to twice our numerator


@pytest.fixture(scope="module")
def monai():
    return pytest.importorskip("monai.losses")


def agree(peer, ours, input, target):
    assert_close(run_loss(ours, input, target), run_loss(peer, input, target, dtype=torch.float64))


def class_map(classes=3, sides=(7, 9)):
    return 2 * torch.randn(2, classes, *sides), torch.randint(classes, (2, 1, *sides))


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_monai_dice(monai, reduction):
    for batch, background, jaccard in product([False, True], repeat=3):
        same = {"include_background": background}
        peer = monai.DiceLoss(
            to_onehot_y=True,
            softmax=True,
            batch=batch,
            jaccard=jaccard,
            smooth_nr=1,
            smooth_dr=1,
            reduction="none",
            **same,
        )
        side = 1 if jaccard else 0.5
        ours = btrkernels.DiceLoss(
            alpha=side, beta=side, smooth=0.5, per_image=not batch, reduction=reduction, **same
        )
        if batch:  # MONAI cannot shape this one's "none"
            peer.reduction = "mean"
            agree(peer, lambda *args, ours=ours: ours(*args).mean(), *class_map())
        else:
            peer.reduction = reduction
            agree(lambda *args, peer=peer: peer(*args).squeeze(), ours, *class_map())


@pytest.mark.parametrize("activation", ["sigmoid", "softmax"])
def test_monai_soft_labels(monai, activation):
    peer = monai.TverskyLoss(alpha=0.3, beta=0.7, soft_label=True, **{activation: True})
    ours = btrkernels.TverskyLoss(
        alpha=0.3, beta=0.7, soft_labels=True, activation=activation, per_image=True
    )
    agree(peer, ours, torch.randn(2, 3, 7, 9), torch.rand(2, 3, 7, 9))


@pytest.mark.parametrize("background", [False, True])
def test_monai_dice_ce(monai, background):
    peer = monai.DiceCELoss(to_onehot_y=True, softmax=True, lambda_ce=0.7, include_background=background)
    ours = btrkernels.DiceCELoss(
        per_image=True, smooth=SMOOTH / 2, cross_entropy=0.7, include_background=background
    )
    agree(peer, ours, *class_map(sides=(3, 4, 5)))


def test_monai_dice_ce_on_one_class_and_with_weights_that_average_one(monai):
    ours = btrkernels.DiceCELoss(per_image=True, smooth=SMOOTH / 2)
    agree(
        monai.DiceCELoss(sigmoid=True), ours, torch.randn(2, 1, 7, 9), torch.rand(2, 1, 7, 9).double().round()
    )
    weight = torch.tensor([0.5, 1, 1.5], dtype=torch.float64)
    ours = btrkernels.DiceCELoss(per_image=True, smooth=SMOOTH / 2, class_weight=weight)
    agree(monai.DiceCELoss(to_onehot_y=True, softmax=True, weight=weight), ours, *class_map())


@pytest.mark.parametrize("classes", [1, 3])
def test_monai_dice_focal(monai, classes):
    ours = btrkernels.DiceCELoss(
        activation="sigmoid", per_image=True, smooth=SMOOTH / 2, focal=2, cross_entropy=0.7
    )
    shape = 2, classes, 7, 9
    agree(
        monai.DiceFocalLoss(sigmoid=True, lambda_focal=0.7),
        ours,
        torch.randn(shape),
        torch.rand(shape).round(),
    )


def test_monai_dice_focal_keeps_a_sigmoid_for_its_focal_term(monai):
    def ours(input, target):
        dice = btrkernels.DiceLoss(per_image=True, smooth=SMOOTH / 2)
        focal = btrkernels.TverskyLoss(alpha=0, beta=0, activation="sigmoid", cross_entropy=1, focal=2)
        return dice(input, target) + focal(input, target)

    agree(monai.DiceFocalLoss(to_onehot_y=True, softmax=True), ours, *class_map())


def test_monai_softmax_focal_divides_by_the_classes(monai):
    peer, ours = monai.FocalLoss(to_onehot_y=True, use_softmax=True), btrkernels.CrossEntropyLoss(focal=2)
    agree(peer, lambda *args: ours(*args) / 3, *class_map())


def nnunet_formula(batch_dice):
    def loss(input, target):
        kept, axes = target != 3, (0, 2, 3) if batch_dice else (2, 3)
        p, y = input.softmax(1)[:, 1:] * kept, target == torch.arange(1, 3)[:, None, None]
        dice = (2 * (p * y).sum(axes) + SMOOTH) / (p.sum(axes) + y.sum(axes) + SMOOTH)
        return F.cross_entropy(input, target[:, 0], ignore_index=3) - dice.mean()

    return loss


def nnunet_itself(batch_dice):
    losses = pytest.importorskip("nnunetv2.training.loss.compound_losses")
    dice = {"batch_dice": batch_dice, "smooth": SMOOTH, "do_bg": False, "ddp": False}
    return losses.DC_and_CE_loss(dice, {}, ignore_label=3, dice_class=losses.MemoryEfficientSoftDiceLoss)


@pytest.mark.parametrize("batch_dice", [False, True])
@pytest.mark.parametrize("peer", [nnunet_formula, nnunet_itself])
def test_nnunet(peer, batch_dice):
    ours = btrkernels.DiceCELoss(
        include_background=False, smooth=SMOOTH / 2, per_image=not batch_dice, ignore_index=3
    )
    agree(
        peer(batch_dice),
        lambda *args: ours(*args) - 1,
        torch.randn(2, 3, 7, 9),
        torch.randint(4, (2, 1, 7, 9)),
    )


def segformer_labels():
    return torch.randint(5, (2, 32, 64)).masked_fill(torch.rand(2, 32, 64) < 0.1, 255)


def test_segformer_s_formula():
    def peer(input, target):
        return F.cross_entropy(
            F.interpolate(input, target.shape[-2:], mode="bilinear"), target, ignore_index=255
        )

    agree(
        peer,
        btrkernels.CrossEntropyLoss(upsample=True, ignore_index=255),
        torch.randn(2, 5, 8, 16),
        segformer_labels(),
    )


def test_segformer_itself():
    transformers = pytest.importorskip("transformers")
    model = transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig(num_labels=5))
    target = segformer_labels().repeat(1, 2, 1)
    output = model(torch.randn(2, 3, 64, 64), labels=target)
    got = run_loss(btrkernels.CrossEntropyLoss(upsample=True, ignore_index=255), output.logits, target)
    assert_close(got, [output.loss, *torch.autograd.grad(output.loss, output.logits)])


def test_scnn():
    weight = torch.tensor([0.4, 1, 1, 1, 1], dtype=torch.float64)

    def peer(input, target):
        return F.cross_entropy(
            F.interpolate(input, scale_factor=8, mode="bilinear", align_corners=True), target, weight
        )

    ours = btrkernels.CrossEntropyLoss(upsample=True, align_corners=True, weight=weight)
    agree(peer, ours, torch.randn(2, 5, 36, 100), torch.randint(5, (2, 288, 800)))

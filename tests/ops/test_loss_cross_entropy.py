"""The cross-entropy term, soft labels and `reduction="none"`, on every back end."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

import btrkernels
from btrkernels import cross_entropy, reference, tversky_loss
from tests.ops.loss_parity import check_loss, run_loss
from tests.ops.parity import assert_close

WEIGHTS = torch.tensor([0.4, 1.0, 3.0], dtype=torch.float64)


def agree(backend, peer, input, target, **options):
    want = run_loss(peer, input, target, dtype=torch.float64)
    assert_close(run_loss(cross_entropy, input, target, backend.device, **options), want)
    assert_close(
        run_loss(reference.cross_entropy, input, target, dtype=torch.float64, **options), want, 1e-12
    )


@pytest.mark.parametrize("weight", [None, WEIGHTS], ids=["equal", "weighted"])
@pytest.mark.parametrize("sides", [(), (5, 7)], ids=str)
def test_it_is_pytorch_s(backend, weight, sides):
    input, target = 3 * torch.randn(6, 3, *sides), torch.randint(3, (6, *sides))
    target[1] = -100
    agree(backend, partial(F.cross_entropy, weight=weight), input, target, weight=weight, ignore_index=-100)
    probabilities = torch.randn_like(input).double().softmax(1)
    agree(backend, partial(F.cross_entropy, weight=weight), input, probabilities, weight=weight)


def test_one_class_is_binary_and_may_weigh_its_background(backend):
    input, target = 3 * torch.randn(2, 1, 40), torch.rand(2, 1, 40).double()
    agree(backend, F.binary_cross_entropy_with_logits, input, target)

    def as_two_classes(x, y):
        return F.cross_entropy(F.pad(x, (0, 0, 1, 0)), y[:, 0].long(), WEIGHTS[::2])

    agree(backend, as_two_classes, input, target > 0.7, weight=WEIGHTS[::2])


@pytest.mark.parametrize("focal", [0.5, 2])
def test_the_focal_form_is_torchvision_s(backend, focal):
    peer = partial(
        pytest.importorskip("torchvision.ops").sigmoid_focal_loss, alpha=-1, gamma=focal, reduction="mean"
    )
    agree(backend, peer, 3 * torch.randn(2, 1, 40), torch.rand(2, 1, 40).double(), focal=focal)


@pytest.mark.parametrize("focal", [0, 0.5, 2])
@pytest.mark.parametrize("labels", ["mask", "class map", "one-hot"])
@pytest.mark.parametrize("margin", [7, -7, -200, 200])
def test_confident_predictions_right_or_wrong(backend, margin, labels, focal):
    classes = 1 if labels == "mask" else 3
    target = torch.randint(max(classes, 2), (2, 50))
    chosen = target[:, None] == (1 if classes == 1 else torch.arange(classes)[:, None])
    input = (2.0 * chosen - 1) * margin + torch.randn(chosen.shape)
    target = chosen if labels == "one-hot" else target
    got = run_loss(cross_entropy, input, target, backend.device, focal=focal)
    if margin == 200:
        assert got[0] == 0 and not got[1].any()
    else:
        assert_close(got, run_loss(reference.cross_entropy, input, target, dtype=torch.float64, focal=focal))


@pytest.mark.parametrize("one_hot", [False, True])
def test_a_logit_of_minus_infinity_rules_out_a_class(backend, one_hot):
    input, target = torch.randn(2, 3, 20), torch.randint(2, (2, 20))
    input[:, 2] = -torch.inf
    labels = F.one_hot(target, 3).mT if one_hot else target
    loss, grad = run_loss(cross_entropy, input, labels, backend.device, focal=2)
    assert_close([loss, grad[:, :2]], run_loss(reference.cross_entropy, input[:, :2], target, focal=2))
    assert not grad[:, 2].any()


def test_nothing_labelled_costs_nothing(backend):
    input, target = torch.randn(2, 3, 20), torch.full((2, 20), 255)
    loss, grad = check_loss(backend, input, target, cross_entropy=1, ignore_index=255)
    assert loss == 0 and not grad.any()


@pytest.mark.parametrize("modified", [False, True])
def test_a_soft_label_that_is_met_costs_nothing(backend, modified):
    target = torch.rand(2, 3, 50)
    options = {"activation": "none", "modified": modified}
    loss, grad = check_loss(backend, target, target, soft_labels=True, **options)
    assert loss == 0 and not grad.any()
    assert tversky_loss(*[target.to(backend.device)] * 2, **options) > 0.1


@pytest.mark.parametrize("per_image", [False, True])
@pytest.mark.parametrize("include_background", [False, True])
def test_the_mean_of_each_class_s_loss_is_the_loss(backend, per_image, include_background):
    input, target = (
        torch.randn(2, 4, 30, device=backend.device),
        torch.randint(4, (2, 30), device=backend.device),
    )
    loss = partial(btrkernels.DiceCELoss, per_image=per_image, include_background=include_background)
    each = loss(reduction="none")
    assert each(input, target).shape == (2,) * per_image + (3 + include_background,)
    assert_close(
        run_loss(lambda *args: each(*args).mean(), input, target, backend.device),
        run_loss(loss(), input, target, backend.device),
    )

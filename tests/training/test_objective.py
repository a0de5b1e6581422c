import itertools

import pytest
import torch
from torch.nn import functional as F

from btrkernels.models import DeepLabV3Plus
from btrkernels.models.training.objective import Objective, inverse_frequency
from btrkernels.models.training.optimization import build_optimizer, learning_rate
from btrkernels.models.training.recipe import Loss, Optimizer
from btrkernels.models.training.trainer import Trainer

from .toys import toy_data, toy_network, toy_recipe

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("name", "want"), [("tl", 0.33842), ("ftl", 0.24451), ("mtl", 0.31525), ("mftl", 0.22297)]
)
def test_each_name_is_the_papers_loss(name, want):
    logits = torch.tensor([[0.9, 0.2, 0.1, 0.1], [0.6, 0.7, 0.4, 0.3]]).logit().view(2, 1, 1, 4)
    labels = torch.tensor([[1, 0, 0, 0], [1, 1, 1, 0]], dtype=torch.uint8).view(2, 1, 4)
    assert Objective(Loss(name=name), toy_data(), CPU)(logits, labels).item() == pytest.approx(want, abs=1e-5)


@pytest.mark.parametrize("class_weights", ["equal", "inverse_frequency"])
@pytest.mark.parametrize("outputs", [1, 3])
def test_cross_entropy_is_torchs(outputs, class_weights):
    data = toy_data(max(outputs, 2), ignore_index=255)
    logits, labels = torch.randn(2, outputs, 5, 6), torch.randint(len(data.classes), (2, 5, 6)).byte()
    labels[0, 0] = 255
    got = Objective(Loss(name="ce", class_weights=class_weights), data, CPU)(logits, labels)
    every_class = F.pad(logits, (0, 0, 0, 0, 1, 0)) if outputs == 1 else logits
    weights = None if class_weights == "equal" else inverse_frequency(data)
    torch.testing.assert_close(got, F.cross_entropy(every_class, labels.long(), weights, ignore_index=255))


def test_inverse_frequency_gives_an_absent_class_no_weight():
    labels = torch.tensor([[0, 0, 0, 1, 255]], dtype=torch.uint8)
    data = toy_data(3, train=[(torch.zeros(1, 1, 5), labels)], ignore_index=255)
    assert inverse_frequency(data).tolist() == pytest.approx([4 / 3, 4, 0])


@pytest.mark.parametrize(("progress", "weight"), [(0, 2), (0.25, 1), (0.5, 0), (1, 0)])
def test_added_cross_entropy_fades(progress, weight):
    batch = torch.randn(2, 1, 5, 6), torch.randint(2, (2, 5, 6))
    both, tversky, entropy = (
        Objective(loss, toy_data(), CPU)(*batch, progress)
        for loss in (Loss(cross_entropy=2, fade=0.5), Loss(), Loss(name="ce"))
    )
    torch.testing.assert_close(both, tversky + weight * entropy)


def test_poly_schedule_is_torchs():
    optimizer = torch.optim.SGD(toy_network().parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.PolynomialLR(optimizer, total_iters=20, power=0.9)
    for step in range(20):
        got = learning_rate(Optimizer(learning_rate=0.01, schedule="poly"), step, 20)
        assert got == pytest.approx(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()


@pytest.mark.parametrize("schedule", ["constant", "poly", "cosine"])
def test_no_step_is_wasted_on_a_rate_of_zero(schedule):
    for steps, warmup in itertools.product([1, 2, 50], [None, 0.1, 1.0]):
        recipe = Optimizer(learning_rate=1, schedule=schedule, warmup=warmup)
        rates = [learning_rate(recipe, step, steps) for step in range(steps)]
        assert 0 < min(rates) <= max(rates) == 1


@pytest.mark.parametrize(
    ("name", "plain"),
    [
        ("sgd", lambda weights: torch.optim.SGD(weights, 1e-3, 0.9, weight_decay=0.1)),
        ("adam", lambda weights: torch.optim.Adam(weights, 1e-3, weight_decay=0.1)),
        ("adamw", lambda weights: torch.optim.AdamW(weights, 1e-3, weight_decay=0.1)),
    ],
)
def test_fused_optimizers_match_plain_ones_on_channels_last_weights(name, plain):
    def trained(optimizer_for):
        torch.manual_seed(0)
        layer = torch.nn.Conv2d(3, 5, 3).to(memory_format=torch.channels_last)
        optimizer = optimizer_for(layer)
        for _ in range(3):
            optimizer.zero_grad()
            layer(torch.randn(2, 3, 6, 6)).square().sum().backward()
            optimizer.step()
        return layer.weight

    torch.testing.assert_close(
        trained(lambda layer: build_optimizer(layer, Optimizer(name=name, weight_decay=0.1))),
        trained(lambda layer: plain(layer.parameters())),
    )


@pytest.mark.parametrize(("side", "classes", "ignore_index"), [(32, 2, None), (37, 2, None), (21, 3, -100)])
def test_deeplabs_step_upsamples_in_the_loss_and_equals_the_step_at_full_size(side, classes, ignore_index):
    network = DeepLabV3Plus(classes=1 if classes == 2 else 3, backbone="test_resnet", context=None)
    recipe = toy_recipe({"cross_entropy": 1.0}, {"name": "sgd", "learning_rate": 1e-30})
    trainer = Trainer(recipe, network, toy_data(classes, ignore_index=ignore_index))
    images, labels = torch.rand(2, 1, side, side), torch.randint(classes, (2, side, side))
    labels = labels.bool() if classes == 2 else labels.byte()
    want = trainer.objective(network(images), labels)
    (gradient,) = torch.autograd.grad(want, network.head[-1].weight)
    sizes = []
    network.register_forward_hook(lambda module, inputs, logits: sizes.append(logits.shape[-1]))
    assert trainer.step(images, labels, 1) == pytest.approx(want.item(), rel=1e-5)
    torch.testing.assert_close(network.head[-1].weight.grad, gradient, rtol=1e-3, atol=1e-6)
    assert sizes == [-(-side // 16) * 4]

import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import btrkernels
from btrkernels.models import DeepLabV3Plus, evaluate, load_checkpoint, train
from btrkernels.models.training.batches import TrainingBatches
from btrkernels.models.training.trainer import autocast_dtype, with_synchronized_norms

from .toys import assert_same_weights, squares, toy_data, toy_network, toy_recipe


def logged(run, tag):
    return {event.step: event.value for event in EventAccumulator(str(run / "logs")).Reload().Scalars(tag)}


@pytest.mark.parametrize(("classes", "outputs"), [(2, 1), (2, 2), (3, 3)])
@pytest.mark.parametrize("loss", [{"name": "ce"}, {"name": "mtl", "cross_entropy": 1.0}], ids=["ce", "mtl"])
def test_it_learns(tmp_path, loss, classes, outputs):
    data = toy_data(classes, train=squares(100, 9, classes=classes))
    recipe = toy_recipe(loss, {"schedule": "cosine"}, steps=150, validate_every=50)
    train(recipe, tmp_path, network=toy_network(outputs, stateful=True), data=data)
    scores = evaluate(tmp_path, data, network=toy_network(outputs, stateful=True))
    assert scores.images == len(data.test)
    assert scores.mean("iou") > 0.7  # calling every pixel a target scores under 0.1


@pytest.mark.parametrize(("name", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_mixed_precision_computes_in_16_bits_and_keeps_float32_weights(tmp_path, name, dtype):
    def trained(precision, network):
        recipe = toy_recipe({"name": "ce"}, {"learning_rate": 3e-3}, mixed_precision=precision)
        return train(recipe, tmp_path / precision, network=network, data=toy_data())

    network, seen = toy_network(), set()
    network.register_forward_hook(lambda module, images, logits: seen.add(logits.dtype))
    got, want = trained(name, network), trained("no", toy_network())
    assert seen == {dtype}
    assert {weight.dtype for weight in got.weights.values()} == {torch.float32}
    assert got.config["validation"]["loss"] == pytest.approx(want.config["validation"]["loss"], rel=0.03)


def test_the_launchers_precision_applies_unless_the_recipe_has_one(monkeypatch):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "fp16")
    got = [autocast_dtype(name, torch.device("cpu")) for name in ("auto", "bf16", "no")]
    assert got == [torch.float16, torch.bfloat16, None]


@pytest.mark.parametrize(("keep", "choose"), [("loss", min), ("recall", max)])
def test_the_best_validation_is_kept(tmp_path, keep, choose):
    # Validation labels that contradict the training ones make the last step a bad one.
    inverted = [(image, 1 - labels) for image, labels in squares(5, 1)]
    recipe = toy_recipe({"name": "ce"}, steps=30, validate_every=1, keep=keep)
    network = toy_network()
    nn.init.ones_(network[-1].bias)
    best = train(recipe, tmp_path, network=network, data=toy_data(validation=inverted))
    history = logged(tmp_path, f"validation/{keep}")
    assert history[best.config["step"]] == choose(history.values()) != history[30]
    assert list(logged(tmp_path, "train/loss")) == list(range(1, 31))


def test_a_module_that_views_its_activations_and_has_frozen_weights(tmp_path):
    class Flat(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem, self.head = nn.Conv2d(3, 2, 3, padding=1).requires_grad_(False), nn.Linear(288, 144)

        def forward(self, images):
            return self.head(self.stem(images).view(len(images), -1)).view(-1, 1, 12, 12)

    coloured = [
        (torch.from_numpy(image).expand(3, -1, -1), labels[None] > 0) for image, labels in squares(8, 0)
    ]
    network = Flat()
    before = {name: weight.clone() for name, weight in network.state_dict().items()}
    best = train(toy_recipe(), tmp_path, network=network, data=toy_data(train=coloured, validation=coloured))
    assert torch.equal(best.weights["stem.weight"], before["stem.weight"])
    assert not torch.equal(best.weights["head.weight"], before["head.weight"])
    with pytest.raises(ValueError, match="module made in Python"):
        best.network()


def test_fine_tuning_starts_from_a_runs_best_weights(tmp_path):
    first = train(toy_recipe(), tmp_path / "first", network=toy_network(), data=toy_data())
    recipe = toy_recipe(optimizer={"learning_rate": 1e-9}, steps=1, start_from=tmp_path / "first")
    assert_same_weights(
        train(recipe, tmp_path / "next", network=toy_network(), data=toy_data()), first, rtol=0, atol=1e-7
    )


def test_a_nan_loss_stops_the_run_and_spares_its_checkpoints(tmp_path, save_every_step):
    class Spoilt(list):
        def set_epoch(self, epoch):
            self.scale = np.nan if epoch == 3 else 1

        def __getitem__(self, index):
            image, labels = super().__getitem__(index)
            return image * self.scale, labels

    with pytest.raises(FloatingPointError, match="the loss is nan at step 7"):
        train(
            toy_recipe(),
            tmp_path,
            network=toy_network(stateful=True),
            data=toy_data(train=Spoilt(squares(8, 0))),
        )
    for name, step in [("last.safetensors", 6), ("best.safetensors", 4)]:
        checkpoint = load_checkpoint(tmp_path / name)
        assert checkpoint.config["step"] == step
        assert all(weight.isfinite().all() for weight in checkpoint.weights.values())


def test_nan_weights_are_never_saved(tmp_path, save_every_step):
    network = toy_network()
    network[0].weight.register_hook(lambda gradient: gradient * torch.nan)
    with pytest.raises(FloatingPointError, match="a weight is NaN at step 1"):
        train(toy_recipe(), tmp_path, network=network, data=toy_data())
    assert not list(tmp_path.glob("*.safetensors"))


@pytest.mark.parametrize("split", ["train", "validation"])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda image, labels: (image, 255 * labels), "from 0 to 1, but one is 255"),
        (lambda image, labels: (image, labels - np.int64(1)), "but one is -1"),
        (lambda image, labels: (image[0], labels), r"not \(12, 12\) and \(12, 12\)"),
        (lambda image, labels: (image, labels.reshape(6, 24)), r"not \(1, 12, 12\) and \(6, 24\)"),
    ],
)
def test_bad_samples_are_named(tmp_path, split, spoil, message):
    data = toy_data(**{split: [spoil(*sample) for sample in squares(4, 0)]})
    with pytest.raises(ValueError, match=message):
        train(toy_recipe({"name": "ce"}), tmp_path, network=toy_network(), data=data)


def test_an_error_in_a_worker_is_still_one_line(tmp_path):
    data = toy_data(train=[(image, 255 * labels) for image, labels in squares(4, 0)])
    with pytest.raises(ValueError, match=r"^labels must be class numbers from 0 to 1, but one is 255$"):
        train(toy_recipe(workers=1), tmp_path, network=toy_network(), data=data)


@pytest.mark.parametrize(
    ("network", "data", "message"),
    [
        (nn.Conv2d(1, 1, 3), toy_data(), r"logits of shape \(4, 1, 12, 12\), not \(4, 1, 10, 10\)"),
        (nn.Conv2d(1, 1, 1), toy_data(3), "for 3 classes"),
        (nn.Conv2d(1, 1, 1), toy_data(validation=[]), "one validation image"),
        (nn.Conv2d(1, 1, 1), toy_data(train=squares(2, 0) + squares(2, 0, side=9)), "crop or resize"),
    ],
)
def test_mismatches_are_named(tmp_path, network, data, message):
    with pytest.raises(ValueError, match=message):
        train(toy_recipe(), tmp_path, network=network, data=data)


@pytest.mark.parametrize("loss", ["ce", "mtl"])
def test_ignored_pixels_are_neither_learnt_nor_scored(tmp_path, loss):
    samples = squares(8, 0)
    for _, labels in samples:
        labels[:3] = 255
    data = toy_data(train=samples, test=samples, ignore_index=255)
    train(toy_recipe({"name": loss}), tmp_path, network=toy_network(), data=data)
    assert evaluate(tmp_path, data, network=toy_network()).confusion.sum() == 8 * 9 * 12


@given(st.integers(1, 9), st.integers(1, 3), st.integers(1, 3))
def test_each_epoch_shows_each_image_once_however_many_ranks_share_it(size, ranks, each):
    data = toy_data(train=[(torch.full((1, 1, 1), index), torch.zeros(1, 1)) for index in range(size)])
    shares = [TrainingBatches(data, ranks * each, 0, rank, ranks) for rank in range(ranks)]
    order = torch.cat(
        [torch.stack([share[step][0] for share in shares], 1).flatten() for step in range(size)]
    )
    assert (order.view(-1, size).sort().values == torch.arange(size)).all()


def test_synchronizing_batch_norm_keeps_the_activations_inside_timms_norm_layers():
    network, images = DeepLabV3Plus(backbone="mobilenetv2_100", context=None).eval(), torch.rand(1, 1, 32, 32)
    want = network(images)
    synchronized = with_synchronized_norms(network).eval()
    assert not any(isinstance(module, nn.BatchNorm2d) for module in synchronized.modules())
    torch.testing.assert_close(synchronized(images), want)


def test_sgd_trains_in_float16_after_a_skipped_first_step(tmp_path, monkeypatch):
    monkeypatch.setattr(
        torch, "empty_like", lambda like, **options: torch.full_like(like, torch.nan, **options)
    )
    network, scales = nn.Conv2d(1, 1, 1), iter([torch.inf] + [1] * 11)
    network.weight.register_hook(lambda gradient: gradient * next(scales))
    before = network.weight.item()
    recipe = toy_recipe({"name": "ce"}, {"name": "sgd"}, mixed_precision="fp16")
    with btrkernels.use_backend("reference"):
        train(recipe, tmp_path, network=network, data=toy_data())
    assert 0 < abs(network.weight.item() - before) < 1


UNGUARDED_SCRIPT = """
import multiprocessing, torch
from btrkernels.models import Data, load_recipe, train

multiprocessing.set_start_method("spawn", force=True)
samples = [(image, image[0] > 0.7) for image in torch.rand(8, 1, 8, 8)]
recipe = load_recipe("deeplab", {"training.steps": 2, "training.workers": 1})
train(recipe, "run", network=torch.nn.Conv2d(1, 1, 1), data=Data(samples, samples))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere there are no workers by default")
def test_a_script_without_a_main_guard_has_workers_where_python_would_spawn_them(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, check=True)
    assert load_checkpoint(tmp_path / "run").config["step"] == 2

"""What release 0.1.0 wrote, in tests/format1, with the logits and masks that it gave.

`bounded` and `unbounded` are U-Nets with sweeps, with and without `sweep_gain`, stopped after step 55 of 60.
The DeepLabv3+ is untrained: its weights repeat so that they pack small, and its sweeps amplify.
"""

import lzma
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

from btrkernels.models import Detector, UNet, evaluate, load_checkpoint, load_recipe, train
from btrkernels.models.io.classes import ClassMap
from btrkernels.models.networks.checkpoint import BEST, LAST

from .test_commands import command

STORED = Path(__file__).parents[1] / "format1"
EXPECTED = dict(np.load(STORED / "expected.npz"))
INPUT = torch.from_numpy(EXPECTED["input"])
runs = pytest.mark.parametrize("run", ["bounded", "unbounded"])


def assert_logits(network, name, images=INPUT, tolerance=1e-5):
    with torch.no_grad():
        want = EXPECTED[name]
        assert np.linalg.norm(network(images).numpy() - want) < tolerance * np.linalg.norm(want)


@runs
@pytest.mark.parametrize("name", [BEST, LAST])
def test_a_u_net_gives_the_same_logits_and_again_once_saved(tmp_path, run, name):
    checkpoint = load_checkpoint(STORED / run / name)
    assert_logits(checkpoint.network(), f"{run}/{name}")
    checkpoint.save(tmp_path / "c")
    assert_logits(load_checkpoint(tmp_path / "c").network(), f"{run}/{name}")


def test_deeplab_and_the_tracker_give_the_same_logits(tmp_path):
    (tmp_path / "c").write_bytes(lzma.decompress((STORED / "deeplab.safetensors.xz").read_bytes()))
    assert_logits(load_checkpoint(tmp_path / "c").network(), "deeplab")
    assert_logits(Detector(STORED / "tracker.safetensors").network, "tracker", 4 * INPUT - 2)


def test_a_bare_state_dict_with_spectral_normalisation_loads():
    network = UNet(depth=1, width=3, context="msc", batch_norm=True, sweep_gain=0.8)
    network.load_state_dict(safetensors.torch.load_file(STORED / "bounded" / BEST))
    assert_logits(network.eval(), f"bounded/{BEST}")


def test_weights_that_the_bound_would_change_are_refused_except_to_fine_tune(tmp_path):
    weights = safetensors.torch.load_file(STORED / "unbounded" / BEST)
    build = partial(UNet, depth=1, width=3, context="sc", batch_norm=True)
    with pytest.raises(RuntimeError, match=r"context\.\w+ was trained without a bound.*sweep_gain=None"):
        build().load_state_dict(weights)
    (network := build(sweep_gain=None)).load_state_dict(weights)
    assert_logits(network.eval(), f"unbounded/{BEST}")
    settings = {
        "training.start_from": STORED / "unbounded",
        "training.steps": 1,
        "data.classes": "a=0 b=1,red c=2,lime",
    }
    tuned = train(load_recipe(STORED / "unbounded.toml", settings), tmp_path, quiet=True)
    assert tuned.network().context.down.max_gain == 0.25


@runs
def test_segment_writes_the_same_mask(tmp_path, run):
    assert command("segment", STORED / run, STORED / "survey/images/00.png", "--out", tmp_path) == 0
    classes = ClassMap.parse(load_checkpoint(STORED / run).config["data"]["classes"])
    assert np.array_equal(classes.read(tmp_path / "00.mask.png"), EXPECTED[f"{run} mask"])
    assert np.max(Image.open(tmp_path / "00.mask.png")) == 2


def test_evaluate_finds_the_same_test_images():
    assert np.array_equal(
        evaluate(STORED / "bounded", STORED / "survey").confusion, EXPECTED["bounded confusion"]
    )


@runs
def test_an_unfinished_run_resumes_with_its_own_split_classes_and_scale(tmp_path, capsys, run):
    shutil.copytree(STORED / run, tmp_path / run)
    recipe = load_recipe(STORED / f"{run}.toml", {"network.sweep_gain": 0.4})  # as shipped recipes changed
    train(recipe, tmp_path / run)
    assert "Resuming after step 55" in capsys.readouterr().err
    # The bounded run's sweeps go on under the layers' own bound, with new moments.
    network = load_checkpoint(tmp_path / run / LAST).network()
    assert_logits(network, f"{run} finished", tolerance=1e-4 if run == "unbounded" else 0.2)
    train(recipe, tmp_path / run)
    assert "is finished" in capsys.readouterr().err

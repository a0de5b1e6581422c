"""The networks' default bound, under which sweeps that were trained on crops hold on whole images."""

import pytest
import torch

from btrkernels.models import load_recipe
from btrkernels.models.networks.checkpoint import Checkpoint, load_checkpoint
from btrkernels.models.networks.context import SWEEP_GAIN, context_layer
from btrkernels.models.training.loop import assemble

CROP, RECORD = (12, 10), (44, 75)  # DeepLabv3+'s maps of a 192×160 crop and of a 700×1200 record


@torch.no_grad()
def feature_shift(context, gain):
    """How far the channels' means move from crops to records, in the standard deviations that a batch norm
    learns on the crops. Initial weights serve, since short training hardly changes their gain."""
    torch.manual_seed(0)
    layer = context_layer(context, 32, gain).eval()
    deviation, mean = torch.std_mean(layer(torch.randn(120, 32, *CROP).relu()), (0, 2, 3))
    on_records = layer(torch.randn(4, 32, *RECORD).relu()).mean((0, 2, 3))
    return ((on_records - mean) / deviation).square().mean().sqrt()


@pytest.mark.parametrize("context", ["sc", "msc"])
def test_by_default_a_whole_record_gives_the_features_of_a_crop(context):
    assert feature_shift(context, SWEEP_GAIN) < 0.1 < feature_shift(context, 0.5)


@pytest.mark.parametrize("name", ["btr-paper-small", "deeplab", "seabed-tiles", "seabed-tiles-small"])
def test_recipes_that_train_on_crops_keep_the_default(name):
    recipe = load_recipe(name)
    assert recipe.data["crop"] and "sweep_gain" not in recipe.network


def test_a_checkpoint_keeps_its_bound_when_the_default_changes(monkeypatch, tmp_path):
    options = {"network.name": "unet", "network.depth": 1, "network.width": 2, "network.context": "sc"}
    network, _, config = assemble(load_recipe("btr-paper-small", options), None, None)
    Checkpoint(config, network.state_dict(), {}).save(tmp_path / "model")
    monkeypatch.setitem(type(network).__init__.__kwdefaults__, "sweep_gain", SWEEP_GAIN / 2)
    x = torch.rand(1, 1, 24, 24)
    assert torch.equal(load_checkpoint(tmp_path / "model").network()(x), network.eval()(x))

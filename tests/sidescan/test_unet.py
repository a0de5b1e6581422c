from functools import partial

import pytest
import timm
import torch

from btrkernels import Sweep
from btrkernels.models import DeepLabV3Plus, Segmenter, UNet
from btrkernels.models.networks.tracker import Tracker
from btrkernels.models.training.loop import train
from btrkernels.models.training.recipe import load_recipe
from tests.data.folders import scene, write_group


def test_the_default_is_the_papers_size():
    parameters = sum(parameter.numel() for parameter in UNet().parameters())
    assert 28 <= 4 * parameters / 2**20 <= 30


@pytest.mark.parametrize("context", [None, "sc", "esc", "msc"])
@pytest.mark.parametrize("size", [(32, 32), (70, 121), (1, 3)])
def test_any_size_gives_logits_of_that_size_and_trains_every_weight(context, size):
    network = UNet(2, 3, width=4, context=context)
    logits = network(torch.rand(1, 2, *size))
    assert logits.shape == (1, 3, *size)
    logits.square().sum().backward()
    assert all(
        parameter.grad is not None and parameter.grad.isfinite().all() for parameter in network.parameters()
    )


def test_only_sweeps_carry_evidence_along_a_whole_strip():
    def reach(context):
        torch.manual_seed(0)
        image = torch.rand(1, 1, 160, 16, dtype=torch.float64, requires_grad=True)
        UNet(width=8, context=context).double()(image)[..., -1, :].sum().backward()
        return image.grad[..., :40, :].abs().sum()

    assert reach(None) == 0 < reach("sc")


@pytest.mark.parametrize(
    "options",
    [
        {"depth": 0},
        {"width": -1},
        {"context": "lstm"},
        {"sweep_gain": 1.0},
        {"pretrained": True},
        {"encoder": "resnet19"},
        {"encoder": "test_resnet", "depth": 6},
        {"encoder": "test_vit", "depth": 4},
    ],
)
def test_bad_arguments_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        UNet(**options)


@pytest.mark.parametrize("context", ["sc", "msc"])
def test_bounded_sweeps_stay_bounded_on_a_long_strip_whatever_their_weights(context):
    def largest(gain, rows):
        layer = UNet(depth=1, width=4, context=context, sweep_gain=gain).context.eval()
        for parameter in layer.parameters():
            parameter.detach().fill_(1)
        return layer(torch.ones(1, 8, rows, 20)).max()

    assert not largest(None, 300).isfinite()
    assert largest(0.5, 3000) < 1.01 * largest(0.5, 300) < 100


@pytest.mark.parametrize(
    "build", [lambda: UNet(width=2, context="sc"), Tracker, partial(DeepLabV3Plus, backbone="resnet10t")]
)
def test_every_network_bounds_its_sweeps_by_default(build):
    gains = {module.max_gain for module in build().modules() if isinstance(module, Sweep)}
    assert gains == {0.95 if build is Tracker else 0.25}


@pytest.mark.parametrize(("encoder", "context"), [("test_resnet", "sc"), ("test_convnext", None)])
def test_a_timm_encoder_takes_any_size_and_trains_every_weight(encoder, context):
    network = UNet(1, 3, encoder=encoder, depth=4, width=4, context=context)
    logits = network(torch.rand(2, 1, 35, 50))
    assert logits.shape == (2, 3, 35, 50)
    logits.square().sum().backward()
    assert all(parameter.grad is not None for parameter in network.parameters())


def test_averaging_flips_makes_a_mirrored_image_give_mirrored_logits():
    network, image = UNet(width=4, average_flips=True).eval(), torch.rand(1, 1, 16, 24)
    for axis in (2, 3):
        torch.testing.assert_close(network(image.flip(axis)), network(image).flip(axis))
    assert not torch.allclose(network.train()(image.flip(3)), network(image).flip(3), atol=1e-3)


@pytest.fixture
def downloads(monkeypatch):
    """The weights asked for, which a random state dict stands in for. A test may set `offline`."""

    class Downloads(list):
        offline = False

        def __call__(self, name, *_, **__):
            self.append(name)
            if self.offline:
                raise ConnectionError("no route")
            return timm.create_model("test_resnet").state_dict() | {"bn1.bias": torch.full((32,), 7.0)}

    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", downloads := Downloads())
    return downloads


def test_pretrained_weights_are_fetched_to_begin_a_run_and_never_to_open_one(downloads, tmp_path):
    write_group(tmp_path / "data", 5)
    settings = {"network.encoder": "test_resnet", "training.steps": 1, "data.path": str(tmp_path / "data")}
    recipe = load_recipe("seabed-tiles", settings | {"data.crop": [32, 32]})
    assert train(recipe, tmp_path / "run", quiet=True).weights["encoder.bn1.bias"].min() > 6.9
    assert Segmenter(tmp_path / "run")(scene(0)[0]).shape == scene(0)[0].shape
    assert len(downloads) == 1


def test_a_failed_download_says_what_to_do(downloads):
    downloads.offline = True
    with pytest.raises(OSError, match=r"could not download the weights of test_resnet.*pretrained=false"):
        UNet(encoder="test_resnet", pretrained=True)

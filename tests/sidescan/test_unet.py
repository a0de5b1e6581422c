from functools import partial

import pytest
import torch

from btrkernels import Sweep
from btrkernels.models import DeepLabV3Plus, UNet
from btrkernels.models.networks.tracker import Tracker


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


@pytest.mark.parametrize("options", [{"depth": 0}, {"width": -1}, {"context": "lstm"}, {"sweep_gain": 1.0}])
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
    assert {module.max_gain for module in build().modules() if isinstance(module, Sweep)} == {0.9}

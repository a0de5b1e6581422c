"""`SC.from_convs` and `SC.to_convs`, against the loop that SCNN models run."""

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

from btrkernels import SC
from tests.ops.parity import DIRECTIONS, assert_close


def make_conv(direction, **changes):
    size, padding = ((1, 5), (0, 2)) if direction in ("down", "up") else ((5, 1), (2, 0))
    return nn.Conv2d(
        **{"in_channels": 4, "out_channels": 4, "kernel_size": size, "padding": padding} | changes
    )


def make_convs(**changes):
    return {direction: make_conv(direction, **changes) for direction in DIRECTIONS}


def scnn_loop(convs, x, skip_last=False):
    for conv, axis, backwards in zip(convs, (2, 2, 3, 3), (False, True) * 2, strict=True):
        order = -1 if backwards else 1
        slices = list(x.split(1, axis))[::order]
        for i in range(1, len(slices) - (skip_last and backwards)):
            slices[i] = slices[i] + conv(slices[i - 1]).relu()
        x = torch.cat(slices[::order], axis)
    return x


def output_and_gradients(y, x, modules):
    gradients = torch.autograd.grad(y.square().sum(), [x, *nn.ModuleList(modules).parameters()])
    return [y, *(gradient.flatten() for gradient in gradients)]


def wrapped():
    return make_convs() | {d: make_conv(d, padding_mode="circular") for d in ("down", "up")}


MODELS = {
    "SCNN_Pytorch": (lambda: make_convs(bias=False), False),
    "pytorch-auto-drive": (make_convs, True),
    "lanedet": (lambda: make_convs(bias=False), True),
    "same padding": (lambda: make_convs(padding="same"), False),
    "one without bias": (lambda: make_convs() | {"down": make_conv("down", bias=False)}, False),
    "circular": (wrapped, False),
    "pointwise": (lambda: make_convs(kernel_size=1, padding=0), False),
    "channels-last": (
        lambda: {d: c.to(memory_format=torch.channels_last) for d, c in make_convs().items()},
        True,
    ),
}


@pytest.mark.parametrize("model", MODELS)
def test_there_and_back_computes_what_the_loop_does(model):
    make, skip_last = MODELS[model]
    convs, x = make().values(), torch.randn(2, 4, 6, 7, requires_grad=True)
    layer = SC.from_convs(*convs, skip_last=skip_last)
    want = output_and_gradients(scnn_loop(convs, x, skip_last), x, convs)
    assert_close(output_and_gradients(layer(x), x, [layer]), want)
    back = layer.to_convs()
    assert_close(output_and_gradients(scnn_loop(back, x, skip_last), x, back), want)
    for before, after in zip(convs, back, strict=True):
        torch.testing.assert_close(after.state_dict(), before.state_dict(), rtol=0, atol=0)


def test_converted_weights_load_into_a_new_layer():
    converted, fresh = SC.from_convs(**make_convs(), skip_last=True), SC(4, 5, bias=True, skip_last=True)
    fresh.load_state_dict(converted.state_dict())
    x = torch.randn(1, 4, 5, 5)
    assert torch.equal(fresh(x), converted(x))


def test_copies_keep_type_mode_and_frozen_weights_and_share_nothing():
    convs = nn.ModuleDict(make_convs(dtype=torch.float64)).eval()
    convs.up.weight.requires_grad_(False)
    random_state = torch.get_rng_state()
    layer = SC.from_convs(**convs, skip_last=True)
    back = nn.ModuleList(layer.to_convs())
    assert torch.equal(torch.get_rng_state(), random_state)
    assert not layer.training
    assert {(t.dtype, t.device.type) for t in layer.state_dict().values()} == {(torch.float64, "cpu")}
    for copies in zip(convs.parameters(), layer.parameters(), back.parameters(), strict=True):
        assert len({(p.dtype, p.requires_grad) for p in copies}) == 1
        assert len({p.data_ptr() for p in copies}) == 3


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(
    "change",
    [
        {"stride": (2, 2)},
        {"dilation": (2, 2)},
        {"groups": 2},
        {"padding": (1, 1)},
        {"padding": "valid"},
        {"padding_mode": "reflect"},
        {"padding_mode": "circular"},
        {"kernel_size": (5, 5)},
        {"kernel_size": (4, 1)},
        {"out_channels": 6},
    ],
    ids=str,
)
def test_refuses_what_it_cannot_represent(direction, change):
    ((name, value),) = change.items()
    with pytest.raises(ValueError, match=f"{direction} has {name}=") as raised:
        SC.from_convs(**make_convs() | {direction: make_conv(direction, **change)})
    assert repr(value) in str(raised.value)


def test_refuses_convolutions_in_the_wrong_order():
    down, up, right, left = make_convs().values()
    with pytest.raises(ValueError, match=r"up has kernel_size=\(5, 1\), but its sweep needs \(1, 5\)"):
        SC.from_convs(down, right, up, left)


def test_refuses_modules_that_do_more_than_convolve():
    class Scaled(nn.Conv2d):
        def forward(self, x):
            return 2 * super().forward(x)

    for other in (Scaled(4, 4, (1, 5), padding=(0, 2)), nn.Sequential(make_conv("up"))):
        with pytest.raises(TypeError, match=f"up must be a plain nn.Conv2d, got {type(other).__name__}"):
            SC.from_convs(**make_convs() | {"up": other})
    with pytest.raises(ValueError, match=r"up\.weight is computed"):
        SC.from_convs(**make_convs() | {"up": prune.identity(make_conv("up"), "weight")})

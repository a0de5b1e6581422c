"""The layers and loss modules: what they compute, what they save and what they refuse."""

import math
import pickle

import pytest
import torch
from safetensors.torch import load, save

import btrkernels
from btrkernels import ESC, MSC, SC, Sweep, reference
from tests.integration.helpers import with_random_biases
from tests.ops.parity import DIRECTIONS, assert_close

LINES = [("line", direction) for direction in DIRECTIONS]
CROSSES = [("x", direction) for direction in DIRECTIONS]
SWEEPS = {SC: LINES, ESC: LINES + CROSSES, MSC: LINES[:2] + CROSSES[:2]}


@pytest.mark.parametrize("wrap", [False, True])
@pytest.mark.parametrize("kind", SWEEPS)
def test_a_layer_is_its_sweeps_in_order_and_wraps_only_down_and_up(kind, wrap):
    layer, x = with_random_biases(kind(3, 5, bias=True, wrap=wrap)), torch.randn(2, 3, 6, 7)
    want = x
    for (kernel, direction), part in zip(SWEEPS[kind], layer.children(), strict=True):
        wraps = wrap and direction in ("down", "up")
        want = reference.sweep(want, part.weight, direction, part.bias, kernel=kernel, wrap=wraps)
    assert_close([layer(x)], [want])


@pytest.mark.parametrize("channels", [1, 16, 128])
@pytest.mark.parametrize("kind", SWEEPS)
def test_a_fresh_layer_does_not_blow_up_its_input(kind, channels):
    x = torch.randn(1, channels, 44, 75)
    with torch.no_grad():
        for features in (x, x.relu()):
            assert kind(channels)(features).abs().max() < 10 * features.abs().max()


@pytest.mark.parametrize(("kernel", "taps"), [("line", 9), ("x", 17)])
def test_weights_start_uniform_and_biases_at_zero(kernel, taps):
    layer = Sweep(32, "down", kernel=kernel, bias=True)
    bound = math.sqrt(2 / (5 * 32 * taps))
    assert layer.weight.shape == (32, 32, taps)
    assert 0.99 * bound < layer.weight.abs().max() <= bound
    assert not layer.bias.any()


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("kind", SWEEPS)
def test_a_layer_sits_between_in_place_relus(kind, memory_format):
    layer, source = kind(3, 3), torch.randn(1, 3, 4, 5).to(memory_format=memory_format).requires_grad_()

    def gradients():
        x = source.clone().relu_()
        y = layer(x).relu_()
        assert torch.equal(x, source.relu())
        return torch.autograd.grad(y.sum(), [source, *layer.parameters()])

    got = gradients()
    with btrkernels.use_backend("reference"):
        assert_close(got, gradients())


@pytest.mark.parametrize(("skip_last", "want"), [(False, [6, 5, 3]), (True, [1, 5, 3])])
@pytest.mark.parametrize("shape", [(1, 1, 3, 1), (1, 1, 1, 3)])
def test_skip_last_stops_the_return_sweep_short(shape, skip_last, want):
    layer = SC(1, 1, skip_last=skip_last)
    for weight in layer.parameters():
        torch.nn.init.ones_(weight)
    assert layer(torch.ones(shape)).flatten().tolist() == want


@pytest.mark.parametrize("options", [{}, {"strict": False}, {"assign": True}])
@pytest.mark.parametrize("saved", [False, True])
def test_weights_load_only_with_their_own_skip_last(saved, options):
    source, same, other = (torch.nn.Sequential(SC(2, 3, skip_last=s)) for s in (saved, saved, not saved))
    state, x = load(save(source.state_dict())), torch.randn(1, 2, 4, 4)
    assert not any(same.load_state_dict(state, **options))
    assert torch.equal(same(x), source(x))
    with pytest.raises(RuntimeError, match=f"0.up.weight was saved with skip_last={saved}"):
        other.load_state_dict(state, **options)


def test_a_partial_state_dict_may_leave_the_layer_out():
    assert "up.weight" in SC(2, 3, skip_last=True).load_state_dict({}, strict=False).missing_keys


def test_named_parameters_load_although_they_hold_no_marker():
    source, layer, x = SC(2, 3, skip_last=True), SC(2, 3, skip_last=True), torch.randn(1, 2, 4, 4)
    layer.load_state_dict(dict(source.named_parameters()), strict=False)
    assert torch.equal(layer(x), source(x))
    with pytest.raises(RuntimeError, match="saved with skip_last=False"):
        layer.load_state_dict(SC(2, 3).state_dict(keep_vars=True), strict=False)


def test_the_skip_last_marker_is_ordinary_state():
    layer, x = SC(2, 3, skip_last=True), torch.randn(1, 2, 4, 4)
    averaged = torch.optim.swa_utils.AveragedModel(layer, use_buffers=True)
    for _ in range(2):
        averaged.update_parameters(layer)
    assert torch.equal(averaged(x), layer(x))
    assert torch.equal(torch.func.functional_call(layer, layer.state_dict(), x, strict=True), layer(x))
    assert torch.equal(pickle.loads(pickle.dumps(layer))(x), layer(x))
    with pytest.raises(AttributeError):
        layer.up.skip_last = False


@pytest.mark.parametrize(
    ("kind", "defaults"),
    [
        (btrkernels.TverskyLoss, {}),
        (btrkernels.FocalTverskyLoss, {"gamma": 1.3}),
        (btrkernels.ModifiedTverskyLoss, {"modified": True}),
        (btrkernels.ModifiedFocalTverskyLoss, {"gamma": 1.3, "modified": True}),
    ],
)
def test_a_loss_module_passes_on_every_option(kind, defaults):
    options = {"alpha": 0.3, "beta": 0.6, "activation": "sigmoid", "per_image": True, "smooth": 0.5}
    options |= {"ignore_index": 3, "include_background": False, "class_weight": [1, 2, 4]}
    input, target = torch.randn(2, 3, 20), torch.randint(4, (2, 20))
    for extra in ({}, {"gamma": 2, "modified": False}):
        want = btrkernels.tversky_loss(input, target, **options | defaults | extra)
        assert kind(**options | extra)(input, target) == want
    assert not kind(**options).state_dict()  # so adding the loss to a model keeps its checkpoints loading


MAP, WEIGHT, LOGITS = torch.zeros(1, 2, 3, 3), torch.zeros(2, 2, 3), torch.zeros(2, 3, 4)
LABELS = torch.zeros(2, 4, dtype=torch.int64)
BAD_CALLS = {
    "channels .* got 0": lambda: SC(0),
    r"channels .* got 2\.5": lambda: MSC(2.5),
    "kernel_size .* got 4": lambda: ESC(2, 4),
    r"kernel_size .* got \(1, 9\)": lambda: SC(2, (1, 9)),
    "direction .* got 'north'": lambda: Sweep(2, "north"),
    "kernel .* got 'cross'": lambda: Sweep(2, "up", kernel="cross"),
    r"x must have 4 dimensions .* \(2, 3, 3\)": lambda: SC(2)(MAP[0]),
    "x must be a tensor, got ndarray": lambda: SC(2)(MAP.numpy()),
    "x has dtype torch.int64": lambda: SC(2)(MAP.long()),
    r"x with 2 channels, got \(5, 5, 9\)": lambda: SC(5)(MAP),
    "weight has dtype torch.float32, but x has torch.float64": lambda: SC(2)(MAP.double()),
    "weight is on device cpu, but x is on meta": lambda: SC(2)(MAP.to("meta")),
    "weight has 2 taps": lambda: btrkernels.sweep(MAP, WEIGHT[..., :2], "up"),
    "weight has 3 taps, but kernel='x'": lambda: btrkernels.sweep(MAP, WEIGHT, "up", kernel="x"),
    r"bias .* got \(3,\)": lambda: btrkernels.sweep(MAP, WEIGHT, "up", torch.zeros(3)),
    "direction .* got 2": lambda: btrkernels.sweep(MAP, WEIGHT, 2),
    "alpha .* got -1": lambda: btrkernels.TverskyLoss(alpha=-1),
    "beta .* got nan": lambda: btrkernels.TverskyLoss(beta=math.nan),
    "smooth .* got inf": lambda: btrkernels.TverskyLoss(smooth=math.inf),
    "gamma .* got 0": lambda: btrkernels.FocalTverskyLoss(gamma=0),
    r"alpha=0\.7 and beta=0\.3": lambda: btrkernels.ModifiedTverskyLoss(alpha=0.7, beta=0.3),
    "activation .* got 'tanh'": lambda: btrkernels.TverskyLoss(activation="tanh"),
    r"ignore_index .* got 2\.5": lambda: btrkernels.TverskyLoss(ignore_index=2.5),
    r"class_weight .* got \[1, -1\]": lambda: btrkernels.TverskyLoss(class_weight=[1, -1]),
    r"class_weight .* got shape \(2,\)": lambda: btrkernels.TverskyLoss(class_weight=[1, 1])(LOGITS, LABELS),
    r"target must .* got \(2, 3\)": lambda: btrkernels.TverskyLoss()(LOGITS, LABELS[:, :3]),
    "input has dtype torch.int64": lambda: btrkernels.TverskyLoss()(LOGITS.long(), LABELS),
    "activation='auto' is ambiguous": lambda: btrkernels.TverskyLoss()(LOGITS, LOGITS),
    "'softmax' needs at least 2": lambda: btrkernels.TverskyLoss(activation="softmax")(LOGITS[:, :1], LABELS),
    "include_background=False": lambda: btrkernels.TverskyLoss(include_background=False)(
        MAP[:, :1], MAP[:, 0]
    ),
}


@pytest.mark.parametrize("name", ["auto", "reference"])
@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_input_names_the_argument_and_its_value(message, name):
    with btrkernels.use_backend(name), pytest.raises((TypeError, ValueError), match=message):
        BAD_CALLS[message]()

"""`btrkernels.convert`: what it learns, what it leaves, and the tools that must go on working."""

import copy
import io
import sys
from contextlib import contextmanager
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, prune

import btrkernels
from btrkernels.patching.plan import Plan
from tests.integration.lane_layers import (
    CHANNELS,
    AddingInPlace,
    Factorised,
    LoopInAMethod,
    Resa,
    ResaOfOneSize,
    Scnn,
    line_conv,
)
from tests.ops.parity import assert_close

SHAPE = (2, CHANNELS, 8, 11)
VARIANTS = {
    "scnn": Scnn,
    "short loops and a bias": lambda: Scnn(short=True, bias=True, size=5),
    "two circular sweeps": lambda: Scnn("ud", padding_mode="circular"),
    "adding in place": AddingInPlace,
    "overwriting its input": lambda: AddingInPlace(overwrites=True),
    "a method": LoopInAMethod,
    "resa": Resa,
    "resa the other way": lambda: Resa("lru", iterations=5, alpha=1 / 3, sign=-1, bias=True),
    "resa of one size": lambda: ResaOfOneSize(*SHAPE[2:]),
}


@contextmanager
def fused_calls(count):
    with mock.patch.object(Plan, "run", autospec=True, side_effect=Plan.run) as run:
        yield
    assert run.call_count == count


def results(model, x, forward=None):
    """The output, what is left in the input, and every gradient."""
    leaves = [x.clone().requires_grad_(), *model.parameters()]
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
        y = (forward or model)(given := leaves[0].clone())
    return [y, given, *torch.autograd.grad(y, leaves, x)]


@pytest.fixture(scope="module")
def _pair():
    torch.manual_seed(0)
    original = nn.Sequential(LoopInAMethod(), Scnn(short=True, bias=True), Resa()).eval()
    return original, btrkernels.convert(copy.deepcopy(original))


@pytest.fixture
def pair(_pair):
    """A model of three layers, and its converted copy."""
    return copy.deepcopy(_pair)


def assert_same(original, model, fused):
    x = torch.randn(SHAPE)
    with fused_calls(fused):
        assert_close(results(model, x), results(original, x))


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_variant_is_learnt(variant):
    original = VARIANTS[variant]().eval()
    assert_same(original, btrkernels.convert(copy.deepcopy(original)), fused=1)


def test_nothing_else_changes():
    model, calls = nn.Sequential(Factorised(), LoopInAMethod()), []
    for module in model.modules():
        module.register_forward_hook(lambda *_: calls.append(1))
    state, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    members = [*model.named_modules(), *model.named_parameters()]
    with torch.inference_mode():
        assert btrkernels.convert(model) is model
    after = [*model.named_modules(), *model.named_parameters()]
    assert [(name, id(each)) for name, each in after] == [(name, id(each)) for name, each in members]
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert not calls
    assert all(module.training for module in model.modules())
    assert isinstance(model[1], LoopInAMethod)
    assert "fused as SCNN" in repr(model)


def test_the_models_weights_and_device_play_no_part():
    with torch.device("meta"):
        model = btrkernels.convert(Scnn(short=True))
    original = Scnn(short=True)
    model.to_empty(device="cpu").load_state_dict(original.state_dict())
    assert_same(original, model, fused=1)


def test_checkpoints_optimizers_and_averages_carry_over_both_ways(pair):
    def train(model, optimizer):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    x, averages = torch.randn(SHAPE), [torch.optim.swa_utils.AveragedModel(model) for model in pair]
    runs = [(model, torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9)) for model in pair]
    for saved, resumed in (runs, runs[::-1]):
        train(*saved)
        for source, target in zip(saved, resumed, strict=True):
            target.load_state_dict(copy.deepcopy(source.state_dict()))
        for run, average in zip(runs, averages, strict=True):
            train(*run)
            average.update_parameters(run[0])
        assert_close(pair[1].parameters(), pair[0].parameters())
    assert_same(*averages, fused=3)


def test_a_pickle_stays_fused(pair):
    torch.save(pair[1], file := io.BytesIO())
    file.seek(0)
    assert_same(pair[0], torch.load(file, weights_only=False), fused=3)


def test_a_data_parallel_replica_uses_its_own_weights(pair):
    """As `replicate` makes one on a GPU: shallow copies, whose weights are plain tensors."""

    def replica(module):
        twin = module._replicate_for_data_parallel()
        for name, child in module.named_children():
            setattr(twin, name, replica(child))
        for name, weight in module._parameters.items():
            setattr(twin, name, None if weight is None else weight / 2)
        return twin

    x = torch.randn(SHAPE)
    with fused_calls(3):
        assert_close(*(results(model, x, replica(model)) for model in pair[::-1]))


def test_ddp(pair, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    torch.distributed.init_process_group("gloo", (tmp_path / "store").as_uri(), world_size=1, rank=0)
    try:
        x, wrapped = torch.randn(SHAPE), nn.parallel.DistributedDataParallel(pair[1])
        with fused_calls(6):
            for model in (pair[0], wrapped) * 2:  # the second step fails if a parameter went unused
                model(x).sum().backward()
    finally:
        torch.distributed.destroy_process_group()
    assert_close(*([weight.grad for weight in model.parameters()] for model in pair[::-1]))


def test_it_compiles_to_one_graph_of_fused_operators(pair):
    graphs, x = [], torch.randn(SHAPE)
    compiled = torch.compile(pair[1], fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    assert_close(results(pair[1], x, compiled), results(pair[0], x))
    assert [graphs[0].code.count(f"btrkernels.{name}.default(") for name in ("sweep", "resa_step")] == [8, 8]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore:Constant folding")
@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
def test_onnx(dynamo, tmp_path):
    from tests.integration.test_export import Onnx, check_sizes  # skips without onnxruntime

    original = nn.Sequential(Scnn("u", short=True, bias=True), Resa("dl", iterations=1))
    model = btrkernels.convert(copy.deepcopy(original))
    exported = Onnx(model, (torch.randn(SHAPE),), tmp_path, dynamo, any_size=True)
    check_sizes(exported, original, [SHAPE, (1, CHANNELS, 17, 5)])


def test_under_autocast_the_type_and_format_are_the_originals(pair):
    x = torch.randn(SHAPE)
    with torch.autocast("cpu", torch.bfloat16):
        for original, layer in list(zip(*pair, strict=True))[1:]:
            got, want = layer(x), original(x)
            assert (got.dtype, got.stride()) == (want.dtype, want.stride())
            assert_close([got], [want], 2e-2)


def test_hooks_on_a_layer_fire_and_it_stays_fused(pair):
    for model in pair:
        model[1].register_forward_hook(lambda module, inputs, y: 2 * y)
        model[2].register_forward_pre_hook(lambda module, inputs: -inputs[0])
    assert_same(*pair, fused=3)


def test_a_hook_on_a_convolution_brings_back_the_loop_while_it_is_there(pair):
    handles = [model[1].conv_u.register_forward_hook(lambda module, inputs, y: y + 1) for model in pair]
    assert_same(*pair, fused=2)
    for handle in handles:
        handle.remove()
    assert_same(*pair, fused=3)


EDITS = {
    "a setting": lambda model: setattr(model[2], "alpha", 0.5),
    "a setting made learnable": lambda model: setattr(model[2], "alpha", nn.Parameter(torch.tensor(2.0))),
    "an activation": lambda model: setattr(model[2], "activation", nn.Tanh()),
    "padding": lambda model: setattr(model[2].convs["d0"], "padding_mode", "reflect"),
    "pruning": lambda model: prune.l1_unstructured(model[1].conv_d, "weight", 0.5),
    "a parametrization": lambda model: parametrizations.weight_norm(model[1].conv_d),
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_layer_edited_afterwards_runs_its_own_code(pair, edit):
    for model in pair:
        EDITS[edit](model)
    assert_same(*pair, fused=2)


def test_converting_again_learns_an_edit(pair):
    for model in pair:
        model[2].alpha = 0.5
    btrkernels.convert(pair[1][2])
    assert_same(*pair, fused=3)


def test_a_layer_of_one_size_still_refuses_another():
    with pytest.raises(RuntimeError, match="size of tensor"):
        btrkernels.convert(ResaOfOneSize(8, 11))(torch.randn(1, CHANNELS, 9, 11))


def scnn_with(message, **attributes):
    layer = type("Variant", (Scnn,), {"message": message})()
    for name, value in attributes.items():
        setattr(layer, name, value)
    return layer


def storing(layer, conv, previous):
    layer.latest = conv(previous).relu()
    return layer.latest


class Standardised(nn.Conv2d):
    def forward(self, x):
        return super().forward(x) / self.weight.std()


LOOKALIKES = {
    "leaky": (lambda: scnn_with(lambda _, conv, x: F.leaky_relu(conv(x), 1e-4)), "conv_u does not sweep"),
    "clamped": (lambda: scnn_with(lambda _, conv, x: conv(x).clamp(0, 6e4)), "near 1e\\+12"),
    "detached": (lambda: scnn_with(lambda _, conv, x: conv(x.detach()).relu()), "gradients differ"),
    "dropout": (
        lambda: scnn_with(
            lambda self, conv, x: self.drop(conv(x).relu()), drop=nn.Dropout(0.1), order="d"
        ).eval(),
        "in training",
    ),
    "a gate that starts at 1": (
        lambda: scnn_with(
            lambda self, conv, x: self.gate * conv(x).relu(), gate=nn.Parameter(torch.ones(()))
        ),
        "needs more than",
    ),
    "storing": (lambda: scnn_with(storing), "stores something"),
    "grouped": (lambda: Scnn("d", groups=2), "conv_d needs"),
    "dilated": (lambda: Scnn("d", dilation=2), "conv_d needs"),
    "reflecting": (lambda: Scnn("d", padding_mode="reflect"), "output differs"),
    "a subclass": (
        lambda: scnn_with(Scnn.message, conv_d=Standardised(CHANNELS, CHANNELS, (1, 3), padding="same")),
        "not a plain nn.Conv2d",
    ),
    "subtracting": (lambda: Resa(alpha=-1), "does not read the shifted map"),
}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_a_lookalike_is_refused_with_the_reason(name):
    make, reason = LOOKALIKES[name]
    model = nn.ModuleDict({"neck": (layer := make())})
    kind = type(layer)
    with pytest.raises(ValueError, match=f"(?s)nothing to convert.*neck.*{reason}"):
        btrkernels.convert(model)
    assert type(layer) is kind


def test_a_layer_that_matches_nothing_is_named_and_the_rest_converted():
    original = nn.Sequential(Factorised(), Resa(alpha=-0.1), Resa()).eval()
    with pytest.warns(UserWarning, match=r"as they are:\n  1 \(Resa\): [^\n]*$"):
        model = btrkernels.convert(copy.deepcopy(original))
    assert_same(original, model, fused=1)


def test_a_model_with_nothing_to_convert_is_an_error():
    with pytest.raises(ValueError, match="has no SCNN or RESA layer"):
        btrkernels.convert(nn.Sequential(Factorised(), line_conv(2), btrkernels.SC(CHANNELS)))
    with pytest.raises(TypeError, match=r"must be an nn\.Module, got OrderedDict"):
        btrkernels.convert(Scnn().state_dict())

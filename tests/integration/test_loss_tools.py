"""The losses under PyTorch's tracers, modes and profiler."""

import copy
import inspect
import pickle

import pytest
import torch
from torch import fx, nn
from torch._subclasses import FakeTensorMode
from torch.utils.flop_counter import FlopCounterMode

import btrkernels
from btrkernels.loss_options import DEFAULTS
from tests.integration.test_export import Onnx
from tests.ops.loss_parity import run_loss
from tests.ops.parity import LAYOUTS, assert_close

MODULES = {
    "weighted": lambda: btrkernels.TverskyLoss(class_weight=[1.0, 2.0, 3.0]),
    "upsampled": lambda: btrkernels.DiceCELoss(upsample=True, focal=2.0),
    "each class": lambda: btrkernels.DiceCELoss(upsample=True, reduction="none", include_background=False),
    "cross-entropy": lambda: btrkernels.CrossEntropyLoss(weight=[1.0, 2.0, 3.0], upsample=True),
}
each_module = pytest.mark.parametrize("name", MODULES)


def operands(name, batch=2, height=6, width=8):
    ratio = 1 if name == "weighted" else 2
    return torch.randn(batch, 3, height, width), torch.randint(3, (batch, ratio * height, ratio * width))


@each_module
def test_fx_records_one_node(name):
    loss, (input, target) = MODULES[name](), operands(name)
    traced = fx.symbolic_trace(loss)
    assert [node.op for node in traced.graph.nodes].count("call_function") == 1
    assert_close(run_loss(traced, input, target), run_loss(loss, input, target), 1e-9)


@pytest.mark.parametrize("backend_name", ["auto", "reference"])
@pytest.mark.parametrize("made_outside", [False, True])
def test_fake_tensors_with_class_weights(made_outside, backend_name):
    loss = MODULES["weighted"]() if made_outside else None
    with FakeTensorMode(allow_non_fake_inputs=made_outside), btrkernels.use_backend(backend_name):
        loss = loss or btrkernels.TverskyLoss(class_weight=torch.ones(3))
        value, grad = run_loss(loss, *operands("weighted"))
    assert (value.shape, grad.shape) == ((), (2, 3, 6, 8))


def test_the_profiler_and_the_flop_counter_see_the_loss():
    input, target = operands("weighted")
    with torch.no_grad(), torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        want = btrkernels.tversky_loss(input, target)
    assert "btrkernels::tversky_loss" in {event.name for event in profile.events()}
    with FlopCounterMode(display=False) as counter:
        assert run_loss(btrkernels.tversky_loss, input, target)[0] == want
    assert (
        counter.get_total_flops() == 0
    )  # it counts products of matrices, so `F.cross_entropy` has none either


@each_module
def test_one_graph_serves_every_size(name):
    torch.compiler.reset()
    loss = MODULES[name]()
    compiled = torch.compile(loss, fullgraph=True, dynamic=True, backend="aot_eager")
    for index, sizes in enumerate([(2, 5, 7), (4, 9, 6)]):
        input, target = operands(name, *sizes)
        input = LAYOUTS["channels_last"](input)
        with torch.compiler.set_stance("fail_on_recompile" if index else "default"):
            assert_close(run_loss(compiled, input, target), run_loss(loss, input, target))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_trace_checks_and_upsamples_what_it_is_given_later():
    loss, (input, target) = MODULES["cross-entropy"](), operands("upsampled")
    traced = torch.jit.trace(loss, operands("weighted"))
    assert traced(input, target) == loss(input, target)
    with pytest.raises(RuntimeError, match="target must have"):
        traced(input, target[:1])
    with pytest.raises(RuntimeError, match="one number per class"):
        traced(input.repeat(1, 2, 1, 1), target)


@each_module
def test_export(name):
    loss, (input, target) = MODULES[name](), operands(name)
    assert torch.equal(
        torch.export.export(loss, (input, target)).module()(input, target), loss(input, target)
    )


@pytest.mark.parametrize("dynamo", [False, True])
def test_the_upsampled_loss_exports_to_onnx(dynamo, tmp_path):
    loss, (input, target) = MODULES["upsampled"](), operands("upsampled")
    assert_close(
        [Onnx(loss, (input, target), tmp_path, dynamo)(2 * input, target)], [loss(2 * input, target)]
    )


def test_options_are_attributes():
    loss, (input, target) = btrkernels.DiceCELoss(), operands("weighted")
    clones = copy.copy(loss), copy.deepcopy(loss), pickle.loads(pickle.dumps(loss))
    before = loss(input, target)
    assert (loss.alpha, loss.gamma, loss.cross_entropy) == (0.5, 1, 1)
    loss.cross_entropy = 0
    assert loss(input, target) == btrkernels.DiceLoss()(input, target)
    assert all(isinstance(clone, nn.Module) and clone(input, target) == before for clone in clones)


def test_an_option_held_in_a_tensor_is_read_at_each_call():
    weight, (input, target) = torch.tensor(1.0), operands("weighted")
    btrkernels.tversky_loss(input, target, cross_entropy=weight)
    assert btrkernels.tversky_loss(input, target, cross_entropy=weight.zero_()) == btrkernels.tversky_loss(
        input, target
    )


def test_signatures_spell_out_every_option():
    for function in (btrkernels.tversky_loss, btrkernels.reference.tversky_loss, btrkernels.TverskyLoss):
        parameters = inspect.signature(function).parameters
        assert {name: parameters[name].default for name in DEFAULTS} == DEFAULTS
    assert inspect.signature(btrkernels.DiceCELoss).parameters["cross_entropy"].default == 1
    assert inspect.signature(btrkernels.cross_entropy) == inspect.signature(
        btrkernels.reference.cross_entropy
    )


@pytest.mark.parametrize("backend_name", ["auto", "reference"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cross_entropy": -1}, "cross_entropy .* got -1"),
        ({"focal": float("nan")}, "focal .* got nan"),
        ({"reduction": "sum"}, "reduction .* got 'sum'"),
        ({"cross_entropy": 1, "activation": "none"}, "needs logits"),
        ({"alpah": 1}, "no option 'alpah'"),
        ({"class_weight": [1, 2]}, r"one number per class \(1\)"),
    ],
)
def test_bad_options_are_named(options, message, backend_name):
    with btrkernels.use_backend(backend_name), pytest.raises((TypeError, ValueError), match=message):
        btrkernels.tversky_loss(torch.zeros(1, 1, 4), torch.zeros(1, 4), **options)

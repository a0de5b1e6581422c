"""The layers under torch's own tools, and on other libraries' tensors."""

import pytest
import torch
from torch import fx, nn
from torch._subclasses import FakeTensorMode
from torch.profiler import profile
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

import btrkernels
from btrkernels import MSC, SC, Sweep, backends
from btrkernels.stencil import make_stencil
from tests.integration.helpers import amplified, step, with_random_biases
from tests.ops.parity import assert_close


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("layer", [lambda: SC(4, 3, skip_last=True), lambda: MSC(4, 5)], ids=["SC", "MSC"])
def test_flops_are_counted_as_the_loop_counts_them(layer, backward):
    layer, x = layer(), torch.randn(2, 4, 6, 7, requires_grad=True)

    def count(function):
        with FlopCounterMode(display=False) as counter:
            y = function(x)
            if backward:
                y.sum().backward()
        return counter.get_total_flops()

    with btrkernels.use_backend("reference"):
        want = count(layer)
    assert count(layer) == want > 0


@pytest.mark.parametrize("training", [False, True])
def test_the_profiler_sees_each_kernel(training):
    layer = SC(4, 3)
    with profile() as profiler, torch.set_grad_enabled(training):
        y = layer(torch.randn(1, 4, 5, 6))
        if training:
            y.sum().backward()
    names = {event.name for event in profiler.events() if event.name.startswith("btrkernels::")}
    kernels = ["sweep", "sweep_adjoint", "sweep_weight_gradient"][: 3 if training else 1]
    assert names == {f"btrkernels::{name}" for name in kernels}


class Functional(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(3, 3, 5))

    def forward(self, x):
        return btrkernels.sweep(x, self.weight, "left", kernel="x", wrap=True)


TRACED = {
    "in a model": lambda: nn.Sequential(
        nn.Conv2d(3, 3, 1), amplified(MSC(3, 3, max_gain=0.9)), nn.ReLU(True)
    ),
    "a layer": lambda: SC(3, 3, bias=True, skip_last=True),
    "a sweep": lambda: Sweep(3, "up", 3, bias=True),
    "the function": Functional,
}


@pytest.mark.parametrize("name", TRACED)
def test_fx_traces_it(name):
    model, x = with_random_biases(TRACED[name]()).eval(), torch.randn(2, 3, 5, 6)
    traced = fx.symbolic_trace(model)
    got, want = (step(model, x, forward=lambda x: f(x).square().sum()) for f in (traced, model))  # noqa: B023
    assert_close(got, want)


def test_torchvision_extracts_a_layers_features():
    extraction = pytest.importorskip("torchvision.models.feature_extraction")
    model, x = nn.Sequential(SC(3, 3), nn.Conv2d(3, 1, 1)), torch.randn(2, 3, 5, 6)
    assert torch.equal(extraction.create_feature_extractor(model, ["0"])(x)["0"], model[0](x))


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("max_gain", [None, 0.9])
def test_fake_tensors_give_shapes(max_gain, training):
    with FakeTensorMode():
        layer, x = MSC(4, 3, bias=True, max_gain=max_gain).train(training), torch.randn(2, 4, 5, 6)
        _, *gradients = step(layer, x, forward=lambda x: layer(x).sum())
    assert [grad.shape for grad in gradients] == [weight.shape for weight in layer.parameters()]


@pytest.mark.parametrize("library", ["monai.data", "torchvision.tv_tensors"])
def test_another_librarys_tensor_gives_the_plain_result(library):
    module = pytest.importorskip(library)
    wrap = module.MetaTensor if library == "monai.data" else module.Image
    layer, x = MSC(4, 3, bias=True), torch.randn(2, 4, 5, 6)
    got, want = (step(layer, t, forward=lambda x: layer(x).square().sum()) for t in (wrap(x), x))
    assert_close(got, want)
    assert type(layer(wrap(x))) is type(nn.Conv2d(4, 4, 1)(wrap(x)))


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if not operator.is_view:
            self.names.append(operator.overloadpacket.__name__)
        return operator(*args, **(kwargs or {}))


@pytest.mark.parametrize("kernel", ["line", "x"])
def test_the_torch_back_end_multiplies_only_through_convolutions(kernel):
    """So it follows their TF32 flag. For a line, it also launches no more for a slice than the plain loop."""
    backend, stencil = backends.load("torch"), make_stencil("down", kernel, 5, False, False)

    def operators(height):
        x, weight = torch.randn(2, 4, height, 6).to(memory_format=torch.channels_last), torch.randn(4, 4, 5)
        with Operators() as forward:
            backend.sweep_without_mask(x, weight, None, stencil)
        with Operators() as training:
            y, mask = backend.sweep(x, weight, None, stencil)
            backend.weight_gradient(backend.sweep_adjoint(x, weight, mask, stencil)[1], x, y, stencil)
        assert not {"mm", "bmm", "addmm"} & set(training.names)
        return torch.tensor([len(forward.names), len(training.names)])

    assert (operators(9) - operators(8)).tolist() == ([3, 7] if kernel == "line" else [6, 12])

"""`max_gain`: that the bound is tight, that it holds, and that it survives what users do to a model."""

import copy
import io
import math
import pickle
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.utils import prune
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from btrkernels import ESC, MSC, SC, Sweep, bound, gain
from btrkernels.ops import gain as gain_ops
from btrkernels.stencil import make_stencil
from tests.integration.helpers import amplified, step
from tests.ops.parity import DIRECTIONS, assert_close, error


def true_gain(weight, direction, kernel):
    """By a singular value decomposition at each point of a fine grid."""
    stencil = make_stencil(direction, kernel, weight.shape[2], False, False)
    sides = (1, 1024) if kernel == "line" else (64, 128)
    grid = torch.zeros(*sides, *weight.shape[:2], dtype=torch.float64)
    for index in stencil.causal:
        lag, shift = stencil.taps[index]
        grid[lag - 1, shift] = weight[..., index].detach()
    return torch.linalg.matrix_norm(torch.fft.rfft2(grid, dim=(0, 1)), 2).max().item()


def squared(layer):
    return lambda x: layer(x).square().mean()


WEIGHTS = {
    "random": torch.randn_like,
    "positive": torch.rand_like,
    "sparse": lambda w: torch.randn_like(w) * (torch.rand_like(w) < 0.1),
    "rank one": lambda w: torch.randn(len(w), 1, 1) * torch.randn(len(w), 1) * torch.randn(w.shape[2]),
    "diagonal": lambda w: torch.eye(len(w))[..., None] * torch.randn_like(w),
}


@pytest.mark.parametrize(("kernel", "tolerance"), [("line", 0.005), ("x", 0.02)])
def test_the_gain_is_the_largest_singular_value_over_frequencies(kernel, tolerance):
    @settings(max_examples=20)
    @given(
        st.sampled_from([1, 2, 6]),
        st.sampled_from([1, 3, 9]),
        st.sampled_from(DIRECTIONS),
        st.sampled_from(list(WEIGHTS)),
    )
    def check(channels, size, direction, pattern):
        torch.manual_seed(channels + size)
        layer = Sweep(channels, direction, size, kernel=kernel)
        layer.weight.data = WEIGHTS[pattern](layer.weight.data)
        assert layer.gain() == pytest.approx(true_gain(layer.weight, direction, kernel), rel=tolerance)

    check()


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("taps", [[0, 5, 0], [1, 1, 1]])
def test_the_bound_is_reached(taps, training):
    layer = Sweep(2, "down", 3, wrap=True, max_gain=0.9).train(training)
    layer.weight.data = torch.eye(2)[..., None] * torch.tensor(taps)
    assert_close([layer(torch.ones(1, 2, 400, 5))[:, :, -1]], [torch.full((1, 2, 5), 1 / (1 - 0.9))])


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("pattern", WEIGHTS)
def test_any_weights_stay_bounded_on_a_tall_map(pattern, training):
    layer, x = Sweep(8, "up", max_gain=0.8).train(training), torch.rand(1, 8, 1000, 12)
    layer(x)
    layer.weight.data.copy_(1000 * WEIGHTS[pattern](layer.weight.data))
    assert layer(x).norm() < x.norm() / (1 - 0.8)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("zero", [False, True])
def test_weights_within_the_bound_are_untouched(zero, training):
    free, bounded, x = MSC(4, 3), MSC(4, 3, max_gain=2).train(training), torch.randn(1, 4, 5, 6)
    bounded.load_state_dict(amplified(free, 0 if zero else 1).state_dict())
    assert all(
        map(torch.equal, step(bounded, x, forward=squared(bounded)), step(free, x, forward=squared(free)))
    )


@pytest.mark.parametrize("kernel", ["line", "x"])
def test_the_gradient_includes_the_bound(kernel):
    layer = amplified(Sweep(2, "left", 3, kernel=kernel, max_gain=0.5)).double().eval()
    x = torch.randn(1, 2, 3, 3).double()
    assert torch.autograd.gradcheck(
        lambda w: torch.func.functional_call(layer, {"weight": w}, x), layer.weight
    )
    want = step(layer, x, forward=squared(layer))
    assert_close(step(layer.train(), x, forward=squared(layer)), want)
    transformed = torch.func.grad(
        lambda w: torch.func.functional_call(layer, {"weight": w}, x).square().mean()
    )
    assert_close([transformed(layer.weight)], want[1:])


def test_training_keeps_up_with_weights_that_push_against_the_bound():
    layer = MSC(16, 5, max_gain=0.9)
    optimizer = torch.optim.Adam(layer.parameters(), 3e-3)
    with mock.patch.object(gain, "search", wraps=gain.search) as search:
        for _ in range(60):
            step(layer, torch.rand(2, 16, 8, 8), forward=lambda x: -layer(x).mean().log())
            optimizer.step()
    assert search.call_count == 2  # at the start, for the lines and for the Xs
    for sweep in layer.children():
        assert sweep.gain() > 0.85
        assert error(sweep._running_weight(), sweep.effective_weight()) < 0.01


def test_evaluation_searches_once_and_depends_only_on_the_weights():
    layer, x = amplified(SC(4, 3, max_gain=0.9)), torch.randn(1, 4, 5, 6)
    layer(x)
    other = SC(4, 3, max_gain=0.9)
    other.load_state_dict(dict(layer.named_parameters()))
    with torch.inference_mode():
        want = layer.eval()(x)
        with mock.patch.object(gain, "search", side_effect=AssertionError):
            assert torch.equal(other.eval()(x), want)
    assert_close([layer(x)], [want])
    layer(x).sum().backward()


def test_a_resumed_or_replayed_step_is_the_same_step():
    layer, x = amplified(MSC(8, 3, max_gain=0.9)), torch.randn(1, 8, 5, 6, requires_grad=True)
    layer(x)
    for weight in layer.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    state = copy.deepcopy(layer.state_dict())
    want = step(layer, x, forward=squared(layer))
    for reentrant in (False, True):
        other = MSC(8, 3, max_gain=0.9)
        other.load_state_dict(state)
        got = step(other, x, forward=squared(lambda x: checkpoint(other, x, use_reentrant=reentrant)))  # noqa: B023
        assert all(map(torch.equal, got, want))
        torch.testing.assert_close(other.state_dict(), layer.state_dict(), rtol=0, atol=0)


def test_copies_and_averages_have_their_own_state():
    layer, x = amplified(SC(4, 3, max_gain=0.9)), torch.randn(1, 4, 5, 6)
    layer(x).sum().backward()
    averaged = torch.optim.swa_utils.AveragedModel(layer, use_buffers=True)
    averaged.update_parameters(layer)
    copies, want = [averaged, pickle.loads(pickle.dumps(layer))], layer.eval()(x)
    amplified(layer, -1)
    assert all(torch.equal(other.eval()(x), want) for other in copies)


def test_bounded_weights_do_not_load_into_a_free_layer():
    with pytest.raises(RuntimeError, match=r"Unexpected key.*gain_vectors"):
        SC(2, 3).load_state_dict(SC(2, 3, max_gain=0.9).state_dict())


@pytest.mark.parametrize("training", [False, True])
def test_it_compiles_once_and_follows_the_weights(training):
    layer, x = amplified(MSC(4, 3, max_gain=0.9)).train(training), torch.randn(1, 4, 5, 6)
    eager = copy.deepcopy(layer)
    compiled = torch.compile(squared(layer), fullgraph=True, backend="aot_eager")
    for stance in ("default", "fail_on_recompile"):
        with torch.compiler.set_stance(stance):
            assert_close(step(layer, x, forward=compiled), step(eager, x, forward=squared(eager)))
        for model in (layer, eager):
            model.down.weight.data[0] *= 3


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::FutureWarning")
def test_a_torchscript_trace_of_training_is_saved_with_its_bound():
    layer, x, file = amplified(SC(4, 3, max_gain=0.9)), torch.randn(1, 4, 5, 6), io.BytesIO()
    torch.jit.save(torch.jit.trace(layer, x), file)
    file.seek(0)
    loaded = torch.jit.load(file)
    assert_close(step(loaded, x, forward=squared(loaded)), step(layer.eval(), x, forward=squared(layer)))


def test_autocast_and_16_bit_weights_leave_the_gain_in_float32():
    layer, x = amplified(Sweep(4, "down", 3, max_gain=0.9)), torch.randn(1, 4, 5, 6)
    with torch.autocast("cpu", torch.bfloat16):
        weights = [layer._running_weight(), layer.effective_weight()]
    assert_close(weights, [layer.weight * 0.9 / layer.gain()] * 2, 1e-4)
    want = layer(x)
    assert error(layer.half()(x.half()), want) < 0.003


def test_a_pruned_weight_is_bounded_too():
    layer, x = amplified(SC(4, 3, max_gain=0.9)), torch.randn(1, 4, 5, 6)
    prune.l1_unstructured(layer.up, "weight", 0.5)
    for _ in range(2):
        got = step(layer, x, forward=squared(layer))[0]
    prune.remove(layer.up, "weight")
    assert_close([got], [squared(layer.eval())(x)], 1e-3)


def test_the_convolutions_of_a_bounded_layer_compute_the_same():
    layer, x = amplified(SC(4, 3, max_gain=0.9)).eval(), torch.randn(1, 4, 5, 6)
    assert_close([SC.from_convs(*layer.to_convs())(x)], [layer(x)])


def test_sweeps_bounded_together_equal_those_bounded_alone():
    layer, x = amplified(ESC(4, 3, max_gain=0.9)), torch.randn(1, 4, 5, 6)
    together = copy.deepcopy(layer)
    with mock.patch.object(bound, "_shares_launches", lambda _: False):
        got = step(layer, x, forward=squared(layer))
    assert_close(got, step(together, x, forward=squared(together)), 1e-4)


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.names.append(operator.name())
        if operator.name() == "btrkernels::sweep_track_peak":
            with self:
                return gain_ops._track(*args)
        return operator(*args, **(kwargs or {}))


def test_off_the_cpu_a_step_reads_nothing_back_and_serves_four_sweeps():
    """Meta tensors hold no values, so any read would raise."""
    with torch.device("meta"):
        layer, x = SC(4, 3, max_gain=0.9), torch.empty(1, 4, 5, 6)
    layer(x)
    with Operators() as seen:
        layer(x).sum().backward()
    assert seen.names.count("btrkernels::sweep_track_peak") == 1


@pytest.mark.gpu
@pytest.mark.parametrize("training", [False, True])
def test_it_is_captured_in_a_cuda_graph(training):
    layer = amplified(MSC(16, 3, max_gain=0.9)).cuda().train(training)
    x, graph = torch.randn(1, 16, 5, 6, device="cuda"), torch.cuda.CUDAGraph()
    with torch.no_grad():
        want = layer(x)
        with torch.cuda.graph(graph):
            got = layer(x)
    graph.replay()
    assert_close([got], [want], 1e-2)


@pytest.mark.parametrize("value", [0, -1, math.inf, math.nan, True, "0.9"])
def test_a_bad_bound_is_refused(value):
    with pytest.raises(ValueError, match="max_gain must be"):
        SC(2, max_gain=value)


def test_a_layer_built_on_meta_can_be_filled_later():
    source, x = amplified(SC(2, 3, max_gain=0.9)), torch.randn(1, 2, 4, 4)
    with torch.device("meta"):
        layer = SC(2, 3, max_gain=0.9)
    layer.load_state_dict(dict(copy.deepcopy(source).named_parameters()), assign=True)
    assert torch.equal(layer(x), source(x))

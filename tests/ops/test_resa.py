"""RESA against its oracle."""

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import btrkernels
from btrkernels import reference
from btrkernels.ops.resa import Step, run_steps
from tests.ops.parity import LAYOUTS, assert_close, error, sweep_case
from tests.ops.test_cpu_kernels import each_build, kernels


def differentiated(function, x, *weights):
    leaves = [each.detach().requires_grad_() for each in (x, *weights)]
    y = function(*leaves)
    return [y, *torch.autograd.grad(y, leaves, x.detach().flip(1).to(y.dtype))]


def layer_and_oracle(layer, x, forward=None):
    x = x.detach().requires_grad_()
    y = (layer if forward is None else forward)(x)
    got = [y, *torch.autograd.grad(y, [x, *layer.parameters()], x.detach().flip(1).to(y.dtype))]
    wide = (each.double() for each in (x, *layer.parameters()))
    return got, differentiated(lambda x, *weights: reference.resa(x, weights, alpha=layer.alpha), *wide)


def test_worked_values():
    """A column of 4 with identity kernels: shifts of +1, +2, −1, −2, then four steps that each double it."""
    layer, x = btrkernels.RESA(1, 1, iterations=2, alpha=1), torch.tensor([1.0, 0, 0, -3]).view(1, 1, 4, 1)
    for weight in layer.parameters():
        nn.init.ones_(weight)
    # [1, 0, 0, -2], [1, 0, 1, -2], [1, 1, 1, -1], [2, 1, 2, 0]
    for y in (layer(x), reference.resa(x, list(layer.parameters()), alpha=1)):
        assert y.flatten().tolist() == [32, 16, 32, 0]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_layer_matches_the_oracle(backend, layout):
    layer = btrkernels.RESA(9, 5, iterations=3, alpha=0.7).to(backend.device)
    x = LAYOUTS[layout](torch.randn(2, 9, 7, 10, device=backend.device))
    got, want = layer_and_oracle(layer, x)
    assert_close(got, want)
    assert got[0].is_contiguous(
        memory_format=torch.channels_last if x.stride(1) == 1 else torch.contiguous_format
    )


@each_build
@settings(max_examples=60)
@given(
    st.tuples(st.integers(1, 3), st.sampled_from([3, 7, 16, 35]), st.integers(1, 30), st.integers(1, 30)),
    st.sampled_from([(1, None), (3, 8), (5, 0), (9, None), (9, 16), (9, 32), (11, 24)]),
    st.sampled_from([2, 3]),
    st.floats(-0.99, 0.99),
    st.integers(1, 5),
)
def test_a_step_on_every_build_and_plan(instruction_set, shape, sizes, axis, reach, threads):
    (kernel_size, transform), shift = sizes, int(reach * shape[axis])
    case = sweep_case(shape, kernel_size, bias=True)[:3]
    x, weight, bias = (each.double() for each in case)
    low, high = (reference.resa_step(x, weight, bias + d, axis, shift, 2) > x for d in (-1e-6, 1e-6))
    assume(torch.equal(low, high))  # no ReLU is within rounding of flipping
    with kernels(instruction_set, transform, threads):
        got = differentiated(lambda x, *pair: run_steps(x, [Step(*pair, axis, shift, 2.0)]), *case)
    assert_close(
        got, differentiated(lambda *each: reference.resa_step(*each, axis, shift, 2), x, weight, bias)
    )


def test_the_papers_size():
    layer, x = btrkernels.RESA(128), torch.randn(1, 128, 36, 100)
    with torch.no_grad():
        assert error(layer(x), reference.resa(x, list(layer.parameters()))) < 2e-6


def test_zeros_stay_exactly_zero_and_a_nan_is_kept():
    layer, x = btrkernels.RESA(16, iterations=1), torch.zeros(1, 16, 64, 64)
    x[0, :, 0, 0] = 1e3
    assert torch.equal(layer(x) == 0, reference.resa(x, list(layer.parameters())) == 0)
    x[0, 0, 9, 9] = torch.nan
    assert layer(x)[reference.resa(x, list(layer.parameters())).isnan()].isnan().all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_sixteen_bits_are_no_worse_than_pytorchs(dtype):
    layer, x = btrkernels.RESA(16).to(dtype), torch.randn(1, 16, 16, 20).to(dtype)
    got, want = layer_and_oracle(layer, x)
    plain = differentiated(lambda x, *weights: reference.resa(x, weights), x, *layer.parameters())
    assert got[0].dtype == dtype
    assert all(error(a, exact) <= error(b, exact) for a, b, exact in zip(got, plain, want, strict=True))
    with torch.autocast("cpu", dtype):
        assert torch.equal(layer.float()(x.float()), got[0])


def test_float64_and_an_empty_batch():
    layer = btrkernels.RESA(3, 3).double()
    assert_close(*layer_and_oracle(layer, torch.randn(1, 3, 17, 5).double()), 1e-12)
    y = layer(torch.zeros(0, 3, 4, 4).double())
    assert y.shape == (0, 3, 4, 4)
    assert not any(map(torch.any, torch.autograd.grad(y.sum(), list(layer.parameters()))))


def test_one_compiled_graph_serves_every_size():
    layer = btrkernels.RESA(3, 3, iterations=1)
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for index, shape in enumerate([(2, 3, 8, 9), (4, 3, 13, 6)]):
        with torch.compiler.set_stance("fail_on_recompile" if index else "default"):
            assert_close(*layer_and_oracle(layer, torch.randn(shape), compiled))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_traces_and_programs():
    model, x = nn.Sequential(btrkernels.RESA(3, 3, iterations=2)), torch.randn(2, 3, 8, 9)
    larger = torch.randn(1, 3, 13, 20)
    for traced in (torch.jit.trace(model, x), torch.fx.symbolic_trace(model)):
        assert_close([traced(larger)], [model(larger)])
    assert_close([torch.export.export(model, (x,)).module()(x)], [model(x)])


def test_the_operator_is_well_formed():
    x, weight, bias = (each.requires_grad_() for each in sweep_case((2, 3, 5, 6), 3, bias=True)[:3])
    torch.library.opcheck(torch.ops.btrkernels.resa_step.default, (x, weight, bias, 3, -2, 0.5))


def test_flops_are_counted_as_the_convolutions():
    layer, counts = btrkernels.RESA(3, 3), []
    for name in ("cpu", "reference"):
        with btrkernels.use_backend(name), FlopCounterMode(display=False) as counter:
            layer(torch.randn(2, 3, 5, 6, requires_grad=True)).sum().backward()
        counts.append(counter.get_total_flops())
    assert counts[0] == counts[1] > 0


@pytest.mark.parametrize(
    "options", [{"kernel_size": 4}, {"iterations": 0}, {"alpha": 0}, {"alpha": float("nan")}, {"alpha": "2"}]
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        btrkernels.RESA(4, **options)


def test_a_bad_input_is_named():
    with pytest.raises(ValueError, match="with 3 channels"):
        btrkernels.RESA(4)(torch.zeros(1, 3, 4, 4))
    with pytest.raises(RuntimeError, match="'cpu' back end cannot"), btrkernels.use_backend("cpu"):
        btrkernels.RESA(4).double()(torch.zeros(1, 4, 4, 4).double())

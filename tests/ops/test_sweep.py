"""Every back end's sweeps against the oracle."""

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import btrkernels
from btrkernels import reference
from tests.ops import parity
from tests.ops.parity import DIRECTIONS, LAYOUTS, assert_close, check_sweep, error, run_sweep, sweep_case

WORKED_X = [[1, 0, 2], [0, -3, 1], [1, 1, 0]]
WORKED = [
    ("down", "line", False, [[1, 0, 2], [2, -3, 5], [8, 1, 7]]),
    ("up", "line", False, [[3, 0, 6], [1, 0, 2], [1, 1, 0]]),
    ("right", "line", False, [[1, 2, 9], [0, -3, 1], [1, 3, 3]]),
    ("left", "line", False, [[6, 3, 2], [3, 1, 1], [6, 2, 0]]),
    ("down", "line", True, [[1, 0, 2], [4, -3, 4], [16, 1, 1]]),
    ("down", "x", False, [[1, 0, 2], [5, -3, 1], [10, 6, 6]]),
    ("up", "x", False, [[1, 15, 8], [0, 2, 1], [1, 1, 0]]),
    ("right", "x", False, [[1, 5, 11], [0, -3, 6], [1, 1, 5]]),
    ("left", "x", False, [[1, 0, 2], [17, 3, 1], [6, 1, 0]]),
]


@pytest.mark.parametrize(("direction", "kernel", "wrap", "want"), WORKED)
def test_worked_values(backend, direction, kernel, wrap, want):
    x = torch.tensor([[WORKED_X]], dtype=torch.float32, device=backend.device)
    weight = x.new_tensor([[[1, 2, -1] if kernel == "line" else [1, 2, -1, 3, 4]]])
    for function in (btrkernels.sweep, reference.sweep):
        assert function(x, weight, direction, kernel=kernel, wrap=wrap)[0, 0].tolist() == want


@pytest.mark.parametrize("kernel", ["line", "x"])
def test_outputs_and_gradients_match_the_oracle(backend, kernel):
    slices = st.integers(1, 5 if backend.emulated else 12)
    length = st.one_of(st.integers(1, 5), st.integers(6, 20 if backend.emulated else 70))
    channels = st.sampled_from([1, 3, 8, 13, 16, 21] + ([] if backend.emulated else [32, 50, 67]))

    @settings(max_examples=12 if backend.slow_per_shape else 80)
    @given(
        st.tuples(st.integers(1, 3), channels, slices, length),
        st.sampled_from([1, 3, 5, 7, 9, 11]),
        st.sampled_from(DIRECTIONS),
        st.booleans(),
        st.fixed_dictionaries({"wrap": st.booleans(), "skip_last": st.booleans()}),
        st.sampled_from(list(LAYOUTS)),
    )
    def check(shape, k, direction, bias, options, layout):
        torch.manual_seed(sum(shape) + k)
        shape = shape if direction in ("down", "up") else (*shape[:2], shape[3], shape[2])
        x, *rest = sweep_case(shape, k, kernel, bias)
        case = (LAYOUTS[layout](x), *rest)
        assume(parity.clear_of_relu_thresholds(case, direction, kernel=kernel, **options))
        check_sweep(backend, case, direction, kernel=kernel, **options)

    check()


@pytest.mark.parametrize("kernel", ["line", "x"])
@pytest.mark.parametrize(
    "shape", [(2, 5, 1, 7), (2, 5, 7, 1), (1, 3, 1, 1), (1, 9, 3, 2), (0, 4, 3, 3), (2, 4, 0, 3)]
)
def test_degenerate_shapes(backend, shape, kernel):
    for direction, wrap in (("up", True), ("right", False)):
        check_sweep(backend, sweep_case(shape, 9, kernel, bias=True), direction, kernel=kernel, wrap=wrap)


@pytest.mark.parametrize("kernel", ["line", "x"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_types_are_as_accurate_as_eager(backend, dtype, kernel):
    parity.skip_unless_served(backend, "sweep", dtype)
    x, weight, bias, upstream = sweep_case((2, 24, 6, 20), 5, kernel, bias=True)
    # One ReLU that flips by chance would outweigh all the rounding, so the bias keeps each well open or shut.
    case = [t.to(dtype) for t in (x, weight / 2, 4 * bias.sign(), upstream)]
    want = parity.oracle_sweep(case, "down", kernel=kernel)
    got = run_sweep(btrkernels.sweep, case, "down", backend.device, dtype, kernel=kernel)
    eager = run_sweep(reference.sweep, case, "down", backend.device, dtype, kernel=kernel)
    assert all(t.dtype == dtype for t in got)
    for ours, theirs, exact in zip(got, eager, want, strict=True):
        assert error(ours, exact) < min(2 * error(theirs, exact), torch.finfo(dtype).eps)


@pytest.mark.parametrize("kernel", ["line", "x"])
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_gradcheck(direction, kernel):
    operands = [t.double().requires_grad_() for t in sweep_case((2, 2, 4, 3), 3, kernel, bias=True)[:3]]
    assert torch.autograd.gradcheck(
        lambda x, w, b: btrkernels.sweep(x, w, direction, b, kernel=kernel, wrap=direction == "up"), operands
    )


@pytest.mark.parametrize("kernel", ["line", "x"])
def test_opcheck(backend, kernel):
    x, weight, bias, grad = (t.to(backend.device) for t in sweep_case((2, 3, 3, 4), 3, kernel, bias=True))
    options = ("left", kernel, True, False, backend.name)
    ops = torch.ops.btrkernels
    y, mask = ops.sweep(x, weight, bias, *options)
    torch.library.opcheck(ops.sweep_adjoint.default, (grad, weight, mask, *options))
    torch.library.opcheck(ops.sweep_weight_gradient.default, (grad, x, y, weight.shape[2], *options))
    torch.library.opcheck(ops.sweep.default, (*(t.requires_grad_() for t in (x, weight, bias)), *options))


def test_follows_a_relu_and_leaves_its_input_alone(backend):
    source = torch.randn(1, 4, 4, 5, device=backend.device, requires_grad=True)
    x = source.contiguous(memory_format=torch.channels_last).relu()
    btrkernels.SC(4, 3).to(backend.device)(x).sum().backward()
    assert torch.equal(x, source.relu())
    assert source.grad.isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_large_sums_are_never_clipped(backend, dtype):
    parity.skip_unless_served(backend, "sweep", dtype)
    x = torch.full((1, 1, 80, 3), 1000.0, dtype=dtype, device=backend.device)
    last = btrkernels.sweep(x, x.new_tensor([[[0, 1, 0]]]), "down")[0, 0, -1]
    if dtype == torch.float32:
        assert last.tolist() == [80_000] * 3
    else:
        assert last.isfinite().tolist() == [dtype == torch.bfloat16] * 3


@pytest.mark.parametrize("kernel", ["line", "x"])
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_a_nan_is_never_swallowed(backend, kernel, poison):
    x, weight, _, _ = sweep_case((2, 32, 4, 40), 9, kernel)
    x[0, 3, 0, 17] = poison
    got = btrkernels.sweep(x.to(backend.device), weight.to(backend.device), "down", kernel=kernel).cpu()
    want = reference.sweep(x, weight, "down", kernel=kernel)
    assert want.isnan().any()
    assert got[want.isnan()].isnan().all()
    assert error(got[1], want[1]) < parity.FLOAT32_TOLERANCE


@pytest.mark.parametrize("layout", [*LAYOUTS, "expanded"])
def test_any_upstream_gradient_twice(backend, layout):
    x, weight, bias, upstream = sweep_case((2, 5, 3, 4), 3, "x", bias=True)
    upstream = upstream.to(backend.device)
    upstream = upstream[:1, :, :1].expand_as(x) if layout == "expanded" else LAYOUTS[layout](upstream)
    want = parity.oracle_sweep((x, weight, bias, upstream.cpu()), "up", kernel="x")
    leaves = [t.to(backend.device).requires_grad_() for t in (LAYOUTS["channels_last"](x), weight, bias)]
    before = [t.detach().clone() for t in (*leaves, upstream)]
    y = btrkernels.sweep(leaves[0], leaves[1], "up", leaves[2], kernel="x")
    for _ in range(2):
        assert_close([y, *torch.autograd.grad(y, leaves, upstream, retain_graph=True)], want)
    assert all(map(torch.equal, (*leaves, upstream), before))


@pytest.mark.parametrize("direction", ["down", "right"])
def test_zero_padded_maps_match_as_tightly_as_dense_ones(backend, direction):
    x, weight, _, upstream = sweep_case((1, 128, 3, 24) if backend.emulated else (2, 128, 20, 100), 9)
    x[..., :10] = x[..., 13:] = 0
    if direction == "right":
        x, upstream = x.mT, upstream.mT
    check_sweep(backend, (x, weight * 0.5, None, upstream), direction)


def test_a_window_of_zeros_gives_exactly_the_bias(backend):
    x, weight, bias, _ = sweep_case((1, 64, 2, 60), 9, bias=True)
    x[:, :, 1] = x[:, :, 0, 20:] = 0
    y = btrkernels.sweep(*(t.to(backend.device) for t in (x, weight)), "down", bias.to(backend.device)).cpu()
    assert torch.equal(y[0, :, 1, 24:], bias.relu()[:, None].expand(-1, 36))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_result_keeps_the_memory_format(backend, layout):
    x = LAYOUTS[layout](torch.randn(2, 3, 3, 4, device=backend.device))
    layer = btrkernels.SC(3, 3).to(backend.device)
    memory_format = torch.channels_last if layout == "channels_last" else torch.contiguous_format
    assert layer(x).is_contiguous(memory_format=memory_format)
    assert layer.down(x).is_contiguous(memory_format=memory_format)


def test_autocast_sets_the_type_but_spares_float64(backend):
    dtype = torch.bfloat16 if backend.device == "cpu" else torch.float16
    case = sweep_case((1, 8, 3, 5), 3, bias=True)
    with torch.autocast(backend.device, dtype):
        got = run_sweep(btrkernels.sweep, case, "down", backend.device)
        with btrkernels.use_backend("auto"):
            exact = run_sweep(btrkernels.sweep, case, "down", backend.device, torch.float64)
    want = run_sweep(btrkernels.sweep, case, "down", backend.device, dtype)
    assert [t.dtype for t in got] == [dtype] + 3 * [torch.float32]
    assert all(torch.equal(a.to(dtype), b) for a, b in zip(got, want, strict=True))
    assert_close(exact, parity.oracle_sweep(case, "down"), 1e-12)


def test_double_backward_is_refused_or_right():
    x, weight = (t.double().requires_grad_() for t in sweep_case((1, 2, 3, 3), 3)[:2])
    (grad,) = torch.autograd.grad(btrkernels.sweep(x, weight, "down").sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="no double backward"):
        grad.sum().backward()
    with btrkernels.use_backend("reference"):
        assert torch.autograd.gradgradcheck(lambda x, w: btrkernels.sweep(x, w, "down"), (x, weight))

"""The build that reads, multiplies and writes bfloat16."""

from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import btrkernels
from btrkernels import reference
from btrkernels.backends.cpu import BACKEND
from btrkernels.stencil import make_stencil
from tests.ops import parity
from tests.ops.parity import DIRECTIONS, assert_close, error, run_sweep, sweep_case
from tests.ops.test_cpu_kernels import kernels
from tests.ops.test_exactness import FINE_WEIGHTS, MAPS, columns

BFLOAT16 = torch.bfloat16
EPS = torch.finfo(BFLOAT16).eps
METHODS = [("line", 0, 1), ("line", 12, 1), ("line", 28, 1), ("x", 0, 1), ("x", 0, 2), ("x", 0, 4)]
FAST_METHODS = [("line", 24, 1), ("x", 0, 4)]

pytestmark = pytest.mark.skipif(not BACKEND.takes(BFLOAT16), reason="needs AVX-512 BF16")


def rounded(case):
    return [t if t is None else t.to(BFLOAT16) for t in case]


def run(case, direction, transform=None, period=None, threads=1, **options):
    with kernels(BACKEND.instruction_set, transform, threads, period):
        return run_sweep(btrkernels.sweep, case, direction, dtype=BFLOAT16, **options)


@pytest.mark.parametrize(("kernel", "transform", "period"), METHODS)
def test_every_method_agrees_with_the_oracle(kernel, transform, period):
    @settings(max_examples=25)
    @given(
        st.tuples(
            st.integers(1, 3), st.sampled_from([7, 16, 33, 64, 81]), st.integers(2, 10), st.integers(5, 70)
        ),
        st.sampled_from([3, 5, 9]),
        st.sampled_from(DIRECTIONS),
        st.fixed_dictionaries({"wrap": st.booleans(), "skip_last": st.booleans(), "kernel": st.just(kernel)}),
        st.integers(1, 4),
    )
    def check(shape, k, direction, options, threads):
        torch.manual_seed(sum(shape))
        shape = shape if direction in ("down", "up") else (*shape[:2], shape[3], shape[2])
        x, weight, bias, upstream = sweep_case(shape, k, kernel, bias=True)
        # Each ReLU is well open or shut, and the few sums in the bias's gradient cannot cancel by chance.
        case = rounded((x, weight / 4, 4 * bias.sign(), upstream + 0.5))
        got = run(case, direction, transform, period, threads, **options)
        assert_close(got, parity.oracle_sweep(case, direction, **options), EPS)

    check()


def test_more_channels_than_one_product_takes():
    x, weight, bias, upstream = sweep_case((1, 531, 5, 7), 3, "x", bias=True)
    case = rounded((x, weight / 4, 4 * bias.sign(), upstream))
    assert_close(run(case, "up", 0, 2, 3, kernel="x"), parity.oracle_sweep(case, "up", kernel="x"), EPS)


@pytest.mark.parametrize(("kernel", "transform", "period"), FAST_METHODS)
@pytest.mark.parametrize("maps", ["dense", "rectified", "sparse pixels"])
def test_errors_are_within_those_of_the_loop(maps, kernel, transform, period):
    x, weight, bias, upstream = sweep_case((1, 64, 24, 40), 9, kernel, bias=True)
    case = rounded((MAPS[maps](x), weight / 2, 4 * bias.sign(), upstream))
    want = parity.oracle_sweep(case, "down", kernel=kernel)
    loop = run_sweep(reference.sweep, case, "down", dtype=BFLOAT16, kernel=kernel)
    got = run(case, "down", transform, period, kernel=kernel)
    errors = [(error(a, exact), error(b, exact)) for a, b, exact in zip(got, loop, want, strict=True)]
    assert all(ours <= theirs for ours, theirs in errors), errors


@pytest.mark.parametrize(("kernel", "transform", "period"), FAST_METHODS)
@pytest.mark.parametrize("weights", ["dense", "zero taps", "one tap", "pruned"])
@pytest.mark.parametrize("maps", MAPS)
def test_the_fast_methods_open_the_same_relus_as_the_direct_sum(maps, weights, kernel, transform, period):
    x, weight, _, _ = sweep_case((1, 64, 2, 300) if kernel == "line" else (1, 32, 8, 70), 9, kernel)
    x, weight = rounded((MAPS[maps](x), FINE_WEIGHTS[weights](weight)))
    stencil = make_stencil("down", kernel, weight.shape[2], False, False)
    masks = []
    for method in ((transform, 1, period), (0, 1, 1)):
        with kernels(BACKEND.instruction_set, *method) as backend:
            masks.append(backend.sweep(parity.LAYOUTS["channels_last"](x), weight, None, stencil)[1])
    assert masks[0].any() and torch.equal(*masks)


@pytest.mark.parametrize(("kernel", "transform", "period"), FAST_METHODS)
@pytest.mark.parametrize("weights", ["dense", "zero taps", "one tap"])
def test_gradients_that_are_exactly_zero_stay_so(weights, kernel, transform, period):
    x, weight, bias, upstream = sweep_case((2, 32, 9, 60), 9, kernel, bias=True)
    case = rounded((x, FINE_WEIGHTS[weights](weight) / 4, 4 * bias.sign(), columns(upstream, 2, None, 0)))
    _, dx, dweight, _ = run(case, "down", transform, period, kernel=kernel)
    _, want_dx, want_dweight, _ = parity.oracle_sweep(case, "down", kernel=kernel)
    assert torch.equal(dx.any(1), want_dx.any(1))
    assert torch.equal(dweight.any(0).any(0), want_dweight.any(0).any(0))


@pytest.mark.parametrize("scale", [1e-12, 1, 1e17])
@pytest.mark.parametrize("channels", [64, 81, 520])
@pytest.mark.parametrize("pattern", ["random", "constant", "one channel", "quiet beside loud"])
def test_quantised_spectra_lose_less_than_the_result_s_rounding(pattern, channels, scale):
    """Constant operands make the largest integer sums, and one channel the largest integers."""
    x, weight, _, _ = sweep_case((1, channels, 2, 60), 9)
    if pattern == "constant":
        x, weight = torch.ones_like(x), 1 + weight.abs() * 9
    elif pattern == "one channel":
        x[:, 1:] = weight[:, 1:] = 0
    elif pattern == "quiet beside loud":
        x[..., 30] *= 300
    x[:, :, 1] = 0  # so that this row holds the messages themselves
    x, weight = rounded((x * scale, weight))
    with kernels(BACKEND.instruction_set, 28):
        got = btrkernels.sweep(x, weight, "down")[0, :, 1]
    want = reference.sweep(x.double(), weight.double(), "down")[0, :, 1]
    for part in (slice(None), slice(20, 26)):
        assert error(got[:, part], want[:, part]) < 1.1 * error(want[:, part].to(BFLOAT16), want[:, part])


def test_taps_that_read_only_zeros_get_no_gradient():
    x, dz = (
        parity.LAYOUTS["channels_last"](columns(torch.randn(4, 32, 9, 12), 3, None, 0)).to(BFLOAT16)
        for _ in range(2)
    )
    stencil = make_stencil("down", "x", 17, False, False)
    with kernels(BACKEND.instruction_set, period=4) as backend:
        dweight = backend.weight_gradient(dz, x, x, stencil)
    assert dweight.any(0).any(0).tolist() == [abs(tap.shift) < 3 for tap in stencil.taps]


@pytest.mark.parametrize("kernel", ["line", "x"])
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_a_nan_is_never_swallowed(kernel, poison):
    case = rounded(sweep_case((2, 65, 5, 40), 9, kernel))
    case[0][0, 3, 0, 17] = poison
    got, want = run(case, "down", kernel=kernel)[0], parity.oracle_sweep(case, "down", kernel=kernel)[0]
    assert want.isnan().any() and got[want.isnan()].isnan().all()
    assert error(got[1], want[1]) < EPS


def test_no_map_is_copied_to_float32():
    layer, x = btrkernels.MSC(8).to(BFLOAT16), torch.randn(2, 8, 64, 70, dtype=BFLOAT16, requires_grad=True)
    run_kernel, types = BACKEND._run, set()

    def spy(kernel, stencil, *tensors):
        types.update(t.dtype for t in tensors if t is not None)
        return run_kernel(kernel, stencil, *tensors)

    with mock.patch.object(BACKEND, "_run", spy), btrkernels.use_backend("cpu"):
        layer(x).sum().backward()
    assert types == {BFLOAT16, torch.int16}


@given(st.tuples(st.integers(1, 3), st.integers(1, 70), st.integers(1, 20), st.integers(1, 90)))
def test_the_transposes_keep_every_bit(shape):
    bits = torch.randint(-(2**15), 2**15, shape, dtype=torch.int16)
    last = BACKEND.transpose(bits.view(BFLOAT16), True)
    back = BACKEND.transpose(last, False)
    assert last.is_contiguous(memory_format=torch.channels_last) and back.is_contiguous()
    assert torch.equal(last.view(torch.int16), bits) and torch.equal(back.view(torch.int16), bits)

"""Structured weights and maps, on which the plain loop makes exact zeros that a faster method could round."""

from unittest import mock

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import btrkernels
from btrkernels import reference
from btrkernels.backends.cpu import INSTRUCTION_SETS
from tests.ops import parity
from tests.ops.parity import DIRECTIONS, assert_close, error, run_sweep, sweep_case
from tests.ops.test_cpu_kernels import each_build, kernels

LOWEST = torch.finfo(torch.float32).min


def some(like, share):
    return torch.rand(like.shape) < share


def identity(weight):
    return torch.eye(len(weight))[..., None] * (torch.arange(weight.shape[2]) == weight.shape[2] // 2)


def columns(x, start, stop, value):
    x = x.clone()
    x[..., start:stop] = value
    return x


# Weights whose sums can be exact take the direct method. The others must stay on the fast one.
COARSE_WEIGHTS = {
    "identity": identity,
    "one identity channel": lambda w: torch.cat([w[:-1], identity(w)[-1:]]),
    "ternary": lambda w: w.sign() * some(w, 1.5 / w[0].numel()),
    "small integers": lambda w: (w / w.std()).round() / 64,
}
FINE_WEIGHTS = {
    "dense": lambda w: w,
    "zero taps": lambda w: w * (torch.arange(w.shape[2]) % 4 != 0),
    "one tap": lambda w: w * (torch.arange(w.shape[2]) == 1),
    "pruned": lambda w: 3 * w * some(w, 0.03),
    "dead channels": lambda w: w * some(w[:, :1, :1], 0.5) * some(w[:1, :, :1], 0.5),
    "scaled identity": lambda w: 0.7 * identity(w),
    "scaled integers": lambda w: (w / w.std()).round() * w.std() * 1.0001,
}
MAPS = {
    "dense": lambda x: x,
    "rectified": torch.relu,
    "small integers": torch.round,
    "sparse": lambda x: x * some(x, 0.02),
    "sparse pixels": lambda x: x * some(x[:, :1], 0.03),
    "zero padding": lambda x: columns(x, 0, x.shape[3] * 2 // 3, 0),
    "loud padding": lambda x: columns(x, 0, 3, -1e6),
    "faint": lambda x: 1e-25 * x * some(x, 0.1),
}


def run_and_report(backend, case, direction, **options):
    """The results, and what the three kernels say of their methods."""
    run, reports = backend._run, []
    with mock.patch.object(backend, "_run", lambda *args: reports.append(run(*args))):
        results = run_sweep(btrkernels.sweep, case, direction, **options)
    forward, adjoint, taps_summed_again = reports
    return results, forward[:2], adjoint[:2], taps_summed_again


def well_posed(case, want, direction, **options):
    """False if some order of float32 sums could flip a ReLU. Zeros that come of zeros stay so."""
    x, weight, *rest = case
    nudge = 1e-6 * torch.randn(weight.shape, dtype=torch.float64)
    nudged = (
        parity.oracle_sweep((x, weight * (1 + d), *rest), direction, **options) for d in (nudge, -nudge)
    )
    return all(error(results[1], want[1]) < 1e-4 for results in nudged)


@pytest.mark.parametrize(
    ("kernel", "method"), [("line", (16, 1)), ("line", (28, 1)), ("x", (0, 2)), ("x", (0, 4))]
)
@pytest.mark.parametrize("weights", [*COARSE_WEIGHTS, *FINE_WEIGHTS])
def test_the_fast_methods_are_as_exact_as_the_loop(weights, kernel, method):
    @settings(max_examples=12)
    @given(
        st.sampled_from(list(MAPS)),
        st.sampled_from(list(INSTRUCTION_SETS)),
        st.tuples(st.integers(1, 2), st.sampled_from([8, 17, 32]), st.integers(3, 9), st.integers(4, 60)),
        st.sampled_from([5, 9]),
        st.sampled_from(DIRECTIONS),
        st.fixed_dictionaries({"wrap": st.booleans(), "kernel": st.just(kernel)}),
        st.integers(1, 3),
    )
    def check(maps, instruction_set, shape, k, direction, options, threads):
        torch.manual_seed(sum(shape))
        x, weight, _, upstream = sweep_case(shape, k, kernel)
        x, weight = MAPS[maps](x), (COARSE_WEIGHTS | FINE_WEIGHTS)[weights](weight)
        case = (
            (x, weight, None, upstream) if direction in ("down", "up") else (x.mT, weight, None, upstream.mT)
        )
        want = parity.oracle_sweep(case, direction, **options)
        loop = run_sweep(reference.sweep, case, direction, **options)
        assume(weight.any() and max(map(error, loop, want)) < 1e-6)
        assume(
            (weights in COARSE_WEIGHTS and maps == "small integers")
            or well_posed(case, want, direction, **options)
        )
        with kernels(instruction_set, method[0], threads, method[1]) as backend:
            got, forward, adjoint, _ = run_and_report(backend, case, direction, **options)
        assert forward == adjoint == ((0, 1) if weights in COARSE_WEIGHTS else method)
        assert_close(got, want, 3e-6)

    check()


@each_build
@pytest.mark.parametrize(("kernel", "method"), [("line", (24, 1)), ("x", (0, 4))])
@pytest.mark.parametrize("channels", [16, 300])
def test_the_error_bound_holds_when_large_sums_cancel(instruction_set, kernel, method, channels):
    """Each message is a large sum less a slightly smaller one, and is too far from zero to be recomputed."""
    x, weight, _, _ = sweep_case((1, channels, 7, 40), 9, kernel)
    x, weight = 1 + x.abs(), weight.abs() / channels
    x[:, channels // 2 :], weight[:, channels // 2 :] = (
        x[:, : channels // 2],
        -0.9 * weight[:, : channels // 2],
    )
    x[:, :, -1] = 0  # so that this row holds the messages themselves
    with kernels(instruction_set, method[0], period=method[1]):
        got = btrkernels.sweep(x, weight, "down", kernel=kernel)
    want = reference.sweep(x.double(), weight.double(), "down", kernel=kernel)
    scale = weight.shape[2] ** 0.5 * weight.flatten(1).norm(dim=1) * x.norm(dim=1).max()
    assert want[0, :, -1].min() > 0
    assert ((got - want)[0, :, -1].abs() < 2**-24 * (8 + min(channels, 256) ** 0.5) * scale[:, None]).all()


@pytest.mark.parametrize("kernel", ["line", "x"])
def test_dense_operands_stay_on_the_fast_methods(kernel):
    for dtype in (torch.float32, torch.bfloat16):
        case = [t if t is None else t.to(dtype).float() for t in sweep_case((2, 64, 20, 60), 9, kernel)]
        with kernels(next(iter(INSTRUCTION_SETS))) as backend:
            _, forward, adjoint, taps_summed_again = run_and_report(backend, case, "down", kernel=kernel)
        assert forward == adjoint != (0, 1)
        assert taps_summed_again == 0


def test_identity_weights_on_integers(backend):
    x, weight, _, upstream = sweep_case((1, 16, 6, 20) if backend.emulated else (2, 32, 36, 100), 9)
    parity.check_sweep(backend, ((2 * x).round(), identity(weight), None, upstream), "down")


def test_zero_taps_beside_zero_columns(backend):
    x, weight, _, upstream = sweep_case((1, 16, 6, 30) if backend.emulated else (1, 64, 30, 75), 9, "x")
    weight[..., [0, 8, 9, 16]] = 0
    parity.check_sweep(backend, (columns(x, 0, -20, 0), weight, None, upstream), "down", kernel="x")


@pytest.mark.parametrize("kernel", ["line", "x"])
@pytest.mark.parametrize("shape", [(8, 128, 4, 4), (8, 64, 3, 40), (2, 64, 40, 3)])
def test_taps_that_read_only_padding_get_no_gradient(backend, shape, kernel):
    case = sweep_case((1, 16, min(shape[2], 5), min(shape[3], 5)) if backend.emulated else shape, 9, kernel)
    got = run_sweep(btrkernels.sweep, case, "down", backend.device, kernel=kernel)[2].cpu()
    want = parity.oracle_sweep(case, "down", kernel=kernel)[2]
    assert torch.equal(got == 0, want == 0)


@pytest.mark.parametrize(("width", "summed_again"), [(4, 0), (12, 2)])
def test_only_the_taps_that_cancel_are_summed_again(width, summed_again):
    """The outer taps read only zeros. On the narrow map, its shape already says so."""
    x, weight, _, upstream = sweep_case((16, 32, 2, width), 9)
    case = (columns(x, 4, None, 0), weight, None, columns(upstream, 4, None, 0))
    with kernels(next(iter(INSTRUCTION_SETS)), 12) as backend:
        got, *_, taps_summed_again = run_and_report(backend, case, "down")
    assert taps_summed_again == summed_again
    assert not got[2][..., [0, 8]].any()


@pytest.mark.parametrize("kernel", ["line", "x"])
@pytest.mark.parametrize("padding", [LOWEST, -1e9, -1e4])
def test_padding_of_any_size_leaves_the_other_columns_exact(backend, padding, kernel):
    """Positive weights close every ReLU that reads the padding, so all of the loop's results are finite."""
    x, weight, _, upstream = sweep_case((1, 16, 4, 24) if backend.emulated else (2, 64, 12, 75), 9, kernel)
    weight = weight.abs() * 0.9 / weight.abs().sum((1, 2), keepdim=True)
    case = (columns(x + 1, 0, 7, padding), weight, None, upstream)
    y, *gradients = run_sweep(btrkernels.sweep, case, "down", backend.device, kernel=kernel)
    want = parity.oracle_sweep(case, "down", kernel=kernel)
    assert_close([y, y[..., 7:], *gradients], [want[0], want[0][..., 7:], *want[1:]])


@pytest.mark.parametrize("kernel", ["line", "x"])
def test_a_gradient_reaches_no_further_than_the_kernel(backend, kernel):
    x, weight, _, upstream = sweep_case((1, 16, 3, 30) if backend.emulated else (1, 64, 6, 100), 9, kernel)
    case = (x, weight, None, columns(upstream, 1, None, 0))
    got = run_sweep(btrkernels.sweep, case, "down", backend.device, kernel=kernel)[1].cpu()
    assert torch.equal(got.any(1), parity.oracle_sweep(case, "down", kernel=kernel)[1].any(1))

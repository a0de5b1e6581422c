"""The C++ paths that the planner and this processor would not all pick: each build, plan and thread grid."""

from contextlib import contextmanager
from unittest import mock

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import btrkernels
from btrkernels import backends
from btrkernels.backends.cpu import INSTRUCTION_SETS, Cpu
from btrkernels.stencil import make_stencil
from tests.conftest import Target
from tests.ops import parity
from tests.ops.parity import DIRECTIONS, check_sweep, sweep_case

CPU = Target("cpu", "cpu")
each_build = pytest.mark.parametrize("instruction_set", INSTRUCTION_SETS)


@contextmanager
def kernels(instruction_set, transform=None, threads=1, period=None):
    backend = Cpu(instruction_set, transform, period)
    with (
        mock.patch.object(backends, "resolve", lambda *_: backend),
        mock.patch("torch.get_num_threads", lambda: threads),
    ):
        yield backend


@each_build
@pytest.mark.parametrize(
    ("kernel", "transform", "period"),
    [*(("line", size, 1) for size in (0, 8, 12, 16, 20, 24, 28, 32)), *(("x", 0, n) for n in (1, 2, 4))],
)
def test_every_transform_size_and_period(instruction_set, kernel, transform, period):
    @settings(max_examples=10 if transform else 25)
    @given(
        st.tuples(
            st.integers(1, 3), st.sampled_from([1, 7, 16, 35, 52]), st.integers(1, 45), st.integers(1, 45)
        ),
        st.integers(int(period > 1), (transform or 20) // 2 - 1),
        st.sampled_from(DIRECTIONS),
        st.booleans(),
        st.fixed_dictionaries({"wrap": st.booleans(), "skip_last": st.booleans(), "kernel": st.just(kernel)}),
        st.integers(1, 5),
    )
    def check(shape, radius, direction, bias, options, threads):
        torch.manual_seed(sum(shape))
        shape = list(shape)
        shape[2 if direction in ("down", "up") else 3] = 1 + sum(shape) % (6 if transform else 11)
        case = sweep_case(shape, 2 * radius + 1, kernel, bias)
        assume(parity.clear_of_relu_thresholds(case, direction, **options))
        with kernels(instruction_set, transform, threads, period):
            check_sweep(CPU, case, direction, **options)

    check()


@each_build
@pytest.mark.parametrize(
    ("shape", "kernel", "threads"),
    [
        ((1, 300, 3, 9), "x", 3),
        ((1, 300, 4, 30), "line", 4),
        ((1, 16, 3, 1500), "line", 3),
        ((4, 40, 4, 70), "x", 2),
        ((1, 32, 9, 450), "x", 2),
    ],
)
def test_threads_share_the_work_and_agree_with_the_oracle(instruction_set, shape, kernel, threads):
    case = sweep_case(shape, 5, kernel, bias=True)
    with kernels(instruction_set, threads=threads) as backend:
        plan = backend.plan(shape, make_stencil("up", kernel, case[1].shape[2], True, False))
        assert plan["row_groups"] * plan["channel_groups"] > 1
        check_sweep(CPU, case, "up", kernel=kernel, wrap=True)
        runs = [parity.run_sweep(btrkernels.sweep, case, "up", kernel=kernel) for _ in range(5)]
    assert all(all(map(torch.equal, run, runs[0])) for run in runs)


@each_build
@pytest.mark.parametrize("pattern", ["loud neighbours", "identity on sparse channels"])
def test_the_transform_never_decides_a_relu_by_rounding(instruction_set, pattern):
    x, weight, _, upstream = sweep_case((1, 32, 5, 70), 9)
    if pattern == "loud neighbours":
        x[..., 30] *= 1e6
    else:
        x, weight = x.relu(), torch.eye(32)[:, :, None] * (torch.arange(9) == 4)
    case = (x, weight, None, upstream)
    with kernels(instruction_set, 24):
        got = parity.run_sweep(btrkernels.sweep, case, "down")
    want = parity.oracle_sweep(case, "down")
    parity.assert_close([*got, got[0][..., :12]], [*want, want[0][..., :12]])


@each_build
@pytest.mark.parametrize("pattern", ["loud neighbours", "zero padding", "identity on sparse channels"])
def test_shared_products_never_decide_a_relu_by_rounding(instruction_set, pattern):
    x, weight, _, upstream = sweep_case((1, 32, 10, 130), 9, "x")
    if pattern == "loud neighbours":
        x[..., 100] *= 1e6
    elif pattern == "zero padding":
        x[..., :100] = 0
    else:
        x, weight = x.relu(), torch.eye(32)[:, :, None] * (torch.arange(17) == 1)
    case = (x, weight, None, upstream)
    with kernels(instruction_set, period=4):
        got = parity.run_sweep(btrkernels.sweep, case, "down", kernel="x")
    want = parity.oracle_sweep(case, "down", kernel="x")
    parity.assert_close([*got, got[0][..., :60]], [*want, want[0][..., :60]])


@each_build
@given(st.tuples(st.integers(1, 3), st.integers(1, 70), st.integers(1, 20), st.integers(1, 90)))
def test_the_transposes(instruction_set, shape):
    x, backend = torch.randn(shape), Cpu(instruction_set)
    last = backend.transpose(x, True)
    back = backend.transpose(last, False)
    assert last.is_contiguous(memory_format=torch.channels_last) and back.is_contiguous()
    assert torch.equal(last, x) and torch.equal(back, x)


@pytest.mark.parametrize("upstream_layout", parity.LAYOUTS)
def test_a_large_contiguous_map_goes_through_the_transposes(upstream_layout):
    x, weight, bias, upstream = sweep_case((2, 5, 3, 2300), 3, bias=True)
    check_sweep(CPU, (x.abs(), weight.abs(), bias.abs(), parity.LAYOUTS[upstream_layout](upstream)), "down")

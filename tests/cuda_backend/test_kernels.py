"""Each path through the kernels, in each type, emulated and on a GPU."""

from itertools import product

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import btrkernels
from btrkernels.backends import parity
from btrkernels.backends.base import Workload
from btrkernels.backends.portable import BACKEND as PORTABLE
from btrkernels.stencil import DIRECTIONS, KERNELS, make_stencil
from tests.cuda_backend import emulator
from tests.cuda_backend.cases import CASES, Case, measure

DTYPES = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)


@pytest.fixture(autouse=True)
def _empty_tensors_hold_nan():
    torch.set_deterministic_debug_mode("warn")
    yield
    torch.set_deterministic_debug_mode("default")


def operands(case, dtype, device):
    x = torch.randn(case.shape).to(device, dtype, memory_format=torch.channels_last)
    channels = case.shape[1]
    return x, (torch.randn(channels, channels, case.taps) / (4 * channels * case.taps) ** 0.5).to(x)


def all_passes(backend, x, weight, stencil):
    y, mask = backend.sweep(x, weight, None, stencil)
    dx, dz = backend.sweep_adjoint(x, weight, mask, stencil)
    return y, mask, dx, dz, backend.weight_gradient(dz, x, y, stencil)


@pytest.mark.sanitize
@DTYPES
@pytest.mark.parametrize("name", CASES)
def test_every_path_matches_the_oracle(make_backend, name, dtype):
    result = measure(make_backend(**CASES[name].limits), CASES[name], dtype)
    assert result.passed, result


@pytest.mark.parametrize("name", ["line", "x-wrapped", "waves"])
def test_every_path_follows_the_tf32_flag(make_backend, name):
    backend = make_backend(**CASES[name].limits)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        error = measure(backend, CASES[name], torch.float32).error
    has_tf32 = backend.card(torch.device(backend.device_type, 0)).code_arch >= 80
    assert 1e-5 < error < 1e-3 if has_tf32 else error < 1e-5


@st.composite
def cases(draw):
    direction, kernel = draw(st.sampled_from(list(DIRECTIONS))), draw(st.sampled_from(list(KERNELS)))
    sides = draw(st.integers(3, 7)), draw(st.integers(1, 9) | st.integers(10, 200))
    shape = draw(st.integers(1, 4)), draw(st.integers(4, 100 if sides[1] < 40 else 50))
    shape += sides if direction in ("down", "up") else sides[::-1]
    taps = 1 + KERNELS[kernel].arms * draw(st.just(4) | st.integers(0, 5))
    limits = {
        "groups": draw(st.integers(0, 2)),
        "fragments": draw(st.integers(0, 3)),
        "multiprocessors": draw(st.just(6) | st.integers(1, 6)),
        "shared_bytes": 1024 * draw(st.sampled_from([64, 64, 48, 24, 0])),
    }
    return Case(
        parity.SweepCase(shape, direction, kernel, taps, draw(st.booleans()), draw(st.booleans())), limits, {}
    )


def test_any_tiling_matches_the_oracle(make_backend):
    @settings(max_examples=150 if make_backend().device_type == "cuda" else 25)
    @given(cases(), st.sampled_from([torch.float16, torch.float32]))
    def check(case, dtype):
        result = measure(make_backend(**case.limits), case, dtype)
        assert result.passed, result

    check()


@pytest.mark.parametrize("arch", [70, 80])
@pytest.mark.parametrize("name", CASES)
def test_the_cases_take_the_paths_that_they_name(name, arch):
    sweep, limits, want = CASES[name]
    plan = emulator.backend(arch, **limits).plan(torch.empty(sweep.shape).half(), sweep.stencil)
    assert plan.items() >= want.items()
    assert plan.get("chunks_in_shared_memory") or name != "weights-in-shared-memory"


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize(("kernel", "taps"), [("line", 9), ("x", 17)])
def test_a_nan_that_looks_unwritten_is_passed_on(make_backend, kernel, taps, dtype):
    """All ones is the mark that blocks wait on, and only the first image may suffer from it."""
    backend, case = make_backend(), parity.SweepCase((2, 16, 4, 5), "down", kernel, taps)
    x, weight = operands(case, dtype, backend.device_type)
    clean = all_passes(backend, x, weight, case.stencil)
    x.permute(0, 2, 3, 1).view(torch.uint8)[0] = 0xFF
    y, _, dx, *_ = all_passes(backend, x, weight, case.stencil)
    assert y[0].isnan().all() and dx[0].isnan().all()
    assert torch.equal(y[1], clean[0][1]) and torch.equal(dx[1], clean[2][1])


@pytest.mark.parametrize("first", ["sweep", "sweep_adjoint"])
def test_a_refused_launch_is_planned_again(first):
    """As under MPS, the card holds fewer blocks than it reports."""
    case = parity.SweepCase((8, 32, 3, 40), "down", "line", 9)
    x, weight = operands(case, torch.float32, "cpu")
    mask = None if first == "sweep" else PORTABLE.sweep(x, weight, None, case.stencil)[1]
    backend = emulator.backend(multiprocessors=80)
    assert backend.plan(x, case.stencil)["blocks"] > 6
    got, want = (getattr(by, first)(x, weight, mask, case.stencil)[0] for by in (backend, PORTABLE))
    torch.testing.assert_close(got, want)
    assert backend.plan(x, case.stencil)["blocks"] <= 6


def test_the_representatives_run_every_variant():
    backend = emulator.backend(70, multiprocessors=80)
    work = parity.workload("sweep", torch.device("cpu"), torch.float16)
    plans = [by.plan(each, each.stencil) for by, each in backend.representatives(work)]
    resident = [plan for plan in plans if plan["resident"]]
    kinds = {(plan["groups"], plan["fragments"], plan["lags"] > 1, plan["unrolled"]) for plan in resident}
    assert kinds == set(product((1, 2), (1, 2, 3), (False, True), (0, 1)))
    assert any(
        plan["unrolled"] and plan["lags"] == 1 and plan["chunks_in_shared_memory"] for plan in resident
    )
    assert any(plan["waves"] > 1 for plan in resident) and len(resident) < len(plans)


def test_a_view_at_an_odd_address_is_realigned(make_backend):
    backend, case = make_backend(), parity.SweepCase((1, 16, 3, 5), "down", "x", 5)
    x, weight = operands(case, torch.float16, backend.device_type)
    shifted = x.new_empty(x.numel() + 1).as_strided(x.shape, x.stride(), 1).copy_(x)
    got, want = (all_passes(backend, source, weight, case.stencil) for source in (shifted, x))
    assert all(map(torch.equal, got, want))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_repeats_agree_to_the_bit(make_backend, dtype):
    """On a GPU this is the race test, so it takes whole layers, with a product running beside them."""
    on_gpu = make_backend().device_type == "cuda"
    runs = [(make_backend(**case.limits), case.sweep) for case in CASES.values()][:: 1 if on_gpu else 4]
    if on_gpu:
        shapes = [(1, 128, 36, 100), (8, 128, 36, 100), (70, 128, 6, 100), (2, 1024, 6, 75)]
        kernels = [("right", "line", 9), ("up", "x", 17)]
        runs += [(make_backend(), parity.SweepCase(shape, *kernel)) for shape in shapes for kernel in kernels]
        noise, side = torch.randn(1024, 1024, device="cuda"), torch.cuda.Stream()
    for backend, case in runs:
        x, weight = operands(case, dtype, backend.device_type)
        first = all_passes(backend, x, weight, case.stencil)
        differs = torch.zeros((), dtype=torch.bool, device=x.device)
        for repeat in range(200 if on_gpu else 1):
            if repeat % 2:
                with torch.cuda.stream(side):
                    noise.matmul(noise)
            for got, want in zip(all_passes(backend, x, weight, case.stencil), first, strict=True):
                differs |= (got != want).any()
        assert not differs, case


def test_launches_do_not_grow_with_the_map():
    counts = []
    with emulator.installed(emulator.backend()) as backend, btrkernels.use_backend("cuda"):
        for size in ((3, 4), (9, 4), (3, 12)):
            before = backend.launches()
            btrkernels.SC(8, 3)(torch.randn(2, 8, *size, requires_grad=True)).sum().backward()
            counts.append(backend.launches() - before)
    assert counts == [4 * 6] * 3


@pytest.mark.parametrize(
    ("arch", "multiprocessors", "kibibytes"),
    [(70, 80, 96), (70, 40, 64), (80, 108, 163), (80, 82, 99), (80, 132, 227)],
    ids=["V100", "T4", "A100", "RTX3090", "H100"],
)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize(("kernel", "taps"), [("line", 9), ("x", 17)])
def test_plans_fit_each_card(arch, multiprocessors, kibibytes, dtype, kernel, taps):
    backend = emulator.backend(arch, multiprocessors=multiprocessors, shared_bytes=kibibytes * 1024)
    for shape in (
        (1, 128, 36, 100),
        (8, 128, 36, 100),
        (999, 24, 175, 300),
        (2, 512, 44, 75),
        (4, 2048, 44, 75),
    ):
        x = torch.empty((), dtype=dtype).expand(shape)
        plan = backend.plan(x, make_stencil("down", kernel, taps, False, False))
        if plan["resident"]:
            assert plan["shared_bytes"] <= kibibytes * 1024 and plan["blocks"] <= multiprocessors
            assert plan["groups"] * plan["images"] * plan["waves"] >= shape[0]
        if shape[1] == 128 and dtype == torch.float16:
            assert plan["resident"] and plan["unrolled"]
        assert not plan["resident"] or shape[1] < 2048


def test_a_pass_that_fits_is_stepped_if_that_is_faster():
    """In hundreds of waves, narrow tiles cannot keep up with one product for the whole batch."""
    x, stencil = (
        torch.empty(()).half().expand(4000, 512, 4, 30),
        make_stencil("down", "line", 9, False, False),
    )
    limits = {"multiprocessors": 60, "shared_bytes": 227 * 1024}
    assert emulator.backend(groups=1, **limits).plan(x, stencil)["resident"]
    assert not emulator.backend(**limits).plan(x, stencil)["resident"]


@pytest.mark.parametrize(
    ("shape", "taps", "dtype", "reason"),
    [
        ((1, 8, 4, 4), 3, torch.float64, "no float64"),
        ((1, 8, 4, 4), 129, torch.float32, "at most 128 taps, got 129"),
        ((1, 40_000, 4, 4), 3, torch.float16, "at most 32768 channels"),
        ((2, 8, 2**15, 2**15), 3, torch.float16, "pixels a batch"),
        ((2, 64, 2**13, 2**14), 3, torch.float16, "values a batch"),
    ],
)
def test_work_past_a_limit_is_refused(shape, taps, dtype, reason):
    work = Workload(
        "sweep", torch.device("cpu"), dtype, shape, make_stencil("up", "line", taps, False, False)
    )
    assert reason in emulator.backend().unsupported_reason(work)

"""The rule behind "auto", its first-use probe, and `btrkernels selfcheck`."""

import warnings
from contextlib import nullcontext

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.checkpoint import checkpoint
from typer.testing import CliRunner

import btrkernels
from btrkernels import backends, reference
from btrkernels.backends import auto, cuda, parity, probe
from btrkernels.backends.base import Backend, Workload
from btrkernels.backends.portable import Portable
from btrkernels.backends.variants import SweepVariants
from btrkernels.models.cli import app
from btrkernels.stencil import make_stencil
from tests.cuda_backend import emulator
from tests.ops.parity import assert_close, oracle_sweep, run_sweep, sweep_case

OLD_DRIVER = "CUDA driver version is insufficient for CUDA runtime version"


class Spy(Portable):
    """Right, unless `fault` is (method, which of its results, how to spoil it)."""

    def __init__(self, fault=None):
        self.fault, self.calls = fault, 0

    def __getattribute__(self, name):
        method = super().__getattribute__(name)
        if name not in Backend.__abstractmethods__ or name == "unsupported_reason":
            return method

        def spied(*arguments):
            self.calls += 1
            results = method(*arguments)
            if not self.fault or self.fault[0] != name:
                return results
            _, index, spoil = self.fault
            if index is None:
                return spoil(results)
            return tuple(spoil(result) if i == index else result for i, result in enumerate(results))

        return spied


def crash(_):
    raise RuntimeError("no kernel image is available")


FAULTS = {
    "output": ("sweep", 0, lambda y: y * 1.001),
    "mask": ("sweep", 1, lambda mask: mask.flip(3)),
    "input gradient": ("sweep_adjoint", 0, lambda dx: dx.roll(1, 2)),
    "NaN": ("weight_gradient", None, lambda dweight: dweight * torch.nan),
    "crash": ("weight_gradient", None, crash),
    "sums": ("tversky_sums", None, lambda sums: sums + 1),
    "loss gradient": ("tversky_gradient", None, torch.neg),
}


@pytest.fixture
def cpu_as_gpu(monkeypatch):
    """CPU tensors go the way of a GPU's: to "cuda" if its probe passes, and otherwise to "torch"."""
    monkeypatch.setattr(auto, "ranking", lambda work: ("cuda",))
    monkeypatch.setattr(probe, "_passed", {})
    monkeypatch.setattr(probe, "_capturing", lambda device: False)
    monkeypatch.setattr(probe, "_allowed_to_sync", nullcontext)
    monkeypatch.setattr(probe, "_synchronize", lambda device: None)


@pytest.mark.parametrize(("device", "want"), [("cuda", ("cuda", "triton")), ("cpu", ("cpu",)), ("mps", ())])
def test_the_rule(device, want):
    assert auto.ranking(Workload("loss", torch.device(device), torch.float16, (1, 1, 1))) == want


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_falling_back_gives_one_warning_with_the_cause_and_the_cure(cpu_as_gpu, dtype, recwarn):
    auto._warn_once.cache_clear()
    with emulator.installed(cuda.NOT_BUILT):
        for width in (5, 6):
            case = sweep_case((1, 4, 3, width), 3)
            assert_close(run_sweep(btrkernels.sweep, case, "up", dtype=dtype), oracle_sweep(case, "up"))
    assert [cuda.NOT_BUILT in str(each.message) for each in recwarn] == [True] * (dtype != torch.float64)


def test_the_probe_checks_the_variant_that_the_call_runs(cpu_as_gpu, monkeypatch):
    """A fault in the tiling of large batches alone is found when the first of them comes."""
    backend, stencil = emulator.backend(), make_stencil("down", "line", 9, False, False)
    small, large = (sweep_case((batch, 16, 3, 30), 9) for batch in (1, 16))
    faulty = backend.plan(large[0], stencil)["fragments"]
    assert backend.plan(small[0], stencil)["fragments"] != faulty
    right = backend.sweep

    def sweep(x, *others):
        y, mask = right(x, *others)
        y[-1] *= 1.01 if backend.plan(x, stencil)["fragments"] == faulty else 1
        return y, mask

    monkeypatch.setattr(backend, "sweep", sweep)
    with emulator.installed(backend):
        assert_close(run_sweep(btrkernels.sweep, small, "down"), oracle_sweep(small, "down"))
        assert list(probe._passed.values()) == [True]
        with pytest.warns(RuntimeWarning, match="failed its parity check"):
            assert_close(run_sweep(btrkernels.sweep, large, "down"), oracle_sweep(large, "down"))


class Rounding(Portable, SweepVariants):
    """Right, with a variant for each shape, so that no check is made smaller than its call."""

    def variant(self, work):
        return work.shape

    def representative(self, work):
        return self, work

    representatives = None


@given(
    st.tuples(st.integers(1, 3) | st.just(3000), st.integers(1, 12), st.integers(2, 4), st.integers(1, 4)),
    st.sampled_from([("line", 1), ("line", 9), ("x", 5), ("x", 17)]),
    st.booleans(),
    st.sampled_from([torch.float16, torch.bfloat16, torch.float32]),
)
def test_a_right_kernel_passes_at_any_size(shape, kernel, wrap, dtype):
    work = Workload("sweep", torch.device("cpu"), dtype, shape, make_stencil("up", *kernel, wrap, False))
    result = parity.measure_variant(emulator.backend() if shape[0] > 3 else Rounding(), work)
    assert result.passed, result


@pytest.mark.parametrize(
    "message", ["CUBLAS_STATUS_ALLOC_FAILED", "CUDA failed to launch a kernel: out of memory"]
)
def test_a_shortage_of_memory_is_not_a_failed_check(cpu_as_gpu, message):
    def fail(_):
        raise RuntimeError(message)

    with emulator.installed(Spy(("sweep", None, fail))), pytest.raises(RuntimeError, match=message):
        run_sweep(btrkernels.sweep, sweep_case((1, 4, 3, 5), 3), "up")
    assert not probe._passed


def test_a_crash_that_spoils_the_device_is_an_error(cpu_as_gpu, monkeypatch):
    spy = Spy(FAULTS["crash"])

    def synchronize(device):
        if spy.calls:
            raise RuntimeError("an illegal memory access was encountered")

    monkeypatch.setattr(probe, "_synchronize", synchronize)
    with emulator.installed(spy), pytest.raises(RuntimeError, match=r"crashed cpu.*use_backend\('torch'\)"):
        run_sweep(btrkernels.sweep, sweep_case((1, 4, 3, 5), 3), "up")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_kernel_is_reported_once_and_never_used(cpu_as_gpu, fault):
    case, logits, target = sweep_case((1, 4, 3, 5), 3), torch.randn(2, 3, 9), torch.randint(3, (2, 9))
    op = "loss" if FAULTS[fault][0].startswith("tversky") else "sweep"

    def run():
        if op == "loss":
            assert_close([btrkernels.tversky_loss(logits, target)], [reference.tversky_loss(logits, target)])
        else:
            assert_close(run_sweep(btrkernels.sweep, case, "up"), oracle_sweep(case, "up"))

    with emulator.installed(Spy(FAULTS[fault])) as spy:
        with pytest.warns(RuntimeWarning, match=f"'cuda' back end for a torch.float32 {op}") as reports:
            run()
        calls = spy.calls
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            run()
    assert (len(reports), spy.calls) == (1, calls)


def test_a_right_kernel_is_probed_once_for_each_type(cpu_as_gpu):
    x, weight, *_ = sweep_case((1, 4, 3, 5), 3)
    calls = []
    with emulator.installed(Spy()) as spy:
        for dtype in (torch.float32, torch.float32, torch.bfloat16, torch.float32):
            spy.calls = 0
            btrkernels.sweep(x.to(dtype), weight.to(dtype), "down")
            calls.append(spy.calls)
    assert calls == [7, 1, 7, 1]


@pytest.mark.parametrize(
    "mode", [torch.inference_mode, lambda: torch.autocast("cpu"), lambda: torch.device("meta")]
)
def test_the_probe_ignores_the_callers_modes_and_random_state(cpu_as_gpu, mode):
    x, weight, *_ = sweep_case((1, 4, 3, 5), 3)
    state = torch.get_rng_state()
    with emulator.installed(Spy()), mode():
        btrkernels.sweep(x, weight, "down")
    assert list(probe._passed.values()) == [True]
    assert torch.equal(torch.get_rng_state(), state)


def test_the_probe_saves_nothing_into_a_checkpoint(cpu_as_gpu):
    case = sweep_case((1, 4, 3, 5), 3)
    with emulator.installed(Spy()):
        got = run_sweep(lambda *args: checkpoint(btrkernels.sweep, *args, use_reentrant=False), case, "up")
    assert_close(got, oracle_sweep(case, "up"))


def test_the_probe_waits_for_the_end_of_a_capture(cpu_as_gpu, monkeypatch):
    work = parity.workload("sweep", torch.device("cpu"), torch.float32)
    with emulator.installed(Spy(FAULTS["output"])) as spy:
        with monkeypatch.context() as patch:
            patch.setattr(probe, "_capturing", lambda device: True)
            assert (auto.choose(work), spy.calls) == ("cuda", 0)
        with pytest.warns(RuntimeWarning):
            assert auto.choose(work) == "torch"


def selfcheck(monkeypatch, stand_in, *options):
    monkeypatch.setattr(backends, "MODULES", {"cuda": "cuda", "torch": "portable"})
    with emulator.installed(stand_in):
        return CliRunner().invoke(app, ["selfcheck", *options])


def test_a_v100_gets_its_own_kernels(cpu_as_gpu, monkeypatch):
    result = selfcheck(monkeypatch, emulator.backend(70), "--backend=cuda", "--dtype=float16")
    assert result.exit_code == 0
    assert result.output.count(" ok: ") == 2
    assert "takes cuda for the sweep and cuda for the loss" in result.output
    assert "on cuda: cuda, triton, torch" in result.output


@pytest.mark.filterwarnings("ignore:btrkernels is running plain")
@pytest.mark.parametrize("reason", [OLD_DRIVER, cuda.NOT_BUILT])
def test_without_the_extension_torch_is_chosen_and_selfcheck_says_why(cpu_as_gpu, monkeypatch, reason):
    stand_in = emulator.backend(70)

    def no_device(index):
        raise RuntimeError(reason)

    monkeypatch.setattr(stand_in.kernels, "Device", no_device)
    result = selfcheck(monkeypatch, stand_in if reason == OLD_DRIVER else reason)
    assert result.exit_code == 0
    assert f"cuda    unavailable: {reason}" in result.output
    assert "takes torch for the sweep and torch for the loss" in result.output


@pytest.mark.filterwarnings("ignore:btrkernels will not use")
def test_selfcheck_fails_on_a_mismatch(cpu_as_gpu, monkeypatch):
    result = selfcheck(monkeypatch, Spy(FAULTS["output"]))
    assert result.exit_code == 1
    assert "sweep  MISMATCH: error 1.0e-03" in result.output
    assert "loss   ok" in result.output

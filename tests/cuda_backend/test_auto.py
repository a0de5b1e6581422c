"""The rule behind "auto", its first-use probe, and `btrkernels selfcheck`."""

import warnings
from contextlib import nullcontext

import pytest
import torch
from torch.utils.checkpoint import checkpoint
from typer.testing import CliRunner

import btrkernels
from btrkernels import backends, reference
from btrkernels.backends import auto, cuda, parity, probe
from btrkernels.backends.base import Backend, Workload
from btrkernels.backends.portable import Portable
from btrkernels.models.cli import app
from btrkernels.stencil import make_stencil
from tests.cuda_backend import emulator
from tests.ops.parity import assert_close, oracle_sweep, run_sweep, sweep_case

GPU = torch.device("cuda", 0)
OLD_DRIVER = "CUDA driver version is insufficient for CUDA runtime version"


class Spy(Portable):
    """Right, unless `fault` is (method, which of its results, how to spoil it)."""

    def __init__(self, fault=None):
        self.fault, self.calls = fault, 0

    def __getattribute__(self, name):
        method = super().__getattribute__(name)
        if name not in Backend.__abstractmethods__ or name == "refusal":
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
    monkeypatch.setattr(probe, "_verdicts", {})
    monkeypatch.setattr(probe, "_capturing", lambda device: False)
    monkeypatch.setattr(probe, "_allowed_to_sync", nullcontext)


def sweep_work(shape, direction="down"):
    return Workload("sweep", GPU, torch.float16, shape, make_stencil(direction, "line", 9, False, False))


@pytest.mark.parametrize(
    ("generation", "work", "want"),
    [
        (7, sweep_work((64, 2048, 44, 75)), ("cuda",)),
        (8, sweep_work((64, 2048, 44, 75)), ("cuda", "triton")),
        (9, sweep_work((8, 128, 36, 100)), ("cuda", "triton")),
        (9, sweep_work((16, 2048, 44, 75)), ("triton", "cuda")),
        (9, sweep_work((16, 2048, 44, 75), "left"), ("cuda", "triton")),
        (9, Workload("loss", GPU, torch.float16, (64, 2048, 3300)), ("cuda", "triton")),
        (9, Workload("loss", torch.device("mps"), torch.float16, (1, 1, 1)), ()),
    ],
)
def test_the_rule(monkeypatch, generation, work, want):
    monkeypatch.setattr(auto, "_generation", lambda device: generation)
    assert auto.ranking(work) == want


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
    assert list(probe._verdicts.values()) == [True]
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


def selfcheck(monkeypatch, stand_in):
    monkeypatch.setattr(backends, "MODULES", {"cuda": "cuda", "torch": "portable"})
    with emulator.installed(stand_in):
        return CliRunner().invoke(app, ["selfcheck"])


def test_a_v100_gets_its_own_kernels(monkeypatch, request):
    monkeypatch.setattr(auto, "_generation", lambda device: 7)
    assert auto.ranking(sweep_work((8, 128, 36, 100))) == ("cuda",)
    request.getfixturevalue("cpu_as_gpu")
    result = selfcheck(monkeypatch, emulator.backend(70))
    assert result.exit_code == 0
    assert "takes cuda for the sweep and cuda for the loss" in result.output
    assert "below compute capability 8.0: cuda, torch (Triton has no tensor-core code there)" in result.output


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

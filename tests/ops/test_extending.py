"""Adding a stencil and a back end, in the steps that docs/architecture.md gives."""

import sys

import pytest
import torch

import btrkernels
from btrkernels import backends, reference, stencil
from tests.ops.parity import DIRECTIONS, assert_close, check_sweep, run_sweep, sweep_case


def plus(radius, vertical):
    span = range(-radius, radius + 1)
    return [(0, d) for d in span] + [(d, 0) for d in span if d]


@pytest.fixture
def with_plus(monkeypatch):
    monkeypatch.setitem(stencil.KERNELS, "+", stencil.Kernel(4, plus))


def test_the_oracle_computes_a_new_stencil_as_its_table_says(with_plus):
    x = torch.tensor([[[[1.0, 0, 2], [0, -3, 1], [1, 1, 0]]]])
    weight = torch.tensor([[[1.0, 2, -1, 3, 4]]])  # left, centre, right, above, below
    # Row 1 gains relu([2, -1, 4] + 4 · row 1 of x).
    # Row 2 gains relu([7, -13, 15] + 3 · row 0 + 4 · row 2 of x).
    want = [[1, 0, 2], [2, -3, 9], [15, 1, 21]]
    assert reference.sweep(x, weight, "down", kernel="+")[0, 0].tolist() == want


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_every_back_end_runs_a_new_stencil(with_plus, backend, direction):
    shape, k = ((1, 5, 6, 7), 5) if backend.emulated else ((2, 32, 14, 19), 9)
    options = {"kernel": "+", "wrap": direction in ("up", "right")}
    check_sweep(backend, sweep_case(shape, k, "+", bias=True), direction, **options)


def test_a_layer_bounds_a_new_stencil(with_plus):
    layer = btrkernels.Sweep(1, "down", 3, kernel="+", max_gain=0.5)
    torch.nn.init.ones_(layer.weight)
    assert layer.gain() == pytest.approx(4)  # its causal taps
    assert_close([layer.effective_weight()], [layer.weight / 8])


NEW_BACK_END = """
from .portable import Portable

class Counting(Portable):
    calls = 0

    def sweep(self, *arguments):
        self.calls += 1
        return super().sweep(*arguments)

BACKEND = Counting()
"""


def test_a_back_end_is_one_module_and_one_line(tmp_path, monkeypatch):
    (tmp_path / "counting.py").write_text(NEW_BACK_END)
    monkeypatch.setattr(backends, "__path__", [*backends.__path__, str(tmp_path)])
    monkeypatch.setitem(backends.MODULES, "counting", "counting")
    case = sweep_case((1, 3, 4, 5), 3)
    with btrkernels.use_backend("counting"):
        got = run_sweep(btrkernels.sweep, case, "up")
    assert sys.modules["btrkernels.backends.counting"].BACKEND.calls == 1
    assert_close(got, run_sweep(reference.sweep, case, "up"))

"""The hand-off from slice to slice, with programs that really run at the same time."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import triton
import triton.language as tl

import btrkernels
from btrkernels.backends.triton import launch, plans, sweep_kernels
from tests.ops.parity import check_sweep, sweep_case


@triton.jit
def _inside_the_interpreter(function: tl.constexpr):
    """Keeps `triton.language` in interpreter mode while launches begin and end in other threads."""
    function()


@pytest.fixture
def threads(backend, monkeypatch):
    """Gives each of the recurrence's programs a thread, and makes every store late."""
    if not backend.emulated:
        pytest.skip("a GPU needs no threads")
    run, store = launch.run, sweep_kernels.store

    def run_in_threads(kernel, grid, *arguments, **named):
        def all_programs():
            with ThreadPoolExecutor(grid[0]) as pool:
                list(pool.map(lambda _: run(kernel, (1,), *arguments, **named), range(grid[0])))

        if kernel is sweep_kernels.recurrence:
            _inside_the_interpreter[(1,)](all_programs)
        else:
            run(kernel, grid, *arguments, **named)

    def late_store(*arguments):
        time.sleep(0.05)
        store(*arguments)

    monkeypatch.setattr(launch, "run", run_in_threads)
    monkeypatch.setattr(sweep_kernels, "store", late_store)
    monkeypatch.setattr(plans, "recurrence", lambda *_: (plans.Tile(16, 16, 16, 4, 2), 5))


@pytest.mark.parametrize("kernel", ["line", "x"])
def test_concurrent_programs_match_the_oracle(backend, threads, kernel):
    check_sweep(backend, sweep_case((1, 4, 4, 20), 3, kernel), "down", kernel=kernel)


def test_they_do_not_without_the_wait(backend, threads, monkeypatch):
    monkeypatch.setattr(sweep_kernels, "_wait", lambda counter, count: None)
    x, weight, _, _ = sweep_case((1, 4, 4, 20), 3)
    assert btrkernels.sweep(x, weight, "down").isnan().any()

"""The pytest-benchmark suite that `python -m bench` runs: one benchmark for each case and contender."""

import time
from typing import Any

import pytest
import torch

from . import meters
from .cases import Case
from .peers import Contender, contenders

SECONDS_EACH = 0.5
# For the output and the gradient. A ReLU within rounding of zero may flip, and moves only the gradient.
TOLERANCES = {torch.float32: (1e-4, 1e-2), torch.float16: (1e-2, 1e-1), torch.bfloat16: (5e-2, 2e-1)}


class Race:
    """The plugin that supplies the suite's parameters."""

    def __init__(self, cases: list[Case], device: str, compile_loops: bool) -> None:
        torch.backends.cudnn.benchmark = True  # the loops' convolutions get their fastest kernels on a GPU
        clock = pytest.mark.benchmark(timer=meters.clock(device))
        self.entries = [
            pytest.param(case, contender, device, id=f"{case} {contender.name}", marks=clock)
            for case in cases
            for contender in contenders(case, device, compile_loops)
        ]

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        metafunc.parametrize(("case", "contender", "device"), self.entries)

    def pytest_benchmark_update_json(self, output_json: dict[str, Any]) -> None:
        for result in output_json["benchmarks"]:
            result["params"] = None  # they hold functions
            result["stats"].pop("data", None)


_expected: dict[object, list[torch.Tensor]] = {}


def test_speed(benchmark: Any, case: Case, contender: Contender, device: str) -> None:
    if contender.oracle not in _expected:
        _expected.clear()
        _expected[contender.oracle] = contender.oracle()()
    run = contender.prepare()
    start = time.perf_counter()
    for got, want, tolerance in zip(run(), _expected[contender.oracle], TOLERANCES[case.dtype], strict=False):
        assert (got.double() - want).norm() < tolerance * want.double().norm()
    if "compiled" in contender.name or time.perf_counter() - start < SECONDS_EACH:  # time a warm call
        start = time.perf_counter()
        run()[0].flatten()[0].item()
    seconds = time.perf_counter() - start

    peak = meters.watch_memory(device)
    benchmark.group = str(case)
    warm_until = time.perf_counter() + SECONDS_EACH
    while seconds < SECONDS_EACH / 2 and time.perf_counter() < warm_until:  # until the heap stops growing
        start = time.perf_counter()
        run()[0].flatten()[0].item()
        seconds = min(seconds, time.perf_counter() - start)
    benchmark.pedantic(run, rounds=1 if seconds > 5 else min(max(3, round(SECONDS_EACH / seconds)), 1000))
    benchmark.extra_info.update(
        contender=contender.name,
        target=case.target,
        peak_bytes=peak(),
        seconds_at_limit=meters.seconds_at_limit(case, device),
    )

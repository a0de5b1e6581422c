"""The report's stages. Those of one phase run at the same time."""

import os
import shutil
import sys
from collections.abc import Container, Iterator
from pathlib import Path
from typing import NamedTuple

from .build import ROOT
from .machine import Machine
from .stages import Stage

PYTHON = [sys.executable, "-m"]
# Each test is named as it starts, and one that hangs dumps its stack, so a stage that is cut still tells why.
PYTEST = [*PYTHON, "pytest", "-v", "--tb=short", "-p", "no:cacheprovider", "-o", "faulthandler_timeout=90"]
CORES = os.cpu_count() or 1
ONE_THREAD = {"OMP_NUM_THREADS": "1"}
CUDA_TESTS = "tests/cuda_backend"
SANITIZER_TOOLS = ("memcheck", "racecheck", "synccheck")
# Only our own kernels, whose mangled names hold "3btr".
SANITIZER_OPTIONS = "--error-exitcode 1 --launch-timeout 120 --report-api-errors no --kernel-name kns=3btr"
GPU_CASES = ["losses", "layers", "model", "--device=cuda"]  # in this order, the targets come first
# Without a card, the benchmark's stages run one small random shape on the CPU.
REHEARSED_CASES = ["layers", "--device=cpu", "--random=1", "--seed=127"]


class Phase(NamedTuple):
    seconds: int
    stages: list[Stage]


def _builds(machine: Machine, native: Path, oldest: Path | None) -> list[Stage]:
    def build(name: str, folder: Path, architectures: str, *arguments: str) -> Stage:
        variables = {"BTRKERNELS_CUDA": "1", "TORCH_CUDA_ARCH_LIST": architectures, "CUDAFLAGS": "-lineinfo"}
        quickly = ["-DCMAKE_BUILD_TYPE=None"] * machine.rehearsal  # host code without optimisation
        command = [*PYTHON, "bench.gpu_report.build", str(folder), *arguments, *quickly]
        return Stage(name, command, ROOT, variables)

    stages = [build("build", native, machine.capability)]
    if oldest:  # A newer card runs this build's PTX. CUDA 13 starts at 7.5, which takes the same path as 7.0.
        version = "7.0" if "release 12." in machine.nvcc else "7.5"
        stages.append(build("build-sm70-path", oldest, f"{version}+PTX", "_cuda", f"--cpu-from={native}"))
    return stages


def _bench(machine: Machine, name: str, folder: Path, backends: list[str], *options: str) -> Stage:
    if machine.rehearsal:
        backends = [{"cuda": "cpu", "triton": "torch"}.get(backend, backend) for backend in backends]
    cases = REHEARSED_CASES if machine.rehearsal else GPU_CASES
    named = (f"--backend={backend}" for backend in backends)
    return Stage(
        name, [*PYTHON, "bench", *cases, *named, f"--json={name}.json", "--verbose", *options], folder
    )


def _integration_files() -> list[str]:
    """Those with GPU tests. The others import packages that the report should not need."""
    files = sorted((ROOT / "tests" / "integration").glob("test_*.py"))
    return [str(file.relative_to(ROOT)) for file in files if "mark.gpu" in file.read_text()]


def _checks(machine: Machine, native: Path, oldest: Path | None) -> list[Stage]:
    def tests(name: str, *arguments: str, marks: str = "gpu", folder: Path = native) -> Stage:
        expects = " skipped" if machine.rehearsal else " passed"
        return Stage(name, [*PYTEST, "-m", marks, *arguments], folder, ONE_THREAD, expects)

    def sanitized(tool: str) -> Stage:
        stage = tests(tool, CUDA_TESTS, "-k", "sanitize")
        # Without torch's cache, each tensor is an allocation of its own, with its own bounds.
        variables = {**stage.variables, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        sanitizer = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
        prefix = [] if machine.rehearsal else [sanitizer, "--tool", tool, *SANITIZER_OPTIONS.split()]
        return stage._replace(command=[*prefix, *stage.command], variables=variables)

    def selfcheck(name: str, *options: str) -> Stage:
        return Stage(name, [*PYTHON, "btrkernels.models.cli", "selfcheck", *options], native, ONE_THREAD)

    stages = [
        selfcheck("selfcheck", "--backend=cpu", "--backend=cuda", "--backend=torch"),
        *(tests(f"parity-{name}", "tests/ops", "-k", f"{name}-on-gpu") for name in ("cuda", "torch")),
        tests("kernels", CUDA_TESTS, f"--numprocesses={CORES // 5}"),
        tests("integration", *_integration_files()),
        *map(sanitized, SANITIZER_TOOLS[: 1 if machine.rehearsal else None]),
    ]
    if oldest:
        selection = ["tests/ops", CUDA_TESTS, "-k", "cuda-on-gpu or sanitize"]
        stages.append(tests("parity-sm70-path", *selection, folder=oldest))
    if machine.runs_triton:
        workers = f"--numprocesses={CORES // 3}"  # it compiles for nearly every test
        stages.append(tests("parity-triton", "tests/ops", "tests/triton_backend", "-k", "triton", workers))
        for dtype in ("float16", "bfloat16", "float32")[: 1 if machine.rehearsal else None]:
            stages.append(selfcheck(f"selfcheck-triton-{dtype}", "--backend=triton", f"--dtype={dtype}"))
        # This fills Triton's cache for the benchmark. Peers stay out: they would autotune on a busy card.
        stages.append(_bench(machine, "compile-triton", native, ["triton"], "--no-peers", "--seconds=0"))
    return stages


def phases(machine: Machine, native: Path, other: Path, passed: Container[str]) -> Iterator[Phase]:
    """Their limits add up to 560 seconds. `passed` holds the stages that have passed so far."""

    def timed(seconds: int, name: str, *backends: str) -> Phase:
        return Phase(seconds, [_bench(machine, name, native, list(backends), "--seconds=1")])

    oldest = other if float(machine.capability) >= 8 else None
    yield Phase(90, _builds(machine, native, oldest))
    yield Phase(160, _checks(machine, native, oldest))
    if not machine.runs_triton:
        yield timed(310, "bench", "auto", "cuda")
    elif "selfcheck" in passed and "compile-triton" in passed:  # the slow peers then run only once
        yield timed(310, "bench", "auto", "cuda", "triton")
    else:  # so that a hang in one back end leaves the other's figures
        yield timed(190, "bench-cuda", "auto", "cuda")
        yield timed(120, "bench-triton", "triton")

"""The report's stages. Those of one phase run at the same time."""

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from .build import ROOT
from .machine import Machine
from .stages import Stage

PYTHON = [sys.executable, "-m"]
PYTEST = [*PYTHON, "pytest", "-q", "-m", "gpu", "--tb=short", "-p", "no:cacheprovider"]
KERNELS = "tests/cuda_backend/test_kernels.py"
INTEGRATION = ("tests/integration/test_compile.py", "tests/integration/test_training_features.py")
# Only our own kernels, whose mangled names hold "3btr".
SANITIZER_OPTIONS = "--error-exitcode 1 --launch-timeout 120 --report-api-errors no --kernel-name kns=3btr"


class Phase(NamedTuple):
    seconds: int
    stages: list[Stage]


def _builds(machine: Machine, native: Path, oldest: Path | None) -> list[Stage]:
    def build(name: str, folder: Path, architectures: str, *targets: str) -> Stage:
        variables = {"BTRKERNELS_CUDA": "1", "TORCH_CUDA_ARCH_LIST": architectures, "CUDAFLAGS": "-lineinfo"}
        return Stage(name, [*PYTHON, "bench.gpu_report.build", str(folder), *targets], ROOT, variables)

    stages = [build("build", native, machine.capability, *["_cuda"] * machine.rehearsal)]
    if oldest:  # A newer card runs this build's PTX. CUDA 13 starts at 7.5, which takes the same path as 7.0.
        version = "7.0" if "release 12." in machine.nvcc else "7.5"
        stages.append(build("build-sm70-path", oldest, f"{version}+PTX", "_cuda"))
    return stages


def _checks(machine: Machine, native: Path, oldest: Path | None) -> list[Stage]:
    def tests(name: str, selection: str, *arguments: str, folder: Path = native) -> Stage:
        expects = " skipped" if machine.rehearsal else " passed"
        return Stage(name, [*PYTEST, "-k", selection, *arguments], folder, {"OMP_NUM_THREADS": "1"}, expects)

    def sanitized(tool: str) -> Stage:
        stage = tests(tool, "every_path", KERNELS)
        # Without torch's cache, each tensor is an allocation of its own, with its own bounds.
        variables = {**stage.variables, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        sanitizer = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
        prefix = [] if machine.rehearsal else [sanitizer, "--tool", tool, *SANITIZER_OPTIONS.split()]
        return stage._replace(command=[*prefix, *stage.command], variables=variables)

    tools = ("memcheck", "racecheck", "synccheck")
    stages = [
        Stage("selfcheck", [*PYTHON, "btrkernels.models.cli", "selfcheck"], native, {"OMP_NUM_THREADS": "1"}),
        *(tests(f"parity-{name}", f"{name}-on-gpu", "tests/ops") for name in ("cuda", "torch")),
        tests("kernels", "not repeats", "tests/cuda_backend"),
        tests("race", "repeats", KERNELS),
        tests("integration", "", *INTEGRATION),
        *map(sanitized, tools[: 1 if machine.rehearsal else None]),
    ]
    if oldest:
        stages.append(
            tests("parity-sm70-path", "cuda-on-gpu or every_path", "tests/ops", KERNELS, folder=oldest)
        )
        workers = f"--numprocesses={(os.cpu_count() or 1) // 3}"  # it compiles for nearly every test
        stages.append(tests("parity-triton", "triton", "tests/ops", "tests/triton_backend", workers))
    return stages


def _benchmarks(machine: Machine, native: Path) -> list[Phase]:
    def phase(name: str, seconds: int, *options: str) -> Phase:
        command = [*PYTHON, "bench", f"--json={native / name}.json", *options]
        return Phase(seconds, [Stage(name, command, native)])

    if machine.rehearsal:
        return [phase("bench-narrow", 60, "--device=cpu", "--random=1", "--seed=4", "--only=forward")]
    return [
        phase("bench-narrow", 90, "--device=cuda", "--only=x128x"),
        phase("bench-wide", 80, "--device=cuda", "--only=x2048x"),
        phase(
            "bench-loss", 70, "--device=cuda", "--only=MTL" + ("" if find_spec("monai") else " and not MONAI")
        ),
    ]


def phases(machine: Machine, native: Path, other: Path) -> list[Phase]:
    """Their limits add up to 450 seconds."""
    oldest = other if float(machine.capability) >= 8 else None
    return [
        Phase(80, _builds(machine, native, oldest)),
        Phase(130, _checks(machine, native, oldest)),
        *_benchmarks(machine, native),
    ]

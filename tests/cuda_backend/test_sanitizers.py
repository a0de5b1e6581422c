"""The real kernels, several blocks at a time, under ThreadSanitizer and AddressSanitizer."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cuda_backend import emulator

ROOT = Path(__file__).parents[2]
RACE_FOUND = 66  # ThreadSanitizer's exit status


def run(arch, sanitizer, *lines):
    module = emulator.build(arch, sanitizer)
    # libstdc++ too, since the sanitizers wrap its exceptions and Python does not link it.
    libraries = [
        subprocess.check_output(["g++", f"-print-file-name={name}.so"], text=True).strip()
        for name in (f"lib{sanitizer[0]}san", "libstdc++")
    ]
    environment = {
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0 malloc_context_size=0",
        "TSAN_OPTIONS": f"halt_on_error=1 die_after_fork=0 history_size=1 symbolize={int(not lines)}",
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }
    command = [sys.executable, "-m", "tests.cuda_backend.sanitized", module, *lines]
    result = subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-6000:]
    return result


@pytest.mark.parametrize("sanitizer", ["thread", "address"])
@pytest.mark.parametrize("arch", [70, 80])
def test_the_kernels_are_clean(arch, sanitizer):
    assert "Sanitizer:" not in run(arch, sanitizer).stderr


def test_removing_any_barrier_is_caught():
    lines = [
        f"{path.name}:{number}"
        for path in sorted((ROOT / "csrc" / "cuda").glob("*.cu*"))
        for number, text in enumerate(path.read_text().splitlines(), 1)
        if re.search(r"^ +(__syncthreads|barrier_sync|store_relaxed)\(|\) load_relaxed\(", text)
    ]
    assert len(lines) >= 10
    statuses = dict(map(str.split, run(70, "thread", *lines).stdout.splitlines()))
    assert statuses == dict.fromkeys(lines, str(RACE_FOUND))

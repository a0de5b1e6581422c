"""The real sources of csrc/cuda, built for the CPU, as a back end for CPU tensors."""

import ctypes
import importlib.util
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from unittest import mock

import pytest
from filelock import FileLock

from bench.gpu_report.build import cmake_command
from btrkernels import backends
from btrkernels.backends import auto, cuda

SOURCE = Path(__file__).parent
BUILD = SOURCE.parents[2] / ".cache" / "emulator"


class Emulated(cuda.Cuda):
    device_type = "cpu"

    def _on(self, device):
        return nullcontext()

    def _stream(self, device):
        return 0

    def launches(self):
        return ctypes.CDLL(self.kernels.__file__).emulated_launches()


@cache
def build(arch, sanitizer):
    if sys.platform != "linux":
        pytest.skip("the emulator needs Linux and GCC")
    name = f"sm{arch}-{sanitizer}"
    BUILD.mkdir(parents=True, exist_ok=True)
    with FileLock(BUILD / "lock"):
        if not (BUILD / "build.ninja").exists():
            subprocess.run(cmake_command(SOURCE, BUILD), check=True)
        subprocess.run(["cmake", "--build", BUILD, "--target", name], check=True)
    return BUILD / name / "_cuda.so"


@cache
def load(path):
    spec = importlib.util.spec_from_file_location(f"{Path(path).parent.name}._cuda", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def backend(arch=80, **limits):
    return Emulated(load(build(arch, "none")), **limits)


@contextmanager
def installed(stand_in):
    """Makes `stand_in` the "cuda" back end."""
    try:
        with mock.patch.object(cuda, "BACKEND", stand_in), mock.patch.object(auto, "_choices", {}):
            backends.load.cache_clear()
            yield stand_in
    finally:
        backends.load.cache_clear()

"""Clocks, peak memory, and the machine's own limits."""

import ctypes
import re
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch

import btrkernels

from .cases import LOSSES, Case


class CudaClock:
    """Seconds on the GPU's own timeline."""

    def __init__(self) -> None:
        self.seconds, self.latest = 0.0, self._mark()

    @staticmethod
    def _mark() -> torch.cuda.Event:
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        event.synchronize()
        return event

    def __call__(self) -> float:
        previous, self.latest = self.latest, self._mark()
        self.seconds += previous.elapsed_time(self.latest) / 1e3
        return self.seconds


@cache
def clock(device: str) -> Callable[[], float]:
    return CudaClock() if device == "cuda" else time.perf_counter


def _resident_peak() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def watch_memory(device: str) -> Callable[[], int]:
    """Returns a function that gives the most bytes taken since. On the CPU that is resident memory, since
    torch's profiler cannot see a kernel's own scratch space. It needs Linux."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        allocated = torch.cuda.memory_allocated()
        return lambda: torch.cuda.max_memory_allocated() - allocated
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    resident = _resident_peak()
    return lambda: _resident_peak() - resident


def _best_seconds(run: Callable[[], object], device: str) -> float:
    now, times = clock(device), []
    for _ in range(8):
        start = now()
        run()
        times.append(now() - start)
    return min(times)


@cache
def flops_limit(device: str, dtype: torch.dtype) -> float:
    """The faster of a large matrix product and a large convolution, which use different libraries."""
    channels = 4096 if device == "cuda" else 512
    matrix = torch.randn(channels, 3 * channels, device=device).to(dtype)
    rows = torch.randn(4096, 3 * channels, device=device).to(dtype)
    x = rows[:, :channels].reshape(1, 64, 64, channels).contiguous().permute(0, 3, 1, 2)
    weight = matrix.view(channels, 1, 3, channels).permute(0, 3, 1, 2)
    runs = (lambda: rows @ matrix.T, lambda: torch.conv2d(x, weight, padding=(0, 1)))
    return 2 * len(rows) * matrix.numel() / min(_best_seconds(run, device) for run in runs)


@cache
def bandwidth_limit(device: str) -> float:
    """Bytes read and written per second by a copy far larger than the caches."""
    source, destination = torch.ones(2, 1 << 26, device=device)
    return 2 * source.nbytes / _best_seconds(lambda: destination.copy_(source), device)


def seconds_at_limit(case: Case, device: str) -> float:
    """A layer's direct multiplications at the peak rate, or a loss's bytes at the memory's rate."""
    batch, channels, height, width = case.shape
    pixels = batch * height * width
    if case.operator in LOSSES:
        label_bytes = 4 if channels == 1 else 8
        return pixels * (3 * channels * case.dtype.itemsize + 2 * label_bytes) / bandwidth_limit(device)
    with torch.device("meta"):
        layer = getattr(btrkernels, case.operator)(channels, case.kernel_size)
    flops = 2 * pixels * sum(weight.numel() for weight in layer.parameters()) * (3 if case.backward else 1)
    return flops / flops_limit(device, case.dtype)

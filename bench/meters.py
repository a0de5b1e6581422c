"""Peak memory, and the machine's own limits."""

import ctypes
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch

from btrkernels.backends.cpu import recycling
from btrkernels.models.benchmark.timing import seconds_per_call


def _resident_peak() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def watch_memory(device: str) -> Callable[[], int]:
    """Returns a function that gives the most bytes taken since. On the CPU that is resident memory, since
    torch's profiler cannot see a kernel's own scratch space. It needs Linux."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        allocated = torch.cuda.memory_allocated()
        return lambda: torch.cuda.max_memory_allocated() - allocated
    recycling.release()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    resident = _resident_peak()
    return lambda: _resident_peak() - resident


def _best_seconds(run: Callable[[], object], device: str) -> float:
    return min(seconds_per_call(run, device) for _ in range(8))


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
    source, destination = torch.ones(2, 1 << (28 if device == "cuda" else 26), device=device)
    return 2 * source.nbytes / _best_seconds(lambda: destination.copy_(source), device)

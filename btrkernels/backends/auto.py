"""The rule behind `use_backend("auto")`. It times nothing, so runs and ranks agree."""

from functools import cache

import torch

from . import load, probe
from .base import Workload

WIDE_CHANNELS = 512
WIDE_SLICE = 1 << 21  # values in one slice of the batch: a 128 × 128 tile for each of 128 multiprocessors

RULE = f"""\
auto takes the first back end that serves the call and, on a GPU, has passed one parity check:
  CPU: cpu, torch
  GPU below compute capability 8.0: cuda, torch (Triton has no tensor-core code there)
  GPU from 9.0, sweeps from {WIDE_CHANNELS} channels and {WIDE_SLICE:,} values a slice: triton, cuda, torch
  any other GPU work: cuda, triton, torch
  other devices: torch"""


@cache
def _generation(device: torch.device) -> int:
    return torch.cuda.get_device_capability(device)[0]


def _compute_bound(work: Workload) -> bool:
    if work.stencil is None:
        return False
    batch, channels, *_ = work.shape
    return channels >= WIDE_CHANNELS and batch * channels * work.shape[5 - work.stencil.axis] >= WIDE_SLICE


def ranking(work: Workload) -> tuple[str, ...]:
    """The back ends to try before "torch", which serves everything."""
    kind = work.device.type
    if kind != "cuda":
        return ("cpu",) if kind == "cpu" else ()
    if _generation(work.device) < 8:
        return ("cuda",)
    if _generation(work.device) >= 9 and _compute_bound(work):  # only Triton issues Hopper's wider products
        return "triton", "cuda"
    return "cuda", "triton"


def choose(work: Workload) -> str:
    for name in ranking(work):
        backend = load(name)
        if isinstance(backend, str) or backend.refusal(work):
            continue
        if name == "cpu" or probe.trusted(name, backend, work):
            return name
    return "torch"

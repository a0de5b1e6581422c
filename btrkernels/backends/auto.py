"""The rule behind `use_backend("auto")`. It times nothing, so runs and ranks agree."""

import warnings
from functools import cache

import torch

from . import load, probe, unsupported_reason
from .base import Workload
from .tf32 import uses_tf32

FAST_BACK_ENDS = {"cpu": ("cpu",), "cuda": ("cuda", "triton")}  # by type of device. "torch" serves the rest.
CHOICES_KEPT = 4096

RULE = (
    "auto takes the first back end that serves the call and, on a GPU, has passed a parity check:"
    + "".join(
        f"\n  on {device}: {', '.join((*names, 'torch'))}"
        for device, names in (FAST_BACK_ENDS | {"other devices": ()}).items()
    )
)

_choices: dict[tuple[Workload, bool], str] = {}


def ranking(work: Workload) -> tuple[str, ...]:
    return FAST_BACK_ENDS.get(work.device.type, ())


def forget_choices() -> None:
    _choices.clear()


@cache
def _warn_once(device: torch.device, causes: str) -> None:
    warnings.warn(
        f"btrkernels is running plain PyTorch operators on {device}, which is much slower than its kernels.\n"
        f"{causes}\nTo accept that without this warning, run under btrkernels.use_backend('torch').",
        RuntimeWarning,
        stacklevel=1,
    )


def choose(work: Workload) -> str:
    key = work, uses_tf32(work)
    if choice := _choices.get(key):
        return choice
    choice, reasons = "torch", []
    for name in ranking(work):
        if reason := unsupported_reason(name, work):
            reasons.append(f"  {name}: {reason}")
            continue
        backend = load(name)
        assert not isinstance(backend, str)
        passed = name == "cpu" or probe.passes_parity(name, backend, work)
        if passed is None:  # not kept, so that a later call makes the check
            return name
        if passed:
            choice = name
            break
    # No kernel takes float64, and a failed check gives a warning of its own.
    if reasons and len(reasons) == len(ranking(work)) and work.dtype != torch.float64:
        _warn_once(work.device, "\n".join(reasons))
    if len(_choices) >= CHOICES_KEPT:
        forget_choices()
    _choices[key] = choice
    return choice

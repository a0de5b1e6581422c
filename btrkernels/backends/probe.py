"""`auto` trusts a GPU kernel only after a parity check of that variant, on that device and in that type."""

import threading
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

from . import parity
from .base import Backend, Workload
from .tf32 import uses_tf32
from .variants import SweepVariants

_passed: dict[tuple[object, ...], bool] = {}
_one_at_a_time = threading.Lock()


def _capturing(device: torch.device) -> bool:
    with torch.cuda.device(device):
        return torch.cuda.is_current_stream_capturing()


@contextmanager
def _allowed_to_sync(device: torch.device) -> Iterator[None]:
    with torch.cuda.device(device):
        mode = torch.cuda.get_sync_debug_mode()
        if mode:
            torch.cuda.set_sync_debug_mode(0)
        try:
            yield
        finally:
            if mode:
                torch.cuda.set_sync_debug_mode(mode)


def _synchronize(device: torch.device) -> None:
    torch.cuda.synchronize(device)


def _measure(name: str, backend: Backend, work: Workload) -> parity.Parity:
    with _allowed_to_sync(work.device):
        _synchronize(work.device)  # so that an earlier kernel's fault is not blamed on ours
        result = parity.measure_variant(backend, work)
        try:
            _synchronize(work.device)
        except RuntimeError as error:
            # After such a fault CUDA refuses all work, so there is no falling back.
            raise RuntimeError(
                f"btrkernels' {name!r} back end crashed {work.device} in its parity check ({result}). "
                "Start again under btrkernels.use_backend('torch'), and please report what "
                "`btrkernels selfcheck` prints."
            ) from error
    return result


def _key(name: str, backend: Backend, work: Workload) -> tuple[object, ...]:
    variant = backend.variant(work) if work.stencil and isinstance(backend, SweepVariants) else work.variant
    return name, work.op, work.device, work.dtype, uses_tf32(work), variant


def passes_parity(name: str, backend: Backend, work: Workload) -> bool | None:
    """Whether the code that `work` would run is right, or None if that cannot be checked yet."""
    if work.stencil and (0 in work.shape or not work.stencil.updated(work.shape[work.stencil.axis])):
        return True  # No kernel runs.
    key = _key(name, backend, work)
    if key in _passed:
        return _passed[key]
    if _capturing(work.device):  # Nothing can be read back now, so the check waits for a later call.
        return None
    # A new thread has none of the caller's modes: no autocast, hooks or inference mode, and autograd is on.
    with _one_at_a_time, ThreadPoolExecutor(1) as thread:
        if key not in _passed:
            result = thread.submit(_measure, name, backend, work).result()
            key = _key(name, backend, work)  # A refused launch may have changed the plan.
            _passed[key] = result.passed
            if not result.passed:
                warnings.warn(
                    f"btrkernels will not use the {name!r} back end for a {work.dtype} {work.op} like "
                    f"this one, {work.shape}, on {work.device}: it failed its parity check ({result}). "
                    "Please report what `btrkernels selfcheck` prints.",
                    RuntimeWarning,
                    stacklevel=1,
                )
    return _passed[key]

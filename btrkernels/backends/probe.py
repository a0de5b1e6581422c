"""`auto` trusts a GPU kernel only after one parity check on that device and type."""

import threading
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

from . import parity
from .base import Backend, Workload

_verdicts: dict[tuple[object, ...], bool] = {}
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


def _measure(backend: Backend, work: Workload) -> parity.Parity:
    with _allowed_to_sync(work.device):
        return parity.measure(backend, work)


def trusted(name: str, backend: Backend, work: Workload) -> bool:
    key = name, work.op, work.device, work.dtype, parity.uses_tf32(work)
    if key in _verdicts:
        return _verdicts[key]
    if _capturing(work.device):  # Nothing can be read back now, so the check waits for a later call.
        return True
    # A new thread has none of the caller's modes: no autocast, hooks or inference mode, and autograd is on.
    with _one_at_a_time, ThreadPoolExecutor(1) as thread:
        if key not in _verdicts:
            result = thread.submit(_measure, backend, work).result()
            _verdicts[key] = result.passed
            if not result.passed:
                warnings.warn(
                    f"btrkernels will not use the {name!r} back end for a {work.dtype} {work.op} on "
                    f"{work.device}: it failed its parity check ({result}). "
                    "Please report what `btrkernels selfcheck` prints.",
                    RuntimeWarning,
                    stacklevel=1,
                )
    return _verdicts[key]

"""One tiny comparison of a back end with the float64 oracle, for `auto` and for `btrkernels selfcheck`."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from ..base import Backend, Workload, is_out_of_memory
from ..tf32 import uses_tf32
from ..variants import SweepVariants
from .losses import LOSS_SHAPE, loss_errors
from .operands import Operands
from .sweeps import SWEEPS, SweepCase, small_case, sweep_errors

TOLERANCES = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


class Parity(NamedTuple):
    error: float  # the largest ‖got − want‖ / ‖want‖ over the outputs and gradients
    tolerance: float
    crash: str | None = None

    @property
    def passed(self) -> bool:
        return self.error < self.tolerance

    def __str__(self) -> str:
        return self.crash or f"error {self.error:.1e}, limit {self.tolerance:.0e}"


def workload(op: str, device: torch.device, dtype: torch.dtype) -> Workload:
    """What `measure` asks of a back end."""
    if op == "loss":
        return Workload(op, device, dtype, LOSS_SHAPE)
    return Workload(op, device, dtype, SWEEPS[-1].shape, SWEEPS[-1].stencil)


def measure(backend: Backend, work: Workload, sweeps: Sequence[SweepCase] = SWEEPS) -> Parity:
    """Parity for `work`'s op, device and type. It needs autograd on, and leaves the random state alone."""
    operands = Operands(work)
    tolerance = TOLERANCES[torch.float16 if uses_tf32(work) else work.dtype]
    if work.op == "sweep":
        runs = [sweep_errors(backend, operands, case) for case in sweeps]
    else:
        runs = [loss_errors(backend, operands)]
    try:
        errors = [error for run in runs for error in run]
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return Parity(math.inf, tolerance, f"{type(error).__name__}: {error}".splitlines()[0])
    return Parity(math.nan if any(map(math.isnan, errors)) else max(errors), tolerance)


def measure_variant(backend: Backend, work: Workload) -> Parity:
    """Parity of the very code that `work` would run."""
    if work.op != "sweep" or not isinstance(backend, SweepVariants):
        return measure(backend, work)
    backend, work = backend.representative(work)
    return measure(backend, work, [small_case(backend, work)])


def measure_every_variant(backend: Backend, work: Workload) -> Parity:
    """The worst parity among all the code that the back end has for `work`'s op, device and type."""
    results = [measure(backend, work)]
    if work.op == "sweep" and isinstance(backend, SweepVariants):
        results += [measure(by, each, [small_case(by, each)]) for by, each in backend.representatives(work)]
    return max(results, key=lambda result: (not result.passed, result.error))

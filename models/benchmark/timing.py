"""Timing contenders in turns, so that a change in the machine's speed falls on all of them alike."""

import random
import time
import timeit
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import torch
from torch import Tensor, nn

TURN_SECONDS = 0.01  # shorter calls are timed several in a row
LOSS_SCALE = 1024  # keeps a float16 gradient from underflowing

# One call of a contender. It returns the output, then a gradient when training.
Run = Callable[[], list[Tensor]]


def make_run(function: Callable[[Tensor], Tensor], x: Tensor, backward: bool = True) -> Run:
    """`function(x)`, and with `backward` the gradients of `x` and of a module's parameters."""
    if not backward:
        return torch.no_grad()(lambda: [function(x)])
    leaves = [x.requires_grad_(), *(function.parameters() if isinstance(function, nn.Module) else ())]
    upstream: list[Tensor] = []

    def run() -> list[Tensor]:
        y = function(x)
        if not upstream:  # the same values for everyone, in the format of their own output
            upstream.append(
                torch.empty_like(y).copy_(x.detach()) if y.ndim else torch.full_like(y, LOSS_SCALE)
            )
        return [y.detach(), torch.autograd.grad(y, leaves, upstream)[0]]

    return run


def relative_error(got: Tensor, want: Tensor) -> float:
    return float((got.double() - want).norm() / want.double().norm())


def clock(device: str) -> float:
    """Seconds on the wall, once the device has finished its work."""
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds_per_call(run: Callable[[], object], device: str, calls: int = 1) -> float:
    return timeit.timeit(run, timer=partial(clock, device), number=calls) / calls


def rounds(runs: Mapping[str, Run], device: str) -> Iterator[dict[str, float]]:
    """Each contender's seconds per call, round after round. `runs` may lose entries between rounds.

    Each round has its own order, since a call inherits the caches and the heap of the one before it.
    """
    order, calls = random.Random(0), dict.fromkeys(runs, 1)
    while True:
        names = order.sample(list(runs), len(runs))
        seconds = {name: seconds_per_call(runs[name], device, calls[name]) for name in names}
        calls = {name: max(1, round(TURN_SECONDS / each)) for name, each in seconds.items()}
        yield seconds


def machine_name(device: str) -> str:
    return torch.cuda.get_device_name() if device == "cuda" else f"{torch.get_num_threads()} CPU threads"

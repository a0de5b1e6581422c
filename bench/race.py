"""One case's race: check that the contenders agree, measure their memory, then time them in turns."""

import gc
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple
from unittest import mock

import torch
from torch import Tensor

import btrkernels
from btrkernels.backends import auto
from btrkernels.models.benchmark.timing import Run, clock, make_run, relative_error, rounds

from . import meters
from .case import Case, Contender
from .graphs import GraphedRun
from .record import Row, Timing

# For the output and the gradient. A ReLU within rounding of zero may flip, and moves only the gradient.
TOLERANCES = {torch.float32: (1e-4, 1e-2), torch.float16: (1e-2, 1e-1), torch.bfloat16: (5e-2, 2e-1)}
FEWEST_ROUNDS = 3
OUTRUN = 1.3  # a peer whose best round is this much slower than a like peer's median stops after those rounds
LONG_CALL_SECONDS = 3
HOPELESS_SECONDS = 0.3  # this far past twice the fastest one's time, a peer is not just unlucky


class Options(NamedTuple):
    device: str = "cpu"
    backends: Sequence[str] = ("auto",)
    seconds: float = 4
    peers: bool = True
    compile_loops: bool = False


def _entries(case: Case, options: Options) -> list[tuple[Contender, Timing]]:
    """Eager peers come first, since the first result is the one that the others must match. Captures come
    last, since a failed one can spoil all that follows."""
    peers = [each for each in case.contenders if each.role != "ours" and options.peers]
    entries = [
        (peer, Timing(peer.name, peer.role))
        for peer in sorted(peers, key=lambda peer: peer.role != "eager")
        if options.compile_loops or not peer.slow_to_compile
    ]
    ours = [each for each in case.contenders if each.role == "ours"]
    entries += [(each, Timing(each.name, each.role, name)) for name in options.backends for each in ours]
    if options.device == "cuda":
        capturable = [(each, timing) for each, timing in entries if each.role != "library"]
        entries += [(each, replace(timing, graphed=True, samples=[])) for each, timing in capturable]
    return entries


def _on_backend(name: str, run: Run) -> list[Tensor]:
    with btrkernels.use_backend(name):
        return run()


def _prepare(contender: Contender, timing: Timing) -> Run:
    run = contender.prepare()
    if timing.backend not in (None, "auto"):
        run = partial(_on_backend, timing.backend, run)
    return GraphedRun(run) if timing.graphed else run


@contextmanager
def _noting_backends(timing: Timing) -> Iterator[None]:
    """A named back end serves a call or raises. `auto` may fall back, so its choices are noted."""
    chosen, choose = set(), auto.choose

    def noting(*args: object) -> str:
        chosen.add(name := choose(*args))  # type: ignore[arg-type]
        return name

    with mock.patch.object(auto, "choose", noting):
        yield
    if timing.backend:
        timing.ran = sorted(chosen) if timing.backend == "auto" else [timing.backend]


@contextmanager
def _noting_failure(*timings: Timing) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a result like any other: the remaining contenders still run
        traceback.print_exc()
        for timing in timings:
            timing.failure = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


def _check(got: list[Tensor], want: list[Tensor], dtype: torch.dtype, device: str) -> None:
    tf32 = device == "cuda" and dtype == torch.float32  # the default for convolutions, with float16's digits
    limits = zip(("output", "gradient"), TOLERANCES[torch.float16 if tf32 else dtype], strict=True)
    for (what, limit), error in zip(limits, map(relative_error, got, want), strict=False):
        if not error < limit:
            raise ValueError(f"its {what} differs from the first peer's by {error:.2g}, against {limit:g}")


def _watched_call(run: Run, timing: Timing, device: str) -> tuple[list[Tensor], float]:
    peak, start = meters.watch_memory(device), clock(device)
    results = run()
    seconds = clock(device) - start
    timing.peak_bytes = run.peak_bytes if isinstance(run, GraphedRun) else peak()
    return results, seconds


def _outrun(timing: Timing, timings: list[Timing]) -> bool:
    like = (each for each in timings if (each.role, each.graphed) == (timing.role, timing.graphed))
    return timing.role != "ours" and min(timing.samples) > OUTRUN * min(each.seconds for each in like)


def _fastest_eager(timings: list[Timing], seconds: dict[str, float]) -> float:
    return min((seconds[timing.label] for timing in timings if timing.role == "eager"), default=0)


def _too_slow_for_rounds(timings: list[Timing], seconds: dict[str, float]) -> list[Timing]:
    """Those whose latest call is their only sample: all if it takes seconds, else hopeless eager peers."""
    best = _fastest_eager(timings, seconds)
    if best > LONG_CALL_SECONDS:
        return timings
    return [
        each for each in timings if each.role == "eager" and seconds[each.label] > 2 * best + HOPELESS_SECONDS
    ]


def _time(runs: dict[str, Run], timings: list[Timing], options: Options) -> None:
    by_label = {timing.label: timing for timing in timings}
    racing, deadline = {label: runs[label] for label in by_label}, time.perf_counter() + options.seconds
    for count, seconds in enumerate(rounds(racing, options.device), 1):
        for label, sample in seconds.items():
            by_label[label].samples.append(float(f"{sample:.4g}"))
        if count == FEWEST_ROUNDS:
            for timing in timings:
                if _outrun(timing, timings):
                    del racing[timing.label]
        if not racing or (count >= FEWEST_ROUNDS and time.perf_counter() > deadline):
            return


def _start_afresh() -> None:
    gc.collect()  # an earlier case's graph must not be destroyed during a capture
    if "torch._dynamo" in sys.modules:
        torch.compiler.reset()  # or the cases together would pass the limit on recompilations
    make_run(torch.neg, torch.ones(1))()  # autograd's imports on first use are nobody's time
    torch.backends.cudnn.benchmark = True  # the loops' convolutions get their fastest kernels on a GPU


def race(case: Case, options: Options, progress: Callable[[str], None] = lambda label: None) -> Row:
    _start_afresh()
    entries, device = _entries(case, options), options.device
    runs: dict[str, Run] = {}
    seconds: dict[str, float] = {}  # of the latest call
    expected: list[Tensor] = []
    for contender, timing in entries:
        progress(timing.label)
        with _noting_failure(timing):
            with _noting_backends(timing):
                run = _prepare(contender, timing)
                results, seconds[timing.label] = _watched_call(run, timing, device)
            if not contender.oracle:
                expected = expected or results
            _check(results, contender.oracle()() if contender.oracle else expected, case.dtype, device)
            runs[timing.label] = run

    row = Row(case.name, [timing for _, timing in entries])
    timings = [timing for timing in row.timings if not timing.failure]
    long_calls = device == "cpu" and _fastest_eager(timings, seconds) > LONG_CALL_SECONDS
    for timing in timings:  # The first call included compiling and tuning, which a long call can ignore.
        if timing.role == "compiled" or not long_calls:
            with _noting_failure(timing):
                _, seconds[timing.label] = _watched_call(runs[timing.label], timing, device)
    timings = [timing for timing in timings if not timing.failure]
    for timing in _too_slow_for_rounds(timings, seconds) if device == "cpu" else []:
        timing.samples = [seconds[timing.label]]
    racing = [timing for timing in timings if not timing.samples]
    with _noting_failure(*racing):
        _time(runs, racing, options)
        if timings and case.seconds_at_limit:
            row.seconds_at_limit = case.seconds_at_limit()
    return row

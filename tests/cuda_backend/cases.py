"""Small sweeps that between them take every path through csrc/cuda."""

from typing import NamedTuple

import torch

from btrkernels.backends import parity
from btrkernels.backends.parity import SweepCase


class Case(NamedTuple):
    sweep: SweepCase
    limits: dict  # of the card
    plan: dict  # what that gives on the emulated card, in float16


def tiling(groups, fragments, **limits):
    return {"groups": groups, "fragments": fragments, **limits}


STEPPED = {"cooperative": False}
CASES = {
    "line": Case(SweepCase((1, 40, 4, 27), "down", "line", 9), tiling(1, 1), {"unrolled": 1, "blocks": 3}),
    "line-in-turns": Case(
        SweepCase((3, 32, 3, 30), "up", "line", 9), tiling(2, 3), {"unrolled": 1, "images": 2, "blocks": 4}
    ),
    "x-wrapped": Case(
        SweepCase((2, 35, 7, 7), "left", "x", 17, wrap=True), tiling(2, 2), {"unrolled": 1, "lags": 5}
    ),
    "x-on-short-circles": Case(SweepCase((2, 8, 7, 3), "down", "x", 17, wrap=True), {}, {"unrolled": 0}),
    "waves": Case(
        SweepCase((5, 24, 4, 9), "up", "x", 9, skip_last=True),
        tiling(2, 1, multiprocessors=2),
        {"unrolled": 0, "waves": 3},
    ),
    "long-slices": Case(
        SweepCase((1, 8, 200, 3), "right", "line", 5), tiling(1, 3), {"rows": 96, "blocks": 3}
    ),
    "weights-in-shared-memory": Case(
        SweepCase((2, 96, 7, 5), "down", "x", 17), tiling(2, 3), {"unrolled": 1, "splits": 4}
    ),
    "stepped-line": Case(SweepCase((3, 20, 3, 55), "down", "line", 9), STEPPED, {"resident": 0}),
    "stepped-x": Case(SweepCase((2, 16, 3, 7), "left", "x", 17, wrap=True), STEPPED, {"resident": 0}),
    "stepped-for-its-lags": Case(SweepCase((1, 8, 8, 9), "up", "x", 21), {}, {"resident": 0}),
}


def measure(backend, case, dtype):
    work = parity.workload("sweep" if case else "loss", torch.device(backend.device_type, 0), dtype)
    return parity.measure(backend, work, [case.sweep] if case else [])

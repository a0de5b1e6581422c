"""Small sweeps that between them take every path through csrc/cuda."""

from typing import NamedTuple

import torch

from btrkernels.backends import parity
from btrkernels.backends.parity import SweepCase


class Case(NamedTuple):
    sweep: SweepCase
    limits: dict  # of the card
    plan: dict  # what that gives on the emulated card


NO_ROOM = {"shared_bytes": 0}  # for resident weights
CASES = {
    "team": Case(SweepCase((1, 40, 4, 37), "down", "line", 5), {}, {"resident": 1, "team": 6}),
    "x-wrapped": Case(SweepCase((2, 35, 7, 6), "left", "x", 17, wrap=True), {}, {"images_at_once": 2}),
    "waves": Case(
        SweepCase((5, 24, 3, 9), "up", "line", 3, skip_last=True), {"multiprocessors": 2}, {"waves": 3}
    ),
    "long-slices": Case(
        SweepCase((1, 8, 300, 3), "right", "x", 5), {"multiprocessors": 2}, {"warp_fragments": 2, "team": 2}
    ),
    "tiled-team": Case(SweepCase((1, 64, 3, 10), "down", "x", 17), NO_ROOM, {"resident": 0, "tiles": 1}),
    "tiled-teams": Case(SweepCase((3, 64, 2, 55), "down", "line", 9), NO_ROOM, {"team": 2, "tiles": 2}),
    "tiled-alone": Case(
        SweepCase((2, 136, 3, 85), "up", "line", 1), {"cooperative": False}, {"team": 1, "tiles": 4}
    ),
}


def measure(backend, case, dtype):
    work = parity.workload("sweep" if case else "loss", torch.device(backend.device_type, 0), dtype)
    return parity.measure(backend, work, [case.sweep] if case else [])

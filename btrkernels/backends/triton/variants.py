"""Which Triton kernels a sweep compiles: one for each channel count, stencil and tile."""

from collections.abc import Hashable, Iterator

from ...stencil import make_stencil
from ..base import Backend, Workload
from ..variants import Representative, SweepVariants
from .launch import recurrence_plan


class TritonVariants(Backend, SweepVariants):
    def variant(self, work: Workload) -> Hashable:
        assert work.stencil is not None
        passes = ["forward", "adjoint", *["hoisted"] * work.stencil.reads_input]
        tiles = (recurrence_plan(work, work.stencil, name)[0] for name in passes)
        return work.shape[1], work.stencil.taps, work.stencil.wrap, *tiles

    def representative(self, work: Workload) -> Representative:
        return self, work

    def representatives(self, work: Workload) -> Iterator[Representative]:
        line = work._replace(stencil=make_stencil("down", "line", 3, False, False))
        growing = (line._replace(shape=(2**power, 128, 4, 12)) for power in reversed(range(13)))
        for smallest in {self.variant(each): each for each in growing}.values():  # of each tile
            yield self, smallest

"""Which Triton kernels a sweep compiles: one for each channel count, stencil and tile."""

from collections.abc import Hashable, Iterator

from ...stencil import make_stencil
from ..base import Backend, Workload
from ..parity import uses_tf32
from ..variants import Specimen, SweepVariants
from . import launch, plans
from .devices import card_of


class TritonVariants(Backend, SweepVariants):
    def variant(self, work: Workload) -> Hashable:
        assert work.stencil is not None
        batch, channels, *_ = work.shape
        rows, size = batch * work.shape[5 - work.stencil.axis], work.dtype.itemsize
        arithmetic = plans.Arithmetic(size, uses_tf32(work), aligned=channels * size % 16 == 0)
        passes = ["forward", "adjoint", *["hoisted"] * work.stencil.reads_input]
        runs = (launch._runs(work.stencil, name)[0] for name in passes)
        tiles = (plans.recurrence(rows, channels, each, arithmetic, card_of(work.device))[0] for each in runs)
        return channels, work.stencil.taps, work.stencil.wrap, *tiles

    def specimen(self, work: Workload) -> Specimen:
        return self, work

    def specimens(self, work: Workload) -> Iterator[Specimen]:
        line = work._replace(stencil=make_stencil("down", "line", 3, False, False))
        growing = (line._replace(shape=(2**power, 128, 4, 12)) for power in reversed(range(13)))
        for smallest in {self.variant(each): each for each in growing}.values():  # of each tile
            yield self, smallest

"""A stencil's taps as runs, in a table that is compiled into the kernels.

The table is one large integer. A tensor would need a copy from the host, which a CUDA graph cannot capture,
and Triton 3.2 cannot index a constant tuple.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import triton
import triton.language as tl

from ...stencil import Tap

MAX_TAPS = 255
FIELD_BITS = tl.constexpr(9)
FIELD_BIAS = tl.constexpr(256)
RUN_BITS = tl.constexpr(54)


class Run(NamedTuple):
    """Taps of one lag, evenly spaced in shift and in weight index, so a loop over them needs no look-up."""

    lag: int
    shift: int
    tap: int
    size: int = 1
    shift_step: int = 0
    tap_step: int = 0


def group(taps: Sequence[Tap], indices: Iterable[int]) -> list[Run]:
    """The taps at `indices` as runs, in the order their slices become ready: the input's, then the oldest."""
    runs: list[Run] = []
    for index in sorted(indices, key=lambda index: (taps[index].lag >= 1, -taps[index].lag)):
        lag, shift = taps[index]
        if runs and (last := runs[-1]).lag == lag:
            if last.size == 1:
                last = last._replace(shift_step=shift - last.shift, tap_step=index - last.tap)
            if (shift - last.shift, index - last.tap) == (
                last.size * last.shift_step,
                last.size * last.tap_step,
            ):
                runs[-1] = last._replace(size=last.size + 1)
                continue
        runs.append(Run(lag, shift, index))
    return runs


def encode(runs: Sequence[Run]) -> int:
    fields = (field + FIELD_BIAS.value for run in runs for field in run)
    return sum(field << slot * FIELD_BITS.value for slot, field in enumerate(fields))


@triton.jit
def _field(code: tl.tensor, SLOT: tl.constexpr) -> tl.tensor:
    return ((code >> (SLOT * FIELD_BITS.value)) & ((1 << FIELD_BITS.value) - 1)).to(tl.int32) - FIELD_BIAS


@triton.jit
def look_up(index: tl.tensor, TABLE: tl.constexpr, RUNS: tl.constexpr) -> tuple[tl.tensor, ...]:
    """The fields of one `Run` of an encoded table."""
    code = tl.full([], 0, tl.int64)
    for run in tl.static_range(RUNS):
        if index == run:
            code = tl.full([], (TABLE >> (run * RUN_BITS.value)) & ((1 << RUN_BITS.value) - 1), tl.int64)
    return (
        _field(code, 0),
        _field(code, 1),
        _field(code, 2),
        _field(code, 3),
        _field(code, 4),
        _field(code, 5),
    )

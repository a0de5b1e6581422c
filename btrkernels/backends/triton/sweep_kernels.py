"""The recurrence and the weight gradient.

Maps are matrices of pixels × channels. The pixel at an image, a slice and a position along the slice is
`origin + image · slices · length + slice · slice_stride + position · position_stride`, which covers all four
directions. Pixel numbers are 32-bit, and offsets 64-bit.
"""

import triton
import triton.language as tl

from .. import base
from .numerics import dot, store, to_tf32
from .runs import look_up

MASK_BITS = tl.constexpr(base.MASK_BITS)

# One compiled kernel serves every size, and a size of 1 stays a run-time value.
_SIZES = ["rows", "slices", "length", "origin", "slice_stride", "position_stride"]


@triton.jit
def pack_weight(
    weight: tl.tensor,
    packed: tl.tensor,
    written_stride: tl.tensor,
    read_stride: tl.tensor,
    TAPS: tl.constexpr,
    C: tl.constexpr,
    TF32: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Reorder a weight to (taps, C written, C read), which tensor cores take without transposing."""
    written = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[:, None]
    read = tl.program_id(1).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[None, :]
    inside = (written < C) & (read < C)
    weight += written * written_stride + read * read_stride
    for tap in range(TAPS):
        block = tl.load(weight + tap, inside)
        if TF32:
            block = to_tf32(block)
        tl.store(packed + (tap * C + written) * C + read, block, inside)


@triton.jit
def _wrapped(position: tl.tensor, shift: tl.tensor, length: tl.tensor) -> tl.tensor:
    moved = position + (shift % length + length) % length
    return tl.where(moved >= length, moved - length, moved)


@triton.jit
def _wait(counter: tl.tensor, count: tl.tensor) -> None:
    """One thread acquires what `_signal` released, and the barrier extends that to the whole program."""
    while tl.atomic_add(counter, 0, sem="acquire") < count:
        pass
    tl.debug_barrier()


@triton.jit
def _signal(counter: tl.tensor) -> None:
    tl.debug_barrier()
    tl.atomic_add(counter, 1, sem="release")


@triton.jit(do_not_specialize=[*_SIZES, "updated"])
def recurrence(
    start: tl.tensor,
    state: tl.tensor,
    out: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    mask: tl.tensor,
    counters: tl.tensor,
    rows: tl.tensor,
    slices: tl.tensor,
    length: tl.tensor,
    origin: tl.tensor,
    slice_stride: tl.tensor,
    position_stride: tl.tensor,
    updated: tl.tensor,
    PASS: tl.constexpr,
    TABLE: tl.constexpr,
    RUNS: tl.constexpr,
    WRAP: tl.constexpr,
    C: tl.constexpr,
    TF32: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """A whole sweep in one launch. With `message` the sum over the table's taps of `weight · state`:

    "forward"   state = start + relu(bias + message), whose hoisted taps read `start`; writes `mask`
    "adjoint"   out = start + message, and state = mask ? out : 0
    "hoisted"   out = start + message, from a finished `state`

    `weight` comes from `pack_weight`. A slice is `rows` × C over all images, cut into tiles. Programs
    draw tickets for tiles in the order of travel from `counters[0]`, and `counters[1 + i]` counts the
    finished tiles of slice `i`. A tile waits only for lower tickets, which running programs hold, so the
    launch cannot deadlock however few of its programs are resident.
    """
    CHUNKS: tl.constexpr = (C + BLOCK_K - 1) // BLOCK_K
    WORDS: tl.constexpr = (C + MASK_BITS - 1) // MASK_BITS
    BLOCK_WORDS: tl.constexpr = BLOCK_N // MASK_BITS
    row_tiles = (rows + BLOCK_M - 1) // BLOCK_M
    tiles = row_tiles * ((C + BLOCK_N - 1) // BLOCK_N)
    finished = counters + 1

    ticket = tl.atomic_add(counters, 1, sem="relaxed")
    while ticket < slices * tiles:
        index = ticket // tiles
        column_tile = ticket % tiles // row_tiles
        row = ticket % row_tiles * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
        column = column_tile * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
        word = column_tile * BLOCK_WORDS + tl.arange(0, BLOCK_WORDS)[None, :]
        bit = tl.arange(0, MASK_BITS)[None, None, :]
        position = row % length
        first_pixel = origin + row // length * slices * length + index * slice_stride
        pixel = (first_pixel + position * position_stride).to(tl.int64)
        here = pixel * C + column
        inside = (row < rows) & (column < C)
        word_inside = (row < rows) & (word < WORDS)

        # What does not depend on other tiles is loaded before the wait.
        value = tl.load(start + here, inside)
        message = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
        runs = RUNS
        if PASS == "forward":
            receives = (index >= 1) & (index <= updated)
            runs = tl.where(receives, RUNS, 0)
            if bias is not None:
                message += tl.load(bias + column, (column < C) & receives, other=0.0).to(tl.float32)
        if PASS == "adjoint":
            words = tl.load(mask + pixel * WORDS + word, word_inside).to(tl.int32)

        # Not a `for`: Triton 3.2 would pipeline that, and start a run's loads before its wait.
        run = 0
        while run < runs:
            lag, shift, tap, size, shift_step, tap_step = look_up(run, TABLE, RUNS)
            run += 1
            source = state
            if PASS == "forward":  # noqa: SIM102  (decided when compiling)
                if lag < 1:
                    source = start
            if (lag >= 1) & (lag <= index):
                _wait(finished + index - lag, tiles)
            readable = (row < rows) & ((lag <= index) & (index - lag < slices))
            source_pixel = first_pixel - lag * slice_stride
            for step in range(size * CHUNKS):
                member = step // CHUNKS
                depth = step % CHUNKS * BLOCK_K + tl.arange(0, BLOCK_K)
                if WRAP:
                    moved = _wrapped(position, shift + member * shift_step, length)
                else:
                    moved = position + (shift + member * shift_step)
                left = tl.load(
                    source + (source_pixel + moved * position_stride).to(tl.int64) * C + depth[None, :],
                    readable & (moved >= 0) & (moved < length) & (depth[None, :] < C),
                    other=0.0,
                )
                right = tl.load(
                    weight + ((tap + member * tap_step) * C + column).to(tl.int64) * C + depth[:, None],
                    (column < C) & (depth[:, None] < C),
                    other=0.0,
                )
                if TF32:
                    left = to_tf32(left)
                message = dot(left, right, message, TF32)

        # What no other tile reads is stored after the signal.
        if PASS == "forward":
            blocked = message <= 0  # false for NaN, which must pass
            store(state + here, value.to(tl.float32) + tl.where(blocked, 0.0, message), inside)
            _signal(finished + index)
            bits = tl.reshape(tl.where(blocked | (column >= C), 0, 1), (BLOCK_M, BLOCK_WORDS, MASK_BITS))
            tl.store(mask + pixel * WORDS + word, tl.sum(bits << bit, 2).to(tl.int16), word_inside)
        else:
            total = value.to(tl.float32) + message
            if PASS == "adjoint":
                passed = tl.reshape((words[:, :, None] >> bit) & 1, (BLOCK_M, BLOCK_N)) != 0
                store(state + here, tl.where(passed, total, 0.0), inside)
                _signal(finished + index)
            store(out + here, total, inside)
        ticket = tl.atomic_add(counters, 1, sem="relaxed")


@triton.jit(do_not_specialize=[*_SIZES, "updated", "share"])
def weight_gradient(
    dz: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    partial: tl.tensor,
    rows: tl.tensor,
    slices: tl.tensor,
    length: tl.tensor,
    origin: tl.tensor,
    slice_stride: tl.tensor,
    position_stride: tl.tensor,
    updated: tl.tensor,
    share: tl.tensor,
    TABLE: tl.constexpr,
    TAPS: tl.constexpr,
    WRAP: tl.constexpr,
    C: tl.constexpr,
    TF32: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """One tile of `partial` (splits, taps, C, C): the sum over one split's `share` of the updated pixels."""
    COLUMN_TILES: tl.constexpr = (C + BLOCK_N - 1) // BLOCK_N
    tap = tl.program_id(0) % TAPS
    tile = tl.program_id(0) // TAPS
    split = tl.program_id(1)
    written = tile // COLUMN_TILES * BLOCK_M + tl.arange(0, BLOCK_M)
    read = tile % COLUMN_TILES * BLOCK_N + tl.arange(0, BLOCK_N)
    lag, shift, _, _, _, _ = look_up(tap, TABLE, TAPS)
    source = y
    if lag < 1:
        source = x

    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    end = tl.minimum((split + 1) * share, rows * updated)
    tl.assume(split * share < end)  # or, in Triton 3.6, the empty case makes ptxas serialise the products
    for first in range(split * share, end, BLOCK_K):
        number = first + tl.arange(0, BLOCK_K)
        position = number % length
        line = number // length
        index = 1 + line % updated
        first_pixel = origin + line // updated * slices * length + index * slice_stride
        moved = _wrapped(position, shift, length) if WRAP else position + shift
        readable = (number < end) & (lag <= index) & (index - lag < slices) & (moved >= 0) & (moved < length)
        pixel = (first_pixel + position * position_stride).to(tl.int64)
        source_pixel = (first_pixel - lag * slice_stride + moved * position_stride).to(tl.int64)
        left = tl.load(
            dz + pixel[None, :] * C + written[:, None],
            (number[None, :] < end) & (written[:, None] < C),
            other=0.0,
        )
        right = tl.load(
            source + source_pixel[:, None] * C + read[None, :],
            readable[:, None] & (read[None, :] < C),
            other=0.0,
        )
        if TF32:
            left = to_tf32(left)
            right = to_tf32(right)
        total = dot(left, right, total, TF32)

    offset = ((split * TAPS + tap).to(tl.int64) * C + written[:, None]) * C + read[None, :]
    tl.store(partial + offset, total, (written[:, None] < C) & (read[None, :] < C))

"""How both passes of the losses read their pixels.

A program holds a row of pixels, and visits the classes a block at a time. Where one block holds all the
classes, the compiler merges the repeated loads. An upsampled pixel points at the top left of its cell in the
source: `right` and `below` are the offsets of the other corners, and `across` and `down` their weights.
"""

import triton
import triton.language as tl


@triton.jit
def locate(
    output: tl.tensor, sources: tl.tensor, step: tl.tensor, start: tl.tensor, unit: tl.tensor
) -> tuple[tl.tensor, ...]:
    """Along one `Axis`: an output's cell, 1 if that has a far side, and that side's weight."""
    position = tl.maximum(output * step + start, 0)
    cell = position // unit
    inner = cell + 1 < sources
    return cell, inner.to(tl.int64), tl.where(inner, (position - cell * unit).to(tl.float32) / unit, 0.0)


@triton.jit
def first_output(
    cell: tl.tensor,
    sources: tl.tensor,
    outputs: tl.tensor,
    step: tl.tensor,
    start: tl.tensor,
    unit: tl.tensor,
) -> tl.tensor:
    return tl.where(
        cell <= 0, 0, tl.where(cell >= sources, outputs, (cell * unit - start + step - 1) // step)
    )


@triton.jit
def elements(
    input: tl.tensor,
    target: tl.tensor,
    input_class: tl.tensor,
    target_class: tl.tensor,
    live: tl.tensor,
    right: tl.tensor,
    below: tl.tensor,
    across: tl.tensor,
    down: tl.tensor,
    classes: tl.tensor,
    K: tl.constexpr,
    CLASS_MAP: tl.constexpr,
    BOOL: tl.constexpr,
    IGNORE: tl.constexpr,
    UPSAMPLE: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """Inputs and clamped labels as float32, which of them count, and how far each label was clamped."""
    kept = live & (classes < K)
    input += classes.to(tl.int64) * input_class
    x = tl.load(input, kept, other=0.0).to(tl.float32)
    if UPSAMPLE:
        upper = x * (1.0 - across) + tl.load(input + right, kept, other=0.0).to(tl.float32) * across
        lower = tl.load(input + below, kept, other=0.0).to(tl.float32) * (1.0 - across)
        lower += tl.load(input + below + right, kept, other=0.0).to(tl.float32) * across
        x = upper * (1.0 - down) + lower * down
    if CLASS_MAP:
        label = tl.load(target, live, other=0)
    else:
        label = tl.load(target + classes.to(tl.int64) * target_class, kept, other=0)
    if BOOL:  # read as bytes, since Pillow stores True as 0xFF
        label = tl.where(label != 0, 1, 0)
    if label.dtype.is_int():
        label = label.to(tl.int64)
    elif label.dtype != tl.float64:
        label = label.to(tl.float32)
    if IGNORE is not None:
        kept = kept & (label != IGNORE)
    label = label.to(tl.float32)
    if CLASS_MAP:
        y = (label == classes).to(tl.float32)
        stray = tl.where((label >= 0) & (label < K) & (label == tl.floor(label)), 0.0, 1.0)
    else:
        y = tl.where(label < 0, 0.0, tl.where(label > 1, 1.0, label))
        stray = tl.where(label == label, tl.abs(label - y), 1.0)
    return x, y, kept, stray


@triton.jit
def add_split(top: tl.tensor, rest: tl.tensor, value: tl.tensor, at_peak: tl.tensor) -> tuple[tl.tensor, ...]:
    top += tl.sum(tl.where(at_peak, value, 0.0), 0, keep_dims=True)
    rest += tl.sum(tl.where(at_peak, 0.0, value), 0, keep_dims=True)
    return top, rest


@triton.jit
def softmax_statistics(
    input: tl.tensor,
    target: tl.tensor,
    input_class: tl.tensor,
    target_class: tl.tensor,
    live: tl.tensor,
    right: tl.tensor,
    below: tl.tensor,
    across: tl.tensor,
    down: tl.tensor,
    K: tl.constexpr,
    CLASS_MAP: tl.constexpr,
    BOOL: tl.constexpr,
    IGNORE: tl.constexpr,
    UPSAMPLE: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """Per pixel: whether it counts, the largest logit `peak`, and Σ exp(x − peak) as `top + rest`."""
    peak = tl.full(live.shape, float("-inf"), tl.float32)
    count = tl.zeros(live.shape, tl.int32)
    for first in range(0, K, BLOCK_K):
        classes = first + tl.arange(0, BLOCK_K)[:, None]
        x, _y, kept, _stray = elements(
            input, target, input_class, target_class, live, right, below, across, down, classes, K, CLASS_MAP,
            BOOL, IGNORE, UPSAMPLE,
        )  # fmt: skip
        peak = tl.maximum(peak, tl.max(tl.where(kept, x, float("-inf")), 0, keep_dims=True))
        count += tl.sum(kept.to(tl.int32), 0, keep_dims=True)
    top = tl.zeros(live.shape, tl.float32)
    rest = tl.zeros(live.shape, tl.float32)
    for first in range(0, K, BLOCK_K):
        classes = first + tl.arange(0, BLOCK_K)[:, None]
        x, _y, kept, _stray = elements(
            input, target, input_class, target_class, live, right, below, across, down, classes, K, CLASS_MAP,
            BOOL, IGNORE, UPSAMPLE,
        )  # fmt: skip
        top, rest = add_split(top, rest, tl.where(kept, tl.exp(x - peak), 0.0), x == peak)
    if IGNORE is not None and not CLASS_MAP:  # one ignored class masks the whole pixel
        live = live & (count == K)
    return live, peak, top, rest


@triton.jit
def add_in_place(pointer: tl.tensor, value: tl.tensor, mask: tl.tensor) -> None:
    """For memory that only this program touches. Any of its threads may hold any element."""
    total = tl.load(pointer, mask, other=0.0) + value
    tl.debug_barrier()
    tl.store(pointer, total, mask)
    tl.debug_barrier()

"""The two passes of the losses.

A program holds a row of pixels, and visits the classes a block at a time. Where one block holds all the
classes, the compiler merges the repeated loads. An upsampled pixel points at the top left of its cell in the
source: `right` and `below` are the offsets of the other corners, and `across` and `down` their weights.
"""

import triton
import triton.language as tl

from .loss_formulas import activate, entropies, entropy_slope, focal_factor, overlap, overlap_slope
from .numerics import store


@triton.jit
def _locate(
    output: tl.tensor, sources: tl.tensor, step: tl.tensor, start: tl.tensor, unit: tl.tensor
) -> tuple[tl.tensor, ...]:
    """Along one `Axis`: an output's cell, 1 if that has a far side, and that side's weight."""
    position = tl.maximum(output * step + start, 0)
    cell = position // unit
    inner = cell + 1 < sources
    return cell, inner.to(tl.int64), tl.where(inner, (position - cell * unit).to(tl.float32) / unit, 0.0)


@triton.jit
def _first_output(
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
def _elements(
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
def _add_split(
    top: tl.tensor, rest: tl.tensor, value: tl.tensor, at_peak: tl.tensor
) -> tuple[tl.tensor, ...]:
    top += tl.sum(tl.where(at_peak, value, 0.0), 0, keep_dims=True)
    rest += tl.sum(tl.where(at_peak, 0.0, value), 0, keep_dims=True)
    return top, rest


@triton.jit
def _softmax_survey(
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
    """Per pixel: whether it counts, and the softmax's `peak`, `top` and `rest`."""
    peak = tl.full(live.shape, float("-inf"), tl.float32)
    count = tl.zeros(live.shape, tl.int32)
    for first in range(0, K, BLOCK_K):
        classes = first + tl.arange(0, BLOCK_K)[:, None]
        x, _y, kept, _stray = _elements(
            input,
            target,
            input_class,
            target_class,
            live,
            right,
            below,
            across,
            down,
            classes,
            K,
            CLASS_MAP,
            BOOL,
            IGNORE,
            UPSAMPLE,
        )
        peak = tl.maximum(peak, tl.max(tl.where(kept, x, float("-inf")), 0, keep_dims=True))
        count += tl.sum(kept.to(tl.int32), 0, keep_dims=True)
    top = tl.zeros(live.shape, tl.float32)
    rest = tl.zeros(live.shape, tl.float32)
    for first in range(0, K, BLOCK_K):
        classes = first + tl.arange(0, BLOCK_K)[:, None]
        x, _y, kept, _stray = _elements(
            input,
            target,
            input_class,
            target_class,
            live,
            right,
            below,
            across,
            down,
            classes,
            K,
            CLASS_MAP,
            BOOL,
            IGNORE,
            UPSAMPLE,
        )
        top, rest = _add_split(top, rest, tl.where(kept, tl.exp(x - peak), 0.0), x == peak)
    if IGNORE is not None and not CLASS_MAP:  # one ignored class masks the whole pixel
        live = live & (count == K)
    return live, peak, top, rest


@triton.jit
def _add_in_place(pointer: tl.tensor, value: tl.tensor, mask: tl.tensor) -> None:
    """For memory that only this program touches. Any of its threads may hold any element."""
    total = tl.load(pointer, mask, other=0.0) + value
    tl.debug_barrier()
    tl.store(pointer, total, mask)
    tl.debug_barrier()


@triton.jit
def tversky_sums(
    input: tl.tensor,
    target: tl.tensor,
    partial: tl.tensor,
    steps: tl.tensor,
    input_slack: tl.tensor,
    label_slack: tl.tensor,
    input_image: tl.tensor,
    input_class: tl.tensor,
    input_row: tl.tensor,
    input_column: tl.tensor,
    target_image: tl.tensor,
    target_class: tl.tensor,
    target_row: tl.tensor,
    target_column: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    source_height: tl.tensor,
    source_width: tl.tensor,
    row_step: tl.tensor,
    row_start: tl.tensor,
    row_unit: tl.tensor,
    column_step: tl.tensor,
    column_start: tl.tensor,
    column_unit: tl.tensor,
    alpha: tl.tensor,
    beta: tl.tensor,
    focal: tl.tensor,
    K: tl.constexpr,
    CLASS_MAP: tl.constexpr,
    BOOL: tl.constexpr,
    IGNORE: tl.constexpr,
    UPSAMPLE: tl.constexpr,
    ACTIVATION: tl.constexpr,
    MODIFIED: tl.constexpr,
    SOFT: tl.constexpr,
    CROSS_ENTROPY: tl.constexpr,
    FOCAL: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_P: tl.constexpr,
) -> None:
    """Adds `steps` blocks of one image's pixels into a row of the zeroed `partial` (programs, K, 8)."""
    programs_per_image = (tl.full([], 1, tl.int64) * height * width - 1) // (steps * BLOCK_P) + 1
    program = tl.program_id(0).to(tl.int64)
    image_input = input + program // programs_per_image * input_image
    image_target = target + program // programs_per_image * target_image
    field = tl.arange(0, 8)[None, :]
    for step in range(steps):
        pixel = (program % programs_per_image * steps + step) * BLOCK_P + tl.arange(0, BLOCK_P)[None, :]
        if UPSAMPLE:
            row, column = pixel // width, pixel % width
            live = row < height
            top_row, below, down = _locate(row, source_height, row_step, row_start, row_unit)
            left, right, across = _locate(column, source_width, column_step, column_start, column_unit)
            below, right = below * input_row, right * input_column
            x_at = image_input + top_row * input_row + left * input_column
            y_at = image_target + row * target_row + column * target_column
        else:
            live, right, below, across, down = pixel < width, 0, 0, 0.0, 0.0
            x_at, y_at = image_input + pixel * input_column, image_target + pixel * target_column
        counts, peak, top, rest = live, 0.0, 0.0, 0.0
        if ACTIVATION == "softmax":
            counts, peak, top, rest = _softmax_survey(
                x_at,
                y_at,
                input_class,
                target_class,
                live,
                right,
                below,
                across,
                down,
                K,
                CLASS_MAP,
                BOOL,
                IGNORE,
                UPSAMPLE,
                BLOCK_K,
            )
        for first in range(0, K, BLOCK_K):
            classes = first + tl.arange(0, BLOCK_K)[:, None]
            x, y, kept, stray = _elements(
                x_at,
                y_at,
                input_class,
                target_class,
                live,
                right,
                below,
                across,
                down,
                classes,
                K,
                CLASS_MAP,
                BOOL,
                IGNORE,
                UPSAMPLE,
            )
            kept = kept & counts
            p, q = activate(x, peak, top, rest, ACTIVATION)
            bad = stray > label_slack
            if ACTIVATION == "none":
                bad = bad | (tl.abs(x - p) > input_slack)
            true_positive, error = overlap(p, q, y, alpha, beta, MODIFIED, SOFT)
            sums = _total(true_positive, kept, field == 0) + _total(error, kept, field == 1)
            if CROSS_ENTROPY:
                positive, negative, miss = entropies(x, p, q, y, peak, top, rest, ACTIVATION)
                factor = focal_factor(miss, focal) if FOCAL else 1.0
                sums += _total(factor * positive, kept, field == 2) + _total(
                    factor * negative, kept, field == 3
                )
                sums += _total(y, kept, field == 4)
            sums += _total(tl.where(bad, float("nan"), 1.0), kept, field == 5)
            _add_in_place(partial + (program * K + classes) * 8 + field, sums, classes < K)


@triton.jit
def _total(terms: tl.tensor, kept: tl.tensor, in_field: tl.tensor) -> tl.tensor:
    return tl.where(in_field, tl.sum(tl.where(kept, terms, 0.0), 1, keep_dims=True), 0.0)


@triton.jit
def _slopes(
    slopes: tl.tensor,
    classes: tl.tensor,
    x: tl.tensor,
    p: tl.tensor,
    q: tl.tensor,
    y: tl.tensor,
    peak: tl.tensor,
    top: tl.tensor,
    rest: tl.tensor,
    alpha: tl.tensor,
    beta: tl.tensor,
    focal: tl.tensor,
    K: tl.constexpr,
    ACTIVATION: tl.constexpr,
    MODIFIED: tl.constexpr,
    SOFT: tl.constexpr,
    CROSS_ENTROPY: tl.constexpr,
    FOCAL: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """`overlap_slope` and `entropy_slope`."""
    slopes, exists = slopes + 4 * classes, classes < K
    by_true_positive, by_error = tl.load(slopes, exists, other=0.0), tl.load(slopes + 1, exists, other=0.0)
    pull = tl.zeros_like(x)
    if CROSS_ENTROPY:
        by_positive, by_negative = (
            tl.load(slopes + 2, exists, other=0.0),
            tl.load(slopes + 3, exists, other=0.0),
        )
        pull = entropy_slope(by_positive, by_negative, x, p, q, y, peak, top, rest, focal, ACTIVATION, FOCAL)
    return overlap_slope(by_true_positive, by_error, p, q, y, alpha, beta, MODIFIED, SOFT), pull


@triton.jit
def _by_cell(
    values: tl.tensor, BLOCK_K: tl.constexpr, CELLS: tl.constexpr, BLOCK_P: tl.constexpr
) -> tl.tensor:
    return tl.sum(tl.reshape(values, (BLOCK_K, CELLS, BLOCK_P // CELLS)), 2)


@triton.jit
def _differentiate(
    slopes: tl.tensor,
    out: tl.tensor,
    out_class: tl.tensor,
    out_row: tl.tensor,
    out_column: tl.tensor,
    owns_upper: tl.tensor,
    owns_lower: tl.tensor,
    owns_left: tl.tensor,
    owns_right: tl.tensor,
    input: tl.tensor,
    target: tl.tensor,
    input_class: tl.tensor,
    target_class: tl.tensor,
    live: tl.tensor,
    right: tl.tensor,
    below: tl.tensor,
    across: tl.tensor,
    down: tl.tensor,
    alpha: tl.tensor,
    beta: tl.tensor,
    focal: tl.tensor,
    K: tl.constexpr,
    CLASS_MAP: tl.constexpr,
    BOOL: tl.constexpr,
    IGNORE: tl.constexpr,
    UPSAMPLE: tl.constexpr,
    ACTIVATION: tl.constexpr,
    MODIFIED: tl.constexpr,
    SOFT: tl.constexpr,
    CROSS_ENTROPY: tl.constexpr,
    FOCAL: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_P: tl.constexpr,
    CELLS: tl.constexpr,
) -> None:
    """Stores the pixels' gradient at `out`. Upsampled, it is added to the corners of their `CELLS` cells that
    this program owns, and `out` points at each cell's top left."""
    counts, peak, top, rest = live, 0.0, 0.0, 0.0
    if ACTIVATION == "softmax":
        counts, peak, top, rest = _softmax_survey(
            input,
            target,
            input_class,
            target_class,
            live,
            right,
            below,
            across,
            down,
            K,
            CLASS_MAP,
            BOOL,
            IGNORE,
            UPSAMPLE,
            BLOCK_K,
        )
        top_slope, rest_slope = tl.zeros(live.shape, tl.float32), tl.zeros(live.shape, tl.float32)
        top_pull, rest_pull = tl.zeros(live.shape, tl.float32), tl.zeros(live.shape, tl.float32)
        for first in range(0, K, BLOCK_K):
            classes = first + tl.arange(0, BLOCK_K)[:, None]
            x, y, kept, _stray = _elements(
                input,
                target,
                input_class,
                target_class,
                live,
                right,
                below,
                across,
                down,
                classes,
                K,
                CLASS_MAP,
                BOOL,
                IGNORE,
                UPSAMPLE,
            )
            p, q = activate(x, peak, top, rest, ACTIVATION)
            slope, pull = _slopes(
                slopes,
                classes,
                x,
                p,
                q,
                y,
                peak,
                top,
                rest,
                alpha,
                beta,
                focal,
                K,
                ACTIVATION,
                MODIFIED,
                SOFT,
                CROSS_ENTROPY,
                FOCAL,
            )
            top_slope, rest_slope = _add_split(
                top_slope, rest_slope, tl.where(kept, tl.exp(x - peak) * slope, 0.0), x == peak
            )
            if CROSS_ENTROPY:
                top_pull, rest_pull = _add_split(top_pull, rest_pull, tl.where(kept, pull, 0.0), x == peak)

    for first in range(0, K, BLOCK_K):
        classes = first + tl.arange(0, BLOCK_K)[:, None]
        x, y, kept, _stray = _elements(
            input,
            target,
            input_class,
            target_class,
            live,
            right,
            below,
            across,
            down,
            classes,
            K,
            CLASS_MAP,
            BOOL,
            IGNORE,
            UPSAMPLE,
        )
        p, q = activate(x, peak, top, rest, ACTIVATION)
        grad, pull = _slopes(
            slopes,
            classes,
            x,
            p,
            q,
            y,
            peak,
            top,
            rest,
            alpha,
            beta,
            focal,
            K,
            ACTIVATION,
            MODIFIED,
            SOFT,
            CROSS_ENTROPY,
            FOCAL,
        )
        if ACTIVATION == "softmax":  # p · (slope − Σ p · slope), where a lone peak's share cancels exactly
            grad = p * ((grad * top - top_slope) + (grad * rest - rest_slope)) * (1.0 / (top + rest))
            if CROSS_ENTROPY:
                grad += p * ((top_pull - pull) + rest_pull) - q * pull
        elif ACTIVATION == "sigmoid":
            grad = grad * p * q + pull
        grad = tl.where(kept & counts, grad, 0.0)
        plane, exists = out + classes.to(tl.int64) * out_class, classes < K
        if UPSAMPLE:
            for corner in tl.static_range(4):
                weight = (down if corner // 2 else 1.0 - down) * (across if corner % 2 else 1.0 - across)
                owned = (owns_lower if corner // 2 else owns_upper) & (
                    owns_right if corner % 2 else owns_left
                )
                pointer = plane + corner // 2 * out_row + corner % 2 * out_column
                _add_in_place(pointer, _by_cell(grad * weight, BLOCK_K, CELLS, BLOCK_P), exists & owned)
        else:
            store(plane, grad, live & exists)


@triton.jit
def tversky_gradient(
    input: tl.tensor,
    target: tl.tensor,
    slopes: tl.tensor,
    out: tl.tensor,
    slopes_image: tl.tensor,
    band: tl.tensor,
    out_image: tl.tensor,
    out_class: tl.tensor,
    out_row: tl.tensor,
    out_column: tl.tensor,
    input_image: tl.tensor,
    input_class: tl.tensor,
    input_row: tl.tensor,
    input_column: tl.tensor,
    target_image: tl.tensor,
    target_class: tl.tensor,
    target_row: tl.tensor,
    target_column: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    source_height: tl.tensor,
    source_width: tl.tensor,
    row_step: tl.tensor,
    row_start: tl.tensor,
    row_unit: tl.tensor,
    column_step: tl.tensor,
    column_start: tl.tensor,
    column_unit: tl.tensor,
    alpha: tl.tensor,
    beta: tl.tensor,
    focal: tl.tensor,
    K: tl.constexpr,
    CLASS_MAP: tl.constexpr,
    BOOL: tl.constexpr,
    IGNORE: tl.constexpr,
    UPSAMPLE: tl.constexpr,
    ACTIVATION: tl.constexpr,
    MODIFIED: tl.constexpr,
    SOFT: tl.constexpr,
    CROSS_ENTROPY: tl.constexpr,
    FOCAL: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_P: tl.constexpr,
    CELLS: tl.constexpr,
) -> None:
    """A program takes a block of pixels. Upsampled, it owns `band` rows by `CELLS − 1` columns of the source,
    whose float32 gradient starts as zeros, and goes over every cell that touches them. Nothing is atomic."""
    lane = tl.arange(0, BLOCK_P)[None, :]
    strips = (source_width - 1) // (CELLS - 1 if UPSAMPLE else BLOCK_P) + 1
    programs_per_image = strips * ((source_height - 1) // band + 1)
    program = tl.program_id(0).to(tl.int64)
    image = program // programs_per_image
    input, target, out = input + image * input_image, target + image * target_image, out + image * out_image
    slopes += image * slopes_image
    if UPSAMPLE:
        first_row = program % programs_per_image // strips * band
        end_row, first_cell = tl.minimum(first_row + band, source_height), program % strips * (CELLS - 1) - 1
        place = tl.arange(0, CELLS)[None, :]
        owns_left = (place > 0) & (first_cell + place < source_width)
        owns_right = (place < CELLS - 1) & (first_cell + place + 1 < source_width)
        left = first_cell + lane // (BLOCK_P // CELLS)
        first_column = _first_output(left, source_width, width, column_step, column_start, column_unit)
        columns = (
            _first_output(left + 1, source_width, width, column_step, column_start, column_unit)
            - first_column
        )
        for cell in range(tl.maximum(first_row - 1, 0), end_row):
            top_row = tl.full([], 0, tl.int64) + cell
            begin = _first_output(top_row, source_height, height, row_step, row_start, row_unit)
            pixels = (
                _first_output(top_row + 1, source_height, height, row_step, row_start, row_unit) - begin
            ) * columns
            for done in range(0, tl.max(pixels), BLOCK_P // CELLS):
                pixel = done + lane % (BLOCK_P // CELLS)  # within its cell
                row, column = (
                    begin + pixel // tl.maximum(columns, 1),
                    first_column + pixel % tl.maximum(columns, 1),
                )
                _row, below, down = _locate(row, source_height, row_step, row_start, row_unit)
                _column, right, across = _locate(column, source_width, column_step, column_start, column_unit)
                _differentiate(
                    slopes,
                    out + top_row * out_row + (first_cell + place) * out_column,
                    out_class,
                    out_row,
                    out_column,
                    top_row >= first_row,
                    top_row + 1 < end_row,
                    owns_left,
                    owns_right,
                    input + top_row * input_row + left * input_column,
                    target + row * target_row + column * target_column,
                    input_class,
                    target_class,
                    pixel < pixels,
                    right * input_column,
                    below * input_row,
                    across,
                    down,
                    alpha,
                    beta,
                    focal,
                    K,
                    CLASS_MAP,
                    BOOL,
                    IGNORE,
                    UPSAMPLE,
                    ACTIVATION,
                    MODIFIED,
                    SOFT,
                    CROSS_ENTROPY,
                    FOCAL,
                    BLOCK_K,
                    BLOCK_P,
                    CELLS,
                )
    else:
        pixel = program % strips * BLOCK_P + lane
        _differentiate(
            slopes,
            out + pixel * out_column,
            out_class,
            0,
            0,
            0,
            0,
            0,
            0,
            input + pixel * input_column,
            target + pixel * target_column,
            input_class,
            target_class,
            pixel < width,
            0,
            0,
            0.0,
            0.0,
            alpha,
            beta,
            focal,
            K,
            CLASS_MAP,
            BOOL,
            IGNORE,
            UPSAMPLE,
            ACTIVATION,
            MODIFIED,
            SOFT,
            CROSS_ENTROPY,
            FOCAL,
            BLOCK_K,
            BLOCK_P,
            CELLS,
        )

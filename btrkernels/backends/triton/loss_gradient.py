"""The losses' second pass."""

import triton
import triton.language as tl

from .loss_formulas import activate, entropy_slope, overlap_slope
from .loss_pixels import add_in_place, add_split, elements, first_output, locate, softmax_statistics
from .numerics import store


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
    log_slope = tl.zeros_like(x)
    if CROSS_ENTROPY:
        by_positive, by_negative = (
            tl.load(slopes + 2, exists, other=0.0),
            tl.load(slopes + 3, exists, other=0.0),
        )
        log_slope = entropy_slope(
            by_positive, by_negative, x, p, q, y, peak, top, rest, focal, ACTIVATION, FOCAL
        )
    return overlap_slope(by_true_positive, by_error, p, q, y, alpha, beta, MODIFIED, SOFT), log_slope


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
        counts, peak, top, rest = softmax_statistics(
            input, target, input_class, target_class, live, right, below, across, down, K, CLASS_MAP, BOOL,
            IGNORE, UPSAMPLE, BLOCK_K,
        )  # fmt: skip
        top_slope, rest_slope = tl.zeros(live.shape, tl.float32), tl.zeros(live.shape, tl.float32)
        top_log_slope, rest_log_slope = tl.zeros(live.shape, tl.float32), tl.zeros(live.shape, tl.float32)
        for first in range(0, K, BLOCK_K):
            classes = first + tl.arange(0, BLOCK_K)[:, None]
            x, y, kept, _stray = elements(
                input, target, input_class, target_class, live, right, below, across, down, classes, K,
                CLASS_MAP, BOOL, IGNORE, UPSAMPLE,
            )  # fmt: skip
            p, q = activate(x, peak, top, rest, ACTIVATION)
            slope, log_slope = _slopes(
                slopes, classes, x, p, q, y, peak, top, rest, alpha, beta, focal, K, ACTIVATION, MODIFIED,
                SOFT, CROSS_ENTROPY, FOCAL,
            )  # fmt: skip
            top_slope, rest_slope = add_split(
                top_slope, rest_slope, tl.where(kept, tl.exp(x - peak) * slope, 0.0), x == peak
            )
            if CROSS_ENTROPY:
                top_log_slope, rest_log_slope = add_split(
                    top_log_slope, rest_log_slope, tl.where(kept, log_slope, 0.0), x == peak
                )

    for first in range(0, K, BLOCK_K):
        classes = first + tl.arange(0, BLOCK_K)[:, None]
        x, y, kept, _stray = elements(
            input, target, input_class, target_class, live, right, below, across, down, classes, K, CLASS_MAP,
            BOOL, IGNORE, UPSAMPLE,
        )  # fmt: skip
        p, q = activate(x, peak, top, rest, ACTIVATION)
        grad, log_slope = _slopes(
            slopes, classes, x, p, q, y, peak, top, rest, alpha, beta, focal, K, ACTIVATION, MODIFIED, SOFT,
            CROSS_ENTROPY, FOCAL,
        )  # fmt: skip
        if ACTIVATION == "softmax":  # p · (slope − Σ p · slope), where a lone peak's share cancels exactly
            grad = p * ((grad * top - top_slope) + (grad * rest - rest_slope)) * (1.0 / (top + rest))
            if CROSS_ENTROPY:
                grad += p * ((top_log_slope - log_slope) + rest_log_slope) - q * log_slope
        elif ACTIVATION == "sigmoid":
            grad = grad * p * q + log_slope
        grad = tl.where(kept & counts, grad, 0.0)
        plane, exists = out + classes.to(tl.int64) * out_class, classes < K
        if UPSAMPLE:
            for corner in tl.static_range(4):
                weight = (down if corner // 2 else 1.0 - down) * (across if corner % 2 else 1.0 - across)
                owned = (owns_lower if corner // 2 else owns_upper) & (
                    owns_right if corner % 2 else owns_left
                )
                pointer = plane + corner // 2 * out_row + corner % 2 * out_column
                add_in_place(pointer, _by_cell(grad * weight, BLOCK_K, CELLS, BLOCK_P), exists & owned)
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
        slot = tl.arange(0, CELLS)[None, :]
        owns_left = (slot > 0) & (first_cell + slot < source_width)
        owns_right = (slot < CELLS - 1) & (first_cell + slot + 1 < source_width)
        left = first_cell + lane // (BLOCK_P // CELLS)
        first_column = first_output(left, source_width, width, column_step, column_start, column_unit)
        columns = (
            first_output(left + 1, source_width, width, column_step, column_start, column_unit) - first_column
        )
        for cell in range(tl.maximum(first_row - 1, 0), end_row):
            top_row = tl.full([], 0, tl.int64) + cell
            begin = first_output(top_row, source_height, height, row_step, row_start, row_unit)
            pixels = (
                first_output(top_row + 1, source_height, height, row_step, row_start, row_unit) - begin
            ) * columns
            for done in range(0, tl.max(pixels), BLOCK_P // CELLS):
                pixel = done + lane % (BLOCK_P // CELLS)  # within its cell
                row, column = (
                    begin + pixel // tl.maximum(columns, 1),
                    first_column + pixel % tl.maximum(columns, 1),
                )
                _row, below, down = locate(row, source_height, row_step, row_start, row_unit)
                _column, right, across = locate(column, source_width, column_step, column_start, column_unit)
                _differentiate(
                    slopes, out + top_row * out_row + (first_cell + slot) * out_column, out_class, out_row,
                    out_column, top_row >= first_row, top_row + 1 < end_row, owns_left, owns_right,
                    input + top_row * input_row + left * input_column,
                    target + row * target_row + column * target_column, input_class, target_class,
                    pixel < pixels, right * input_column, below * input_row, across, down, alpha, beta, focal,
                    K, CLASS_MAP, BOOL, IGNORE, UPSAMPLE, ACTIVATION, MODIFIED, SOFT, CROSS_ENTROPY, FOCAL,
                    BLOCK_K, BLOCK_P, CELLS,
                )  # fmt: skip
    else:
        pixel = program % strips * BLOCK_P + lane
        _differentiate(
            slopes, out + pixel * out_column, out_class, 0, 0, 0, 0, 0, 0, input + pixel * input_column,
            target + pixel * target_column, input_class, target_class, pixel < width, 0, 0, 0.0, 0.0, alpha,
            beta, focal, K, CLASS_MAP, BOOL, IGNORE, UPSAMPLE, ACTIVATION, MODIFIED, SOFT, CROSS_ENTROPY,
            FOCAL, BLOCK_K, BLOCK_P, CELLS,
        )  # fmt: skip

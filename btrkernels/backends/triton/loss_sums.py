"""The losses' first pass."""

import triton
import triton.language as tl

from .loss_formulas import activate, entropies, focal_factor, overlap
from .loss_pixels import add_in_place, elements, locate, softmax_statistics


@triton.jit
def _total(terms: tl.tensor, kept: tl.tensor, in_field: tl.tensor) -> tl.tensor:
    return tl.where(in_field, tl.sum(tl.where(kept, terms, 0.0), 1, keep_dims=True), 0.0)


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
            top_row, below, down = locate(row, source_height, row_step, row_start, row_unit)
            left, right, across = locate(column, source_width, column_step, column_start, column_unit)
            below, right = below * input_row, right * input_column
            x_at = image_input + top_row * input_row + left * input_column
            y_at = image_target + row * target_row + column * target_column
        else:
            live, right, below, across, down = pixel < width, 0, 0, 0.0, 0.0
            x_at, y_at = image_input + pixel * input_column, image_target + pixel * target_column
        counts, peak, top, rest = live, 0.0, 0.0, 0.0
        if ACTIVATION == "softmax":
            counts, peak, top, rest = softmax_statistics(
                x_at, y_at, input_class, target_class, live, right, below, across, down, K, CLASS_MAP, BOOL,
                IGNORE, UPSAMPLE, BLOCK_K,
            )  # fmt: skip
        for first in range(0, K, BLOCK_K):
            classes = first + tl.arange(0, BLOCK_K)[:, None]
            x, y, kept, stray = elements(
                x_at, y_at, input_class, target_class, live, right, below, across, down, classes, K,
                CLASS_MAP, BOOL, IGNORE, UPSAMPLE,
            )  # fmt: skip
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
                sums += _total(factor * positive, kept, field == 2)
                sums += _total(factor * negative, kept, field == 3) + _total(y, kept, field == 4)
            sums += _total(tl.where(bad, float("nan"), 1.0), kept, field == 5)
            add_in_place(partial + (program * K + classes) * 8 + field, sums, classes < K)

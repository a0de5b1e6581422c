"""The two passes of the Tversky losses.

A program owns a block of one image's pixels, and visits the classes a block at a time. Where one block holds
all the classes, the compiler merges the repeated loads.
"""

import triton
import triton.language as tl

from .numerics import store


@triton.jit
def _pixels(pixels: tl.tensor, BLOCK_P: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """This program's image, and its pixels as a row."""
    blocks = (pixels - 1) // BLOCK_P + 1
    program = tl.program_id(0).to(tl.int64)
    return program // blocks, program % blocks * BLOCK_P + tl.arange(0, BLOCK_P)[None, :]


@triton.jit
def _elements(
    input: tl.tensor,
    target: tl.tensor,
    input_class: tl.tensor,
    target_class: tl.tensor,
    live: tl.tensor,
    classes: tl.tensor,
    K: tl.constexpr,
    CLASS_MAP: tl.constexpr,
    IGNORE: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """Inputs and labels as float32, which of them count, and which labels are in range."""
    kept = live & (classes < K)
    x = tl.load(input + classes.to(tl.int64) * input_class, kept, other=0.0).to(tl.float32)
    if CLASS_MAP:
        label = tl.load(target, live, other=0)
    else:
        label = tl.load(target + classes.to(tl.int64) * target_class, kept, other=0)
    if label.dtype.is_int():
        label = label.to(tl.int64)
    elif label.dtype != tl.float64:
        label = label.to(tl.float32)
    if IGNORE is not None:
        kept = kept & (label != IGNORE)
    if CLASS_MAP:
        y = (label == classes).to(tl.float32)
        valid = (label >= 0) & (label < K)
        if label.dtype.is_floating():
            valid = valid & (label == tl.floor(label))
    else:
        y = label.to(tl.float32)
        valid = (label >= 0) & (label <= 1)
    return x, y, kept, valid


@triton.jit
def _softmax_survey(
    input: tl.tensor,
    target: tl.tensor,
    input_class: tl.tensor,
    target_class: tl.tensor,
    live: tl.tensor,
    K: tl.constexpr,
    CLASS_MAP: tl.constexpr,
    IGNORE: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """Per pixel: whether it counts, its largest logit, and Σ exp(x − peak) at the peak and below it.

    Keeping the two sums apart gives 1 − p, and the gradient, without cancellation when p is near 1.
    """
    peak = tl.full(live.shape, float("-inf"), tl.float32)
    count = tl.zeros(live.shape, tl.int32)
    for first in range(0, K, BLOCK_K):
        classes = first + tl.arange(0, BLOCK_K)[:, None]
        x, _y, kept, _valid = _elements(
            input, target, input_class, target_class, live, classes, K, CLASS_MAP, IGNORE
        )
        peak = tl.maximum(peak, tl.max(tl.where(kept, x, float("-inf")), 0, keep_dims=True))
        count += tl.sum(kept.to(tl.int32), 0, keep_dims=True)
    top = tl.zeros(live.shape, tl.float32)
    rest = tl.zeros(live.shape, tl.float32)
    for first in range(0, K, BLOCK_K):
        classes = first + tl.arange(0, BLOCK_K)[:, None]
        x, _y, kept, _valid = _elements(
            input, target, input_class, target_class, live, classes, K, CLASS_MAP, IGNORE
        )
        top, rest = _add_split(top, rest, tl.where(kept, tl.exp(x - peak), 0.0), x == peak)
    if IGNORE is not None and not CLASS_MAP:  # one ignored class masks the whole pixel
        live = live & (count == K)
    return live, peak, top, rest


@triton.jit
def _add_split(
    top: tl.tensor, rest: tl.tensor, value: tl.tensor, at_peak: tl.tensor
) -> tuple[tl.tensor, ...]:
    top += tl.sum(tl.where(at_peak, value, 0.0), 0, keep_dims=True)
    rest += tl.sum(tl.where(at_peak, 0.0, value), 0, keep_dims=True)
    return top, rest


@triton.jit
def _activate(
    x: tl.tensor, peak: tl.tensor, top: tl.tensor, rest: tl.tensor, ACTIVATION: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """`p` and `1 − p`, each accurate near zero."""
    if ACTIVATION == "softmax":
        odds = tl.exp(x - peak)
        scale = 1.0 / (top + rest)
        p = odds * scale
        q = (top - odds + rest) * scale
    elif ACTIVATION == "sigmoid":
        odds = tl.exp(-tl.abs(x))
        scale = 1.0 / (1.0 + odds)
        p = tl.where(x >= 0, scale, odds * scale)
        q = tl.where(x >= 0, odds * scale, scale)
    else:
        p = x
        q = 1.0 - x
    return p, q


@triton.jit
def tversky_sums(
    input: tl.tensor,
    target: tl.tensor,
    partial: tl.tensor,
    pixels: tl.tensor,
    input_image: tl.tensor,
    input_class: tl.tensor,
    input_pixel: tl.tensor,
    target_image: tl.tensor,
    target_class: tl.tensor,
    target_pixel: tl.tensor,
    alpha: tl.tensor,
    beta: tl.tensor,
    K: tl.constexpr,
    CLASS_MAP: tl.constexpr,
    IGNORE: tl.constexpr,
    ACTIVATION: tl.constexpr,
    MODIFIED: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_P: tl.constexpr,
) -> None:
    """One row of `partial` (programs, K, 3). Nothing is atomic, so the result is reproducible."""
    image, pixel = _pixels(pixels, BLOCK_P)
    input += image * input_image + pixel * input_pixel
    target += image * target_image + pixel * target_pixel
    partial += tl.program_id(0).to(tl.int64) * (3 * K)
    live = pixel < pixels
    counts, peak, top, rest = live, 0.0, 0.0, 0.0
    if ACTIVATION == "softmax":
        counts, peak, top, rest = _softmax_survey(
            input, target, input_class, target_class, live, K, CLASS_MAP, IGNORE, BLOCK_K
        )

    poison = tl.zeros(live.shape, tl.float32)  # NaN at a pixel with a value out of range in any class
    for first in range(0, K, BLOCK_K):
        classes = first + tl.arange(0, BLOCK_K)[:, None]
        x, _y, kept, valid = _elements(
            input, target, input_class, target_class, live, classes, K, CLASS_MAP, IGNORE
        )
        bad = valid == 0  # Triton 3.2's interpreter has no `~`
        if ACTIVATION == "none":
            bad = bad | (x < 0) | (x > 1)
        poison += tl.sum(tl.where(kept & counts & bad, float("nan"), 0.0), 0, keep_dims=True)

    for first in range(0, K, BLOCK_K):
        classes = first + tl.arange(0, BLOCK_K)[:, None]
        x, y, kept, _valid = _elements(
            input, target, input_class, target_class, live, classes, K, CLASS_MAP, IGNORE
        )
        p, q = _activate(x, peak, top, rest, ACTIVATION)
        if MODIFIED:
            error = alpha * p * p * (1.0 - y) + y * q * (beta - alpha + alpha * q)
        else:
            error = alpha * p * (1.0 - y) + beta * y * q
        kept = kept & counts
        sums = partial + 3 * classes
        tl.store(sums, tl.sum(tl.where(kept, p * y, 0.0) + poison, 1, keep_dims=True), classes < K)
        tl.store(sums + 1, tl.sum(tl.where(kept, error, 0.0) + poison, 1, keep_dims=True), classes < K)
        tl.store(sums + 2, tl.sum(tl.where(kept, 1.0, 0.0) + poison, 1, keep_dims=True), classes < K)


@triton.jit
def _slope(
    p: tl.tensor,
    y: tl.tensor,
    grad_sums: tl.tensor,
    classes: tl.tensor,
    alpha: tl.tensor,
    beta: tl.tensor,
    K: tl.constexpr,
    MODIFIED: tl.constexpr,
) -> tl.tensor:
    """The loss's derivative in `p`."""
    per_hit = tl.load(grad_sums + 3 * classes, classes < K, other=0.0)
    per_error = tl.load(grad_sums + 3 * classes + 1, classes < K, other=0.0)
    false_alarm = 2.0 * alpha * p if MODIFIED else alpha
    return per_hit * y + per_error * (false_alarm - (alpha + beta) * y)


@triton.jit
def tversky_gradient(
    input: tl.tensor,
    target: tl.tensor,
    grad_sums: tl.tensor,
    out: tl.tensor,
    sums_image: tl.tensor,
    out_image: tl.tensor,
    out_class: tl.tensor,
    out_pixel: tl.tensor,
    pixels: tl.tensor,
    input_image: tl.tensor,
    input_class: tl.tensor,
    input_pixel: tl.tensor,
    target_image: tl.tensor,
    target_class: tl.tensor,
    target_pixel: tl.tensor,
    alpha: tl.tensor,
    beta: tl.tensor,
    K: tl.constexpr,
    CLASS_MAP: tl.constexpr,
    IGNORE: tl.constexpr,
    ACTIVATION: tl.constexpr,
    MODIFIED: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_P: tl.constexpr,
) -> None:
    image, pixel = _pixels(pixels, BLOCK_P)
    input += image * input_image + pixel * input_pixel
    target += image * target_image + pixel * target_pixel
    out += image * out_image + pixel * out_pixel
    grad_sums += image * sums_image
    live = pixel < pixels
    counts, peak, top, rest = live, 0.0, 0.0, 0.0
    if ACTIVATION == "softmax":
        counts, peak, top, rest = _softmax_survey(
            input, target, input_class, target_class, live, K, CLASS_MAP, IGNORE, BLOCK_K
        )
        top_slope = tl.zeros(live.shape, tl.float32)
        rest_slope = tl.zeros(live.shape, tl.float32)
        for first in range(0, K, BLOCK_K):
            classes = first + tl.arange(0, BLOCK_K)[:, None]
            x, y, kept, _valid = _elements(
                input, target, input_class, target_class, live, classes, K, CLASS_MAP, IGNORE
            )
            p, q = _activate(x, peak, top, rest, ACTIVATION)
            slope = _slope(p, y, grad_sums, classes, alpha, beta, K, MODIFIED)
            top_slope, rest_slope = _add_split(
                top_slope, rest_slope, tl.where(kept, tl.exp(x - peak) * slope, 0.0), x == peak
            )

    for first in range(0, K, BLOCK_K):
        classes = first + tl.arange(0, BLOCK_K)[:, None]
        x, y, kept, _valid = _elements(
            input, target, input_class, target_class, live, classes, K, CLASS_MAP, IGNORE
        )
        p, q = _activate(x, peak, top, rest, ACTIVATION)
        grad = _slope(p, y, grad_sums, classes, alpha, beta, K, MODIFIED)
        if ACTIVATION == "softmax":  # p · (slope − Σ p · slope), where a lone peak's share cancels exactly
            grad = p * ((grad * top - top_slope) + (grad * rest - rest_slope)) * (1.0 / (top + rest))
        elif ACTIVATION == "sigmoid":
            grad = grad * p * q
        store(
            out + classes.to(tl.int64) * out_class, tl.where(kept & counts, grad, 0.0), live & (classes < K)
        )

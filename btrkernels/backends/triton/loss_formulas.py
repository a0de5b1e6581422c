"""Each element's mathematics, as `loss_contract.py` gives it. `q` is 1 − p without its rounding.

A softmax comes as its largest logit `peak`, and Σ exp(x − peak) in two parts: `top` at the peak and `rest`
below it. Keeping them apart gives 1 − p, and the gradient, without cancellation when p is near 1.
"""

import triton
import triton.language as tl


@triton.jit
def activate(
    x: tl.tensor, peak: tl.tensor, top: tl.tensor, rest: tl.tensor, ACTIVATION: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """`p` and `q`, each accurate near zero."""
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
        p = tl.where(x < 0, 0.0, tl.where(x > 1, 1.0, x))
        q = 1.0 - p
    return p, q


@triton.jit
def _costs(
    p: tl.tensor, q: tl.tensor, alpha: tl.tensor, beta: tl.tensor, MODIFIED: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Of a unit of false positive, and of false negative."""
    if MODIFIED:
        alpha, beta = alpha * p, beta - alpha + alpha * q
    return alpha, beta


@triton.jit
def _excess(p: tl.tensor, q: tl.tensor, y: tl.tensor) -> tl.tensor:
    """p − y, exact near either end."""
    return tl.where(y > 0.5, (1.0 - y) - q, p - y)


@triton.jit
def overlap(
    p: tl.tensor,
    q: tl.tensor,
    y: tl.tensor,
    alpha: tl.tensor,
    beta: tl.tensor,
    MODIFIED: tl.constexpr,
    SOFT: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The terms of TP and of E."""
    a, b = _costs(p, q, alpha, beta, MODIFIED)
    if SOFT:
        excess = _excess(p, q, y)
        true_positive, error = tl.where(excess > 0, y, p), tl.where(excess > 0, excess * a, -excess * b)
    else:
        true_positive, error = p * y, (1.0 - y) * p * a + y * q * b
    return true_positive, error


@triton.jit
def overlap_slope(
    by_true_positive: tl.tensor,
    by_error: tl.tensor,
    p: tl.tensor,
    q: tl.tensor,
    y: tl.tensor,
    alpha: tl.tensor,
    beta: tl.tensor,
    MODIFIED: tl.constexpr,
    SOFT: tl.constexpr,
) -> tl.tensor:
    """The loss's derivative by `p`, through TP and E."""
    a, b = _costs(p, q, alpha, beta, MODIFIED)
    excess = _excess(p, q, y)
    true_positive = tl.where(excess < 0, 1.0, tl.where(excess > 0, 0.0, 0.5)) if SOFT else y
    error = (1.0 - true_positive) * a - true_positive * b
    if MODIFIED:
        error += alpha * excess
    return by_true_positive * true_positive + by_error * error


@triton.jit
def _log1p(x: tl.tensor) -> tl.tensor:
    """Kahan's: the ratio undoes the rounding of 1 + x."""
    rounded = 1.0 + x
    return tl.where(rounded == 1.0, x, tl.log(rounded) * (x / (rounded - 1.0)))


@triton.jit
def entropies(
    x: tl.tensor,
    p: tl.tensor,
    q: tl.tensor,
    y: tl.tensor,
    peak: tl.tensor,
    top: tl.tensor,
    rest: tl.tensor,
    ACTIVATION: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """−y·log p, −(1 − y)·log q, and 1 − the true class's probability. 0 · ∞ is 0 here."""
    if ACTIVATION == "softmax":
        positive = tl.where(y > 0, y * (_log1p(top - 1.0 + rest) + (peak - x)), 0.0)
        negative, miss = tl.zeros_like(x), q
    else:
        least = _log1p(tl.exp(-tl.abs(x)))
        positive = tl.where(y > 0, y * tl.where(x < 0, least - x, least), 0.0)
        negative = tl.where(y < 1, (1.0 - y) * tl.where(x < 0, least, least + x), 0.0)
        miss = y * q + (1.0 - y) * p
    return positive, negative, miss


@triton.jit
def focal_factor(miss: tl.tensor, focal: tl.tensor) -> tl.tensor:
    return tl.exp(focal * tl.log(miss))


@triton.jit
def entropy_slope(
    by_positive: tl.tensor,
    by_negative: tl.tensor,
    x: tl.tensor,
    p: tl.tensor,
    q: tl.tensor,
    y: tl.tensor,
    peak: tl.tensor,
    top: tl.tensor,
    rest: tl.tensor,
    focal: tl.tensor,
    ACTIVATION: tl.constexpr,
    FOCAL: tl.constexpr,
) -> tl.tensor:
    """The cross-entropy's derivative by the logit under sigmoid, and by −log p under softmax."""
    slope = by_positive * y if ACTIVATION == "softmax" else by_negative * (1.0 - y) * p - by_positive * y * q
    if FOCAL:
        positive, negative, miss = entropies(x, p, q, y, peak, top, rest, ACTIVATION)
        factor, entropy = focal_factor(miss, focal), by_positive * positive + by_negative * negative
        by_miss = tl.where(miss > 1.2e-38, focal * factor * (entropy / miss), 0.0)  # a normal float32
        slope = factor * slope + by_miss * (p if ACTIVATION == "softmax" else (1.0 - 2.0 * y) * p * q)
    return slope

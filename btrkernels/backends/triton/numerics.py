"""Rounding and matrix products, the same on a GPU and in Triton's interpreter."""

import triton
import triton.language as tl


@triton.jit
def _round_off(value: tl.tensor, BITS: tl.constexpr) -> tl.tensor:
    """A float32 rounded to nearest even, so that its last `BITS` bits are zero."""
    bits = value.to(tl.int32, bitcast=True)
    bits = (bits + ((bits >> BITS) & 1) + ((1 << (BITS - 1)) - 1)) & -(1 << BITS)
    return tl.where(value == value, bits.to(tl.float32, bitcast=True), value)  # a carry would undo a NaN


INTERPRETED = tl.constexpr(not isinstance(_round_off, triton.JITFunction))


@triton.jit
def store(pointer: tl.tensor, value: tl.tensor, mask: tl.tensor) -> None:
    """Store float32 values, rounded to the pointer's type."""
    if INTERPRETED and pointer.dtype.element_ty == tl.bfloat16:  # the interpreter would truncate
        value = _round_off(value, 16)
    tl.store(pointer, value.to(pointer.dtype.element_ty), mask)


@triton.jit
def to_tf32(value: tl.tensor) -> tl.tensor:
    """Tensor cores truncate a float32 operand, which would bias every product toward zero."""
    return _round_off(value, 13)


@triton.jit
def dot(left: tl.tensor, right: tl.tensor, total: tl.tensor, TF32: tl.constexpr) -> tl.tensor:
    """`total + left @ right`, in float32."""
    if INTERPRETED:  # it has no bfloat16 arithmetic
        left = left.to(tl.float32)
        right = right.to(tl.float32)
    return tl.dot(left, right, total, input_precision="tf32" if TF32 else "ieee")

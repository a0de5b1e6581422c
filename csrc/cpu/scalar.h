// The type that a build's maps and weights are stored in, and how its real products take their factors.
//
// Sums are always floats. In the bfloat16 build, each lane of a factor holds two values that follow each other in
// the sum, and one instruction multiplies both pairs exactly and adds them up.
#pragma once

#include "simd.h"

namespace btr::BTR_ISA {

#if defined(BTR_BFLOAT16)
using Scalar = Bfloat16Bits;

BTR_INLINE std::uint32_t float_bits(Scalar value) { return std::uint32_t(value) << 16; }

constexpr int kPacked = 2;

BTR_INLINE Vec pack(const Vec (&values)[kPacked]) {
    const Ints order = lane_indices() * 0x10001 + (kLanes << 16);  // 0, 16, 1, 17, ... in 16 bits
    return Vec(_mm512_permutexvar_epi16(__m512i(order), __m512i(_mm512_cvtne2ps_pbh(values[1], values[0]))));
}
BTR_INLINE Vec unpack(Vec factor, int which) { return Vec(which ? Ints(factor) & ~0xffff : Ints(factor) << 16); }
// As bits: packed values may look like a subnormal or a NaN, which arithmetic would change.
BTR_INLINE Vec broadcast(const float* factor) {
    std::int32_t bits;
    std::memcpy(&bits, factor, sizeof bits);
    return Vec(Ints{} + bits);
}
BTR_INLINE Vec load_packed(const Scalar* from, int count) { return load_bits<Vec>(from, count); }
BTR_INLINE Vec add_products(Vec sum, Vec left, Vec right) { return _mm512_dpbf16_ps(sum, __m512bh(right), __m512bh(left)); }
#else
using Scalar = float;

BTR_INLINE std::uint32_t float_bits(Scalar value) {
    std::uint32_t bits;
    std::memcpy(&bits, &value, sizeof bits);
    return bits;
}

constexpr int kPacked = 1;

BTR_INLINE Vec pack(const Vec (&values)[kPacked]) { return values[0]; }
BTR_INLINE Vec unpack(Vec factor, int) { return factor; }
BTR_INLINE Vec broadcast(const float* factor) { return splat(*factor); }
BTR_INLINE Vec load_packed(const Scalar* from, int count) { return load(from, count); }
BTR_INLINE Vec add_products(Vec sum, Vec left, Vec right) { return sum + left * right; }
#endif

// Whether a sum of inputs, or of weights, loses digits on becoming a factor.
constexpr bool kRoundsFactors = kPacked > 1;
constexpr Index kScalarsPerLine = 64 / sizeof(Scalar);

}  // namespace btr::BTR_ISA

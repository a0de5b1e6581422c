// The functions on vectors that csrc/common/loss_formulas.h needs.
#pragma once

#include "../common/loss_formulas.h"
#include "simd.h"

namespace btr::BTR_ISA {

struct VectorMath {
    using Value = Vec;
    using Mask = Ints;

    static BTR_INLINE Vec reciprocal(Vec x) { return 1 / x; }
    static BTR_INLINE Vec divide(Vec a, Vec b) { return a / b; }

    // log(x) for a positive normal x, given x - 1 more exactly than x holds it. NaN in the latter stays.
    static BTR_INLINE Vec log(Vec x, Vec x_minus_one) {
        constexpr std::int32_t kSqrtHalf = 0x3f3504f3;
        const Ints exponent = (Ints(x) - kSqrtHalf) >> 23;  // x = m * 2 ** exponent, with m within sqrt(2) of 1
        const Vec f = (exponent != 0) & (x == x) ? Vec(Ints(x) - (exponent << 23)) - 1 : x_minus_one;
        const Vec s = f / (2 + f), square = s * s;  // log(1 + f) = 2 atanh(s)
        const Vec series = 2 + square * (2.f / 3 + square * (2.f / 5 + square * (2.f / 7 + square * (2.f / 9))));
        return __builtin_convertvector(exponent, Vec) * 0.693147181f + s * series;
    }
    static BTR_INLINE Vec log1p(Vec x) { return log(1 + x, x); }

    // For a base from 0 to 1 and a positive exponent. Out of line: it is long, and most losses never call it.
    static __attribute__((noinline)) Vec power(Vec base, float exponent) {
        Vec result[] = {exponent * log(base, base - 1)};
        exp_of_negatives(result);
        return base < 0x1p-126f ? Vec{} : result[0];
    }
};

using Formulas = loss::Formulas<VectorMath>;

// values[lanes], with each index taken modulo the number of lanes.
BTR_INLINE Vec permute(Vec values, Ints lanes) {
#if defined(__clang__)
    Vec result;
    for (int lane = 0; lane < kLanes; ++lane) result[lane] = values[lanes[lane] & (kLanes - 1)];
    return result;
#else
    return __builtin_shuffle(values, lanes);
#endif
}

}  // namespace btr::BTR_ISA

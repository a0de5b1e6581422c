// Spectra as 16-bit integers, for the forward sweep of bfloat16 maps.
//
// Their products are as fast as bfloat16's, and sum exactly. But a DFT spreads a factor's rounding along the slice,
// and where bfloat16 keeps 8 bits, these keep about 12: less is lost than by rounding the slice itself.
#pragma once

#include "api.h"
#include "scalar.h"

namespace btr::BTR_ISA {

// Where the channels of one sum lie: in the lanes of its vectors (a left factor), or one to a vector (a right one).
enum class Channels { InLanes, InVectors };

#if defined(BTR_BFLOAT16)
constexpr bool kCanQuantise = true;

BTR_INLINE Vec add_integer_products(Vec sum, Vec left, Vec right) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(left), "v"(right));  // GCC 12 copies the intrinsic's sum each time
    return sum;
}
BTR_INLINE Vec subtract_integers(Vec a, Vec b) { return Vec(_mm512_sub_epi16(__m512i(a), __m512i(b))); }

// Packs `count` complex vectors, `stride` apart, into half as many at `to`, which may be `from` or lie before it.
// The next one holds what a unit is worth. A left factor also gets re + im.
template <Channels Layout>
void quantise(const Vec* from, Vec* to, Index count, Index stride) {
    // So that re ± im fits 16 bits, and by Cauchy-Schwarz a sum of products fits 32.
    constexpr float kLargestParts = 32000, kLargestNorm = 46000, kSmallestPeak = 1e-30f;
    constexpr bool kLeft = Layout == Channels::InLanes;
    Ints peak = magnitude(splat(kSmallestPeak));
    for (Index i = 0; i < count; ++i) peak = max(peak, magnitude(abs(from[i * stride]) + abs(from[i * stride + 1])));
    if (kLeft) peak = Ints{} + largest_lane(peak);
    Vec scale = kLargestParts / Vec(peak), squares{};
    for (Index i = 0; i < count; ++i) {
        const Vec re = from[i * stride] * scale, im = from[i * stride + 1] * scale;
        squares += re * re + im * im;
    }
    if (kLeft) squares = splat(sum_of_lanes(squares));
    scale *= kLargestNorm / max(Vec(_mm512_maskz_sqrt_ps(0xffff, squares)), splat(kLargestNorm));

    // The low halves of two vectors' lanes: one vector after the other, or alternately.
    const Ints order = kLeft ? lane_indices() * 0x40004 + (2 << 16) : lane_indices() * 0x20002 + (2 * kLanes << 16);
    const auto rounded = [&](Index i, int part) {
        return _mm512_maskz_cvtps_epi32(0xffff, i < count ? from[i * stride + part] * scale : Vec{});
    };
    for (Index i = 0; i < count; i += 2, to += stride) {
        const __m512i re = _mm512_permutex2var_epi16(rounded(i, 0), __m512i(order), rounded(i + 1, 0));
        const __m512i im = _mm512_permutex2var_epi16(rounded(i, 1), __m512i(order), rounded(i + 1, 1));
        to[0] = Vec(re), to[1] = Vec(im);
        if (kLeft) to[2] = Vec(_mm512_add_epi16(re, im));
    }
    to[0] = 1 / scale;  // not finite if any value is not
}
#else
constexpr bool kCanQuantise = false;

// Named only where kCanQuantise holds.
Vec add_integer_products(Vec sum, Vec left, Vec right);
Vec subtract_integers(Vec a, Vec b);
template <Channels Layout>
void quantise(const Vec* from, Vec* to, Index count, Index stride);
#endif

// Narrower layers spend as much on quantising as they save, and wider ones leave too few bits to each channel.
inline bool quantises(const Sweep& s) { return kCanQuantise && 64 <= s.channels && s.channels <= 1024; }

}  // namespace btr::BTR_ISA

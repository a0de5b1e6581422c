// Vectors of floats, as wide as the instruction set allows, on the GCC and Clang vector extensions.
#pragma once

#include <algorithm>
#include <cstring>
#include <type_traits>
#include <utility>

#include "bfloat16.h"
#include "index.h"

#if defined(__SSE2__)
#include <immintrin.h>
#endif

#define BTR_INLINE inline __attribute__((always_inline))
#define BTR_UNROLL _Pragma("GCC unroll 32")

namespace btr::BTR_ISA {

#if defined(__AVX512F__)
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kRegisters = 32;
#else
constexpr int kLanes = 4, kRegisters = 16;
#endif

using Vec = float __attribute__((vector_size(4 * kLanes)));
using Ints = std::int32_t __attribute__((vector_size(4 * kLanes)));  // also what comparisons give

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }

// How many lanes of vector `v` lie within `channels`.
BTR_INLINE int lanes_of(Index v, Index channels) {
    return int(std::min<Index>(kLanes, channels - v * kLanes));
}

BTR_INLINE Vec splat(float value) { return value - Vec{}; }

template <int... Lane>
BTR_INLINE Ints lane_indices(std::integer_sequence<int, Lane...>) {
    return Ints{Lane...};
}
BTR_INLINE Ints lane_indices() { return lane_indices(std::make_integer_sequence<int, kLanes>{}); }

// Lanes from `count` on read as zero.
BTR_INLINE Vec load(const float* from, int count = kLanes) {
    Vec value{};
    if (count == kLanes) {
        std::memcpy(&value, from, sizeof value);
    } else {
#if defined(__AVX512F__) && !defined(__SANITIZE_ADDRESS__)  // the sanitizer cannot see masked accesses
        value = _mm512_maskz_loadu_ps(__mmask16((1u << count) - 1), from);
#elif defined(__AVX2__) && !defined(__SANITIZE_ADDRESS__)
        value = _mm256_maskload_ps(from, __m256i(lane_indices() < count));
#else
        for (int lane = 0; lane < count; ++lane) value[lane] = from[lane];
#endif
    }
    return value;
}

BTR_INLINE void store(float* to, Vec value, int count = kLanes) {
    if (count == kLanes) {
        std::memcpy(to, &value, sizeof value);
    } else {
#if defined(__AVX512F__) && !defined(__SANITIZE_ADDRESS__)
        _mm512_mask_storeu_ps(to, __mmask16((1u << count) - 1), value);
#else
        for (int lane = 0; lane < count; ++lane) to[lane] = value[lane];
#endif
    }
}

BTR_INLINE void store_unchanged(float* to, Vec value, int count) { store(to, value, count); }

#if defined(BTR_BFLOAT16)
// The first `count` values at `from`, and then zeros.
template <class Bits>
BTR_INLINE Bits load_bits(const Bfloat16Bits* from, int count) {
    Bits bits{};
    if (count * sizeof(Bfloat16Bits) == sizeof bits) {
        std::memcpy(&bits, from, sizeof bits);
    } else {
#if defined(__SANITIZE_ADDRESS__)
        std::memcpy(&bits, from, count * sizeof(Bfloat16Bits));
#else
        const __m512i wide = _mm512_maskz_loadu_epi16(__mmask32((1u << count) - 1), from);
        std::memcpy(&bits, &wide, sizeof bits);
#endif
    }
    return bits;
}

using Halves = std::uint16_t __attribute__((vector_size(2 * kLanes)));

BTR_INLINE void store_bits(Bfloat16Bits* to, Halves bits, int count) {
    if (count == kLanes) {
        std::memcpy(to, &bits, sizeof bits);
    } else {
#if defined(__SANITIZE_ADDRESS__)
        std::memcpy(to, &bits, count * sizeof(Bfloat16Bits));
#else
        _mm256_mask_storeu_epi16(to, __mmask16((1u << count) - 1), __m256i(bits));
#endif
    }
}

BTR_INLINE Vec load(const Bfloat16Bits* from, int count = kLanes) {
    return Vec(Ints(_mm512_maskz_cvtepu16_epi32(0xffff, __m256i(load_bits<Halves>(from, count)))) << 16);
}
BTR_INLINE void store(Bfloat16Bits* to, Vec value, int count = kLanes) {
    store_bits(to, Halves(_mm512_cvtneps_pbh(value)), count);
}
// For values that were loaded. Unlike rounding, it keeps subnormals.
BTR_INLINE void store_unchanged(Bfloat16Bits* to, Vec value, int count) {
    store_bits(to, __builtin_convertvector(Ints(value) >> 16, Halves), count);
}
#endif

// Asks for a line to be brought into cache `Level`.
template <int Level>
BTR_INLINE void prefetch(const void* address) {
    __builtin_prefetch(address, 0, 4 - Level);
    asm volatile("");  // or the compiler deletes a loop that only prefetches
}

// One bit per lane of a comparison.
BTR_INLINE unsigned to_bits(Ints condition) {
#if defined(__AVX512F__)
    return _mm512_movepi32_mask(__m512i(condition));
#elif defined(__AVX2__)
    return _mm256_movemask_ps(__m256(condition));
#else
    unsigned bits = 0;
    for (int lane = 0; lane < kLanes; ++lane) bits |= condition[lane] & (1u << lane);
    return bits;
#endif
}

// `value` in the lanes whose bit is set, and zero in the others.
BTR_INLINE Vec keep(unsigned bits, Vec value) {
    return (((Ints{} + 1) << lane_indices()) & int(bits)) != 0 ? value : Vec{};
}

// |value| as an integer, which orders as the float does and puts NaN above infinity.
BTR_INLINE Ints magnitude(Vec value) {
    return Ints(value) & 0x7fffffff;
}
BTR_INLINE Vec abs(Vec value) { return Vec(magnitude(value)); }

template <class V>
BTR_INLINE V max(V a, V b) {
    return a > b ? a : b;
}
BTR_INLINE Ints min(Ints a, Ints b) { return a < b ? a : b; }

// exp(x) for x <= 0, to about one unit in the last place. It is 0 below the normal range, and keeps NaN.
// Several vectors go in step, because one is a chain too long for the processor to overlap with the next.
template <int N>
BTR_INLINE void exp_of_negatives(Vec (&x)[N]) {
    constexpr float kRounder = 0x1.8p23f + 127;  // adding it leaves a biased exponent in the low bits
    constexpr float kSeries[] = {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f};
    Vec shifted[N], rest[N], series[N];
    BTR_UNROLL for (int i = 0; i < N; ++i) shifted[i] = x[i] * 1.44269504f + kRounder;
    BTR_UNROLL for (int i = 0; i < N; ++i) {
        const Vec power = shifted[i] - kRounder;
        rest[i] = (x[i] - power * 0.693359375f) + power * 2.12194440e-4f;  // ln 2 in two parts
        series[i] = splat(1.f / 5040);
    }
    BTR_UNROLL for (float coefficient : kSeries) {
        BTR_UNROLL for (int i = 0; i < N; ++i) series[i] = series[i] * rest[i] + coefficient;
    }
    BTR_UNROLL for (int i = 0; i < N; ++i) x[i] = x[i] < -87.f ? Vec{} : series[i] * Vec(Ints(shifted[i]) << 23);
}

template <int Half, int... Lane>
BTR_INLINE Vec interleave(Vec a, Vec b, std::integer_sequence<int, Lane...>) {
#if defined(__clang__)
    return __builtin_shufflevector(a, b, (Half * kLanes / 2 + Lane / 2 + Lane % 2 * kLanes)...);
#else
    return __builtin_shuffle(a, b, Ints{(Half * kLanes / 2 + Lane / 2 + Lane % 2 * kLanes)...});
#endif
}

template <class V, class Combine>
BTR_INLINE auto reduce_lanes(V values, Combine combine) {
    constexpr auto lanes = std::make_integer_sequence<int, kLanes>{};
    BTR_UNROLL for (int round = 1; round < kLanes; round *= 2) {
        values = combine(V(interleave<0>(Vec(values), Vec(values), lanes)), V(interleave<1>(Vec(values), Vec(values), lanes)));
    }
    return values[0];
}
BTR_INLINE std::int32_t largest_lane(Ints values) { return reduce_lanes(values, [](Ints a, Ints b) { return max(a, b); }); }
BTR_INLINE float sum_of_lanes(Vec values) { return reduce_lanes(values, [](Vec a, Vec b) { return a + b; }); }

BTR_INLINE void transpose(Vec (&rows)[kLanes]) {
    constexpr auto lanes = std::make_integer_sequence<int, kLanes>{};
    BTR_UNROLL for (int round = 1; round < kLanes; round *= 2) {
        Vec mixed[kLanes];
        BTR_UNROLL for (int i = 0; i < kLanes / 2; ++i) {
            mixed[2 * i] = interleave<0>(rows[i], rows[i + kLanes / 2], lanes);
            mixed[2 * i + 1] = interleave<1>(rows[i], rows[i + kLanes / 2], lanes);
        }
        BTR_UNROLL for (int i = 0; i < kLanes; ++i) rows[i] = mixed[i];
    }
}

// Transposes a block of at most kLanes rows and columns.
template <class From, class To>
BTR_INLINE void transpose(const From* from, Index from_stride, int rows, int columns, To* to, Index to_stride,
                          int stored_lanes) {
    Vec block[kLanes];
    BTR_UNROLL for (int r = 0; r < kLanes; ++r) block[r] = r < rows ? load(from + r * from_stride, columns) : Vec{};
    transpose(block);
    BTR_UNROLL for (int c = 0; c < kLanes; ++c) {
        if (c >= columns) continue;
        if constexpr (std::is_same_v<From, To>) {
            store_unchanged(to + c * to_stride, block[c], stored_lanes);
        } else {
            store(to + c * to_stride, block[c], stored_lanes);
        }
    }
}

}  // namespace btr::BTR_ISA

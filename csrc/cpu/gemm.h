// The one matrix product behind every sweep kernel: real or complex, summed over channels or over rows.
//
//   left   [channel vector][row][Left parts]   its elements are broadcast
//   right  [output vector][depth][Parts]
//   out    [output vector][row or channel][Parts]
//
// The complex form computes left · conj(right) in three multiplications, for which `left` also holds re + im.
// Factors may be packed two to a lane (scalar.h, quantise.h), and the depth counts lanes.
#pragma once

#include <array>

#include "quantise.h"
#include "slices.h"

namespace btr::BTR_ISA {

// A block of kRows × kVectors accumulators, and its operands, fill the register file.
struct Real {
    static constexpr int kParts = 1, kLeftParts = 1, kRows = std::min(kRegisters / 4, kLanes), kVectors = 3;
};
struct Complex {
    static constexpr int kParts = 2, kLeftParts = 3, kRows = 4, kVectors = kRegisters / 16;
};
struct QuantisedComplex : Complex {};  // see quantise.h

struct Product {
    const Vec* left;
    Index left_stride;
    const Vec* right;
    Index right_stride;
    Vec* out;
    Index out_stride;
    Index depth;
    bool accumulate;
    bool real_pair = false;  // the two parts are independent reals: DC and Nyquist
};

template <class Field, Over Sum, int Rows, int Vectors>
void multiply_block(const Product& p, const float* left, const Vec* right, Vec* out, const Vec* upcoming) {
    constexpr int kParts = Field::kParts, kTerms = Field::kLeftParts;
    constexpr bool kQuantised = std::is_same_v<Field, QuantisedComplex>;
    constexpr int kRowStep = Sum == Over::Channels ? kTerms * kLanes : 1;
    constexpr int kDepthStep = Sum == Over::Channels ? 1 : kTerms * kLanes;
    Vec sums[Rows][Vectors][kTerms];
    BTR_UNROLL for (int r = 0; r < Rows; ++r) {
        BTR_UNROLL for (int v = 0; v < Vectors; ++v) {
            BTR_UNROLL for (int t = 0; t < kTerms; ++t) sums[r][v][t] = Vec{};
            if (p.accumulate) {
                BTR_UNROLL for (int i = 0; i < kParts; ++i) prefetch<1>(out + v * p.out_stride + r * kParts + i);
            }
        }
    }
    const Index run = Sum == Over::Channels ? kLanes : p.depth, right_stride = p.right_stride;
    for (Index remaining = p.depth; remaining > 0; remaining -= run, left += p.left_stride * kLanes) {
        const float *a = left, *const end = left + std::min(run, remaining) * kDepthStep;
        do {
            Vec b[Vectors][kTerms];
            BTR_UNROLL for (int v = 0; v < Vectors; ++v) {
                BTR_UNROLL for (int i = 0; i < kParts; ++i) b[v][i] = right[v * right_stride + i];
                if constexpr (kQuantised) {
                    b[v][2] = subtract_integers(b[v][0], b[v][1]);
                } else if constexpr (kTerms == 3) {
                    b[v][2] = b[v][0] - b[v][1];
                }
            }
            if constexpr (Sum == Over::Channels) {
                BTR_UNROLL for (int i = 0; i < kParts * kLanes / 16; ++i) __builtin_prefetch(upcoming + i, 0, 2);
                upcoming += kParts;
            }
            BTR_UNROLL for (int r = 0; r < Rows; ++r) {
                BTR_UNROLL for (int t = 0; t < kTerms; ++t) {
                    const Vec element = broadcast(a + r * kRowStep + t * kLanes);
                    BTR_UNROLL for (int v = 0; v < Vectors; ++v) {
                        Vec& sum = sums[r][v][t];
                        if constexpr (kQuantised) {
sum = add_integer_products(sum, element, b[v][t]);
} else {
sum = kTerms == 1 ? add_products(sum, element, b[v][t]) : sum + element * b[v][t];
}
                    }
                }
            }
            a += kDepthStep;
            right += kParts;
        } while (a != end);
    }
    const bool accumulate = p.accumulate, real_pair = p.real_pair;
    const Index out_stride = p.out_stride;
    BTR_UNROLL for (int r = 0; r < Rows; ++r) {
        BTR_UNROLL for (int v = 0; v < Vectors; ++v) {
            Vec(&s)[kTerms] = sums[r][v];
            if constexpr (kTerms == 3) {
                using Wrapping = std::uint32_t __attribute__((vector_size(sizeof(Vec))));
                using Part = std::conditional_t<kQuantised, Wrapping, Vec>;
                if (!real_pair) {
                    const Part re = Part(s[0]) + Part(s[1]);
                    s[1] = Vec(Part(s[1]) + (Part(s[2]) - Part(s[0])));
                    s[0] = Vec(re);
                }
            }
            if constexpr (kQuantised) {  // each factor's unit follows its last value
                BTR_UNROLL for (int i = 0; i < kParts; ++i)
                    s[i] = __builtin_convertvector(Ints(s[i]), Vec) * right[v * right_stride] * left[r * kRowStep];
            }
            Vec* to = out + v * out_stride + r * kParts;
            BTR_UNROLL for (int i = 0; i < kParts; ++i) to[i] = accumulate ? to[i] + s[i] : s[i];
        }
    }
}

// Entry (rows - 1) * kVectors + vectors - 1 handles a block of that size.
template <class Field, Over Sum, int... I>
constexpr auto block_table(std::integer_sequence<int, I...>) {
    constexpr bool kWhole = Sum == Over::Rows;
    return std::array{multiply_block<Field, Sum, kWhole ? Field::kRows : I / Field::kVectors + 1, I % Field::kVectors + 1>...};
}

template <class Field, Over Sum>
constexpr auto kBlocks = block_table<Field, Sum>(std::make_integer_sequence<int, Field::kRows * Field::kVectors>{});

// out[v][row] = Σ over channels c of left[c][row] · right[v][c].
// Meanwhile it fetches the weights that lie `lookahead` vectors on, which the caller will use next.
template <class Field>
void sum_over_channels(const Product& p, Index rows, Index vectors, Index lookahead) {
    for_each_piece({0, vectors}, Field::kVectors, [&](Range v) {
        const Vec* right = p.right + v.begin * p.right_stride;
        const Index next = v.end < vectors ? v.size() * p.right_stride : lookahead - v.begin * p.right_stride;
        Index stream = 0;
        for_each_piece({0, rows}, Field::kRows, [&](Range r) {
            const Vec* upcoming = stream < v.size() ? right + next + stream++ * p.right_stride : right;
            kBlocks<Field, Over::Channels>[(r.size() - 1) * Field::kVectors + v.size() - 1](
                p, reinterpret_cast<const float*>(p.left + r.begin * Field::kLeftParts), right,
                p.out + v.begin * p.out_stride + r.begin * Field::kParts, upcoming);
        });
    });
}

// out[v][c] = Σ over rows of left[c][row] · right[v][row], for `channels` rounded up to a whole block.
template <class Field>
void sum_over_rows(const Product& p, Index channels, Index vectors) {
    constexpr int kRows = Field::kRows;
    static_assert(kLanes % kRows == 0, "a block lies within one vector of channels");
    for_each_piece({0, vectors}, Field::kVectors, [&](Range v) {
        for (Index c = 0; c < channels; c += kRows) {
            kBlocks<Field, Over::Rows>[v.size() - 1](
                p, reinterpret_cast<const float*>(p.left + c / kLanes * p.left_stride) + c % kLanes,
                p.right + v.begin * p.right_stride, p.out + v.begin * p.out_stride + c * Field::kParts, nullptr);
        }
    });
}

}  // namespace btr::BTR_ISA

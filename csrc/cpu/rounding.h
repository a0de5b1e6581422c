// The rule that keeps the DFT and Karatsuba's method as exact as the direct sum.
//
// Both mix inputs that the direct sum keeps apart, so their error follows the largest input that they mix. With
// C channels and T taps, sums of n channels at a time, w one output channel's weights, and L the largest norm over
// channels of any mixed input, a message's error is below
//
//   bound = 2^-24 * (8 + sqrt(n)) * sqrt(T) * |w| * L
//
// sqrt(T) |w| L bounds the sum of the products' magnitudes, and roundings add up as a random walk. (Those of many
// identical terms do not, in a direct sum either.) The first two factors become 2^-14 for quantised spectra, and
// 2^-9 for sums rounded to bfloat16. A message is recomputed directly unless it is clear of the bound:
//
//   - before a ReLU, each value must be further than `bound` from zero, or its sign is not known;
//   - at each position, some channel must be above `bound`, or the whole message may be exactly zero. Before a
//     ReLU it must be above |w| L / (32 sqrt(C)), so that a small message beside a large one keeps its digits.
//     With quantised spectra it must also be above |w| L / 128.
#pragma once

#include <cfloat>

#include "convolution.h"

namespace btr::BTR_ISA {

// Weights such as an identity or small integers can make a direct sum exact, slice after slice. Later messages
// are then exactly zero only if no earlier one was rounded, which no bound on one message can ensure.
// True if some output channel's weights are multiples of one power of two, and below 512 times it.
inline bool may_sum_exactly(const Scalar* weight, const Sweep& s) {
    constexpr int kMantissaBits = 23, kMostBits = 9;
    const Index count = s.channels * Index(s.taps.size());
    for (const Scalar* row = weight; row < weight + s.channels * count; row += count) {
        int highest = 0, lowest = 1 << 9;  // the bits that the row's weights use, as biased exponents
        for (Index i = 0; i < count && highest - lowest < kMostBits; ++i) {
            const std::uint32_t bits = float_bits(row[i]);
            if (!(bits << 1)) continue;
            const int exponent = bits << 1 >> (kMantissaBits + 1);
            highest = std::max(highest, exponent + kMantissaBits);
            lowest = std::min(lowest, exponent + __builtin_ctz(bits | 1 << kMantissaBits));
        }
        if (highest && highest - lowest < kMostBits) return true;
    }
    return false;
}

// An upper bound on L, the largest norm over channels of some pixels. It is 0 only if they all are, and is
// infinite if they are not finite or are large enough to overflow a transform.
class PeakNorm {
    Ints peak_{}, bits_{};  // each lane's largest sum of squares, and every bit seen
    Index channels_;

    template <int Rows>
    BTR_INLINE void add_rows(const Scalar* const* rows) {
        Vec squares[Rows] = {};
        Ints bits{};
        const auto include = [&](Index first, int lanes) {
        BTR_UNROLL for (int q = 0; q < Rows; ++q) {
                const Vec value = load(rows[q] + first, lanes);
                squares[q] += value * value;
                bits |= Ints(value);
            }
        };
        const Index whole = channels_ / kLanes * kLanes;
        for (Index c = 0; c < whole; c += kLanes) include(c, kLanes);
        if (whole < channels_) include(whole, int(channels_ - whole));
        BTR_UNROLL for (int q = 0; q < Rows; ++q) peak_ = max(peak_, magnitude(squares[q]));
        bits_ |= bits;
    }

   public:
    explicit PeakNorm(Index channels) : channels_(channels) {}

    BTR_INLINE void add(const Window& window) {
        constexpr int kRows = 4;
        if (window.size < kRows) {
            for (int q = 0; q < window.size; ++q) add_rows<1>(window.rows + q);
            return;
        }
        for (int q = 0; q < window.size; q += kRows) add_rows<kRows>(window.rows + std::min(q, window.size - kRows));
    }

    float value() const {
        if (!to_bits(magnitude(Vec(bits_)) != 0)) return 0;
        const float squares = sum_of_lanes(Vec(peak_)) + float(channels_) * FLT_MIN;  // for those that underflowed
        return squares <= FLT_MAX ? std::sqrt(squares) : INFINITY;
    }
};

// The messages of consecutive positions and vectors: values[(vector - vectors.begin) * stride + position].
struct Block {
    static constexpr Index kMostPositions = kLargestTransform, kMostVectors = 128 / kLanes;

    Pixel first;
    Index positions;
    Range vectors;
    Vec* values;
    Index stride;

    Vec* of(Index v) const { return values + (v - vectors.begin) * stride; }
    Pixel pixel(Index position) const { return {first.image, first.slice, first.position + position}; }
};

enum class Factors { Floats, Quantised, Rounded };

// The bound, per unit of sqrt(T) |w| L.
inline float unit_error(Index run, Factors factors) {
    if (factors == Factors::Floats) return 0x1p-24f * (8 + std::sqrt(float(run)));
    return factors == Factors::Quantised ? 0x1p-14f : 0x1p-9f;
}

class RoundingCheck {
    using Positions = std::uint32_t;  // one bit each
    static_assert(Block::kMostPositions <= 32);
    static constexpr float kSmall = 1.f / 32, kSmallWhenQuantised = 1.f / 128;
    static constexpr Index kSinglesPerVector = 4;  // cost about as much as one position's vector

    const Convolution& conv_;
    float bound_, small_;  // per unit of |w| L
    Multiplier direct_;
    Buffer recomputed_;

    // Each lane's least |value + offset|.
    static BTR_INLINE Vec smallest(const Vec* values, Index count, Vec offset) {
        Ints even = magnitude(values[count - 1] + offset), odd = even;
        for (Index p = 0; p + 1 < count; p += 2) {
            even = min(even, magnitude(values[p] + offset));
            odd = min(odd, magnitude(values[p + 1] + offset));
        }
        return Vec(min(even, odd));
    }

    // Those where no channel's message is above `level` times its weights' norm.
    Positions positions_below(const Block& block, float level) const {
        Positions below = 0;
        const Vec first_level = conv_.weights.norm(block.vectors.begin) * level;
        if (to_bits(smallest(block.values, block.positions, Vec{}) > first_level)) return 0;  // nearly always
        for (Index p = 0; p < block.positions; ++p) {
            bool above = false;
            for (Index v = block.vectors.begin; v < block.vectors.end && !above; ++v)
                above = to_bits(abs(block.of(v)[p]) > conv_.weights.norm(v) * level);
            below |= Positions(!above) << p;
        }
        return below;
    }

    // One value, from the caller's weights: unlike the packed ones, they hold a channel's together.
    float single_message(Pixel pixel, Index channel) const {
        const Sweep& s = conv_.sweep;
        const Index taps = Index(s.taps.size());
        const Scalar* weights = conv_.weights.of_channel(channel);
        Vec total{};
        for (Index first = 0; first < taps; first += kLanes) {
            const int count = lanes_of(first / kLanes, taps);
            const Scalar* rows[kLanes];
            for (int t = 0; t < count; ++t) rows[t] = conv_.sources.of(s.taps[first + t]).read(pixel, s.taps[first + t]);
            for (Index v = 0; v < conv_.weights.vectors(); ++v) {
                const int lanes = lanes_of(v, s.channels);
                Vec by_tap[kLanes], sum{};
                transpose(weights + v * kLanes * taps + first, taps, lanes, count, reinterpret_cast<float*>(by_tap), kLanes, kLanes);
                for (int t = 0; t < count; ++t) sum += by_tap[t] * load(rows[t] + v * kLanes, lanes);
                total += sum;
            }
        }
        return sum_of_lanes(total);
    }

    void recompute(const Block& block, Positions positions) {
        Pixel pixels[Block::kMostPositions] = {};
        Segment segments[Block::kMostPositions];
        Index rows = 0;
        for (; positions; positions &= positions - 1) pixels[rows++] = block.pixel(__builtin_ctz(positions));
        const Panel panel{recomputed_.get(), Block::kMostPositions + 1, block.vectors, conv_.sweep.channels};
        direct_.apply(conv_.direct_terms, segments, join(pixels, rows, segments), panel, false);
        for (Index v = 0; v < block.vectors.size(); ++v) {
            for (Index row = 0; row < rows; ++row)
                block.values[v * block.stride + pixels[row].position - block.first.position] = panel.to[v * panel.stride + row];
        }
    }

    // Recomputes the first few values whose sign is uncertain. Returns the positions of the rest.
    template <class Receiver>
    Positions settle_signs(const Block& block, float peak_norm, Positions skipped, const Receiver& receive) const {
        Positions rest = 0;
        Index singles = kSinglesPerVector * block.vectors.size();
        for (Index v = block.vectors.begin; v < block.vectors.end; ++v) {
            Vec* messages = block.of(v);
            const Vec bias = receive.bias(v), bound = conv_.weights.norm(v) * (bound_ * peak_norm);
            if (!to_bits(smallest(messages, block.positions, bias) < bound)) continue;
            for (Index p = 0; p < block.positions; ++p) {
                unsigned lanes = skipped >> p & 1 ? 0 : to_bits(abs(messages[p] + bias) < bound);
                for (; lanes && singles; lanes &= lanes - 1, --singles) {
                    const int lane = __builtin_ctz(lanes);
                    messages[p][lane] = single_message(block.pixel(p), v * kLanes + lane);
                }
                rest |= Positions(lanes != 0) << p;
            }
        }
        return rest;
    }

   public:
    // `run` is n, above.
    RoundingCheck(const Convolution& conv, Index run, Factors factors)
        : conv_(conv),
          bound_(unit_error(run, factors) * std::sqrt(float(conv.sweep.taps.size()))),
          small_(std::max({bound_, kSmall / std::sqrt(float(conv.sweep.channels)), factors == Factors::Quantised ? kSmallWhenQuantised : 0})),
          direct_(conv, Block::kMostPositions),
          recomputed_(Block::kMostVectors * (Block::kMostPositions + 1)) {}

    // Corrects the messages that a fast method made from inputs whose L is `peak_norm`.
    template <class Receiver>
    void correct(const Block& block, float peak_norm, const Receiver& receive) {
        if (peak_norm == 0) return;
        Positions uncertain = Positions((std::uint64_t(1) << block.positions) - 1);
        if (peak_norm < INFINITY) {
            uncertain = positions_below(block, (Receiver::kHasRelu ? small_ : bound_) * peak_norm);
            if constexpr (Receiver::kHasRelu) uncertain |= settle_signs(block, peak_norm, uncertain, receive);
        }
        if (uncertain) recompute(block, uncertain);
    }
};

}  // namespace btr::BTR_ISA

// A sweep's weights in the layouts that the products read. They are packed on every call, so never stale.
#pragma once

#include <cmath>

#include "quantise.h"
#include "schedule.h"

namespace btr::BTR_ISA {

class Weights {
    const Scalar* raw_;  // (written channel, read channel, tap)
    Index channels_, taps_;
    bool adjoint_, quantised_;
    int transform_;
    const Schedule& schedule_;
    Buffer by_tap_, by_frequency_, norms_;

   public:
    // The adjoint's matrices are transposed, and its taps are in reverse order.
    Weights(const Scalar* raw, const Sweep& s, bool adjoint, int transform, const Schedule& schedule)
        : raw_(raw),
          channels_(s.channels),
          taps_(Index(s.taps.size())),
          adjoint_(adjoint),
          quantised_(transform && !adjoint && quantises(s)),
          transform_(transform),
          schedule_(schedule),
          by_tap_(vectors() * tap_stride()),
          by_frequency_(vectors() * frequency_stride()),
          norms_(vectors()) {}

    Index vectors() const { return ceil_div(channels_, kLanes); }

    // [written vector][tap, or after those a sum of taps][read channel, packed]
    Index depth() const { return ceil_div(channels_, kPacked); }
    Index tap_stride() const { return (taps_ + Index(schedule_.sums.size())) * depth() + kSkew; }
    Vec* tap(Index v, Index t) const { return by_tap_.get() + v * tap_stride() + t * depth(); }

    // [written vector][pair][read channel][2], with the inverse DFT's 1 / n folded in
    Index frequency_stride() const { return transform_ ? transform_ * channels_ + kSkew : 0; }
    Index pair_stride() const { return quantised_ ? 2 * depth() + 1 : 2 * channels_; }
    bool quantised() const { return quantised_; }
    Vec* frequency(Index v, Index pair) const {
        return by_frequency_.get() + v * frequency_stride() + pair * pair_stride();
    }

    // The 2-norm of each written channel's weights.
    Vec norm(Index v) const { return norms_.get()[v]; }

    // Forward only: (read channel, tap).
    const Scalar* of_channel(Index written) const { return raw_ + written * channels_ * taps_; }

    void pack(Range written) {
        const Dft dft = dft_of_size(transform_);
        Vec signal[kLargestTransform] = {};
        for (Index v = written.begin; v < written.end; ++v) {
            Vec squares{};
            for (Index d = 0; d < depth(); ++d) {
                pack_taps(v, d);
                for (std::size_t i = 0; i < schedule_.sums.size(); ++i) {
                    Vec sums[kPacked] = {};
                    for (Index t : schedule_.sums[i]) {
        BTR_UNROLL for (int k = 0; k < kPacked; ++k) sums[k] += unpack(tap(v, t)[d], k);
                    }
                    tap(v, taps_ + Index(i))[d] = BTR_ISA::pack(sums);
                }
                for (Index c = d * kPacked; c < std::min(channels_, (d + 1) * kPacked); ++c) {
                    const auto weight = [&](Index t) { return unpack(tap(v, t)[d], int(c - d * kPacked)); };
                    Vec channel_squares{};
                    for (Index t = 0; t < taps_; ++t) channel_squares += weight(t) * weight(t);
                    squares += channel_squares;
                    if (!transform_) continue;
                    for (Index t = 0; t < taps_; ++t) signal[t] = weight(t) / float(transform_);
                    dft.forward(signal, frequency(v, 0) + 2 * c, 2 * channels_);
                }
            }
            if constexpr (kCanQuantise) {
                for (int pair = 0; quantised_ && pair < transform_ / 2; ++pair)
                    quantise<Channels::InVectors>(frequency(v, 0) + pair * 2 * channels_, frequency(v, pair), channels_, 2);
            }
            for (int lane = 0; lane < kLanes; ++lane) norms_.get()[v][lane] = std::sqrt(squares[lane]);
        }
    }

   private:
    BTR_INLINE void pack_taps(Index v, Index d) {
        const Index lane_stride = adjoint_ ? taps_ : channels_ * taps_,
                    read_stride = adjoint_ ? channels_ * taps_ : taps_;
        for (Index first = 0; first < taps_; first += kLanes) {
            const int count = lanes_of(first / kLanes, taps_);
            Vec by_tap[kLanes][kPacked];
            for (int k = 0; k < kPacked; ++k) {
                const Index c = d * kPacked + k;
                const Scalar* from = raw_ + v * kLanes * lane_stride + std::min(c, channels_ - 1) * read_stride + first;
                transpose(from, lane_stride, c < channels_ ? lanes_of(v, channels_) : 0, count,
                          reinterpret_cast<float*>(by_tap[0] + k), kPacked * kLanes, kLanes);
            }
            for (Index t = first; t < first + count; ++t)
                tap(v, adjoint_ ? taps_ - 1 - t : t)[d] = BTR_ISA::pack(by_tap[t - first]);
        }
    }

    static constexpr Index kSkew = 5;  // keeps vectors that are read together out of one cache set
};

}  // namespace btr::BTR_ISA

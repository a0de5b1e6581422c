// A sweep's weights in the layouts that the products read. They are packed on every call, so never stale.
#pragma once

#include <cmath>

#include "schedule.h"

namespace btr::BTR_ISA {

class Weights {
    const float* raw_;  // (written channel, read channel, tap)
    Index channels_, taps_;
    bool adjoint_;
    int transform_;
    const Schedule& schedule_;
    Buffer by_tap_, by_frequency_, norms_;

   public:
    // The adjoint's matrices are transposed, and its taps are in reverse order.
    Weights(const float* raw, const Sweep& s, bool adjoint, int transform, const Schedule& schedule)
        : raw_(raw),
          channels_(s.channels),
          taps_(Index(s.taps.size())),
          adjoint_(adjoint),
          transform_(transform),
          schedule_(schedule),
          by_tap_(vectors() * tap_stride()),
          by_frequency_(vectors() * frequency_stride()),
          norms_(vectors()) {}

    Index vectors() const { return ceil_div(channels_, kLanes); }

    // [written vector][tap, or after those a sum of taps][read channel]
    Index tap_stride() const { return (taps_ + Index(schedule_.sums.size())) * channels_ + kSkew; }
    Vec* tap(Index v, Index t) const { return by_tap_.get() + v * tap_stride() + t * channels_; }

    // [written vector][pair][read channel][2], with the inverse DFT's 1 / n folded in
    Index frequency_stride() const { return transform_ ? transform_ * channels_ + kSkew : 0; }
    Vec* frequency(Index v, Index pair) const {
        return by_frequency_.get() + v * frequency_stride() + pair * 2 * channels_;
    }

    // The 2-norm of each written channel's weights.
    Vec norm(Index v) const { return norms_.get()[v]; }

    // Forward only: (read channel, tap).
    const float* of_channel(Index written) const { return raw_ + written * channels_ * taps_; }

    void pack(Range written) {
        const Index lane_stride = adjoint_ ? taps_ : channels_ * taps_,
                    read_stride = adjoint_ ? channels_ * taps_ : taps_;
        const Index tap_step = (adjoint_ ? -channels_ : channels_) * kLanes;
        const Dft dft = dft_of_size(transform_);
        Vec signal[kLargestTransform] = {};
        for (Index v = written.begin; v < written.end; ++v) {
            Vec squares{};
            for (Index c = 0; c < channels_; ++c) {
                const float* from = raw_ + v * kLanes * lane_stride + c * read_stride;
                for (Index t = 0; t < taps_; t += kLanes) {
                    float* to = reinterpret_cast<float*>(tap(v, adjoint_ ? taps_ - 1 - t : t) + c);
                    transpose(from + t, lane_stride, lanes_of(v, channels_), lanes_of(t / kLanes, taps_), to, tap_step,
                              kLanes);
                }
                Vec channel_squares{};
                for (Index t = 0; t < taps_; ++t) channel_squares += tap(v, t)[c] * tap(v, t)[c];
                squares += channel_squares;
                for (std::size_t i = 0; i < schedule_.sums.size(); ++i) {
                    Vec sum{};
                    for (Index t : schedule_.sums[i]) sum += tap(v, t)[c];
                    tap(v, taps_ + Index(i))[c] = sum;
                }
                if (!transform_) continue;
                for (Index t = 0; t < taps_; ++t) signal[t] = tap(v, t)[c] / float(transform_);
                dft.forward(signal, frequency(v, 0) + 2 * c, 2 * channels_);
            }
            for (int lane = 0; lane < kLanes; ++lane) norms_.get()[v][lane] = std::sqrt(squares[lane]);
        }
    }

   private:
    static constexpr Index kSkew = 5;  // keeps vectors that are read together out of one cache set
};

}  // namespace btr::BTR_ISA

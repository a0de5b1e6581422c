// The messages of any kernel, from the products that its schedule lists.
#pragma once

#include "rounding.h"

namespace btr::BTR_ISA {

// The `PeakNorm` of all that a stretch of positions reads. It scans each slice once, as the taps first reach it.
class RecentPeakNorm {
    struct Lags {
        Index newest, oldest;
    };

    const Convolution& conv_;
    std::vector<Lags> lags_;  // for the output and for the input, where they are read
    Index reach_ = 0, depth_ = 1;
    std::vector<float> history_;  // [the stretch's first tile][step % depth]

   public:
    RecentPeakNorm(const Convolution& conv, Index tiles) : conv_(conv) {
        for (bool causal : {true, false}) {
            std::optional<Lags> lags;
            for (const Term& term : conv.direct_terms) {
                const auto [lag, shift] = term.reads[0].tap;
                if ((lag >= 1) != causal) continue;
                lags = lags ? Lags{std::min(lags->newest, lag), std::max(lags->oldest, lag)} : Lags{lag, lag};
                reach_ = std::max(reach_, std::abs(shift));
                depth_ = std::max(depth_, lags->oldest - lags->newest + 1);
            }
            if (lags) lags_.push_back(*lags);
        }
        history_.resize(tiles * depth_);
    }

    // Call it for the same stretches at every step.
    float advance(Segment stretch, Index tile, Index step) {
        PeakNorm peak_norm(conv_.sweep.channels);
        for (const auto [newest, oldest] : lags_) {
            for (Index lag = newest; lag <= (step ? newest : oldest); ++lag) {
                for_each_piece({-reach_, stretch.count + reach_}, kLargestTransform, [&](Range shifts) {
                    const Tap first{lag, shifts.begin};
                    peak_norm.add(Window(conv_.sources.of(first), stretch.first, first, int(shifts.size())));
                });
            }
        }
        float* recent = history_.data() + tile * depth_;
        recent[step % depth_] = peak_norm.value();
        return *std::max_element(recent, recent + depth_);
    }
};

class DirectMessages {
    const Convolution& conv_;
    Range written_;
    Index period_, shared_stride_, pending_stride_;
    Multiplier multiplier_;
    Buffer shared_;   // [vector][row]: one group's sum
    Buffer pending_;  // [step % period][vector][tile]: the messages so far, of this slice and the next few
    std::vector<Segment> segments_, extended_;
    RecentPeakNorm peak_norm_;
    RoundingCheck check_;

    Vec* pending(const Pass& pass, Index delay) const {
        return pending_.get() + (pass.step + delay) % period_ * written_.size() * pending_stride_ +
               (period_ > 1) * pass.offset;
    }

    void share_out(const Group& group, const Pass& pass, Index segments) {
        for (Index i = 0; i < segments; ++i) extended_[i] = with_halo(segments_[i], group);
        multiplier_.apply(group.terms, extended_.data(), segments,
                          {shared_.get(), shared_stride_, written_, conv_.sweep.channels}, false);
        for (Index v = 0; v < written_.size(); ++v) {
            for (Index delay : group.delays) {
                Vec* __restrict to = pending(pass, delay) + v * pending_stride_;
                const Vec* __restrict from =
                    shared_.get() + v * shared_stride_ + (group.slope > 0 ? group.reach() - delay : delay);
                for (Index i = 0; i < segments; ++i, from += group.reach()) {
                    for (Index left = segments_[i].count; left > 0; --left) *to++ += *from++;
                }
            }
        }
    }

    template <class Receiver>
    void deliver(Segment stretch, const Pass& pass, Index row, const Receiver& receive) {
        const float peak_norm = period_ > 1 ? peak_norm_.advance(stretch, pass.offset + row, pass.step) : 0;
        for_each_piece(written_, Block::kMostVectors, [&](Range vectors) {
            Vec* messages = pending(pass, 0) + (vectors.begin - written_.begin) * pending_stride_ + row;
            const Block block{stretch.first, stretch.count, vectors, messages, pending_stride_};
            if (period_ > 1) check_.correct(block, peak_norm, receive);
            for (Index v = vectors.begin; v < vectors.end; ++v) receive(stretch.first, stretch.count, v, block.of(v));
        });
    }

   public:
    // The thread owns `tiles` pixels of each slice, and sends to at most `capacity` at a time.
    DirectMessages(const Convolution& conv, Plan plan, Index tiles, Index capacity, Range written)
        : conv_(conv),
          written_(written),
          period_(plan.period),
          shared_stride_(rows_with_halos(conv.sweep, conv.schedule, capacity) | 1),
          pending_stride_((period_ > 1 ? tiles : capacity) | 1),
          multiplier_(conv, shared_stride_),
          shared_(written.size() * shared_stride_),
          pending_(period_ * written.size() * pending_stride_),
          segments_(capacity),
          extended_(capacity),
          peak_norm_(conv, period_ > 1 ? tiles : 0),
          check_(conv, std::min(conv.sweep.channels, kChannelsPerProduct),
                 kRoundsFactors ? Factors::Rounded : Factors::Floats) {}

    template <class Receiver>
    void send(const Pass& pass, const Receiver& receive) {
        const Index segments = join(pass.pixels, pass.tiles, segments_.data()), phase = pass.step % period_;
        for (Index delay = 0; phase == 0 && delay < period_; ++delay) {
            for (Index v = 0; v < written_.size(); ++v)
                std::fill_n(pending(pass, delay) + v * pending_stride_, pass.tiles, Vec{});
        }
        Vec* messages = pending(pass, 0);
        for (Index i = 0; i < segments; ++i) receive.prefetch(segments_[i].first, segments_[i].count, written_);
        for (const Group& group : conv_.schedule.phases[phase]) {
            if (group.reach()) {
                share_out(group, pass, segments);
            } else {
                multiplier_.apply(group.terms, segments_.data(), segments,
                                  {messages, pending_stride_, written_, conv_.sweep.channels}, true);
            }
        }
        for (Index i = 0, row = 0; i < segments; row += segments_[i++].count) {
            for_each_piece({0, segments_[i].count}, period_ > 1 ? Block::kMostPositions : 16, [&](Range piece) {
                Segment stretch{segments_[i].first, piece.size()};
                stretch.first.position += piece.begin;
                deliver(stretch, pass, row + piece.begin, receive);
            });
        }
    }
};

}  // namespace btr::BTR_ISA

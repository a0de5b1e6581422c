// The messages that places receive, Σ W_t · (what tap t reads), as matrix products on gathered rows.
//
// A sender hands each result to receive(place, count, vector, messages), for `count` consecutive positions. For
// any one place, the vectors arrive in ascending order.
#pragma once

#include "gemm.h"
#include "plan.h"
#include "weights.h"

namespace btr::BTR_ISA {

// What the threads of one sweep share.
struct Convolution {
    const Sweep& sweep;
    const Sources& sources;
    const Weights& weights;
    const Schedule& schedule;
};

// Some of a thread's tiles in one slice, which one pass over the weights serves.
struct Pass {
    const Place* places;
    Index tiles;
    Index offset;  // of the first among the thread's tiles
    Index step;    // how many slices have been updated
};

class Multiplier {
    static constexpr Index kDepthVectors = 256 / kLanes;  // channels per product, so that it stays in cache

    const Convolution& conv_;
    Index stride_;
    Buffer gathered_;

   public:
    Multiplier(const Convolution& conv, Index rows)
        : conv_(conv), stride_(rows | 1), gathered_(std::min(kDepthVectors, conv.weights.vectors()) * stride_) {}

    // Writes the sum of `terms` at each place of the segments to `out`, or adds it.
    void apply(const std::vector<Term>& terms, const Segment* segments, Index count, Panel out, bool accumulate) {
        const Weights& weights = conv_.weights;
        for (const Term& term : terms) {
            for_each_piece({0, weights.vectors()}, kDepthVectors, [&](Range read) {
                const Index first = read.begin * kLanes, depth = std::min(out.channels, read.end * kLanes) - first;
                const Index rows = gather(conv_.sources.of(term.reads[0].tap), term.reads, segments, count,
                                          {gathered_.get(), stride_, read, out.channels});
                const Product product{gathered_.get(),
                                      stride_,
                                      weights.tap(out.vectors.begin, term.matrix) + first,
                                      weights.tap_stride(),
                                      out.to,
                                      out.stride,
                                      depth,
                                      accumulate};
                sum_over_channels<Real>(product, rows, out.vectors.size(), depth);
                accumulate = true;
            });
        }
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

   public:
    // The thread owns `tiles` places of each slice, and sends to at most `capacity` at a time.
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
          extended_(capacity) {}

    template <class Receiver>
    void send(const Pass& pass, const Receiver& receive) {
        const Index segments = join(pass.places, pass.tiles, segments_.data()), phase = pass.step % period_;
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
        for (Index i = 0; i < segments; messages += segments_[i++].count) {
            for_each_piece({0, segments_[i].count}, 16, [&](Range piece) {
                Place place = segments_[i].first;
                place.position += piece.begin;
                for (Index v = 0; v < written_.size(); ++v)
                    receive(place, piece.size(), written_.begin + v, messages + v * pending_stride_ + piece.begin);
            });
        }
    }
};

}  // namespace btr::BTR_ISA

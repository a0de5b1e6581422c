// The messages that pixels receive, Σ W_t · (what tap t reads), as matrix products on gathered rows.
//
// A sender hands each result to receive(pixel, count, vector, messages), for `count` consecutive positions. For
// any one pixel, the vectors arrive in ascending order.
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
    const std::vector<Term>& direct_terms;  // the same sum, with one product for each tap
};

// Some of a thread's tiles in one slice, which one pass over the weights serves.
struct Pass {
    const Pixel* pixels;
    Index tiles;
    Index offset;  // of the first among the thread's tiles
    Index step;    // how many slices have been updated
};

constexpr Index kChannelsPerProduct = 256 * kPacked;  // so that it stays in cache

class Multiplier {
    static constexpr Index kDepthVectors = kChannelsPerProduct / kPacked / kLanes;

    const Convolution& conv_;
    Index stride_;
    Buffer gathered_;

   public:
    Multiplier(const Convolution& conv, Index rows)
        : conv_(conv), stride_(rows | 1), gathered_(std::min(kDepthVectors, conv.weights.vectors()) * stride_) {}

    // Writes the sum of `terms` at each pixel of the segments to `out`, or adds it.
    void apply(const std::vector<Term>& terms, const Segment* segments, Index count, Panel out, bool accumulate) {
        const Weights& weights = conv_.weights;
        for (const Term& term : terms) {
            for_each_piece({0, ceil_div(weights.depth(), kLanes)}, kDepthVectors, [&](Range read) {
                const Index first = read.begin * kLanes, depth = std::min(weights.depth(), read.end * kLanes) - first;
                const Index rows = gather<Over::Channels>(conv_.sources.of(term.reads[0].tap), term.reads, segments,
                                                          count, {gathered_.get(), stride_, read, out.channels});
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

}  // namespace btr::BTR_ISA

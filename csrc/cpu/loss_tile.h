// A tile: some pixels of one image, in every class, as floats that stay in cache while the loss goes over them.
#pragma once

#include "loss_elements.h"

namespace btr::BTR_ISA {

constexpr int kInStep = 4;  // vectors that go through a loop together, to overlap their chains of latency
constexpr Index kStepPixels = kInStep * kLanes;

#define BTR_IN_STEP(j) BTR_UNROLL for (int j = 0; j < kInStep; ++j)
#define BTR_INLINED __attribute__((always_inline))  // for lambdas

// Where the next tile lies in a tensor. It is asked for a little at a time, so that memory works alongside.
struct Prefetcher {
    const char* first;
    Index plane_bytes, step_bytes;

    Prefetcher() : first(nullptr), plane_bytes(0), step_bytes(0), lines_(0) {}
    Prefetcher(const Planes& tensor, Run next) : first(address_of(tensor, next)) {
        const Index size = size_of(tensor.type);
        const bool interleaved = tensor.class_stride == 1 && tensor.column_stride > 1;
        plane_bytes = size * (interleaved ? kStepPixels : tensor.class_stride);
        step_bytes = size * kStepPixels * tensor.column_stride;
        lines_ = int(ceil_div(size * kStepPixels, 64));
    }

    BTR_INLINE void fetch(Index plane, Index vector) const {
        const char* const line = first + plane * plane_bytes + vector / kInStep * step_bytes;
        for (int i = 0; i < lines_; ++i) prefetch<1>(line + 64 * i);
    }

   private:
    int lines_;
};

struct Tile {
    Index classes, vectors;  // a multiple of kInStep; the lanes past the run's end are ignored
    Floats logits, labels;
    Floats odds;  // scratch for a softmax
    Prefetcher next_logits, next_labels;
};

// Fills `vectors` of each label plane. The lanes past the run's end are ignored.
inline void read_label_planes(const Problem& problem, Run run, Floats labels, Index vectors) {
    for (Index k = 0; k < problem.target.classes; ++k) {
        read_labels(problem, run, k, labels.at(k));
        std::fill(labels.at(k) + run.count, labels.at(k, vectors), kIgnored);
    }
}

// One thread's buffers for a tile of `capacity` pixels.
class TileBuffers {
    const Problem& problem_;
    const bool dense_softmax_;  // with a label plane for each class, it needs the logits beside their odds
    Scratch separate_odds_;

    // One ignored label masks its whole pixel.
    void spread_ignored(Index vectors) const {
        for (Index i = 0; i < vectors; ++i) {
            Ints ignored{};
            for (Index k = 0; k < problem_.target.classes; ++k) ignored |= load(labels.at(k, i)) == kIgnored;
            for (Index k = 0; k < problem_.target.classes; ++k) {
                store(labels.at(k, i), ignored ? splat(kIgnored) : load(labels.at(k, i)));
            }
        }
    }

   public:
    const Index capacity;
    Scratch values;  // for logits that are not read in place, and for their gradient
    Scratch labels;
    Stager stager;

    TileBuffers(const Problem& problem, Index capacity)
        : problem_(problem),
          dense_softmax_(problem.options.activation == loss::Activation::softmax && !problem.class_map()),
          separate_odds_(dense_softmax_ ? problem.input.classes : 0, capacity),
          capacity(capacity),
          values(problem.input.classes, capacity),
          labels(problem.target.classes, capacity),
          stager(problem.input.classes) {}

    // Once `labels` is filled.
    Tile tile(Index vectors, Floats logits, Prefetcher next_logits = {}, Prefetcher next_labels = {}) const {
        if (dense_softmax_ && problem_.options.ignores) spread_ignored(vectors);
        return {problem_.input.classes,
                vectors,
                logits,
                labels,
                dense_softmax_ ? separate_odds_ : values,
                next_logits,
                next_labels};
    }
};

}  // namespace btr::BTR_ISA

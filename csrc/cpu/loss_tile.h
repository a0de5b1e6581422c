// A tile: some pixels of one row, in every class, as floats that stay in cache while the loss goes over them.
#pragma once

#include "loss_elements.h"

namespace btr::BTR_ISA {

constexpr int kInStep = 4;  // vectors that go through a loop together, to overlap their chains of latency
constexpr Index kStepPixels = kInStep * kLanes;

#define BTR_IN_STEP(j) BTR_UNROLL for (int j = 0; j < kInStep; ++j)
#define BTR_INLINED __attribute__((always_inline))  // for lambdas

// Where the next tile lies in a tensor. It is asked for a little at a time, so that memory works alongside.
struct Upcoming {
    const char* first;
    Index plane_bytes, step_bytes;

    Upcoming(const Planes& tensor, Run next) : first(address_of(tensor, next)) {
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
    void cancel() { lines_ = 0; }

   private:
    int lines_;
};

struct Tile {
    Index classes, vectors;  // a multiple of kInStep; the lanes past the run's end are ignored
    Floats logits, labels;
    Floats odds;  // scratch for a softmax
    Upcoming next_logits, next_labels;
};

// One thread's room for a tile.
class TileBuffers {
    const Problem& problem_;
    Scratch labels_, separate_odds_;

    // With a label plane for each class, a softmax needs the logits beside their odds.
    bool dense_softmax() const {
        return problem_.options.activation == loss::Activation::softmax && !problem_.class_map();
    }

    // One ignored label masks its whole pixel.
    void spread_ignored(Index vectors) const {
        for (Index i = 0; i < vectors; ++i) {
            Ints ignored{};
            for (Index k = 0; k < problem_.target.classes; ++k) ignored |= load(labels_.at(k, i)) == kIgnored;
            for (Index k = 0; k < problem_.target.classes; ++k) {
                store(labels_.at(k, i), ignored ? splat(kIgnored) : load(labels_.at(k, i)));
            }
        }
    }

   public:
    const Index capacity;
    Scratch values;  // for logits that are not read in place, and for their gradient
    Stager stager;

    static Index capacity_for(const Problem& problem) {
        const Index floats = problem.options.upsample ? 1024 : 2048;
        return std::clamp<Index>(floats / problem.input.classes / kStepPixels, 1, 512 / kStepPixels) * kStepPixels;
    }

    explicit TileBuffers(const Problem& problem)
        : problem_(problem),
          labels_(problem.target.classes, capacity_for(problem)),
          separate_odds_(dense_softmax() ? problem.input.classes : 0, capacity_for(problem)),
          capacity(capacity_for(problem)),
          values(problem.input.classes, capacity),
          stager(problem.input.classes) {}

    // Reads the run's labels.
    Tile tile(Run run, Floats logits, Run next) const {
        const Index vectors = ceil_div(run.count, kStepPixels) * kInStep;
        for (Index k = 0; k < problem_.target.classes; ++k) {
            read_labels(problem_, run, k, labels_.at(k));
            std::fill(labels_.at(k) + run.count, labels_.at(k, vectors), kIgnored);
        }
        if (dense_softmax() && problem_.options.ignores) spread_ignored(vectors);
        Tile tile{problem_.input.classes,
                  vectors,
                  logits,
                  labels_,
                  dense_softmax() ? separate_odds_ : values,
                  {problem_.input, problem_.options.upsample ? Run{} : next},
                  {problem_.target, next}};
        if (problem_.options.upsample) tile.next_logits.cancel();
        return tile;
    }
};

}  // namespace btr::BTR_ISA

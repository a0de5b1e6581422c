// The way through a batch at the logits' own size, tile by tile. loss_upsampling.h has the other walk.
//
// A walk has `units` of work for threads to share. `visit(units, body)` calls body(image, tile) on their tiles, and
// `differentiate(units, gradient, body)` has body(image, tile, out) fill `out`, which it takes to those units'
// gradient.
#pragma once

#include "loss_tile.h"
#include "runtime.h"

namespace btr::BTR_ISA {

// A unit is a tile.
class PlainWalk {
    const Problem& problem_;
    TileBuffers buffers_;
    Index tiles_per_image_;

    static Index capacity_for(const Problem& problem) {
        return std::clamp<Index>(2048 / problem.input.classes / kStepPixels, 1, 512 / kStepPixels) * kStepPixels;
    }
    Run run_of(Index unit) const {
        const Index column = unit % tiles_per_image_ * buffers_.capacity;
        return {unit / tiles_per_image_, 0, column, std::min(buffers_.capacity, problem_.input.columns - column)};
    }
    static bool usable_in_place(const Planes& tensor, Run run) {
        return tensor.type == Element::float32 && tensor.column_stride == 1 && run.count % kStepPixels == 0;
    }
    Floats view(const Planes& tensor, Run run) const {
        if (!usable_in_place(tensor, run)) return buffers_.values;
        return {reinterpret_cast<float*>(address_of(tensor, run)), tensor.class_stride};
    }
    Tile read(Run run) const {
        if (!usable_in_place(problem_.input, run)) buffers_.stager.move<false>(problem_.input, run, buffers_.values);
        const Index vectors = ceil_div(run.count, kStepPixels) * kInStep;
        read_label_planes(problem_, run, buffers_.labels, vectors);
        const Run next{run.image, 0, run.column + run.count, 0};
        return buffers_.tile(vectors, view(problem_.input, run), {problem_.input, next}, {problem_.target, next});
    }

   public:
    static Index units(const Problem& problem) {
        return problem.input.images * ceil_div(problem.input.columns, capacity_for(problem));
    }

    PlainWalk(const Problem& problem, bool /* backward */)
        : problem_(problem),
          buffers_(problem, capacity_for(problem)),
          tiles_per_image_(units(problem) / problem.input.images) {}

    template <class Body>
    void visit(Range units, Body body) {
        for (Index unit = units.begin; unit < units.end; ++unit) {
            const Run run = run_of(unit);
            body(run.image, read(run));
        }
    }

    // It starts where `visit` ended, with the stretches that the cache still holds.
    template <class Body>
    void differentiate(Range units, const Planes& gradient, Body body) {
        constexpr Index kStretch = 256;
        for (Index end = units.end; end > units.begin; end -= kStretch) {
            for (Index unit = std::max(end - kStretch, units.begin); unit < end; ++unit) {
                const Run run = run_of(unit);
                body(run.image, read(run), view(gradient, run));
                if (!usable_in_place(gradient, run)) buffers_.stager.move<true>(gradient, run, buffers_.values);
            }
        }
    }
};

}  // namespace btr::BTR_ISA

// The two ways through a batch, tile by tile: at the logits' own size, or upsampling them on the way.
//
// A walk has `units` of work for threads to share. `visit(units, body)` calls body(image, tile) on their tiles, and
// `differentiate(units, gradient, body)` has body(image, tile, out) fill `out`, which it takes to those units'
// gradient.
#pragma once

#include <vector>

#include "loss_math.h"
#include "loss_tile.h"
#include "runtime.h"

namespace btr::BTR_ISA {

// A unit is a tile.
class PlainWalk {
    const Problem& problem_;
    TileBuffers buffers_;
    Index tiles_per_image_;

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
        return buffers_.tile(run, view(problem_.input, run), {run.image, 0, run.column + run.count, 0});
    }

   public:
    static Index units(const Problem& problem) {
        return problem.input.images * ceil_div(problem.input.columns, TileBuffers::capacity_for(problem));
    }

    PlainWalk(const Problem& problem, bool /* backward */)
        : problem_(problem), buffers_(problem), tiles_per_image_(units(problem) / problem.input.images) {}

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

// How one vector of output columns reads a source row. They lie in at most kLanes cells, from `first_cell` on.
struct ColumnVector {
    Index first_cell, longest_cell;
    Ints cell;  // of each output, counted from `first_cell`
    Vec fraction;
    Ints first_lane, lanes;  // of each cell's outputs

    ColumnVector(const loss::Axis& axis, Index first)
        : first_cell(axis.cell_of(std::min(first, axis.outputs - 1))),
          longest_cell(0),
          cell{},
          fraction{},
          first_lane{},
          lanes{} {
        for (int lane = 0; lane < kLanes && first + lane < axis.outputs; ++lane) {
            const Index own = axis.cell_of(first + lane), offset = own - first_cell;
            cell[lane] = std::int32_t(offset);
            fraction[lane] = axis.fraction(first + lane, own);
            if (lanes[offset]++ == 0) first_lane[offset] = lane;
            longest_cell = std::max<Index>(longest_cell, lanes[offset]);
        }
    }

    BTR_INLINE Vec interpolate(const float* row) const {
        return permute(load(row + first_cell), cell) * (1 - fraction) +
               permute(load(row + first_cell + 1), cell) * fraction;
    }

    // The adjoint: adds the outputs' gradient to the row's.
    BTR_INLINE void fold(Vec gradient, float* row) const {
        const Vec to_far = gradient * fraction, to_near = gradient - to_far;
        Vec near{}, far{};
        for (int i = 0; i < longest_cell; ++i) {
            near = lanes > i ? near + permute(to_near, first_lane + i) : near;
            far = lanes > i ? far + permute(to_far, first_lane + i) : far;
        }
        const Vec shifted = lane_indices() > 0 ? permute(far, lane_indices() - 1) : Vec{};
        store(row + first_cell, load(row + first_cell) + (near + shifted));
        if (longest_cell == 1) row[first_cell + kLanes] += far[kLanes - 1];
    }
};

// A unit is a source row, with the output rows between it and the next. Those two rows are interpolated along a strip
// of columns, and each output row of the strip is a blend of them. Nothing of the labels' size is ever held.
class UpsamplingWalk {
    struct Pair {
        Scratch near, far;
        Pair(Index planes, Index length) : near(planes, length), far(planes, length) {}
    };

    const Problem& problem_;
    const loss::Axis rows_;
    const Index classes_;
    std::vector<ColumnVector> columns_;
    TileBuffers buffers_;
    Pair source_, strip_;
    Pair source_gradient_, strip_gradient_;  // empty in the forward pass
    Index staged_ = -1;                      // the unit whose row is in `source_.far`

    Run source_row(Index unit) const { return {unit / rows_.sources, unit % rows_.sources, 0, problem_.input.columns}; }

    void stage(Index unit) {
        const Index next = unit - unit % rows_.sources + rows_.far_side(unit % rows_.sources);
        std::swap(source_.near, source_.far);
        if (staged_ != unit) buffers_.stager.move<false>(problem_.input, source_row(unit), source_.near);
        buffers_.stager.move<false>(problem_.input, source_row(staged_ = next), source_.far);
    }

    // Calls body(k, vector), for the vectors of one class together.
    template <class Body>
    BTR_INLINE void for_each_vector(Index vectors, Body body) const {
        for (Index i = 0; i < vectors; i += kInStep) {
            for (Index k = 0, end = classes_; k < end; ++k) BTR_IN_STEP(j) body(k, i + j);
        }
    }

    // Calls body(image, tile, fraction) on each output row of each strip, and finish(columns, vectors) after a strip.
    template <class Body, class Finish>
    void walk(Index unit, Body body, Finish finish) {
        stage(unit);
        const Index image = unit / rows_.sources, cell = unit % rows_.sources, width = problem_.target.columns;
        const Range rows{rows_.first_output(cell), rows_.first_output(cell + 1)};
        const Floats source_near = source_.near, source_far = source_.far, near = strip_.near, far = strip_.far,
                     logits = buffers_.values;
        for (Index column = 0; column < width; column += buffers_.capacity) {
            const Index count = std::min(buffers_.capacity, width - column),
                        vectors = ceil_div(count, kStepPixels) * kInStep;
            const ColumnVector* const strip = &columns_[column / kLanes];
            for (Index i = 0; i < vectors; ++i) {
                const ColumnVector columns = strip[i];
                for (Index k = 0, end = classes_; k < end; ++k) {
                    store(near.at(k, i), columns.interpolate(source_near.at(k)));
                    store(far.at(k, i), columns.interpolate(source_far.at(k)));
                }
            }
            for (Index row = rows.begin; row < rows.end; ++row) {
                const float fraction = rows_.fraction(row, cell);
                for_each_vector(vectors, [=](Index k, Index i) BTR_INLINED {
                    store(logits.at(k, i), load(near.at(k, i)) * (1 - fraction) + load(far.at(k, i)) * fraction);
                });
                const Run next =
                    column + count < width ? Run{image, row, column + count, 0} : Run{image, row + rows.size(), 0, 0};
                body(image, buffers_.tile({image, row, column, count}, logits, next), fraction);
            }
            finish(strip, vectors);
        }
    }

   public:
    static Index units(const Problem& problem) { return problem.input.images * problem.input.rows; }

    UpsamplingWalk(const Problem& problem, bool backward)
        : problem_(problem),
          rows_(problem.vertical()),
          classes_(problem.input.classes),
          buffers_(problem),
          source_(classes_, problem.input.columns + kLanes),
          strip_(classes_, buffers_.capacity),
          source_gradient_(backward * classes_, problem.input.columns + kLanes),
          strip_gradient_(backward * classes_, buffers_.capacity) {
        for (Index first = 0; first < ceil_div(problem.target.columns, kStepPixels) * kStepPixels; first += kLanes) {
            columns_.emplace_back(problem.horizontal(), first);
        }
    }

    template <class Body>
    void visit(Range units, Body body) {
        for (Index unit = units.begin; unit < units.end; ++unit) {
            walk(
                unit, [&](Index image, const Tile& tile, float) { body(image, tile); },
                [](const ColumnVector*, Index) {});
        }
    }

    // A source row also gets gradient from the unit before it. A thread goes over that unit again for its first row, so
    // no two threads write one row, and the result does not depend on their number.
    template <class Body>
    void differentiate(Range units, const Planes& gradient, Body body) {
        const Floats out = buffers_.values, near = strip_gradient_.near, far = strip_gradient_.far;
        const auto fold_rows = [&](Index image, const Tile& tile, float fraction) {
            body(image, tile, out);
            for_each_vector(tile.vectors, [=](Index k, Index i) BTR_INLINED {
                const Vec value = load(out.at(k, i));
                store(near.at(k, i), load(near.at(k, i)) + value * (1 - fraction));
                store(far.at(k, i), load(far.at(k, i)) + value * fraction);
            });
        };
        const auto fold_columns = [&](const ColumnVector* strip, Index vectors) {
            const Floats source_near = source_gradient_.near, source_far = source_gradient_.far;
            for (Index i = 0; i < vectors; ++i) {
                const ColumnVector columns = strip[i];
                for (Index k = 0, end = classes_; k < end; ++k) {
                    columns.fold(load(near.at(k, i)), source_near.at(k));
                    columns.fold(load(far.at(k, i)), source_far.at(k));
                    store(near.at(k, i), Vec{});
                    store(far.at(k, i), Vec{});
                }
            }
        };
        const auto clear = [&](const Floats& row) { std::fill_n(row.data, classes_ * row.stride, 0.f); };
        for (Index unit = units.begin - (units.begin % rows_.sources > 0); unit < units.end; ++unit) {
            std::swap(source_gradient_.near, source_gradient_.far);
            if (unit % rows_.sources == 0) clear(source_gradient_.near);
            clear(source_gradient_.far);
            walk(unit, fold_rows, fold_columns);
            if (unit >= units.begin) buffers_.stager.move<true>(gradient, source_row(unit), source_gradient_.near);
        }
    }
};

}  // namespace btr::BTR_ISA

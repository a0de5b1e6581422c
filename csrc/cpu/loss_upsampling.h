// The walk that upsamples the logits into each tile, and folds the tile's gradient back onto the source. loss_walk.h
// says what a walk does. Nothing of the labels' size is ever held.
#pragma once

#include <vector>

#include "loss_math.h"
#include "loss_tile.h"
#include "runtime.h"

namespace btr::BTR_ISA {

// How one vector of output columns reads a source row. They lie in at most kLanes cells, from `first_cell` on.
struct ColumnVector {
    Index first_cell, longest_cell;
    Ints cell;  // of each output, counted from `first_cell`
    Vec fraction;
    Ints first_lane, lanes;  // of each cell's outputs

    ColumnVector(const loss::Axis& axis, Index first)
        : first_cell(axis.cell_of(first)), longest_cell(0), cell{}, fraction{}, first_lane{}, lanes{} {
        Index own = first_cell;
        for (int lane = 0; lane < kLanes && first + lane < axis.outputs; ++lane) {
            own += axis.position(first + lane) >= (own + 1) * axis.unit;
            const Index offset = own - first_cell;
            cell[lane] = std::int32_t(offset);
            fraction[lane] = axis.fraction(first + lane, own);
            if (lanes[offset]++ == 0) first_lane[offset] = lane;
            longest_cell = std::max<Index>(longest_cell, lanes[offset]);
        }
    }

    // `row(j)` gives the source's vector from column j.
    template <class Row>
    BTR_INLINE Vec interpolate(Row row) const {
        return permute(row(first_cell), cell) * (1 - fraction) + permute(row(first_cell + 1), cell) * fraction;
    }

    // The adjoint: the gradient of the kLanes + 1 sources from `first_cell` on.
    struct Folded {
        Vec first;
        float last;
    };
    BTR_INLINE Folded fold(Vec gradient) const {
        const Vec to_far = gradient * fraction, to_near = gradient - to_far;
        Vec near{}, far{};
        for (int i = 0; i < longest_cell; ++i) {
            near = lanes > i ? near + permute(to_near, first_lane + i) : near;
            far = lanes > i ? far + permute(to_far, first_lane + i) : far;
        }
        const Vec rotated = permute(far, lane_indices() - 1);
        return {lane_indices() > 0 ? near + rotated : near, rotated[0]};
    }
    BTR_INLINE void add(const Folded& folded, float weight, float* row) const {
        store(row + first_cell, load(row + first_cell) + weight * folded.first);
        if (longest_cell == 1) row[first_cell + kLanes] += weight * folded.last;
    }
};

// A unit is a source row, with the output rows between it and the next. A tile is packed with their patches, so that a
// narrow image wastes few lanes.
class UpsamplingWalk {
    static constexpr Index kPatchRows = 8, kBlockColumns = 512, kTileVectors = 32;

    // One vector of columns in a few rows, which share its interpolation along both source rows.
    struct Patch {
        const ColumnVector* columns;
        Index first, rows;  // its vectors in the tile
    };

    struct RowPair {
        Scratch near, far;
        RowPair(Index classes, Index columns) : near(classes, columns + kLanes), far(classes, columns + kLanes) {}
    };

    const Problem& problem_;
    const loss::Axis rows_;
    const Index classes_;
    std::vector<ColumnVector> columns_;
    TileBuffers buffers_;
    RowPair source_, gradient_;  // the latter is empty in the forward pass
    Scratch block_labels_;       // [row][plane]
    Index staged_ = -1;          // the unit whose row is in `source_.far`

    Patch patches_[kTileVectors];
    float fractions_[kTileVectors];  // the weight of the far row, for each vector of the tile
    Index patch_count_ = 0, vectors_ = 0;

    Run source_row(Index unit) const { return {unit / rows_.sources, unit % rows_.sources, 0, problem_.input.columns}; }

    // On the walk's own thread, whose cache then holds what it writes.
    void prepare() {
        const loss::Axis axis = problem_.horizontal();
        for (Index first = 0; first < axis.outputs; first += kLanes) columns_.emplace_back(axis, first);
        // The last cell reads one column past the row's end, with a weight of zero.
        for (Index k = 0; k < classes_; ++k) source_.near.at(k)[axis.sources] = source_.far.at(k)[axis.sources] = 0;
    }

    void stage(Index unit) {
        const Index next = unit - unit % rows_.sources + rows_.far_side(unit % rows_.sources);
        std::swap(source_.near, source_.far);
        if (staged_ != unit) buffers_.stager.move<false>(problem_.input, source_row(unit), source_.near);
        buffers_.stager.move<false>(problem_.input, source_row(staged_ = next), source_.far);
    }

    // A row of a tensor that will soon be read or written. Its runs are too short for the processor's own prefetching.
    struct RowAhead {
        const char* first;
        Index plane_bytes, row_bytes, column_bytes;

        RowAhead(const Planes& tensor, Run row)
            : first(address_of(tensor, row)),
              plane_bytes(tensor.class_stride * size_of(tensor.type)),
              row_bytes(tensor.row_stride * size_of(tensor.type)),
              column_bytes(tensor.column_stride * size_of(tensor.type)) {}
        BTR_INLINE void fetch(Index k, Index column, Index row = 0) const {
            prefetch<2>(first + k * plane_bytes + row * row_bytes + column * column_bytes);
        }
    };

    void interpolate(const Patch patch, const RowAhead ahead) const {
        const ColumnVector columns = *patch.columns;
        const Floats near = source_.near, far = source_.far, logits = buffers_.values;
        const float* const fractions = fractions_ + patch.first;
        const auto blend = [](Vec upper, Vec lower, float fraction) {
            return upper * (1 - fraction) + lower * fraction;
        };
        for (Index k = 0, end = classes_; k < end; ++k) {
            ahead.fetch(k, columns.first_cell);
            const auto upper = [&](Index j) { return load(near.at(k) + j); };
            const auto lower = [&](Index j) { return load(far.at(k) + j); };
            if (patch.rows == 1) {
                store(logits.at(k, patch.first),
                      columns.interpolate([&](Index j) { return blend(upper(j), lower(j), *fractions); }));
            } else {
                const Vec above = columns.interpolate(upper), below = columns.interpolate(lower);
                for (Index i = 0; i < patch.rows; ++i)
                    store(logits.at(k, patch.first + i), blend(above, below, fractions[i]));
            }
        }
    }

    void fold(const Patch patch, const RowAhead ahead) const {
        const ColumnVector columns = *patch.columns;
        const Floats near = gradient_.near, far = gradient_.far, values = buffers_.values;
        const float* const fractions = fractions_ + patch.first;
        for (Index k = 0, end = classes_; k < end; ++k) {
            ahead.fetch(k, columns.first_cell);
            if (patch.rows == 1) {
                const ColumnVector::Folded folded = columns.fold(load(values.at(k, patch.first)));
                columns.add(folded, 1 - *fractions, near.at(k));
                columns.add(folded, *fractions, far.at(k));
            } else {
                Vec above{}, below{};
                for (Index i = 0; i < patch.rows; ++i) {
                    const Vec value = load(values.at(k, patch.first + i));
                    above += value * (1 - fractions[i]);
                    below += value * fractions[i];
                }
                columns.add(columns.fold(above), 1, near.at(k));
                columns.add(columns.fold(below), 1, far.at(k));
            }
        }
    }

    template <class Body>
    void flush(Body body) {
        const Index vectors = ceil_div(vectors_, kInStep) * kInStep;
        for (Index k = 0; k < problem_.target.classes; ++k) {
            std::fill(buffers_.labels.at(k, vectors_), buffers_.labels.at(k, vectors), kIgnored);
        }
        if (vectors > 0) body(buffers_.tile(vectors, buffers_.values));
        patch_count_ = vectors_ = 0;
    }

    // Packs some rows and columns of the cell below source row `cell` into tiles, and calls body(tile) on each full
    // one.
    template <class Body>
    void pack(Index image, Index cell, Range rows, Range columns, Body body) {
        const Index planes = problem_.target.classes, vectors = ceil_div(columns.size(), kLanes);
        const Index most_vectors = buffers_.capacity / kLanes;
        const RowAhead ahead(problem_.input, {image, cell + 2, 0, 0});
        const bool last_block = columns.end == problem_.target.columns;
        const RowAhead labels_ahead(problem_.target,
                                    last_block ? Run{image, rows.end, 0, 0} : Run{image, rows.begin, columns.end, 0});
        float fractions[kPatchRows];
        for (Index row = 0; row < rows.size(); ++row) {
            fractions[row] = rows_.fraction(rows.begin + row, cell);
            const Run run{image, rows.begin + row, columns.begin, columns.size()};
            read_label_planes(problem_, run, {block_labels_.at(row * planes), block_labels_.stride}, vectors);
        }
        for (Index vector = 0; vector < vectors; ++vector) {
            for (Index row = 0; row < rows.size();) {
                const Patch patch{&columns_[columns.begin / kLanes + vector], vectors_,
                                  std::min(rows.size() - row, most_vectors - vectors_)};
                for (Index i = 0; i < patch.rows; ++i, ++row) {
                    fractions_[patch.first + i] = fractions[row];
                    for (Index k = 0; k < planes; ++k) {
                        labels_ahead.fetch(k, vector * kLanes, row);
                        labels_ahead.fetch(k, vector * kLanes + kLanes / 2, row);
                        store(buffers_.labels.at(k, patch.first + i), load(block_labels_.at(row * planes + k, vector)));
                    }
                }
                interpolate(patches_[patch_count_++] = patch, ahead);
                if ((vectors_ += patch.rows) == most_vectors) flush(body);
            }
        }
    }

    template <class Body>
    void walk(Index unit, Body body) {
        if (columns_.empty()) prepare();
        stage(unit);
        const Index image = unit / rows_.sources, cell = unit % rows_.sources, width = problem_.target.columns;
        for_each_piece({rows_.first_output(cell), rows_.first_output(cell + 1)}, kPatchRows, [&](Range rows) {
            for (Index column = 0; column < width; column += kBlockColumns) {
                pack(image, cell, rows, {column, std::min(column + kBlockColumns, width)}, body);
            }
        });
        flush(body);
    }

   public:
    static Index units(const Problem& problem) { return problem.input.images * problem.input.rows; }

    UpsamplingWalk(const Problem& problem, bool backward)
        : problem_(problem),
          rows_(problem.vertical()),
          classes_(problem.input.classes),
          buffers_(problem, kLanes * (classes_ <= 8 ? kTileVectors : kPatchRows)),
          source_(classes_, problem.input.columns),
          gradient_(backward * classes_, problem.input.columns),
          block_labels_(kPatchRows * problem.target.classes, std::min(kBlockColumns, problem.target.columns)) {
        columns_.reserve(ceil_div(problem.target.columns, kLanes));
    }

    template <class Body>
    void visit(Range units, Body body) {
        for (Index unit = units.begin; unit < units.end; ++unit) {
            walk(unit, [&](const Tile& tile) { body(unit / rows_.sources, tile); });
        }
    }

    // A source row also gets gradient from the unit before it. A thread goes over that unit again for its first row, so
    // no two threads write one row, and the result does not depend on their number.
    template <class Body>
    void differentiate(Range units, const Planes& gradient, Body body) {
        const auto clear = [&](const Floats& row) { std::fill_n(row.data, classes_ * row.stride, 0.f); };
        for (Index unit = units.begin - (units.begin % rows_.sources > 0); unit < units.end; ++unit) {
            const Run row = source_row(unit);
            std::swap(gradient_.near, gradient_.far);
            if (row.row == 0) clear(gradient_.near);
            clear(gradient_.far);
            walk(unit, [&](const Tile& tile) {
                body(row.image, tile, buffers_.values);
                for (Index i = 0; i < patch_count_; ++i) fold(patches_[i], {gradient, row});
            });
            if (unit >= units.begin) buffers_.stager.move<true>(gradient, row, gradient_.near);
        }
    }
};

}  // namespace btr::BTR_ISA

// Between contiguous and channels-last maps, several times faster than a strided copy.
#pragma once

#include "runtime.h"

namespace btr::BTR_ISA {

// (batch, rows, columns) to (batch, columns, rows).
inline void transpose_batch(const Scalar* from, Scalar* to, Index batch, Index rows, Index columns, int threads) {
    constexpr Index kTile = 64, kElementsPerThread = 1 << 15;
    const Index elements = batch * rows * columns, down = ceil_div(rows, kTile), across = ceil_div(columns, kTile);
    prefer_huge_pages(to, elements * Index(sizeof(Scalar)));
    in_parallel(threads, ceil_div(elements, kElementsPerThread), [&](Team team) {
        const Range tiles = team.share_of(batch * down * across);
        for (Index tile = tiles.begin; tile < tiles.end; ++tile) {
            const Index image = tile / (down * across) * rows * columns, within = tile % (down * across);
            // The short axis runs fastest, so that one side is a single stream.
            const Index top = (rows < columns ? within % down : within / across) * kTile;
            const Index left = (rows < columns ? within / down : within % across) * kTile;
            for (Index c = left; c < std::min(left + kTile, columns); c += kLanes) {
                for (Index r = top; r < std::min(top + kTile, rows); r += kLanes) {
                    const int height = lanes_of(r / kLanes, rows), width = lanes_of(c / kLanes, columns);
                    transpose(from + image + r * columns + c, columns, height, width, to + image + c * rows + r, rows,
                              height);
                }
            }
        }
    });
}

}  // namespace btr::BTR_ISA

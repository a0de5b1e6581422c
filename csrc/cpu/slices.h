// Maps seen as slices in the order of travel, and the tiles that the kernels cut them into.
#pragma once

#include "dft.h"
#include "runtime.h"

namespace btr::BTR_ISA {

constexpr int kMaskBits = 8 * sizeof(MaskWord), kVectorsPerWord = kMaskBits / kLanes;

struct Place {
    Index image, slice, position;
};

template <class T>
class Slices {
    T* first_;
    Index image_stride_, slice_stride_, position_stride_;

   public:
    // `depth` is the number of elements at each place.
    Slices(T* data, const Sweep& s, Index depth)
        : first_(data),
          image_stride_(s.height * s.width * depth),
          slice_stride_(s.vertical ? s.width * depth : depth),
          position_stride_(s.vertical ? depth : s.width * depth) {
        if (s.reverse) {
            first_ += (s.slices() - 1) * slice_stride_;
            slice_stride_ = -slice_stride_;
        }
    }
    Slices(T* data, const Sweep& s) : Slices(data, s, s.channels) {}

    T* operator[](Place p) const {
        return first_ + p.image * image_stride_ + p.slice * slice_stride_ + p.position * position_stride_;
    }
    Index step() const { return position_stride_; }
};

// A map that taps read: beyond its edges it is zero, or it wraps along the slice.
class Source {
    Slices<const float> map_;
    Index slices_, length_;
    bool wrap_;
    std::vector<float> zeros_;

   public:
    Source(const float* data, const Sweep& s)
        : map_(data, s), slices_(s.slices()), length_(s.length()), wrap_(s.wrap), zeros_(s.channels) {}

    BTR_INLINE const float* read(Place p, Tap tap) const {
        p.slice -= tap.lag;
        p.position += tap.shift;
        if (p.slice < 0 || p.slice >= slices_) return zeros_.data();
        if (p.position < 0 || p.position >= length_) {
            if (!wrap_) return zeros_.data();
            p.position = (p.position % length_ + length_) % length_;
        }
        return map_[p];
    }
};

// Causal taps read the output, and the others the input.
struct Sources {
    Source output, input;
    const Source& of(Tap tap) const { return tap.lag >= 1 ? output : input; }
};

// Copies the channel vectors `vectors` that `tap` reads for each place into to[vector][row].
inline void gather(const Source& source, Tap tap, const Place* places, Index rows, Range vectors, Index channels,
                   Vec* to, Index stride) {
    for (Index row = 0; row < rows; ++row) {
        const float* from = source.read(places[row], tap);
        for (Index v = vectors.begin; v < vectors.end; ++v) {
            to[(v - vectors.begin) * stride + row] = load(from + v * kLanes, lanes_of(v, channels));
        }
    }
}

// The places that one DFT's input covers, from what `first` reads onwards.
struct Window {
    const float* rows[kLargestTransform];
    int size;

    Window(const Source& source, Place place, Tap first, int size) : size(size) {
        for (int q = 0; q < size; ++q) rows[q] = source.read(place, {first.lag, first.shift + q});
    }
    BTR_INLINE void read(Index v, Index channels, Vec* signal) const {
        const int lanes = lanes_of(v, channels);
        for (int q = 0; q < size; ++q) signal[q] = load(rows[q] + v * kLanes, lanes);
    }
};

// Whether the taps are one ascending run along one slice, so that a DFT can apply them.
inline bool is_line(const std::vector<Tap>& taps) {
    for (std::size_t t = 1; t < taps.size(); ++t) {
        if (taps[t].lag != taps[0].lag || taps[t].shift != taps[t - 1].shift + 1) return false;
    }
    return true;
}

// Slices cut into tiles: the outputs of one DFT, or single positions when there is none.
struct Tiling {
    Index span, per_slice;

    Tiling(const Sweep& s, int transform)
        : span(transform ? transform - Index(s.taps.size()) + 1 : 1), per_slice(ceil_div(s.length(), span)) {}

    // Tiles are numbered along each slice, then through `slices`, then through the batch.
    void locate(Range tiles, Range slices, Place* places) const {
        const Index row = tiles.begin / per_slice;
        Place p{row / slices.size(), slices.begin + row % slices.size(), tiles.begin % per_slice * span};
        for (Index i = 0; i < tiles.size(); ++i) {
            places[i] = p;
            if ((p.position += span) < per_slice * span) continue;
            p.position = 0;
            if (++p.slice == slices.end) p = {p.image + 1, slices.begin, 0};
        }
    }
};

// The output vectors of one channel group. Groups never share a mask word.
inline Range channel_group(Index channels, int groups, int group) {
    const Range words = share(ceil_div(channels, kMaskBits), groups, group);
    return {words.begin * kVectorsPerWord, std::min(words.end * kVectorsPerWord, ceil_div(channels, kLanes))};
}

}  // namespace btr::BTR_ISA

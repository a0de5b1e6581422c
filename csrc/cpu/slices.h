// Maps seen as slices in the order of travel, and the tiles that the kernels cut them into.
#pragma once

#include "api.h"
#include "dft.h"
#include "runtime.h"

namespace btr::BTR_ISA {

constexpr int kMaskBits = 8 * sizeof(MaskWord), kVectorsPerWord = kMaskBits / kLanes;

// `slice` counts in the order of travel, and `position` along the slice.
struct Pixel {
    Index image, slice, position;
};

template <class T>
class Slices {
    T* first_;
    Index image_stride_, slice_stride_, position_stride_;

   public:
    // `depth` is the number of elements at each pixel.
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

    T* operator[](Pixel p) const {
        return first_ + p.image * image_stride_ + p.slice * slice_stride_ + p.position * position_stride_;
    }
    BTR_INLINE void prefetch(Pixel pixel, Index count, Range vectors) const {
        for (T* row = (*this)[pixel]; count-- > 0; row += position_stride_) {
            for (Index c = vectors.begin * kLanes; c < vectors.end * kLanes; c += kScalarsPerLine)
                BTR_ISA::prefetch<2>(row + c);
        }
    }
    Index step() const { return position_stride_; }
};

// A map that taps read: beyond its edges it is zero, or it wraps along the slice.
class Source {
    Slices<const Scalar> map_;
    Index slices_, length_;
    bool wrap_;
    std::vector<Scalar> zeros_;

   public:
    Source(const Scalar* data, const Sweep& s, bool may_wrap = true)
        : map_(data, s), slices_(s.slices()), length_(s.length()), wrap_(s.wrap && may_wrap), zeros_(s.channels) {}

    // What `first` reads, and the `count` - 1 pixels after it.
    BTR_INLINE void read_run(Pixel p, Tap first, int count, const Scalar** rows) const {
        const Index begin = p.position + first.shift, slice = p.slice - first.lag;
        const bool present = 0 <= slice && slice < slices_;
        const Index low = std::clamp<Index>(-begin, 0, count),
                    high = present ? std::clamp<Index>(length_ - begin, low, count) : low;
        for (Index q = 0; q < low; ++q) rows[q] = read(p, {first.lag, first.shift + q});
        for (Index q = low; q < high; ++q) rows[q] = map_[{p.image, slice, begin + q}];
        for (Index q = high; q < count; ++q) rows[q] = read(p, {first.lag, first.shift + q});
    }

    BTR_INLINE const Scalar* read(Pixel p, Tap tap) const {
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

// Consecutive pixels along a slice.
struct Segment {
    Pixel first;
    Index count;
};

// Returns how many segments it wrote.
inline Index join(const Pixel* pixels, Index count, Segment* segments) {
    Index last = 0;
    segments[0] = {pixels[0], 1};
    for (Index i = 1; i < count; ++i) {
        if (pixels[i].position == pixels[i - 1].position + 1) {
            ++segments[last].count;
        } else {
            segments[++last] = {pixels[i], 1};
        }
    }
    return last + 1;
}

struct Read {
    Tap tap;
    float sign;
};

// Where gathered vectors go: to[vector - vectors.begin][row].
struct Panel {
    Vec* to;
    Index stride;
    Range vectors;
    Index channels;
};

// What a product sums over, and so what shares a lane of its factors: then a panel has that many fewer vectors, or
// rows.
enum class Over { Channels, Rows };

template <Over Sum>
constexpr Index gathered_rows(Index pixels) {
    return Sum == Over::Rows ? ceil_div(pixels, kPacked) : pixels;
}

template <Over Sum, int Reads>
BTR_INLINE void gather_rows(const Source& source, const Read* reads, Segment segment, Panel panel) {
    constexpr Index kChunk = 32, kWidth = Sum == Over::Channels ? kPacked * kLanes : kLanes;
    const Index whole = std::min(panel.vectors.end, panel.channels / kWidth);
    Vec signs[Reads];
    BTR_UNROLL for (int i = 0; i < Reads; ++i) signs[i] = splat(reads[i].sign);
    const auto signed_sum = [&](auto value_of) __attribute__((always_inline)) {
        Vec sum = Reads == 1 ? value_of(0) : signs[0] * value_of(0);
        BTR_UNROLL for (int i = 1; i < Reads; ++i) sum += signs[i] * value_of(i);
        return sum;
    };
    for (Index done = 0; done < segment.count; done += kChunk) {
        const int count = int(std::min(kChunk, segment.count - done));
        const Scalar* rows[Reads][kChunk];
        for (int i = 0; i < Reads; ++i)
            source.read_run(segment.first, {reads[i].tap.lag, reads[i].tap.shift + done}, count, rows[i]);
        for (int row = 0; row < count; row += Sum == Over::Rows ? kPacked : 1) {
            Vec* to = panel.to + gathered_rows<Sum>(done + row);
            const auto gather_vector = [&](Index v, int lanes) __attribute__((always_inline)) {
                const auto packed = [&](int i) { return load_packed(rows[i][row] + v * kWidth, lanes); };
                Vec sums[kPacked] = {};
                BTR_UNROLL for (int k = 0; k < kPacked; ++k) {
                    if constexpr (Sum == Over::Channels) {
                        sums[k] = signed_sum([&](int i) { return unpack(packed(i), k); });
                    } else if (row + k < count) {
                        sums[k] = signed_sum([&](int i) { return load(rows[i][row + k] + v * kWidth, lanes); });
                    }
                }
                *to = Sum == Over::Channels && Reads == 1 ? packed(0) : pack(sums);
                to += panel.stride;
            };
            // A pixel's channels are adjacent, so in this order the processor fetches ahead.
            for (Index v = panel.vectors.begin; v < whole; ++v) gather_vector(v, kWidth);
            if (whole < panel.vectors.end) gather_vector(whole, int(panel.channels - whole * kWidth));
        }
    }
}

// Writes the signed sum of one, two or four reads for each pixel of the segments, as factors. A lone read must be
// positive. Returns the number of rows.
template <Over Sum>
Index gather(const Source& source, const std::vector<Read>& reads, const Segment* segments, Index count, Panel panel) {
    const Vec* start = panel.to;
    for (const Segment* segment = segments; segment < segments + count; ++segment) {
        if (reads.size() == 1) gather_rows<Sum, 1>(source, reads.data(), *segment, panel);
        if (reads.size() == 2) gather_rows<Sum, 2>(source, reads.data(), *segment, panel);
        if (reads.size() == 4) gather_rows<Sum, 4>(source, reads.data(), *segment, panel);
        panel.to += gathered_rows<Sum>(segment->count);
    }
    return panel.to - start;
}

// The pixels that one DFT's input covers, from what `first` reads onwards.
struct Window {
    const Scalar* rows[kLargestTransform];
    int size;

    Window(const Source& source, Pixel pixel, Tap first, int size) : size(size) {
        source.read_run(pixel, first, size, rows);
    }
    BTR_INLINE void prefetch(Index v) const {
        for (int q = 0; q < size; ++q) BTR_ISA::prefetch<2>(rows[q] + v * kLanes);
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
    void locate(Range tiles, Range slices, Pixel* pixels) const {
        const Index row = tiles.begin / per_slice;
        Pixel p{row / slices.size(), slices.begin + row % slices.size(), tiles.begin % per_slice * span};
        for (Index i = 0; i < tiles.size(); ++i) {
            pixels[i] = p;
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

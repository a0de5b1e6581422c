// The messages that a batch of places receives, Σ W_t · (what tap t reads), directly or through a DFT.
//
// Both hand each result to receive(place, count, vector, messages), for `count` consecutive positions. For
// any one place, the vectors arrive in ascending order.
#pragma once

#include "gemm.h"
#include "plan.h"
#include "weights.h"

namespace btr::BTR_ISA {

// What the threads of one pass share.
struct Convolution {
    const Sweep& sweep;
    const Sources& sources;
    const Weights& weights;
    std::vector<Index> taps;  // the ones that this pass applies
};

class DirectMessages {
    static constexpr Index kDepthVectors = 256 / kLanes;  // channels per product, so that it stays in cache

    const Convolution& conv_;
    Index capacity_;
    Buffer gathered_, sums_;

   public:
    DirectMessages(const Convolution& conv, Index capacity, Index vectors)
        : conv_(conv),
          capacity_(capacity),
          gathered_(std::min(kDepthVectors, conv.weights.vectors()) * (capacity + 1)),
          sums_(vectors * (capacity + 1)) {}

    // Computes the messages, which `at` then gives.
    void compute(const Place* places, Index rows, Range written) {
        const Index channels = conv_.sweep.channels, stride = capacity_ + 1;
        const Weights& weights = conv_.weights;
        bool accumulate = false;
        for (Index t : conv_.taps) {
            const Tap tap = conv_.sweep.taps[t];
            for_each_piece({0, weights.vectors()}, kDepthVectors, [&](Range read) {
                const Index first = read.begin * kLanes, depth = std::min(channels, read.end * kLanes) - first;
                gather(conv_.sources.of(tap), tap, places, rows, read, channels, gathered_.get(), stride);
                const Product product{gathered_.get(), stride, weights.tap(written.begin, t) + first, weights.tap_stride(),
                                      sums_.get(),     stride, depth, accumulate};
                sum_over_channels<Real>(product, rows, written.size(), depth);
                accumulate = true;
            });
        }
    }
    const Vec* at(Index vector_offset, Index row) const { return sums_.get() + vector_offset * (capacity_ + 1) + row; }

    template <class Receiver>
    void send(const Place* places, Index rows, Range written, const Receiver& receive) {
        compute(places, rows, written);
        for (Index row = 0, count; row < rows; row += count) {
            count = std::min({rows - row, conv_.sweep.length() - places[row].position, Index(8)});
            for (Index v = written.begin; v < written.end; ++v) receive(places[row], count, v, at(v - written.begin, row));
        }
    }
};

// A DFT's rounding error is relative to the largest value in its tile. That is harmless in a sum, but a ReLU
// turns a wrong sign into a wrong gradient. So when the receiver has a ReLU, a message is recomputed directly
// if its inputs are much quieter than the tile, or if it lands within rounding of the kink.
class SpectralMessages {
    using Bits = std::uint32_t;  // one per position of a tile
    static_assert(kLargestTransform <= 32);
    static constexpr std::int32_t kOctave = 1 << 23;  // a factor of two in `magnitude`
    static constexpr std::int32_t kQuiet = 4 * kOctave, kMayOverflow = (127 + 100) * kOctave;
    static constexpr float kRounding = 0x1p-20f;

    struct Windows {
        Bits silent;     // all zero, so the message is exactly zero
        Bits unreliable;
    };

    const Convolution& conv_;
    int size_;
    Dft dft_;
    Index span_, capacity_;
    Buffer spectra_, products_;
    std::vector<Windows> windows_;
    DirectMessages exact_;

    // spectra_ is [pair][read vector][tile][3], and products_ is [pair][written vector][tile][2].
    Index spectrum_stride() const { return conv_.weights.vectors() * capacity_ * 3 + 1; }
    Index product_stride() const { return Complex::kVectors * capacity_ * 2 + 1; }

    // Bit p is set if any of the positions that output p reads is.
    Bits any_in_window(Bits positions) const {
        Bits outputs = 0;
        for (std::size_t t = 0; t < conv_.taps.size(); ++t) outputs |= positions >> t;
        return outputs;
    }

    Windows analyse(Place place, Index tile) {
        const Tap first = conv_.sweep.taps[0];
        const Window window(conv_.sources.of(first), place, first, size_);
        Vec signal[kLargestTransform];
        Ints levels[kLargestTransform], peaks{};
        for (Index v = 0; v < conv_.weights.vectors(); ++v) {
            window.read(v, conv_.sweep.channels, signal);
            for (int q = 0; q < size_; ++q) levels[q] = v ? max(levels[q], magnitude(signal[q])) : magnitude(signal[q]);
            dft_.forward_with_sums(signal, spectra_.get() + (v * capacity_ + tile) * 3, spectrum_stride());
        }
        for (int q = 0; q < size_; ++q) peaks = max(peaks, levels[q]);
        const std::int32_t peak = largest_lane(peaks), threshold = std::max(peak - kQuiet, 0);
        if (peak >= kMayOverflow) return {0, ~Bits(0)};
        const auto outputs_above = [&](std::int32_t level) {
            Bits positions = 0;
            for (int q = 0; q < size_; ++q) positions |= Bits(to_bits(levels[q] > level) != 0) << q;
            return any_in_window(positions);
        };
        const Bits quiet = ~outputs_above(threshold) & outputs(place);
        const Bits silent = quiet ? ~outputs_above(0) & quiet : 0;
        return {silent, quiet & ~silent};
    }

    Index count(Place place) const { return std::min(span_, conv_.sweep.length() - place.position); }
    Bits outputs(Place place) const { return Bits((std::uint64_t(1) << count(place)) - 1); }

    Bits near_kink(const Vec* messages, Index count, Vec bias) const {
        Vec peak{}, nearest = splat(INFINITY);
        for (int q = 0; q < size_; ++q) peak = max(peak, abs(messages[q]));
        for (Index p = 0; p < count; ++p) nearest = nearest < abs(messages[p] + bias) ? nearest : abs(messages[p] + bias);
        const Vec band = peak * kRounding;
        Bits near = 0;
        if (to_bits(nearest < band)) {
            for (Index p = 0; p < count; ++p) near |= Bits(to_bits(abs(messages[p] + bias) < band) != 0) << p;
        }
        return near;
    }

    void recompute(Place place, Bits positions, Range written, Vec (*messages)[kLargestTransform]) {
        Place places[kLargestTransform];
        Index rows = 0;
        for (Index p = 0; p < span_; ++p) {
            if (positions >> p & 1) places[rows++] = {place.image, place.slice, place.position + p};
        }
        exact_.compute(places, rows, written);
        for (Index v = 0; v < written.size(); ++v) {
            for (Index row = 0; row < rows; ++row) messages[v][places[row].position - place.position] = *exact_.at(v, row);
        }
    }

    template <class Receiver>
    void deliver(Place place, Index tile, Range written, const Receiver& receive) {
        const auto [silent, unreliable] = windows_[tile];
        Vec messages[Complex::kVectors][kLargestTransform];
        Bits doubtful = unreliable;
        for (Index v = 0; v < written.size(); ++v) {
            dft_.inverse(products_.get() + (v * capacity_ + tile) * 2, product_stride(), messages[v]);
            if constexpr (Receiver::kHasRelu) doubtful |= near_kink(messages[v], count(place), receive.bias(written.begin + v));
            for (Bits rest = silent; rest; rest &= rest - 1) messages[v][__builtin_ctz(rest)] *= 0;  // keeps a NaN weight's NaN
        }
        doubtful &= outputs(place) & ~silent;
        if (Receiver::kHasRelu && doubtful) recompute(place, doubtful, written, messages);
        for (Index v = 0; v < written.size(); ++v) receive(place, count(place), written.begin + v, messages[v]);
    }

   public:
    SpectralMessages(const Convolution& conv, Index capacity, int size)
        : conv_(conv),
          size_(size),
          dft_(dft_of_size(size)),
          span_(Tiling(conv.sweep, size).span),
          capacity_(capacity),
          spectra_(size / 2 * spectrum_stride()),
          products_(size / 2 * product_stride()),
          windows_(capacity),
          exact_(conv, span_, Complex::kVectors) {}

    template <class Receiver>
    void send(const Place* places, Index tiles, Range vectors, const Receiver& receive) {
        const Weights& weights = conv_.weights;
        const Index channels = conv_.sweep.channels;
        for (Index tile = 0; tile < tiles; ++tile) windows_[tile] = analyse(places[tile], tile);
        for_each_piece(vectors, Complex::kVectors, [&](Range written) {
            for (int pair = 0; pair < size_ / 2; ++pair) {
                const Product product{spectra_.get() + pair * spectrum_stride(), capacity_ * 3,
                                      weights.frequency(written.begin, pair),    weights.frequency_stride(),
                                      products_.get() + pair * product_stride(), capacity_ * 2,
                                      channels, false, pair == 0};
                const bool last = pair + 1 == size_ / 2;
                const Index lookahead = last ? written.size() * weights.frequency_stride() - pair * 2 * channels : 2 * channels;
                sum_over_channels<Complex>(product, tiles, written.size(), lookahead);
            }
            for (Index tile = 0; tile < tiles; ++tile) deliver(places[tile], tile, written, receive);
        });
    }
};

}  // namespace btr::BTR_ISA

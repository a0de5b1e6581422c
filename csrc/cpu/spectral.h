// The messages of a line kernel, through a DFT along each slice.
#pragma once

#include "direct.h"

namespace btr::BTR_ISA {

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
        Bits silent;  // all zero, so the message is exactly zero
        Bits unreliable;
    };

    const Convolution& conv_;
    int size_;
    Dft dft_;
    Index span_, capacity_;
    Range written_;
    Buffer spectra_, products_;
    std::vector<Windows> windows_;
    Multiplier exact_;

    // spectra_ is [pair][read vector][tile][3], and products_ is [pair][written vector][tile][2].
    Index spectrum_stride() const { return conv_.weights.vectors() * capacity_ * 3 + 1; }
    Index product_stride() const { return written_.size() * capacity_ * 2 + 1; }

    // Bit p is set if any of the positions that output p reads is.
    Bits any_in_window(Bits positions) const {
        Bits outputs = 0;
        for (std::size_t t = 0; t < conv_.sweep.taps.size(); ++t) outputs |= positions >> t;
        return outputs;
    }

    Window window_of(Place place) const {
        const Tap first = conv_.sweep.taps[0];
        return {conv_.sources.of(first), place, first, size_};
    }

    Windows analyse(Place place, Place upcoming, Index tile) {
        const Window window = window_of(place), next = window_of(upcoming);
        Vec signal[kLargestTransform];
        Ints levels[kLargestTransform], peaks{};
        for (Index v = 0; v < conv_.weights.vectors(); ++v) {
            next.prefetch(v);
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
        Ints peak{}, nearest = magnitude(splat(INFINITY));
        for (int q = 0; q < size_; ++q) peak = max(peak, magnitude(messages[q]));
        for (Index p = 0; p < count; ++p) nearest = min(nearest, magnitude(messages[p] + bias));
        const Vec band = Vec(peak) * kRounding;
        Bits near = 0;
        if (to_bits(Vec(nearest) < band)) {
            for (Index p = 0; p < count; ++p) near |= Bits(to_bits(abs(messages[p] + bias) < band) != 0) << p;
        }
        return near;
    }

    void recompute(Place place, Bits positions, Range written, Vec (*messages)[kLargestTransform]) {
        Segment segments[kLargestTransform] = {};
        Vec exact[Complex::kVectors][kLargestTransform];
        Index rows = 0;
        for (Index p = 0; p < span_; ++p) {
            if (positions >> p & 1) segments[rows++] = {{place.image, place.slice, place.position + p}, 1};
        }
        exact_.apply(conv_.schedule.phases[0][0].terms, segments, rows,
                     {exact[0], kLargestTransform, written, conv_.sweep.channels}, false);
        for (Index v = 0; v < written.size(); ++v) {
            for (Index row = 0; row < rows; ++row)
                messages[v][segments[row].first.position - place.position] = exact[v][row];
        }
    }

    template <class Receiver>
    void deliver(Place place, Index tile, Range written, const Vec* products, const Receiver& receive) {
        const auto [silent, unreliable] = windows_[tile];
        Vec messages[Complex::kVectors][kLargestTransform];
        Bits doubtful = unreliable;
        for (Index v = 0; v < written.size(); ++v) {
            dft_.inverse(products + v * capacity_ * 2, product_stride(), messages[v]);
            if constexpr (Receiver::kHasRelu)
                doubtful |= near_kink(messages[v], count(place), receive.bias(written.begin + v));
            for (Bits rest = silent; rest; rest &= rest - 1)
                messages[v][__builtin_ctz(rest)] *= 0;  // keeps a NaN weight's NaN
        }
        doubtful &= outputs(place) & ~silent;
        if (Receiver::kHasRelu && doubtful) recompute(place, doubtful, written, messages);
        for (Index v = 0; v < written.size(); ++v) receive(place, count(place), written.begin + v, messages[v]);
    }

   public:
    SpectralMessages(const Convolution& conv, Plan plan, Index, Index capacity, Range written)
        : conv_(conv),
          size_(plan.transform),
          dft_(dft_of_size(size_)),
          span_(Tiling(conv.sweep, size_).span),
          capacity_(capacity),
          written_(written),
          spectra_(size_ / 2 * spectrum_stride()),
          products_(size_ / 2 * product_stride()),
          windows_(capacity),
          exact_(conv, span_) {}

    template <class Receiver>
    void send(const Pass& pass, const Receiver& receive) {
        const Place* places = pass.places;
        const Index tiles = pass.tiles;
        const Weights& weights = conv_.weights;
        const Index channels = conv_.sweep.channels;
        for (Index tile = 0; tile < tiles; ++tile)
            windows_[tile] = analyse(places[tile], places[std::min(tile + 1, tiles - 1)], tile);
        receive.prefetch(places[0], count(places[0]), written_);
        const int pairs = size_ / 2;
        for (int pair = 0; pair < pairs; ++pair) {
            const Product product{spectra_.get() + pair * spectrum_stride(),
                                  capacity_ * 3,
                                  weights.frequency(written_.begin, pair),
                                  weights.frequency_stride(),
                                  products_.get() + pair * product_stride(),
                                  capacity_ * 2,
                                  channels,
                                  false,
                                  pair == 0};
            sum_over_channels<Complex>(product, tiles, written_.size(), (pair + 1 < pairs ? 1 : -pair) * 2 * channels);
        }
        for (Index tile = 0; tile < tiles; ++tile) {
            for_each_piece(written_, Complex::kVectors, [&](Range written) {
                if (tile + 1 < tiles) receive.prefetch(places[tile + 1], count(places[tile + 1]), written);
                deliver(places[tile], tile, written,
                        products_.get() + ((written.begin - written_.begin) * capacity_ + tile) * 2, receive);
            });
        }
    }
};

}  // namespace btr::BTR_ISA

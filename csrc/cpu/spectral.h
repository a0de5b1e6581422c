// The messages of a line kernel, through a DFT along each slice.
#pragma once

#include "rounding.h"

namespace btr::BTR_ISA {

class SpectralMessages {
    const Convolution& conv_;
    int size_;
    Dft dft_;
    Index span_, capacity_;
    Range written_;
    Buffer spectra_, products_;
    std::vector<float> peak_norm_;  // of each tile
    RoundingCheck check_;

    // spectra_ is [pair][read vector][tile][3], and products_ is [pair][written vector][tile][2].
    Index spectrum_stride() const { return conv_.weights.vectors() * capacity_ * 3 + 1; }
    Index product_stride() const { return written_.size() * capacity_ * 2 + 1; }

    Window window_of(Pixel pixel) const {
        const Tap first = conv_.sweep.taps[0];
        return {conv_.sources.of(first), pixel, first, size_};
    }

    void analyse(Pixel pixel, Pixel upcoming, Index tile) {
        const Window window = window_of(pixel), next = window_of(upcoming);
        Vec signal[kLargestTransform];
        for (Index v = 0; v < conv_.weights.vectors(); ++v) {
            next.prefetch(v);
            window.read(v, conv_.sweep.channels, signal);
            dft_.forward_with_sums(signal, spectra_.get() + (v * capacity_ + tile) * 3, spectrum_stride());
        }
        if constexpr (kCanQuantise) {
            for (int pair = 0; conv_.weights.quantised() && pair < size_ / 2; ++pair) {
                Vec* spectrum = spectra_.get() + pair * spectrum_stride() + tile * 3;
                quantise<Channels::InLanes>(spectrum, spectrum, conv_.weights.vectors(), capacity_ * 3);
            }
        }
        PeakNorm peak_norm(conv_.sweep.channels);
        peak_norm.add(window);
        peak_norm_[tile] = peak_norm.value();
    }

    Index count(Pixel pixel) const { return std::min(span_, conv_.sweep.length() - pixel.position); }

    template <class Receiver>
    void deliver(const Pass& pass, Index tile, Range written, const Receiver& receive) {
        const Pixel pixel = pass.pixels[tile];
        Vec messages[Block::kMostVectors][kLargestTransform];
        const Block block{pixel, count(pixel), written, messages[0], kLargestTransform};
        for (Index v = written.begin; v < written.end; ++v) {
            if (tile + 1 < pass.tiles)
                receive.prefetch(pass.pixels[tile + 1], count(pass.pixels[tile + 1]), {v, v + 1});
            dft_.inverse(products_.get() + ((v - written_.begin) * capacity_ + tile) * 2, product_stride(),
                         block.of(v));
        }
        check_.correct(block, peak_norm_[tile], receive);
        for (Index v = written.begin; v < written.end; ++v) receive(pixel, block.positions, v, block.of(v));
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
          peak_norm_(capacity),
          check_(conv, conv.sweep.channels, conv.weights.quantised() ? Factors::Quantised : Factors::Floats) {}

    template <class Receiver>
    void send(const Pass& pass, const Receiver& receive) {
        const Pixel* pixels = pass.pixels;
        const Index tiles = pass.tiles;
        const Weights& weights = conv_.weights;
        using Packed = std::conditional_t<kCanQuantise, QuantisedComplex, Complex>;
        const auto multiply = weights.quantised() ? sum_over_channels<Packed> : sum_over_channels<Complex>;
        const Index depth = weights.quantised() ? weights.depth() : conv_.sweep.channels;
        for (Index tile = 0; tile < tiles; ++tile) analyse(pixels[tile], pixels[std::min(tile + 1, tiles - 1)], tile);
        receive.prefetch(pixels[0], count(pixels[0]), written_);
        const int pairs = size_ / 2;
        for (int pair = 0; pair < pairs; ++pair) {
            const Product product{spectra_.get() + pair * spectrum_stride(),
                                  capacity_ * 3,
                                  weights.frequency(written_.begin, pair),
                                  weights.frequency_stride(),
                                  products_.get() + pair * product_stride(),
                                  capacity_ * 2,
                                  depth,
                                  false,
                                  pair == 0};
            multiply(product, tiles, written_.size(), (pair + 1 < pairs ? 1 : -pair) * weights.pair_stride());
        }
        for (Index tile = 0; tile < tiles; ++tile)
            for_each_piece(written_, Block::kMostVectors,
                           [&](Range written) { deliver(pass, tile, written, receive); });
    }
};

}  // namespace btr::BTR_ISA

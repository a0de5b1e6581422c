// The Tversky loss's two passes.
#pragma once

#include "pixel_block.h"

namespace btr::BTR_ISA {

constexpr int kSums = 3;  // TP, E and the count

inline int loss_threads(const Loss& loss) {
    return int(std::min<Index>(loss.threads, ceil_div(loss.batch * loss.classes * loss.pixels, 1 << 14)));
}

inline void tversky_sums(const Loss& loss, float* sums) {
    constexpr Index kPadding = 16;  // keeps threads off each other's cache lines
    const Index size = (loss.per_image ? loss.batch : 1) * loss.classes * kSums, stride = size + kPadding;
    const int threads = loss_threads(loss);
    std::vector<double> totals(threads * stride);
    // E's term is (1 - y) p (fp + fp_slope p) + y q (fn + fn_slope q), and none of its parts is negative.
    const float slope = loss.modified ? float(loss.alpha) : 0, fp = loss.modified ? 0 : float(loss.alpha);
    const float fn = float(loss.modified ? loss.beta - loss.alpha : loss.beta);
    for_each_block<false>(loss, threads, [&](const auto elements, int thread, const PixelBlock& block, Index group) {
        double* total = &totals[thread * stride + group * loss.classes * kSums];
        Ints improper{};
        for (Index k = 0; k < loss.classes; ++k) {
            Vec tp{}, error{}, count{};
            for (Index i = 0; i < elements.vectors; ++i) {
                const auto [p, q, y, kept] = elements(k, i);
                tp = kept ? tp + p * y : tp;
                error = kept ? error + ((1 - y) * p * (fp + slope * p) + y * q * (fn + slope * q)) : error;
                count = kept ? count + 1 : count;
                if constexpr (elements.kActivation == Activation::Identity) improper |= kept & ((p < 0) | (p > 1));
            }
            total[k * kSums] += sum_of_lanes(tp);
            total[k * kSums + 1] += sum_of_lanes(error);
            total[k * kSums + 2] += sum_of_lanes(count);
        }
        if (to_bits(improper) || !block.labels_in_range()) std::fill_n(total, loss.classes * kSums, NAN);
    });
    for (Index i = 0; i < size; ++i) {
        for (int thread = 1; thread < threads; ++thread) totals[i] += totals[thread * stride + i];
        sums[i] = float(totals[i]);
    }
}

// dE/dp is (1 - y) (fp + slope p) - y (fn + slope q).
struct ErrorSlope {
    float fp, fn, slope;

    BTR_INLINE Vec at(const Element& e) const { return (1 - e.y) * (fp + slope * e.p) - e.y * (fn + slope * e.q); }
};

template <class Elements>
BTR_INLINE void write_gradient(Elements elements, Index classes, const float* factors, ErrorSlope error, Floats out) {
    if constexpr (Elements::kActivation == Activation::Softmax) {
        const auto by_probability = [=](Index k, const Element& e) {
            return factors[k * kSums] * e.y + factors[k * kSums + 1] * error.at(e);
        };
        for (Index i = 0; i < elements.vectors; ++i) {
            // The mean gradient is `top` + `excess`: apart, the top class's difference from it does not cancel.
            Vec top{}, weighted{}, others{};
            for (Index k = 0; k < classes; ++k) {
                const Element e = elements(k, i);
                const Vec g = by_probability(k, e);
                const Ints dominant = e.p > 0.75f;
                top = dominant ? g : top;
                weighted = dominant ? weighted : weighted + e.p * g;
                others = dominant ? others : others + e.p;
            }
            const Vec excess = weighted - others * top;
            for (Index k = 0; k < classes; ++k) {
                const Element e = elements(k, i);
                const Vec difference = e.p > 0.75f ? Vec{} : by_probability(k, e) - top;
                store(out.at(k, i), e.kept ? e.p * (difference - excess) : Vec{});
            }
        }
    } else {
        for (Index k = 0; k < classes; ++k) {
            const float by_tp = factors[k * kSums], by_error = factors[k * kSums + 1];
            for (Index i = 0; i < elements.vectors; ++i) {
                const Element e = elements(k, i);
                const Vec g = by_tp * e.y + by_error * error.at(e);
                store(out.at(k, i),
                      e.kept ? (Elements::kActivation == Activation::Sigmoid ? g * (e.p * e.q) : g) : Vec{});
            }
        }
    }
}

inline void tversky_gradient(const Loss& loss, const float* grad_sums, const Planes& grad) {
    prefer_huge_pages(grad.data, loss.batch * loss.classes * loss.pixels * size_of(grad.type));
    const float slope = loss.modified ? float(2 * loss.alpha) : 0, fp = loss.modified ? 0 : float(loss.alpha);
    const float fn = float(loss.modified ? loss.beta - loss.alpha : loss.beta);
    for_each_block<true>(loss, loss_threads(loss), [&](const auto elements, int, const PixelBlock& block, Index group) {
        const float* factors = grad_sums + group * loss.classes * kSums;
        block.write(grad, [&](Floats out) { write_gradient(elements, loss.classes, factors, {fp, fn, slope}, out); });
    });
}

}  // namespace btr::BTR_ISA

// The Tversky loss's two passes. Each works through blocks of pixels that fit the first-level cache.
#pragma once

#include "elements.h"
#include "runtime.h"

namespace btr::BTR_ISA {

constexpr int kSums = 3;  // TP, E and the count

// One vector of pixels in one class. `q` is 1 - p without its rounding, which near a perfect fit is all of it.
struct Element {
    Vec p, q, y;
    Ints kept;
};

// One thread's block of pixels, in every class, as floats.
class PixelBlock {
    const Loss& loss_;
    Index stride_, label_planes_;
    Buffer values_, labels_, softmax_;
    Run run_{};

    float* floats(const Buffer& buffer, Index plane) const { return reinterpret_cast<float*>(buffer.get() + plane * stride_); }

    // Leaves exp(x - max) in `values_`, and in `softmax_` 1 / their sum and their sum without the largest.
    void exponentiate() {
        for (Index i = 0; i < vectors(); ++i) {
            Vec largest = value(0, i), below{}, ties{};
            for (Index k = 1; k < loss_.classes; ++k) largest = max(largest, value(k, i));
            for (Index k = 0; k < loss_.classes; ++k) {
                const Vec e = value(k, i) = exp_of_negative(value(k, i) - largest);
                below += e == 1 ? Vec{} : e;
                ties += e == 1 ? e : Vec{};
            }
            softmax_.get()[2 * i] = 1 / (below + ties);
            softmax_.get()[2 * i + 1] = below + (ties - 1);
        }
    }

    // Under softmax, one ignored label masks its whole pixel.
    void spread_ignored() {
        for (Index i = 0; i < vectors(); ++i) {
            Ints ignored{};
            for (Index k = 0; k < label_planes_; ++k) ignored |= label(k, i) == kIgnored;
            for (Index k = 0; k < label_planes_; ++k) label(k, i) = ignored ? splat(kIgnored) : label(k, i);
        }
    }

    Vec& label(Index plane, Index i) const { return labels_.get()[plane * stride_ + i]; }

   public:
    static Index capacity(const Loss& loss) { return std::clamp<Index>(2048 / loss.classes / kLanes, 2, 512 / kLanes) * kLanes; }

    explicit PixelBlock(const Loss& loss)
        : loss_(loss),
          stride_(capacity(loss) / kLanes + 1),
          label_planes_(loss.class_map ? 1 : loss.classes),
          values_(loss.classes * stride_),
          labels_(label_planes_ * stride_),
          softmax_(2 * stride_) {}

    Index vectors() const { return ceil_div(run_.count, kLanes); }
    Vec& value(Index k, Index i) const { return values_.get()[k * stride_ + i]; }

    void read(Index image, Index pixel) {
        run_ = {image, 0, pixel, std::min(capacity(loss_), loss_.pixels - pixel)};
        for (Run run = run_; run.plane < loss_.classes; ++run.plane) {
            value(run.plane, vectors() - 1) = Vec{};
            read_floats(loss_.input, run, floats(values_, run.plane));
        }
        for (Run run = run_; run.plane < label_planes_; ++run.plane) {
            label(run.plane, vectors() - 1) = splat(kIgnored);  // so the lanes past the end count for nothing
            read_labels(loss_.target, run, loss_.ignore_index, floats(labels_, run.plane));
        }
        if (loss_.activation != Activation::Softmax) return;
        if (loss_.ignore_index && !loss_.class_map) spread_ignored();
        exponentiate();
    }

    void write(const Planes& to) const {
        for (Run run = run_; run.plane < loss_.classes; ++run.plane) write_floats(to, run, floats(values_, run.plane));
    }

    bool labels_in_range() const {
        constexpr float kRounder = 0x1p23f;
        const float largest = loss_.class_map ? float(loss_.classes - 1) : 1;
        Ints valid = Ints{} - 1;
        for (Index plane = 0; plane < label_planes_; ++plane) {
            for (Index i = 0; i < vectors(); ++i) {
                const Vec y = label(plane, i);
                valid &= y <= largest;
                if (loss_.class_map) valid &= (y + kRounder) - kRounder == y;
            }
        }
        return !to_bits(~valid);
    }

    template <Activation A>
    BTR_INLINE Element element(Index k, Index i) const {
        const Vec x = value(k, i), y = label(loss_.class_map ? 0 : k, i);
        Element e{x, 1 - x, loss_.class_map ? (y == float(k) ? splat(1) : Vec{}) : y, y != kIgnored};
        if constexpr (A == Activation::Sigmoid) {
            const Vec tail = exp_of_negative(-abs(x)), larger = 1 / (1 + tail), smaller = tail * larger;
            e.p = x > 0 ? larger : smaller;
            e.q = x > 0 ? smaller : larger;
        } else if constexpr (A == Activation::Softmax) {
            const Vec scale = softmax_.get()[2 * i];
            e.p = x * scale;
            e.q = x == 1 ? softmax_.get()[2 * i + 1] * scale : 1 - e.p;
        }
        return e;
    }
};

// Calls body(activation as a type, thread, block, group) on every block. A group is an image, or the batch.
template <class Body>
void for_each_block(const Loss& loss, int threads, Body body) {
    const Index capacity = PixelBlock::capacity(loss), per_image = ceil_div(loss.pixels, capacity);
    std::vector<PixelBlock> blocks;
    for (int thread = 0; thread < threads; ++thread) blocks.emplace_back(loss);
    in_parallel(threads, [&](Team team) {
        PixelBlock block = std::move(blocks[team.rank]);  // onto this thread's stack, away from the others' writes
        const Range own = team.share_of(loss.batch * per_image);
        for (Index index = own.begin; index < own.end; ++index) {
            const Index image = index / per_image, group = loss.per_image ? image : 0;
            block.read(image, index % per_image * capacity);
            const auto run = [&](auto activation) { body(activation, team.rank, block, group); };
            switch (loss.activation) {
                case Activation::Identity: run(std::integral_constant<Activation, Activation::Identity>{}); break;
                case Activation::Sigmoid: run(std::integral_constant<Activation, Activation::Sigmoid>{}); break;
                case Activation::Softmax: run(std::integral_constant<Activation, Activation::Softmax>{}); break;
            }
        }
    });
}

inline int loss_threads(const Loss& loss) {
    return int(std::min<Index>(loss.threads, ceil_div(loss.batch * loss.classes * loss.pixels, 1 << 14)));
}

// Returns whether every label, and every probability, was in range.
inline bool tversky_sums(const Loss& loss, float* sums) {
    constexpr Index kPadding = 16;  // keeps threads off each other's cache lines
    const Index size = (loss.per_image ? loss.batch : 1) * loss.classes * kSums, stride = size + kPadding;
    const int threads = loss_threads(loss);
    std::vector<double> totals(threads * stride);
    // E's term is (1 - y) p (fp + fp_slope p) + y q (fn + fn_slope q), and none of its parts is negative.
    const float slope = loss.modified ? float(loss.alpha) : 0, fp = loss.modified ? 0 : float(loss.alpha);
    const float fn = float(loss.modified ? loss.beta - loss.alpha : loss.beta);
    for_each_block(loss, threads, [&](auto activation, int thread, const PixelBlock& block, Index group) {
        double* total = &totals[thread * stride + group * loss.classes * kSums];
        Ints improper{};
        for (Index k = 0; k < loss.classes; ++k) {
            Vec tp{}, error{}, count{};
            for (Index i = 0; i < block.vectors(); ++i) {
                const auto [p, q, y, kept] = block.element<activation()>(k, i);
                tp = kept ? tp + p * y : tp;
                error = kept ? error + ((1 - y) * p * (fp + slope * p) + y * q * (fn + slope * q)) : error;
                count = kept ? count + 1 : count;
                if constexpr (activation() == Activation::Identity) improper |= kept & ((p < 0) | (p > 1));
            }
            total[k * kSums] += sum_of_lanes(tp);
            total[k * kSums + 1] += sum_of_lanes(error);
            total[k * kSums + 2] += sum_of_lanes(count);
        }
        if (to_bits(improper) || !block.labels_in_range()) std::fill_n(total, loss.classes * kSums, NAN);
    });
    bool in_range = true;
    for (Index i = 0; i < size; ++i) {
        for (int thread = 1; thread < threads; ++thread) totals[i] += totals[thread * stride + i];
        sums[i] = float(totals[i]);
        in_range &= i % kSums != 2 || !std::isnan(sums[i]);
    }
    return in_range;
}

inline void tversky_gradient(const Loss& loss, const float* grad_sums, const Planes& grad) {
    prefer_huge_pages(grad.data, loss.batch * loss.classes * loss.pixels * (grad.type == Type::Float32 ? 4 : 2));
    // dE/dp is (1 - y) (fp + slope p) - y (fn + slope q).
    const float slope = loss.modified ? float(2 * loss.alpha) : 0, fp = loss.modified ? 0 : float(loss.alpha);
    const float fn = float(loss.modified ? loss.beta - loss.alpha : loss.beta);
    for_each_block(loss, loss_threads(loss), [&](auto activation, int, const PixelBlock& block, Index group) {
        const float* factors = grad_sums + group * loss.classes * kSums;
        const auto by_probability = [=](Index k, const Element& e) {
            return factors[k * kSums] * e.y + factors[k * kSums + 1] * ((1 - e.y) * (fp + slope * e.p) - e.y * (fn + slope * e.q));
        };
        if constexpr (activation() == Activation::Softmax) {
            for (Index i = 0; i < block.vectors(); ++i) {
                // The mean gradient is `top` + `excess`: apart, the top class's difference from it does not cancel.
                Vec top{}, weighted{}, others{};
                for (Index k = 0; k < loss.classes; ++k) {
                    const Element e = block.element<activation()>(k, i);
                    const Vec g = by_probability(k, e);
                    const Ints dominant = e.p > 0.75f;
                    top = dominant ? g : top;
                    weighted = dominant ? weighted : weighted + e.p * g;
                    others = dominant ? others : others + e.p;
                }
                const Vec excess = weighted - others * top;
                for (Index k = 0; k < loss.classes; ++k) {
                    const Element e = block.element<activation()>(k, i);
                    const Vec difference = e.p > 0.75f ? Vec{} : by_probability(k, e) - top;
                    block.value(k, i) = e.kept ? e.p * (difference - excess) : Vec{};
                }
            }
        } else {
            for (Index k = 0; k < loss.classes; ++k) {
                for (Index i = 0; i < block.vectors(); ++i) {
                    const Element e = block.element<activation()>(k, i);
                    const Vec g = by_probability(k, e);
                    block.value(k, i) = e.kept ? (activation() == Activation::Sigmoid ? g * (e.p * e.q) : g) : Vec{};
                }
            }
        }
        block.write(grad);
    });
}

}  // namespace btr::BTR_ISA

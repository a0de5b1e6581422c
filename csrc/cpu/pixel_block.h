// The loss's input, activated, in blocks of pixels that fit the first-level cache.
#pragma once

#include "elements.h"
#include "runtime.h"

namespace btr::BTR_ISA {

// One vector of pixels in one class. `q` is 1 - p without its rounding, which near a perfect fit is all of it.
struct Element {
    Vec p, q, y;
    Ints kept;
};

// Planes of floats, each a whole number of vectors.
struct Floats {
    float* data;
    Index stride;

    float* at(Index plane, Index vector) const { return data + plane * stride + vector * kLanes; }
};

// A block's activated values and labels. It is passed by value, so that loops keep it in registers.
template <Activation A, bool ClassMap>
struct Elements {
    static constexpr Activation kActivation = A;
    Floats values, labels;
    const Vec* softmax;
    Index vectors;

    BTR_INLINE Element operator()(Index k, Index i) const {
        const Vec x = load(values.at(k, i)), y = load(labels.at(ClassMap ? 0 : k, i));
        Element e{x, 1 - x, ClassMap ? (y == float(k) ? splat(1) : Vec{}) : y, y != kIgnored};
        if constexpr (A == Activation::Sigmoid) {
            const Vec smaller = abs(x), larger = 1 - smaller;
            e.p = Ints(x) < 0 ? smaller : larger;
            e.q = Ints(x) < 0 ? larger : smaller;
        } else if constexpr (A == Activation::Softmax) {
            const Vec scale = softmax[2 * i];
            e.p = x * scale;
            e.q = x == 1 ? softmax[2 * i + 1] * scale : 1 - e.p;
        }
        return e;
    }
};

// One thread's block of pixels, in every class, as floats.
class PixelBlock {
    static constexpr int kInStep = 4;
    static constexpr std::int32_t kSignBit = INT32_MIN;

    const Loss& loss_;
    Index capacity_, stride_, label_planes_;
    Buffer values_, labels_, softmax_;
    Run run_{};

    float* floats(const Buffer& buffer, Index plane) const {
        return reinterpret_cast<float*>(buffer.get() + plane * stride_);
    }
    Vec& value(Index k, Index i) const { return values_.get()[k * stride_ + i]; }
    Vec& label(Index plane, Index i) const { return labels_.get()[plane * stride_ + i]; }

    bool can_use_directly(const Planes& planes) const {
        return planes.type == Type::Float32 && planes.pixel_stride == 1 && run_.count % (kInStep * kLanes) == 0;
    }
    Floats view(const Planes& planes) const {
        if (can_use_directly(planes)) return {reinterpret_cast<float*>(address_of(planes, run_)), planes.class_stride};
        return {floats(values_, 0), stride_ * kLanes};
    }

    // Asks for the next block's part of a plane, a few vectors at a time, so that memory works alongside.
    BTR_INLINE void fetch_ahead(const Planes& planes, Index plane, Index i) const {
        const char* first = address_of(planes, {run_.image, plane, run_.pixel + capacity_ + i * kLanes, 0});
        for (Index offset = 0; offset < kInStep * kLanes * size_of(planes.type); offset += 64)
            prefetch<1>(first + offset);
    }

    // Leaves in `values_` the smaller of p and 1 - p, with the logit's sign.
    void apply_sigmoid(Floats logits) {
        for (Index k = 0; k < loss_.classes; ++k) {
            for (Index i = 0; i < vectors(); i += kInStep) {
                fetch_ahead(loss_.input, k, i);
                if (k < label_planes_) fetch_ahead(loss_.target, k, i);
                Vec tails[kInStep], *to = &value(k, i);
        BTR_UNROLL for (int j = 0; j < kInStep; ++j) tails[j] = Vec(Ints(load(logits.at(k, i + j))) | kSignBit);
                exp_of_negatives(tails);
                BTR_UNROLL for (int j = 0; j < kInStep; ++j) {
                    to[j] = Vec(Ints(tails[j] / (1 + tails[j])) | (Ints(load(logits.at(k, i + j))) & kSignBit));
                }
            }
        }
    }

    // Leaves exp(x - max) in `values_`, and in `softmax_` 1 / their sum and their sum without the largest.
    void apply_softmax(Floats logits) {
        for (Index i = 0; i < vectors(); i += kInStep) {
            Vec largest[kInStep], below[kInStep] = {}, ties[kInStep] = {};
            BTR_UNROLL for (int j = 0; j < kInStep; ++j) largest[j] = load(logits.at(0, i + j));
            for (Index k = 1; k < loss_.classes; ++k) {
                BTR_UNROLL for (int j = 0; j < kInStep; ++j) largest[j] = max(largest[j], load(logits.at(k, i + j)));
            }
            for (Index k = 0; k < loss_.classes; ++k) {
                fetch_ahead(loss_.input, k, i);
                if (k < label_planes_) fetch_ahead(loss_.target, k, i);
                Vec e[kInStep], *to = &value(k, i);
                BTR_UNROLL for (int j = 0; j < kInStep; ++j) e[j] = load(logits.at(k, i + j)) - largest[j];
                exp_of_negatives(e);
                BTR_UNROLL for (int j = 0; j < kInStep; ++j) {
                    to[j] = e[j];
                    below[j] = e[j] == 1 ? below[j] : below[j] + e[j];
                    ties[j] = e[j] == 1 ? ties[j] + 1 : ties[j];
                }
            }
            BTR_UNROLL for (int j = 0; j < kInStep; ++j) {
                softmax_.get()[2 * (i + j)] = 1 / (below[j] + ties[j]);
                softmax_.get()[2 * (i + j) + 1] = below[j] + (ties[j] - 1);
            }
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

    template <Activation A, class Body>
    void with_elements(Floats values, Body body) const {
        const Floats labels{floats(labels_, 0), stride_ * kLanes};
        loss_.class_map ? body(Elements<A, true>{values, labels, softmax_.get(), vectors()})
                        : body(Elements<A, false>{values, labels, softmax_.get(), vectors()});
    }

   public:
    static Index capacity(const Loss& loss) {
        constexpr Index kUnit = kInStep * kLanes;
        return std::clamp<Index>(2048 / loss.classes / kUnit, 1, 512 / kUnit) * kUnit;
    }

    explicit PixelBlock(const Loss& loss)
        : loss_(loss),
          capacity_(capacity(loss)),
          stride_(capacity_ / kLanes + 1),
          label_planes_(loss.class_map ? 1 : loss.classes),
          values_(loss.classes * stride_),
          labels_(label_planes_ * stride_),
          softmax_(2 * stride_) {}

    Index vectors() const { return ceil_div(run_.count, kInStep * kLanes) * kInStep; }

    // Reads the block that starts at `pixel`, and calls body(its elements).
    template <class Body>
    void read(Index image, Index pixel, Body body) {
        run_ = {image, 0, pixel, std::min(capacity_, loss_.pixels - pixel)};
        const Index padded = vectors() * kLanes;
        for (Run run = run_; run.plane < loss_.classes && !can_use_directly(loss_.input); ++run.plane) {
            float* to = floats(values_, run.plane);
            read_floats(loss_.input, run, to);
            std::fill(to + run.count, to + padded, 0.f);
        }
        for (Run run = run_; run.plane < label_planes_; ++run.plane) {
            float* to = floats(labels_, run.plane);
            read_labels(loss_.target, run, loss_.ignore_index, to);
            std::fill(to + run.count, to + padded, kIgnored);  // so the lanes past the end count for nothing
        }
        const Floats input = view(loss_.input), activated{floats(values_, 0), stride_ * kLanes};
        if (loss_.activation == Activation::Identity) return with_elements<Activation::Identity>(input, body);
        if (loss_.activation == Activation::Sigmoid) {
            apply_sigmoid(input);
            return with_elements<Activation::Sigmoid>(activated, body);
        }
        if (loss_.ignore_index && !loss_.class_map) spread_ignored();
        apply_softmax(input);
        with_elements<Activation::Softmax>(activated, body);
    }

    // Calls fill(floats), and leaves what it wrote in this block of `to`. The floats may be the elements' own.
    template <class Fill>
    BTR_INLINE void write(const Planes& to, Fill fill) const {
        fill(view(to));
        for (Run run = run_; run.plane < loss_.classes && !can_use_directly(to); ++run.plane) write_floats(to, run, floats(values_, run.plane));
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
};

// Calls body(elements, thread, block, group) on every block. A group is an image, or the batch.
// `Backwards` starts where the other order ended, with the stretches that the cache still holds.
template <bool Backwards, class Body>
void for_each_block(const Loss& loss, int threads, Body body) {
    constexpr Index kStretch = 256;
    const Index capacity = PixelBlock::capacity(loss), per_image = ceil_div(loss.pixels, capacity);
    std::vector<PixelBlock> blocks;
    for (int thread = 0; thread < threads; ++thread) blocks.emplace_back(loss);
    in_parallel(loss.threads, threads, [&](Team team) {
        PixelBlock block = std::move(blocks[team.rank]);  // onto this thread's stack, away from the others' writes
        const Range own = team.share_of(loss.batch * per_image);
        for_each_piece({0, own.size()}, kStretch, [&](Range stretch) {
            const Index first = Backwards ? own.end - stretch.end : own.begin + stretch.begin;
            for (Index index = first; index < first + stretch.size(); ++index) {
                const Index image = index / per_image, group = loss.per_image ? image : 0;
                block.read(image, index % per_image * capacity, [&](auto elements) { body(elements, team.rank, block, group); });
            }
        });
    });
}

}  // namespace btr::BTR_ISA

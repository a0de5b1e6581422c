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

    // Float labels are read where they lie, unless some may need marking as ignored.
    bool labels_in_place() const { return !loss_.ignore_index && can_use_directly(loss_.target); }
    Floats labels() const {
        return labels_in_place() ? view(loss_.target) : Floats{floats(labels_, 0), stride_ * kLanes};
    }

    // A plane's part of the next block. It is asked for a few vectors at a time, so that memory works alongside.
    struct Upcoming {
        const char* first;
        Index element_bytes;

        BTR_INLINE void fetch(Index i) const {
            const char* line = first + i * kLanes * element_bytes;
            BTR_UNROLL for (int j = 0; j < kInStep; ++j) prefetch<1>(line + j * kLanes * element_bytes);
            if (kLanes * element_bytes <= 64) return;
            BTR_UNROLL for (int j = 0; j < kInStep; ++j) prefetch<1>(line + j * kLanes * element_bytes + 64);
        }
    };
    Upcoming upcoming(const Planes& planes, Index plane) const {
        return {address_of(planes, {run_.image, plane, run_.pixel + capacity_, 0}), size_of(planes.type)};
    }

    // Leaves in `values_` the smaller of p and 1 - p, with the logit's sign.
    void apply_sigmoid(Floats logits) {
        for (Index k = 0; k < loss_.classes; ++k) {
            const Upcoming input = upcoming(loss_.input, k), target = upcoming(loss_.target, k);
            Vec* to = &value(k, 0);
            for (Index i = 0, end = vectors(); i < end; i += kInStep, to += kInStep) {
                input.fetch(i);
                target.fetch(i);
                Vec tails[kInStep];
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
                upcoming(loss_.input, k).fetch(i);
                if (k < label_planes_) upcoming(loss_.target, k).fetch(i);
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
        loss_.class_map ? body(Elements<A, true>{values, labels(), softmax_.get(), vectors()})
                        : body(Elements<A, false>{values, labels(), softmax_.get(), vectors()});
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
        for (Run run = run_; run.plane < label_planes_ && !labels_in_place(); ++run.plane) {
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
        const float smallest = labels_in_place() ? 0 : kIgnored;
        const Floats values = labels();
        const bool whole = loss_.class_map;
        unsigned invalid = 0;
        for (Index plane = 0; plane < label_planes_; ++plane) {
            for (Index i = 0, end = vectors(); i < end; ++i) {
                const Vec y = load(values.at(plane, i));
                invalid |= to_bits(~(y <= largest)) | to_bits(y < smallest);
                if (whole) invalid |= to_bits((y + kRounder) - kRounder != y);
            }
        }
        return !invalid;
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

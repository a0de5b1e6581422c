// The recurrence, forward and in reverse. The two differ only in what a pixel does with its message.
#pragma once

#include "direct.h"
#include "spectral.h"

namespace btr::BTR_ISA {

// Sends messages to the slices in `updated`, one after another, and tells the others that they get none.
template <class Messages, class Receiver>
void visit_with(const Convolution& conv, Plan plan, Range updated, const Receiver& receive) {
    const Sweep& s = conv.sweep;
    const Tiling tiling(s, plan.transform);
    const Index tiles = s.batch * tiling.per_slice;
    const Index capacity = std::min(tiles_per_pass(s.channels, plan.transform), ceil_div(tiles, plan.row_groups));
    struct Worker {
        Range tiles, vectors;
        Messages messages;
        std::vector<Pixel> pixels;
    };
    std::vector<Worker> workers;
    for (int rows = 0; rows < plan.row_groups; ++rows) {
        for (int group = 0; group < plan.channel_groups; ++group) {
            const Range vectors = channel_group(s.channels, plan.channel_groups, group),
                        own = share(tiles, plan.row_groups, rows);
            workers.push_back(
                {own, vectors, Messages(conv, plan, own.size(), capacity, vectors), std::vector<Pixel>(capacity)});
        }
    }
    const auto visit = [&](Worker& worker, Index slice) {
        for_each_piece(worker.tiles, capacity, [&](Range pass) {
            Pixel* pixels = worker.pixels.data();
            tiling.locate(pass, {slice, slice + 1}, pixels);
            if (updated.begin <= slice && slice < updated.end) {
                return worker.messages.send(
                    {pixels, pass.size(), pass.begin - worker.tiles.begin, slice - updated.begin}, receive);
            }
            for (Index tile = 0; tile < pass.size(); ++tile) {
                const Index count = std::min(tiling.span, s.length() - pixels[tile].position);
                for (Index v = worker.vectors.begin; v < worker.vectors.end; ++v) receive.skip(pixels[tile], count, v);
            }
        });
    };
    const bool barrier = Receiver::kFeedsBack && needs_barrier(s, plan);
    in_parallel(s.threads, Index(workers.size()), [&](Team team) {
        const Range own = team.share_of(Index(workers.size()));
        for (Index slice = 0; slice < s.slices(); ++slice) {
            for (Index w = own.begin; w < own.end; ++w) visit(workers[w], slice);
            if (barrier) team.wait();
        }
    });
}

template <class Receiver>
void visit_slices(const Convolution& conv, Plan plan, Range updated, const Receiver& receive) {
    plan.transform ? visit_with<SpectralMessages>(conv, plan, updated, receive)
                   : visit_with<DirectMessages>(conv, plan, updated, receive);
}

inline Weights packed_weights(const Scalar* raw, const Sweep& s, bool adjoint, Plan plan, const Schedule& schedule) {
    Weights weights(raw, s, adjoint, plan.transform, schedule);
    in_parallel(s.threads, plan.row_groups * plan.channel_groups,
                [&](Team team) { weights.pack(team.share_of(weights.vectors())); });
    return weights;
}

inline Sweep suited_to(const Scalar* weight, const Sweep& s) {
    return may_sum_exactly(weight, s) ? s.summed_directly() : s;
}

inline Index map_bytes(const Sweep& s) { return s.batch * s.channels * s.height * s.width * Index(sizeof(Scalar)); }

// y = x + relu(message + bias), and the mask unless it is null.
struct Activate {
    static constexpr bool kHasRelu = true, kFeedsBack = true;
    Slices<const Scalar> x;
    Slices<Scalar> y;
    Slices<MaskWord> mask;
    const Scalar* biases;
    Index channels;

    BTR_INLINE void prefetch(Pixel pixel, Index count, Range vectors) const {
        x.prefetch(pixel, count, vectors);
        y.prefetch(pixel, count, vectors);
    }
    Vec bias(Index v) const { return biases ? load(biases + v * kLanes, lanes_of(v, channels)) : Vec{}; }

    template <class PreActivation>
    BTR_INLINE void update(Pixel pixel, Index count, Index v, PreActivation pre_activation) const {
        const int lanes = lanes_of(v, channels), bit = int(v % kVectorsPerWord) * kLanes;
        const Index step = x.step(), word_step = mask.step();
        const Scalar* from = x[pixel] + v * kLanes;
        Scalar* to = y[pixel] + v * kLanes;
        MaskWord* words = mask[pixel] ? mask[pixel] + v / kVectorsPerWord : nullptr;
        for (Index p = 0; p < count; ++p) {
            const Vec z = pre_activation(p);
            const Ints blocked = z <= 0;  // false for NaN, which must pass
            store(to + p * step, load(from + p * step, lanes) + (blocked ? Vec{} : z), lanes);
            if (!words) continue;
            const unsigned passed = ~to_bits(blocked) & ((1u << lanes) - 1);
            words[p * word_step] = MaskWord(bit ? words[p * word_step] | passed << bit : passed);
        }
    }
    void operator()(Pixel pixel, Index count, Index v, const Vec* messages) const {
        update(pixel, count, v, [messages, offset = bias(v)](Index p) { return messages[p] + offset; });
    }
    void skip(Pixel pixel, Index count, Index v) const {
        update(pixel, count, v, [](Index) { return Vec{}; });
    }
};

// dx = grad + message, and dz = dx where the mask is set.
struct Gate {
    static constexpr bool kHasRelu = false, kFeedsBack = true;
    Slices<const Scalar> grad;
    Slices<const MaskWord> mask;
    Slices<Scalar> dx, dz;
    Index channels;

    BTR_INLINE void prefetch(Pixel pixel, Index count, Range vectors) const {
        grad.prefetch(pixel, count, vectors);
        dx.prefetch(pixel, count, vectors);
        dz.prefetch(pixel, count, vectors);
    }
    void operator()(Pixel pixel, Index count, Index v, const Vec* messages) const {
        const int lanes = lanes_of(v, channels), bit = int(v % kVectorsPerWord) * kLanes;
        const Index step = grad.step(), word_step = mask.step();
        const Scalar* from = grad[pixel] + v * kLanes;
        Scalar *total = dx[pixel] + v * kLanes, *gated = dz[pixel] + v * kLanes;
        const MaskWord* words = mask[pixel] + v / kVectorsPerWord;
        for (Index p = 0; p < count; ++p) {
            const Vec h = load(from + p * step, lanes) + messages[p];
            store(total + p * step, h, lanes);
            store(gated + p * step, keep(words[p * word_step] >> bit, h), lanes);
        }
    }
    void skip(Pixel pixel, Index count, Index v) const {
        static const Vec none[kLargestTransform] = {};
        (*this)(pixel, count, v, none);
    }
};

// dx += message.
struct Add {
    static constexpr bool kHasRelu = false, kFeedsBack = false;
    Slices<Scalar> dx;
    Index channels;

    BTR_INLINE void prefetch(Pixel pixel, Index count, Range vectors) const { dx.prefetch(pixel, count, vectors); }
    void operator()(Pixel pixel, Index count, Index v, const Vec* messages) const {
        const int lanes = lanes_of(v, channels);
        Scalar* to = dx[pixel] + v * kLanes;
        for (Index p = 0; p < count; ++p, to += dx.step()) store(to, load(to, lanes) + messages[p], lanes);
    }
    void skip(Pixel, Index, Index) const {}
};

inline Plan sweep(const Sweep& s, const Scalar* x, const Scalar* weight, const Scalar* bias, Scalar* y,
                  MaskWord* mask) {
    prefer_huge_pages(y, map_bytes(s));
    const Plan plan = plan_forward(suited_to(weight, s));
    const Schedule schedule(s.taps, plan.period);
    const Weights weights = packed_weights(weight, s, false, plan, schedule);
    const Sources sources{{y, s}, {x, s}};
    const Activate activate{{x, s}, {y, s}, {mask, s, mask ? ceil_div(s.channels, kMaskBits) : 0}, bias, s.channels};
    visit_slices({s, sources, weights, schedule, direct_terms(s.taps)}, plan, {1, s.slices() - s.skip_last}, activate);
    return plan;
}

inline Plan sweep_adjoint(const Sweep& forward, const Scalar* grad, const Scalar* weight, const MaskWord* mask,
                          Scalar* dx, Scalar* dz) {
    Sweep s = forward;  // the same lags, travelling the other way, with the stencil mirrored along the slice
    s.reverse = !s.reverse;
    std::reverse(s.taps.begin(), s.taps.end());
    for (Tap& tap : s.taps) tap.shift = -tap.shift;

    for (Scalar* output : {dx, dz}) prefer_huge_pages(output, map_bytes(s));
    const Plan plan = plan_recurrence(suited_to(weight, s));
    const Schedule schedule(s.taps, plan.period), hoisted = schedule.only(false);
    const Weights weights = packed_weights(weight, s, true, plan, schedule);
    const Sources sources{{dz, s}, {dz, s}};
    const Gate gate{{grad, s}, {mask, s, ceil_div(s.channels, kMaskBits)}, {dx, s}, {dz, s}, s.channels};
    visit_slices({s, sources, weights, schedule.only(true), direct_terms(s.taps, true)}, plan, {1, s.slices()}, gate);
    if (!hoisted.phases[0].empty())
        visit_slices({s, sources, weights, hoisted, direct_terms(s.taps, false)}, plan, {0, s.slices()},
                     Add{{dx, s}, s.channels});
    return plan;
}

}  // namespace btr::BTR_ISA

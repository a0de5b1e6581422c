// A step of RESA on the sweeps' senders. No slice waits for another, so a pass takes tiles from many of them.
#pragma once

#include "resa_api.h"
#include "sweep.h"
#include "weight_gradient.h"

namespace btr::BTR_ISA {

inline Plan plan_whole_map(const Sweep& s, const float* weight) {
    return cheapest_plan(may_sum_exactly(weight, s) ? s.summed_directly() : s, [&](Plan plan, const Costs& costs) {
        const Index tiles = ceil_div(s.batch * s.slices() * Tiling(s, plan.transform).per_slice, plan.row_groups);
        const Index passes = ceil_div(tiles, tiles_per_pass(s.channels, plan.transform));
        const double packing = costs.packing / plan.row_groups;  // which all the threads share
        return std::max(double(tiles) * costs.per_tile, double(passes) * costs.per_pass) + packing;
    });
}

template <class Messages, class Receiver>
void send_everywhere(const Convolution& conv, Plan plan, const Receiver& receive) {
    const Sweep& s = conv.sweep;
    const Tiling tiling(s, plan.transform);
    const Index tiles = s.batch * s.slices() * tiling.per_slice, workers = plan.row_groups * plan.channel_groups;
    const Index capacity = std::min(tiles_per_pass(s.channels, plan.transform), ceil_div(tiles, plan.row_groups));
    std::vector<Messages> senders;
    senders.reserve(workers);
    for (int w = 0; w < workers; ++w) {
        const Range vectors = channel_group(s.channels, plan.channel_groups, w % plan.channel_groups);
        senders.emplace_back(conv, plan, capacity, capacity, vectors);
    }
    std::vector<Pixel> all_pixels(workers * capacity);
    in_parallel(s.threads, workers, [&](Team team) {
        const Range own = team.share_of(workers);
        for (Index w = own.begin; w < own.end; ++w) {
            Pixel* pixels = all_pixels.data() + w * capacity;
            for_each_piece(share(tiles, plan.row_groups, w / plan.channel_groups), capacity, [&](Range pass) {
                tiling.locate(pass, {0, s.slices()}, pixels);
                senders[w].send({pixels, pass.size(), 0, 0}, receive);
            });
        }
    });
}

// Hands `receive` the convolution of every slice of `map`.
template <class Receiver>
void convolve_map(const Sweep& s, const float* map, const float* weight, bool adjoint, const Receiver& receive) {
    const Plan plan = plan_whole_map(s, weight);
    const Schedule schedule(s.taps, plan.period);
    const Weights weights = packed_weights(weight, s, adjoint, plan, schedule);
    const Sources sources{{map, s}, {map, s}};
    const std::vector<Term> terms = direct_terms(s.taps);
    const Convolution conv{s, sources, weights, schedule, terms};
    plan.transform ? send_everywhere<SpectralMessages>(conv, plan, receive)
                   : send_everywhere<DirectMessages>(conv, plan, receive);
}

// The pixel that reads `source`.
inline Pixel reader_of(Pixel source, Index shift, Index slices) {
    source.slice += (source.slice < shift ? slices : 0) - shift;
    return source;
}

// Shifting where a message goes, and not the map that it is made from, costs no copy.
struct ActivateReader {
    static constexpr bool kHasRelu = true;
    Activate activate;
    Index shift, slices;
    float alpha;

    Vec bias(Index v) const { return activate.bias(v); }
    BTR_INLINE void prefetch(Pixel pixel, Index count, Range vectors) const {
        activate.prefetch(reader_of(pixel, shift, slices), count, vectors);
    }
    void operator()(Pixel pixel, Index count, Index v, const Vec* messages) const {
        activate.update(
            reader_of(pixel, shift, slices), count, v,
            [messages, offset = bias(v), scale = alpha](Index p) { return (messages[p] + offset) * scale; });
    }
};

// dx = grad + message.
struct AddToGradient {
    static constexpr bool kHasRelu = false;
    Slices<const float> grad;
    Slices<float> dx;
    Index channels;

    BTR_INLINE void prefetch(Pixel pixel, Index count, Range vectors) const {
        grad.prefetch(pixel, count, vectors);
        dx.prefetch(pixel, count, vectors);
    }
    void operator()(Pixel pixel, Index count, Index v, const Vec* messages) const {
        const int lanes = lanes_of(v, channels);
        const float* from = grad[pixel] + v * kLanes;
        float* to = dx[pixel] + v * kLanes;
        for (Index p = 0; p < count; ++p)
            store(to + p * dx.step(), load(from + p * dx.step(), lanes) + messages[p], lanes);
    }
};

// dz at each pixel is alpha times the gradient of the pixel that read it, where that one's ReLU passed.
inline void gate_readers(const Sweep& s, Index shift, float alpha, const float* grad, const MaskWord* mask, float* dz) {
    constexpr Index kElementsPerThread = 1 << 15;
    const Slices<const float> grads(grad, s);
    const Slices<const MaskWord> masks(mask, s, ceil_div(s.channels, kMaskBits));
    const Slices<float> gated(dz, s);
    const Index rows = s.batch * s.height, vectors = ceil_div(s.channels, kLanes);
    in_parallel(s.threads, ceil_div(rows * s.width * s.channels, kElementsPerThread), [&](Team team) {
        const Range own = team.share_of(rows);
        for (Index row = own.begin; row < own.end; ++row) {
            const Index image = row / s.height, y = row % s.height;
            for (Index x = 0; x < s.width; ++x) {
                const Pixel pixel = s.vertical ? Pixel{image, y, x} : Pixel{image, x, y};
                const Pixel reader = reader_of(pixel, shift, s.slices());
                const float* from = grads[reader];
                const MaskWord* words = masks[reader];
                float* to = gated[pixel];
                for (Index v = 0; v < vectors; ++v) {
                    const int lanes = lanes_of(v, s.channels), bit = int(v % kVectorsPerWord) * kLanes;
                    store(to + v * kLanes,
                          keep(words[v / kVectorsPerWord] >> bit, load(from + v * kLanes, lanes) * alpha), lanes);
                }
            }
        }
    });
}

inline void resa_step(const Sweep& s, Index shift, float alpha, const float* x, const float* weight, const float* bias,
                      float* y, MaskWord* mask) {
    prefer_huge_pages(y, map_bytes(s));
    const Activate activate{{x, s}, {y, s}, {mask, s, ceil_div(s.channels, kMaskBits)}, bias, s.channels};
    convolve_map(s, x, weight, false, ActivateReader{activate, shift, s.slices(), alpha});
}

// A centred line of taps is its own mirror image, so the adjoint has the same geometry.
inline void resa_step_adjoint(const Sweep& s, Index shift, float alpha, const float* grad, const float* weight,
                              const MaskWord* mask, float* dx, float* dz) {
    for (float* output : {dx, dz}) prefer_huge_pages(output, map_bytes(s));
    gate_readers(s, shift, alpha, grad, mask, dz);
    convolve_map(s, dz, weight, true, AddToGradient{{grad, s}, {dx, s}, s.channels});
}

inline void resa_weight_gradient(Sweep s, const float* dz, const float* x, float* dweight) {
    s.updates_first = true;
    weight_gradient(s, dz, x, x, dweight);
}

}  // namespace btr::BTR_ISA

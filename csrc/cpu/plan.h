// Choosing the transform size and the grid of threads, by a rough count of cycles.
//
// A DFT of size n gives n - k + 1 outputs of a k-tap line kernel for 1.5 n products instead of k each, but
// its weights take n matrices instead of k. So the best size depends on the slice's length, and on whether
// the weights stay in cache. The plan depends on the shape and thread count alone, so results repeat.
#pragma once

#include <cmath>
#include <stdexcept>

#include "slices.h"

namespace btr::BTR_ISA {

constexpr double kPrivateCacheBytes = 900e3, kSharedCacheBytes = 24e6;
constexpr double kSharedCacheBytesPerCycle = 20, kMemoryBytesPerCycle = 7;
constexpr double kBarrierCycles = 2000, kForkCycles = 12000;
constexpr double kTransformCycles = 3.5;  // per vector into or out of a DFT
constexpr double kCopyCycles = 2;

// How many tiles one pass over the weights serves: few while those are small, so that all stays in cache.
inline Index tiles_per_pass(Index channels, int transform) {
    return !transform ? (channels <= 256 ? 48 : 96) : channels <= 32 ? 8 : channels <= 64 ? 16 : 32;
}

// The work of one thread, in cycles.
struct Costs {
    double per_tile;       // products and transforms
    double per_pass;       // streaming the thread's share of the weights
    double setting_up;     // making or unmaking that share

    Costs(const Sweep& s, int transform, int channel_groups) {
        const double taps = double(s.taps.size()), vectors = double(ceil_div(s.channels, kLanes));
        const double own = std::min(vectors, double(ceil_div(ceil_div(s.channels, kMaskBits), channel_groups) * kVectorsPerWord));
        const double matrices = transform ? transform : taps, columns = own * double(s.channels);
        per_tile = transform ? transform * (0.75 * columns + kTransformCycles * (vectors + own))
                             : taps * (0.5 * columns + kCopyCycles * (vectors + own / 2));
        const double bytes = matrices * columns * sizeof(Vec);
        const bool in_memory = bytes * channel_groups > kSharedCacheBytes;
        per_pass = bytes < kPrivateCacheBytes ? bytes / 128 : bytes / (in_memory ? kMemoryBytesPerCycle : kSharedCacheBytesPerCycle);
        setting_up = transform * columns * kTransformCycles + 2 * per_pass * (in_memory ? 3 : 1);
    }
};

template <class Cycles>
Plan cheapest_plan(const Sweep& s, Cycles cycles) {
    Plan best{};
    double fewest = INFINITY;
    // Narrow layers gain nothing from a DFT, and direct products keep their small sums exact.
    const bool line = is_line(s.taps), worthwhile = s.channels >= 8 || s.transform;
    for (int transform = 0; transform <= kLargestTransform; transform += transform ? kTransformStep : kSmallestTransform) {
        if (transform && !(line && worthwhile && transform >= Index(s.taps.size()))) continue;
        if (s.transform.value_or(transform) != transform) continue;
        for (int groups = 1; groups <= std::min<Index>(s.threads, ceil_div(s.channels, kMaskBits)); ++groups) {
            const Costs costs(s, transform, groups);
            for (int row_groups = 1; row_groups * groups <= s.threads; ++row_groups) {
                const Plan plan{transform, row_groups, groups};
                const double total = cycles(plan, costs) + (row_groups * groups > 1) * kForkCycles;
                if (total < fewest) fewest = total, best = plan;
            }
        }
    }
    if (!best.row_groups) throw std::invalid_argument("this transform size cannot serve this kernel");
    return best;
}

// Threads that own whole images never need to wait for each other.
inline bool needs_barrier(const Sweep& s, Plan plan) { return plan.channel_groups > 1 || s.batch % plan.row_groups; }

inline Plan plan_recurrence(const Sweep& s) {
    return cheapest_plan(s, [&](Plan plan, const Costs& costs) {
        const Index tiles = ceil_div(s.batch * Tiling(s, plan.transform).per_slice, plan.row_groups);
        const double compute = double(tiles) * costs.per_tile;
        const double traffic = double(ceil_div(tiles, tiles_per_pass(s.channels, plan.transform))) * costs.per_pass;
        const double step = std::hypot(compute, traffic) + needs_barrier(s, plan) * kBarrierCycles;  // they partly overlap
        return double(s.slices()) * step + costs.setting_up;
    });
}

// Each row group sums into its own copy of the gradient.
inline Plan plan_weight_gradient(const Sweep& s) {
    return cheapest_plan(s, [&](Plan plan, const Costs& costs) {
        const Index tiles = ceil_div(s.batch * s.slices() * Tiling(s, plan.transform).per_slice, plan.row_groups);
        const double channels = double(s.channels), matrices = plan.transform ? plan.transform : double(s.taps.size());
        if (plan.row_groups > 1 && plan.row_groups * matrices * channels * channels * 4 > kSharedCacheBytes) return double(INFINITY);
        return double(tiles) * costs.per_tile + plan.row_groups * costs.setting_up;
    });
}

}  // namespace btr::BTR_ISA

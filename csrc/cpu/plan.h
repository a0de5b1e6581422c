// Choosing the transform size, the period and the grid of threads, by a rough count of cycles.
//
// A DFT of size n gives n - k + 1 outputs of a k-tap line kernel for 1.5 n products instead of k each, but
// its weights take n matrices instead of k. So the best size depends on the slice's length, and on whether
// the weights stay in cache. The plan depends on the shape and thread count alone, so results repeat.
#pragma once

#include <cmath>
#include <stdexcept>

#include "schedule.h"

namespace btr::BTR_ISA {

// Rough figures for one core of the benchmarks' processor, an AMD EPYC (Zen 5). They choose among methods that
// all give the right result, so on another processor they can only cost speed.

// From its design: 1 MiB of L2 cache, 32 MiB of L3, and two multiply-adds and two 64-byte loads a cycle.
constexpr double kPrivateCacheBytes = 900e3, kSharedCacheBytes = 24e6;  // less a share for the maps
constexpr double kProductCycles = 0.5;
constexpr double kPrivateCacheBytesPerCycle = 128;

// Estimates.
constexpr double kSharedCacheBytesPerCycle = 20, kMemoryBytesPerCycle = 7;
constexpr double kBarrierCycles = 1400;   // times the square root of the number of threads
constexpr double kForkCycles = 12000;     // to enter and leave a parallel region
constexpr double kTransformCycles = 3.5;  // per vector into or out of a DFT
constexpr double kCopyCycles = 1.5;       // per vector gathered
constexpr double kExchangeCycles = 70;    // per cache line that another core has just written
constexpr double kPackingReads = 2, kPackingReadsInMemory = 6;  // packing the weights costs this many reads of them

// A real DFT of n points has n / 2 complex frequencies, and each complex product takes three real ones.
constexpr double kProductsPerPoint = 1.5;
// Narrower layers gain nothing from fewer products, and direct ones keep their small sums exact.
constexpr Index kFewestChannelsForFastMethods = 8;

// How many tiles one pass over the weights serves: few while those are small, so that all stays in cache.
// A tile is one DFT's outputs, or one pixel of a direct sum.
inline Index tiles_per_pass(Index channels, int transform) {
    return !transform ? 96 : channels <= 32 ? 8 : channels <= 64 ? 16 : 32;
}

// What a schedule asks for at each pixel, on average.
struct Workload {
    double products = 0, copies = 0, matrices;

    Workload(const Sweep& s, int period) {
        const Schedule schedule(s.taps, period);
        matrices = double(s.taps.size() + schedule.sums.size());
        for (const auto& groups : schedule.phases) {
            for (const Group& group : groups) {
                const double weight = (1 + double(group.reach()) / double(s.length())) / period;
                products += weight * double(group.terms.size());
                copies += weight * double(group.reach() ? 2 * group.delays.size() : 0);
                for (const Term& term : group.terms) copies += weight * double(1 + term.reads.size());
            }
        }
    }
};

// The work of one thread, in cycles.
struct Costs {
    double per_tile;    // products and transforms
    double per_pass;    // streaming the thread's share of the weights
    double exchange;    // reading the other channel groups' part of one pixel
    double packing;     // packing the thread's weights, or unpacking their gradient
    double matrices;    // not a time: how many C × C matrices the weights take

    Costs(const Sweep& s, const Workload& work, int transform, int channel_groups) {
        // A pixel is `vectors` vectors of channels, of which this thread writes `own`. Its share of one matrix
        // is then `columns` vectors, and each takes one product.
        const double vectors = double(ceil_div(s.channels, kLanes));
        const double own =
            std::min(vectors, double(ceil_div(ceil_div(s.channels, kMaskBits), channel_groups) * kVectorsPerWord));
        const double columns = own * double(s.channels),
                     matrix_bytes = columns * sizeof(Vec) / (transform ? 1 : kPacked);
        matrices = transform ? transform : work.matrices;
        per_tile = transform
                       ? transform * (kProductsPerPoint * kProductCycles * columns + kTransformCycles * (vectors + own))
                       : work.products * kProductCycles * columns / kPacked + work.copies * kCopyCycles * vectors;
        const bool in_memory = matrices * matrix_bytes * channel_groups > kSharedCacheBytes;
        const double rate = matrices * matrix_bytes < kPrivateCacheBytes ? kPrivateCacheBytesPerCycle
                            : in_memory                                  ? kMemoryBytesPerCycle
                                                                         : kSharedCacheBytesPerCycle;
        per_pass = (transform ? transform : work.products) * matrix_bytes / rate;
        exchange = (vectors - own) * kLanes / kScalarsPerLine * kExchangeCycles;
        const double packing_reads = in_memory ? kPackingReadsInMemory : kPackingReads;
        packing = matrices * (columns * kTransformCycles + packing_reads * matrix_bytes / rate);
    }
};

template <class Cycles>
Plan cheapest_plan(const Sweep& s, Cycles cycles) {
    Plan best{};
    double fewest = INFINITY;
    const auto consider = [&](const Workload& work, int transform, int period) {
        if (s.transform.value_or(transform) != transform || s.period.value_or(period) != period) return;
        for (int groups = 1; groups <= std::min<Index>(s.threads, ceil_div(s.channels, kMaskBits)); ++groups) {
            const Costs costs(s, work, transform, groups);
            for (int row_groups = 1; row_groups * groups <= s.threads; ++row_groups) {
                const Plan plan{transform, period, row_groups, groups};
                const double total = cycles(plan, costs) + (row_groups * groups > 1) * kForkCycles;
                if (total < fewest) fewest = total, best = plan;
            }
        }
    };
    const Workload direct(s, 1);
    consider(direct, 0, 1);
    if (s.channels >= kFewestChannelsForFastMethods || s.transform || s.period) {
        if (is_line(s.taps)) {
            for (int size = kSmallestTransform; size <= kLargestTransform; size += kTransformStep) {
                if (size >= Index(s.taps.size())) consider(direct, size, 1);
            }
        } else {
            for (int period = 2; period <= kLongestPeriod; period *= 2) consider(Workload(s, period), 0, period);
        }
    }
    if (!best.row_groups) throw std::invalid_argument("this transform size or period cannot serve this kernel");
    return best;
}

// Threads that own whole images never need to wait for each other.
inline bool needs_barrier(const Sweep& s, Plan plan) { return plan.channel_groups > 1 || s.batch % plan.row_groups; }

inline Plan plan_recurrence(const Sweep& s) {
    return cheapest_plan(s, [&](Plan plan, const Costs& costs) {
        const Index tiles = ceil_div(s.batch * Tiling(s, plan.transform).per_slice, plan.row_groups);
        const double compute = double(tiles) * costs.per_tile;
        const double traffic = double(ceil_div(tiles, tiles_per_pass(s.channels, plan.transform))) * costs.per_pass;
        const double waiting =
            needs_barrier(s, plan) * kBarrierCycles * std::sqrt(plan.row_groups * plan.channel_groups);
        const double pixels = double(s.batch * s.length()) / plan.row_groups;
        // Loads overlap arithmetic in part, so together they take between the larger one and the sum.
        const double step = std::hypot(compute, traffic) + pixels * costs.exchange + waiting;
        return double(s.slices()) * step + costs.packing;
    });
}

// Karatsuba's factors, rounded to bfloat16, would flip more ReLUs than the loop does.
inline Plan plan_forward(const Sweep& s) {
    Sweep exact = s;
    if (kRoundsFactors) exact.period = 1;
    return plan_recurrence(exact);
}

// Each row group sums into its own copy of the gradient.
inline Plan plan_weight_gradient(const Sweep& s) {
    return cheapest_plan(s, [&](Plan plan, const Costs& costs) {
        const Index tiles =
            ceil_div(s.batch * (s.slices() + plan.period / 2) * Tiling(s, plan.transform).per_slice, plan.row_groups);
        const double bytes = costs.matrices * double(s.channels * s.channels) * sizeof(float);
        if (plan.row_groups > 1 && plan.row_groups * bytes > kSharedCacheBytes) return double(INFINITY);
        return double(tiles) * costs.per_tile + plan.row_groups * costs.packing;
    });
}

}  // namespace btr::BTR_ISA

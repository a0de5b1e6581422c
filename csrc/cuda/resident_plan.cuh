// Whether a pass is resident, and in which tiling: the choice with the fewest estimated cycles for one step.
#pragma once

#include <optional>

#include "resident.cuh"

namespace btr {

// Costs in cycles, from the cards' published rates and a simulated V100. They change only speed and rounding.
template <class P>
struct StepCosts {
  static constexpr double kHandoff = 900;            // finishing a step, a store to L2, and a load from it
  static constexpr double kL2Load = 350;             // each further round of a window's loads
  static constexpr double kL2BytesPerCycle = 24;     // for one multiprocessor, while all are loading
  static constexpr double kFragmentLoad = 6;         // from shared memory
  static constexpr double kLoopedProduct = 80;       // the wait for loads that are not unrolled
  static constexpr double kSchedulers = 4;           // each has a quarter of the arithmetic, and needs a warp
  static constexpr double kLaunches = 8000;          // the two kernels of a stepped pass
  static constexpr double kHostLoop = 20000;         // Python's time to launch them
  static constexpr double kLibraryEfficiency = 0.6;  // of cuBLAS, on so few rows
  static constexpr double kDramBytesPerCycle = 8;    // for one multiprocessor

  const Walk& walk;
  const Device& device;

  // One multiprocessor's time for a product of two fragments.
  double product() const {
    constexpr double kScalarLanes = 64;  // float32 multiply-adds a cycle, on a V100 or an A100
    // A fragment's 16 × 16 × 16 multiply-adds, at 512 a cycle on a V100's tensor cores and 1,024 on an A100's.
    constexpr double kVoltaCycles = 8, kAmpereCycles = 4;
    return device.code_arch < P::kTensorArch ? kFragment * kFragment * P::kDepth / kScalarLanes
           : device.code_arch < 80           ? kVoltaCycles
                                             : kAmpereCycles;
  }

  double resident(const ResidentLayout<P>& layout, int waves) const {
    const double warps = layout.splits * layout.row_warps, warp_chunks = ceil_div(layout.chunks, layout.splits);
    const double taps = warp_chunks * walk.tap_count;
    const double window_loads =
        layout.unrolled ? warp_chunks * (kSpan + layout.fragments - 1) : taps * layout.fragments;
    const double weight_loads = taps * (layout.chunks - layout.chunks_in_registers) / layout.chunks;
    // The products are bound by the tensor cores, by shared memory or by latency, whichever is slowest.
    const double multiply =
        std::max({taps * layout.fragments * product() * std::max(warps, kSchedulers),
                  (window_loads + weight_loads) * warps * kFragmentLoad, layout.unrolled ? 0 : taps * kLoopedProduct});
    const int vectors = (layout.rows + 2 * layout.halo) * layout.chunks * 2;
    const int rounds = ceil_div(layout.batches, layout.loaders);
    const double exchange = kHandoff + (rounds - 1) * kL2Load + vectors * sizeof(uint4) / kL2BytesPerCycle;
    // With two groups, one multiplies while the other exchanges its slice.
    return waves * (layout.groups == 2 ? 2 * std::max(multiply, exchange) : multiply + exchange);
  }

  double stepped() const {
    const double weights = double(walk.depth) * walk.tap_count * walk.depth;
    const double products = weights * walk.batch * walk.length / (kFragment * kFragment * P::kDepth);
    // Hopper's widest products, which WMMA cannot issue, are twice as fast.
    const double speed = kLibraryEfficiency * (device.code_arch >= 90 && P::kTensorArch <= 90 ? 2 : 1);
    const double work =
        std::max(products * product() / speed, weights * sizeof(typename P::Value) / kDramBytesPerCycle);
    return std::max(kHostLoop, kLaunches + work / device.multiprocessors);
  }
};

template <class P>
struct ResidentPlan {
  using Kernel = void (*)(ResidentArgs<P>);
  ResidentLayout<P> layout;
  int blocks, waves;

  template <int kFragments = kMaxFragments>
  Kernel kernel() const {
    if constexpr (kFragments > 1) {
      if (layout.fragments < kFragments) return kernel<kFragments - 1>();
    }
    return layout.lags == 1 ? resident_pass<P, kFragments, 1> : resident_pass<P, kFragments, kMaxLags>;
  }
};

// Nothing, if the device cannot hold an image's blocks, one on each multiprocessor.
template <class P>
std::optional<ResidentPlan<P>> plan_tiling(const Walk& walk, bool hoisted, Tiling tiling, const Device& device) {
  const int column_blocks = walk.depth / kFragment;
  if (column_blocks > device.multiprocessors) return {};
  ResidentLayout<P> layout(walk, hoisted, tiling, device.code_arch);
  if (layout.lags > kMaxLags || layout.loaders == 0 || layout.bytes > device.shared_bytes) return {};
  const int most_rows = device.multiprocessors / column_blocks * layout.rows;
  if (most_rows < walk.length) return {};
  const int waves = ceil_div(walk.batch, layout.groups * ((most_rows - walk.length) / layout.period + 1));
  layout.images = ceil_div(walk.batch, layout.groups * waves);
  layout.row_blocks = ceil_div((layout.images - 1) * layout.period + walk.length, layout.rows);
  return ResidentPlan<P>{layout, layout.row_blocks * column_blocks, waves};
}

// Nothing, if no tiling fits or stepping would be faster.
template <class P>
std::optional<ResidentPlan<P>> plan_resident(const Walk& walk, bool hoisted, const Device& device) {
  std::optional<ResidentPlan<P>> best;
  if (!device.cooperative) return best;
  const StepCosts<P> costs{walk, device};
  const bool pinned = device.groups || device.fragments;
  double fewest_cycles = pinned ? std::numeric_limits<double>::infinity() : costs.stepped();
  for (int groups = 1; groups <= 2; ++groups) {
    for (int fragments = 1; fragments <= kMaxFragments; ++fragments) {
      if ((device.groups && groups != device.groups) || (device.fragments && fragments != device.fragments)) continue;
      for (int splits = kWarps / groups; splits >= 1; splits /= 2) {
        const auto plan = plan_tiling<P>(walk, hoisted, {groups, fragments, splits}, device);
        if (!plan || splits > plan->layout.chunks) continue;
        if (const double cycles = costs.resident(plan->layout, plan->waves); cycles < fewest_cycles) {
          best = plan;
          fewest_cycles = cycles;
        }
      }
    }
  }
  return best;
}

}  // namespace btr

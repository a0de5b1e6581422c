// Which tiling the persistent sweep uses: the one with the lowest estimate of the time per step.
#pragma once

#include <optional>

#include "resident.cuh"

namespace btr {

template <class P>
struct ResidentPlan {
  void (*kernel)(ResidentArgs<P>);
  ResidentLayout<P> layout;
  int images_at_once, waves;

  void run(const Queue& queue, const Product<typename P::Value>& product) const {
    launch_together(kernel, dim3(layout.team, images_at_once), layout.bytes, queue,
                    {product, layout, TeamBarrier::counters(queue, product.walk.batch)});
  }
};

// In cycles, from the published rates of shared memory, L2 and the arithmetic units. Only the order matters.
template <class P>
double estimate(const ResidentPlan<P>& plan, const Walk& walk, const Device& device) {
  constexpr double kMeeting = 2500, kArrival = 4, kL2Latency = 500, kProductLatency = 40;
  constexpr double kL2BytesPerCycle = 32, kSharedBytesPerCycle = 128;
  const auto& layout = plan.layout;
  const double per_product = device.code_arch >= P::kTensorArch ? 4 * (layout.warp_fragments + 1)
                                                                : P::kDepth * (3 * layout.warp_fragments + 1);
  const double per_round = std::max(kProductLatency, per_product * layout.warp_tiles * layout.splits);
  double waiting = kMeeting + kArrival * layout.team;
  double working = 2 * sizeof(float) * layout.splits * layout.rows * layout.columns / kSharedBytesPerCycle;
  for (int first = 0; first < walk.causal_count; first = walk.taps[first].lag_end) {
    waiting += kL2Latency;
    working += sizeof(typename P::Value) * layout.window_rows * walk.depth / kL2BytesPerCycle;
    working += per_round * ceil_div((walk.taps[first].lag_end - first) * walk.depth / P::kDepth, layout.splits);
  }
  return plan.waves * (waiting + working * ceil_div(plan.images_at_once * layout.team, device.multiprocessors));
}

// Nothing, if the device cannot hold one image's team.
template <class P>
std::optional<ResidentPlan<P>> plan_resident(const Walk& walk, const Device& device) {
  std::optional<ResidentPlan<P>> best;
  const int64_t fewest_weights = int64_t(kFragment) * walk.causal_count * walk.depth;
  if (!device.cooperative || fewest_weights > device.shared_bytes) return best;
  for (const int fragments : {1, 2}) {
    const auto kernel = fragments == 1 ? resident_sweep<P, 1> : resident_sweep<P, 2>;
    for (int down = 1; down <= kWarps; ++down) {
      for (int across = 1; down * across <= kWarps; ++across) {
        const ResidentLayout<P> layout(walk, fragments, down, across);
        if (layout.bytes > device.shared_bytes) continue;
        const int teams = prepare(kernel, layout.bytes, device) / layout.team;
        if (teams == 0) continue;
        const int waves = ceil_div(walk.batch, teams);
        const ResidentPlan<P> plan{kernel, layout, ceil_div(walk.batch, waves), waves};
        if (!best || estimate(plan, walk, device) < estimate(*best, walk, device)) best = plan;
      }
    }
  }
  return best;
}

}  // namespace btr

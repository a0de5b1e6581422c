// One step of a pass whose products are left to cuBLAS: it finishes a slice, and lays out what the next step's taps
// read as the rows of a matrix.
#pragma once

#include "update.cuh"

namespace btr {

template <class T>
struct StepArgs {
  using Run = Stored<T, kChannelGroup>;
  Walk walk;
  Maps<T> maps;
  int step;
  const Run* products;  // [batch × length][depth], unread at step 0
  Run* windows;         // [batch × length][taps][depth]. What lies outside the map is never written.

  int64_t blocks() const {
    return ceil_div(int64_t(walk.batch) * walk.length * (walk.pitch / kChannelGroup), kThreads);
  }
};

template <class T>
__global__ __launch_bounds__(kThreads) void finish_step(const __grid_constant__ StepArgs<T> args) {
  const Walk& walk = args.walk;
  const unsigned thread = blockIdx.x * kThreads + threadIdx.x;
  const unsigned pitch = walk.pitch / kChannelGroup, depth = walk.depth / kChannelGroup;  // in groups
  const int row = thread / pitch, group = thread % pitch;
  if (row >= walk.batch * walk.length) return;
  const int image = row / walk.length, position = row % walk.length;

  Update<T, kChannelGroup> update(walk, args.maps, group * kChannelGroup);
  update.move_to(walk.pixel({image, args.step, position}));
  update.fetch();
  auto value =
      update.finish(args.step, args.step ? args.products[row * depth + group].widened() : Floats<kChannelGroup>{});
  if (args.maps.role == Role::forward) update.store_mask();

  int lag = 1;  // of `value`, seen from the next step
  for (int t = 0; t < walk.tap_count && walk.taps[t].lag <= args.step + 1; ++t) {
    const Tap tap = walk.taps[t];
    if (tap.lag != lag) {
      lag = tap.lag;
      update.move_to(walk.pixel({image, args.step + 1 - lag, position}));
      value = update.state();
    }
    const int reader = walk.wrapped(position - tap.shift);
    if (walk.holds(reader))
      args.windows[(int64_t(row - position + reader) * walk.tap_count + t) * depth + group] = value;
  }
}

}  // namespace btr

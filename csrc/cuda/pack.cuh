// The user's (written, read, tap) weights as a matrix for the products: padded, with the taps in walking order.
#pragma once

#include "walk.cuh"

namespace btr {

// One thread for each pair of channels. The depth is a multiple of 16, so the pairs fill whole blocks.
struct ChannelPair {
  static int blocks(const Walk& walk) { return walk.depth * walk.depth / kThreads; }

  __device__ __forceinline__ ChannelPair(const Walk& walk, unsigned block)
      : row((block * kThreads + threadIdx.x) / walk.depth),
        column((block * kThreads + threadIdx.x) % walk.depth),
        exists(row < walk.channels && column < walk.channels) {}

  int row, column;
  bool exists;
};

template <class T>
struct PackArgs {
  Walk walk;
  bool transposed;
  const T *weight, *bias;
  T *packed_weight, *packed_bias;
};

template <class T>
__global__ __launch_bounds__(kThreads) void pack_weights(const __grid_constant__ PackArgs<T> args) {
  const Walk& walk = args.walk;
  const auto [row, column, exists] = ChannelPair(walk, blockIdx.x);
  const int64_t pair = args.transposed ? column * walk.channels + row : row * walk.channels + column;
  T* const packed = args.packed_weight + int64_t(row) * walk.tap_count * walk.depth + column;
  if (column == 0) args.packed_bias[row] = exists && args.bias ? args.bias[row] : T(0.0f);

  constexpr int kInFlight = 9;
  for (int first = 0; first < walk.tap_count; first += kInFlight) {
    T values[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int tap = first + i;
      values[i] = exists && tap < walk.tap_count ? args.weight[pair * walk.tap_count + walk.taps[tap].index] : T(0.0f);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i < walk.tap_count) packed[(first + i) * walk.depth] = values[i];
    }
  }
}

}  // namespace btr

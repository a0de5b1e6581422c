// What a pass needs first: its taps' weights as a padded matrix [written][tap][read], with the bias after it, and
// for a resident pass a map that is marked unwritten.
#pragma once

#include "handoff.cuh"
#include "walk.cuh"

namespace btr {

// One thread for each pair of channels. The depth is a multiple of 16, so the pairs fill whole blocks.
struct ChannelPair {
  static __host__ __device__ int blocks(const Walk& walk) { return walk.depth * walk.depth / kThreads; }

  __device__ __forceinline__ ChannelPair(const Walk& walk, unsigned block)
      : row((block * kThreads + threadIdx.x) / walk.depth),
        column((block * kThreads + threadIdx.x) % walk.depth),
        exists(row < walk.channels && column < walk.channels) {}

  int row, column;
  bool exists;
};

__host__ __device__ inline int64_t packed_weights(const Walk& walk) {
  return int64_t(walk.depth) * walk.tap_count * walk.depth;
}

template <class T>
struct PackArgs {
  static constexpr int kMarksPerThread = 8, kMarksPerBlock = kMarksPerThread * kThreads;

  Walk walk;
  bool transposed;
  const T *weight, *bias;
  T* packed;
  uint4* marked;
  int64_t marks;

  int64_t blocks() const { return ChannelPair::blocks(walk) + ceil_div(marks, kMarksPerBlock); }
};

template <class T>
__global__ __launch_bounds__(kThreads) void pack_weights(const __grid_constant__ PackArgs<T> args) {
  const Walk& walk = args.walk;
  if (const int marking_block = int(blockIdx.x) - ChannelPair::blocks(walk); marking_block >= 0) {
#pragma unroll
    for (int i = 0; i < args.kMarksPerThread; ++i) {
      const int64_t vector = int64_t(marking_block) * args.kMarksPerBlock + i * kThreads + threadIdx.x;
      if (vector < args.marks) args.marked[vector] = {kUnwritten, kUnwritten, kUnwritten, kUnwritten};
    }
    return;
  }

  const auto [row, column, exists] = ChannelPair(walk, blockIdx.x);
  const int64_t pair = args.transposed ? column * walk.channels + row : row * walk.channels + column;
  T* const packed = args.packed + int64_t(row) * walk.tap_count * walk.depth + column;
  if (column == 0) args.packed[packed_weights(walk) + row] = exists && args.bias ? args.bias[row] : T(0.0f);

  constexpr int kInFlight = 9;
  for (int first = 0; first < walk.tap_count; first += kInFlight) {
    T values[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int tap = first + i;
      const bool inside = exists && tap < walk.tap_count;
      values[i] = inside ? args.weight[pair * walk.weight_taps + walk.taps[tap].index] : T(0.0f);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i < walk.tap_count) packed[(first + i) * walk.depth] = values[i];
    }
  }
}

}  // namespace btr

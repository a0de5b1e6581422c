// A tiled product over steps that do not depend on each other: one step of a layer too wide to be resident,
// or the hoisted taps of all steps. Rows are pixels, columns are output channels, and depth is taps × channels.
//
// One step has few rows, so a team of blocks may split a tile's depth. They leave their sums in L2, meet, and
// each adds up and finishes a part of the tile.
#pragma once

#include "barrier.cuh"
#include "pipeline.cuh"
#include "update.cuh"

namespace btr {

// The warps stand 2 down and 4 across. Two tiles hold the 300 rows of four of the BTR paper's maps.
struct TiledShape {
  static constexpr int kWarpRows = 5 * kFragment, kWarpColumns = 2 * kFragment, kWarpsAcross = 4;
  static constexpr int kRows = kWarps / kWarpsAcross * kWarpRows, kColumns = kWarpsAcross * kWarpColumns;
  static constexpr int kRowVectors = 4;  // the depth of a stage
  static constexpr int kRowBytes = (kRowVectors + 1) * sizeof(uint4);
  static constexpr int kBytes = (kRows + kColumns) * kRowBytes;
};

template <class T>
struct TiledArgs {
  Product<T> product;
  TapRange taps;
  Rows rows;
  Divisor depth;
  int row_tiles, stages_per_block;
  float* sums;  // [team][rows, to whole warps][sum_pitch]
  int sum_pitch;
  int64_t sum_stride;
  unsigned* counters;  // of the tiles' teams
  int meeting = 1;     // counts launches, since they share the counters
};

template <class P>
class TiledStages : public TiledShape {
  using T = typename P::Value;
  static constexpr int kPitch = kRowBytes / sizeof(T), kLoadRows = kThreads / kRowVectors;
  static constexpr int kPixelSlots = ceil_div(kRows, kLoadRows);

  const TiledArgs<T>& args;
  const Walk& walk = args.product.walk;
  const int load_row = threadIdx.x / kRowVectors, load_vector = threadIdx.x % kRowVectors;
  const int warp_row = threadIdx.x / kWarpSize / kWarpsAcross * kWarpRows;
  const int warp_column = threadIdx.x / kWarpSize % kWarpsAcross * kWarpColumns;
  int channel = walk.pitch;  // where `from` stands in its tap
  WarpTile<P, kWarpRows / kFragment, kWarpColumns / kFragment> tile;

  __device__ __forceinline__ bool multiplies() const {
    return first_row + warp_row < args.rows.count && first_channel + warp_column < walk.depth;
  }

 public:
  static constexpr int kSlots = kPixelSlots + kColumns / kLoadRows, kDepth = kRowVectors * P::kVector;
  const int first_row = blockIdx.x % args.row_tiles * kRows;
  const int first_channel = blockIdx.x / args.row_tiles * kColumns;

  const uint4* from[kSlots] = {};

  __device__ __forceinline__ explicit TiledStages(const TiledArgs<T>& args) : args(args) {}

  __device__ __forceinline__ bool fills(int slot) const {
    return slot != kPixelSlots - 1 || load_row + slot * kLoadRows < kRows;
  }

  __device__ __forceinline__ int place(int slot) const {
    const int row = slot < kPixelSlots ? slot * kLoadRows : kRows + (slot - kPixelSlots) * kLoadRows;
    return (row + load_row) * kRowBytes + load_vector * sizeof(uint4);
  }

  __device__ __forceinline__ void seek(int stage) {
    channel += kDepth;
    if (channel < walk.pitch) {  // the same tap, as nearly always in a wide layer
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) from[slot] += from[slot] ? kRowVectors : 0;
      return;
    }
    const int k = args.taps.first * walk.depth + stage * kDepth + load_vector * P::kVector;
    const bool exists = k < args.taps.end * walk.depth;
    const Tap tap = walk.taps[exists ? args.depth.quotient(k) : 0];
    channel = exists ? args.depth.remainder(k) : walk.pitch;
#pragma unroll
    for (int slot = 0; slot < kPixelSlots; ++slot) {
      const Place at = args.rows.place(first_row + load_row + slot * kLoadRows);
      from[slot] = walk.source(args.product.source, at, tap, channel);
    }
#pragma unroll
    for (int slot = kPixelSlots; slot < kSlots; ++slot) {
      const int written = first_channel + load_row + (slot - kPixelSlots) * kLoadRows;
      from[slot] = exists && written < walk.depth ? args.product.weight_vector(written, k) : nullptr;
    }
  }

  __device__ __forceinline__ void multiply(int buffer) {
    if (!multiplies()) return;
    const T* const pixels = shared_at<T>(buffer) + warp_row * kPitch;
    const T* const weights = shared_at<T>(buffer) + (kRows + warp_column) * kPitch;
#pragma unroll(P::kOnTensorCores ? kDepth / P::kDepth : 1)
    for (int k = 0; k < kDepth; k += P::kDepth) tile.add(pixels + k, kPitch, weights + k, kPitch);
  }

  __device__ __forceinline__ void store(float* sums) const {
    if (!multiplies()) return;
    tile.store(sums + int64_t(first_row + warp_row) * args.sum_pitch + first_channel + warp_column, args.sum_pitch);
  }
};

// The grid is (tiles, team).
template <class P>
__global__ __launch_bounds__(kThreads,
                             1) void tiled_product(const __grid_constant__ TiledArgs<typename P::Value> args) {
  using Stages = TiledStages<P>;
  const Walk& walk = args.product.walk;
  const int member = blockIdx.y, team = gridDim.y;
  const int stage_count = ceil_div((args.taps.end - args.taps.first) * walk.depth, Stages::kDepth);
  const int first_stage = member * args.stages_per_block;

  Stages stages(args);
  run_pipeline(stages, first_stage, min(first_stage + args.stages_per_block, stage_count));
  stages.store(args.sums + member * args.sum_stride);
  if (team == 1) {
    __syncthreads();
  } else {
    const TeamBarrier barrier(args.counters, blockIdx.x);
    barrier.arrive();
    barrier.wait(unsigned(args.meeting) * team);
  }

  constexpr int kRowGroups = Stages::kColumns / kChannelGroup;
#pragma unroll 1
  for (int group = member * kThreads + threadIdx.x; group < Stages::kRows * kRowGroups; group += team * kThreads) {
    const int row = stages.first_row + group / kRowGroups;
    const int channel = stages.first_channel + group % kRowGroups * kChannelGroup;
    if (row >= args.rows.count || channel >= walk.depth) continue;
    const Place at = args.rows.place(row);
    const auto operands = args.product.update.fetch(walk, at, channel);
    const float* const sums = args.sums + int64_t(row) * args.sum_pitch + channel;
    args.product.update.finish(walk, at, channel, operands, total(sums, team, args.sum_stride));
  }
}

// The launches that apply `taps` to a whole map, `steps_at_once` at a time.
template <class P>
class TiledPlan : TiledShape {
  using T = typename P::Value;
  static constexpr int kLargestTeam = 20;  // each member then finishes 128 groups of channels

  const TapRange taps;
  const Rows rows;
  const int row_tiles;
  int stages_per_block;

 public:
  const int64_t tiles;
  const int shared_bytes;
  int team = 1;

  TiledPlan(const Walk& walk, TapRange taps, int steps_at_once, const Device& device)
      : taps(taps),
        rows(walk, 0, steps_at_once),
        row_tiles(ceil_div(rows.count, kRows)),
        tiles(int64_t(row_tiles) * ceil_div(walk.depth, kColumns)),
        shared_bytes(pipeline_buffers(device.code_arch) * kBytes) {
    const int stages = ceil_div((taps.end - taps.first) * walk.depth, TiledStages<P>::kDepth);
    const int room = prepare(tiled_product<P>, shared_bytes, device) / tiles;
    if (device.cooperative) team = std::clamp(std::min(room, stages / kFewestStages), 1, kLargestTeam);
    stages_per_block = ceil_div(stages, team);
  }

  void run(const Queue& queue, const Product<T>& product) const {
    const int pitch = round_up(product.walk.depth, kWarpColumns);
    const int64_t stride = int64_t(round_up(rows.count, kWarpRows)) * pitch;
    float* const sums = scratch<float>(queue, team * stride);
    unsigned* const counters = team > 1 ? TeamBarrier::counters(queue, tiles) : nullptr;
    TiledArgs<T> args{product, taps,   rows,    Divisor(product.walk.depth), row_tiles, stages_per_block, sums,
                      pitch,   stride, counters};
    for (; args.rows.first_step < product.walk.steps; args.rows.first_step += rows.steps.value, ++args.meeting) {
      if (team == 1)
        launch(tiled_product<P>, tiles, shared_bytes, queue, args);
      else
        launch_together(tiled_product<P>, dim3(tiles, team), shared_bytes, queue, args);
    }
  }
};

}  // namespace btr

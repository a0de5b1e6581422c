// The persistent sweep. A team of blocks shares an image: each owns some positions and some output channels,
// and keeps those channels' weights in shared memory. The team meets at a counter once per step.
#pragma once

#include "barrier.cuh"
#include "update.cuh"

namespace btr {

// How a block tiles its work and its shared memory.
//
// A tap is a shift of rows in the block's window on a slice, and WMMA wants each first row on a 32-byte
// boundary, but only a pitch of 16 modulo 32 bytes avoids bank conflicts. So the two halves of the block's
// positions take alternate rows, each with its own halo, and every shift is an even number of rows.
template <class P>
struct ResidentLayout {
  ResidentLayout(const Walk& walk, int warp_fragments, int warps_down, int warps_across)
      : warp_fragments(warp_fragments),
        warps_down(warps_down),
        warp_tiles(warps_down * warps_across),
        splits(kWarps / warp_tiles),
        rows(warps_down * warp_fragments * kFragment),
        columns(warps_across * kFragment),
        row_blocks(ceil_div(walk.length, rows)),
        team(row_blocks * ceil_div(walk.depth, columns)),
        window_pitch(walk.depth + P::kVector),
        weight_pitch(walk.causal_count * walk.depth + P::kVector),
        sum_pitch(columns + 4) {
    for (int t = 0; t < walk.causal_count; ++t) halo = std::max(halo, std::abs(walk.taps[t].shift));
    window_rows = rows + 4 * halo;
    while (row_lanes_log2 < 5 && P::kVector << row_lanes_log2 < walk.depth) ++row_lanes_log2;
    constexpr int kValue = sizeof(typename P::Value), kWord = 4;
    window_at = columns * weight_pitch * kValue;
    sources_at = window_at + std::max(window_rows * window_pitch * kValue, splits * rows * sum_pitch * kWord);
    offsets_at = sources_at + window_rows * kWord;
    bytes = offsets_at + walk.causal_count * walk.depth / P::kDepth * kWord;
  }

  int warp_fragments, warps_down, warp_tiles, splits;
  int rows, columns, row_blocks, team;
  int window_pitch, weight_pitch, sum_pitch;
  int halo = 0, window_rows;
  int row_lanes_log2 = 0;                        // threads that load one row of the window
  int window_at, sources_at, offsets_at, bytes;  // the weights come first; the sums reuse the window

  __device__ __forceinline__ int position(int row) const { return row / 2 + row % 2 * (rows / 2); }
};

template <class P>
struct ResidentArgs {
  Product<typename P::Value> product;
  ResidentLayout<P> layout;
  unsigned* counters;  // of the images' teams
};

template <class P>
class ResidentBlock {
  using T = typename P::Value;
  static constexpr int kOutside = -1;
  const Product<T>& product;
  const Walk& walk;
  const ResidentLayout<P>& layout;
  T* const weights = shared_at<T>(0);
  T* const window = shared_at<T>(layout.window_at);
  int* const sources = shared_at<int>(layout.sources_at);  // the position that each row of the window shows
  int* const offsets = shared_at<int>(layout.offsets_at);  // where in the window each fragment product starts

  const int warp = threadIdx.x / kWarpSize;
  const int split = warp / layout.warp_tiles;
  const int warp_row = warp % layout.warps_down * layout.warp_fragments * kFragment;
  const int warp_column = warp % layout.warp_tiles / layout.warps_down * kFragment;
  const int products_per_tap = walk.depth / P::kDepth;

 public:
  float* const sums = shared_at<float>(layout.window_at);
  const int first_position = blockIdx.x % layout.row_blocks * layout.rows;
  const int first_channel = blockIdx.x / layout.row_blocks * layout.columns;

  // Needs no barrier of its own: the first window is all zeros, and a barrier follows it.
  __device__ __forceinline__ explicit ResidentBlock(const ResidentArgs<P>& args)
      : product(args.product), walk(args.product.walk), layout(args.layout) {
    const int vectors = walk.causal_count * walk.depth / P::kVector;
#pragma unroll 4
    for (int i = threadIdx.x; i < layout.columns * vectors; i += kThreads) {
      const int column = i / vectors, k = i % vectors * P::kVector;
      const int channel = first_channel + column;
      const uint4 vector = channel < walk.depth ? *product.weight_vector(channel, k) : uint4{};
      *reinterpret_cast<uint4*>(weights + column * layout.weight_pitch + k) = vector;
    }
#pragma unroll 1
    for (int row = threadIdx.x; row < layout.window_rows; row += kThreads) {
      const int position = first_position + layout.position(row) - layout.halo;
      const bool inside = position >= 0 && position < walk.length;
      sources[row] = inside ? position : walk.wrap ? (position + walk.length) % walk.length : kOutside;
    }
#pragma unroll 1
    for (int i = threadIdx.x; i < walk.causal_count * products_per_tap; i += kThreads) {
      const int row = 2 * (layout.halo + walk.taps[i / products_per_tap].shift);
      offsets[i] = row * layout.window_pitch + i % products_per_tap * P::kDepth;
    }
  }

  // Other blocks wrote the slice, so it is read from L2: this multiprocessor's L1 may hold an older line.
  __device__ __forceinline__ void load_window(int image, int step) const {
    constexpr int kInFlight = 6;
    const int lanes = 1 << layout.row_lanes_log2, row_stride = kThreads >> layout.row_lanes_log2;
    for (int channel = (threadIdx.x & (lanes - 1)) * P::kVector; channel < walk.depth; channel += lanes * P::kVector) {
      const bool exists = step >= 0 && channel < walk.pitch;
      for (int first = threadIdx.x >> layout.row_lanes_log2; first < layout.window_rows;
           first += kInFlight * row_stride) {
        uint4 vectors[kInFlight] = {};
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
          const int row = first + i * row_stride;
          const int position = exists && row < layout.window_rows ? sources[row] : kOutside;
          if (position == kOutside) continue;
          const T* from = product.source + walk.pixel({image, step, position}) * walk.pitch + channel;
          vectors[i] = __ldcg(reinterpret_cast<const uint4*>(from));
        }
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
          const int row = first + i * row_stride;
          if (row >= layout.window_rows) continue;
          *reinterpret_cast<uint4*>(window + row * layout.window_pitch + channel) = vectors[i];
        }
      }
    }
  }

  template <class Tile>
  __device__ __forceinline__ void multiply(Tile& tile, TapRange taps) const {
    if (split >= layout.splits) return;
    const T* a = window + warp_row * layout.window_pitch;
    const T* b = weights + warp_column * layout.weight_pitch;
    const auto add = [&](int i) {
      tile.add(a + offsets[i], layout.window_pitch, b + i * P::kDepth, layout.weight_pitch);
    };
    const int stride = layout.splits, end = taps.end * products_per_tap;
    int i = taps.first * products_per_tap + split;
    if constexpr (P::kOnTensorCores) {  // three products' loads overlap
#pragma unroll 1
      for (; i + 2 * stride < end; i += 3 * stride) add(i), add(i + stride), add(i + 2 * stride);
    }
#pragma unroll 1
    for (; i < end; i += stride) add(i);
  }

  template <class Tile>
  __device__ __forceinline__ void store(const Tile& tile) const {
    if (split >= layout.splits) return;
    tile.store(sums + (split * layout.rows + warp_row) * layout.sum_pitch + warp_column, layout.sum_pitch);
  }
};

// The grid is (team, images at once). A larger batch passes through it in waves.
template <class P, int kWarpFragments>
__global__ __launch_bounds__(kThreads, kWarpFragments == 1
                                           ? 2
                                           : 1) void resident_sweep(const __grid_constant__ ResidentArgs<P> args) {
  const Walk& walk = args.product.walk;
  const auto& update = args.product.update;
  const auto& layout = args.layout;
  const ResidentBlock<P> block(args);

  struct {
    int position, channel, sum;
    bool exists;
  } outputs[kWarpFragments];
#pragma unroll
  for (int i = 0; i < kWarpFragments; ++i) {
    const int first = (i * kThreads + threadIdx.x) * kChannelGroup;
    const int row = first / layout.columns, column = first % layout.columns;
    const int position = block.first_position + layout.position(row), channel = block.first_channel + column;
    outputs[i] = {position, channel, row * layout.sum_pitch + column,
                  row < layout.rows && position < walk.length && channel < walk.depth};
  }

  for (int image = blockIdx.y; image < walk.batch; image += gridDim.y) {
    const TeamBarrier team(args.counters, image);
    for (int step = 0; step < walk.steps; ++step) {
      typename Update<typename P::Value>::Operands operands[kWarpFragments];
#pragma unroll
      for (int i = 0; i < kWarpFragments; ++i) {
        if (outputs[i].exists) operands[i] = update.fetch(walk, {image, step, outputs[i].position}, outputs[i].channel);
      }

      // Only the newest slice waits for the team. The older ones fill the time that its signal takes.
      WarpTile<P, kWarpFragments, 1> tile;
      for (int first = 0; first < walk.causal_count; first = walk.taps[first].lag_end) {
        const Tap tap = walk.taps[first];
        if (tap.lag_end == walk.causal_count) team.wait(unsigned(step) * layout.team);
        block.load_window(image, step - tap.lag);
        __syncthreads();
        block.multiply(tile, {first, tap.lag_end});
        __syncthreads();
      }
      block.store(tile);
      __syncthreads();

#pragma unroll
      for (int i = 0; i < kWarpFragments; ++i) {
        if (!outputs[i].exists) continue;
        update.finish(walk, {image, step, outputs[i].position}, outputs[i].channel, operands[i],
                      total(block.sums + outputs[i].sum, layout.splits, layout.rows * layout.sum_pitch));
      }
      team.arrive();
    }
  }
}

}  // namespace btr

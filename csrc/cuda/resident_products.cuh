// The resident kernel's multiply.
#pragma once

#include "resident_layout.cuh"

namespace btr {

// The weights of a block's 16 output channels, and one warp's products with them.
template <class P, int kFragments, int kLags>
class ResidentProducts {
  using T = typename P::Value;
  using Tile = WarpTile<P, kFragments, 1>;
  static constexpr int kPitch = fragment_stride(kFragments) * P::kDepth;
  static constexpr int kHeld = held_chunks<P>(kArch, kFragments, kLags);

  const Walk& walk;
  const ResidentLayout<P>& layout;
  const int split, rounds;       // This warp takes chunks split, split + splits, ...
  const int window_at, sums_at;  // of this warp's first chunk and first row
  typename Tile::Right held[kHeld ? kHeld : 1][kSpan];
  Tile sums[kLags];

  __device__ __forceinline__ const T* window(int round) const {
    return shared_at<T>(kept(window_at + round * layout.round_bytes));
  }

  __device__ __forceinline__ const T* shared_weights(int round, int tap) const {
    const int chunk = split + round * layout.splits - layout.chunks_in_registers;
    return shared_at<T>((chunk * walk.tap_count + tap) * kFragmentBytes);
  }

  // Tap d meets fragment d + f of the window in fragment f of the sums. `load_tap(d)` makes `taps[d]` ready.
  template <class LoadTap>
  __device__ __forceinline__ void add_unrolled(const T* rows, const typename Tile::Right (&taps)[kSpan],
                                               LoadTap load_tap) {
    typename Tile::Left shifted[kSpan + kFragments - 1];
    const auto load_shifted = [&](int u) {
      Tile::load(shifted[u], rows + stored_row(u, kFragments) * P::kDepth, kPitch);
    };
    load_tap(0);
#pragma unroll
    for (int f = 0; f < kFragments; ++f) load_shifted(f);
#pragma unroll
    for (int d = 0; d < kSpan; ++d) {
#pragma unroll
      for (int f = 0; f < kFragments; ++f) {
        sums[Unrolled<kLags>::sum(d - kRadius)].add(f, shifted[d + f], taps[d]);
        if (f == 0 && d + 1 < kSpan) load_shifted(d + kFragments), load_tap(d + 1);  // while this tap is multiplied
      }
    }
  }

  __device__ __forceinline__ void add_unrolled() {
    sums[kLags - 1] = {};
#pragma unroll
    for (int round = 0; round < kHeld; ++round) {
      if (round > 0 && round == rounds) return;
      add_unrolled(window(round), held[round], [](int) {});
    }
#pragma unroll 1
    for (int round = kHeld; round < rounds; ++round) {
      typename Tile::Right taps[kSpan];
      add_unrolled(window(round), taps, [&](int d) {
        Tile::load(taps[d], shared_weights(round, Unrolled<kLags>::tap(d - kRadius, layout.hoisted)), P::kDepth);
      });
    }
  }

  __device__ __forceinline__ void add_any_stencil(int first_tap) {
    sums[kLags - 1] = {};
    int tap = first_tap;
#pragma unroll
    for (int sum = 0; sum < kLags; ++sum) {
#pragma unroll 1
      for (; tap < layout.sum_ends[sum]; ++tap) {
        const int first = layout.halo + walk.taps[tap].shift;
#pragma unroll 1
        for (int round = 0; round < rounds; ++round) {
          const T* const rows = window(round);
          const auto fragment = [&](int f) { return rows + stored_row(first + f, kFragments) * P::kDepth; };
          sums[sum].add(fragment, kPitch, shared_weights(round, tap), P::kDepth);
        }
      }
    }
  }

 public:
  const bool takes_part;

  __device__ __forceinline__ ResidentProducts(const ResidentArgs<P>& args, const ResidentThread& me)
      : walk(args.walk),
        layout(args.layout),
        split(kept(me.warp % layout.splits)),
        rounds(kept(ceil_div(layout.chunks - split, layout.splits))),
        window_at(kept(me.memory + layout.window_at + split * layout.chunk_bytes +
                       me.warp / layout.splits * fragment_stride(kFragments) * kFragmentBytes)),
        sums_at(kept(me.memory + layout.sums_at +
                     (split * layout.rows + me.warp / layout.splits * kFragments * kFragment) * kSumRowBytes)),
        takes_part(me.warp / layout.splits < layout.row_warps) {
    const int pitch = walk.tap_count * walk.depth;
    const T* const weights = args.weights + int64_t(me.first_channel) * pitch;
    if constexpr (kHeld > 0) {
#pragma unroll
      for (int round = 0; round < kHeld; ++round) {
        const int chunk = split + round * layout.splits;
        if (chunk >= layout.chunks_in_registers) break;
#pragma unroll
        for (int d = 0; d < kSpan; ++d) {
          const int tap = Unrolled<kLags>::tap(d - kRadius, layout.hoisted);
          Tile::load_from_global(held[round][d], weights + tap * walk.depth + chunk * P::kDepth, pitch);
        }
      }
    }
    // A warp copies one fragment at a time, and a lane half a row of it.
    const int lane = threadIdx.x % kWarpSize, fragments = (layout.chunks - layout.chunks_in_registers) * walk.tap_count;
    const T* const from = weights + lane / 2 * pitch + lane % 2 * P::kVector + layout.chunks_in_registers * P::kDepth;
#pragma unroll 4
    for (int i = threadIdx.x / kWarpSize; i < fragments; i += kWarps) {
      const T* const vector = from + i % walk.tap_count * walk.depth + i / walk.tap_count * P::kDepth;
      shared_at<uint4>(i * kFragmentBytes)[lane] = *reinterpret_cast<const uint4*>(vector);
    }
  }

  __device__ __forceinline__ void clear() {
#pragma unroll
    for (int sum = 0; sum < kLags; ++sum) sums[sum] = {};
  }

  // Adds the window's products, if it shows a slice.
  __device__ __forceinline__ void multiply(bool has_window) {
    const int first_tap = has_window ? 0 : kMaxTaps;
    if constexpr (P::kOnTensorCores) {
      has_window & layout.unrolled ? add_unrolled() : add_any_stencil(kept(first_tap));
    } else {
      add_any_stencil(first_tap);
    }
  }

  __device__ __forceinline__ void store_complete_sums() const {
    float* const complete = shared_at<float>(sums_at);
    if constexpr (kLags > 1) {
      layout.hoisted ? sums[1].store(complete, kFragment) : sums[0].store(complete, kFragment);
    } else {
      sums[0].store(complete, kFragment);
    }
  }

  __device__ __forceinline__ void rotate() {
#pragma unroll
    for (int sum = 1; sum < kLags; ++sum) sums[sum - 1] = sums[sum];
  }
};

}  // namespace btr

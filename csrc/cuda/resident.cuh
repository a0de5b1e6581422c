// A whole pass in one launch. Each block keeps its weights on chip, and blocks hand each slice over through L2.
//
// A slice is loaded once, and multiplied by every tap at once. Taps that reach further back add to sums that later
// steps complete, so an X keeps no old slices.
#pragma once

#include "resident_layout.cuh"
#include "update.cuh"

namespace btr {

template <class P>
struct ResidentArgs {
  Walk walk;
  ResidentLayout<P> layout;
  Maps<typename P::Value> maps;
  const uint4* source;               // the map that the taps read
  const typename P::Value* weights;  // [written][tap][read]
};

// PTX's numbered barriers, which open once `threads` threads have reached them. One that arrives does not wait.
#ifdef __NVCC__  // The emulator has its own.
__device__ __forceinline__ void barrier_sync(int number, int threads) {
  asm volatile("barrier.sync %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

__device__ __forceinline__ void barrier_arrive(int number, int threads) {
  asm volatile("barrier.arrive %0, %1;" ::"r"(number), "r"(threads) : "memory");
}
#endif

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

// One thread's part in loading a slice: the same 16 bytes of each row in a batch.
template <class P, int kFragments>
class WindowLoader {
  static constexpr int kInFlight = rows_in_flight(kFragments);
  static constexpr int kBatchBytes = stored_row(kInFlight, kFragments) * kChunkRowBytes;
  static_assert(stored_row(2 * kInFlight, kFragments) == 2 * stored_row(kInFlight, kFragments));

  const ResidentArgs<P>& args;
  const ResidentLayout<P>& layout = args.layout;
  const unsigned pixel_vectors = args.walk.pitch / P::kVector;
  int vector, first_batch, table_at, window_at;
  unsigned slice, limit;  // in vectors: this thread's first in the slice, and how many the wave's images may span
  Receiver<kInFlight> receiver;

  __device__ __forceinline__ void request(int batch) {
    const uint4* const table = shared_at<uint4>(table_at + batch * int(sizeof(RowSources)));
    const uint4 low = table[0], high = kInFlight > 4 ? table[1] : uint4{};
    const unsigned offsets[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    receiver.request(args.source + slice, offsets, limit);
  }

 public:
  __device__ __forceinline__ WindowLoader(const ResidentArgs<P>& args, const ResidentThread& me) : args(args) {
    table_at = kept(me.memory + layout.table_at);  // It ends with an empty batch, for the threads that load none.
#pragma unroll 1
    for (int row = me.member; row < (layout.batches + 1) * kInFlight; row += layout.group_threads()) {
      const bool is_read = row < layout.rows + 2 * layout.halo;
      const unsigned pixel = is_read ? layout.pixel_of(args.walk, me.first_row + row - layout.halo, true) : kNowhere;
      RowSources& batch = shared_at<RowSources>(table_at)[row / kInFlight];
      batch.offsets[row % kInFlight] = pixel == kNowhere ? kNowhere : pixel * pixel_vectors;
    }
    const int loader = me.member / (2 * layout.chunks);
    vector = me.member % (2 * layout.chunks);
    first_batch = kept(loader < layout.loaders ? min(loader, layout.batches) : layout.batches);
    window_at = kept(me.memory + layout.window_at + vector / 2 * layout.chunk_bytes + vector % 2 * int(sizeof(uint4)));
  }

  __device__ __forceinline__ void start_wave(int first_image) {
    const Walk& walk = args.walk;
    slice = walk.pixel({first_image, 0, 0}) * pixel_vectors + vector;
    limit = kept(vector < int(pixel_vectors) ? (walk.batch - first_image) * walk.image_pixels() * pixel_vectors : 0);
  }

  __device__ __forceinline__ void request_slice() { request(first_batch); }

  __device__ __forceinline__ void store_slice() {
#pragma unroll 1
    for (int batch = first_batch; batch < layout.batches;) {
      if (!layout.hoisted) receiver.wait_until_written();
      uint4* const rows = shared_at<uint4>(window_at + batch * kBatchBytes);
#pragma unroll
      for (int i = 0; i < kInFlight; ++i)
        rows[stored_row(i, kFragments) * kChunkRowBytes / sizeof(uint4)] = receiver.vectors[i];
      batch += layout.loaders;
      if (batch < layout.batches) request(batch);
    }
    slice += args.walk.step_stride * pixel_vectors;
  }
};

// One thread's part in finishing a step: a run of channels in one row.
template <class P, int kFragments>
class StepFinisher {
  static constexpr int kRun = run_length(kFragments), kRowRuns = kFragment / kRun;
  const ResidentArgs<P>& args;
  const ResidentLayout<P>& layout = args.layout;
  const int sums_at;
  const bool warp_finishes;
  unsigned pixel = kNowhere;  // from the wave's first image and this step
  int has_output;
  Update<typename P::Value, kRun> update;

  // The warps' partial sums, always added in the same order.
  template <int kSplits>
  __device__ __forceinline__ Floats<kRun> total() const {
    Floats<kRun> parts[kSplits];
#pragma unroll
    for (int i = 0; i < kSplits; ++i) parts[i] = *shared_at<Floats<kRun>>(sums_at + i * layout.rows * kSumRowBytes);
#pragma unroll
    for (int half = kSplits / 2; half > 0; half /= 2) {
#pragma unroll
      for (int i = 0; i < half; ++i) parts[i] += parts[half + i];
    }
    return parts[0];
  }

  static __device__ __forceinline__ int channel_of(const ResidentThread& me) {
    return me.first_channel + me.member % kRowRuns * kRun;
  }

 public:
  __device__ __forceinline__ StepFinisher(const ResidentArgs<P>& args, const ResidentThread& me)
      : args(args),
        sums_at(kept(me.memory + layout.sums_at + me.member * int(sizeof(Floats<kRun>)))),
        warp_finishes(me.member / kRowRuns < layout.rows),
        update(args.walk, args.maps, kept(channel_of(me))) {
    const int stored = me.member / kRowRuns, fragment = stored / kFragment;
    const int row = (fragment / kFragments * kFragment + stored % kFragment) * kFragments + fragment % kFragments;
    if (warp_finishes && channel_of(me) < args.walk.pitch)
      pixel = layout.pixel_of(args.walk, me.first_row + row, false);
  }

  __device__ __forceinline__ void start_wave(int first_image) {
    const Walk& walk = args.walk;
    has_output = kept(int(pixel < unsigned((walk.batch - first_image) * walk.image_pixels())));
    update.move_to(walk.pixel({first_image, 0, 0}) + pixel);
  }

  __device__ __forceinline__ void fetch(int step) {
    if (has_output) update.fetch(step + 1 < args.walk.steps ? args.walk.step_stride : 0);
  }

  __device__ __forceinline__ void finish(int step) {
    if (!has_output) return;
    const int splits = layout.splits;
    update.finish(step, splits == 8 ? total<8>() : splits == 4 ? total<4>() : splits == 2 ? total<2>() : total<1>());
  }

  // The threads that share a byte of the mask put it together.
  __device__ __forceinline__ void leave_step() {
    if (args.maps.role == Role::forward && warp_finishes) {
#pragma unroll
      for (int lanes = 1; lanes < kChannelGroup / kRun; lanes *= 2)
        update.bits |= __shfl_xor_sync(~0u, update.bits, lanes);
      if (has_output) update.store_mask();
    }
    update.move_by(args.walk.step_stride);
  }
};

// Two groups of warps take turns on the tensor cores, so one multiplies while the other waits for L2.
template <class P, int kFragments, int kLags>
__global__ __launch_bounds__(kThreads, 1) void resident_pass(const __grid_constant__ ResidentArgs<P> args) {
  const Walk& walk = args.walk;
  const ResidentLayout<P>& layout = args.layout;
  const ResidentThread me(layout);
  ResidentProducts<P, kFragments, kLags> products(args, me);
  WindowLoader<P, kFragments> loader(args, me);
  StepFinisher<P, kFragments> finisher(args, me);

  // A group's turn comes when its window is complete and the other group, if any, has issued its products.
  const int own_turn = 1 + me.group, others_turn = 2 - me.group, own_sums = 3 + me.group;
  const auto pass_turn = [&] {
    if (layout.groups == 2) barrier_arrive(others_turn, kThreads);
  };
  __syncthreads();  // The weights and the tables are in place.
  if (me.group == 1) pass_turn();
#pragma unroll 1
  for (int wave_first = 0; wave_first < walk.batch; wave_first += layout.groups * layout.images) {
    const int first_image = min(wave_first + me.group * layout.images, walk.batch);
    products.clear();
    loader.start_wave(first_image);
    finisher.start_wave(first_image);
    if (layout.hoisted) loader.request_slice(), loader.store_slice();  // These taps start from their own step's slice.
    finisher.fetch(0);
#pragma unroll 1
    for (int step = 0, has_window = layout.hoisted;; ++step, has_window = true) {
      barrier_sync(own_turn, kThreads);  // The window is complete, and the last sums have been read.
      if (products.takes_part) {
        products.multiply(has_window);
        pass_turn();
        products.store_complete_sums();
      } else {
        pass_turn();
      }
      barrier_sync(own_sums, layout.group_threads());  // The sums are complete, and the window has been read.
      finisher.finish(step);
      if (step + 1 == walk.steps) break;
      loader.request_slice();
      finisher.leave_step();  // What nobody waits for is done while the slice is on its way.
      finisher.fetch(step + 1);
      products.rotate();
      loader.store_slice();
    }
    finisher.leave_step();
  }
  if (layout.groups == 2 && me.group == 0) barrier_sync(own_turn, kThreads);  // leaves no barrier half full
}

}  // namespace btr

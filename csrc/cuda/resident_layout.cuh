// How the resident kernel divides a pass among blocks and warps, and what each block keeps on chip.
//
// The slices of several images are laid end to end, with a gap between them, as the rows of one product. A block
// owns some rows and 16 output channels. Its depth is cut into chunks of input channels, which its warps share out.
//
// Row r of a warp's fragment f is row r × fragments + f of its tile. A shift by one position then turns each fragment
// into the next, so nine taps load fragments + 8 of them, not 9 × fragments.
#pragma once

#include "update.cuh"

namespace btr {

constexpr int kChunkRowBytes = 32, kFragmentBytes = kFragment * kChunkRowBytes;
constexpr int kSumRowBytes = kFragment * sizeof(float);
constexpr unsigned kNowhere = ~0u;
constexpr int kMaxFragments = 3;
constexpr int kRadius = 4, kSpan = 2 * kRadius + 1;  // of the papers' kernels, whose multiply is unrolled
constexpr int kMaxLags = kRadius + 1;

// Which of a warp's running sums a tap adds to. Sum 0 is complete after this step, sum 1 after the next, and so on.
// Hoisted taps complete sum 1, so that those of an X fall on the same sums as its causal ones.
__host__ __device__ constexpr int sum_of_lag(int lag, bool hoisted) { return hoisted ? lag + 1 : lag - 1; }

// Where the unrolled multiply takes the tap with each shift to be, in a line (one lag) and in an X.
template <int kLags>
struct Unrolled {
  static __host__ __device__ constexpr int sum(int shift) { return kLags == 1 ? 0 : shift < 0 ? -shift : shift; }

  // Hoisted taps lack the centre. Any other stands in for it, since they discard sum 0.
  static __host__ __device__ constexpr int tap(int shift, bool hoisted) {
    return kLags == 1 ? kRadius + shift : shift == 0 ? 0 : 2 * sum(shift) - (shift < 0) - hoisted;
  }

  static bool fits(const Walk& walk, bool hoisted) {
    bool fits = walk.tap_count == kSpan - hoisted;
    for (int shift = -kRadius; shift <= kRadius; ++shift) {
      const Tap found = walk.taps[tap(shift, hoisted)];
      fits &= (hoisted && shift == 0) || (found.shift == shift && sum_of_lag(found.lag, hoisted) == sum(shift));
    }
    return fits;
  }
};

// How many chunks of weights each warp keeps in registers, in the unrolled multiply.
template <class P>
__host__ __device__ constexpr int held_chunks(int arch, int fragments, int lags) {
  // Of a thread's 255, for weights and sums. An X gets fewer, since its sums stay live while a window is loaded.
  const int budget = lags == 1 ? 170 : 152;
  constexpr int kMost = sizeof(typename P::Value) == 2 ? 4 : 3;  // Float32 operands wait in twice the registers.
  constexpr int kSumRegisters = 8;
  const int chunk_registers = kSpan * (arch < 75 ? 8 : 4);  // Volta holds each value twice
  const int chunks_that_fit = (budget - fragments * lags * kSumRegisters) / chunk_registers;
  return arch < P::kTensorArch ? 0 : chunks_that_fit < kMost ? chunks_that_fit : kMost;
}

// The choices that the planner makes.
struct Tiling {
  int groups;     // of warps, each with images of its own: with two, one multiplies while the other waits for L2
  int fragments;  // of rows, for each warp
  int splits;     // warps that share out the chunks of the same rows

  __host__ __device__ int group_threads() const { return kThreads >> (groups - 1); }
};

// A window is [chunk][row][kDepth]. A fragment's rows lie an odd number of rows apart, since with WMMA's 32-byte
// strides that has the fewest bank conflicts. So with two fragments, every third row is left empty.
__host__ __device__ constexpr int fragment_stride(int fragments) { return fragments | 1; }
__host__ __device__ constexpr unsigned stored_row(unsigned row, int fragments) {
  return row / fragments * fragment_stride(fragments) + row % fragments;
}

// The consecutive rows that a thread loads at once. Four warps then load a whole window of 128 channels.
__host__ __device__ constexpr int rows_in_flight(int fragments) { return fragments == 1 ? 3 : fragments + 4; }

// Where in the map those rows are, in vectors from the wave's first image and this step.
struct alignas(16) RowSources {
  unsigned offsets[8];
};

// The channels that a thread finishes: the fewest with which four warps cover a warp's fragments.
__host__ __device__ constexpr int run_length(int fragments) { return 1 << fragments; }

template <class P>
struct ResidentLayout : Tiling {
  ResidentLayout(const Walk& walk, bool hoisted, Tiling tiling, int arch)
      : Tiling(tiling),
        hoisted(hoisted),
        lags(sum_of_lag(walk.taps[walk.tap_count - 1].lag, hoisted) + 1),
        row_warps(kWarps / groups / std::max(splits, fragments * kChannelGroup / run_length(fragments))),
        rows(row_warps * fragments * kFragment),
        chunks(ceil_div(walk.pitch, P::kDepth)) {
    for (int t = 0; t < walk.tap_count; ++t) {
      halo = std::max(halo, std::abs(walk.taps[t].shift));
      if (const int sum = sum_of_lag(walk.taps[t].lag, hoisted); sum < kMaxLags) sum_ends[sum] = t + 1;
    }
    period = walk.length + (walk.wrap ? 2 * halo : halo);
    unrolled = arch >= P::kTensorArch &&
               (lags == 1 ? Unrolled<1>::fits(walk, hoisted) : Unrolled<kMaxLags>::fits(walk, hoisted));
    if (unrolled) chunks_in_registers = std::min(chunks, splits * held_chunks<P>(arch, fragments, lags));

    batches = ceil_div(rows + 2 * halo, rows_in_flight(fragments));
    // An odd number of rows, so that a row's chunks fall in different banks.
    chunk_bytes = (stored_row(batches * rows_in_flight(fragments), fragments) | 1) * kChunkRowBytes;
    round_bytes = splits * chunk_bytes;
    loaders = group_threads() / (2 * chunks);

    window_at = (chunks - chunks_in_registers) * walk.tap_count * kFragmentBytes;
    sums_at = window_at + chunks * chunk_bytes;
    table_at = sums_at + splits * rows * kSumRowBytes;
    group_bytes = round_up(table_at + (batches + 1) * sizeof(RowSources), 128) - window_at;
    bytes = window_at + groups * group_bytes;
  }

  bool hoisted, unrolled;
  int lags;
  int sum_ends[kMaxLags] = {};  // one past the last tap of each sum, or 0 if it has none
  int row_warps, rows;          // of a group
  int chunks, chunks_in_registers = 0;
  int halo = 0, period;  // rows from one image to the next
  int images = 1;        // of a group at once. A larger batch passes through in waves.
  int row_blocks = 1;

  int batches, chunk_bytes;  // of a window: its batches of rows in flight, and the size of one chunk of it
  int round_bytes;           // from one of a warp's chunks to its next
  int loaders;               // sets of threads, each of which loads a batch

  // Shared memory holds the other weights as [chunk][tap][16][kDepth]. Then come each group's window, its partial
  // sums as [split][row][16], and a table of where in the map each row of the window comes from.
  int window_at, sums_at, table_at, group_bytes, bytes;

  // A row's pixel, from the wave's first image and this step. Gaps are read as zeros, or as the ends of a circle.
  __device__ __forceinline__ unsigned pixel_of(const Walk& walk, int row, bool is_read) const {
    const int image = (row + halo) / period, unwrapped = row - image * period;
    const int position = is_read ? walk.wrapped(unwrapped) : unwrapped;
    const bool exists = image < images && walk.holds(position);
    return exists ? image * walk.image_pixels() + position * walk.position_stride : kNowhere;
  }
};

template <class P>
struct ResidentArgs {
  Walk walk;
  ResidentLayout<P> layout;
  Maps<typename P::Value> maps;
  const uint4* source;               // the map that the taps read
  const typename P::Value* weights;  // [written][tap][read]
};

// Where a thread stands.
struct ResidentThread {
  template <class P>
  __device__ __forceinline__ explicit ResidentThread(const ResidentLayout<P>& layout)
      : group(threadIdx.x / layout.group_threads()),
        member(threadIdx.x % layout.group_threads()),
        warp(member / kWarpSize),
        memory(group * layout.group_bytes),
        first_row(blockIdx.x % layout.row_blocks * layout.rows),
        first_channel(blockIdx.x / layout.row_blocks * kFragment) {}

  int group, member, warp;  // the last two within the group
  int memory;               // the group's offset in shared memory
  int first_row, first_channel;
};

}  // namespace btr

// How the resident kernel brings a slice into shared memory.
#pragma once

#include "resident_layout.cuh"

namespace btr {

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

}  // namespace btr

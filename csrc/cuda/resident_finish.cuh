// How the resident kernel turns its warps' partial sums into a slice.
#pragma once

#include "resident_layout.cuh"

namespace btr {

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

}  // namespace btr

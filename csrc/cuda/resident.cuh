// A whole pass in one launch. Each block keeps its weights on chip, and blocks hand each slice over through L2.
//
// A slice is loaded once, and multiplied by every tap at once. Taps that reach further back add to sums that later
// steps complete, so an X keeps no old slices.
#pragma once

#include "resident_finish.cuh"
#include "resident_products.cuh"
#include "resident_window.cuh"

namespace btr {

// PTX's numbered barriers, which open once `threads` threads have reached them. One that arrives does not wait.
#ifdef __NVCC__  // The emulator has its own.
__device__ __forceinline__ void barrier_sync(int number, int threads) {
  asm volatile("barrier.sync %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

__device__ __forceinline__ void barrier_arrive(int number, int threads) {
  asm volatile("barrier.arrive %0, %1;" ::"r"(number), "r"(threads) : "memory");
}
#endif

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

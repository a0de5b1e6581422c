// Where a team of blocks meets. Only for cooperative launches, which guarantee that every member is running.
#pragma once

#include <cuda/atomic>

#include "runtime.cuh"

namespace btr {

// One thread releases and acquires at device scope, and the block's own barriers extend that to the others.
class TeamBarrier {
  static constexpr int kStride = 32;               // a cache line for each team
  static constexpr int kDelegate = kThreads - 1;   // the least likely to have loads of its own to wait for
  static constexpr unsigned kMaxPolls = 1u << 27;  // a minute or so
  cuda::atomic_ref<unsigned, cuda::thread_scope_device> arrivals;

 public:
  static unsigned* counters(const Queue& queue, int64_t teams) {
    unsigned* const counters = scratch<unsigned>(queue, teams * kStride);
    check(cudaMemsetAsync(counters, 0, teams * kStride * sizeof(unsigned), stream_of(queue)), "clear counters");
    return counters;
  }

  __device__ __forceinline__ TeamBarrier(unsigned* counters, int64_t team) : arrivals(counters[team * kStride]) {}

  __device__ __forceinline__ void arrive() const {
    __syncthreads();
    if (threadIdx.x == kDelegate) arrivals.fetch_add(1, cuda::std::memory_order_release);
  }

  // Each block waits between its arrivals, so none gets a meeting ahead and one running count is enough.
  __device__ __forceinline__ void wait(unsigned expected) const {
    if (threadIdx.x == kDelegate) {
      for (unsigned polls = 0; int(arrivals.load(cuda::std::memory_order_acquire) - expected) < 0; ++polls) {
        if (polls == kMaxPolls) __trap();
      }
    }
    __syncthreads();
  }
};

}  // namespace btr

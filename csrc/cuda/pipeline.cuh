// The main loop of a tiled product: later stages travel to shared memory while one is multiplied.
#pragma once

#include <cuda_pipeline_primitives.h>

#include <type_traits>

#include "runtime.cuh"

namespace btr {

__host__ __device__ constexpr int pipeline_buffers(int arch) { return arch >= 80 ? 4 : 2; }

// A block with fewer stages than this spends its time filling the pipeline and storing sums.
constexpr int kFewestStages = 8;

// Both kinds copy 16 bytes a slot, and zeros for a null source. `land` completes the oldest stage.

// From sm_80, straight to shared memory.
struct AsynchronousCopies {
  __device__ __forceinline__ void start(int, uint4* to, const uint4* from) {
    if (from)
      __pipeline_memcpy_async(to, from, sizeof(uint4));
    else
      *to = {};
  }
  __device__ __forceinline__ void commit() { __pipeline_commit(); }
  template <class Stages>
  __device__ __forceinline__ void land(const Stages&, int) {
    __pipeline_wait_prior(pipeline_buffers(80) - 2);
  }
};

// Before sm_80, a stage waits in registers.
template <int kSlots>
struct RegisterCopies {
  uint4 held[kSlots];

  __device__ __forceinline__ void start(int slot, uint4*, const uint4* from) { held[slot] = from ? *from : uint4{}; }
  __device__ __forceinline__ void commit() {}
  template <class Stages>
  __device__ __forceinline__ void land(const Stages& stages, int buffer) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      if (stages.fills(slot)) *shared_at<uint4>(buffer + stages.byte_offset(slot)) = held[slot];
    }
  }
};

// `stages` describes one thread's part in a buffer of Stages::kBytes:
//   fills(slot), byte_offset(slot)   whether it fills each of kSlots slots, and at which byte
//   seek(stage), from[slot]          where the slots come from; stages are sought in order
//   multiply(buffer)                 consumes the full buffer at that byte of shared memory
template <class Stages>
__device__ __forceinline__ void run_pipeline(Stages& stages, int first, int end) {
  constexpr int kBuffers = pipeline_buffers(kArch), kAhead = kBuffers - 1, kSlots = Stages::kSlots;
  static_assert(kBuffers * Stages::kBytes <= (kArch >= 80 ? 99 : 64) * 1024, "too much for sm_86, or for sm_75");
  std::conditional_t<(kArch >= 80), AsynchronousCopies, RegisterCopies<kSlots>> copies;
  const auto buffer = [](unsigned stage) -> int { return stage % kBuffers * Stages::kBytes; };

#pragma unroll 1
  for (int stage = first - kAhead; stage < end; ++stage) {
    if (stage >= first) {
      copies.land(stages, buffer(stage));
      __syncthreads();  // This stage's buffer is full, and the one before it is free.
    }
    if (stage + kAhead < end) {
      stages.seek(stage + kAhead);
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        if (!stages.fills(slot)) continue;
        copies.start(slot, shared_at<uint4>(buffer(stage + kAhead) + stages.byte_offset(slot)), stages.from[slot]);
      }
    }
    copies.commit();
    if (stage >= first) stages.multiply(buffer(stage));
  }
}

}  // namespace btr

// How blocks hand a slice to each other: every 32-bit word of the map is its own "ready" flag.
//
// An earlier kernel fills the map with kUnwritten, and each word is then written once. A reader loads a word until it
// is something else. That takes one trip to L2 each way, and needs no fence, since no other memory is vouched for.
// PTX treats a relaxed vector access as one atomic access for each of its words, in no order, so all four are checked.
#pragma once

#include "runtime.cuh"

namespace btr {

constexpr unsigned kUnwritten = 0xffffffff;  // NaN as one float32, and as two float16 or bfloat16
constexpr unsigned kMaxPolls = 1u << 27;     // a minute or so

#ifdef __NVCC__  // The emulator has its own.
__device__ __forceinline__ void load_relaxed(uint4& words, const uint4* from, bool wanted) {
  asm volatile(
      "{.reg .pred wanted; setp.ne.u32 wanted, %5, 0;"
      " @wanted ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];}"
      : "+r"(words.x), "+r"(words.y), "+r"(words.z), "+r"(words.w)
      : "l"(__cvta_generic_to_global(from)), "r"(unsigned(wanted))
      : "memory");
}

template <int kWords>
__device__ __forceinline__ void store_relaxed(unsigned* to, const unsigned (&w)[kWords]) {
  const auto address = __cvta_generic_to_global(to);
  if constexpr (kWords == 1) {
    asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(address), "r"(w[0]) : "memory");
  } else if constexpr (kWords == 2) {
    asm volatile("st.relaxed.gpu.global.v2.u32 [%0], {%1, %2};" ::"l"(address), "r"(w[0]), "r"(w[1]) : "memory");
  } else {
#pragma unroll
    for (int i = 0; i < kWords; i += 4) {
      asm volatile("st.relaxed.gpu.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(address + i * sizeof(unsigned)),
                   "r"(w[i]), "r"(w[i + 1]), "r"(w[i + 2]), "r"(w[i + 3])
                   : "memory");
    }
  }
}
#endif

__device__ __forceinline__ bool unwritten(uint4 words) {
  return ((words.x == kUnwritten) | (words.y == kUnwritten)) | ((words.z == kUnwritten) | (words.w == kUnwritten));
}

// A NaN that happens to be kUnwritten becomes the NaN next to it.
template <int kWords>
__device__ __forceinline__ void publish(unsigned* to, const unsigned (&words)[kWords]) {
  unsigned written[kWords];
#pragma unroll
  for (int i = 0; i < kWords; ++i) written[i] = min(words[i], kUnwritten - 1);
  store_relaxed(to, written);
}

// Hides how a value came about, or the compiler would work it out again at each use to save its register.
template <class Value>
__device__ __forceinline__ Value kept(Value value) {
#ifdef __NVCC__
  if constexpr (sizeof value == 8) {
    asm volatile("" : "+l"(value));
  } else {
    asm volatile("" : "+r"(value));
  }
#endif
  return value;
}

// Some loads in flight together.
template <int kCount>
class Receiver {
  const uint4* sources[kCount];

 public:
  uint4 vectors[kCount];

  // An offset from `limit` on gives zeros.
  __device__ __forceinline__ void request(const uint4* first, const unsigned* offsets, unsigned limit) {
    first = kept(first);
#pragma unroll
    for (int i = 0; i < kCount; ++i) sources[i] = kept(first + offsets[i]), vectors[i] = {};
#pragma unroll
    for (int i = 0; i < kCount; ++i) load_relaxed(vectors[i], sources[i], offsets[i] < limit);
  }

  // The writers must be running, which only a cooperative launch promises.
  __device__ __forceinline__ void wait_until_written() {
#pragma unroll 1
    for (unsigned polls = 0;; ++polls) {
      bool missing[kCount], any_missing = false;
#pragma unroll
      for (int i = 0; i < kCount; ++i) any_missing |= missing[i] = unwritten(vectors[i]);
      if (!any_missing) return;
#pragma unroll
      for (int i = 0; i < kCount; ++i) load_relaxed(vectors[i], sources[i], missing[i]);
      if (polls == kMaxPolls) __trap();
    }
  }
};

}  // namespace btr

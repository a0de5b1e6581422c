// A warp's share of a matrix product, on tensor cores or in scalar float32, from operands in shared memory.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <mma.h>

#include <type_traits>

#include "runtime.cuh"

namespace btr {

namespace wmma = nvcuda::wmma;

#if __CUDA_ARCH__ >= 800
using Tf32Operand = wmma::precision::tf32;
#else
using Tf32Operand = void;
#endif

// How values are stored, what tensor cores take them as, and the first architecture that can.
template <class Stored, class Multiplied, int kFirstArch>
struct Precision {
  using Value = Stored;
  using Operand = Multiplied;
  static constexpr int kTensorArch = kFirstArch;
  static constexpr bool kOnTensorCores = kArch >= kFirstArch;  // for device code only
  static constexpr int kVector = 16 / sizeof(Value);           // values in one 16-byte access
  static constexpr int kDepth = 2 * kVector;                   // of one fragment product
};

struct Float16 : Precision<__half, __half, 70> {};
struct BFloat16 : Precision<__nv_bfloat16, __nv_bfloat16, 80> {};
struct Tf32 : Precision<float, Tf32Operand, 80> {};
struct Float32 : Precision<float, void, std::numeric_limits<int>::max()> {};

constexpr int kFragment = 16;

template <class Fragment, class T>
__device__ __forceinline__ void load_fragment(Fragment& fragment, const T* first, int pitch) {
  wmma::load_matrix_sync(fragment, first, pitch);
}

// For bfloat16 and TF32, nvcc emits this same instruction without ".shared", which costs four loads in place of one.
#if defined(__NVCC__) && __CUDA_ARCH__ >= 800
#define LOAD_FROM_SHARED(use, layout, P, depth, type)                                                \
  __device__ __forceinline__ void load_fragment(                                                     \
      wmma::fragment<wmma::matrix_##use, 16, 16, depth, P::Operand, wmma::layout##_major>& fragment, \
      const P::Value* first, int pitch) {                                                            \
    unsigned words[4];                                                                               \
    static_assert(sizeof words == sizeof fragment.x);                                                \
    asm volatile("wmma.load." #use ".sync.aligned." #layout ".m16n16k" #depth ".shared." #type       \
                 " {%0, %1, %2, %3}, [%4], %5;"                                                      \
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])                    \
                 : "r"(unsigned(__cvta_generic_to_shared(first))), "r"(pitch)                        \
                 : "memory");                                                                        \
    memcpy(fragment.x, words, sizeof words);                                                         \
  }
#define LOAD_BOTH_TYPES(use, layout) \
  LOAD_FROM_SHARED(use, layout, BFloat16, 16, bf16) LOAD_FROM_SHARED(use, layout, Tf32, 8, tf32)
LOAD_BOTH_TYPES(a, row)
LOAD_BOTH_TYPES(a, col)
LOAD_BOTH_TYPES(b, row)
LOAD_BOTH_TYPES(b, col)
#undef LOAD_BOTH_TYPES
#undef LOAD_FROM_SHARED
#endif

// Both tiles hold kDown × kAcross fragments of sums[m][n] += Σ a[m][k] · b[n][k], for k < P::kDepth. `a(i)` points at
// the left operand's fragment i. With kDepthOuter the operands are stored as a[k][m] and b[k][n].
// Pointers and pitches must be multiples of 32 bytes.

template <class P, int kDown, int kAcross, bool kDepthOuter>
class TensorTile {
  using T = typename P::Value;
  template <class Use, bool kRowMajor>
  using Operand = wmma::fragment<Use, kFragment, kFragment, P::kDepth, typename P::Operand,
                                 std::conditional_t<kRowMajor, wmma::row_major, wmma::col_major>>;

  wmma::fragment<wmma::accumulator, kFragment, kFragment, P::kDepth, float> sums[kDown][kAcross];

  template <class Fragment>
  static __device__ __forceinline__ void round_to_operand([[maybe_unused]] Fragment& fragment) {
#if __CUDA_ARCH__ >= 800
    if constexpr (std::is_same_v<T, float>) {
#pragma unroll
      for (int i = 0; i < fragment.num_elements; ++i) fragment.x[i] = wmma::__float_to_tf32(fragment.x[i]);
    }
#endif
  }

 public:
  using Left = Operand<wmma::matrix_a, !kDepthOuter>;
  using Right = Operand<wmma::matrix_b, kDepthOuter>;

  template <class Fragment>
  static __device__ __forceinline__ void load(Fragment& fragment, const T* shared, int pitch) {
    load_fragment(fragment, shared, pitch);
    round_to_operand(fragment);
  }

  static __device__ __forceinline__ void load_from_global(Right& fragment, const T* global, int pitch) {
    wmma::load_matrix_sync(fragment, global, pitch);
    round_to_operand(fragment);
  }

  __device__ __forceinline__ TensorTile() {
#pragma unroll
    for (int i = 0; i < kDown * kAcross; ++i) wmma::fill_fragment(sums[i / kAcross][i % kAcross], 0.0f);
  }

  __device__ __forceinline__ void add(int m, const Left& left, const Right& right, int n = 0) {
    wmma::mma_sync(sums[m][n], left, right, sums[m][n]);
  }

  template <class Fragments>
  __device__ __forceinline__ void add(Fragments a, int a_pitch, const T* b, int b_pitch) {
    Right right[kAcross];
#pragma unroll
    for (int n = 0; n < kAcross; ++n) load(right[n], b + n * kFragment * (kDepthOuter ? 1 : b_pitch), b_pitch);
#pragma unroll
    for (int m = 0; m < kDown; ++m) {
      Left left;
      load(left, a(m), a_pitch);
#pragma unroll
      for (int n = 0; n < kAcross; ++n) add(m, left, right[n], n);
    }
  }

  __device__ __forceinline__ void store(float* out, int pitch) const {
#pragma unroll
    for (int i = 0; i < kDown * kAcross; ++i) {
      const int m = i / kAcross, n = i % kAcross;
      wmma::store_matrix_sync(out + (m * pitch + n) * kFragment, sums[m][n], pitch, wmma::mem_row_major);
    }
  }
};

// The lanes form an 8 × 4 grid that is repeated over the tile.
template <class P, int kDown, int kAcross, bool kDepthOuter>
class ScalarTile {
  using T = typename P::Value;
  static constexpr int kLaneRows = 8, kLaneColumns = 4, kRun = 4;
  static constexpr int kRows = kDown * kFragment / kLaneRows, kColumns = kAcross * kFragment / kLaneColumns;
  struct alignas(kRun * sizeof(T)) Run {
    T values[kRun];
  };

  float sums[kRows][kColumns] = {};

  static __device__ __forceinline__ int row(int m) { return m * kLaneRows + threadIdx.x % kWarpSize / kLaneColumns; }
  static __device__ __forceinline__ int column(int n) { return n * kLaneColumns + threadIdx.x % kLaneColumns; }

  static __device__ __forceinline__ Run load(const T* operand, int index, int k, int pitch) {
    if constexpr (kDepthOuter) {
      const T* first = operand + k * pitch + index;
      return {{first[0], first[pitch], first[2 * pitch], first[3 * pitch]}};
    } else {
      return *reinterpret_cast<const Run*>(operand + index * pitch + k);
    }
  }

 public:
  struct Right {};  // Operands are never held in registers.

  template <class Fragments>
  __device__ __forceinline__ void add(Fragments a, int a_pitch, const T* b, int b_pitch) {
    constexpr int kFragmentRows = kFragment / kLaneRows;
#pragma unroll 1  // Unrolled, it trebles the build's time and size.
    for (int k = 0; k < P::kDepth; k += kRun) {
      Run right[kColumns];
#pragma unroll
      for (int n = 0; n < kColumns; ++n) right[n] = load(b, column(n), k, b_pitch);
#pragma unroll
      for (int m = 0; m < kRows; ++m) {
        const Run left = load(a(m / kFragmentRows), row(m % kFragmentRows), k, a_pitch);
#pragma unroll
        for (int i = 0; i < kRun * kColumns; ++i) {
          const int n = i % kColumns, along = i / kColumns;
          sums[m][n] += float(left.values[along]) * float(right[n].values[along]);
        }
      }
    }
  }

  __device__ __forceinline__ void store(float* out, int pitch) const {
#pragma unroll
    for (int i = 0; i < kRows * kColumns; ++i) {
      const int m = i / kColumns, n = i % kColumns;
      out[row(m) * pitch + column(n)] = sums[m][n];
    }
  }
};

template <class P, int kDown, int kAcross, bool kDepthOuter = false>
using WarpTile = std::conditional_t<P::kOnTensorCores, TensorTile<P, kDown, kAcross, kDepthOuter>,
                                    ScalarTile<P, kDown, kAcross, kDepthOuter>>;

}  // namespace btr

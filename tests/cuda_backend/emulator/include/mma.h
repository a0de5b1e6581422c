// WMMA without talk between lanes: each owns 2 × 4 of a fragment's sums, and loads the rows and columns for them.
// No card lays fragments out so, which checks that the kernels rely on no layout.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <type_traits>

namespace emulator {

constexpr int kLaneRows = 2, kLaneColumns = 4;

// Compiled without sanitizers, for speed: it touches only a thread's own fragments.
void multiply(float* sums, const float* a, const float* b, int depth, bool tf32);

inline int first_row() { return threadIdx.x % 32 / 4 * kLaneRows; }
inline int first_column() { return threadIdx.x % 4 * kLaneColumns; }

template <class T>
void check_alignment(const T* matrix, unsigned pitch) {
  require(reinterpret_cast<std::uintptr_t>(matrix) % 32 == 0, "a WMMA pointer must be a multiple of 32 bytes");
  require(pitch * sizeof(T) % 32 == 0, "a WMMA leading dimension must be a multiple of 32 bytes");
}

}  // namespace emulator

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major };
namespace precision {
struct tf32;
}

template <class Use, int kM, int kN, int kDepth, class T, class Layout = void>
struct fragment {
  static constexpr int kLines = std::is_same_v<Use, matrix_a> ? emulator::kLaneRows : emulator::kLaneColumns;
  static constexpr int num_elements = kLines * (std::is_same_v<Use, accumulator> ? emulator::kLaneRows : kDepth);
  float x[num_elements];
};

inline float __float_to_tf32(float value) {
  return value != value ? value : __builtin_bit_cast(float, (__builtin_bit_cast(unsigned, value) + 0x1000) & ~0x1fffu);
}

template <class Sums>
void fill_fragment(Sums& sums, float value) {
  for (float& sum : sums.x) sum = value;
}

template <class Use, int kDepth, class Operand, class Layout, class T>
void load_matrix_sync(fragment<Use, 16, 16, kDepth, Operand, Layout>& to, const T* matrix, unsigned pitch) {
  constexpr bool kLeft = std::is_same_v<Use, matrix_a>, kDepthInner = kLeft == std::is_same_v<Layout, row_major>;
  emulator::check_alignment(matrix, pitch);
  const int first = kLeft ? emulator::first_row() : emulator::first_column();
  for (int i = 0; i < to.num_elements; ++i) {
    const int line = first + i / kDepth, k = i % kDepth;
    to.x[i] = matrix[kDepthInner ? line * pitch + k : k * pitch + line];
  }
}

template <class Sums, int kDepth, class Operand, class Layout, class B>
void mma_sync(Sums& result, const fragment<matrix_a, 16, 16, kDepth, Operand, Layout>& a, const B& b,
              const Sums& sums) {
  result = sums;
  emulator::multiply(result.x, a.x, b.x, kDepth, std::is_same_v<Operand, precision::tf32>);
}

template <class Sums>
void store_matrix_sync(float* matrix, const Sums& sums, unsigned pitch, layout_t) {
  emulator::check_alignment(matrix, pitch);
  float* const corner = matrix + emulator::first_row() * pitch + emulator::first_column();
  for (int i = 0; i < sums.num_elements; ++i)
    corner[i / emulator::kLaneColumns * pitch + i % emulator::kLaneColumns] = sums.x[i];
}

}  // namespace nvcuda::wmma

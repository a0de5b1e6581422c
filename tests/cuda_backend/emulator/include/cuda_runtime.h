// Just enough of CUDA for an ordinary C++ compiler to build csrc/cuda. scheduler.cpp runs the threads.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <functional>

#define __host__
#define __device__
#define __global__
#define __shared__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes)

struct dim3 {
  unsigned x, y;
  dim3(unsigned x = 1, unsigned y = 1) : x(x), y(y) {}
};

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue, cudaErrorCooperativeLaunchTooLarge, cudaErrorNotSupported };
enum cudaDeviceAttr {
  cudaDevAttrMultiProcessorCount,
  cudaDevAttrMaxSharedMemoryPerBlockOptin,
  cudaDevAttrCooperativeLaunch
};
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
using cudaStream_t = struct Stream*;

struct cudaFuncAttributes {
  int ptxVersion, sharedSizeBytes;
};

namespace emulator {

constexpr int kThreads = 256;
constexpr int kMultiprocessors = 6;                                     // each holds one block
constexpr int kSharedBytes = (__CUDA_ARCH__ >= 800 ? 227 : 96) * 1024;  // as on an H100 and a V100

// A line of a kernel. $EMULATOR_DROP, as in "resident.cuh:42", removes the ordering that one provides.
struct Line {
  Line(const char* file = __builtin_FILE(), int number = __builtin_LINE()) : file(file), number(number) {}
  bool dropped() const;
  const char* file;
  int number;
};

struct Copy {
  uint4* to;
  const uint4* from;
};

dim3 thread_index(), block_index(), grid_size();
void barrier(int number, int threads, bool waits, Line line = {});
void yield();
unsigned shuffle(unsigned value, int lane);  // every lane of the warp must call it
void require(bool condition, const char* rule);
void start_copy(Copy copy);
void commit_copies();
Copy oldest_copy(int groups_to_leave);  // null when none is due
void allow_shared_bytes(const void* kernel, int bytes);
cudaError_t launch(const void* kernel, const std::function<void()>& body, dim3 grid, dim3 block, int shared_bytes,
                   bool cooperative);

}  // namespace emulator

// This turns the kernels' declaration of their shared memory into that of a function.
unsigned char (*emulated_block_memory())[];
#define block_memory (*emulated_block_memory())
#define threadIdx emulator::thread_index()
#define blockIdx emulator::block_index()
#define gridDim emulator::grid_size()
#define __syncthreads() emulator::barrier(0, emulator::kThreads, true)

using std::min;
inline void __trap() { emulator::require(false, "the kernel trapped"); }
inline unsigned __shfl_xor_sync(unsigned mask, unsigned value, int lanes) {
  emulator::require(mask == ~0u, "only whole warps shuffle");
  return emulator::shuffle(value, threadIdx.x % 32 ^ lanes);
}
inline float __fdividef(float a, float b) { return a / b; }
inline unsigned __umulhi(unsigned a, unsigned b) { return 1ull * a * b >> 32; }

// The kernels' lines of PTX.
inline void prefetch_to_l2(const void*) {}
inline void barrier_sync(int number, int threads, emulator::Line line = {}) {
  emulator::barrier(number, threads, true, line);
}
inline void barrier_arrive(int number, int threads) { emulator::barrier(number, threads, false); }

inline void load_relaxed(uint4& words, const uint4* from, bool wanted, emulator::Line line = {}) {
  if (!wanted) return;
  const auto load = [&](const unsigned& word) {
    return line.dropped() ? word : __atomic_load_n(&word, __ATOMIC_RELAXED);
  };
  words = {load(from->x), load(from->y), load(from->z), load(from->w)};
  if (!~words.x || !~words.y || !~words.z || !~words.w) emulator::yield();  // It may be spinning.
}

// A vector's words may land apart, so others get to run between them.
template <int kWords>
void store_relaxed(unsigned* to, const unsigned (&words)[kWords], emulator::Line line = {}) {
  for (int i = 0; i < kWords; ++i) {
    if (i == 1) emulator::yield();
    line.dropped() ? void(to[i] = words[i]) : __atomic_store_n(to + i, words[i], __ATOMIC_RELAXED);
  }
}

inline const char* cudaGetErrorString(cudaError_t status) {
  return status == cudaErrorInvalidValue ? "invalid argument" : "too many blocks in cooperative launch";
}

inline cudaError_t cudaGetDevice(int* index) { return *index = 0, cudaSuccess; }

inline cudaError_t cudaSetDevice(int index) {
  emulator::require(index != 0, "setting the current device again would leave a green context");
  return cudaErrorInvalidValue;
}

inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int) {
  const int values[] = {emulator::kMultiprocessors, emulator::kSharedBytes, true};
  *value = values[which];
  return cudaSuccess;
}

template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, Kernel*) {
  *attributes = {__CUDA_ARCH__ / 10, 0};
  return cudaSuccess;
}

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute, int bytes) {
  if (bytes > emulator::kSharedBytes) return cudaErrorInvalidValue;
  emulator::allow_shared_bytes(reinterpret_cast<const void*>(kernel), bytes);
  return cudaSuccess;
}

template <class Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel*, int, int shared_bytes) {
  *blocks = shared_bytes <= emulator::kSharedBytes;
  return cudaSuccess;
}

template <bool kCooperative = false, class Args>
cudaError_t cudaLaunchKernel(void (*kernel)(Args), dim3 grid, dim3 block, void** arguments, int shared_bytes,
                             cudaStream_t) {
  static_assert(sizeof(Args) <= 4096, "the most that a kernel's parameters may hold");
  const auto body = [=] { kernel(*static_cast<Args*>(arguments[0])); };
  return emulator::launch(reinterpret_cast<const void*>(kernel), body, grid, block, shared_bytes, kCooperative);
}

#define cudaLaunchCooperativeKernel cudaLaunchKernel<true>

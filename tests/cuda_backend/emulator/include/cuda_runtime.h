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

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue, cudaErrorCooperativeLaunchTooLarge };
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
void barrier(Line line = {});
void yield();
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
#define __syncthreads() emulator::barrier()

using std::min;
inline void __trap() { emulator::require(false, "the kernel trapped"); }
inline uint4 __ldcg(const uint4* from) { return *from; }
inline float __fdividef(float a, float b) { return a / b; }
inline unsigned __umulhi(unsigned a, unsigned b) { return 1ull * a * b >> 32; }

inline const char* cudaGetErrorString(cudaError_t status) {
  return status == cudaErrorInvalidValue ? "invalid argument" : "too many blocks in cooperative launch";
}

inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }

inline cudaError_t cudaMemsetAsync(void* to, int byte, std::size_t count, cudaStream_t) {
  std::memset(to, byte, count);
  return cudaSuccess;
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

// Checked calls into the CUDA runtime. Every kernel takes one struct and runs kThreads threads a block.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <limits>
#include <stdexcept>
#include <string>

#include "device.h"

extern __shared__ __align__(128) unsigned char block_memory[];

namespace btr {

using std::int64_t;

constexpr int kThreads = 256;
constexpr int kWarpSize = 32;
constexpr int kWarps = kThreads / kWarpSize;

// For device code only. The host asks Device::code_arch.
#ifdef __CUDA_ARCH__
constexpr int kArch = __CUDA_ARCH__ / 10;
#else
constexpr int kArch = 0;
#endif

template <class Int>
__host__ __device__ constexpr Int ceil_div(Int value, int divisor) {
  return (value + divisor - 1) / divisor;
}

__host__ __device__ constexpr int round_up(int value, int multiple) { return ceil_div(value, multiple) * multiple; }

template <class T>
__device__ __forceinline__ T* shared_at(int byte) {
  return reinterpret_cast<T*>(block_memory + byte);
}

inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string("CUDA failed to ") + action + ": " + cudaGetErrorString(status));
}

// The caller restores the thread's device. Setting the one that it has would replace a green context with the primary.
inline void select(const Device& device) {
  int current = 0;
  check(cudaGetDevice(&current), "find the current device");
  if (current != device.index) check(cudaSetDevice(device.index), "select the device");
}

inline cudaStream_t stream_of(const Queue& queue) { return reinterpret_cast<cudaStream_t>(queue.stream); }

template <class Args>
void launch(void (*kernel)(Args), int64_t blocks, int shared_bytes, const Queue& queue, Args args) {
  if (blocks > std::numeric_limits<int>::max()) throw std::length_error("too large for one CUDA grid");
  void* pointers[] = {&args};
  check(cudaLaunchKernel(kernel, dim3(blocks), dim3(kThreads), pointers, shared_bytes, stream_of(queue)),
        "launch a kernel");
}

// For blocks that wait for each other. The driver starts them all together, or refuses.
template <class Args>
void launch_together(void (*kernel)(Args), int blocks, int shared_bytes, const Queue& queue, Args args) {
  void* pointers[] = {&args};
  const cudaError_t status =
      cudaLaunchCooperativeKernel(kernel, dim3(blocks), dim3(kThreads), pointers, shared_bytes, stream_of(queue));
  if (status == cudaErrorCooperativeLaunchTooLarge || status == cudaErrorNotSupported) {
    throw LaunchRefused(cudaGetErrorString(status));
  }
  check(status, "launch a cooperative kernel");
}

inline int attribute(cudaDeviceAttr which, int device) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, device), "query the device");
  return value;
}

// Lets the kernel use more than 48 KiB of shared memory, and returns how many blocks the device holds at once.
template <class Args>
int prepare(void (*kernel)(Args), int shared_bytes, const Device& device) {
  cudaFuncAttributes code;
  check(cudaFuncGetAttributes(&code, kernel), "find code for this device");
  // Always the card's maximum, so that no plan lowers the limit under another.
  const int most = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, device.index) - code.sharedSizeBytes;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most), "allow shared memory");
  int blocks = 0;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, kThreads, shared_bytes), "find occupancy");
  return blocks * device.multiprocessors;
}

}  // namespace btr

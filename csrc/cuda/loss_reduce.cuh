// Sums over a block and over the grid, always added in the same order, so that a loss repeats bit for bit.
#pragma once

#include "../common/loss_algebra.h"
#include "runtime.cuh"

namespace btr::loss {

constexpr int kFanIn = 16;
constexpr int kLeafRow = kThreads + kFanIn;  // puts a warp's two rows in different banks
constexpr int kReductionBytes = kSums * (kLeafRow + kFanIn + 1) * sizeof(float);
static_assert(kFanIn * kFanIn == kThreads);

// Thread f < kSums gets the block's total of field f of `own`, a Sums or a Totals.
template <class Fields>
__device__ __forceinline__ float block_total(const Fields& own) {
  float* const leaves = shared_at<float>(0);
  float* const branches = leaves + kSums * kLeafRow;
  const auto& [a, b, c, d, e, f] = own;
  const float fields[kSums] = {a, b, c, d, e, f};
  float branch = 0, root = 0;
#pragma unroll
  for (int field = 0; field < kSums; ++field) leaves[field * kLeafRow + threadIdx.x] = fields[field];
  __syncthreads();
  if (threadIdx.x < kSums * kFanIn) {
    const unsigned field = threadIdx.x / kFanIn, twig = threadIdx.x % kFanIn;
    for (int i = 0; i < kFanIn; ++i) branch += leaves[field * kLeafRow + i * kFanIn + twig];
    branches[twig * kSums + field] = branch;
  }
  __syncthreads();
  if (threadIdx.x < kSums) {
    for (int i = 0; i < kFanIn; ++i) root += branches[i * kSums + threadIdx.x];
  }
  return root;
}

// The first pass leaves one row of sums for each block. A group is an image, or the batch.
struct Partials {
  float* rows;  // [group][block][class][sum]
  unsigned blocks_per_group;

  __device__ __forceinline__ unsigned group() const { return blockIdx.x / blocks_per_group; }
  __device__ __forceinline__ unsigned block() const { return blockIdx.x % blocks_per_group; }
};

struct BlockTeam {
  using Accumulator = float;
  __device__ __forceinline__ int rank() const { return threadIdx.x; }
  __device__ __forceinline__ int size() const { return kThreads; }
  __device__ __forceinline__ Totals<float> total(const Totals<float>& own) const {
    float* const all = shared_at<float>(kReductionBytes) - kSums;
    const float field = block_total(own);
    if (threadIdx.x < kSums) all[threadIdx.x] = field;
    __syncthreads();
    return {all[0], all[1], all[2], all[3], all[4], all[5]};
  }
};

struct FinishArgs {
  Partials partials;  // without rows if the sums are there already
  float* sums;
  Algebra algebra;  // without a loss if only the sums are wanted
};

// One block. It adds up the partial sums, and goes on to the loss and its slopes.
__global__ __launch_bounds__(kThreads) void finish(const __grid_constant__ FinishArgs args) {
  if (args.partials.rows) {
    const int64_t row = args.algebra.classes * kSums, count = args.algebra.groups * row;
    const unsigned blocks = args.partials.blocks_per_group;
    const unsigned helpers = count < kThreads ? kThreads / unsigned(count) : 1;  // for each sum
    float* const shares = helpers > 1 ? shared_at<float>(0) : args.sums;
    for (int64_t item = threadIdx.x; item < count * helpers; item += kThreads) {
      const int64_t sum = item % count;
      const float* const column = args.partials.rows + sum / row * blocks * row + sum % row;
      float share = 0;
#pragma unroll 8
      for (unsigned block = item / count; block < blocks; block += helpers) share += column[block * row];
      shares[item] = share;
    }
    __syncthreads();
    if (helpers > 1 && threadIdx.x < count) {
      float total = 0;
      for (unsigned helper = 0; helper < helpers; ++helper) total += shares[helper * count + threadIdx.x];
      args.sums[threadIdx.x] = total;
    }
    __syncthreads();
  }
  if (args.algebra.loss) solve(args.algebra, BlockTeam{});
}

}  // namespace btr::loss

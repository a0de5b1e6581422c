// The functions on floats that csrc/common/loss_formulas.h needs. The approximations are good to about two units in the
// last place, and flush subnormal numbers, which saves the three instructions that would rescale them.
#pragma once

#include "../common/loss_formulas.h"
#include "runtime.cuh"

namespace btr::loss {

struct DeviceMath {
  using Value = float;
  using Mask = bool;

#ifdef __CUDACC__
  static __device__ __forceinline__ float exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
  }
  static __device__ __forceinline__ float log2(float x) {
    asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
  }
  static __device__ __forceinline__ float reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
  }
  static __device__ __forceinline__ float saturate(float x) { return __saturatef(x); }
#else
  static float exp2(float x) { return x < -126 ? 0 : std::exp2(x); }
  static float log2(float x) { return std::log2(x); }
  static float reciprocal(float x) { return 1 / x; }
  static float saturate(float x) { return x > 0 ? std::min(x, 1.0f) : 0; }
#endif

  static __device__ __forceinline__ float exp(float x) { return exp2(x * 1.44269504f); }
  static __device__ __forceinline__ float divide(float a, float b) { return a * reciprocal(b); }
  static __device__ __forceinline__ float power(float base, float exponent) { return exp2(exponent * log2(base)); }

  // The hardware's logarithm is only good to 2^-22 near 1, so a small x takes log(1 + x) = 2 atanh(x / (2 + x)).
  static __device__ __forceinline__ float log1p(float x) {
    const float s = divide(x, 2 + x), square = s * s;
    const float series = 2 + square * (2.f / 3 + square * (2.f / 5 + square * (2.f / 7 + square * (2.f / 9))));
    return x < 0.5f ? s * series : log2(1 + x) * 0.693147181f;
  }
};

using Float = Formulas<DeviceMath>;

__device__ __forceinline__ Float::Binary sigmoid_of(float x) { return {x, DeviceMath::exp(-fabsf(x))}; }

// Scaling the slopes, not the rounded gradient, is what lets GradScaler save float16 from underflow.
__device__ __forceinline__ Slopes scaled(const Slopes& slopes, float by) {
  return {slopes.true_positive * by, slopes.error * by, slopes.positive * by, slopes.negative * by};
}

}  // namespace btr::loss

// What a sweep does with a finished product. One thread handles eight channels, or one byte of the mask.
#pragma once

#include "walk.cuh"

namespace btr {

template <class T>
struct alignas(16) Group {
  T values[kChannelGroup];
};

// Warps or blocks that split the depth of a product leave partial sums, which are added in a fixed order.
template <class Int>
__device__ __forceinline__ Group<float> total(const float* partial, int splits, Int stride) {
  Group<float> sum = {};
#pragma unroll 4
  for (int split = 0; split < splits; ++split) {
    const Group<float> part = *reinterpret_cast<const Group<float>*>(partial + split * stride);
#pragma unroll
    for (int i = 0; i < kChannelGroup; ++i) sum.values[i] += part.values[i];
  }
  return sum;
}

// With z = product + addend:
enum class Role {
  linear,   // output = z
  forward,  // output = input + relu(z), and the mask is written
  adjoint,  // output = z, and masked = mask ? z : 0
};

template <class T>
struct Update {
  Role role;
  const T* addend;
  int addend_pitch;  // 0 for a bias
  T* output;
  unsigned char* mask = nullptr;
  const T* input = nullptr;
  T* masked = nullptr;
  int updated_end = 0;  // the forward pass leaves step 0, and the steps from this one, as they were

  struct Operands {
    Group<T> addend, input;
    unsigned bits;
  };

  // Apart from `finish`, so that the loads can be under way while the product is computed.
  __device__ __forceinline__ Operands fetch(const Walk& walk, Place at, int channel) const {
    Operands operands = {};
    if (channel >= walk.pitch) return operands;
    const int64_t pixel = walk.pixel(at);
    operands.addend = *reinterpret_cast<const Group<T>*>(addend + pixel * addend_pitch + channel);
    if (role == Role::forward) {
      operands.input = *reinterpret_cast<const Group<T>*>(input + pixel * walk.pitch + channel);
    }
    if (role == Role::adjoint) operands.bits = mask[(pixel * walk.depth + channel) / kChannelGroup];
    return operands;
  }

  __device__ __forceinline__ void finish(const Walk& walk, Place at, int channel, const Operands& operands,
                                         const Group<float>& product) const {
    const bool updated = at.step >= 1 && at.step < updated_end;
    Group<T> result, kept;
    unsigned bits = 0;
#pragma unroll
    for (int i = 0; i < kChannelGroup; ++i) {
      const float z = product.values[i] + float(operands.addend.values[i]);
      // NaN passes, but not in padding, where an infinite input times a zero weight makes one.
      const bool passes = updated && !(z <= 0) && channel + i < walk.channels;
      bits |= unsigned(passes) << i;
      result.values[i] = T(role == Role::forward ? float(operands.input.values[i]) + (passes ? z : 0.0f) : z);
      kept.values[i] = T(operands.bits >> i & 1 ? z : 0.0f);
    }
    const int64_t pixel = walk.pixel(at);
    if (role == Role::forward) mask[(pixel * walk.depth + channel) / kChannelGroup] = bits;
    if (channel >= walk.pitch) return;
    *reinterpret_cast<Group<T>*>(output + pixel * walk.pitch + channel) = result;
    if (role == Role::adjoint) *reinterpret_cast<Group<T>*>(masked + pixel * walk.pitch + channel) = kept;
  }
};

// A sum over taps of `source`, and what becomes of it.
template <class T>
struct Product {
  Walk walk;
  const T* source;
  const T* weights;  // [walk.depth written][walk.taps][walk.depth read]
  Update<T> update;

  __device__ __forceinline__ const uint4* weight_vector(int written, int k) const {
    return reinterpret_cast<const uint4*>(weights + int64_t(written) * (walk.tap_count * walk.depth) + k);
  }
};

}  // namespace btr

// One class under a sigmoid, with dense logits and labels. A thread loads eight pixels at once, their types are fixed
// when the kernel is compiled, and its loop has one 32-bit index.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "loss_math.cuh"
#include "loss_reduce.cuh"

namespace btr::loss {

constexpr int kPack = 8;
constexpr int kPackAlignment = 16;

constexpr float kByteBias = 0x1p23f;

// A label as a float. A byte is set into the last place of 2^23, which takes one instruction and no conversion.
template <class Y>
struct Label {
  static constexpr bool kByte = sizeof(Y) == 1;
  float biased;

  static __device__ __forceinline__ Label of(Y value) { return {kByte ? float(value) + kByteBias : float(value)}; }
  __device__ __forceinline__ float clamped() const { return DeviceMath::saturate(kByte ? biased - kByteBias : biased); }
};

template <class T>
struct alignas(kPackAlignment) Pack {
  T values[kPack];
  __device__ __forceinline__ Label<T> label(int i) const { return Label<T>::of(values[i]); }
};

template <>
struct alignas(kPack) Pack<std::uint8_t> {
  unsigned words[kPack / 4];
  __device__ __forceinline__ Label<std::uint8_t> label(int i) const {
#ifdef __CUDACC__
    return {__uint_as_float(__byte_perm(words[i / 4], __float_as_uint(kByteBias), 0x7650 + i % 4))};
#else
    return Label<std::uint8_t>::of(words[i / 4] >> i % 4 * 8);
#endif
  }
};

struct PackedArgs {
  const void *input, *target;
  void* gradient;
  int64_t pixels;  // of a group: at least kPack
  Options options;
  float ignored;  // biased as a Label is, or NaN if none is
  float slack, largest_byte;
  Partials partials;
  const Slopes* slopes;
  const float* upstream;
};

// Calls on_pack(index) for this thread's packs. A group need not start or end on a whole pack: its first block calls
// on_pixel(index) for the pixels left over.
template <class OnPack, class OnPixel>
__device__ __forceinline__ void for_each_pack(const PackedArgs& args, OnPack on_pack, OnPixel on_pixel) {
  const int64_t begin = args.partials.group() * args.pixels, end = begin + args.pixels;
  const unsigned first = ceil_div(begin, kPack), last = end / kPack, step = args.partials.blocks_per_group * kThreads;
#pragma unroll 1
  for (unsigned pack = first + args.partials.block() * kThreads + threadIdx.x; pack < last; pack += step) on_pack(pack);
  if (args.partials.block() == 0 && threadIdx.x < 2 * kPack) {
    const int64_t pixel = (int64_t(threadIdx.x < kPack ? first : last) - 1) * kPack + threadIdx.x;
    if (begin <= pixel && pixel < end) on_pixel(pixel);
  }
}

template <class X, class Y, bool kExtras>
__global__ __launch_bounds__(kThreads) void packed_sums(const __grid_constant__ PackedArgs args) {
  const Float f(args.options, kExtras);
  Sums<float> sums{};
  bool in_range = true;
  const auto add = [&](float x, Label<Y> label) {
    const bool kept = label.biased != args.ignored;
    const float y = label.clamped();
    f.add_sigmoid(sums, kept, sigmoid_of(x), y);
    f.add(kept, sums.count, 1);
    in_range &= !kept | (label.kByte ? label.biased <= args.largest_byte : fabsf(label.biased - y) <= args.slack);
  };
  for_each_pack(
      args,
      [&](unsigned pack) {
        const Pack<X> x = static_cast<const Pack<X>*>(args.input)[pack];
        const Pack<Y> labels = static_cast<const Pack<Y>*>(args.target)[pack];
#pragma unroll
        for (int i = 0; i < kPack; ++i) add(float(x.values[i]), labels.label(i));
      },
      [&](int64_t i) {
        add(float(static_cast<const X*>(args.input)[i]), Label<Y>::of(static_cast<const Y*>(args.target)[i]));
      });
  if (!in_range) sums.count = NAN;
  const float total = block_total(sums);
  if (threadIdx.x < kSums) args.partials.rows[int64_t(blockIdx.x) * kSums + threadIdx.x] = total;
}

template <class X, class Y, bool kExtras>
__global__ __launch_bounds__(kThreads) void packed_gradient(const __grid_constant__ PackedArgs args) {
  const Float f(args.options, kExtras);
  const Slopes by = scaled(args.slopes[args.partials.group()], *args.upstream);
  const auto gradient = [&](float x, Label<Y> label) {
    return X(f.only(label.biased != args.ignored, f.sigmoid_gradient(by, sigmoid_of(x), label.clamped())));
  };
  for_each_pack(
      args,
      [&](unsigned pack) {
        const Pack<X> x = static_cast<const Pack<X>*>(args.input)[pack];
        const Pack<Y> labels = static_cast<const Pack<Y>*>(args.target)[pack];
        Pack<X> out;
#pragma unroll
        for (int i = 0; i < kPack; ++i) out.values[i] = gradient(float(x.values[i]), labels.label(i));
        static_cast<Pack<X>*>(args.gradient)[pack] = out;
      },
      [&](int64_t i) {
        static_cast<X*>(args.gradient)[i] =
            gradient(float(static_cast<const X*>(args.input)[i]), Label<Y>::of(static_cast<const Y*>(args.target)[i]));
      });
}

}  // namespace btr::loss

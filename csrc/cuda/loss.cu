// The Tversky loss's two passes. A block takes a run of one image's pixels through all the classes.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>
#include <type_traits>

#include "loss_api.h"
#include "runtime.cuh"

namespace btr {
namespace loss {

constexpr int kPixels = 4;  // per thread, so that several loads are in flight
constexpr int kBlockPixels = kPixels * kThreads;

#define FOR_EACH_PIXEL(i) _Pragma("unroll") for (int i = 0; i < kPixels; ++i)

// Types are chosen at run time, once per kPixels loads, so that one kernel serves every pair of them.
template <class Visitor>
__device__ __forceinline__ void visit_input(const Strided& tensor, Visitor visit) {
  if (tensor.type == Type::float16) return visit(reinterpret_cast<__half*>(tensor.data));
  if (tensor.type == Type::bfloat16) return visit(reinterpret_cast<__nv_bfloat16*>(tensor.data));
  visit(reinterpret_cast<float*>(tensor.data));
}

template <class Visitor>
__device__ __forceinline__ void visit_target(const Strided& tensor, Visitor visit) {
  switch (tensor.type) {
    case Type::uint8:
      return visit(reinterpret_cast<std::uint8_t*>(tensor.data));
    case Type::int8:
      return visit(reinterpret_cast<std::int8_t*>(tensor.data));
    case Type::int16:
      return visit(reinterpret_cast<std::int16_t*>(tensor.data));
    case Type::int32:
      return visit(reinterpret_cast<std::int32_t*>(tensor.data));
    case Type::int64:
      return visit(reinterpret_cast<std::int64_t*>(tensor.data));
    case Type::float64:
      return visit(reinterpret_cast<double*>(tensor.data));
    default:
      return visit_input(tensor, visit);
  }
}

struct Element {
  float p, q, y;  // q is 1 − p without its rounding
  bool kept;
};

// One thread's pixels. Those past the image's end repeat its last pixel, and are not kept.
class Pixels {
  const Loss& loss;
  int64_t pixels[kPixels];
  float labels[kPixels];
  bool kept[kPixels];  // as far as whole pixels go
  float peak[kPixels], inverse_total[kPixels];

  __device__ __forceinline__ void load_input(int k, float (&values)[kPixels]) const {
    visit_input(loss.input, [&](auto* data) { FOR_EACH_PIXEL(i) values[i] = float(data[offset(loss.input, k, i)]); });
  }

  // Loads `labels`, and clears `keep` where they are ignored.
  __device__ __forceinline__ void load_labels(int k, bool (&keep)[kPixels]) {
    visit_target(loss.target, [&](auto* data) {
      using T = std::remove_pointer_t<decltype(data)>;
      using Wide =
          std::conditional_t<std::is_integral_v<T>, int64_t, std::conditional_t<sizeof(T) == 8, double, float>>;
      FOR_EACH_PIXEL(i) {
        const T label = data[offset(loss.target, k, i)];
        labels[i] = float(label);
        keep[i] &= !(loss.ignores & (Wide(label) == Wide(loss.ignore_index)));
      }
    });
  }

  __device__ __forceinline__ void prepare_softmax() {
    float x[kPixels];
    FOR_EACH_PIXEL(i) peak[i] = -INFINITY, top[i] = 0, top_q[i] = 0;
#pragma unroll 1
    for (int k = 0; k < loss.classes; ++k) {
      load_input(k, x);
      FOR_EACH_PIXEL(i) if (x[i] > peak[i]) peak[i] = x[i], top[i] = k;
    }
#pragma unroll 1
    for (int k = 0; k < loss.classes; ++k) {
      load_input(k, x);
      FOR_EACH_PIXEL(i) top_q[i] += expf(x[i] - peak[i]) - (k == top[i]);
    }
    FOR_EACH_PIXEL(i) {
      inverse_total[i] = __fdividef(1, 1 + top_q[i]);
      top_q[i] *= inverse_total[i];
    }
  }

 public:
  int64_t image;
  bool exists[kPixels];
  bool invalid = false;  // has this thread met a value out of range?
  int top[kPixels];      // under softmax, the likeliest class and the probability of all the others
  float top_q[kPixels];

  __device__ __forceinline__ explicit Pixels(const Loss& loss) : loss(loss) {
    const unsigned image_blocks = ceil_div(loss.pixels, kBlockPixels);
    image = blockIdx.x / image_blocks;
    FOR_EACH_PIXEL(i) {
      const int64_t pixel = int64_t(blockIdx.x % image_blocks) * kBlockPixels + i * kThreads + threadIdx.x;
      kept[i] = exists[i] = pixel < loss.pixels;
      pixels[i] = exists[i] ? pixel : loss.pixels - 1;
    }
    const bool softmax = loss.activation == Activation::softmax;
    const int masking_classes = loss.class_map ? 1 : softmax && loss.ignores ? loss.classes : 0;
#pragma unroll 1
    for (int k = 0; k < masking_classes; ++k) load_labels(k, kept);
    if (loss.class_map) {
      FOR_EACH_PIXEL(i) {
        invalid |= kept[i] && !(labels[i] >= 0 && labels[i] < loss.classes && labels[i] == floorf(labels[i]));
      }
    }
    if (softmax) prepare_softmax();
  }

  __device__ __forceinline__ int64_t offset(const Strided& tensor, int k, int i) const {
    return image * tensor.image_stride + k * tensor.class_stride + pixels[i] * tensor.pixel_stride;
  }

  __device__ __forceinline__ void load(int k, Element (&elements)[kPixels]) {
    float x[kPixels];
    bool keep[kPixels];
    FOR_EACH_PIXEL(i) keep[i] = kept[i];
    load_input(k, x);
    if (!loss.class_map) load_labels(k, keep);
    FOR_EACH_PIXEL(i) {
      const float y = loss.class_map ? labels[i] == k : labels[i];
      float p = x[i], q = 1 - p;
      if (loss.activation == Activation::sigmoid) {
        const float odds = expf(-fabsf(x[i])), large = __fdividef(1, 1 + odds), small = odds * large;
        p = x[i] >= 0 ? large : small;
        q = x[i] >= 0 ? small : large;
      } else if (loss.activation == Activation::softmax) {
        p = expf(x[i] - peak[i]) * inverse_total[i];
        q = k == top[i] ? top_q[i] : 1 - p;
      } else {
        invalid |= keep[i] && (p < 0 || p > 1);
      }
      invalid |= keep[i] && !(y >= 0 && y <= 1);
      elements[i] = {p, q, y, keep[i]};
    }
  }
};

// ---- The sums

enum Field { kTruePositives, kError, kCount, kInvalid, kFields };

struct alignas(16) Sums {
  float fields[kFields];
};

constexpr int kFanIn = 16;
constexpr int kReductionBytes = (kThreads + kFanIn) * sizeof(Sums);
static_assert(kFanIn * kFanIn == kThreads);

// Thread f < kFields gets the block's total of field f, always added in the same order.
__device__ __forceinline__ float block_total(const Sums& own) {
  constexpr int kRow = kFanIn * kFields;
  float* const leaves = shared_at<float>(0);
  float* const branches = leaves + kThreads * kFields;
  float branch = 0, root = 0;
  shared_at<Sums>(0)[threadIdx.x] = own;
  __syncthreads();
  if (threadIdx.x < kRow) {
    for (int i = 0; i < kFanIn; ++i) branch += leaves[i * kRow + threadIdx.x];
    branches[threadIdx.x] = branch;
  }
  __syncthreads();
  if (threadIdx.x < kFields) {
    for (int i = 0; i < kFanIn; ++i) root += branches[i * kFields + threadIdx.x];
  }
  return root;
}

struct SumsArgs {
  Loss loss;
  int64_t blocks;
  Sums* partials;  // [class][block]
  float* sums;
};

__global__ __launch_bounds__(kThreads) void partial_sums(const __grid_constant__ SumsArgs args) {
  const Loss& loss = args.loss;
  Pixels pixels(loss);
#pragma unroll 1
  for (int k = 0; k < loss.classes; ++k) {
    Element elements[kPixels];
    pixels.load(k, elements);
    Sums own = {};
    FOR_EACH_PIXEL(i) {
      const auto [p, q, y, kept] = elements[i];
      if (!kept) continue;
      own.fields[kTruePositives] += p * y;
      own.fields[kError] += loss.modified
                                ? loss.alpha * p * p * (1 - y) + y * q * (loss.beta - loss.alpha + loss.alpha * q)
                                : loss.alpha * p * (1 - y) + loss.beta * y * q;
      own.fields[kCount] += 1;
    }
    own.fields[kInvalid] = pixels.invalid;
    const float total = block_total(own);
    if (threadIdx.x < kFields) args.partials[k * args.blocks + blockIdx.x].fields[threadIdx.x] = total;
  }
}

// One block for each class of each image, or of the batch.
__global__ __launch_bounds__(kThreads) void final_sums(const __grid_constant__ SumsArgs args) {
  const Loss& loss = args.loss;
  const int64_t count = loss.per_image ? ceil_div(loss.pixels, kBlockPixels) : args.blocks;
  const Sums* const group = args.partials + blockIdx.x / loss.classes * count;
  const Sums* const partials = group + blockIdx.x % loss.classes * args.blocks;
  const Sums* const last_class = group + (loss.classes - 1) * args.blocks;  // has seen every class's values
  Sums own = {};
#pragma unroll 4
  for (int64_t i = threadIdx.x; i < count; i += kThreads) {
    const Sums partial = partials[i];
    const float poison = last_class[i].fields[kInvalid] > 0 ? NAN : 0.0f;
#pragma unroll
    for (int field = 0; field < kInvalid; ++field) own.fields[field] += partial.fields[field] + poison;
  }
  const float total = block_total(own);
  if (threadIdx.x < kInvalid) args.sums[int64_t(blockIdx.x) * kInvalid + threadIdx.x] = total;
}

// ---- The algebra

struct AlgebraArgs {
  Algebra algebra;
  float* loss;
};

// One block. In torch operators this takes several times the launches of both passes together.
__global__ __launch_bounds__(kThreads) void loss_of_sums(const __grid_constant__ AlgebraArgs args) {
  const Algebra& algebra = args.algebra;
  const float* const weights = reinterpret_cast<const float*>(algebra.weights);
  Sums own = {};
#pragma unroll 1
  for (int64_t i = threadIdx.x; i < algebra.images * algebra.classes; i += kThreads) {
    const int64_t image = i / algebra.classes, k = i % algebra.classes;
    float* const sums =
        reinterpret_cast<float*>(algebra.sums.data) + image * algebra.sums.image_stride + k * algebra.sums.class_stride;
    const float error = sums[kError], right = sums[kTruePositives] + algebra.smooth;
    const bool perfect = error == 0;
    const float whole = right + error + perfect, ratio = error / whole;
    const float weight = weights ? weights[k * algebra.weight_stride] : algebra.weight;
    const float factor = weight * powf(ratio + (ratio == 0), algebra.gamma - 1);
    own.fields[0] += factor * ratio;
    const float slope = factor * algebra.gamma / whole * !perfect;
    sums[kTruePositives] = -slope * ratio;
    sums[kError] = slope * (right / whole);
  }
  const float total = block_total(own);
  if (threadIdx.x == 0) *args.loss = total;
}

// ---- The gradient

struct GradientArgs {
  Loss loss;
  const float* grad_sums;
  Strided gradient;
};

__global__ __launch_bounds__(kThreads) void input_gradient(const __grid_constant__ GradientArgs args) {
  const Loss& loss = args.loss;
  Pixels pixels(loss);
  Element elements[kPixels];
  float slopes[kPixels];  // of the loss in p
  const auto load = [&](int k) {
    const float* grad = args.grad_sums + ((loss.per_image ? pixels.image * loss.classes : 0) + k) * kInvalid;
    const float by_true_positives = grad[kTruePositives], by_error = grad[kError];
    pixels.load(k, elements);
    FOR_EACH_PIXEL(i) {
      const float p = elements[i].p, y = elements[i].y;
      slopes[i] =
          by_true_positives * y + by_error * (loss.alpha * (loss.modified ? 2 * p : 1) - (loss.alpha + loss.beta) * y);
    }
  };

  // Slopes are taken relative to the top class's, which cancels exactly.
  float top_slope[kPixels] = {}, others[kPixels] = {};
  if (loss.activation == Activation::softmax) {
#pragma unroll 1
    for (int k = 0; k < loss.classes; ++k) {
      load(k);
      FOR_EACH_PIXEL(i) {
        if (k == pixels.top[i])
          top_slope[i] = slopes[i];
        else
          others[i] += elements[i].p * slopes[i];
      }
    }
  }

#pragma unroll 1
  for (int k = 0; k < loss.classes; ++k) {
    load(k);
    FOR_EACH_PIXEL(i) {
      const auto [p, q, y, kept] = elements[i];
      if (loss.activation == Activation::sigmoid) slopes[i] *= p * q;
      if (loss.activation == Activation::softmax) {
        // Not by subtraction: nvcc may fuse the two computations of the top slope differently.
        const float relative = k == pixels.top[i] ? 0.0f : slopes[i] - top_slope[i];
        slopes[i] = p * (relative - (others[i] - pixels.top_q[i] * top_slope[i]));
      }
      if (!kept) slopes[i] = 0;
    }
    visit_input(args.gradient, [&](auto* data) {
      using T = std::remove_pointer_t<decltype(data)>;
      FOR_EACH_PIXEL(i) if (pixels.exists[i]) data[pixels.offset(args.gradient, k, i)] = T(slopes[i]);
    });
  }
}

int64_t block_count(const Loss& loss) { return loss.batch * ceil_div(loss.pixels, kBlockPixels); }

}  // namespace loss

using namespace loss;

void tversky_sums(const Queue& queue, const Device& device, const Loss& loss, Address sums) {
  select(device);
  const int64_t blocks = block_count(loss);
  const SumsArgs args{loss, blocks, scratch<Sums>(queue, loss.classes * blocks), reinterpret_cast<float*>(sums)};
  launch(partial_sums, blocks, kReductionBytes, queue, args);
  launch(final_sums, (loss.per_image ? loss.batch : 1) * loss.classes, kReductionBytes, queue, args);
}

void tversky_algebra(const Queue& queue, const Device& device, const Algebra& algebra, Address loss) {
  select(device);
  launch(loss_of_sums, 1, kReductionBytes, queue, AlgebraArgs{algebra, reinterpret_cast<float*>(loss)});
}

void tversky_gradient(const Queue& queue, const Device& device, const Loss& loss, Address grad_sums,
                      const Strided& gradient) {
  select(device);
  launch(input_gradient, block_count(loss), 0, queue,
         GradientArgs{loss, reinterpret_cast<const float*>(grad_sums), gradient});
}

}  // namespace btr

// A thread's four pixels, read a class at a time from tensors of any type and strides, and upsampled if need be.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "loss_math.cuh"

namespace btr::loss {

constexpr int kPixels = 4;
constexpr int kBlockPixels = kPixels * kThreads;

#define FOR_EACH_PIXEL(i) _Pragma("unroll") for (int i = 0; i < kPixels; ++i)

using PerPixel = float[kPixels];

// X is the logits' type. With void, it is chosen at run time, once for every four loads, as the labels' type always is.
template <class X>
class Pixels {
 protected:
  const char* inputs[kPixels];  // in class 0
  int64_t target_offsets[kPixels];

  __device__ __forceinline__ explicit Pixels(const Problem& problem) : problem(problem) {}

  __device__ __forceinline__ void point_at(int i, int64_t offset) {
    with_type([&](auto* type) { inputs[i] = static_cast<const char*>(problem.input.data) + offset * sizeof(*type); });
  }

  __device__ __forceinline__ void load_inputs(int k, PerPixel& values) const {
    with_type([&](auto* type) {
      using T = std::remove_pointer_t<decltype(type)>;
      FOR_EACH_PIXEL(i) values[i] = float(reinterpret_cast<const T*>(inputs[i])[k * problem.input.class_stride]);
    });
  }

 public:
  template <class Visit>
  __device__ __forceinline__ void with_type(Visit visit) const {
    if constexpr (std::is_void_v<X>) {
      with_input_type<__half, __nv_bfloat16>(problem.input.type, visit);
    } else {
      visit(static_cast<X*>(nullptr));
    }
  }

  const Problem& problem;
  bool exists[kPixels];  // one that does not repeats another's address, and is ignored

  // Labels become kIgnored, or else what LabelRange makes of them.
  __device__ __forceinline__ void load_labels(int k, PerPixel& labels) const {
    bool ignored[kPixels];
    with_label_type<__half, __nv_bfloat16>(problem.target.type, [&](auto* type) {
      using Label = std::remove_pointer_t<decltype(type)>;
      using Wide = Widened<Label>;
      const Label* const plane = static_cast<const Label*>(problem.target.data) + k * problem.target.class_stride;
      FOR_EACH_PIXEL(i) {
        const Wide label = Wide(plane[target_offsets[i]]);
        labels[i] = float(label);
        ignored[i] = label == Wide(problem.options.ignore_index);
      }
    });
    const LabelRange checked(problem);
    FOR_EACH_PIXEL(i) labels[i] = !exists[i] || (ignored[i] && problem.options.ignores) ? kIgnored : checked(labels[i]);
  }
};

// Pixels a block's width apart, in the run of kBlockPixels from `first`.
template <class X>
struct StridedPixels : Pixels<X> {
  int64_t column;  // of the first

  __device__ __forceinline__ StridedPixels(const Problem& problem, int64_t image, int64_t first)
      : Pixels<X>(problem), column(first + threadIdx.x) {
    FOR_EACH_PIXEL(i) {
      this->exists[i] = column + i * kThreads < problem.input.columns;
      const int64_t own = this->exists[i] ? column + i * kThreads : first;
      this->point_at(i, problem.input.offset(image, 0, 0, own));
      this->target_offsets[i] = problem.target.offset(image, 0, 0, own);
    }
  }

  __device__ __forceinline__ void load_logits(int k, PerPixel& x) const { this->load_inputs(k, x); }
};

// An output column, and the two source columns that it lies between.
struct Column {
  bool exists;
  int64_t output, left, right;
  float fraction;

  // This thread's, of those from `first` up to `end`.
  __device__ __forceinline__ Column(const Axis& axis, int64_t first, int64_t end)
      : exists(first + threadIdx.x < end),
        output(exists ? first + threadIdx.x : first),
        left(axis.cell_of(output)),
        right(axis.far_side(left)),
        fraction(axis.fraction(output, left)) {}
};

// Pixels above each other in one cell of the source, so that four loads of its corners serve them all.
template <class X>
struct UpsampledPixels : Pixels<X> {
  float across, down[kPixels];  // the weights of the right corners, and of the lower ones

  // The rows are `row` and on, up to `end_row`, of the cell below source row `cell`.
  __device__ __forceinline__ UpsampledPixels(const Problem& problem, const Axis& rows, int64_t image, int64_t cell,
                                             int64_t row, int64_t end_row, const Column& column)
      : Pixels<X>(problem), across(column.fraction) {
    FOR_EACH_PIXEL(i) {
      const int64_t own = row + i < end_row ? row + i : row;
      this->exists[i] = column.exists && row + i < end_row;
      down[i] = rows.fraction(own, cell);
      this->point_at(
          i, problem.input.offset(image, 0, i < 2 ? cell : rows.far_side(cell), i % 2 ? column.right : column.left));
      this->target_offsets[i] = problem.target.offset(image, 0, own, column.output);
    }
  }

  // Fused by hand: a softmax computes each logit several times, and needs the same bits each time.
  static __device__ __forceinline__ float blend(float near, float far, float fraction) {
    return fmaf(fraction, far, (1 - fraction) * near);
  }

  __device__ __forceinline__ void load_logits(int k, PerPixel& x) const {
    PerPixel corners;
    this->load_inputs(k, corners);
    const float upper = blend(corners[0], corners[1], across), lower = blend(corners[2], corners[3], across);
    FOR_EACH_PIXEL(i) x[i] = blend(upper, lower, down[i]);
  }
};

}  // namespace btr::loss

// A call of the loss, as the CPU and the CUDA kernels take it. btrkernels/backends/loss_contract.py has the contract.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define BTR_HOST_DEVICE __host__ __device__ __forceinline__
#define BTR_FORMULA __device__ __forceinline__
#elif defined(__CUDA_ARCH__)  // the emulator, which would build slowly with all of them inlined
#define BTR_HOST_DEVICE inline
#define BTR_FORMULA inline
#else
#define BTR_HOST_DEVICE inline __attribute__((always_inline))
#define BTR_FORMULA BTR_HOST_DEVICE
#endif

namespace btr::loss {

using std::int64_t;

// In the order of LABEL_TYPES in btrkernels/loss_checks.py.
enum class Element { float32, float16, bfloat16, float64, boolean, uint8, int8, int16, int32, int64 };
enum class Activation { none, sigmoid, softmax };

constexpr int size_of(Element type) {
  constexpr int kBytes[] = {4, 2, 2, 8, 1, 1, 1, 2, 4, 8};
  return kBytes[int(type)];
}

// An (image, class, row, column) array, with strides in elements. Unless it is upsampled, it has one row.
struct Planes {
  void* data;
  Element type;
  float slack;  // how far outside 0-1 rounding may have left a value
  int64_t images, classes, rows, columns;
  int64_t image_stride, class_stride, row_stride, column_stride;

  BTR_HOST_DEVICE int64_t offset(int64_t image, int64_t k, int64_t row, int64_t column) const {
    return image * image_stride + k * class_stride + row * row_stride + column * column_stride;
  }
};

// LossOptions of btrkernels/loss_options.py.
struct Options {
  // A unit of false positive costs `false_positive + curvature * p`, and one of false negative
  // `false_negative + curvature * q`. The modified loss has a curvature of alpha.
  float false_positive, false_negative, curvature;
  float gamma, smooth, cross_entropy, focal;
  Activation activation;
  bool per_image, include_background, upsample, align_corners, soft_labels, ignores;
  int64_t ignore_index;

  BTR_HOST_DEVICE bool has_extras() const { return cross_entropy != 0 || soft_labels; }
};

// One axis of F.interpolate's linear modes, in exact integers. An output lies in the cell between two sources.
struct Axis {
  int64_t sources, outputs;
  int64_t step, start, unit;  // output d lies at max(d * step + start, 0) / unit

  static Axis of(int64_t sources, int64_t outputs, bool align_corners) {
    if (align_corners && sources > 1) return {sources, outputs, sources - 1, 0, outputs - 1};
    return {sources, outputs, 2 * sources, sources - outputs, 2 * outputs};
  }

  BTR_HOST_DEVICE int64_t position(int64_t output) const {
    return output * step + start > 0 ? output * step + start : 0;
  }
  BTR_HOST_DEVICE int64_t cell_of(int64_t output) const { return position(output) / unit; }
  BTR_HOST_DEVICE int64_t far_side(int64_t cell) const { return cell + 1 < sources ? cell + 1 : cell; }

  // The weight of the cell's far side.
  BTR_HOST_DEVICE float fraction(int64_t output, int64_t cell) const {
    return cell + 1 < sources ? float(position(output) - cell * unit) / float(unit) : 0.0f;
  }

  // Cell c holds the outputs from first_output(c) up to first_output(c + 1).
  BTR_HOST_DEVICE int64_t first_output(int64_t cell) const {
    return cell <= 0 ? 0 : cell >= sources ? outputs : (cell * unit - start + step - 1) / step;
  }
};

struct Problem {
  Planes input, target;
  Options options;

  BTR_HOST_DEVICE bool class_map() const { return target.classes != input.classes; }
  BTR_HOST_DEVICE int64_t groups() const { return options.per_image ? input.images : 1; }
  Axis vertical() const { return Axis::of(input.rows, target.rows, options.align_corners); }
  Axis horizontal() const { return Axis::of(input.columns, target.columns, options.align_corners); }
};

// What the elements of one class add up to.
template <class Value>
struct Sums {
  Value true_positive, error, positive, negative, labels, count;
};
constexpr int kSums = 6;

// The loss's derivatives by those sums.
struct alignas(16) Slopes {
  float true_positive, error, positive, negative;
};

// From the sums to the mean loss and the slopes.
struct Algebra {
  const Sums<float>* sums;  // [group][class]
  int64_t groups, classes;
  const float* weights;  // or null. One class may have two: the background's, then its own
  int64_t weight_count, weight_stride;
  bool class_map;
  Options options;
  float* loss;
  Slopes* slopes;
};

}  // namespace btr::loss

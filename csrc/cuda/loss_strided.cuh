// The kernels for any number of classes, types and strides, at the logits' own size or upsampling them.
#pragma once

#include "loss_forms.cuh"
#include "loss_reduce.cuh"

namespace btr::loss {

// On a multiprocessor. Left to itself, nvcc would rather spill some registers than hold fewer blocks.
template <class X>
constexpr int kLeastBlocks = std::is_void_v<X> ? 1 : 2;

// ---- The sums. A block takes units of work in turn, and adds each class's total into its own row.

struct SumsArgs {
  Problem problem;
  Axis rows, columns;
  unsigned units_per_row, units_per_image, units_per_group;
  Partials partials;
};

// A unit is kBlockPixels of an image. Upsampled, it is kThreads columns of the rows below one source row.
template <template <class> class Form, class X, bool kUpsampled>
__global__ __launch_bounds__(kThreads, kLeastBlocks<X>) void strided_sums(const __grid_constant__ SumsArgs args) {
  const Problem& problem = args.problem;
  bool first = true;
  const auto add = [&](const auto& pixels) {
    Form<std::decay_t<decltype(pixels)>> form(pixels);
    FOR_EACH_CLASS(k, problem) {
      float* const sums = args.partials.rows + (blockIdx.x * problem.input.classes + k) * kSums;
      const float before = threadIdx.x < kSums && !first ? sums[threadIdx.x] : 0;
      const float total = block_total(form.sums(k));
      if (threadIdx.x < kSums) sums[threadIdx.x] = before + total;
    }
    first = false;
  };
#pragma unroll 1
  for (unsigned unit = args.partials.block(); unit < args.units_per_group; unit += args.partials.blocks_per_group) {
    const int64_t image = args.partials.group() + unit / args.units_per_image, along = unit % args.units_per_row;
    if constexpr (kUpsampled) {
      const int64_t cell = unit % args.units_per_image / args.units_per_row, end = args.rows.first_output(cell + 1);
      const Column column(args.columns, along * kThreads, args.columns.outputs);
#pragma unroll 1
      for (int64_t row = args.rows.first_output(cell); row < end; row += kPixels) {
        add(UpsampledPixels<X>(problem, args.rows, image, cell, row, end, column));
      }
    } else {
      add(StridedPixels<X>(problem, image, along * kBlockPixels));
    }
  }
}

// ---- The gradient

struct GradientArgs {
  Problem problem;
  const Slopes* slopes;
  const float* upstream;
  Planes gradient;
  unsigned blocks_per_row, blocks_per_image;
  Axis rows, columns;            // these four only when upsampled
  int band_rows, strip_columns;  // of the source, that one block owns

  __device__ __forceinline__ int64_t image() const { return blockIdx.x / blocks_per_image; }
  __device__ __forceinline__ const Slopes* own_slopes() const {
    return slopes + (problem.options.per_image ? image() * problem.input.classes : 0);
  }
};

template <template <class> class Form, class X>
__global__ __launch_bounds__(kThreads,
                             kLeastBlocks<X>) void strided_gradient(const __grid_constant__ GradientArgs args) {
  const StridedPixels<X> pixels(args.problem, args.image(), int64_t(blockIdx.x % args.blocks_per_image) * kBlockPixels);
  const Slopes* const slopes = args.own_slopes();
  const float upstream = *args.upstream;
  const int64_t offset = args.gradient.offset(args.image(), 0, 0, pixels.column);
  Form<StridedPixels<X>> form(pixels);
  form.prepare_gradient(slopes);
  FOR_EACH_CLASS(k, args.problem) {
    PerPixel values;
    form.gradient(k, slopes[k], values);
    pixels.with_type([&](auto* type) {
      using T = std::remove_pointer_t<decltype(type)>;
      T* const out = static_cast<T*>(args.gradient.data) + offset + k * args.gradient.class_stride;
      FOR_EACH_PIXEL(i) if (pixels.exists[i]) out[i * kThreads * args.gradient.column_stride] = T(upstream * values[i]);
    });
  }
}

// What an output column gives to one source column: to the row above its cell, and to the row below.
struct alignas(8) Share {
  float upper, lower;
};

constexpr int kFoldClasses = 4;  // between two barriers

struct FoldMemory {
  Share to_left[kFoldClasses][kThreads], to_right[kFoldClasses][kThreads];
  int first_thread[kThreads + 1];  // of each cell of the strip, from the one before it
};

// A block owns a band of source rows in a strip of source columns. It goes over every output that reads them, which
// repeats one cell's work along two edges. Each source value is only ever added to by one thread, so no atomic is
// needed.
template <template <class> class Form, class X>
__global__ __launch_bounds__(kThreads,
                             kLeastBlocks<X>) void upsampled_gradient(const __grid_constant__ GradientArgs args) {
  FoldMemory& memory = *shared_at<FoldMemory>(0);
  const Axis &rows = args.rows, &columns = args.columns;
  const int classes = int(args.problem.input.classes);
  const int64_t top = int64_t(blockIdx.x % args.blocks_per_image / args.blocks_per_row) * args.band_rows;
  const int64_t bottom = min(top + args.band_rows, rows.sources);
  const int64_t left = int64_t(blockIdx.x % args.blocks_per_row) * args.strip_columns;
  const int width = int(min(int64_t(args.strip_columns), columns.sources - left));
  const Slopes* const slopes = args.own_slopes();
  const float upstream = *args.upstream;
  float* const strip = static_cast<float*>(args.gradient.data) + args.gradient.offset(args.image(), 0, 0, left);

  const auto fold = [&](int64_t cell, int first_class, int count) {
#pragma unroll 1
    for (int item = threadIdx.x; item < count * width; item += kThreads) {
      const int k = item / width, j = item % width;
      const int begin = memory.first_thread[j], middle = memory.first_thread[j + 1], end = memory.first_thread[j + 2];
      Share total{};
#pragma unroll 2
      for (int thread = begin; thread < end; ++thread) {
        const Share share = (thread < middle ? memory.to_right : memory.to_left)[k][thread];
        total = {total.upper + share.upper, total.lower + share.lower};
      }
      float* const out = strip + args.gradient.offset(0, first_class + k, 0, j);
      if (cell >= top) out[cell * args.gradient.row_stride] += upstream * total.upper;
      if (cell + 1 < bottom) out[(cell + 1) * args.gradient.row_stride] += upstream * total.lower;
    }
  };

  // The strip's outputs fit the block, unless the ratio is above 100 or so.
  const int64_t end_column = columns.first_output(left + width);
#pragma unroll 1
  for (int64_t first_column = columns.first_output(left - 1); first_column < end_column; first_column += kThreads) {
    const Column column(columns, first_column, end_column);
#pragma unroll 1
    for (int j = threadIdx.x; j < width + 2; j += kThreads) {
      const int64_t thread = columns.first_output(left - 1 + j) - first_column;
      memory.first_thread[j] = thread < 0 ? 0 : int(min(thread, int64_t(kThreads)));
    }
#pragma unroll 1
    for (int64_t cell = top > 0 ? top - 1 : 0; cell < bottom; ++cell) {
      const int64_t end_row = rows.first_output(cell + 1);
#pragma unroll 1
      for (int64_t row = rows.first_output(cell); row < end_row; row += kPixels) {
        const UpsampledPixels<X> pixels(args.problem, rows, args.image(), cell, row, end_row, column);
        Form<UpsampledPixels<X>> form(pixels);
        form.prepare_gradient(slopes);
        FOR_EACH_CLASS(k, args.problem) {
          PerPixel values;
          form.gradient(k, slopes[k], values);
          float upper = 0, lower = 0;
          FOR_EACH_PIXEL(i) upper += (1 - pixels.down[i]) * values[i], lower += pixels.down[i] * values[i];
          const int slot = k % kFoldClasses;
          memory.to_left[slot][threadIdx.x] = {(1 - pixels.across) * upper, (1 - pixels.across) * lower};
          memory.to_right[slot][threadIdx.x] = {pixels.across * upper, pixels.across * lower};
          if (slot + 1 < kFoldClasses && k + 1 < classes) continue;
          __syncthreads();
          fold(cell, k - slot, slot + 1);
          __syncthreads();
        }
      }
    }
  }
}

}  // namespace btr::loss

// A narrow layer's weight gradient: one small product whose depth is the updated pixels. Blocks split that depth to
// fill the device, and a second kernel adds their parts in a fixed order.
#include "pack.cuh"
#include "pipeline.cuh"

namespace btr {

// Rows are the channels written, and columns are taps × channels read. The warps stand 2 down and 4 across.
template <class P>
struct GradientShape {
  static constexpr int kSide = 128, kWarpRows = 64, kWarpColumns = 32, kWarpsAcross = kSide / kWarpColumns;
  static constexpr int kPitch = kSide + P::kDepth;  // 32 bytes more: WMMA takes no finer skew
  static constexpr int kPixels = 2 * P::kDepth;     // in a stage
  static constexpr int kBytes = 2 * kPixels * kPitch * sizeof(typename P::Value);
};

template <class P>
struct GradientPlan {
  using Shape = GradientShape<P>;

  GradientPlan(const Walk& walk, bool skip_last, const Device& device);

  Walk walk;
  Rows pixels;
  int rows, columns;  // to whole warps
  int row_tiles, tiles, stages, shared_bytes;
  int stages_per_part, part_count;

  __host__ __device__ int64_t part_size() const { return int64_t(rows) * columns; }
};

template <class P>
struct GradientArgs {
  GradientPlan<P> plan;
  const typename P::Value *dz, *x, *y;
  typename P::Value* gradient;
  float* parts;  // [part_count][rows][columns]
};

template <class P>
class GradientStages : public GradientShape<P> {
  using T = typename P::Value;
  using Shape = GradientShape<P>;
  static constexpr int kRowVectors = Shape::kSide / P::kVector, kLoadPixels = kThreads / kRowVectors;

  const GradientArgs<P>& args;
  const GradientPlan<P>& plan = args.plan;
  const Walk& walk = plan.walk;
  const int first_row = blockIdx.x % plan.row_tiles * Shape::kSide;
  const int first_column = blockIdx.x % plan.tiles / plan.row_tiles * Shape::kSide;
  const int warp_row = threadIdx.x / kWarpSize / Shape::kWarpsAcross * Shape::kWarpRows;
  const int warp_column = threadIdx.x / kWarpSize % Shape::kWarpsAcross * Shape::kWarpColumns;
  const bool multiplies = first_row + warp_row < plan.rows && first_column + warp_column < plan.columns;

  const int load_pixel = threadIdx.x / kRowVectors, load_at = threadIdx.x % kRowVectors * P::kVector;
  const int tap_index = (first_column + load_at) / walk.depth;
  const Tap tap = walk.taps[min(tap_index, walk.tap_count - 1)];
  const int channel = tap_index < walk.tap_count ? (first_column + load_at) % walk.depth : walk.pitch;
  WarpTile<P, Shape::kWarpRows / kFragment, Shape::kWarpColumns / kFragment, true> tile;

 public:
  static constexpr int kSlots = 2 * Shape::kPixels / kLoadPixels;  // dz's, then those of what the taps read
  const uint4* from[kSlots];

  __device__ __forceinline__ explicit GradientStages(const GradientArgs<P>& args) : args(args) {}

  __device__ __forceinline__ bool fills(int) const { return true; }

  __device__ __forceinline__ int byte_offset(int slot) const {
    return ((slot * kLoadPixels + load_pixel) * Shape::kPitch + load_at) * sizeof(T);
  }

  __device__ __forceinline__ void seek(int stage) {
#pragma unroll
    for (int slot = 0; slot < kSlots / 2; ++slot) {
      const Coordinates at = plan.pixels.coordinates(stage * Shape::kPixels + slot * kLoadPixels + load_pixel);
      from[slot] = walk.vector(args.dz, at, first_row + load_at);
      from[kSlots / 2 + slot] = walk.source(tap.lag >= 1 ? args.y : args.x, at, tap, channel);
    }
  }

  __device__ __forceinline__ void multiply(int buffer) {
    constexpr int kPitch = Shape::kPitch;
    if (!multiplies) return;
    const T* const written = shared_at<T>(buffer) + warp_row;
    const T* const read = shared_at<T>(buffer) + Shape::kPixels * kPitch + warp_column;
#pragma unroll(P::kOnTensorCores ? Shape::kPixels / P::kDepth : 1)
    for (int k = 0; k < Shape::kPixels; k += P::kDepth) {
      tile.add([&](int m) { return written + k * kPitch + m * kFragment; }, kPitch, read + k * kPitch, kPitch);
    }
  }

  __device__ __forceinline__ void store(float* part) const {
    if (!multiplies) return;
    tile.store(part + int64_t(first_row + warp_row) * plan.columns + first_column + warp_column, plan.columns);
  }
};

template <class P>
__global__ __launch_bounds__(kThreads,
                             kArch >= 80 ? 2 : 1) void gradient_parts(const __grid_constant__ GradientArgs<P> args) {
  const GradientPlan<P>& plan = args.plan;
  const int part = blockIdx.x / plan.tiles, first_stage = part * plan.stages_per_part;
  GradientStages<P> stages(args);
  run_pipeline(stages, first_stage, min(first_stage + plan.stages_per_part, plan.stages));
  stages.store(args.parts + part * plan.part_size());
}

// Neighbouring blocks take the taps of the same channels, so their scattered stores merge in L2.
template <class P>
__global__ __launch_bounds__(kThreads) void add_gradient_parts(const __grid_constant__ GradientArgs<P> args) {
  const GradientPlan<P>& plan = args.plan;
  const Walk& walk = plan.walk;
  const int tap = blockIdx.x % walk.tap_count;
  const auto [row, column, exists] = ChannelPair(walk, blockIdx.x / walk.tap_count);
  if (!exists) return;
  const float* const first = args.parts + int64_t(row) * plan.columns + tap * walk.depth + column;
  float sum = 0;
#pragma unroll 8
  for (int part = 0; part < plan.part_count; ++part) sum += first[part * plan.part_size()];
  args.gradient[int64_t(row * walk.channels + column) * walk.tap_count + walk.taps[tap].index] = typename P::Value(sum);
}

template <class P>
GradientPlan<P>::GradientPlan(const Walk& walk, bool skip_last, const Device& device)
    : walk(walk),
      pixels(walk, 1, walk.steps - 1 - skip_last),
      rows(round_up(walk.depth, Shape::kWarpRows)),
      columns(round_up(walk.tap_count * walk.depth, Shape::kWarpColumns)),
      row_tiles(ceil_div(rows, Shape::kSide)),
      tiles(row_tiles * ceil_div(columns, Shape::kSide)),
      stages(ceil_div(pixels.count, Shape::kPixels)),
      shared_bytes(pipeline_buffers(device.code_arch) * Shape::kBytes) {
  const int parts_that_fit = prepare(gradient_parts<P>, shared_bytes, device) / tiles;
  stages_per_part = std::max(kFewestStages, ceil_div(stages, std::max(parts_that_fit, 1)));
  part_count = ceil_div(stages, stages_per_part);
}

template <class P>
class PlannedGradient final : public WeightGradient {
  using T = typename P::Value;
  const Device device;
  const GradientPlan<P> plan;

 public:
  PlannedGradient(const Device& device, const Geometry& shape)
      : device(device), plan(Walk(shape, false, Taps::all), shape.skip_last, device) {}

  int64_t scratch_values() const override { return plan.part_count * plan.part_size() * sizeof(float) / sizeof(T); }

  void run(Address stream, Address scratch, Address dz, Address x, Address y, Address dweight) const override {
    select(device);
    const auto values = [](Address address) { return reinterpret_cast<T*>(address); };
    const GradientArgs<P> args{plan,      values(dz),      values(x),
                               values(y), values(dweight), reinterpret_cast<float*>(scratch)};
    launch(gradient_parts<P>, int64_t(plan.part_count) * plan.tiles, plan.shared_bytes, {stream}, args);
    launch(add_gradient_parts<P>, int64_t(ChannelPair::blocks(plan.walk)) * plan.walk.tap_count, 0, {stream}, args);
  }
};

std::unique_ptr<WeightGradient> plan_weight_gradient(const Device& device, Type type, const Geometry& shape) {
  return make_plan<WeightGradient, PlannedGradient>(device, type, shape);
}

}  // namespace btr

// Chooses and launches the loss's kernels: partial sums and `finish` forward, and one kernel backward.
#include "loss_api.h"
#include "loss_packed.cuh"
#include "loss_strided.cuh"

namespace btr::loss {
namespace {

constexpr int64_t kMostUnits = std::numeric_limits<int>::max();  // so that kernels can count them in 32 bits
constexpr int kBlocksPerMultiprocessor = 4;

// Enough blocks to fill the card, and few enough for `finish` to add up alone.
Partials plan_partials(const Problem& problem, const Device& device, int64_t units_per_group) {
  if (units_per_group > kMostUnits) throw std::length_error("too large for one CUDA grid");
  const int64_t wanted = std::max<int64_t>(kBlocksPerMultiprocessor * device.multiprocessors / problem.groups(), 1);
  return {nullptr, unsigned(std::min(wanted, units_per_group))};
}

// ---- Packed

bool is_packed(const Planes& planes) {
  const bool dense = planes.column_stride == 1 && (planes.images == 1 || planes.image_stride == planes.columns);
  return dense && reinterpret_cast<Address>(planes.data) % kPackAlignment == 0;
}

bool takes_packed_kernels(const Problem& problem) {
  const auto& [input, target, options] = problem;
  const int64_t pixels = input.images * input.columns;
  // The kernels compare a bool's raw byte with `ignore_index`, which cannot tell true.
  const bool ignores_true = options.ignores && options.ignore_index == 1;
  const bool served_labels = target.type == Element::uint8 || (target.type == Element::boolean && !ignores_true) ||
                             target.type == Element::float32 || target.type == input.type;
  return input.classes == 1 && options.activation == Activation::sigmoid && !options.upsample && served_labels &&
         is_packed(input) && is_packed(target) && pixels / problem.groups() >= kPack && pixels / kPack <= kMostUnits;
}

struct PackedKernels {
  void (*sums)(PackedArgs), (*gradient)(PackedArgs);
};

template <class X, class Y>
PackedKernels packed_kernels(const Options& options) {
  if (options.has_extras()) return {packed_sums<X, Y, true>, packed_gradient<X, Y, true>};
  return {packed_sums<X, Y, false>, packed_gradient<X, Y, false>};
}

template <class X>
PackedKernels packed_kernels(const Problem& problem) {
  if (size_of(problem.target.type) == 1) return packed_kernels<X, std::uint8_t>(problem.options);
  if (problem.target.type == Element::float32) return packed_kernels<X, float>(problem.options);
  return packed_kernels<X, X>(problem.options);
}

PackedKernels packed_kernels(const Problem& problem) {
  if (problem.input.type == Element::float16) return packed_kernels<__half>(problem);
  if (problem.input.type == Element::bfloat16) return packed_kernels<__nv_bfloat16>(problem);
  return packed_kernels<float>(problem);
}

PackedArgs packed_args(const Problem& problem, const Device& device) {
  const auto& [input, target, options] = problem;
  const bool boolean = target.type == Element::boolean;
  const bool ignores = options.ignores && (!boolean || options.ignore_index == 0);
  PackedArgs args{input.data, target.data, nullptr, input.images * input.columns / problem.groups(), options};
  args.ignored = ignores ? float(options.ignore_index) + (size_of(target.type) == 1 ? kByteBias : 0) : NAN;
  args.slack = target.slack;
  args.largest_byte = kByteBias + (boolean ? 255 : 1);
  args.partials = plan_partials(problem, device, ceil_div(args.pixels, kPack * kThreads));
  return args;
}

// ---- Strided and upsampled

struct StridedKernels {
  void (*sums)(SumsArgs);
  void (*gradient)(GradientArgs);
};

template <template <class> class Form, class X = void>
StridedKernels strided_kernels(const Options& options) {
  if (options.upsample) return {strided_sums<Form, X, true>, upsampled_gradient<Form, X>};
  return {strided_sums<Form, X, false>, strided_gradient<Form, X>};
}

// Only a class map, which has no labels to read in its loops, gains much from a kernel for each type.
StridedKernels strided_kernels(const Problem& problem) {
  const Options& options = problem.options;
  if (options.activation != Activation::softmax) return strided_kernels<Independent>(options);
  if (!problem.class_map()) return strided_kernels<DenseSoftmax>(options);
  if (problem.input.type == Element::float16) return strided_kernels<ClassMapSoftmax, __half>(options);
  if (problem.input.type == Element::bfloat16) return strided_kernels<ClassMapSoftmax, __nv_bfloat16>(options);
  return strided_kernels<ClassMapSoftmax, float>(options);
}

// Cuts the source into strips whose outputs fit a block, and those into bands: tall ones repeat less work at their
// edge, and short ones fill the card.
int64_t plan_bands(GradientArgs& args, const Device& device) {
  const Axis &rows = args.rows = args.problem.vertical(), &columns = args.columns = args.problem.horizontal();
  const int widest = int(std::max<int64_t>(kThreads * columns.step / columns.unit - 1, 1));
  const int64_t strips = ceil_div(columns.sources, widest);
  args.strip_columns = int((columns.sources + strips - 1) / strips);
  args.band_rows = int(std::clamp<int64_t>(
      args.problem.input.images * strips * rows.sources / (kBlocksPerMultiprocessor * device.multiprocessors), 3, 16));
  args.blocks_per_row = unsigned(strips);
  return strips * ceil_div(rows.sources, args.band_rows);
}

// ---- The first pass

// Leaves room for the final sums after the partial ones.
void allocate_sums(Partials& partials, const Allocate& allocate, const Problem& problem) {
  partials.rows = allocate(problem.groups() * (partials.blocks_per_group + 1) * problem.input.classes * kSums);
}

Partials launch_partial_sums(const Queue& queue, const Device& device, const Problem& problem,
                             const Allocate& allocate) {
  if (takes_packed_kernels(problem)) {
    PackedArgs args = packed_args(problem, device);
    allocate_sums(args.partials, allocate, problem);
    launch(packed_kernels(problem).sums, problem.groups() * args.partials.blocks_per_group, kReductionBytes, queue,
           args);
    return args.partials;
  }
  const int64_t per_row = ceil_div(problem.target.columns, problem.options.upsample ? kThreads : kBlockPixels);
  const int64_t per_image = per_row * problem.input.rows,
                per_group = per_image * problem.input.images / problem.groups();
  SumsArgs args{problem,
                problem.vertical(),
                problem.horizontal(),
                unsigned(per_row),
                unsigned(per_image),
                unsigned(per_group),
                plan_partials(problem, device, per_group)};
  allocate_sums(args.partials, allocate, problem);
  launch(strided_kernels(problem).sums, problem.groups() * args.partials.blocks_per_group, kReductionBytes, queue,
         args);
  return args.partials;
}

}  // namespace

const char* kernel_family(const Problem& problem) {
  return takes_packed_kernels(problem) ? "packed" : problem.options.upsample ? "upsampled" : "strided";
}

void add_up(const Queue& queue, const Device& device, const Problem& problem, const Allocate& allocate, float* sums) {
  select(device);
  const Partials partials = launch_partial_sums(queue, device, problem, allocate);
  launch(finish, 1, kReductionBytes, queue,
         FinishArgs{partials, sums, {nullptr, problem.groups(), problem.input.classes}});
}

void loss_of_sums(const Queue& queue, const Device& device, const Algebra& algebra) {
  select(device);
  launch(finish, 1, kReductionBytes, queue, FinishArgs{{}, nullptr, algebra});
}

void add_up_to_loss(const Queue& queue, const Device& device, const Problem& problem, const Allocate& allocate,
                    Algebra algebra) {
  select(device);
  const Partials partials = launch_partial_sums(queue, device, problem, allocate);
  float* const sums = partials.rows + algebra.groups * partials.blocks_per_group * algebra.classes * kSums;
  algebra.sums = reinterpret_cast<const Sums<float>*>(sums);
  launch(finish, 1, kReductionBytes, queue, FinishArgs{partials, sums, algebra});
}

void differentiate(const Queue& queue, const Device& device, const Problem& problem, const Slopes* slopes,
                   const float* upstream, const Planes& gradient) {
  select(device);
  if (takes_packed_kernels(problem) && is_packed(gradient)) {
    PackedArgs args = packed_args(problem, device);
    args.gradient = gradient.data;
    args.slopes = slopes;
    args.upstream = upstream;
    return launch(packed_kernels(problem).gradient, problem.groups() * args.partials.blocks_per_group, 0, queue, args);
  }
  GradientArgs args{problem, slopes, upstream, gradient};
  const bool upsample = problem.options.upsample;
  const int64_t per_image = upsample ? plan_bands(args, device) : ceil_div(problem.input.columns, kBlockPixels);
  args.blocks_per_image = unsigned(per_image);
  launch(strided_kernels(problem).gradient, problem.input.images * per_image, upsample ? sizeof(FoldMemory) : 0, queue,
         args);
}

}  // namespace btr::loss

// The launches that make up a sweep, its adjoint and its weight gradient.
#include "resident_plan.cuh"
#include "tiled.cuh"
#include "weight_gradient.cuh"

namespace btr {
namespace {

template <class P>
class PlannedSweep final : public Sweep {
  using T = typename P::Value;

  const Device device;
  const Walk ahead, back;
  const int updated_end;
  const GradientPlan<P> gradient;
  const std::optional<ResidentPlan<P>> resident;
  std::optional<TiledPlan<P>> stepped;  // where `resident` is not possible
  std::optional<TiledPlan<P>> hoisted;

  static T* values(Address address) { return reinterpret_cast<T*>(address); }
  static unsigned char* bytes(Address address) { return reinterpret_cast<unsigned char*>(address); }

  // On every call: an optimiser changes the weights in place.
  PackArgs<T> pack(const Queue& queue, bool adjoint, Address weight, Address bias) const {
    const int64_t count = int64_t(ahead.depth) * ahead.tap_count * ahead.depth;
    T* const packed = scratch<T>(queue, count + ahead.depth);
    const PackArgs<T> args{ahead, adjoint, values(weight), values(bias), packed, packed + count};
    launch(pack_weights<T>, ChannelPair::blocks(ahead), 0, queue, args);
    return args;
  }

  void recur(const Queue& queue, const Product<T>& product) const {
    resident ? resident->run(queue, product) : stepped->run(queue, product);
  }

 public:
  PlannedSweep(const Device& device, const Geometry& shape)
      : device(device),
        ahead(shape, false),
        back(shape, true),
        updated_end(ahead.steps - shape.skip_last),
        gradient(ahead, updated_end, device),
        resident(plan_resident<P>(ahead, device)) {
    const TapRange causal{0, ahead.causal_count}, others{ahead.causal_count, ahead.tap_count};
    if (!resident) stepped.emplace(ahead, causal, 1, device);
    if (others.first < others.end) hoisted.emplace(ahead, others, ahead.steps, device);
  }

  std::map<std::string, int64_t> describe() const override {
    if (!resident) {
      return {{"resident", false},
              {"team", stepped->team},
              {"tiles", stepped->tiles},
              {"shared_bytes", stepped->shared_bytes}};
    }
    const auto& layout = resident->layout;
    return {{"resident", true},
            {"team", layout.team},
            {"images_at_once", resident->images_at_once},
            {"waves", resident->waves},
            {"positions", layout.rows},
            {"channels", layout.columns},
            {"warp_fragments", layout.warp_fragments},
            {"shared_bytes", layout.bytes}};
  }

  void forward(const Queue& queue, Address x, Address weight, Address bias, Address y, Address mask) const override {
    select(device);
    const PackArgs<T> packed = pack(queue, false, weight, bias);
    Update<T> update{Role::forward, packed.packed_bias, 0, values(y), bytes(mask), values(x), nullptr, updated_end};
    if (hoisted) {  // Each slice of y holds its bias and hoisted taps until its step comes.
      hoisted->run(queue, {ahead, values(x), packed.packed_weight, {Role::linear, packed.packed_bias, 0, values(y)}});
      update.addend = values(y);
      update.addend_pitch = ahead.pitch;
    }
    recur(queue, {ahead, values(y), packed.packed_weight, update});
  }

  void adjoint(const Queue& queue, Address grad, Address weight, Address mask, Address dx, Address dz) const override {
    select(device);
    const T* const weights = pack(queue, true, weight, 0).packed_weight;
    const Update<T> update{Role::adjoint, values(grad), back.pitch, values(dx), bytes(mask), nullptr, values(dz)};
    recur(queue, {back, values(dz), weights, update});
    if (hoisted) hoisted->run(queue, {back, values(dz), weights, {Role::linear, values(dx), back.pitch, values(dx)}});
  }

  void weight_gradient(const Queue& queue, Address dz, Address x, Address y, Address dweight) const override {
    select(device);
    gradient.run(queue, values(dz), values(x), values(y), values(dweight));
  }
};

}  // namespace

Device::Device(int index) : index(index) {
  select(*this);
  multiprocessors = attribute(cudaDevAttrMultiProcessorCount, index);
  shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, index);
  cooperative = attribute(cudaDevAttrCooperativeLaunch, index);
  cudaFuncAttributes code;
  check(cudaFuncGetAttributes(&code, pack_weights<float>), "find code for this device");
  code_arch = code.ptxVersion;
}

std::unique_ptr<Sweep> plan_sweep(const Device& device, Type type, const Geometry& shape) {
  if (shape.taps.size() > kMaxTaps) throw std::length_error("too many taps");
  const int steps = shape.vertical ? shape.height : shape.width;
  if (std::min({shape.batch, shape.channels, shape.height, shape.width, steps - 1 - shape.skip_last}) < 1) {
    throw std::invalid_argument("this sweep passes no message");
  }
  select(device);
  switch (type) {
    case Type::float16:
      return std::make_unique<PlannedSweep<Float16>>(device, shape);
    case Type::bfloat16:
      return std::make_unique<PlannedSweep<BFloat16>>(device, shape);
    case Type::tf32:
      return std::make_unique<PlannedSweep<Tf32>>(device, shape);
    case Type::float32:
      return std::make_unique<PlannedSweep<Float32>>(device, shape);
    default:
      throw std::invalid_argument("no sweep for this type");
  }
}

}  // namespace btr

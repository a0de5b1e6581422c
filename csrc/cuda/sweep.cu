// The launches that make up a pass of a sweep.
#include "pack.cuh"
#include "resident_plan.cuh"
#include "stepped.cuh"

namespace btr {
namespace {

template <class P>
class PlannedPass final : public Pass {
  using T = typename P::Value;

  const Device device;
  const Walk walk;
  const bool adjoint;
  const Role role;
  const int updated_end;
  const std::optional<ResidentPlan<P>> resident;

  static T* values(Address address) { return reinterpret_cast<T*>(address); }

  Maps<T> maps(Address packed, const Operands& operands) const {
    const auto [weight, bias, input, addend, output, masked, mask] = operands;
    const T* const packed_bias = values(packed) + packed_weights(walk);
    return {role,           values(input),  addend ? values(addend) : packed_bias,  !addend,
            values(output), values(masked), reinterpret_cast<unsigned char*>(mask), updated_end};
  }

 public:
  PlannedPass(const Device& device, const Geometry& shape, bool adjoint, bool hoisted)
      : device(device),
        walk(shape, adjoint, hoisted ? Taps::hoisted : Taps::causal),
        adjoint(adjoint),
        role(hoisted   ? Role::hoisted
             : adjoint ? Role::adjoint
                       : Role::forward),
        updated_end(walk.steps - shape.skip_last),
        resident(walk.tap_count ? plan_resident<P>(walk, hoisted, device) : std::nullopt) {
    if (resident) prepare(resident->kernel(), resident->layout.bytes, device);
  }

  std::map<std::string, int64_t> describe() const override {
    std::map<std::string, int64_t> plan{{"resident", resident.has_value()},
                                        {"steps", walk.steps},
                                        {"pixels", walk.batch * walk.length},
                                        {"taps", walk.tap_count},
                                        {"depth", walk.depth},
                                        {"packed_values", packed_weights(walk) + walk.depth}};
    if (!resident) return plan;
    const auto& layout = resident->layout;
    plan.insert({{"blocks", resident->blocks},
                 {"waves", resident->waves},
                 {"groups", layout.groups},
                 {"images", layout.images},
                 {"fragments", layout.fragments},
                 {"splits", layout.splits},
                 {"rows", layout.rows},
                 {"row_blocks", layout.row_blocks},
                 {"lags", layout.lags},
                 {"unrolled", layout.unrolled},
                 {"chunks_in_registers", layout.chunks_in_registers},
                 {"chunks_in_shared_memory", layout.chunks - layout.chunks_in_registers},
                 {"shared_bytes", layout.bytes}});
    return plan;
  }

  // On every call: an optimiser changes the weights in place.
  void pack(Address stream, Address packed, const Operands& operands) const override {
    select(device);
    T* const marked = resident ? maps(packed, operands).state() : nullptr;
    const int64_t marks = marked ? int64_t(walk.batch) * walk.image_pixels() * (walk.pitch / P::kVector) : 0;
    const PackArgs<T> args{
        walk, adjoint, values(operands[0]), values(operands[1]), values(packed), reinterpret_cast<uint4*>(marked),
        marks};
    launch(pack_weights<T>, args.blocks(), 0, {stream}, args);
  }

  void run(Address stream, Address packed, const Operands& operands) const override {
    const ResidentPlan<P>& plan = resident.value();
    pack(stream, packed, operands);
    const Maps<T> all = maps(packed, operands);
    const auto* const source = reinterpret_cast<const uint4*>(role == Role::hoisted ? all.input : all.state());
    const ResidentArgs<P> args{walk, plan.layout, all, source, values(packed)};
    if (role == Role::hoisted) return launch(plan.kernel(), plan.blocks, plan.layout.bytes, {stream}, args);
    launch_together(plan.kernel(), plan.blocks, plan.layout.bytes, {stream}, args);
  }

  void step(Address stream, Address packed, const Operands& operands, int step, Address products,
            Address windows) const override {
    select(device);
    const auto runs = [](Address address) { return reinterpret_cast<typename StepArgs<T>::Run*>(address); };
    const StepArgs<T> args{walk, maps(packed, operands), step, runs(products), runs(windows)};
    launch(finish_step<T>, args.blocks(), 0, {stream}, args);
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

std::unique_ptr<Pass> plan_pass(const Device& device, Type type, const Geometry& shape, bool adjoint, bool hoisted) {
  return make_plan<Pass, PlannedPass>(device, type, shape, adjoint, hoisted);
}

}  // namespace btr

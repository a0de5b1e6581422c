// The losses' part of btrkernels._cpu.
#include "../common/loss_algebra.h"
#include "../common/loss_arguments.h"
#include "loss_api.h"

namespace py = pybind11;
using namespace btr;
using namespace btr::loss;

namespace {

using Address = std::uintptr_t;

struct OneThread {
    using Accumulator = double;
    int rank() const { return 0; }
    int size() const { return 1; }
    Totals<double> total(const Totals<double>& own) const { return own; }
};

void sums(const LossKernels& kernels, py::tuple input, py::tuple target, py::handle options, int threads, Address out) {
    const Problem problem = to_problem(input, target, options);
    const py::gil_scoped_release without_gil;
    kernels.sums(problem, threads, pointer<float>(out));
}

void gradient(const LossKernels& kernels, py::tuple input, py::tuple target, py::handle options, int threads,
              Address slopes, py::tuple out) {
    const Problem problem = to_problem(input, target, options);
    const Planes planes = to_planes(out, problem.options.upsample);
    const py::gil_scoped_release without_gil;
    kernels.gradient(problem, threads, pointer<Slopes>(slopes), planes);
}

void loss_of_sums(py::tuple sums, py::handle weights, bool class_map, py::handle options, Address loss,
                  Address slopes) {
    const Planes all = to_planes(sums);
    solve(to_algebra(all.data, all.images, all.classes, weights, class_map, to_options(options), loss, slopes),
          OneThread{});
}

LossKernels kernels_for([[maybe_unused]] const std::string& instruction_set) {
#if defined(BTR_X86)
    if (instruction_set == "avx512") return avx512::loss_kernels;
    if (instruction_set == "avx2") return avx2::loss_kernels;
#endif
    return generic::loss_kernels;
}

}  // namespace

void bind_losses(py::module_& module) {
    py::class_<LossKernels>(module, "LossKernels", py::module_local()).def("sums", sums).def("gradient", gradient);
    module.def("loss_kernels", kernels_for);
    module.def("loss_of_sums", loss_of_sums);
}

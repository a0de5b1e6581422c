// RESA's part of btrkernels._cpu.
#include <pybind11/pybind11.h>

#include "resa_api.h"

namespace py = pybind11;
using namespace btr;

namespace {

using Address = std::uintptr_t;

float* floats(Address address) { return reinterpret_cast<float*>(address); }
MaskWord* words(Address address) { return reinterpret_cast<MaskWord*>(address); }

void step(const ResaKernels& kernels, const Sweep& s, Index shift, float alpha, Address x, Address weight, Address bias,
          Address y, Address mask) {
    kernels.step(s, shift, alpha, floats(x), floats(weight), floats(bias), floats(y), words(mask));
}

void step_adjoint(const ResaKernels& kernels, const Sweep& s, Index shift, float alpha, Address grad, Address weight,
                  Address mask, Address dx, Address dz) {
    kernels.step_adjoint(s, shift, alpha, floats(grad), floats(weight), words(mask), floats(dx), floats(dz));
}

void weight_gradient(const ResaKernels& kernels, const Sweep& s, Address dz, Address x, Address dweight) {
    kernels.weight_gradient(s, floats(dz), floats(x), floats(dweight));
}

ResaKernels kernels_for([[maybe_unused]] const std::string& instruction_set) {
#if defined(BTR_X86)
    if (instruction_set == "avx512") return avx512::resa_kernels;
    if (instruction_set == "avx2") return avx2::resa_kernels;
#endif
    return generic::resa_kernels;
}

}  // namespace

void bind_resa(py::module_& module) {
    const auto without_gil = py::call_guard<py::gil_scoped_release>();
    py::class_<ResaKernels>(module, "ResaKernels", py::module_local())
        .def("step", step, without_gil)
        .def("step_adjoint", step_adjoint, without_gil)
        .def("weight_gradient", weight_gradient, without_gil);
    module.def("resa_kernels", kernels_for);
}

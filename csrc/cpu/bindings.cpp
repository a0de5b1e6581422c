// The module btrkernels._cpu. It takes addresses, not tensors, so one build serves every torch version.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <tuple>

#include "api.h"

namespace py = pybind11;
using namespace btr;

namespace {

using Address = std::uintptr_t;

template <class T>
T* at(Address address) {
    return reinterpret_cast<T*>(address);
}

Sweep make_sweep(Index batch, Index channels, Index height, Index width, bool vertical, bool reverse, bool wrap,
                 bool skip_last, const std::vector<std::pair<Index, Index>>& taps, int threads,
                 std::optional<int> transform, std::optional<int> period) {
    Sweep sweep{batch, channels, height, width, vertical, reverse, wrap, skip_last, {}, threads, transform, period};
    for (const auto& [lag, shift] : taps) sweep.taps.push_back({lag, shift});
    return sweep;
}

auto as_tuple(Plan plan) { return std::tuple(plan.transform, plan.period, plan.row_groups, plan.channel_groups); }

// The builds that this processor can run, fastest first.
py::dict instruction_sets() {
    py::dict sets;
#if defined(BTR_X86)
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
        sets["avx512"] = avx512::kernels;
    }
    if (avx2) sets["avx2"] = avx2::kernels;
#endif
    sets["generic"] = generic::kernels;
    return sets;
}

// The build for bfloat16 maps that goes with an instruction set, if there is one and this processor can run it.
py::object bfloat16_kernels([[maybe_unused]] const std::string& instruction_set) {
#if defined(BTR_BUILDS_BFLOAT16)
    if (instruction_set == "avx512" && __builtin_cpu_supports("avx512bf16") && __builtin_cpu_supports("avx512vnni"))
        return py::cast(avx512_bfloat16::kernels);
#endif
    return py::none();
}

template <class T>
void bind_kernels(py::module_& module, const char* name) {
    const auto without_gil = py::call_guard<py::gil_scoped_release>();
    py::class_<Kernels<T>>(module, name, py::module_local())
        .def("plan", [](const Kernels<T>& k, const Sweep& s) { return as_tuple(k.plan(s)); })
        .def(
            "sweep",
            [](const Kernels<T>& k, const Sweep& s, Address x, Address weight, Address bias, Address y, Address mask) {
                return as_tuple(k.sweep(s, at<T>(x), at<T>(weight), at<T>(bias), at<T>(y), at<MaskWord>(mask)));
            },
            without_gil)
        .def(
            "sweep_adjoint",
            [](const Kernels<T>& k, const Sweep& s, Address grad, Address weight, Address mask, Address dx,
               Address dz) {
                return as_tuple(
                    k.sweep_adjoint(s, at<T>(grad), at<T>(weight), at<MaskWord>(mask), at<T>(dx), at<T>(dz)));
            },
            without_gil)
        .def(
            "weight_gradient",
            [](const Kernels<T>& k, const Sweep& s, Address dz, Address x, Address y, Address dweight) {
                return k.weight_gradient(s, at<T>(dz), at<T>(x), at<T>(y), at<T>(dweight));
            },
            without_gil)
        .def(
            "transpose",
            [](const Kernels<T>& k, Address from, Address to, Index batch, Index rows, Index columns, int threads) {
                k.transpose(at<T>(from), at<T>(to), batch, rows, columns, threads);
            },
            without_gil);
}

}  // namespace

void bind_losses(py::module_&);
void bind_resa(py::module_&);

PYBIND11_MODULE(_cpu, module) {
#if defined(BTR_WITHOUT_OPENMP)  // pip hides CMake's warning
    const char* const warning =
        "btrkernels was built without OpenMP, so its CPU kernels run on one thread. "
        "Install OpenMP for your C++ compiler, and then install btrkernels again.";
    if (PyErr_WarnEx(PyExc_RuntimeWarning, warning, 1)) throw py::error_already_set();
#endif
    bind_losses(module);
    py::class_<Sweep>(module, "Sweep", py::module_local()).def(py::init(&make_sweep));
    bind_kernels<float>(module, "Kernels");
    bind_kernels<Bfloat16Bits>(module, "Bfloat16Kernels");
    module.def("bfloat16_kernels", bfloat16_kernels);
    bind_resa(module);
    module.def("instruction_sets", instruction_sets);
}

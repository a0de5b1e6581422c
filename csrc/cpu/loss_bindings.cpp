#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <tuple>

#include "loss_api.h"

namespace py = pybind11;
using namespace btr;

namespace {

using Address = std::uintptr_t;

template <class T = float>
T* at(Address address) {
    return reinterpret_cast<T*>(address);
}

using PlanesTuple = std::tuple<Address, int, Index, Index, Index>;
Planes to_planes(const PlanesTuple& planes) {
    const auto [address, type, image_stride, class_stride, pixel_stride] = planes;
    return {at<void>(address), Type(type), image_stride, class_stride, pixel_stride};
}

Loss make_loss(Index batch, Index classes, Index pixels, const PlanesTuple& input, const PlanesTuple& target,
               bool class_map, int activation, double alpha, double beta, bool modified, bool per_image,
               std::optional<std::int64_t> ignore_index, int threads) {
    return {batch, classes, pixels,   to_planes(input), to_planes(target), class_map, Activation(activation),
            alpha, beta,    modified, per_image,        ignore_index,      threads};
}

}

void bind_losses(py::module_& module) {
    const auto without_gil = py::call_guard<py::gil_scoped_release>();
    py::class_<Loss>(module, "Loss", py::module_local()).def(py::init(&make_loss));
    py::class_<LossKernels>(module, "LossKernels", py::module_local())
        .def(
            "tversky_sums", [](const LossKernels& k, const Loss& loss, Address sums) { k.tversky_sums(loss, at(sums)); },
            without_gil)
        .def(
            "tversky_gradient",
            [](const LossKernels& k, const Loss& loss, Address grad_sums, const PlanesTuple& grad) {
                k.tversky_gradient(loss, at(grad_sums), to_planes(grad));
            },
            without_gil);
    module.def("loss_kernels", [](const std::string& name) {
#if defined(BTR_X86)
        if (name == "avx512") return avx512::loss_kernels;
        if (name == "avx2") return avx2::loss_kernels;
#endif
        return portable::loss_kernels;
    });
}

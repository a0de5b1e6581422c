// btrkernels._cuda. Tensors arrive as addresses, and scratch memory comes from a Python callback.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "api.h"

namespace py = pybind11;
using namespace btr;
using std::int64_t;

PYBIND11_MODULE(_cuda, module) {
  module.attr("MAX_TAPS") = kMaxTaps;
  module.attr("MAX_CHANNELS") = kMaxChannels;
  module.attr("MAX_PIXELS") = kMaxPixels;
  module.attr("CHANNEL_GROUP") = kChannelGroup;
  module.attr("CUDA_VERSION") = BTR_CUDA_VERSION;
  module.attr("ARCHITECTURES") = BTR_ARCHITECTURES;

  py::enum_<Type>(module, "Type", py::module_local())
      .value("bool", Type::uint8)
      .value("uint8", Type::uint8)
      .value("int8", Type::int8)
      .value("int16", Type::int16)
      .value("int32", Type::int32)
      .value("int64", Type::int64)
      .value("float16", Type::float16)
      .value("bfloat16", Type::bfloat16)
      .value("tf32", Type::tf32)
      .value("float32", Type::float32)
      .value("float64", Type::float64);
  py::enum_<Activation>(module, "Activation", py::module_local())
      .value("none", Activation::none)
      .value("sigmoid", Activation::sigmoid)
      .value("softmax", Activation::softmax);

  py::class_<Device>(module, "Device", py::module_local())
      .def(py::init<int>())
      .def_readwrite("multiprocessors", &Device::multiprocessors)
      .def_readwrite("shared_bytes", &Device::shared_bytes)
      .def_readwrite("cooperative", &Device::cooperative)
      .def_readonly("code_arch", &Device::code_arch);
  py::class_<Queue>(module, "Queue", py::module_local()).def(py::init([](Address stream, py::object allocate) {
    return Queue{stream, [allocate](int64_t bytes) { return allocate(bytes).cast<Address>(); }};
  }));

  py::class_<Geometry>(module, "Geometry", py::module_local())
      .def(py::init<int, int, int, int, bool, bool, bool, bool, decltype(Geometry::taps)>());
  py::class_<Sweep>(module, "Sweep", py::module_local())
      .def(py::init(&plan_sweep))
      .def("describe", &Sweep::describe)
      .def("forward", &Sweep::forward)
      .def("adjoint", &Sweep::adjoint)
      .def("weight_gradient", &Sweep::weight_gradient);

  py::class_<Strided>(module, "Strided", py::module_local()).def(py::init<Address, Type, int64_t, int64_t, int64_t>());
  py::class_<Loss>(module, "Loss", py::module_local())
      .def(py::init<Strided, Strided, int64_t, int, int64_t, bool, Activation, float, float, bool, bool, bool,
                    int64_t>());
  py::class_<Algebra>(module, "Algebra", py::module_local())
      .def(py::init<Strided, int64_t, int64_t, float, float, float, Address, int64_t>());
  module.def("tversky_sums", &tversky_sums);
  module.def("tversky_algebra", &tversky_algebra);
  module.def("tversky_gradient", &tversky_gradient);
}

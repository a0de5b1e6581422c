// btrkernels._cuda. Tensors arrive as addresses, and scratch memory comes from a Python callback.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "api.h"

namespace py = pybind11;
using namespace btr;

void bind_losses(py::module_&);

PYBIND11_MODULE(_cuda, module) {
  module.attr("MAX_TAPS") = kMaxTaps;
  module.attr("MAX_REACH") = kMaxReach;
  module.attr("MAX_CHANNELS") = kMaxChannels;
  module.attr("MAX_PIXELS") = kMaxPixels;
  module.attr("MAX_VALUES") = kMaxValues;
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

  py::class_<Device>(module, "Device", py::module_local())
      .def(py::init<int>())
      .def_readwrite("multiprocessors", &Device::multiprocessors)
      .def_readwrite("shared_bytes", &Device::shared_bytes)
      .def_readwrite("cooperative", &Device::cooperative)
      .def_readwrite("groups", &Device::groups)
      .def_readwrite("fragments", &Device::fragments)
      .def_readonly("code_arch", &Device::code_arch);
  py::register_local_exception<LaunchRefused>(module, "LaunchRefused", PyExc_RuntimeError);

  py::class_<Geometry>(module, "Geometry", py::module_local())
      .def(py::init<int, int, int, int, bool, bool, bool, bool, decltype(Geometry::taps)>());
  py::class_<Pass>(module, "Pass", py::module_local())
      .def(py::init(&plan_pass))
      .def("describe", &Pass::describe)
      .def("run", &Pass::run)
      .def("pack", &Pass::pack)
      .def("step", &Pass::step);
  py::class_<WeightGradient>(module, "WeightGradient", py::module_local())
      .def(py::init(&plan_weight_gradient))
      .def("scratch_values", &WeightGradient::scratch_values)
      .def("run", &WeightGradient::run);

  bind_losses(module);
}

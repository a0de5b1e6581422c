#include <pybind11/pybind11.h>

#include "loss_api.h"

namespace py = pybind11;
using namespace btr;
using std::int64_t;

void bind_losses(py::module_& module) {
  py::enum_<Activation>(module, "Activation", py::module_local())
      .value("none", Activation::none)
      .value("sigmoid", Activation::sigmoid)
      .value("softmax", Activation::softmax);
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

// The losses' part of btrkernels._cuda. Each function takes the card and the address of a stream first.
#include "../common/loss_arguments.h"
#include "loss_api.h"

namespace py = pybind11;
using namespace btr;
using namespace btr::loss;

namespace {

Address address_of(py::handle tensor) { return tensor.attr("data_ptr")().cast<Address>(); }

// Scratch memory on the device of `floats`, a float32 tensor. It lives in `keeper`; once that is freed, torch hands the
// memory out again only in this stream's order.
Allocate beside(py::handle floats, py::object& keeper) {
  return
      [floats, &keeper](int64_t count) { return pointer<float>(address_of(keeper = floats.attr("new_empty")(count))); };
}

void sums(const Device& device, Address stream, py::tuple input, py::tuple target, py::handle options, py::handle out) {
  py::object scratch;
  add_up({stream}, device, to_problem(input, target, options), beside(out, scratch), pointer<float>(address_of(out)));
}

void of_sums(const Device& device, Address stream, py::tuple sums, py::handle weights, bool class_map,
             py::handle options, Address loss, Address slopes) {
  const Planes all = to_planes(sums);
  loss_of_sums({stream}, device,
               to_algebra(all.data, all.images, all.classes, weights, class_map, to_options(options), loss, slopes));
}

void forward(const Device& device, Address stream, py::tuple input, py::tuple target, py::handle weights,
             py::handle options, Address loss, py::handle slopes) {
  const Problem problem = to_problem(input, target, options);
  const Algebra algebra = to_algebra(nullptr, problem.groups(), problem.input.classes, weights, problem.class_map(),
                                     problem.options, loss, address_of(slopes));
  py::object scratch;
  add_up_to_loss({stream}, device, problem, beside(slopes, scratch), algebra);
}

void gradient(const Device& device, Address stream, py::tuple input, py::tuple target, py::handle options,
              Address slopes, Address upstream, py::tuple out) {
  const Problem problem = to_problem(input, target, options);
  differentiate({stream}, device, problem, pointer<Slopes>(slopes), pointer<float>(upstream),
                to_planes(out, problem.options.upsample));
}

}  // namespace

void bind_losses(py::module_& module) {
  module.def("loss_kernel", [](py::tuple input, py::tuple target, py::handle options) {
    return kernel_family(to_problem(input, target, options));
  });
  module.def("loss_sums", sums);
  module.def("loss_of_sums", of_sums);
  module.def("loss", forward);
  module.def("loss_gradient", gradient);
}

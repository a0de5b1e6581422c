// The losses' part of btrkernels._cuda.
#include "../common/loss_arguments.h"
#include "loss_api.h"

namespace py = pybind11;
using namespace btr;
using namespace btr::loss;

void bind_losses(py::module_& module) {
  module.def("loss_kernel", [](py::tuple input, py::tuple target, py::handle options) {
    return kernel_family(to_problem(input, target, options));
  });
  module.def("loss_sums",
             [](const Queue& queue, const Device& device, py::tuple input, py::tuple target, py::handle options,
                Address sums) { add_up(queue, device, to_problem(input, target, options), pointer<float>(sums)); });
  module.def("loss_of_sums", [](const Queue& queue, const Device& device, py::tuple sums, py::handle weights,
                                bool class_map, py::handle options, Address loss, Address slopes) {
    const Planes all = to_planes(sums);
    loss_of_sums(queue, device,
                 to_algebra(all.data, all.images, all.classes, weights, class_map, to_options(options), loss, slopes));
  });
  module.def("loss", [](const Queue& queue, const Device& device, py::tuple input, py::tuple target, py::handle weights,
                        py::handle options, Address loss, Address slopes) {
    const Problem problem = to_problem(input, target, options);
    add_up_to_loss(queue, device, problem,
                   to_algebra(nullptr, problem.groups(), problem.input.classes, weights, problem.class_map(),
                              problem.options, loss, slopes));
  });
  module.def("loss_gradient", [](const Queue& queue, const Device& device, py::tuple input, py::tuple target,
                                 py::handle options, Address slopes, Address upstream, py::tuple gradient) {
    const Problem problem = to_problem(input, target, options);
    differentiate(queue, device, problem, pointer<Slopes>(slopes), pointer<float>(upstream),
                  to_planes(gradient, problem.options.upsample));
  });
}

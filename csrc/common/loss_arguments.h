// The loss's arguments, from Python: tensors as btrkernels/backends/native_loss.py describes them, and LossOptions.
#pragma once

#include <pybind11/pybind11.h>

#include <stdexcept>
#include <string_view>

#include "loss_labels.h"

namespace btr::loss {

template <class T>
T* pointer(std::uintptr_t address) {
  return reinterpret_cast<T*>(address);
}

// Unless `keep_rows`, all the axes past the second are viewed as one. It reads the tuples through Python's own
// functions, because pybind11's accessors would take a tenth of the host's time for a whole loss.
inline Planes to_planes(const pybind11::tuple& tensor, bool keep_rows = false) {
  const auto item = [](PyObject* tuple, std::size_t index) { return PyTuple_GET_ITEM(tuple, index); };
  PyObject *const fields = tensor.ptr(), *const shape = item(fields, 3), *const strides = item(fields, 4);
  const std::size_t rank = PyTuple_GET_SIZE(shape);
  const auto size = [&](std::size_t axis) -> int64_t { return axis < rank ? PyLong_AsLongLong(item(shape, axis)) : 1; };
  const auto stride = [&](std::size_t axis) -> int64_t {
    return axis < rank ? PyLong_AsLongLong(item(strides, axis)) : 0;
  };
  Planes planes{PyLong_AsVoidPtr(item(fields, 0)),
                Element(PyLong_AsLong(item(fields, 1))),
                float(PyFloat_AsDouble(item(fields, 2))),
                size(0),
                size(1),
                keep_rows ? size(2) : 1,
                1,
                stride(0),
                stride(1),
                keep_rows ? stride(2) : 0,
                1};
  for (std::size_t axis = rank; axis-- > (keep_rows ? 3 : 2);) {
    const int64_t length = size(axis);
    if (length == 1) continue;
    if (planes.columns == 1) planes.column_stride = stride(axis);
    if (stride(axis) != planes.columns * planes.column_stride) {
      throw std::invalid_argument("the loss's operator needs spatial axes that can be viewed as one");
    }
    planes.columns *= length;
  }
  return planes;
}

// Python interns a name once, where `object.attr("name")` would build a string for every call.
#define BTR_OPTION(name)                                                 \
  options.attr([] {                                                      \
    static PyObject* const interned = PyUnicode_InternFromString(#name); \
    return pybind11::handle(interned);                                   \
  }())

inline Options to_options(pybind11::handle options) {
  const auto alpha = BTR_OPTION(alpha).cast<double>(), beta = BTR_OPTION(beta).cast<double>();
  const double curvature = BTR_OPTION(modified).cast<bool>() ? alpha : 0;
  const pybind11::object activation_name = BTR_OPTION(activation), ignore_index = BTR_OPTION(ignore_index);
  const auto activation = activation_name.cast<std::string_view>();
  return {float(alpha - curvature),
          float(beta - curvature),
          float(curvature),
          BTR_OPTION(gamma).cast<float>(),
          BTR_OPTION(smooth).cast<float>(),
          BTR_OPTION(cross_entropy).cast<float>(),
          BTR_OPTION(focal).cast<float>(),
          activation == "sigmoid"   ? Activation::sigmoid
          : activation == "softmax" ? Activation::softmax
                                    : Activation::none,
          BTR_OPTION(per_image).cast<bool>(),
          BTR_OPTION(include_background).cast<bool>(),
          BTR_OPTION(upsample).cast<bool>(),
          BTR_OPTION(align_corners).cast<bool>(),
          BTR_OPTION(soft_labels).cast<bool>(),
          !ignore_index.is_none(),
          ignore_index.is_none() ? 0 : ignore_index.cast<int64_t>()};
}

#undef BTR_OPTION

inline Problem to_problem(const pybind11::tuple& input, const pybind11::tuple& target, pybind11::handle options) {
  const Options read = to_options(options);
  Problem problem{to_planes(input, read.upsample), to_planes(target, read.upsample), read};
  with_label_type<float, float>(problem.target.type, [&](auto* type) {  // no label equals what its type cannot hold
    using Wide = Widened<std::remove_pointer_t<decltype(type)>>;
    problem.options.ignores &= double(Wide(read.ignore_index)) == double(read.ignore_index);
  });
  return problem;
}

inline Algebra to_algebra(const void* sums, int64_t groups, int64_t classes, pybind11::handle weights, bool class_map,
                          const Options& options, std::uintptr_t loss, std::uintptr_t slopes) {
  const Planes vector = weights.is_none() ? Planes{} : to_planes(weights.cast<pybind11::tuple>());
  return {static_cast<const Sums<float>*>(sums),
          groups,
          classes,
          static_cast<const float*>(vector.data),
          vector.images,
          vector.image_stride,
          class_map,
          options,
          pointer<float>(loss),
          pointer<Slopes>(slopes)};
}

}  // namespace btr::loss

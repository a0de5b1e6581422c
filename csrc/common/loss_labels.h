// Labels of any type, as floats.
#pragma once

#include <cmath>
#include <type_traits>

#include "loss_problem.h"

namespace btr::loss {

constexpr float kIgnored = -1;

// A byte that is true if any bit is set: Pillow stores 0xFF.
struct Boolean {
  std::uint8_t byte;
  BTR_HOST_DEVICE operator std::int32_t() const { return byte != 0; }
};

// Calls visit(a null pointer to the type). The 16-bit floating types are the platform's.
template <class Float16, class Bfloat16, class Visit>
BTR_FORMULA void with_input_type(Element type, Visit visit) {
  if (type == Element::float16) return visit(static_cast<Float16*>(nullptr));
  if (type == Element::bfloat16) return visit(static_cast<Bfloat16*>(nullptr));
  visit(static_cast<float*>(nullptr));
}

template <class Float16, class Bfloat16, class Visit>
BTR_FORMULA void with_label_type(Element type, Visit visit) {
  if (type == Element::int64) return visit(static_cast<int64_t*>(nullptr));
  if (type == Element::uint8) return visit(static_cast<std::uint8_t*>(nullptr));
  if (type == Element::boolean) return visit(static_cast<Boolean*>(nullptr));
  if (type == Element::int8) return visit(static_cast<std::int8_t*>(nullptr));
  if (type == Element::int16) return visit(static_cast<std::int16_t*>(nullptr));
  if (type == Element::int32) return visit(static_cast<std::int32_t*>(nullptr));
  if (type == Element::float64) return visit(static_cast<double*>(nullptr));
  with_input_type<Float16, Bfloat16>(type, visit);
}

// The type in which a label is compared with `ignore_index`.
template <class Label>
using Widened = std::conditional_t<
    sizeof(Label) == 8, Label,
    std::conditional_t<std::is_integral_v<Label> || std::is_same_v<Label, Boolean>, std::int32_t, float>>;

// Clamps a label into range. One further out than rounding explains, or a class that is not whole, becomes NaN.
class LabelRange {
  float largest, slack, rounder;  // adding 2^23 rounds to a whole number

 public:
  BTR_HOST_DEVICE explicit LabelRange(const Problem& problem)
      : largest(problem.class_map() ? float(problem.input.classes - 1) : 1),
        slack(problem.class_map() ? 0 : problem.target.slack),
        rounder(problem.class_map() ? 0x1p23f : 0) {}

  BTR_HOST_DEVICE float operator()(float label) const {
    const float positive = label > 0 ? label : 0, clamped = positive < largest ? positive : largest;
    const float nearest = (clamped + rounder) - rounder;
    return fabsf(label - nearest) <= slack ? nearest : NAN;
  }
};

}  // namespace btr::loss

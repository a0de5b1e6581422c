// What the losses' bindings call.
#pragma once

#include "device.h"

namespace btr {

enum class Activation { none, sigmoid, softmax };

struct Strided {  // (image, class, pixel)
  Address data;
  Type type;
  std::int64_t image_stride, class_stride, pixel_stride;
};

struct Loss {
  Strided input, target;
  std::int64_t batch;
  int classes;
  std::int64_t pixels;
  bool class_map;
  Activation activation;
  float alpha, beta;
  bool modified, per_image, ignores;
  std::int64_t ignore_index;
};

struct Algebra {
  Strided sums;  // (image, class, field)
  std::int64_t images, classes;
  float gamma, smooth;
  float weight;  // of every class, where `weights` is null
  Address weights;
  std::int64_t weight_stride;
};

void tversky_sums(const Queue&, const Device&, const Loss&, Address sums);
void tversky_algebra(const Queue&, const Device&, const Algebra&, Address loss);
void tversky_gradient(const Queue&, const Device&, const Loss&, Address grad_sums, const Strided& gradient);

}  // namespace btr

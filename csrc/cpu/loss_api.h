// What the losses' bindings call, once per instruction set.
#pragma once

#include <optional>

#include "index.h"

namespace btr {

enum class Type { Bool, Uint8, Int8, Int16, Int32, Int64, Float16, Bfloat16, Float32, Float64 };
enum class Activation { Identity, Sigmoid, Softmax };

// An (image, class, pixel) array. Strides are in elements.
struct Planes {
    void* data;
    Type type;
    Index image_stride, class_stride, pixel_stride;
};

struct Loss {
    Index batch, classes, pixels;
    Planes input, target;
    bool class_map;
    Activation activation;
    double alpha, beta;
    bool modified, per_image;
    std::optional<std::int64_t> ignore_index;
    int threads;
};

struct LossKernels {
    void (*tversky_sums)(const Loss&, float* sums);
    void (*tversky_gradient)(const Loss&, const float* grad_sums, const Planes& grad);
};

namespace portable {
extern const LossKernels loss_kernels;
}
namespace avx2 {
extern const LossKernels loss_kernels;
}
namespace avx512 {
extern const LossKernels loss_kernels;
}

}  // namespace btr

// What the losses' bindings call, once per instruction set.
#pragma once

#include "../common/loss_problem.h"

namespace btr {

struct LossKernels {
    void (*sums)(const loss::Problem&, int threads, float* sums);
    void (*gradient)(const loss::Problem&, int threads, const loss::Slopes*, const loss::Planes& gradient);
};

namespace generic {
extern const LossKernels loss_kernels;
}
namespace avx2 {
extern const LossKernels loss_kernels;
}
namespace avx512 {
extern const LossKernels loss_kernels;
}

}  // namespace btr

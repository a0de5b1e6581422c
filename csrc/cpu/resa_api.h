// What RESA's bindings call, once per instruction set.
#pragma once

#include "api.h"

namespace btr {

// One step of RESA: y[i] = x[i] + alpha · relu(bias + weight ∗ x[(i + shift) mod slices]), where
// 0 <= shift < slices and alpha > 0.
// The `Sweep` gives the maps' geometry, and a line of taps with a lag of 0. `dz` is stored by the slice that was
// read, so that `weight_gradient` can pair it with x.
struct ResaKernels {
    void (*step)(const Sweep&, Index shift, float alpha, const float* x, const float* weight, const float* bias,
                 float* y, MaskWord* mask);
    void (*step_adjoint)(const Sweep&, Index shift, float alpha, const float* grad, const float* weight,
                         const MaskWord* mask, float* dx, float* dz);
    void (*weight_gradient)(Sweep, const float* dz, const float* x, float* dweight);
};

namespace generic {
extern const ResaKernels resa_kernels;
}
namespace avx2 {
extern const ResaKernels resa_kernels;
}
namespace avx512 {
extern const ResaKernels resa_kernels;
}

}  // namespace btr

// One instruction set's kernels. The build sets BTR_ISA and the matching compiler flags.
#include "layout.h"
#include "sweep.h"
#include "weight_gradient.h"
#if !defined(BTR_BFLOAT16)
#include "resa.h"
#endif

namespace btr::BTR_ISA {

const Kernels<Scalar> kernels = {plan_forward, sweep, sweep_adjoint, weight_gradient, transpose_batch};
#if !defined(BTR_BFLOAT16)
const ResaKernels resa_kernels = {resa_step, resa_step_adjoint, resa_weight_gradient};
#endif

}  // namespace btr::BTR_ISA

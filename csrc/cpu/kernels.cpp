// One instruction set's kernels. The build sets BTR_ISA and the matching compiler flags.
#include "layout.h"
#include "resa.h"
#include "sweep.h"
#include "weight_gradient.h"

namespace btr::BTR_ISA {

const Kernels kernels = {plan_recurrence, sweep, sweep_adjoint, weight_gradient, transpose_batch};
const ResaKernels resa_kernels = {resa_step, resa_step_adjoint, resa_weight_gradient};

}

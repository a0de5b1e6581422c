#include "loss.h"

namespace btr::BTR_ISA {

const LossKernels loss_kernels = {tversky_sums, tversky_gradient};

}

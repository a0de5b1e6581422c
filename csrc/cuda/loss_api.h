// What the losses' bindings call. Every function enqueues its work on the caller's stream and returns.
#pragma once

#include <functional>

#include "../common/loss_problem.h"
#include "device.h"

namespace btr::loss {

using Allocate = std::function<float*(int64_t count)>;  // called at most once

// "packed", "strided" or "upsampled"
const char* kernel_family(const Problem&);

void add_up(const Queue&, const Device&, const Problem&, const Allocate&, float* sums);
void loss_of_sums(const Queue&, const Device&, const Algebra&);
void add_up_to_loss(const Queue&, const Device&, const Problem&, const Allocate&,
                    Algebra);  // both, with sums of its own

// An upsampled problem's gradient is float32, and starts as zeros.
void differentiate(const Queue&, const Device&, const Problem&, const Slopes*, const float* upstream,
                   const Planes& gradient);

}  // namespace btr::loss

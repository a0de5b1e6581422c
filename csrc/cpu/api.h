// What the bindings call. The kernels are compiled once per instruction set, each in its own namespace.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "index.h"

namespace btr {

// Updating slice i at position j, a tap reads slice i - lag at position j + shift.
struct Tap {
    Index lag, shift;
};

// A sweep over dense channels-last maps.
struct Sweep {
    Index batch, channels, height, width;
    bool vertical, reverse, wrap, skip_last;
    std::vector<Tap> taps;
    int threads;
    std::optional<int> transform, period;  // these override the planner
    bool updates_first = false;            // as a step of RESA does

    Index slices() const { return vertical ? height : width; }
    Index length() const { return vertical ? width : height; }
    Sweep summed_directly() const {
        Sweep direct = *this;
        direct.transform = 0, direct.period = 1;
        return direct;
    }
};

// How a sweep is computed.
struct Plan {
    int transform;                   // the size of the DFT along each slice, or 0 for none
    int period;                      // how many slices share products along diagonals
    int row_groups, channel_groups;  // the grid of threads
};

using MaskWord = std::uint16_t;

// The sweep and its adjoint return the plan that they ran. The weight gradient returns how many taps it had
// to sum again directly.
struct Kernels {
    Plan (*plan)(const Sweep&);
    Plan (*sweep)(const Sweep&, const float* x, const float* weight, const float* bias, float* y, MaskWord* mask);
    Plan (*sweep_adjoint)(const Sweep&, const float* grad, const float* weight, const MaskWord* mask, float* dx,
                          float* dz);
    Index (*weight_gradient)(const Sweep&, const float* dz, const float* x, const float* y, float* dweight);
    void (*transpose)(const float* from, float* to, Index batch, Index rows, Index columns, int threads);
};

namespace portable {
extern const Kernels kernels;
}
namespace avx2 {
extern const Kernels kernels;
}
namespace avx512 {
extern const Kernels kernels;
}

}  // namespace btr

// What the bindings call. The kernels are compiled once per instruction set, each in its own namespace.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "bfloat16.h"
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
// to sum again directly. The sweep's `bias` and `mask` may be null.
template <class T>
struct Kernels {
    Plan (*plan)(const Sweep&);
    Plan (*sweep)(const Sweep&, const T* x, const T* weight, const T* bias, T* y, MaskWord* mask);
    Plan (*sweep_adjoint)(const Sweep&, const T* grad, const T* weight, const MaskWord* mask, T* dx, T* dz);
    Index (*weight_gradient)(const Sweep&, const T* dz, const T* x, const T* y, T* dweight);
    void (*transpose)(const T* from, T* to, Index batch, Index rows, Index columns, int threads);
};

namespace generic {
extern const Kernels<float> kernels;
}
namespace avx2 {
extern const Kernels<float> kernels;
}
namespace avx512 {
extern const Kernels<float> kernels;
}
namespace avx512_bfloat16 {
extern const Kernels<Bfloat16Bits> kernels;
}

}  // namespace btr

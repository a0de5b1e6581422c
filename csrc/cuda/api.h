// What the bindings call. Every function enqueues its work on the caller's stream and returns.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "device.h"

namespace btr {

constexpr int kMaxTaps = 128;
constexpr int kMaxChannels = 1 << 15;
constexpr int kMaxPixels = 1 << 30;  // so that only offsets need 64 bits, not indices
constexpr int kChannelGroup = 8;     // maps are 16-byte aligned, with channels padded to a multiple of this

struct Geometry {
  int batch, channels, height, width;
  bool vertical, reverse, wrap, skip_last;
  std::vector<std::array<int, 2>> taps;  // (lag, shift), in the weight's order
};

// One shape of sweep, planned for one device. btrkernels/backends/base.py has the mathematics.
struct Sweep {
  virtual ~Sweep() = default;
  virtual std::map<std::string, std::int64_t> describe() const = 0;
  virtual void forward(const Queue&, Address x, Address weight, Address bias, Address y, Address mask) const = 0;
  virtual void adjoint(const Queue&, Address grad, Address weight, Address mask, Address dx, Address dz) const = 0;
  virtual void weight_gradient(const Queue&, Address dz, Address x, Address y, Address dweight) const = 0;
};

std::unique_ptr<Sweep> plan_sweep(const Device&, Type, const Geometry&);

}  // namespace btr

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
constexpr int kMaxReach = 127;  // of a lag or a shift
constexpr int kMaxChannels = 1 << 15;
constexpr int kMaxPixels = 1 << 30;                         // so that only offsets need 64 bits, not indices
constexpr std::int64_t kMaxValues = std::int64_t(1) << 33;  // in a map, whose pairs of values are numbered in 32 bits
constexpr int kChannelGroup = 8;  // maps are 16-byte aligned, with channels padded to a multiple of this

struct Geometry {
  int batch, channels, height, width;
  bool vertical, reverse, wrap, skip_last;
  std::vector<std::array<int, 2>> taps;  // (lag, shift), in the weight's order
};

// A pass's operands, in the order (weight, bias, input, addend, output, masked, mask), with 0 for those it lacks.
// With z = the sum over its taps + (addend, or else bias), it computes:
//
//   causal taps, forward   output = input + relu(z), and the mask    the taps read output
//   causal taps, adjoint   output = z, masked = mask ? z : 0         the taps read masked
//   hoisted taps           output = z                                the taps read input
using Operands = std::array<Address, 7>;

// Some taps of one shape of sweep, planned for one device. btrkernels/backends/base.py has the mathematics.
struct Pass {
  virtual ~Pass() = default;
  virtual std::map<std::string, std::int64_t> describe() const = 0;

  // The whole pass, if `describe` calls it resident. `packed` is scratch memory of "packed_values" values.
  virtual void run(Address stream, Address packed, const Operands&) const = 0;

  // Otherwise the caller multiplies: `pack` once, then for each slice `step`, and products = windows × packedᵀ.
  // windows is [batch × length][taps][depth] and starts as zeros, and products is [batch × length][depth].
  virtual void pack(Address stream, Address packed, const Operands&) const = 0;
  virtual void step(Address stream, Address packed, const Operands&, int step, Address products,
                    Address windows) const = 0;
};

struct WeightGradient {
  virtual ~WeightGradient() = default;
  virtual std::int64_t scratch_values() const = 0;  // of the maps' type
  virtual void run(Address stream, Address scratch, Address dz, Address x, Address y, Address dweight) const = 0;
};

std::unique_ptr<Pass> plan_pass(const Device&, Type, const Geometry&, bool adjoint, bool hoisted);
std::unique_ptr<WeightGradient> plan_weight_gradient(const Device&, Type, const Geometry&);

}  // namespace btr

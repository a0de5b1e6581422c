// Where a sweep's values live. A step is a slice, counted in the order in which it is computed.
#pragma once

#include "api.h"
#include "warp_tile.cuh"

namespace btr {

// At step i and position j, a tap reads step i − lag at position j + shift.
struct Tap {
  short shift;
  signed char lag;
  unsigned char index;  // in the weight
};

enum class Taps { all, causal, hoisted };

struct Coordinates {
  int image, step, position;
};

// The adjoint walks the other way with mirrored shifts, which makes it the same recurrence. So do hoisted taps on
// their own, which makes their lags 0, 1, 2, ...
struct Walk {
  Walk(const Geometry& shape, bool adjoint, Taps which)
      : batch(shape.batch),
        steps(shape.vertical ? shape.height : shape.width),
        length(shape.vertical ? shape.width : shape.height),
        channels(shape.channels),
        pitch(round_up(channels, kChannelGroup)),
        depth(round_up(channels, kFragment)),
        step_stride(shape.vertical ? shape.width : 1),
        position_stride(shape.vertical ? 1 : shape.width),
        wrap(shape.wrap),
        weight_taps(shape.taps.size()) {
    const bool hoisted = which == Taps::hoisted;
    if (shape.reverse ^ adjoint ^ hoisted) {
      origin = (steps - 1) * step_stride;
      step_stride = -step_stride;
    }
    for (int index = 0; index < weight_taps; ++index) {
      const auto [lag, shift] = shape.taps[index];
      if (which != Taps::all && (lag < 1) != hoisted) continue;
      const int within_a_turn = wrap ? shift % length : shift;
      taps[tap_count++] = {short(adjoint ? -within_a_turn : within_a_turn),
                           static_cast<signed char>(hoisted ? -lag : lag), static_cast<unsigned char>(index)};
    }
    std::stable_sort(taps, taps + tap_count,
                     [](Tap a, Tap b) { return std::pair(a.lag, a.shift) < std::pair(b.lag, b.shift); });
  }

  int batch, steps, length;
  int channels;
  int pitch;                                     // values per pixel in memory
  int depth;                                     // values per tap in a product
  int origin = 0, step_stride, position_stride;  // in pixels
  bool wrap;
  int weight_taps, tap_count = 0;
  Tap taps[kMaxTaps] = {};  // by lag, then by shift

  __host__ __device__ int image_pixels() const { return steps * length; }

  // Unsigned, so that a pixel outside the map, whose number is never used, cannot overflow.
  __host__ __device__ unsigned pixel(Coordinates at) const {
    return unsigned(at.image) * image_pixels() + origin + unsigned(at.step) * step_stride +
           unsigned(at.position) * position_stride;
  }

  // For a position at most one turn outside the slice. It stays outside unless the slice is a circle.
  __device__ __forceinline__ int wrapped(int position) const {
    const int turn = wrap ? length : 0;
    return position + (position < 0 ? turn : position >= length ? -turn : 0);
  }

  __device__ __forceinline__ bool holds(int position) const { return unsigned(position) < unsigned(length); }

  // The 16 bytes from `channel` on, or null outside the map.
  template <class T>
  __device__ __forceinline__ const uint4* vector(const T* map, Coordinates at, int channel) const {
    const int64_t first = int64_t(pixel(at)) * unsigned(pitch) + channel;
    const bool inside =
        (at.image < batch) & (unsigned(at.step) < unsigned(steps)) & holds(at.position) & (channel < pitch);
    return inside ? reinterpret_cast<const uint4*>(map + first) : nullptr;
  }

  // What `tap` reads for `at`.
  template <class T>
  __device__ __forceinline__ const uint4* source(const T* map, Coordinates at, Tap tap, int channel) const {
    return vector(map, {at.image, at.step - tap.lag, wrapped(at.position + tap.shift)}, channel);
  }
};

// Divides numbers below 2^31 with a multiplication (Granlund and Montgomery), since GPUs have no divider.
struct Divisor {
  explicit Divisor(int value) : value(value) {
    while (int64_t(1) << shift < value) ++shift;
    multiplier = (((int64_t(1) << shift) - value) << 32) / value + 1;
  }

  int value, shift = 0;
  unsigned multiplier;

  __device__ __forceinline__ int quotient(unsigned n) const { return (__umulhi(n, multiplier) + n) >> shift; }
  __device__ __forceinline__ int remainder(int n) const { return n - quotient(n) * value; }
};

// The pixels of some consecutive steps of every image, numbered as the rows of a matrix.
struct Rows {
  Rows(const Walk& walk, int first_step, int step_count)
      : count(walk.batch * step_count * walk.length), first_step(first_step), steps(step_count), length(walk.length) {}

  int count, first_step;
  Divisor steps, length;

  __device__ __forceinline__ Coordinates coordinates(int row) const {
    const int slice = length.quotient(row);
    return {steps.quotient(slice), first_step + steps.remainder(slice), length.remainder(row)};
  }
};

// A `Planned` of the precision that `type` names.
template <class Plan, template <class> class Planned, class... Options>
std::unique_ptr<Plan> make_plan(const Device& device, Type type, const Geometry& shape, Options... options) {
  if (shape.taps.size() > kMaxTaps) throw std::length_error("too many taps");
  const int steps = shape.vertical ? shape.height : shape.width;
  if (std::min({shape.batch, shape.channels, shape.height, shape.width, steps - 1 - shape.skip_last}) < 1) {
    throw std::invalid_argument("this sweep passes no message");
  }
  select(device);
  switch (type) {
    case Type::float16:
      return std::make_unique<Planned<Float16>>(device, shape, options...);
    case Type::bfloat16:
      return std::make_unique<Planned<BFloat16>>(device, shape, options...);
    case Type::tf32:
      return std::make_unique<Planned<Tf32>>(device, shape, options...);
    case Type::float32:
      return std::make_unique<Planned<Float32>>(device, shape, options...);
    default:
      throw std::invalid_argument("no sweep for this type");
  }
}

}  // namespace btr

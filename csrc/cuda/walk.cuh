// Where a sweep's values live. A step is a slice, counted in the order in which it is computed.
#pragma once

#include "api.h"
#include "warp_tile.cuh"

namespace btr {

struct Tap {
  short lag, shift;
  short index;    // in the weight
  short lag_end;  // one past the last tap with this lag
};

// The taps from `first` up to `end`.
struct TapRange {
  int first, end;
};

struct Place {
  int image, step, position;
};

// The adjoint walks the other way with mirrored shifts, which makes it the same recurrence.
struct Walk {
  Walk(const Geometry& shape, bool adjoint)
      : batch(shape.batch),
        steps(shape.vertical ? shape.height : shape.width),
        length(shape.vertical ? shape.width : shape.height),
        channels(shape.channels),
        pitch(round_up(channels, kChannelGroup)),
        depth(round_up(channels, kFragment)),
        step_stride(shape.vertical ? shape.width : 1),
        position_stride(shape.vertical ? 1 : shape.width),
        wrap(shape.wrap) {
    if (shape.reverse != adjoint) {
      origin = (steps - 1) * step_stride;
      step_stride = -step_stride;
    }
    for (const auto& [lag, shift] : shape.taps) {
      const int within_a_turn = wrap ? shift % length : shift;
      taps[tap_count] = {short(lag), short(adjoint ? -within_a_turn : within_a_turn), short(tap_count), 0};
      ++tap_count;
      causal_count += lag >= 1;
    }
    std::stable_sort(taps, taps + tap_count, [](Tap a, Tap b) { return a.lag > b.lag; });
    for (int t = tap_count - 1; t >= 0; --t) {
      taps[t].lag_end = t + 1 < tap_count && taps[t + 1].lag == taps[t].lag ? taps[t + 1].lag_end : t + 1;
    }
  }

  int batch, steps, length;
  int channels;
  int pitch;                                     // values per pixel in memory
  int depth;                                     // values per tap in a product
  int origin = 0, step_stride, position_stride;  // in pixels
  bool wrap;
  int tap_count = 0, causal_count = 0;
  Tap taps[kMaxTaps] = {};  // oldest slice first, so the causal taps come before the hoisted ones

  // Unsigned, so that a place outside the map, whose number is never used, cannot overflow.
  __device__ __forceinline__ int64_t pixel(Place at) const {
    return unsigned(at.image) * (steps * length) + origin + unsigned(at.step) * step_stride +
           unsigned(at.position) * position_stride;
  }

  // The 16 bytes from `channel` on, or null outside the map.
  template <class T>
  __device__ __forceinline__ const uint4* vector(const T* map, Place at, int channel) const {
    const int64_t offset = pixel(at) * unsigned(pitch) + channel;
    const bool inside = (at.image < batch) & (unsigned(at.step) < unsigned(steps)) &
                        (unsigned(at.position) < unsigned(length)) & (channel < pitch);
    return inside ? reinterpret_cast<const uint4*>(map + offset) : nullptr;
  }

  // What `tap` reads for `at`.
  template <class T>
  __device__ __forceinline__ const uint4* source(const T* map, Place at, Tap tap, int channel) const {
    const int position = at.position + tap.shift, turn = wrap ? length : 0;
    const int wrapped = position + (position < 0 ? turn : position >= length ? -turn : 0);
    return vector(map, {at.image, at.step - tap.lag, wrapped}, channel);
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

  __device__ __forceinline__ Place place(int row) const {
    const int slice = length.quotient(row);
    return {steps.quotient(slice), first_step + steps.remainder(slice), length.remainder(row)};
  }
};

}  // namespace btr

// What a pass does with a finished product. One thread handles a run of 2, 4 or 8 channels of a pixel.
#pragma once

#include <cstring>

#include "handoff.cuh"
#include "walk.cuh"

namespace btr {

#define FOR_EACH_CHANNEL(i) _Pragma("unroll") for (int i = 0; i < kRun; ++i)

template <int kRun>
struct alignas(kRun < 4 ? 8 : 16) Floats {
  float values[kRun];

  __device__ __forceinline__ void operator+=(const Floats& other) { FOR_EACH_CHANNEL(i) values[i] += other.values[i]; }
};

// A run as it lies in memory. Held as values, it would be unpacked at once, which waits for its load.
template <class T, int kRun>
struct alignas(kRun * sizeof(T) < 16 ? kRun * sizeof(T) : 16) Stored {
  unsigned words[kRun * sizeof(T) / sizeof(unsigned)];

  static __device__ __forceinline__ Stored rounded(const Floats<kRun>& floats) {
    T values[kRun];
    FOR_EACH_CHANNEL(i) values[i] = T(floats.values[i]);
    Stored stored;
    memcpy(stored.words, values, sizeof values);
    return stored;
  }

  __device__ __forceinline__ Floats<kRun> widened() const {
    T values[kRun];
    memcpy(static_cast<void*>(values), words, sizeof values);
    Floats<kRun> floats;
    FOR_EACH_CHANNEL(i) floats.values[i] = float(values[i]);
    return floats;
  }
};

#ifdef __NVCC__  // The emulator has its own.
__device__ __forceinline__ void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
}
#endif

template <class Element>
__device__ __forceinline__ Element load_and_prefetch(const Element* elements, unsigned index, unsigned ahead) {
  const Element loaded = elements[index];
  if (ahead) prefetch_to_l2(elements + (index + ahead));
  return loaded;
}

enum class Role { forward, adjoint, hoisted };  // the three rows of the table in api.h

template <class T>
struct Maps {
  Role role;
  const T *input, *addend;
  bool addend_is_bias;
  T *output, *masked;
  unsigned char* mask;
  int updated_end;  // the forward pass leaves step 0, and the steps from this one, as they were

  // The map that is handed from step to step, if any.
  __host__ __device__ T* state() const { return role == Role::forward ? output : masked; }
};

// One run of channels at one position, from step to step.
template <class T, int kRun>
class Update {
  using Run = Stored<T, kRun>;
  const Walk& walk;
  const Maps<T>& maps;
  int channel;
  unsigned in_map, in_mask;  // in runs, and in bytes
  Run addend = {}, input = {};

  __device__ __forceinline__ Run* run_of(const T* map) const {
    return reinterpret_cast<Run*>(const_cast<T*>(map)) + in_map;
  }

 public:
  unsigned bits = 0;  // of the mask's byte: fetched by the adjoint, and this run's share of it after `finish`

  __device__ __forceinline__ Update(const Walk& walk, const Maps<T>& maps, int channel)
      : walk(walk), maps(maps), channel(channel) {}

  __device__ __forceinline__ void move_to(unsigned pixel) {
    in_map = unsigned(channel) / kRun;
    in_mask = unsigned(channel) / kChannelGroup;
    move_by(pixel);
  }

  __device__ __forceinline__ void move_by(unsigned pixels) {
    in_map += pixels * (unsigned(walk.pitch) / kRun);
    in_mask += pixels * (unsigned(walk.depth) / kChannelGroup);
  }

  __device__ __forceinline__ Run state() const { return *run_of(maps.state()); }

  // Apart from `finish`, so that the loads can be under way while the product is computed. They share a scoreboard
  // with the thread's polls, which must not wait for DRAM, so the pixel `ahead` pixels on is brought to L2 too.
  __device__ __forceinline__ void fetch(unsigned ahead = 0) {
    const unsigned runs_ahead = ahead * (unsigned(walk.pitch) / kRun);
    const auto* const addends = reinterpret_cast<const Run*>(maps.addend);
    addend = load_and_prefetch(addends, maps.addend_is_bias ? unsigned(channel) / kRun : in_map,
                               maps.addend_is_bias ? 0 : runs_ahead);
    if (maps.role == Role::forward) {
      input = load_and_prefetch(reinterpret_cast<const Run*>(maps.input), in_map, runs_ahead);
    } else if (maps.role == Role::adjoint) {
      bits = load_and_prefetch(maps.mask, in_mask, ahead * (unsigned(walk.depth) / kChannelGroup));
    }
  }

  // Returns what later steps read, which it writes first, since other blocks are waiting for it.
  __device__ __forceinline__ Run finish(int step, const Floats<kRun>& product) {
    const unsigned first_bit = kRun == kChannelGroup ? 0 : unsigned(channel) % kChannelGroup;
    Floats<kRun> z = addend.widened();
    z += product;
    Run result = {};
    if (maps.role == Role::forward) {
      // A NaN passes, but not in padding, where an infinite input times a zero weight makes one.
      const int open = step >= 1 && step < maps.updated_end ? walk.channels - channel : 0;
      if (open < kRun) {
        FOR_EACH_CHANNEL(i) z.values[i] = i < open ? z.values[i] : 0.0f;
      }
      bool passes[kRun];
      Floats<kRun> y = input.widened();
      FOR_EACH_CHANNEL(i) passes[i] = !(z.values[i] <= 0);
      FOR_EACH_CHANNEL(i) z.values[i] = passes[i] ? z.values[i] : 0.0f;
      y += z;
      result = Run::rounded(y);
      publish(run_of(maps.output)->words, result.words);
      bits = 0;
      FOR_EACH_CHANNEL(i) bits |= passes[i] ? 1u << i : 0;
      bits <<= first_bit;
      return result;
    }
    if (maps.role == Role::adjoint) {
      Floats<kRun> passed;
      FOR_EACH_CHANNEL(i) passed.values[i] = bits >> first_bit & 1u << i ? z.values[i] : 0.0f;
      result = Run::rounded(passed);
      publish(run_of(maps.masked)->words, result.words);
    }
    *run_of(maps.output) = Run::rounded(z);
    return result;
  }

  // Once `bits` holds the whole byte. A pixel's mask has whole 16-bit words.
  __device__ __forceinline__ void store_mask() const {
    if (unsigned(channel) % kChannelGroup) return;
    maps.mask[in_mask] = bits;
    if (channel + kChannelGroup == walk.pitch && walk.pitch < walk.depth) maps.mask[in_mask + 1] = 0;
  }
};

#undef FOR_EACH_CHANNEL

}  // namespace btr

// What the bindings call. Every function enqueues its work on the caller's stream and returns.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace btr {

using Address = std::uintptr_t;

// tf32 is float32 in memory, multiplied on tensor cores.
enum class Type { uint8, int8, int16, int32, int64, float16, bfloat16, tf32, float32, float64 };

// The limits that launches are planned for. Lowering them makes a card act as a smaller one.
struct Device {
  explicit Device(int index);
  int index;
  int multiprocessors;
  int shared_bytes;  // per block, after opting in
  bool cooperative;
  int code_arch;  // what the code that runs on this device was written for: 70 for sm_70
};

struct Queue {
  Address stream;
  std::function<Address(std::int64_t)> allocate;  // 32-byte-aligned scratch, reused only in stream order
};

// ---- Sweeps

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

// ---- The loss

enum class Activation { none, sigmoid, softmax };

struct Strided {  // (image, class, pixel)
  Address data;
  Type type;
  std::int64_t image_stride, class_stride, pixel_stride;
};

struct Loss {
  Strided input, target;
  std::int64_t batch;
  int classes;
  std::int64_t pixels;
  bool class_map;
  Activation activation;
  float alpha, beta;
  bool modified, per_image, ignores;
  std::int64_t ignore_index;
};

struct Algebra {
  Strided sums;  // (image, class, field)
  std::int64_t images, classes;
  float gamma, smooth;
  float weight;  // of every class, where `weights` is null
  Address weights;
  std::int64_t weight_stride;
};

void tversky_sums(const Queue&, const Device&, const Loss&, Address sums);
void tversky_algebra(const Queue&, const Device&, const Algebra&, Address loss);
void tversky_gradient(const Queue&, const Device&, const Loss&, Address grad_sums, const Strided& gradient);

}  // namespace btr

// What the sweeps and the losses share: element types, the card and the stream.
#pragma once

#include <cstdint>
#include <stdexcept>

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
  int code_arch;                  // what the code that runs on this device was written for: 70 for sm_70
  int groups = 0, fragments = 0;  // unless 0, these pin the resident kernel's tiling, so that each can be checked
};

// The driver would not start a grid's blocks together, as under MPS or in a green context. None has run.
struct LaunchRefused : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Queue {
  Address stream;
};

}  // namespace btr

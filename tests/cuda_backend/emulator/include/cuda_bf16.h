#pragma once

#include <cstdint>

struct __nv_bfloat16 {
  __nv_bfloat16() = default;
  explicit __nv_bfloat16(float value) {
    const auto wide = __builtin_bit_cast(std::uint32_t, value);
    bits = value != value ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
  operator float() const { return __builtin_bit_cast(float, std::uint32_t(bits) << 16); }
  std::uint16_t bits;
};

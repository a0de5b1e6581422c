// By hand, because GCC has _Float16 on x86 only from version 12.
#pragma once

#include <cmath>
#include <cstdint>

struct __half {
  static constexpr std::uint32_t kSign = 0x8000, kInfinity = 0x7c00, kSmallestNormal = 0x400, kRebias = 112 << 10;

  __half() = default;

  explicit __half(float value) {
    const float size = std::fabs(value);
    const auto wide = __builtin_bit_cast(std::uint32_t, size);
    if (!(size < 65520)) {
      bits = kInfinity | std::isnan(size) << 9;
    } else if (size < 0x1p-14f) {
      bits = std::nearbyint(size * 0x1p24f);
    } else {
      bits = ((wide + 0xfff + (wide >> 13 & 1)) >> 13) - kRebias;
    }
    bits |= std::signbit(value) ? kSign : 0;
  }

  operator float() const {
    const std::uint32_t size = bits & ~kSign, wide = (size + (size < kInfinity ? 1 : 2) * kRebias) << 13;
    const float value = size < kSmallestNormal ? size * 0x1p-24f : __builtin_bit_cast(float, wide);
    return bits & kSign ? -value : value;
  }

  std::uint16_t bits;
};

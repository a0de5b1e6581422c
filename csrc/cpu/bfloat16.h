#pragma once

#include <cstdint>

namespace btr {

// A stored bfloat16. It has no arithmetic: kernels load it as a float.
enum class Bfloat16Bits : std::uint16_t {};

}  // namespace btr

#pragma once

#include <cstdint>

namespace btr {

using Index = std::int64_t;

}

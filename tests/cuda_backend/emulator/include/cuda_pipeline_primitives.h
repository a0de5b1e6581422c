// An asynchronous copy may land at any time, so it spoils its destination at once and lands as late as it can.
#pragma once

#include <cuda_runtime.h>

inline void __pipeline_memcpy_async(uint4* to, const uint4* from, std::size_t bytes) {
  emulator::require(bytes == sizeof(uint4), "only 16-byte copies are emulated");
  *to = {~0u, ~0u, ~0u, ~0u};
  emulator::start_copy({to, from});
}

inline void __pipeline_commit() { emulator::commit_copies(); }

inline void __pipeline_wait_prior(int groups_to_leave) {
  for (emulator::Copy copy; (copy = emulator::oldest_copy(groups_to_leave)).to;) *copy.to = *copy.from;
}

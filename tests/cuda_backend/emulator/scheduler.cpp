// Runs each CUDA thread as a fiber. ThreadSanitizer sees the fibers as threads that are ordered only by what
// orders them on a GPU: launches, barriers and atomics. This file is not instrumented, so it adds nothing.
#include <cuda_runtime.h>
#include <mma.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cstdio>
#include <map>
#include <mutex>

#ifdef EMULATOR_THREAD
#include <sanitizer/tsan_interface.h>
#endif
#ifdef EMULATOR_ADDRESS
#include <sanitizer/common_interface_defs.h>
#endif

namespace emulator {
namespace {

constexpr int kBarriers = 16, kStackBytes = 1 << 16, kDefaultSharedBytes = 48 * 1024, kCopiesInFlight = 32;

struct Context {
  ucontext_t registers;
  void* sanitizer_state;
  const void* stack;
  std::size_t stack_bytes;
};

struct Multiprocessor;

struct Barrier {
  long openings;
  int arrivals;
  char meetings[2];  // They alternate, so that a slow thread acquires nothing from a fast one's next.
};

struct Thread : Context {
  Multiprocessor* home;
  unsigned index;
  dim3 block;
  const Barrier* awaited;
  long awaited_opening, shuffles;
  unsigned offered[2];  // to the latest two shuffles
  bool done;
  struct {
    Copy copy;
    long group;
  } copies[kCopiesInFlight];
  long copies_started, copies_landed, groups;

  bool waits() const { return awaited && awaited->openings < awaited_opening; }
};

struct Multiprocessor {
  Thread threads[kThreads];
  void* shared;
  Barrier barriers[kBarriers];
  long arrivals;  // at any of them
};

Multiprocessor multiprocessors[kMultiprocessors];
Context host;
Thread* current;
struct {
  const std::function<void()>* body;
  dim3 grid;
  const char* dropped_file;
  int dropped_length, dropped_number;
  char start, end;
} running;
std::map<const void*, int> allowed_bytes;
std::mutex one_launch_at_a_time;
long launches;

#ifdef EMULATOR_THREAD
void release(void* address) { __tsan_release(address); }
void acquire(void* address) { __tsan_acquire(address); }
#else
void release(void*) {}
void acquire(void*) {}
#endif

void arrived() {
#ifdef EMULATOR_ADDRESS
  const bool from_host = current != nullptr;
  __sanitizer_finish_switch_fiber(nullptr, from_host ? &host.stack : nullptr, from_host ? &host.stack_bytes : nullptr);
#endif
}

void switch_to(Thread* thread) {
  Context &from = current ? *current : host, &to = thread ? *thread : host;
  current = thread;
#ifdef EMULATOR_THREAD
  from.sanitizer_state = __tsan_get_current_fiber();
  __tsan_switch_to_fiber(to.sanitizer_state, __tsan_switch_to_fiber_no_sync);
#endif
#ifdef EMULATOR_ADDRESS
  __sanitizer_start_switch_fiber(&from.sanitizer_state, to.stack, to.stack_bytes);
#endif
  swapcontext(&from.registers, &to.registers);
  arrived();
}

// Neighbouring blocks go to different multiprocessors, so that a race between them shows.
[[noreturn]] void serve() {
  arrived();
  for (Thread& thread = *current;; yield()) {
    acquire(&running.start);
    const long blocks = long(running.grid.x) * running.grid.y;
    for (long block = thread.home - multiprocessors; block < blocks; block += kMultiprocessors) {
      thread.block = dim3(block % running.grid.x, block / running.grid.x);
      (*running.body)();
      require(thread.copies_landed == thread.copies_started, "a thread left with copies in flight");
      barrier(kBarriers - 1, kThreads, true);  // The next block takes over the shared memory.
    }
    thread.done = true;
    release(&running.end);
  }
}

void create(Thread& thread, Multiprocessor& home) {
  thread.home = &home;
  thread.index = &thread - home.threads;
  getcontext(&thread.registers);
  void* const stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  thread.stack = thread.registers.uc_stack.ss_sp = stack;
  thread.stack_bytes = thread.registers.uc_stack.ss_size = kStackBytes;
  makecontext(&thread.registers, serve, 0);
#ifdef EMULATOR_THREAD
  thread.sanitizer_state = __tsan_create_fiber(0);
#endif
}

// Each block runs as far ahead of the others as it can: until a thread polls while the rest wait for it.
bool advance(Multiprocessor& multiprocessor) {
  for (long before = -1; before != multiprocessor.arrivals;) {
    before = multiprocessor.arrivals;
    bool resumed = false, done = true;
    for (Thread& thread : multiprocessor.threads) {
      if (!thread.done && !thread.waits()) {
        switch_to(&thread);
        resumed = true;
      }
      done &= thread.done;
    }
    if (done) return false;
    require(resumed, "some threads wait at a barrier that others never reach");
  }
  return true;
}

void read_dropped_line() {
  running.dropped_file = std::getenv("EMULATOR_DROP");
  const char* const colon = running.dropped_file ? std::strchr(running.dropped_file, ':') : nullptr;
  running.dropped_length = colon ? colon - running.dropped_file : 0;
  running.dropped_number = colon ? std::atoi(colon + 1) : 0;
}

}  // namespace

dim3 thread_index() { return current->index; }
dim3 block_index() { return current->block; }
dim3 grid_size() { return running.grid; }
void yield() { switch_to(nullptr); }

bool Line::dropped() const {
  return number == running.dropped_number &&
         std::strncmp(std::strrchr(file, '/') + 1, running.dropped_file, running.dropped_length) == 0;
}

// At a dropped line the threads stay in step, but ThreadSanitizer is not told so.
void barrier(int number, int threads, bool waits, Line line) {
  Barrier& barrier = current->home->barriers[number];
  char* const meeting = &barrier.meetings[barrier.openings % 2];
  if (!line.dropped()) release(meeting);
  if (waits) current->awaited = &barrier, current->awaited_opening = barrier.openings + 1;
  ++current->home->arrivals;
  if (++barrier.arrivals == threads) barrier.arrivals = 0, ++barrier.openings;
  if (!waits) return;
  yield();
  if (!line.dropped()) acquire(meeting);
}

unsigned shuffle(unsigned value, int lane) {
  const long turn = ++current->shuffles;
  current->offered[turn % 2] = value;
  const Thread* const warp = current->home->threads + current->index / 32 * 32;
  for (const Thread* other = warp; other < warp + 32; ++other) {
    for (; other->shuffles < turn; yield()) {
      require(!other->waits() && !other->done, "some lanes of a warp miss a shuffle");
    }
  }
  return warp[lane].offered[turn % 2];
}

void require(bool condition, const char* rule) {
  if (condition) return;
  std::fprintf(stderr, "emulator: %s\n", rule);
  std::abort();
}

void start_copy(Copy copy) {
  require(current->copies_started - current->copies_landed < kCopiesInFlight, "too many copies in flight");
  current->copies[current->copies_started++ % kCopiesInFlight] = {copy, current->groups};
}

void commit_copies() { ++current->groups; }

Copy oldest_copy(int groups_to_leave) {
  const auto& oldest = current->copies[current->copies_landed % kCopiesInFlight];
  if (current->copies_landed == current->copies_started || oldest.group >= current->groups - groups_to_leave) return {};
  ++current->copies_landed;
  return oldest.copy;
}

void multiply(float* sums, const float* a, const float* b, int depth, bool tf32) {
  const auto operand = [mask = tf32 ? ~0x1fffu : ~0u](float value) {
    return __builtin_bit_cast(float, __builtin_bit_cast(unsigned, value) & mask);
  };
  for (int k = 0; k < depth; ++k) {
    for (int i = 0; i < kLaneRows * kLaneColumns; ++i) {
      sums[i] += operand(a[i / kLaneColumns * depth + k]) * operand(b[i % kLaneColumns * depth + k]);
    }
  }
}

void allow_shared_bytes(const void* kernel, int bytes) { allowed_bytes[kernel] = bytes; }

cudaError_t launch(const void* kernel, const std::function<void()>& body, dim3 grid, dim3 block, int shared_bytes,
                   bool cooperative) {
  const std::lock_guard lock(one_launch_at_a_time);
  const long blocks = long(grid.x) * grid.y;
  const int allowed = allowed_bytes.try_emplace(kernel, kDefaultSharedBytes).first->second;
  if (blocks == 0 || grid.y > 65535 || block.x != kThreads || shared_bytes > allowed) return cudaErrorInvalidValue;
  if (cooperative && blocks > kMultiprocessors) return cudaErrorCooperativeLaunchTooLarge;
  ++launches;
  running.body = &body;
  running.grid = grid;
  read_dropped_line();

  const int used = std::min<long>(blocks, kMultiprocessors);
  for (int i = 0; i < used; ++i) {
    Multiprocessor& multiprocessor = multiprocessors[i];
    // Of the exact size, for AddressSanitizer, and full of NaN.
    require(posix_memalign(&multiprocessor.shared, 128, shared_bytes) == 0, "out of memory");
    std::memset(multiprocessor.shared, 0xff, shared_bytes);
    for (Thread& thread : multiprocessor.threads) {
      if (!thread.home) create(thread, multiprocessor);
      thread.done = false;
    }
  }
  release(&running.start);
  for (bool busy = true; busy;) {
    busy = false;
    for (int i = 0; i < used; ++i) busy |= advance(multiprocessors[i]);
  }
  acquire(&running.end);
  for (int i = 0; i < used; ++i) {
    std::free(multiprocessors[i].shared);
    for (const Barrier& left : multiprocessors[i].barriers) require(!left.arrivals, "a barrier was left half full");
  }
  return cudaSuccess;
}

}  // namespace emulator

unsigned char (*emulated_block_memory())
    [] { return static_cast<unsigned char (*)[]>(emulator::current->home->shared); }

extern "C" __attribute__((visibility("default"))) long emulated_launches() {
  return emulator::launches;
}

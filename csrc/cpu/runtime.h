// Threads and scratch memory.
#pragma once

#include <atomic>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <new>
#include <optional>
#include <thread>
#include <vector>

#include "scalar.h"

#if defined(_OPENMP)
#include <omp.h>
#endif
#if defined(__linux__)
#include <sys/mman.h>
#endif

namespace btr::BTR_ISA {

struct Range {
    Index begin, end;
    Index size() const { return end - begin; }
};

// Part `part` of `count` items cut into `parts` nearly equal parts.
inline Range share(Index count, Index parts, Index part) { return {count * part / parts, count * (part + 1) / parts}; }

// Calls body(piece) on the fewest nearly equal pieces of `range` that hold at most `limit` items.
template <class Body>
BTR_INLINE void for_each_piece(Range range, Index limit, Body body) {
    if (range.size() <= 0) return;
    const Index pieces = ceil_div(range.size(), limit), size = range.size() / pieces, larger = range.size() % pieces;
    for (Index piece = 0, begin = range.begin; piece < pieces; ++piece) {
        const Index end = begin + size + (piece < larger);
        body(Range{begin, end});
        begin = end;
    }
}

// Messages that fade over a long sweep become denormal, which some processors handle 100 times slower.
class FlushDenormals {
#if defined(__SSE2__)
    const unsigned saved_ = _mm_getcsr();

   public:
    FlushDenormals() { _mm_setcsr(saved_ | 0x8040); }
    ~FlushDenormals() { _mm_setcsr(saved_); }
#endif
};

// Slices are microseconds apart, so it spins. It soon yields, for when there are more threads than cores.
class Barrier {
    alignas(64) std::atomic<Index> arrivals_{0};

   public:
    void wait(int threads) {
        constexpr int kSpins = 500;
        const Index goal = (arrivals_.fetch_add(1, std::memory_order_acq_rel) / threads + 1) * threads;
        for (Index spin = 0; arrivals_.load(std::memory_order_acquire) < goal; ++spin) {
            if (spin > kSpins) std::this_thread::yield();
#if defined(__SSE2__)
            _mm_pause();
#endif
        }
    }
};

// One thread's view of a parallel region. OpenMP may grant fewer threads than were asked for.
struct Team {
    int rank, size;
    Barrier& barrier;

    Range share_of(Index count) const { return share(count, size, rank); }
    void wait() const { barrier.wait(size); }
};

// Runs `body` on up to `wanted` of torch's `available` threads. The region always takes them all, because
// GCC's OpenMP ends the threads that a smaller one leaves out, and torch's next operator would start them again.
template <class Body>
void in_parallel([[maybe_unused]] int available, [[maybe_unused]] Index wanted, Body body) {
    Barrier barrier;
#if defined(_OPENMP)
    if (available > 1 && wanted > 1) {
#pragma omp parallel num_threads(available)
        {
            [[maybe_unused]] FlushDenormals flush;
            const Team team{omp_get_thread_num(), int(std::min<Index>(wanted, omp_get_num_threads())), barrier};
            if (team.rank < team.size) body(team);
        }
        return;
    }
#endif
    [[maybe_unused]] FlushDenormals flush;
    body(Team{0, 1, barrier});
}

// Faulting in fresh memory 4 KiB at a time can cost more than the kernel that fills it.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] Index bytes) {
#if defined(MADV_HUGEPAGE)
    constexpr std::uintptr_t kHugePage = 2 << 20;
    const auto start = reinterpret_cast<std::uintptr_t>(data);
    const auto begin = (start + kHugePage - 1) & -kHugePage, end = (start + bytes) & -kHugePage;
    if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

// Uninitialised vectors. Allocate them outside parallel regions, which cannot pass an exception on.
// The process keeps a bounded number of bytes for later calls, since fresh pages cost a tenth of a sweep.
class Buffer {
    struct Block {
        std::unique_ptr<Vec[]> data;
        Index count;
    };
#if defined(__SANITIZE_ADDRESS__)
    static constexpr Index kKept = 0;  // a reused block would hide an overrun
#else
    static constexpr Index kKept = (64 << 20) / sizeof(Vec);
#endif
    static constexpr Index kWorthKeeping = (64 << 10) / sizeof(Vec);
    // Nobody waits for the lock: a forked process could inherit it held.
    struct Spares {
        std::mutex lock;
        std::vector<Block> oldest_first;
    };
    static Spares& spares() {
        static Spares& shared = *new Spares;  // outlives threads that are still running at exit
        return shared;
    }

    static std::optional<Block> take_spare(Index count) {
        const std::unique_lock held(spares().lock, std::try_to_lock);
        if (!held) return {};
        auto& kept = spares().oldest_first;
        const auto fits = [count](const Block& block) {
            return count <= block.count && block.count <= count + count / 2;
        };
        const auto spare = std::find_if(kept.begin(), kept.end(), fits);
        if (spare == kept.end()) return {};
        Block block = std::move(*spare);
        kept.erase(spare);
        return block;
    }

    Block block_;

   public:
    explicit Buffer(Index count) {
        if (auto spare = take_spare(count)) {
            block_ = std::move(*spare);
        } else {
            block_ = {std::unique_ptr<Vec[]>(new Vec[count]), count};
            prefer_huge_pages(get(), count * sizeof(Vec));
        }
    }
    Buffer(Buffer&&) = default;
    ~Buffer() {
        if (!block_.data || block_.count < kWorthKeeping || block_.count > kKept) return;
        const std::unique_lock held(spares().lock, std::try_to_lock);
        if (!held) return;
        auto& kept = spares().oldest_first;
        Index total = block_.count;
        for (const Block& block : kept) total += block.count;
        for (; total > kKept; kept.erase(kept.begin())) total -= kept.front().count;
        kept.push_back(std::move(block_));
    }

    Vec* get() const { return block_.data.get(); }
};

}  // namespace btr::BTR_ISA

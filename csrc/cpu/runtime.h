// Threads and scratch memory.
#pragma once

#include <cstdlib>
#include <memory>
#include <new>

#include "simd.h"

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

// One thread's view of a parallel region. OpenMP may grant fewer threads than were asked for.
struct Team {
    int rank, size;

    Range share_of(Index count) const { return share(count, size, rank); }
    void wait() const {
        if (size > 1) {
#pragma omp barrier
        }
    }
};

template <class Body>
void in_parallel(int threads, Body body) {
#if defined(_OPENMP)
    if (threads > 1) {
#pragma omp parallel num_threads(threads)
        {
            [[maybe_unused]] FlushDenormals flush;
            body(Team{omp_get_thread_num(), omp_get_num_threads()});
        }
        return;
    }
#endif
    [[maybe_unused]] FlushDenormals flush;
    body(Team{0, 1});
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
class Buffer {
    std::unique_ptr<Vec[]> data_;

   public:
    explicit Buffer(Index count) : data_(new Vec[count]) { prefer_huge_pages(data_.get(), count * sizeof(Vec)); }
    Vec* get() const { return data_.get(); }
};

}  // namespace btr::BTR_ISA

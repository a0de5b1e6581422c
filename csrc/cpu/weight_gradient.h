// dW_t = Σ dz ⊗ (what tap t reads): one product over all pixels, per tap or per frequency.
//
// The fast methods get each value as a difference of larger sums, so its error follows the largest of those. A
// value below 2^-10 of that sum has lost ten bits, or is the rounding of an exact zero. By chance that is one value
// in 600. Where it is over a sixteenth of a tap's, or a value is not finite, the tap is summed again directly.
// With factors rounded to bfloat16, the level is 2^-7.
#pragma once

#include <cfloat>

#include "gemm.h"
#include "plan.h"

namespace btr::BTR_ISA {

class WeightGradient {
    static constexpr Index kMostTiles = 160 * kPacked;
    static constexpr float kCancelled = 0x1p-10f, kCancelledWhenRounded = 0x1p-7f;
    static constexpr Index kMostlyCancelled = 16;

    // Of one tap's values.
    struct Cancellation {
        Index rounded = 0, cancelled = 0;  // the first leaves out those whose sums were all zero
        bool finite = true;

        BTR_INLINE void add(Vec values, Ints largest_sum, float level = kCancelled) {
            rounded += __builtin_popcount(to_bits(largest_sum != 0));
            cancelled += __builtin_popcount(to_bits(abs(values) < Vec(largest_sum) * level));
            finite &= !to_bits(magnitude(values) > magnitude(splat(FLT_MAX)));
        }
    };

    struct Worker {
        Range tiles, vectors;
        Buffer read, written;  // one pass's operands
        Vec* sums;
    };

    const Sweep& s_;
    Sources sources_;
    Source dz_;
    Plan plan_;
    Dft dft_;
    Tiling tiling_;
    Schedule schedule_;
    std::vector<std::vector<std::vector<Read>>> served_;  // [phase][group]: where the gradient of a group's sum lies
    std::vector<std::vector<Index>> shared_planes_;       // [tap]: the sums of taps that it is in
    Index blocks_;                                        // of `period` updated slices, in each image
    Index capacity_, stride_, vectors_, padded_, planes_;
    Buffer sums_;  // [row group][written vector], then [tap][read channel] or [pair][read channel][2]

    // Wide sums are far from the cache, so each visit adds more to them.
    static Index tiles_per_sum(Index channels, int transform) {
        if (transform) return channels <= 256 ? 64 : 96;
        return channels <= 256 ? 64 * kPacked : kMostTiles;
    }

    Index vector_stride() const { return planes_ * padded_ + 1; }
    Index group_stride() const { return vectors_ * vector_stride(); }

    // `pixels` are in the first slice of their blocks.
    void add_terms(Worker& worker, const Pixel* pixels, Index rows) const {
        Segment segments[kMostTiles], extended[kMostTiles];
        const Index count = join(pixels, rows, segments);
        for (Index phase = 0; phase < plan_.period; ++phase) {
            for (std::size_t g = 0; g < served_[phase].size(); ++g) {
                const Group& group = schedule_.phases[phase][g];
                for (Index i = 0; i < count; ++i) {  // a halo inside the slice is another pass's to count
                    const Segment own = segments[i];
                    const bool at_edge =
                        group.slope > 0 ? own.first.position == 0 : own.first.position + own.count == s_.length();
                    extended[i] = at_edge ? with_halo(own, group) : own;
                    extended[i].first.slice += phase;
                }
                const Index depth = gather<Over::Rows>(dz_, served_[phase][g], extended, count,
                                                       {worker.written.get(), stride_, worker.vectors, s_.channels});
                for (const Term& term : group.terms) {
                    gather<Over::Rows>(sources_.of(term.reads[0].tap), term.reads, extended, count,
                                       {worker.read.get(), stride_, {0, vectors_}, s_.channels});
                    const Product product{worker.read.get(),
                                          stride_,
                                          worker.written.get(),
                                          stride_,
                                          worker.sums + term.matrix * padded_,
                                          vector_stride(),
                                          depth,
                                          true};
                    sum_over_rows<Real>(product, s_.channels, worker.vectors.size());
                }
            }
        }
    }

    void add_frequencies(Worker& worker, const Pixel* pixels, Index tiles, bool accumulate) const {
        const Index read_stride = vectors_ * stride_ * 3, written_stride = worker.vectors.size() * stride_ * 2;
        Vec signal[kLargestTransform];
        for (Index tile = 0; tile < tiles; ++tile) {
            const Pixel pixel = pixels[tile];
            const Window read(sources_.of(s_.taps[0]), pixel, s_.taps[0], plan_.transform);
            const Pixel next = pixels[std::min(tile + 1, tiles - 1)];
            const Window next_read(sources_.of(s_.taps[0]), next, s_.taps[0], plan_.transform),
                next_written(dz_, next, {0, 0}, int(tiling_.span));
            for (Index v = 0; v < vectors_; ++v) {
                next_read.prefetch(v);
                read.read(v, s_.channels, signal);
                dft_.forward_with_sums(signal, worker.read.get() + (v * stride_ + tile) * 3, read_stride);
            }
            const Window written(dz_, pixel, {0, 0}, int(std::min(tiling_.span, s_.length() - pixel.position)));
            std::fill(signal + written.size, signal + plan_.transform, Vec{});
            for (Index v = 0; v < worker.vectors.size(); ++v) {
                next_written.prefetch(worker.vectors.begin + v);
                written.read(worker.vectors.begin + v, s_.channels, signal);
                dft_.forward(signal, worker.written.get() + (v * stride_ + tile) * 2, written_stride);
            }
        }
        for (Index pair = 0; pair < planes_ / 2; ++pair) {
            const Product product{worker.read.get() + pair * read_stride,
                                  stride_ * 3,
                                  worker.written.get() + pair * written_stride,
                                  stride_ * 2,
                                  worker.sums + pair * 2 * padded_,
                                  vector_stride(),
                                  tiles,
                                  accumulate,
                                  pair == 0};
            sum_over_rows<Complex>(product, s_.channels, worker.vectors.size());
        }
    }

    void accumulate(Worker& worker) const {
        if (!plan_.transform || !worker.tiles.size())
            std::fill_n(worker.sums, worker.vectors.size() * vector_stride(), Vec{});
        for_each_piece(worker.tiles, capacity_, [&](Range pass) {
            Pixel pixels[kMostTiles];
            tiling_.locate(pass, {0, blocks_}, pixels);
            for (Index i = 0; i < pass.size(); ++i)
                pixels[i].slice = !s_.updates_first + pixels[i].slice * plan_.period;
            plan_.transform ? add_frequencies(worker, pixels, pass.size(), pass.begin > worker.tiles.begin)
                            : add_terms(worker, pixels, pass.size());
        });
    }

    // Adds up the row groups, and writes (written channel, read channel, tap).
    void unpack(Index v, Scalar* dweight, Cancellation* cancellation) const {
        const Index taps = Index(s_.taps.size()), parts = plan_.transform ? 2 : 1;
        Vec* sums = sums_.get() + v * vector_stride();
        for (int group = 1; group < plan_.row_groups; ++group) {
            for (Index plane = 0; plane < planes_; plane += parts) {
                Vec* to = sums + plane * padded_;
                for (Index i = 0; i < s_.channels * parts; ++i) to[i] += to[i + group * group_stride()];
            }
        }
        for (Index t = 0; t < taps && plan_.period > 1; ++t) {
            Cancellation own;
            for (Index c = 0; c < s_.channels; ++c) {
                Vec& value = sums[t * padded_ + c];
                Ints largest = magnitude(value);
                for (Index plane : shared_planes_[t]) {
                    value += sums[plane * padded_ + c];
                    largest = max(largest, magnitude(sums[plane * padded_ + c]));
                }
                own.add(value, largest, kRoundsFactors ? kCancelledWhenRounded : kCancelled);
            }
            cancellation[t] = own;
        }
        Vec signal[kLargestTransform];
        for (Index c = 0; c < s_.channels; ++c) {
            if (plan_.transform) {
                dft_.inverse(sums + 2 * c, 2 * padded_, signal);
                Ints largest{};  // of every lag, the kernel's or not
                for (int lag = 0; lag < plan_.transform; ++lag) largest = max(largest, magnitude(signal[lag]));
                for (Index t = 0; t < taps; ++t) {
                    cancellation[t].add(signal[t], largest);
                    signal[t] /= float(plan_.transform);
                }
            }
            const Vec* by_tap = plan_.transform ? signal : sums + c;
            const Index stride = plan_.transform ? 1 : padded_;
            for (Index t = 0; t < taps; t += kLanes) {
                const int count = lanes_of(t / kLanes, taps);
                transpose(reinterpret_cast<const float*>(by_tap + t * stride), stride * kLanes, count,
                          lanes_of(v, s_.channels), dweight + (v * kLanes * s_.channels + c) * taps + t,
                          s_.channels * taps, count);
            }
        }
    }

   public:
    WeightGradient(const Sweep& s, const Scalar* dz, const Scalar* x, const Scalar* y)
        : s_(s),
          sources_{{y, s}, {x ? x : y, s}},
          dz_(dz, s, false),
          plan_(plan_weight_gradient(s)),
          dft_(dft_of_size(plan_.transform)),
          tiling_(s, plan_.transform),
          schedule_(s.taps, plan_.period),
          shared_planes_(s.taps.size()),
          blocks_(ceil_div(s.slices() - !s.updates_first - s.skip_last, plan_.period)),
          capacity_(tiles_per_sum(s.channels, plan_.transform)),
          stride_(rows_with_halos(s, schedule_, capacity_) | 1),
          vectors_(ceil_div(s.channels, kLanes)),
          padded_(vectors_ * kLanes + 1),
          planes_(plan_.transform ? plan_.transform : Index(s.taps.size() + schedule_.sums.size())),
          sums_(plan_.row_groups * group_stride()) {
        for (std::size_t i = 0; i < schedule_.sums.size(); ++i) {
            for (Index t : schedule_.sums[i]) shared_planes_[t].push_back(Index(s.taps.size() + i));
        }
        for (const auto& groups : schedule_.phases) {
            served_.emplace_back();
            for (const Group& group : groups) {
                auto& reads = served_.back().emplace_back();
                for (Index delay : group.delays) reads.push_back({{-delay, delay * group.slope}, 1});
            }
        }
    }

    // Returns the taps that must be summed again.
    std::vector<Index> write(Scalar* dweight) const {
        const Index tiles = s_.batch * blocks_ * tiling_.per_slice, pairs = plan_.transform / 2;
        std::vector<Worker> workers;
        for (int rows = 0; rows < plan_.row_groups; ++rows) {
            for (int group = 0; group < plan_.channel_groups; ++group) {
                const Range own = channel_group(s_.channels, plan_.channel_groups, group);
                workers.push_back({share(tiles, plan_.row_groups, rows), own,
                                   Buffer(vectors_ * stride_ * (pairs ? 3 * pairs : 1)),
                                   Buffer(own.size() * stride_ * (pairs ? 2 * pairs : 1)),
                                   sums_.get() + rows * group_stride() + own.begin * vector_stride()});
            }
        }
        const Index taps = Index(s_.taps.size());
        std::vector<Cancellation> cancellation(vectors_ * taps);
        in_parallel(s_.threads, Index(workers.size()), [&](Team team) {
            const Range own = team.share_of(Index(workers.size())), vectors = team.share_of(vectors_);
            for (Index w = own.begin; w < own.end; ++w) accumulate(workers[w]);
            team.wait();
            for (Index v = vectors.begin; v < vectors.end; ++v) unpack(v, dweight, &cancellation[v * taps]);
        });
        std::vector<Index> uncertain;
        for (Index t = 0; t < taps; ++t) {
            Cancellation all;
            for (Index v = 0; v < vectors_; ++v) {
                const Cancellation& part = cancellation[v * taps + t];
                all = {all.rounded + part.rounded, all.cancelled + part.cancelled, all.finite && part.finite};
            }
            if (!all.finite || all.cancelled * kMostlyCancelled > all.rounded) uncertain.push_back(t);
        }
        return uncertain;
    }
};

inline Index weight_gradient(const Sweep& s, const Scalar* dz, const Scalar* x, const Scalar* y, Scalar* dweight) {
    const Index pairs = s.channels * s.channels, taps = Index(s.taps.size());
    prefer_huge_pages(dweight, pairs * taps * Index(sizeof(Scalar)));
    std::vector<Index> uncertain;
    for (Index t : WeightGradient(s, dz, x, y).write(dweight)) {
        if (s.wrap || std::abs(s.taps[t].shift) < s.length()) {
            uncertain.push_back(t);
        } else {  // it reads only padding, as is common on small maps
            for (Index pair = 0; pair < pairs; ++pair) dweight[pair * taps + t] = Scalar{};
        }
    }
    const Index count = Index(uncertain.size());
    if (!count) return 0;

    Sweep part = s.summed_directly();
    part.taps.clear();
    for (Index t : uncertain) part.taps.push_back(s.taps[t]);
    std::vector<Scalar> direct(pairs * count);
    WeightGradient(part, dz, x, y).write(direct.data());
    for (Index pair = 0; pair < pairs; ++pair) {
        for (Index i = 0; i < count; ++i) dweight[pair * taps + uncertain[i]] = direct[pair * count + i];
    }
    return count;
}

}  // namespace btr::BTR_ISA

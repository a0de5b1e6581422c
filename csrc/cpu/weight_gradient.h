// dW_t = Σ dz ⊗ (what tap t reads): one product over all places, per tap or per frequency.
#pragma once

#include "gemm.h"
#include "plan.h"

namespace btr::BTR_ISA {

class WeightGradient {
    static constexpr Index kTilesPerPass = 64, kStride = kTilesPerPass + 1;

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
    Range updated_;
    Index vectors_, padded_, planes_;
    Buffer sums_;  // [row group][written vector], then [tap][read channel] or [pair][read channel][2]

    Index vector_stride() const { return planes_ * padded_ + 1; }
    Index group_stride() const { return vectors_ * vector_stride(); }

    void add_taps(Worker& worker, const Place* places, Index rows, bool accumulate) const {
        gather(dz_, {0, 0}, places, rows, worker.vectors, s_.channels, worker.written.get(), kStride);
        for (Index t = 0; t < planes_; ++t) {
            gather(sources_.of(s_.taps[t]), s_.taps[t], places, rows, {0, vectors_}, s_.channels, worker.read.get(), kStride);
            const Product product{worker.read.get(), kStride, worker.written.get(), kStride, worker.sums + t * padded_,
                                  vector_stride(), rows, accumulate};
            sum_over_rows<Real>(product, s_.channels, worker.vectors.size());
        }
    }

    void add_frequencies(Worker& worker, const Place* places, Index tiles, bool accumulate) const {
        const Index read_stride = vectors_ * kStride * 3, written_stride = worker.vectors.size() * kStride * 2;
        Vec signal[kLargestTransform];
        for (Index tile = 0; tile < tiles; ++tile) {
            const Place place = places[tile];
            const Window read(sources_.of(s_.taps[0]), place, s_.taps[0], plan_.transform);
            for (Index v = 0; v < vectors_; ++v) {
                read.read(v, s_.channels, signal);
                dft_.forward_with_sums(signal, worker.read.get() + (v * kStride + tile) * 3, read_stride);
            }
            const Window written(dz_, place, {0, 0}, int(std::min(tiling_.span, s_.length() - place.position)));
            std::fill(signal + written.size, signal + plan_.transform, Vec{});
            for (Index v = 0; v < worker.vectors.size(); ++v) {
                written.read(worker.vectors.begin + v, s_.channels, signal);
                dft_.forward(signal, worker.written.get() + (v * kStride + tile) * 2, written_stride);
            }
        }
        for (Index pair = 0; pair < planes_ / 2; ++pair) {
            const Product product{worker.read.get() + pair * read_stride,       kStride * 3,
                                  worker.written.get() + pair * written_stride, kStride * 2,
                                  worker.sums + pair * 2 * padded_,             vector_stride(),
                                  tiles, accumulate, pair == 0};
            sum_over_rows<Complex>(product, s_.channels, worker.vectors.size());
        }
    }

    void accumulate(Worker& worker) const {
        if (!worker.tiles.size()) std::fill_n(worker.sums, worker.vectors.size() * vector_stride(), Vec{});
        for_each_piece(worker.tiles, kTilesPerPass, [&](Range pass) {
            Place places[kTilesPerPass];
            tiling_.locate(pass, updated_, places);
            const bool accumulate = pass.begin > worker.tiles.begin;
            plan_.transform ? add_frequencies(worker, places, pass.size(), accumulate) : add_taps(worker, places, pass.size(), accumulate);
        });
    }

    // Adds up the row groups, and writes (written channel, read channel, tap).
    void unpack(Index v, float* dweight) const {
        const Index taps = Index(s_.taps.size()), parts = plan_.transform ? 2 : 1;
        Vec* sums = sums_.get() + v * vector_stride();
        for (int group = 1; group < plan_.row_groups; ++group) {
            for (Index plane = 0; plane < planes_; plane += parts) {
                Vec* to = sums + plane * padded_;
                for (Index i = 0; i < s_.channels * parts; ++i) to[i] += to[i + group * group_stride()];
            }
        }
        Vec signal[kLargestTransform];
        for (Index c = 0; c < s_.channels; ++c) {
            if (plan_.transform) {
                dft_.inverse(sums + 2 * c, 2 * padded_, signal);
                for (Index t = 0; t < taps; ++t) signal[t] /= float(plan_.transform);
            }
            const Vec* by_tap = plan_.transform ? signal : sums + c;
            const Index stride = plan_.transform ? 1 : padded_;
            for (Index t = 0; t < taps; t += kLanes) {
                const int count = lanes_of(t / kLanes, taps);
                transpose(reinterpret_cast<const float*>(by_tap + t * stride), stride * kLanes, count, lanes_of(v, s_.channels),
                          dweight + (v * kLanes * s_.channels + c) * taps + t, s_.channels * taps, count);
            }
        }
    }

   public:
    WeightGradient(const Sweep& s, const float* dz, const float* x, const float* y)
        : s_(s),
          sources_{{y, s}, {x ? x : y, s}},
          dz_(dz, s),
          plan_(plan_weight_gradient(s)),
          dft_(dft_of_size(plan_.transform)),
          tiling_(s, plan_.transform),
          updated_{1, s.slices() - s.skip_last},
          vectors_(ceil_div(s.channels, kLanes)),
          padded_(vectors_ * kLanes + 1),
          planes_(plan_.transform ? plan_.transform : Index(s.taps.size())),
          sums_(plan_.row_groups * group_stride()) {}

    void write(float* dweight) const {
        const Index tiles = s_.batch * updated_.size() * tiling_.per_slice, pairs = plan_.transform / 2;
        std::vector<Worker> workers;
        for (int rows = 0; rows < plan_.row_groups; ++rows) {
            for (int group = 0; group < plan_.channel_groups; ++group) {
                const Range own = channel_group(s_.channels, plan_.channel_groups, group);
                workers.push_back({share(tiles, plan_.row_groups, rows), own, Buffer(vectors_ * kStride * (pairs ? 3 * pairs : 1)),
                                   Buffer(own.size() * kStride * (pairs ? 2 * pairs : 1)),
                                   sums_.get() + rows * group_stride() + own.begin * vector_stride()});
            }
        }
        in_parallel(int(workers.size()), [&](Team team) {
            const Range own = team.share_of(Index(workers.size())), vectors = team.share_of(vectors_);
            for (Index w = own.begin; w < own.end; ++w) accumulate(workers[w]);
            team.wait();
            for (Index v = vectors.begin; v < vectors.end; ++v) unpack(v, dweight);
        });
    }
};

inline void weight_gradient(const Sweep& s, const float* dz, const float* x, const float* y, float* dweight) {
    prefer_huge_pages(dweight, s.channels * s.channels * Index(s.taps.size() * sizeof(float)));
    WeightGradient(s, dz, x, y).write(dweight);
}

}  // namespace btr::BTR_ISA

// Karatsuba's trick along the X kernel's diagonals: 10 products a pixel instead of 17 at k = 9.
//
// One slice on and one position along, a diagonal's window has moved by one tap. So two taps give two outputs as
//
//   z0 = W0 (d0 - d1) + (W0 + W1) d1        z1 = W1 (d2 - d1) + (W0 + W1) d1
//
// in three products, and nested, four taps give four outputs in nine. Unlike a DFT's, each product reads only
// what lies in the window of every output that it serves. So it is ready in time for the recurrence, and a
// window of zeros still gives exactly zero.
#pragma once

#include <numeric>

#include "slices.h"

namespace btr::BTR_ISA {

constexpr int kLongestPeriod = 4;

// One product: a matrix times a signed sum of what some taps read.
struct Term {
    Index matrix;
    std::vector<Read> reads;
};

// Terms whose sum serves the same outputs: for each `d` in `delays`, d slices on and d * slope positions along.
struct Group {
    Index slope;
    std::vector<Index> delays;
    std::vector<Term> terms;

    Index reach() const { return delays.back(); }
};

// The products that each slice needs, which repeat every `period` slices. With a period of 1, one for each tap.
class Schedule {
    struct Recipe {  // a term, with taps counted along its run
        std::vector<std::pair<Index, float>> reads;
        std::vector<Index> weights, delays;
        Index phase;
    };

    template <class T, class Predicate>
    static void drop(std::vector<T>& items, Predicate unwanted) {
        items.erase(std::remove_if(items.begin(), items.end(), unwanted), items.end());
    }

    static std::vector<Recipe> recipes(Index length) {
        if (length == 1) return {{{{0, 1.f}}, {0}, {0}, 0}};
        const Index half = length / 2;
        std::vector<Recipe> all;
        for (const Recipe& inner : recipes(half)) {
            Recipe first{{}, inner.weights, inner.delays, inner.phase}, shared = first;
            Recipe second{{}, {}, inner.delays, inner.phase + half};
            for (const auto& [tap, sign] : inner.reads) {
                first.reads.insert(first.reads.end(), {{tap, sign}, {tap + half, -sign}});
                second.reads.insert(second.reads.end(), {{tap, -sign}, {tap + half, sign}});
                shared.reads.push_back({tap + half, sign});
            }
            for (Index tap : inner.weights) shared.weights.push_back(tap + half), second.weights.push_back(tap + half);
            for (Index delay : inner.delays) shared.delays.push_back(delay + half);
            all.insert(all.end(), {first, shared, second});
        }
        return all;
    }

    // The unused taps that follow `first` along a diagonal and read the same map, cut to a power of two.
    std::vector<Index> run_from(Index first, Index slope, const std::vector<Tap>& taps,
                                const std::vector<bool>& used) const {
        std::vector<Index> run{first};
        while (Index(run.size()) < period()) {
            const Tap last = taps[run.back()];
            const auto follows = [&](Tap tap) { return tap.lag == last.lag - 1 && tap.shift == last.shift + slope; };
            const Index next = std::find_if(taps.begin(), taps.end(), follows) - taps.begin();
            if (last.lag == 1 || next == Index(taps.size()) || used[next]) break;
            run.push_back(next);
        }
        while (run.size() & (run.size() - 1)) run.pop_back();
        return run;
    }

    void add_run(const std::vector<Index>& run, Index slope, const std::vector<Tap>& taps) {
        for (const Recipe& recipe : recipes(Index(run.size()))) {
            Term term{run[recipe.weights[0]], {}};
            for (const auto& [tap, sign] : recipe.reads) term.reads.push_back({taps[run[tap]], sign});
            if (recipe.weights.size() > 1) {
                term.matrix = Index(taps.size() + sums.size());
                sums.emplace_back();
                for (Index tap : recipe.weights) sums.back().push_back(run[tap]);
            }
            const Group wanted{recipe.delays.size() > 1 ? slope : 0, recipe.delays, {}};
            for (Index phase = recipe.phase; phase < period(); phase += Index(run.size())) {
                auto& groups = phases[phase];
                const auto same = [&](const Group& g) { return g.slope == wanted.slope && g.delays == wanted.delays; };
                const auto group = std::find_if(groups.begin(), groups.end(), same);
                (group == groups.end() ? groups.emplace_back(wanted) : *group).terms.push_back(term);
            }
        }
    }

   public:
    std::vector<std::vector<Group>> phases;
    std::vector<std::vector<Index>> sums;  // the matrices after the taps' own, each as the taps that it adds up

    Schedule(const std::vector<Tap>& taps, int period) : phases(period) {
        std::vector<Index> oldest_first(taps.size());
        std::iota(oldest_first.begin(), oldest_first.end(), 0);
        std::stable_sort(oldest_first.begin(), oldest_first.end(),
                         [&](Index a, Index b) { return taps[a].lag > taps[b].lag; });
        std::vector<bool> used(taps.size());
        for (Index first : oldest_first) {
            if (used[first]) continue;
            const auto rising = run_from(first, 1, taps, used), falling = run_from(first, -1, taps, used);
            const bool rises = rising.size() >= falling.size();
            for (Index tap : rises ? rising : falling) used[tap] = true;
            add_run(rises ? rising : falling, rises ? 1 : -1, taps);
        }
    }

    Index period() const { return Index(phases.size()); }

    // The terms that read the output, or those that read the input.
    Schedule only(bool causal) const {
        Schedule part = *this;
        for (auto& groups : part.phases) {
            for (Group& group : groups)
                drop(group.terms, [&](const Term& term) { return (term.reads[0].tap.lag >= 1) != causal; });
            drop(groups, [](const Group& group) { return group.terms.empty(); });
        }
        return part;
    }
};

// One product for each tap. With `causal`, only for those that read the output, or only for the others.
inline std::vector<Term> direct_terms(const std::vector<Tap>& taps, std::optional<bool> causal = {}) {
    std::vector<Term> terms;
    for (std::size_t t = 0; t < taps.size(); ++t) {
        if (!causal || (taps[t].lag >= 1) == *causal) terms.push_back({Index(t), {{taps[t], 1}}});
    }
    return terms;
}

// `segment`, and the pixels beside it whose shared products serve it.
inline Segment with_halo(Segment segment, const Group& group) {
    if (group.slope > 0) segment.first.position -= group.reach();
    segment.count += group.reach();
    return segment;
}

// The most rows that `capacity` pixels and their halos take.
inline Index rows_with_halos(const Sweep& s, const Schedule& schedule, Index capacity) {
    return capacity + (schedule.period() - 1) * (capacity / s.length() + 2);
}

}  // namespace btr::BTR_ISA

// One instruction set's losses: a walk through the batch on each thread, with a pass over every tile.
#include "loss_api.h"
#include "loss_passes.h"
#include "loss_upsampling.h"
#include "loss_walk.h"

namespace btr::BTR_ISA {
namespace {

// One thread's sums: in the lanes of floats for a while, and then in doubles.
class Accumulator {
    static constexpr Index kVectorsInFloats = 128;

    std::vector<Sums> lanes_;
    Index group_ = 0, vectors_ = 0;

   public:
    std::vector<double> totals;  // [group][class][sum]

    explicit Accumulator(const Problem& problem)
        : lanes_(problem.input.classes), totals(problem.groups() * problem.input.classes * loss::kSums) {}

    Sums* lanes_for(Index group, Index vectors) {
        if (vectors_ > 0 && (group != group_ || vectors_ >= kVectorsInFloats)) flush();
        group_ = group;
        vectors_ += vectors;
        return lanes_.data();
    }

    void flush() {
        double* total = &totals[group_ * lanes_.size() * loss::kSums];
        for (Sums& s : lanes_) {
            for (Vec sum : {s.true_positive, s.error, s.positive, s.negative, s.labels, s.count})
                *total++ += sum_of_lanes(sum);
            s = Sums();
        }
        vectors_ = 0;
    }
};

template <class Walk>
int threads_for(const Problem& problem, int available) {
    constexpr Index kElementsWorthAThread = 1 << 14;
    const Index elements = problem.input.images * problem.input.classes * problem.target.rows * problem.target.columns;
    return int(std::min({Index(available), Walk::units(problem), ceil_div(elements, kElementsWorthAThread)}));
}

// Calls body(thread, walk, its units) on each thread.
template <class Walk, class Body>
void walk_in_parallel(const Problem& problem, int available, bool backward, Body body) {
    const int threads = threads_for<Walk>(problem, available);
    std::vector<Walk> walks;  // allocated here, since a parallel region cannot pass an exception on
    walks.reserve(threads);
    for (int thread = 0; thread < threads; ++thread) walks.emplace_back(problem, backward);
    in_parallel(available, threads, [&](Team team) {
        Walk walk = std::move(walks[team.rank]);  // onto this thread's stack, away from the others' writes
        body(team.rank, walk, team.share_of(Walk::units(problem)));
    });
}

template <class Walk>
void add_up(const Problem& problem, int available, float* sums) {
    const Passes passes = passes_for(problem);
    std::vector<Accumulator> accumulators(threads_for<Walk>(problem, available), Accumulator(problem));
    walk_in_parallel<Walk>(problem, available, false, [&](int thread, Walk& walk, Range units) {
        Accumulator own = std::move(accumulators[thread]);
        walk.visit(units, [&](Index image, const Tile& tile) {
            passes.add(problem, tile, own.lanes_for(problem.options.per_image ? image : 0, tile.vectors));
        });
        own.flush();
        accumulators[thread] = std::move(own);
    });
    for (std::size_t i = 0; i < accumulators[0].totals.size(); ++i) {
        double total = 0;
        for (const Accumulator& accumulator : accumulators) total += accumulator.totals[i];
        sums[i] = float(total);
    }
}

template <class Walk>
void differentiate(const Problem& problem, int available, const Slopes* slopes, const Planes& gradient) {
    const Passes passes = passes_for(problem);
    walk_in_parallel<Walk>(problem, available, true, [&](int, Walk& walk, Range units) {
        walk.differentiate(units, gradient, [&](Index image, const Tile& tile, Floats out) {
            passes.differentiate(problem, tile, slopes + (problem.options.per_image ? image * tile.classes : 0), out);
        });
    });
}

void loss_sums(const Problem& problem, int threads, float* sums) {
    (problem.options.upsample ? add_up<UpsamplingWalk> : add_up<PlainWalk>)(problem, threads, sums);
}

void loss_gradient(const Problem& problem, int threads, const Slopes* slopes, const Planes& gradient) {
    prefer_huge_pages(gradient.data,
                      gradient.images * gradient.classes * gradient.rows * gradient.columns * size_of(gradient.type));
    (problem.options.upsample ? differentiate<UpsamplingWalk> : differentiate<PlainWalk>)(problem, threads, slopes,
                                                                                          gradient);
}

}  // namespace

const LossKernels loss_kernels = {loss_sums, loss_gradient};

}  // namespace btr::BTR_ISA

// Both passes over one tile, for each form of the loss.
#pragma once

#include "loss_math.h"
#include "loss_tile.h"

namespace btr::BTR_ISA {

using loss::Activation;
using loss::Slopes;
using Sums = loss::Sums<Vec>;

// A sigmoid or no activation, under which the classes do not depend on each other.
template <Activation A, bool Extras>
struct Independent {
    // Calls visit(vector, kept, label, y, element) on one class. The element is a Binary, or a probability.
    template <class Visit>
    static BTR_INLINE void for_each_vector(const Problem& problem, const Tile& tile, Index k, Visit visit) {
        const bool class_map = problem.class_map();
        const float *const logits = tile.logits.at(k), *const labels = tile.labels.at(class_map ? 0 : k);
        for (Index i = 0, end = tile.vectors; i < end; i += kInStep) {
            tile.next_logits.fetch(k, i);
            if (!class_map || k == 0) tile.next_labels.fetch(k, i);
            Vec odds[kInStep];
            if constexpr (A == Activation::sigmoid) {
                BTR_IN_STEP(j) odds[j] = -abs(load(logits + (i + j) * kLanes));
                exp_of_negatives(odds);
            }
            BTR_IN_STEP(j) {
                const Vec x = load(logits + (i + j) * kLanes), label = load(labels + (i + j) * kLanes);
                const Vec y = class_map ? Formulas::only(label == float(k), splat(1)) : label;
                if constexpr (A == Activation::sigmoid) {
                    visit(i + j, label != kIgnored, label, y, Formulas::Binary(x, odds[j]));
                } else {
                    visit(i + j, label != kIgnored, label, y, x);
                }
            }
        }
    }

    static void add(const Problem& problem, const Tile& shared_tile, Sums* totals) {
        const Tile tile = shared_tile;  // a copy stays in registers
        const Formulas f(problem.options, Extras);
        const float slack = problem.input.slack;
        for (Index k = 0; k < tile.classes; ++k) {
            Sums sums = totals[k];
            for_each_vector(problem, tile, k, [&](Index, Ints kept, Vec label, Vec y, auto element) BTR_INLINED {
                if constexpr (A == Activation::sigmoid) {
                    f.add_sigmoid(sums, kept, element, y);
                } else {
                    f.add_probability(sums, kept, element, y, slack);
                }
                sums.count += f.count_of(label);
            });
            totals[k] = sums;
        }
    }

    static void differentiate(const Problem& problem, const Tile& shared_tile, const Slopes* slopes, Floats out) {
        const Tile tile = shared_tile;
        const Formulas f(problem.options, Extras);
        for (Index k = 0; k < tile.classes; ++k) {
            const Slopes by = slopes[k];
            for_each_vector(problem, tile, k, [&](Index i, Ints kept, Vec, Vec y, auto element) BTR_INLINED {
                if constexpr (A == Activation::sigmoid) {
                    store(out.at(k, i), f.only(kept, f.sigmoid_gradient(by, element, y)));
                } else {
                    store(out.at(k, i), f.only(kept, f.probability_gradient(by, element, y)));
                }
            });
        }
    }
};

// The softmax's first two loops, on the step of vectors from `i`. Calls see(k, j, logit) on the way to the peaks, then
// take(k, j, odds), and leaves the odds in the tile.
template <class See, class Take>
BTR_INLINE void exponentiate(const Tile& tile, Index i, Vec (&peak)[kInStep], See see, Take take) {
    BTR_IN_STEP(j) peak[j] = splat(-INFINITY);
    for (Index k = 0; k < tile.classes; ++k) {
        BTR_IN_STEP(j) {
            const Vec x = load(tile.logits.at(k, i + j));
            peak[j] = max(peak[j], x);
            see(k, j, x);
        }
    }
    for (Index k = 0; k < tile.classes; ++k) {
        tile.next_logits.fetch(k, i);
        Vec odds[kInStep];
        BTR_IN_STEP(j) odds[j] = load(tile.logits.at(k, i + j)) - peak[j];
        exp_of_negatives(odds);
        BTR_IN_STEP(j) {
            store(tile.odds.at(k, i + j), odds[j]);
            take(k, j, odds[j]);
        }
    }
}

struct ClassMapSoftmax {
    template <class Pixel>
    static BTR_INLINE void read_pixels(const Formulas& f, const Tile& tile, Index i, Vec (&label)[kInStep],
                                       Pixel (&pixels)[kInStep]) {
        Vec peak[kInStep], logit[kInStep] = {}, own[kInStep] = {}, others[kInStep] = {};
        tile.next_labels.fetch(0, i);
        BTR_IN_STEP(j) label[j] = load(tile.labels.at(0, i + j));
        exponentiate(
            tile, i, peak, [&](Index k, int j, Vec x) BTR_INLINED { logit[j] = label[j] == float(k) ? x : logit[j]; },
            [&](Index k, int j, Vec odds) BTR_INLINED {
                own[j] = label[j] == float(k) ? odds : own[j];
                others[j] = label[j] == float(k) ? others[j] : others[j] + odds;
            });
        BTR_IN_STEP(j) pixels[j] = Pixel(f, Formulas::TrueClass(logit[j] - peak[j], own[j], others[j]));
    }

    static void add(const Problem& problem, const Tile& shared_tile, Sums* totals) {
        const Tile tile = shared_tile;
        const Formulas f(problem.options, true);
        for (Index i = 0; i < tile.vectors; i += kInStep) {
            Vec label[kInStep], count{};
            Formulas::ClassMapTerms pixels[kInStep];
            read_pixels(f, tile, i, label, pixels);
            BTR_IN_STEP(j) count += f.count_of(label[j]);
            for (Index k = 0; k < tile.classes; ++k) {
                Sums& total = totals[k];
                Sums sums{total.true_positive, total.error, total.positive, {}, total.labels, {}};
                BTR_IN_STEP(j) {
                    pixels[j].add_to(sums, f, label[j] != kIgnored, label[j] == float(k), load(tile.odds.at(k, i + j)));
                }
                total.true_positive = sums.true_positive;
                total.error = sums.error;
                total.positive = sums.positive;
                total.labels = sums.labels;
                total.count += count;
            }
        }
    }

    static void differentiate(const Problem& problem, const Tile& shared_tile, const Slopes* slopes, Floats out) {
        const Tile tile = shared_tile;
        const Formulas f(problem.options, true);
        for (Index i = 0; i < tile.vectors; i += kInStep) {
            Vec label[kInStep];
            Formulas::ClassMapGradient pixels[kInStep];
            read_pixels(f, tile, i, label, pixels);
            for (Index k = 0; k < tile.classes; ++k) {
                const Slopes by = slopes[k];
                BTR_IN_STEP(j) pixels[j].add(f, by, label[j] == float(k), load(tile.odds.at(k, i + j)));
            }
            for (Index k = 0; k < tile.classes; ++k) {
                const Slopes by = slopes[k];
                BTR_IN_STEP(j) {
                    const Vec gradient = pixels[j].at(f, by, label[j] == float(k), load(tile.odds.at(k, i + j)));
                    store(out.at(k, i + j), f.only(label[j] != kIgnored, gradient));
                }
            }
        }
    }
};

// A softmax with a label plane for each class.
template <bool Extras>
struct DenseSoftmax {
    Vec peak[kInStep];
    Formulas::Distribution pixels[kInStep];

    BTR_INLINE DenseSoftmax(const Formulas& f, const Tile& tile, Index i) {
        exponentiate(
            tile, i, peak, [](Index, int, Vec) {},
            [&](Index k, int j, Vec odds) BTR_INLINED {
                if (j == 0) tile.next_labels.fetch(k, i);
                pixels[j].add_odds(odds);
            });
        BTR_IN_STEP(j) pixels[j].normalise(f.cross_entropy);
    }

    // Calls visit(j, gap, odds, y) on one class.
    template <class Visit>
    BTR_INLINE void visit_class(const Tile& tile, Index k, Index i, Visit visit) const {
        BTR_IN_STEP(j) {
            visit(j, load(tile.logits.at(k, i + j)) - peak[j], load(tile.odds.at(k, i + j)),
                  load(tile.labels.at(k, i + j)));
        }
    }

    static void add(const Problem& problem, const Tile& shared_tile, Sums* totals) {
        const Tile tile = shared_tile;
        const Formulas f(problem.options, Extras);
        for (Index i = 0; i < tile.vectors; i += kInStep) {
            const DenseSoftmax step(f, tile, i);
            for (Index k = 0; k < tile.classes; ++k) {
                Sums sums = totals[k];
                step.visit_class(tile, k, i, [&](int j, Vec gap, Vec odds, Vec y) BTR_INLINED {
                    f.add_softmax(sums, y != kIgnored, step.pixels[j], gap, odds, y);
                    sums.count += f.count_of(y);
                });
                totals[k] = sums;
            }
        }
    }

    static void differentiate(const Problem& problem, const Tile& shared_tile, const Slopes* slopes, Floats out) {
        const Tile tile = shared_tile;
        const Formulas f(problem.options, Extras);
        for (Index i = 0; i < tile.vectors; i += kInStep) {
            const DenseSoftmax step(f, tile, i);
            Formulas::DistributionGradient gradients[kInStep];
            for (Index k = 0; k < tile.classes; ++k) {
                step.visit_class(tile, k, i, [&, by = slopes[k]](int j, Vec gap, Vec odds, Vec y) BTR_INLINED {
                    gradients[j].add(f, by, step.pixels[j], gap, odds, y);
                });
            }
            for (Index k = 0; k < tile.classes; ++k) {
                step.visit_class(tile, k, i, [&, by = slopes[k]](int j, Vec gap, Vec odds, Vec y) BTR_INLINED {
                    store(out.at(k, i + j),
                          f.only(y != kIgnored, gradients[j].at(f, by, step.pixels[j], gap, odds, y)));
                });
            }
        }
    }
};

struct Passes {
    void (*add)(const Problem&, const Tile&, Sums* totals);
    // `out` may be the tile's logits or its odds.
    void (*differentiate)(const Problem&, const Tile&, const Slopes*, Floats out);

    template <class Form>
    static Passes of() {
        return {Form::add, Form::differentiate};
    }
};

inline Passes passes_for(const Problem& problem) {
    const bool extras = problem.options.has_extras();
    if (problem.options.activation == Activation::none) return Passes::of<Independent<Activation::none, true>>();
    if (problem.options.activation == Activation::sigmoid) {
        return extras ? Passes::of<Independent<Activation::sigmoid, true>>()
                      : Passes::of<Independent<Activation::sigmoid, false>>();
    }
    if (problem.class_map()) return Passes::of<ClassMapSoftmax>();
    return extras ? Passes::of<DenseSoftmax<true>>() : Passes::of<DenseSoftmax<false>>();
}

}  // namespace btr::BTR_ISA

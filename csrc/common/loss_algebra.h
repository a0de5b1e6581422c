// From the per-class sums to the mean loss, and to its derivatives by those sums.
#pragma once

#include <cmath>

#include "loss_problem.h"

namespace btr::loss {

// (E / (TP + E + smooth)) ** gamma and its derivatives. All are 0 where E is.
struct Tversky {
  float loss = 0, by_true_positive = 0, by_error = 0;

  BTR_FORMULA Tversky(const Sums<float>& sums, const Options& options) {
    const float right = sums.true_positive + options.smooth, whole = right + sums.error, ratio = sums.error / whole;
    if (sums.error == 0 || ratio == 0) return;
    const float power = options.gamma == 1 ? 1.0f : powf(ratio, options.gamma - 1);
    loss = power * ratio;
    by_true_positive = -options.gamma * loss / whole;
    by_error = options.gamma * power * (right / whole) / whole;
  }
};

template <class Value>
struct Totals {
  Value tversky, shares, images, entropy, mass, count;
};

// Each of a team's threads calls this. `team.total` gives them all the sum of their arguments.
template <class Team>
BTR_FORMULA void solve(const Algebra& algebra, const Team& team) {
  const Options& options = algebra.options;
  const int64_t classes = algebra.classes, cells = algebra.groups * classes;
  const auto negative_weight = [&](int64_t k) {
    return algebra.weights ? algebra.weights[k * algebra.weight_stride] : 1.0f;
  };
  const auto positive_weight = [&](int64_t k) { return negative_weight(k + algebra.weight_count - classes); };
  const auto share = [&](int64_t k) {
    return classes == 1 ? 1.0f : k > 0 || options.include_background ? positive_weight(k) : 0.0f;
  };

  Totals<typename Team::Accumulator> own{};
  for (int64_t cell = team.rank(); cell < cells; cell += team.size()) {
    const int64_t k = cell % classes;
    const Sums<float> sums = algebra.sums[cell];
    own.tversky += share(k) * Tversky(sums, options).loss;
    if (cell < classes) own.shares += share(k);
    if (k == 0) {
      int64_t empty = 0;
      while (empty < classes && algebra.sums[cell + empty].count == 0) ++empty;
      own.images += empty < classes;
    }
    own.entropy += positive_weight(k) * sums.positive + negative_weight(k) * sums.negative;
    if (options.activation != Activation::softmax) {
      own.mass += positive_weight(k) * sums.labels + negative_weight(k) * (sums.count - sums.labels);
    } else {
      own.mass += algebra.class_map ? positive_weight(k) * sums.labels : sums.count / float(classes);
    }
    own.count += sums.count;
  }

  const auto all = team.total(own);
  const float nan_if_invalid = 0 * float(all.count);  // NaN if a value was out of range
  const float per_share = 1 / float(all.shares * (all.images > 0 ? all.images : 1)) + nan_if_invalid;
  const float per_entropy = (all.mass == 0 ? 0.0f : options.cross_entropy / float(all.mass)) + nan_if_invalid;
  if (team.rank() == 0) *algebra.loss = per_share * float(all.tversky) + per_entropy * float(all.entropy);
  for (int64_t cell = team.rank(); cell < cells; cell += team.size()) {
    const int64_t k = cell % classes;
    const Tversky tversky(algebra.sums[cell], options);
    algebra.slopes[cell] = {per_share * share(k) * tversky.by_true_positive, per_share * share(k) * tversky.by_error,
                            per_entropy * positive_weight(k), per_entropy * negative_weight(k)};
  }
}

}  // namespace btr::loss

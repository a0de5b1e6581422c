// Each element's mathematics, for a CUDA thread's floats and for the CPU's vectors alike.
//
// `p` is the prediction and `y` the label. `q` is 1 - p without its rounding, which near a perfect fit is all of it.
// `Math` has the type `Value`, with `?:` working lane by lane, and functions on it.
#pragma once

#include "loss_labels.h"

namespace btr::loss {

template <class Math>
struct Formulas {
  using Value = typename Math::Value;
  using Mask = typename Math::Mask;
  static constexpr float kSmallestNormal = 0x1p-126f;

  float false_positive, false_negative, curvature, focal;
  bool soft_labels, cross_entropy;

  // Without `extras`, a constant, the compiler drops soft labels and the cross-entropy.
  BTR_FORMULA Formulas(const Options& options, bool extras)
      : false_positive(options.false_positive),
        false_negative(options.false_negative),
        curvature(options.curvature),
        focal(options.cross_entropy != 0 ? options.focal : 0),
        soft_labels(extras && options.soft_labels),
        cross_entropy(extras && options.cross_entropy != 0) {}

  static BTR_FORMULA Value all(float value) { return value - Value{}; }
  static BTR_FORMULA Value only(Mask where, Value value) { return where ? value : Value{}; }
  static BTR_FORMULA void add(Mask where, Value& sum, Value term) { sum = where ? sum + term : sum; }

  // 1 for a label that counts, and NaN for one out of range.
  static BTR_FORMULA Value count_of(Value label) { return label == kIgnored ? Value{} : 1 + 0 * label; }

  // ---- The overlap

  BTR_FORMULA Value false_positive_cost(Value p) const { return false_positive + curvature * p; }
  BTR_FORMULA Value false_negative_cost(Value q) const { return false_negative + curvature * q; }

  // p - y, exact near either end.
  static BTR_FORMULA Value excess(Value p, Value q, Value y) { return y > 0.5f ? (1 - y) - q : p - y; }

  BTR_FORMULA void add_overlap(Sums<Value>& sums, Mask kept, Value p, Value q, Value y) const {
    if (soft_labels) {
      const Value over = excess(p, q, y);
      add(kept, sums.true_positive, over > 0 ? y : p);
      add(kept, sums.error, over > 0 ? over * false_positive_cost(p) : -over * false_negative_cost(q));
    } else {
      add(kept, sums.true_positive, p * y);
      add(kept, sums.error, (p - p * y) * false_positive_cost(p));
      add(kept, sums.error, y * q * false_negative_cost(q));
    }
  }

  // The loss's derivative by p, through TP and E.
  BTR_FORMULA Value overlap_slope(const Slopes& by, Value p, Value q, Value y) const {
    if (soft_labels) {
      const Value over = excess(p, q, y), below = over < 0 ? all(1) : over > 0 ? all(0) : all(0.5f);
      const Value error = (1 - below) * false_positive_cost(p) - below * false_negative_cost(q) + curvature * over;
      return by.true_positive * below + by.error * error;
    }
    return (1 - y) * slope_if_absent(by, p) + y * slope_if_present(by, q);
  }
  BTR_FORMULA Value slope_if_absent(const Slopes& by, Value p) const {
    return by.error * false_positive + (2 * curvature * by.error) * p;
  }
  BTR_FORMULA Value slope_if_present(const Slopes& by, Value q) const {
    return (by.true_positive - by.error * false_negative) - (2 * curvature * by.error) * q;
  }

  // ---- The cross-entropy. `neg_log_p` is -log of a probability, and `miss` is 1 - the true class's probability.

  BTR_FORMULA Value focal_factor(Value miss) const {
    return focal == 0 ? all(1) : focal == 2 ? miss * miss : Math::power(miss, focal);
  }

  // The derivative of factor * entropy by `miss`, through the factor.
  BTR_FORMULA Value focal_slope(Value miss, Value factor, Value entropy) const {
    return only(miss > kSmallestNormal, focal * factor * Math::divide(entropy, miss));
  }

  // 0 * infinity is 0 here, so that a logit of -infinity can rule out a class.
  static BTR_FORMULA Value weighted(Value y, Value neg_log_p) { return only(y > 0, y * neg_log_p); }

  // ---- A probability x, which is clamped into 0-1. The count becomes NaN if it lies further out than `slack`.

  static BTR_FORMULA Value clamped(Value x) { return x < 0 ? all(0) : x > 1 ? all(1) : x; }

  BTR_FORMULA void add_probability(Sums<Value>& sums, Mask kept, Value x, Value y, float slack) const {
    add_overlap(sums, kept, clamped(x), 1 - clamped(x), y);
    add(kept, sums.count, x < -slack ? all(NAN) : only(x > 1 + slack, all(NAN)));
  }

  BTR_FORMULA Value probability_gradient(const Slopes& by, Value x, Value y) const {
    return overlap_slope(by, clamped(x), 1 - clamped(x), y);
  }

  // ---- A sigmoid, of a logit x with odds = exp(-|x|)

  struct Binary {
    Value x, odds, p, q;

    BTR_FORMULA Binary(Value x, Value odds) : x(x), odds(odds) {
      const Value larger = Math::reciprocal(1 + odds), smaller = odds * larger;
      p = x < 0 ? smaller : larger;
      q = x < 0 ? larger : smaller;
    }

    struct Entropies {
      Value positive, negative;
    };
    BTR_FORMULA Entropies entropies(Value y) const {
      const Value least = Math::log1p(odds);
      return {weighted(y, x < 0 ? least - x : least), weighted(1 - y, x < 0 ? least : least + x)};
    }
    BTR_FORMULA Value miss(Value y) const { return y * q + (1 - y) * p; }
  };

  BTR_FORMULA void add_sigmoid(Sums<Value>& sums, Mask kept, const Binary& e, Value y) const {
    add_overlap(sums, kept, e.p, e.q, y);
    if (!cross_entropy) return;
    const auto [positive, negative] = e.entropies(y);
    const Value factor = focal_factor(e.miss(y));
    add(kept, sums.positive, factor * positive);
    add(kept, sums.negative, factor * negative);
    add(kept, sums.labels, y);
  }

  BTR_FORMULA Value sigmoid_gradient(const Slopes& by, const Binary& e, Value y) const {
    const Value by_p = overlap_slope(by, e.p, e.q, y);
    if (!cross_entropy) return by_p * (e.p * e.q);
    const Value entropy_by_x = by.negative * (1 - y) * e.p - by.positive * y * e.q;
    if (focal == 0) return by_p * (e.p * e.q) + entropy_by_x;
    const auto [positive, negative] = e.entropies(y);
    const Value miss = e.miss(y), factor = focal_factor(miss);
    const Value by_miss = focal_slope(miss, factor, by.positive * positive + by.negative * negative);
    return (by_p + by_miss * (1 - 2 * y)) * (e.p * e.q) + factor * entropy_by_x;
  }

  // ---- A softmax, of logits with gap = x - the largest and odds = exp(gap)

  // The derivative of a class's focal cross-entropy by its -log p.
  BTR_FORMULA Value log_slope(Value p, Value q, Value neg_log_p) const {
    if (focal == 0) return all(1);
    const Value factor = focal_factor(q);
    return factor + p * focal_slope(q, factor, neg_log_p);
  }

  // The gradient p_k * (slope_k - the mean slope), from `add` on every class. The slope of a class with p near 1 would
  // cancel against that mean, so slopes are taken relative to it.
  class Jacobian {
    Value top{}, weighted{}, others{};

   public:
    static BTR_FORMULA Mask dominant(Value p) { return p > 0.75f; }

    BTR_FORMULA void add(Value p, Value slope) {
      top = dominant(p) ? slope : top;
      weighted = dominant(p) ? weighted : weighted + p * slope;
      others = dominant(p) ? others : others + p;
    }
    BTR_FORMULA Value gradient(Value p, Value slope) const {
      return p * ((dominant(p) ? Value{} : slope - top) - (weighted - others * top));
    }
  };

  // A pixel with a label plane for each class.
  class Distribution {
    Value rest{}, peaks{};  // the odds below the largest logit, and how many logits equal the largest
    Value scale, least_neg_log_p;

   public:
    BTR_FORMULA void add_odds(Value odds) {
      rest = odds == 1 ? rest : rest + odds;
      peaks = odds == 1 ? peaks + 1 : peaks;
    }
    BTR_FORMULA void normalise(bool cross_entropy) {
      rest += peaks - 1;
      scale = Math::reciprocal(1 + rest);
      least_neg_log_p = cross_entropy ? Math::log1p(rest) : Value{};
    }
    BTR_FORMULA Value p(Value odds) const { return odds * scale; }
    BTR_FORMULA Value q(Value odds) const { return odds == 1 ? rest * scale : 1 - p(odds); }
    BTR_FORMULA Value neg_log_p(Value gap) const { return least_neg_log_p - gap; }
  };

  BTR_FORMULA void add_softmax(Sums<Value>& sums, Mask kept, const Distribution& d, Value gap, Value odds,
                               Value y) const {
    add_overlap(sums, kept, d.p(odds), d.q(odds), y);
    if (!cross_entropy) return;
    add(kept, sums.positive, focal_factor(d.q(odds)) * weighted(y, d.neg_log_p(gap)));
    add(kept, sums.labels, y);
  }

  // Such a pixel's gradient, from `add` on every class.
  class DistributionGradient {
    Jacobian jacobian;
    Value top_log_slope{}, other_log_slopes{};

    static BTR_FORMULA Value log_slope_of(const Formulas& f, const Slopes& by, const Distribution& d, Value gap,
                                          Value odds, Value y) {
      return by.positive * weighted(y, f.log_slope(d.p(odds), d.q(odds), d.neg_log_p(gap)));
    }

   public:
    BTR_FORMULA void add(const Formulas& f, const Slopes& by, const Distribution& d, Value gap, Value odds, Value y) {
      const Value p = d.p(odds);
      jacobian.add(p, f.overlap_slope(by, p, d.q(odds), y));
      if (!f.cross_entropy) return;
      const Value log_slope = log_slope_of(f, by, d, gap, odds, y);
      top_log_slope = Jacobian::dominant(p) ? log_slope : top_log_slope;
      other_log_slopes = Jacobian::dominant(p) ? other_log_slopes : other_log_slopes + log_slope;
    }
    BTR_FORMULA Value at(const Formulas& f, const Slopes& by, const Distribution& d, Value gap, Value odds,
                         Value y) const {
      const Value p = d.p(odds), q = d.q(odds), overlap = jacobian.gradient(p, f.overlap_slope(by, p, q, y));
      if (!f.cross_entropy) return overlap;
      return overlap + p * other_log_slopes +
             (Jacobian::dominant(p) ? -q * top_log_slope : p * top_log_slope - log_slope_of(f, by, d, gap, odds, y));
    }
  };

  // A pixel of a class map. Only its true class needs more than the odds.
  struct TrueClass {
    Value gap, rest, scale, p, q;

    BTR_FORMULA TrueClass(Value gap, Value odds, Value other_odds)
        : gap(gap),
          rest(other_odds + (odds - 1)),
          scale(Math::reciprocal(odds + other_odds)),
          p(odds * scale),
          q(other_odds * scale) {}

    BTR_FORMULA Value neg_log_p() const { return Math::log1p(rest) - gap; }
  };

  class ClassMapTerms {
    Value scale, p, error, entropy;

   public:
    ClassMapTerms() = default;
    BTR_FORMULA ClassMapTerms(const Formulas& f, const TrueClass& t)
        : scale(t.scale),
          p(t.p),
          error(t.q * f.false_negative_cost(t.q)),
          entropy(f.cross_entropy ? f.focal_factor(t.q) * t.neg_log_p() : Value{}) {}

    BTR_FORMULA void add_to(Sums<Value>& sums, const Formulas& f, Mask kept, Mask is_true, Value odds) const {
      const Value other = odds * scale;
      add(kept, sums.error, is_true ? error : other * f.false_positive_cost(other));
      add(is_true, sums.true_positive, p);
      add(is_true, sums.positive, entropy);
      add(is_true, sums.labels, all(1));
    }
  };

  // Such a pixel's gradient, from `add` on every class.
  class ClassMapGradient {
    Jacobian jacobian;
    Value scale, q, unit_log_slope, log_slope{};

    BTR_FORMULA Value slope(const Formulas& f, const Slopes& by, Mask is_true, Value p) const {
      return is_true ? f.slope_if_present(by, q) : f.slope_if_absent(by, p);
    }

   public:
    ClassMapGradient() = default;
    BTR_FORMULA ClassMapGradient(const Formulas& f, const TrueClass& t)
        : scale(t.scale), q(t.q), unit_log_slope(f.focal == 0 ? all(1) : f.log_slope(t.p, t.q, t.neg_log_p())) {}

    BTR_FORMULA void add(const Formulas& f, const Slopes& by, Mask is_true, Value odds) {
      jacobian.add(odds * scale, slope(f, by, is_true, odds * scale));
      log_slope = is_true ? by.positive * unit_log_slope : log_slope;
    }
    BTR_FORMULA Value at(const Formulas& f, const Slopes& by, Mask is_true, Value odds) const {
      const Value p = odds * scale;
      return jacobian.gradient(p, slope(f, by, is_true, p)) + log_slope * (is_true ? -q : p);
    }
  };
};

}  // namespace btr::loss

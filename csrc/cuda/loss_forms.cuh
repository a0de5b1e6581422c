// The forms of the loss, over a thread's pixels. Each first learns what it needs of all the classes. Then `sums(k)`
// gives one class's terms; or, after `prepare_gradient`, `gradient(k, ...)` gives its derivatives by the logits.
#pragma once

#include "loss_pixels.cuh"

namespace btr::loss {

#define FOR_EACH_CLASS(k, problem) _Pragma("unroll 1") for (int k = 0; k < int((problem).input.classes); ++k)

// A sigmoid or no activation, under which the classes do not depend on each other.
template <class Source>
class Independent {
  const Source& pixels;
  const Float f;
  PerPixel labels;

  // Calls visit(pixel, kept, x, y).
  template <class Visit>
  __device__ __forceinline__ void visit_class(int k, Visit visit) {
    const bool class_map = pixels.problem.class_map();
    PerPixel x;
    pixels.load_logits(k, x);
    if (k == 0 || !class_map) pixels.load_labels(k, labels);
    FOR_EACH_PIXEL(i) visit(i, labels[i] != kIgnored, x[i], class_map ? float(labels[i] == k) : labels[i]);
  }
  __device__ __forceinline__ bool sigmoid() const { return pixels.problem.options.activation == Activation::sigmoid; }

 public:
  __device__ __forceinline__ explicit Independent(const Source& pixels)
      : pixels(pixels), f(pixels.problem.options, true), labels{} {}

  __device__ __forceinline__ Sums<float> sums(int k) {
    Sums<float> sums{};
    visit_class(k, [&](int i, bool kept, float x, float y) {
      sigmoid() ? f.add_sigmoid(sums, kept, sigmoid_of(x), y)
                : f.add_probability(sums, kept, x, y, pixels.problem.input.slack);
      sums.count += f.count_of(labels[i]);
    });
    return sums;
  }

  __device__ __forceinline__ void prepare_gradient(const Slopes*) {}

  __device__ __forceinline__ void gradient(int k, const Slopes& by, PerPixel& out) {
    visit_class(k, [&](int i, bool kept, float x, float y) {
      out[i] = f.only(kept, sigmoid() ? f.sigmoid_gradient(by, sigmoid_of(x), y) : f.probability_gradient(by, x, y));
    });
  }
};

template <class Source>
class Softmax {
 protected:
  const Source& pixels;
  const Float f;
  PerPixel peak;

  __device__ __forceinline__ explicit Softmax(const Source& pixels) : pixels(pixels), f(pixels.problem.options, true) {
    FOR_EACH_PIXEL(i) peak[i] = -INFINITY;
    FOR_EACH_CLASS(k, pixels.problem) {
      PerPixel x;
      pixels.load_logits(k, x);
      FOR_EACH_PIXEL(i) peak[i] = fmaxf(peak[i], x[i]);
    }
  }

  // Calls visit(pixel, gap, odds).
  template <class Visit>
  __device__ __forceinline__ void visit_class(int k, Visit visit) const {
    PerPixel x;
    pixels.load_logits(k, x);
    FOR_EACH_PIXEL(i) visit(i, x[i] - peak[i], DeviceMath::exp(x[i] - peak[i]));
  }
};

template <class Source>
class ClassMapSoftmax : Softmax<Source> {
  using Softmax<Source>::f;
  PerPixel labels;
  Float::ClassMapTerms terms[kPixels];  // each pass uses one of these two, and the compiler drops the other
  Float::ClassMapGradient gradients[kPixels];

 public:
  __device__ __forceinline__ explicit ClassMapSoftmax(const Source& pixels) : Softmax<Source>(pixels) {
    PerPixel true_gap = {}, others = {};
    pixels.load_labels(0, labels);
    FOR_EACH_CLASS(k, pixels.problem) {
      this->visit_class(k,
                        [&](int i, float gap, float odds) { labels[i] == k ? true_gap[i] = gap : others[i] += odds; });
    }
    FOR_EACH_PIXEL(i) {
      const Float::TrueClass true_class(true_gap[i], DeviceMath::exp(true_gap[i]), others[i]);
      terms[i] = {f, true_class};
      gradients[i] = {f, true_class};
    }
  }

  __device__ __forceinline__ Sums<float> sums(int k) const {
    Sums<float> sums{};
    this->visit_class(k, [&](int i, float, float odds) {
      terms[i].add_to(sums, f, labels[i] != kIgnored, labels[i] == k, odds);
      sums.count += f.count_of(labels[i]);
    });
    return sums;
  }

  __device__ __forceinline__ void prepare_gradient(const Slopes* slopes) {
    FOR_EACH_CLASS(k, this->pixels.problem) {
      const Slopes by = slopes[k];
      this->visit_class(k, [&](int i, float, float odds) { gradients[i].add(f, by, labels[i] == k, odds); });
    }
  }

  __device__ __forceinline__ void gradient(int k, const Slopes& by, PerPixel& out) const {
    this->visit_class(k, [&](int i, float, float odds) {
      out[i] = f.only(labels[i] != kIgnored, gradients[i].at(f, by, labels[i] == k, odds));
    });
  }
};

// A softmax with a label plane for each class.
template <class Source>
class DenseSoftmax : Softmax<Source> {
  using Softmax<Source>::f;
  bool kept[kPixels];  // one ignored label masks its whole pixel
  Float::Distribution distributions[kPixels];
  Float::DistributionGradient gradients[kPixels];

  // Calls visit(pixel, gap, odds, y).
  template <class Visit>
  __device__ __forceinline__ void visit_labelled(int k, Visit visit) const {
    PerPixel y;
    this->pixels.load_labels(k, y);
    this->visit_class(k, [&](int i, float gap, float odds) { visit(i, gap, odds, y[i]); });
  }

 public:
  __device__ __forceinline__ explicit DenseSoftmax(const Source& pixels) : Softmax<Source>(pixels) {
    FOR_EACH_PIXEL(i) kept[i] = true;
    FOR_EACH_CLASS(k, pixels.problem) {
      visit_labelled(k, [&](int i, float, float odds, float y) {
        distributions[i].add_odds(odds);
        kept[i] &= y != kIgnored;
      });
    }
    FOR_EACH_PIXEL(i) distributions[i].normalise(f.cross_entropy);
  }

  __device__ __forceinline__ Sums<float> sums(int k) const {
    Sums<float> sums{};
    visit_labelled(k, [&](int i, float gap, float odds, float y) {
      f.add_softmax(sums, kept[i], distributions[i], gap, odds, y);
      f.add(kept[i], sums.count, f.count_of(y));
    });
    return sums;
  }

  __device__ __forceinline__ void prepare_gradient(const Slopes* slopes) {
    FOR_EACH_CLASS(k, this->pixels.problem) {
      const Slopes by = slopes[k];
      visit_labelled(
          k, [&](int i, float gap, float odds, float y) { gradients[i].add(f, by, distributions[i], gap, odds, y); });
    }
  }

  __device__ __forceinline__ void gradient(int k, const Slopes& by, PerPixel& out) const {
    visit_labelled(k, [&](int i, float gap, float odds, float y) {
      out[i] = f.only(kept[i], gradients[i].at(f, by, distributions[i], gap, odds, y));
    });
  }
};

}  // namespace btr::loss

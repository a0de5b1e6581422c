// Runs of elements of any type and stride, to and from floats. The loops are written to vectorise.
#pragma once

#include <cmath>
#include <memory>
#include <type_traits>

#include "../common/loss_labels.h"
#include "simd.h"

namespace btr::BTR_ISA {

using loss::Element;
using loss::kIgnored;
using loss::Planes;
using loss::Problem;

template <class To, class From>
BTR_INLINE To bit_cast(From from) {
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}

struct Bfloat16 {
    std::uint16_t bits;

    BTR_INLINE explicit Bfloat16(float value) {
        const auto wide = bit_cast<std::uint32_t>(value);
        bits = std::uint16_t(value != value ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16);
    }
    BTR_INLINE operator float() const { return bit_cast<float>(std::uint32_t(bits) << 16); }
};

struct Float16 {
    static constexpr std::uint32_t kRebias = (127 - 15) << 23;
    std::uint16_t bits;

    BTR_INLINE explicit Float16(float value) {
        const auto wide = bit_cast<std::uint32_t>(value), size = wide & 0x7fffffff;
        const std::uint32_t normal = std::min((size - kRebias + 0xfff + (size >> 13 & 1)) >> 13, 0x7c00u);
        // Next to 0.5, a float's last place is the subnormals' unit, so the addition does the rounding.
        const auto subnormal = bit_cast<std::uint32_t>(bit_cast<float>(size) + 0.5f) - bit_cast<std::uint32_t>(0.5f);
        const std::uint32_t small = -std::uint32_t(size < kRebias + (1 << 23)), nan = size > 0x7f800000;
        bits = std::uint16_t((wide >> 16 & 0x8000) | (subnormal & small) | (normal & ~small) | nan << 9);
    }
    BTR_INLINE operator float() const {
        const std::int32_t size = bits & 0x7fff;
        const std::uint32_t normal = std::uint32_t(size << 13) + (size >= 0x7c00 ? 2 * kRebias : kRebias);
        const std::uint32_t subnormal = bit_cast<std::uint32_t>(float(size) * 0x1p-24f),
                            small = -std::uint32_t(size < 0x400);
        return bit_cast<float>(std::uint32_t(bits & 0x8000) << 16 | (subnormal & small) | (normal & ~small));
    }
};

// A view of planes of floats.
struct Floats {
    float* data;
    Index stride;

    float* at(Index plane, Index vector = 0) const { return data + plane * stride + vector * kLanes; }
};

// Uninitialised planes of at least `length` floats. They last for one call, so that no thread is left holding memory.
class Scratch : public Floats {
    std::unique_ptr<Vec[]> vectors_;

   public:
    // An odd number of vectors apart, the planes do not fall into the same cache sets.
    Scratch(Index planes, Index length)
        : Floats{nullptr, (ceil_div(length, kLanes) | 1) * kLanes}, vectors_(new Vec[planes * stride / kLanes]) {
        data = reinterpret_cast<float*>(vectors_.get());
    }
};

// Consecutive pixels of one row.
struct Run {
    Index image, row, column, count;
};

inline char* address_of(const Planes& planes, Run run, Index k = 0) {
    return static_cast<char*>(planes.data) + planes.offset(run.image, k, run.row, run.column) * size_of(planes.type);
}

// Calls body(element, i) on `count` elements of type T.
template <class T, class Body>
BTR_INLINE void for_each_element(char* first, Index stride, Index count, Body body) {
    T* __restrict data = reinterpret_cast<T*>(first);
    if (stride == 1) {
#pragma omp simd
        for (Index i = 0; i < count; ++i) body(data[i], i);
    } else {
        for (Index i = 0; i < count; ++i) body(data[i * stride], i);
    }
}

// Copies elements of a floating type to floats, or with `Write` from them.
template <bool Write>
void convert(Element type, char* first, Index stride, Index count, float* __restrict floats) {
    const auto copy = [floats](auto& element, Index i) {
        if constexpr (Write) {
            element = std::decay_t<decltype(element)>(floats[i]);
        } else {
            floats[i] = float(element);
        }
    };
    loss::with_input_type<Float16, Bfloat16>(type, [&](auto* element) {
        for_each_element<std::remove_pointer_t<decltype(element)>>(first, stride, count, copy);
    });
}

// Between [pixel][class] and planes. For so few classes the compiler finds shorter shuffles than a transpose.
template <bool Write, int Classes>
void deinterleave_few(float* __restrict pixels, Index count, Floats planes) {
#pragma omp simd
    for (Index i = 0; i < count; ++i) {
    BTR_UNROLL for (int k = 0; k < Classes; ++k) {
            Write ? pixels[i * Classes + k] = planes.at(k)[i] : planes.at(k)[i] = pixels[i * Classes + k];
        }
    }
}

template <bool Write>
void deinterleave(float* pixels, Index classes, Index count, Floats planes) {
    if (classes == 2) return deinterleave_few<Write, 2>(pixels, count, planes);
    if (classes == 3) return deinterleave_few<Write, 3>(pixels, count, planes);
    if (classes == 4) return deinterleave_few<Write, 4>(pixels, count, planes);
    for (Index i = 0; i < count; i += kLanes) {
        for (Index k = 0; k < classes; k += kLanes) {
            const int pixel_lanes = lanes_of(i / kLanes, count), class_lanes = lanes_of(k / kLanes, classes);
            float *const packed = pixels + i * classes + k, *const planar = planes.at(k) + i;
            if (Write) {
                transpose(planar, planes.stride, class_lanes, pixel_lanes, packed, classes, class_lanes);
            } else {
                transpose(packed, classes, pixel_lanes, class_lanes, planar, planes.stride, kLanes);
            }
        }
    }
}

// Moves runs of all the classes between a tensor and planes of floats, which have room for whole vectors.
class Stager {
    static constexpr Index kPixelsAtOnce = 64;
    Scratch pixels_;

   public:
    explicit Stager(Index classes) : pixels_(1, classes * kPixelsAtOnce) {}

    template <bool Write>
    void move(const Planes& tensor, Run run, Floats planes) const {
        const Index classes = tensor.classes;
        if (classes == 1 || tensor.class_stride != 1 || tensor.column_stride != classes) {
            for (Index k = 0; k < classes; ++k) {
                convert<Write>(tensor.type, address_of(tensor, run, k), tensor.column_stride, run.count, planes.at(k));
            }
        } else if (tensor.type == Element::float32 && !Write) {  // scattered writes to memory are slower than a copy
            deinterleave<Write>(reinterpret_cast<float*>(address_of(tensor, run)), classes, run.count, planes);
        } else {
            for (Index done = 0; done < run.count; done += kPixelsAtOnce) {
                const Index count = std::min(kPixelsAtOnce, run.count - done);
                char* const first = address_of(tensor, {run.image, run.row, run.column + done, count});
                if (!Write) convert<false>(tensor.type, first, 1, count * classes, pixels_.data);
                deinterleave<Write>(pixels_.data, classes, count, {planes.data + done, planes.stride});
                if (Write) convert<true>(tensor.type, first, 1, count * classes, pixels_.data);
            }
        }
    }
};

// Labels become kIgnored, or else what LabelRange makes of them.
inline void read_labels(const Problem& problem, Run run, Index k, float* __restrict to) {
    loss::with_label_type<Float16, Bfloat16>(problem.target.type, [&](auto* type) {
        using Label = std::remove_pointer_t<decltype(type)>;
        using Wide = loss::Widened<Label>;
        const Wide ignored = Wide(problem.options.ignore_index);
        const std::int32_t ignoring = problem.options.ignores;
        const loss::LabelRange checked(problem);
        const auto read = [=](const Label& element, Index i) {
            const float label = checked(float(Wide(element)));
            to[i] = std::int32_t(Wide(element) == ignored) & ignoring ? kIgnored : label;
        };
        for_each_element<Label>(address_of(problem.target, run, k), problem.target.column_stride, run.count, read);
    });
}

}  // namespace btr::BTR_ISA

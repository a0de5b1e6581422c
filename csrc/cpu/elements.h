// Runs of elements of any type and stride, to and from floats. The loops are written to vectorise.
#pragma once

#include <cmath>
#include <type_traits>

#include "loss_api.h"
#include "simd.h"

namespace btr::BTR_ISA {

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

constexpr Index size_of(Type type) {
    constexpr Index kBytes[] = {1, 1, 1, 2, 4, 8, 2, 2, 4, 8};
    return kBytes[int(type)];
}

// A run of consecutive pixels in one plane.
struct Run {
    Index image, plane, pixel, count;
};

inline char* address_of(const Planes& planes, Run run) {
    const Index element =
        run.image * planes.image_stride + run.plane * planes.class_stride + run.pixel * planes.pixel_stride;
    return static_cast<char*>(planes.data) + element * size_of(planes.type);
}

// Calls body(element, i) on each element of the run, which has type T.
template <class T, class Body>
BTR_INLINE void for_each_element(const Planes& planes, Run run, Body body) {
    const Index stride = planes.pixel_stride;
    T* __restrict data = reinterpret_cast<T*>(address_of(planes, run));
    if (stride == 1) {
#pragma omp simd
        for (Index i = 0; i < run.count; ++i) body(data[i], i);
    } else {
        for (Index i = 0; i < run.count; ++i) body(data[i * stride], i);
    }
}

template <class Body>
BTR_INLINE void for_each_float(const Planes& planes, Run run, Body body) {
    if (planes.type == Type::Float32) return for_each_element<float>(planes, run, body);
    if (planes.type == Type::Float16) return for_each_element<Float16>(planes, run, body);
    for_each_element<Bfloat16>(planes, run, body);
}

inline void read_floats(const Planes& planes, Run run, float* __restrict to) {
    for_each_float(planes, run, [to](const auto& element, Index i) { to[i] = float(element); });
}

inline void write_floats(const Planes& planes, Run run, const float* __restrict from) {
    for_each_float(planes, run, [from](auto& element, Index i) { element = std::decay_t<decltype(element)>(from[i]); });
}

constexpr float kIgnored = -1;

// A label becomes kIgnored if it is `ignore_index` once widened to `Wide`, and otherwise NaN if it is negative.
template <class T, class Wide>
void read_labels_as(const Planes& planes, Run run, std::optional<std::int64_t> ignore_index, float* __restrict to) {
    const Wide ignored = Wide(ignore_index.value_or(0));
    const bool ignoring = ignore_index && double(ignored) == double(*ignore_index);
    const float if_equal = ignoring ? kIgnored : ignored >= 0 ? float(ignored) : NAN;
    for_each_element<T>(planes, run, [=](const T& element, Index i) {
        const Wide label = Wide(element);
        const float value = float(label), checked = value < 0 ? NAN : value;
        to[i] = label == ignored ? if_equal : checked;
    });
}

inline void read_labels(const Planes& planes, Run run, std::optional<std::int64_t> ignore_index, float* to) {
    switch (planes.type) {
        case Type::Bool:
        case Type::Uint8:
            return read_labels_as<std::uint8_t, std::int32_t>(planes, run, ignore_index, to);
        case Type::Int8:
            return read_labels_as<std::int8_t, std::int32_t>(planes, run, ignore_index, to);
        case Type::Int16:
            return read_labels_as<std::int16_t, std::int32_t>(planes, run, ignore_index, to);
        case Type::Int32:
            return read_labels_as<std::int32_t, std::int32_t>(planes, run, ignore_index, to);
        case Type::Int64:
            return read_labels_as<std::int64_t, std::int64_t>(planes, run, ignore_index, to);
        case Type::Float16:
            return read_labels_as<Float16, float>(planes, run, ignore_index, to);
        case Type::Bfloat16:
            return read_labels_as<Bfloat16, float>(planes, run, ignore_index, to);
        case Type::Float32:
            return read_labels_as<float, float>(planes, run, ignore_index, to);
        case Type::Float64:
            return read_labels_as<double, double>(planes, run, ignore_index, to);
    }
}

}  // namespace btr::BTR_ISA

// Real DFTs of a few fixed sizes, across the lanes of a vector: each lane is one channel's signal.
//
// A spectrum of size n is n / 2 pairs: first (DC, Nyquist), which are both real, then each frequency's
// (real, imaginary). The inverse is not normalised.
#pragma once

#include "simd.h"

namespace btr::BTR_ISA {

constexpr int kSmallestTransform = 8, kLargestTransform = 32, kTransformStep = 4;

template <int N>
struct Twiddles {
    float cos[N], sin[N];  // of 2πk / N

    constexpr Twiddles() : cos{}, sin{} {
        for (int k = 0; k < N; ++k) {  // by power series, since std::cos is not constexpr
            double term = 1, sums[4] = {};
            for (int order = 0; order < 60; ++order) {
                sums[order % 4] += term;
                term *= 6.283185307179586 * k / N / (order + 1);
            }
            cos[k] = float(sums[0] - sums[2]);
            sin[k] = float(sums[1] - sums[3]);
        }
    }
};

// Frequencies 0 to N / 2. The imaginary parts that must be zero are never written or read.
template <int N>
struct HalfSpectrum {
    Vec re[N / 2 + 1], im[N / 2 + 1];
};

// Radix 2 down to an odd size, which is summed directly. All loops unroll, so the twiddles are constants.
template <int N, int Stride>
BTR_INLINE void analyse(const Vec* x, HalfSpectrum<N>& out) {
    constexpr Twiddles<N> w;
    if constexpr (N % 2) {
        out.re[0] = x[0];
    BTR_UNROLL for (int j = 1; j <= N / 2; ++j) out.re[0] += x[j * Stride] + x[(N - j) * Stride];
        BTR_UNROLL for (int k = 1; k <= N / 2; ++k) {
            out.re[k] = x[0];
            out.im[k] = -Vec{};
            BTR_UNROLL for (int j = 1; j <= N / 2; ++j) {
                out.re[k] += (x[j * Stride] + x[(N - j) * Stride]) * w.cos[j * k % N];
                out.im[k] += (x[(N - j) * Stride] - x[j * Stride]) * w.sin[j * k % N];
            }
        }
    } else {
        HalfSpectrum<N / 2> even, odd;
        analyse<N / 2, 2 * Stride>(x, even);
        analyse<N / 2, 2 * Stride>(x + Stride, odd);
        out.re[0] = even.re[0] + odd.re[0];
        out.re[N / 2] = even.re[0] - odd.re[0];
        BTR_UNROLL for (int k = 1; 4 * k < N; ++k) {
            const Vec re = odd.re[k] * w.cos[k] + odd.im[k] * w.sin[k];
            const Vec im = odd.im[k] * w.cos[k] - odd.re[k] * w.sin[k];
            out.re[k] = even.re[k] + re;
            out.im[k] = even.im[k] + im;
            out.re[N / 2 - k] = even.re[k] - re;
            out.im[N / 2 - k] = im - even.im[k];
        }
        if constexpr (N % 4 == 0) {
            out.re[N / 4] = even.re[N / 4];
            out.im[N / 4] = -odd.re[N / 4];
        }
    }
}

template <int N, int Stride>
BTR_INLINE void synthesise(const HalfSpectrum<N>& in, Vec* x) {
    constexpr Twiddles<N> w;
    if constexpr (N % 2) {
        x[0] = in.re[0];
        BTR_UNROLL for (int k = 1; k <= N / 2; ++k) x[0] += 2 * in.re[k];
        BTR_UNROLL for (int j = 1; j <= N / 2; ++j) {
            Vec symmetric = in.re[0], antisymmetric = -Vec{};
            BTR_UNROLL for (int k = 1; k <= N / 2; ++k) {
                symmetric += in.re[k] * (2 * w.cos[j * k % N]);
                antisymmetric += in.im[k] * (2 * w.sin[j * k % N]);
            }
            x[j * Stride] = symmetric - antisymmetric;
            x[(N - j) * Stride] = symmetric + antisymmetric;
        }
    } else {
        HalfSpectrum<N / 2> even, odd;
        even.re[0] = in.re[0] + in.re[N / 2];
        odd.re[0] = in.re[0] - in.re[N / 2];
        BTR_UNROLL for (int k = 1; 4 * k < N; ++k) {
            even.re[k] = in.re[k] + in.re[N / 2 - k];
            even.im[k] = in.im[k] - in.im[N / 2 - k];
            const Vec re = in.re[k] - in.re[N / 2 - k], im = in.im[k] + in.im[N / 2 - k];
            odd.re[k] = re * w.cos[k] - im * w.sin[k];
            odd.im[k] = im * w.cos[k] + re * w.sin[k];
        }
        if constexpr (N % 4 == 0) {
            even.re[N / 4] = 2 * in.re[N / 4];
            odd.re[N / 4] = -2 * in.im[N / 4];
        }
        synthesise<N / 2, 2 * Stride>(even, x);
        synthesise<N / 2, 2 * Stride>(odd, x + Stride);
    }
}

// Pairs lie `stride` apart. With `WithSums`, each is followed by its sum, as the left factor of a product needs.
template <int N, bool WithSums>
void forward_dft(const Vec* __restrict signal, Vec* __restrict pairs, Index stride) {
    HalfSpectrum<N> spectrum;
    analyse<N, 1>(signal, spectrum);
    spectrum.im[0] = spectrum.re[N / 2];
    BTR_UNROLL for (int k = 0; k < N / 2; ++k) {
        for (int i = 0; i < 2 + WithSums; ++i) prefetch<1>(pairs + k * stride + 2 + WithSums + i);
        pairs[k * stride] = spectrum.re[k];
        pairs[k * stride + 1] = spectrum.im[k];
        if constexpr (WithSums) pairs[k * stride + 2] = spectrum.re[k] + spectrum.im[k];
    }
}

template <int N>
void inverse_dft(const Vec* __restrict pairs, Index stride, Vec* __restrict signal) {
    HalfSpectrum<N> spectrum;
    BTR_UNROLL for (int k = 0; k < N / 2; ++k) {
        for (int i = 0; i < 2; ++i) prefetch<1>(pairs + k * stride + 2 + i);
        spectrum.re[k] = pairs[k * stride];
        spectrum.im[k] = pairs[k * stride + 1];
    }
    spectrum.re[N / 2] = spectrum.im[0];
    synthesise<N, 1>(spectrum, signal);
}

struct Dft {
    void (*forward)(const Vec* signal, Vec* pairs, Index stride);
    void (*forward_with_sums)(const Vec* signal, Vec* triples, Index stride);
    void (*inverse)(const Vec* pairs, Index stride, Vec* signal);
};

template <int N = kLargestTransform>
Dft dft_of_size(int size) {
    if constexpr (N > kSmallestTransform) {
        if (size < N) return dft_of_size<N - kTransformStep>(size);
    }
    return {forward_dft<N, false>, forward_dft<N, true>, inverse_dft<N>};
}

}  // namespace btr::BTR_ISA

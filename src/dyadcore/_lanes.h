/* Products that neither overflow nor underflow, one in each lane. */
#ifndef DYAD_LANES_H
#define DYAD_LANES_H

/* GCC would turn each loop that copies or fills a block into a slow string instruction. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("no-tree-loop-distribute-patterns")
#endif

#include "_simd.h"

/* Multiply mantissa * 2^exponent by a positive normal number. The mantissa stays in [1, 2). */
static inline void dyad_multiply_lanes(double *mantissas, int64_t *exponents, const double *factors,
                                       ptrdiff_t n) {
    const uint64_t fraction = (1ULL << 52) - 1, one = 1023ULL << 52;
#pragma omp simd
    for (ptrdiff_t i = 0; i < n; i++) {
        union { double real; uint64_t bits; } value = {mantissas[i] * factors[i]};
        exponents[i] += (int64_t)(value.bits >> 52) - 1023;
        value.bits = (value.bits & fraction) | one;
        mantissas[i] = value.real;
    }
}

#endif

/* The element-wise parts of a neural network's layers.
 * _simd.h includes this once for each precision, with REAL and NAME set. */

/* Activations, in place. tanh(x) = 2 sigmoid(2x) - 1. */
static inline void NAME(activate)(int kind, REAL *a, ptrdiff_t n) {
    if (kind == DYAD_RELU) {
        for (ptrdiff_t i = 0; i < n; i++) a[i] = a[i] < 0 ? 0 : a[i];
        return;
    }
    const REAL gain = kind == DYAD_TANH ? 2 : 1, far = 40;
    for (ptrdiff_t i = 0; i < n; i++) {
        /* The clamp keeps exp finite, and slopes clear of subnormals, which are slow. */
        REAL x = -gain * a[i];
        x = x > far ? far : x;
        x = x < -far ? -far : x;
        a[i] = gain / (1 + NAME(exp)(x)) - (gain - 1);
    }
}

/* The activation's slope, from its value. */
DYAD_INLINE REAL NAME(slope)(const int kind, REAL a) {
    return kind == DYAD_RELU ? (REAL)(a > 0) : kind == DYAD_TANH ? 1 - a * a : a * (1 - a);
}

DYAD_INLINE void NAME(through_as)(const int kind, REAL *restrict a, const REAL *restrict above,
                                  const double *factor, ptrdiff_t rows, ptrdiff_t width) {
    if (!factor) {
        for (ptrdiff_t i = 0; i < rows * width; i++) a[i] = NAME(slope)(kind, a[i]) * above[i];
        return;
    }
    for (ptrdiff_t k = 0; k < rows; k++, a += width) {
        const REAL f = (REAL)factor[k];
        for (ptrdiff_t j = 0; j < width; j++) a[j] = NAME(slope)(kind, a[j]) * (f * above[j]);
    }
}

/* Replace activations by the errors at their inputs. The errors at their outputs are `above`
 * or, given `factor`, the outer product of that with the one row `above`. */
static inline void NAME(through)(int kind, REAL *a, const REAL *above, const double *factor,
                                 ptrdiff_t rows, ptrdiff_t width) {
    if (kind == DYAD_RELU) NAME(through_as)(DYAD_RELU, a, above, factor, rows, width);
    else if (kind == DYAD_TANH) NAME(through_as)(DYAD_TANH, a, above, factor, rows, width);
    else NAME(through_as)(DYAD_SIGMOID, a, above, factor, rows, width);
}

/* target += source */
DYAD_INLINE void NAME(add)(REAL *restrict target, const REAL *restrict source, ptrdiff_t n) {
    for (ptrdiff_t j = 0; j < n; j++) target[j] += source[j];
}

/* One point against a run of others: distances, stress and the Guttman product in one pass.
 * Coordinates are stored axis by axis, `stride` apart, so that the loops vectorise. */
#ifndef DYAD_STRESS_H
#define DYAD_STRESS_H

#include <math.h>

#include "_simd.h"

enum { DYAD_RUN = 512 };

/* w * delta / d, which is 0 for coincident points. */
DYAD_INLINE double dyad_pull(double weight, double delta, double distance) {
    return distance > 0 ? weight * delta / distance : 0;
}

DYAD_INLINE double dyad_plane_as(const int weighted, const double *point,
                                 const double *restrict others, ptrdiff_t stride,
                                 const double *restrict delta, const double *restrict weights,
                                 ptrdiff_t n, double *to_point, double *restrict to_others) {
    const double x = point[0], y = point[1];
    double stress = 0, along_x = 0, along_y = 0;
#pragma omp simd reduction(+ : stress, along_x, along_y)
    for (ptrdiff_t j = 0; j < n; j++) {
        double dx = x - others[j], dy = y - others[stride + j], w = weighted ? weights[j] : 1;
        double distance = sqrt(dx * dx + dy * dy), pull = dyad_pull(w, delta[j], distance);
        stress += w * (delta[j] - distance) * (delta[j] - distance);
        along_x += pull * dx, to_others[j] -= pull * dx;
        along_y += pull * dy, to_others[stride + j] -= pull * dy;
    }
    to_point[0] += along_x, to_point[1] += along_y;
    return stress;
}

/* Return the raw stress of n <= DYAD_RUN pairs, and add their terms of B(X) X to both sides.
 * `weights` may be NULL for all 1. */
static inline double dyad_stress_run(ptrdiff_t dim, const double *point, const double *others,
                                     ptrdiff_t stride, const double *delta, const double *weights,
                                     ptrdiff_t n, double *to_point, double *to_others) {
    if (dim == 2 && weights)
        return dyad_plane_as(1, point, others, stride, delta, weights, n, to_point, to_others);
    if (dim == 2)
        return dyad_plane_as(0, point, others, stride, delta, NULL, n, to_point, to_others);

    double pull[DYAD_RUN], stress = 0;
    for (ptrdiff_t j = 0; j < n; j++) pull[j] = 0;
    for (ptrdiff_t a = 0; a < dim; a++)
        for (ptrdiff_t j = 0; j < n; j++) {
            double gap = point[a] - others[a * stride + j];
            pull[j] += gap * gap;
        }
#pragma omp simd reduction(+ : stress)
    for (ptrdiff_t j = 0; j < n; j++) {
        double distance = sqrt(pull[j]), w = weights ? weights[j] : 1;
        stress += w * (delta[j] - distance) * (delta[j] - distance);
        pull[j] = dyad_pull(w, delta[j], distance);
    }
    for (ptrdiff_t a = 0; a < dim; a++) {
        const double coordinate = point[a];
        double along = 0;
#pragma omp simd reduction(+ : along)
        for (ptrdiff_t j = 0; j < n; j++) {
            double term = pull[j] * (coordinate - others[a * stride + j]);
            along += term, to_others[a * stride + j] -= term;
        }
        to_point[a] += along;
    }
    return stress;
}

#endif

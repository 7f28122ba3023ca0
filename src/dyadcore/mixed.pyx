"""The simulated likelihood of people whose tastes are random, and its gradient.

A person's likelihood is the mean over draws of the product over their rankings. Draws go through
in blocks, one in each lane of a vector, while that person's rows stay in cache.
"""

from dyadcore.memory import aligned_empty

from libc.math cimport INFINITY, M_LN2, exp, fabs, log
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy, memset

from dyadcore._simd cimport start_of, start_of_rows, vector_exp


cdef extern from "_lanes.h" nogil:
    void multiply_lanes "dyad_multiply_lanes" (double*, int64_t*, const double*, Py_ssize_t)


cdef enum:
    W = 32

LANES = W

# An item further below the best counts as that far, so that no sum of worths is 0.
cdef double WIDEST_GAP = 690
cdef double LARGEST_LOG = 100  # of a log-normal taste


cdef struct Product:  # exp(power) / (mantissa · 2^exponent)
    double power[W]
    double mantissa[W]
    int64_t exponent[W]


def simulate(
    panel, const double[::1] fixed, const double[:, ::1] locations, const double[:, ::1] loading,
    const double[::1] signs, const double[:, :, :, ::1] draws, Py_ssize_t n_draws,
    const double[:, ::1] centres, const double[:, :, ::1] roots, Py_ssize_t start, Py_ssize_t stop,
    double[::1] values, double[::1] to_fixed, double[:, ::1] to_locations,
    double[:, :, ::1] to_loading, double[:, ::1] by_draw,
):
    """Write the log-likelihoods of some people, and each one's gradient.

    An entry's utility is its `fixed` part plus its row times the tastes. Those are
    t = location + loading · z or, where the sign is not 0, sign · exp(t). The loading is lower
    triangular. `draws` is (sets, blocks, tastes, lanes), and people take the sets in turn.

    With `centres`, z is centre + root · draw, weighted to be standard normal; a first centre of 0
    with a first root of 1 stands for the standard normal itself. With `by_draw`, each
    draw's log-weight is written in place of the gradient. `to_fixed` may be None.
    """
    cdef const int64_t[::1] people = panel.starts, offsets = panel.offsets
    cdef const uint8_t[::1] all_tied = panel.tied
    cdef const double[::1] exponents = panel.exponents
    cdef const double[:, ::1] table = panel.rows
    cdef const double* rows = start_of_rows[double](table)
    cdef const uint8_t* tied = start_of[uint8_t](all_tied)
    cdef double efron = panel.efron
    cdef bint has_gradient = by_draw is None, has_fixed = has_gradient and to_fixed is not None
    cdef bint is_diagonal = to_loading.shape[2] == 1, is_adapted = centres is not None
    cdef Py_ssize_t q = signs.shape[0], width = to_loading.shape[2], longest = 1, most = 1
    cdef Py_ssize_t i, r, k, a, b, s, block, first, n, size
    for i in range(start, stop):
        most = max(most, offsets[people[i + 1]] - offsets[people[i]])
    for r in range(people[start], people[stop]):
        longest = max(longest, offsets[r + 1] - offsets[r])

    cdef Py_ssize_t n_sums = q + q * width, n_kept = most if has_fixed else 0
    size = 3 * q + 2 * longest + most + n_sums + n_kept
    cdef double[:, ::1] space = aligned_empty((size, W), "f8")
    cdef double* z = &space[0, 0]
    cdef double* tastes = z + q * W
    cdef double* pulls = tastes + q * W
    cdef double* scratch = pulls + q * W
    cdef double* slopes = scratch + 2 * longest * W
    cdef double* sums = slopes + most * W  # in the locations, the loading and the fixed parts
    cdef double lane[W]
    cdef double weights[W]
    cdef double top, highest, total, factor
    cdef Product product

    with nogil:
        for i in range(start, stop):
            first = offsets[people[i]]
            n = offsets[people[i + 1]] - first
            size = (n_sums + n * has_fixed) * W
            memset(sums, 0, size * sizeof(double))
            top, total = -INFINITY, 0
            for block in range((n_draws + W - 1) // W):
                for s in range(W):
                    product.power[s], product.mantissa[s], product.exponent[s] = 0, 1, 0
                if q:
                    memcpy(z, &draws[i % draws.shape[0], block, 0, 0], q * W * sizeof(double))
                if is_adapted and not (centres[i, 0] == 0 and roots[i, 0, 0] == 1):
                    _adapt(z, &centres[i, 0], &roots[i, 0, 0], q, product.power)
                for a in range(q):
                    b = a if is_diagonal else 0
                    _combine(locations[i, a], &loading[a, b], 1, z + b * W, a + 1 - b, lane)
                    if signs[a]:
                        for s in range(W):
                            lane[s] = min(lane[s], LARGEST_LOG)
                        vector_exp(lane, lane, W)
                    factor = signs[a] if signs[a] else 1
                    for s in range(W):
                        tastes[a * W + s] = factor * lane[s]

                for r in range(people[i], people[i + 1]):
                    for k in range(offsets[r], offsets[r + 1]):
                        _combine(fixed[k], rows + k * q, 1, tastes, q, slopes + (k - first) * W)
                    _ranking(slopes + (offsets[r] - first) * W, tied + offsets[r],
                             offsets[r + 1] - offsets[r], efron, exponents[r], &product, scratch)

                highest = top
                for s in range(W):
                    weights[s] = product.power[s] - product.exponent[s] * M_LN2
                    if block * W + s >= n_draws:
                        weights[s] = -INFINITY
                    elif not has_gradient:
                        by_draw[i, block * W + s] = weights[s] - log(product.mantissa[s])
                    highest = max(highest, weights[s])
                if highest > top:
                    factor, top = exp(top - highest), highest
                    total *= factor
                    for k in range(size):
                        sums[k] *= factor
                for s in range(W):
                    weights[s] = max(weights[s] - top, -1000)
                vector_exp(weights, weights, W)
                for s in range(W):
                    weights[s] /= product.mantissa[s]
                total += _sum(weights)
                if not has_gradient:
                    continue

                for a in range(q):
                    _combine(0, rows + first * q + a, q, slopes, n, lane)
                    for s in range(W):
                        pulls[s] = lane[s] * weights[s] * (tastes[a * W + s] if signs[a] else 1)
                        sums[a * W + s] += pulls[s]
                    for b in range(1 if is_diagonal else a + 1):
                        _add_product(sums + (q + a * width + b) * W, pulls,
                                     z + (a if is_diagonal else b) * W)
                for k in range(n * has_fixed):
                    _add_product(sums + (n_sums + k) * W, weights, slopes + k * W)

            values[i] = top + log(total / n_draws)
            for a in range(q * has_gradient):
                to_locations[i, a] = _sum(sums + a * W) / total
                for b in range(width):
                    to_loading[i, a, b] = _sum(sums + (q + a * width + b) * W) / total
            for k in range(n * has_fixed):
                to_fixed[first + k] = _sum(sums + (n_sums + k) * W) / total


cdef inline void _combine(
    double constant, const double* factors, Py_ssize_t step, const double* vectors, Py_ssize_t n,
    double* out,
) noexcept nogil:
    """out = constant + Σ factors[j · step] · vectors[j]"""
    cdef double total[W]
    cdef double factor
    cdef Py_ssize_t j, s
    for s in range(W):
        total[s] = constant
    for j in range(n):
        factor = factors[j * step]
        for s in range(W):
            total[s] += factor * vectors[j * W + s]
    for s in range(W):
        out[s] = total[s]


cdef inline void _add_product(double* out, const double* a, const double* b) noexcept nogil:
    cdef Py_ssize_t s
    for s in range(W):
        out[s] += a[s] * b[s]


cdef inline double _sum(const double* values) noexcept nogil:
    cdef double parts[4]
    cdef Py_ssize_t j, s
    parts[:] = [0, 0, 0, 0]
    for j in range(W // 4):
        for s in range(4):
            parts[s] += values[4 * j + s]
    return (parts[0] + parts[1]) + (parts[2] + parts[3])


cdef void _adapt(
    double* z, const double* centre, const double* root, Py_ssize_t q, double* log_weights
) noexcept nogil:
    """Move standard normal draws to a proposal, whose root is lower triangular."""
    cdef double moved[W]
    cdef double log_scale
    cdef Py_ssize_t a, s
    for a in range(q - 1, -1, -1):
        _combine(centre[a], root + a * q, 1, z, a + 1, moved)
        log_scale = log(fabs(root[a * q + a]))
        for s in range(W):
            log_weights[s] += log_scale + (z[a * W + s] * z[a * W + s] - moved[s] * moved[s]) / 2
            z[a * W + s] = moved[s]


cdef inline void _ranking(
    double* u, const uint8_t* tied, Py_ssize_t n, double efron, double power, Product* product,
    double* scratch,
) noexcept nogil:
    """Multiply a product by a ranking's likelihood to a power, and turn `u` into the slopes."""
    cdef double top[W]
    cdef double rest[W]
    cdef double group[W]
    cdef double offered[W]
    cdef double within[W]
    cdef double below[W]
    cdef double* worths = scratch
    cdef double* for_later = scratch + n * W  # each group's sum of 1 / offered
    cdef double share, inverse, floor = -WIDEST_GAP
    cdef Py_ssize_t k, j, s, start, stop, last = n - 1
    while tied[last]:
        last -= 1
    for s in range(W):
        top[s], rest[s] = u[s], 0
    for k in range(1, n):
        for s in range(W):
            top[s] = max(top[s], u[k * W + s])
    for k in range(n):
        for s in range(W):
            worths[k * W + s] = max(u[k * W + s] - top[s], floor)
    for k in range(last):
        for s in range(W):
            product.power[s] += power * (u[k * W + s] - top[s])
    vector_exp(worths, worths, n * W)
    for k in range(last, n):
        for s in range(W):
            rest[s] += worths[k * W + s]

    stop = last
    while stop:
        start = stop - 1
        for s in range(W):
            group[s], within[s], below[s] = worths[start * W + s], 0, 0
        while tied[start]:
            start -= 1
            for s in range(W):
                group[s] += worths[start * W + s]
        for j in range(stop - start):
            share = 1 - efron * j / (stop - start)
            for s in range(W):
                offered[s] = rest[s] + share * group[s]
                inverse = power / offered[s]
                below[s] += inverse
                within[s] += share * inverse
            if power == 1:
                multiply_lanes(product.mantissa, product.exponent, offered, W)
            else:
                for s in range(W):
                    product.power[s] -= power * log(offered[s])
        for k in range(start, stop):
            for s in range(W):
                u[k * W + s] = power - worths[k * W + s] * within[s]
        for s in range(W):
            for_later[start * W + s] = below[s]
            rest[s] += group[s]
        stop = start

    for s in range(W):
        below[s] = 0
    start = 0
    for k in range(1, n):
        if not tied[k]:
            for s in range(W):
                below[s] += for_later[start * W + s]
            start = k
        if k < last:
            for s in range(W):
                u[k * W + s] -= worths[k * W + s] * below[s]
        elif start:
            for s in range(W):
                u[k * W + s] = -worths[k * W + s] * below[s]

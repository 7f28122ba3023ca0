"""Many small Plackett-Luce fits, each to a weighted neighbourhood of rankings.

Each label's worth v has a gamma prior with its mode at 1, adding prior · (v − log v) to the NLL.
Hunter's MM step then is v ← v · (wins + prior) / (expected wins + prior · v).
"""

import numpy as np

from libc.math cimport fabs, log, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy

from dyadcore._pl cimport PL_SCRATCH, Block, block_loss, group_start, make_block
from dyadcore._simd cimport vector_exp

cdef enum:
    MOST_CYCLES = 500


cdef struct Problem:
    Block block
    Py_ssize_t n_labels
    Py_ssize_t size
    int32_t* label     # of each entry, numbered within the neighbourhood
    double* wins
    double prior
    double* entries    # scratch space, for each entry and for each label
    double* worth
    double* expected


cdef double mm_step(Problem* p, const double* u, double* out) noexcept nogil:
    """Write the utilities after one step, and return the objective before it."""
    cdef Py_ssize_t j, k
    cdef double* gradient = p.entries + p.size
    cdef double total = 0
    for k in range(p.size):
        p.entries[k] = u[p.label[k]]
    cdef double objective = block_loss(&p.block, p.entries, gradient, gradient + p.size)
    memcpy(p.expected, p.wins, p.n_labels * sizeof(double))
    for k in range(p.size):
        p.expected[p.label[k]] += gradient[k]
    vector_exp(u, p.worth, p.n_labels)
    for j in range(p.n_labels):
        objective += p.prior * (p.worth[j] - u[j])
        out[j] = (p.wins[j] + p.prior) / (max(p.expected[j], 0.0) + p.prior * p.worth[j])
        total += p.worth[j] * out[j]
    # Only the prior sets the scale, and slowly. Its optimum is known: the worths average 1.
    for j in range(p.n_labels):
        out[j] = u[j] + log(out[j] * p.n_labels / total)
    return objective


cdef void solve(Problem* p, double* u, double* spare, double tol) noexcept nogil:
    """Iterate from `u`, with SQUAREM's extrapolation (Varadhan and Roland, 2008)."""
    cdef Py_ssize_t j, _, n = p.n_labels
    cdef double* once = spare
    cdef double* twice = spare + n
    cdef double* leap = spare + 2 * n
    cdef double first, bend, moved, bent, largest, length, objective, reach = 4
    for _ in range(MOST_CYCLES):
        mm_step(p, u, once)
        objective = mm_step(p, once, twice)
        moved = bent = largest = 0
        for j in range(n):
            first = once[j] - u[j]
            bend = twice[j] - once[j] - first
            moved += first * first
            bent += bend * bend
            largest = max(largest, fabs(first))
        if largest < tol:
            memcpy(u, twice, n * sizeof(double))
            return
        length = max(1.0, min(reach, sqrt(moved / bent)))
        for j in range(n):
            first = once[j] - u[j]
            leap[j] = min(u[j] + length * (2 * first + length * (twice[j] - once[j] - first)), 50.0)
        if mm_step(p, leap, u) <= objective:
            reach *= 4 if length == reach else 1
        else:
            memcpy(u, twice, n * sizeof(double))
            reach = max(2.0, length / 4)


def fit_neighbourhoods(
    lists, bint efron, const int64_t[::1] starts, const int64_t[::1] neighbours,
    const double[::1] weights, double prior, double tol, double[:, ::1] utilities,
):
    """Write a row of utilities for each neighbourhood, given like the rows of a CSR matrix.

    A label that no neighbour ranks is left as it is; the prior's utility is 0.
    """
    cdef Block whole = make_block(lists.offsets, lists.tied, None, efron)
    cdef const int32_t[::1] items = lists.items
    cdef Py_ssize_t q, i, j, k, size, stop, chosen, capacity = 1, most = 1
    cdef Py_ssize_t n_items = utilities.shape[1]
    for q in range(utilities.shape[0]):
        size = 0
        for i in range(starts[q], starts[q + 1]):
            size += whole.offsets[neighbours[i] + 1] - whole.offsets[neighbours[i]]
        capacity, most = max(capacity, size), max(most, starts[q + 1] - starts[q])

    cdef int64_t[::1] offsets = np.zeros(most + 1, np.int64)
    cdef uint8_t[::1] tied = np.zeros(capacity, np.uint8)
    cdef int32_t[:, ::1] labels = np.empty((2, capacity), np.int32)
    cdef int32_t[::1] place = np.full(n_items, -1, np.int32)
    cdef double[:, ::1] space = np.empty((9 + PL_SCRATCH, capacity))
    cdef double* u = &space[3, 0]
    cdef Problem p
    p.block = Block(0, &offsets[0], NULL, NULL, efron)
    if whole.tied:
        p.block.tied = &tied[0]
    p.label, p.prior = &labels[0, 0], prior
    p.wins, p.worth, p.expected, p.entries = &space[0, 0], &space[1, 0], &space[2, 0], &space[7, 0]

    with nogil:
        for q in range(utilities.shape[0]):
            p.block.n, p.block.weights = starts[q + 1] - starts[q], &weights[0] + starts[q]
            p.size = p.n_labels = 0
            for i in range(p.block.n):
                j = neighbours[starts[q] + i]
                stop = whole.offsets[j + 1]
                chosen = group_start(&whole, stop) if stop > whole.offsets[j] else stop
                for k in range(whole.offsets[j], stop):
                    if place[items[k]] < 0:
                        place[items[k]] = p.n_labels
                        labels[1, p.n_labels] = items[k]
                        p.wins[p.n_labels] = u[p.n_labels] = 0
                        p.n_labels += 1
                    p.label[p.size] = place[items[k]]
                    p.wins[p.label[p.size]] += p.block.weights[i] * (k < chosen)
                    tied[p.size] = whole.tied != NULL and whole.tied[k]
                    p.size += 1
                offsets[i + 1] = p.size
            solve(&p, u, &space[4, 0], tol)
            for j in range(p.n_labels):
                utilities[q, labels[1, j]] = u[j]
                place[labels[1, j]] = -1

"""Rank marginals (Schäfer and Hüllermeier, 2018, eq. 38) in polynomial time.

Let item j arrive at an exponential time of rate vⱼ: the order of arrival is Plackett-Luce. With
s = log t and x = vⱼt, the item takes position k with probability

    ∫ x exp(−x) · P(exactly k − 1 others have arrived by t) ds.

The integrand is smooth and dies off at both ends, so the trapezoid rule is exact to rounding.
"""

import numpy as np

from libc.math cimport exp, expm1, sqrt
from libc.string cimport memset

# An item is in play while its log x lies between these; outside, under 1e-14 of it is left.
cdef double EARLIEST = -33, LATEST = 3.7
cdef double WIDEST_GAP = 50  # in utility; any wider one gives the same marginals
cdef double NEGLIGIBLE = 1e-19


cdef struct Node:
    # The items in play at one point of the grid, best first.
    Py_ssize_t n
    double* arrived    # the probability of having arrived, and of not
    double* waiting
    double* density
    # The distribution of the number of arrivals, which is negligible outside [low, high].
    double* count
    Py_ssize_t low
    Py_ssize_t high


cdef inline void count_arrivals(Node* node, double* spare) noexcept nogil:
    """Run the Poisson-binomial recursion."""
    cdef Py_ssize_t j, k
    cdef double p, q
    cdef double* before = node.count
    cdef double* after = spare
    before[0] = 1
    node.low = node.high = 0
    for j in range(node.n):
        p, q = node.arrived[j], node.waiting[j]
        after[node.low] = q * before[node.low]
        for k in range(node.low + 1, node.high + 1):
            after[k] = q * before[k] + p * before[k - 1]
        after[node.high + 1] = p * before[node.high]
        node.high += after[node.high + 1] > NEGLIGIBLE
        node.low += after[node.low] < NEGLIGIBLE
        before, after = after, before
    node.count = before


cdef inline void add_node(
    Node* node, double* others, double* out, Py_ssize_t stride, Py_ssize_t n_positions
) noexcept nogil:
    """Divide each item out of the count, and add the result to out[position, item].

    The division runs upwards where arriving is the less likely, and downwards where it is the
    more likely, so that rounding errors never grow.
    """
    cdef Py_ssize_t j, k, likely = 0
    cdef double count
    cdef double* row
    while likely < node.n and node.arrived[likely] > 0.5:
        likely += 1
    for j in range(node.n):
        others[j] = 0
        if j < likely:
            node.arrived[j] = 1 / node.arrived[j]
        else:
            node.waiting[j] = 1 / node.waiting[j]
    for k in range(node.low, min(node.high + 1, node.n, n_positions)):
        count, row = node.count[k], out + k * stride
        for j in range(likely, node.n):
            others[j] = (count - node.arrived[j] * others[j]) * node.waiting[j]
            row[j] += node.density[j] * others[j]
    for k in range(node.high, max(node.low - 1, 0), -1):
        count = node.count[k]
        for j in range(likely):
            others[j] = (count - node.waiting[j] * others[j]) * node.arrived[j]
        if k <= n_positions:
            row = out + (k - 1) * stride
            for j in range(likely):
                row[j] += node.density[j] * others[j]


def rank_marginals(const double[:, ::1] utilities, double[:, :, ::1] out):
    """Write out[context, position, item], for rows of utilities that are sorted downwards."""
    cdef Py_ssize_t n_items = utilities.shape[1], n_positions = out.shape[1]
    cdef double[:, ::1] space = np.empty((7, n_items + 1))
    cdef double* u = &space[0, 0]
    cdef Node node = Node(0, &space[1, 0], &space[2, 0], &space[3, 0], NULL, 0, 0)
    # The k-th arrival is spread over about 1/√k in s.
    cdef double s, x, step = 0.65 / sqrt(n_positions + 8.0)
    cdef Py_ssize_t i, j, t, first, stop
    with nogil:
        for i in range(utilities.shape[0]):
            memset(&out[i, 0, 0], 0, n_positions * n_items * sizeof(double))
            u[0] = 0
            for j in range(1, n_items):
                u[j] = u[j - 1] - min(utilities[i, j - 1] - utilities[i, j], WIDEST_GAP)
            first = stop = t = 0
            while True:
                s = EARLIEST + t * step
                t += 1
                while stop < n_items and u[stop] + s >= EARLIEST:
                    stop += 1
                while first < stop and u[first] + s > LATEST:
                    first += 1
                node.n, node.count = stop - first, &space[4, 0]
                for j in range(node.n):
                    x = exp(u[first + j] + s)
                    node.arrived[j], node.waiting[j] = -expm1(-x), exp(-x)
                    node.density[j] = step * x * node.waiting[j]
                count_arrivals(&node, &space[5, 0])
                if first == n_items or first + node.low > n_positions:
                    break
                add_node(&node, &space[6, 0], &out[i, 0, first] + first * n_items, n_items,
                         n_positions - first)

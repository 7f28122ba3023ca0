"""A multilayer perceptron under the Plackett-Luce likelihood (section 6).

The first layer is split as Wₓx + W_z z + W_y y, so a context is projected once for each ranking,
and a label is a row of W_y. Features are standardised as they are read. The flat parameters are
each later layer's weights and biases, the output weights, the first biases, Wₓ, W_z and W_y;
labels come last so that more can be appended.
"""

import numpy as np

from cython cimport floating
from libc.math cimport fabs, isfinite, pow, sqrt, sqrtf
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from dyadcore._pl cimport (
    PL_SCRATCH, Block, block_loss, block_stop, entry_at, longest_ranking, make_block, sub_block,
)
from dyadcore._simd cimport (
    activate, add_row, dots, gather, gemm, prefetch, scatter, start_of, through,
)


cdef extern from "_sync.h" nogil:
    int64_t count "dyad_count" (int64_t*)
    void wait_for "dyad_await" (int64_t*, int64_t)


cdef enum:
    BLOCK_ENTRIES = 120  # few enough to stay in cache, and for BLAS to multiply without packing
    FEWEST_BLAS_ROWS = 4


cdef class Pass:
    """A network's shape, a chunk of rankings, and one thread's scratch space."""

    cdef Block whole
    cdef const int32_t[::1] item_index, context_index, counting
    cdef const int64_t[::1] widths
    cdef const double[::1] centre, gain
    cdef int64_t[::1] layer_at
    cdef double[::1] values
    cdef object arrays, tables, scratch
    # Of the precision of the parameters: the three tables, and scratch space.
    cdef char* X
    cdef char* Z
    cdef char* Y
    cdef char* space
    cdef Py_ssize_t r, d, c, depth, capacity, output_at, first_at, widest
    cdef int activation
    cdef bint varying, labels

    def __init__(self, network, arrays, contexts, items, int ties):
        self.arrays = arrays
        self.whole = make_block(arrays.offsets, arrays.tied, arrays.weights, ties)
        self.item_index, self.context_index = arrays.items, arrays.context
        self.varying, self.labels = arrays.varying, network.labels
        self.widths = np.array(network.widths, np.int64)
        self.activation, self.centre, self.gain = network.activation, network.centre, network.gain
        self.r, self.d = network.n_contexts, network.n_dyad_features
        self.c = 0 if self.labels else network.n_item_inputs
        self.depth, self.widest = len(network.widths), max(network.widths)
        self.layer_at = np.array(network.starts(), np.int64)
        self.output_at, self.first_at = self.layer_at[self.depth], self.layer_at[0]

        self.capacity = max(<Py_ssize_t>BLOCK_ENTRIES, longest_ranking(&self.whole))
        longest_row = max(self.r, self.d + self.c, self.widest)
        self.values = np.empty((2 + PL_SCRATCH) * self.capacity + longest_row)
        self.counting = np.arange(max(self.capacity, longest_row), dtype=np.int32)
        columns = self.r + self.d + self.c + self.widest + sum(network.widths)
        self.scratch = np.empty(self.capacity * columns + 16, contexts.dtype)
        self.space = <char*>((address(self.scratch) + 63) // 64 * 64)
        self.tables = contexts, arrays.features, items
        self.X, self.Z = <char*>address(contexts), <char*>address(arrays.features)
        self.Y = <char*>address(items)


cdef size_t address(array) except? 0:
    return 0 if array is None else array.__array_interface__["data"][0]


cdef inline void standardise(
    const floating* row, const double* centre, const double* gain, Py_ssize_t n, floating* out
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(n):
        out[j] = <floating>((row[j] - centre[j]) * gain[j])


cdef inline double* as_doubles(Pass p, const floating* row, Py_ssize_t n) noexcept nogil:
    cdef double* out = &p.values[0] + (2 + PL_SCRATCH) * p.capacity
    cdef Py_ssize_t j
    if floating is double:
        out = <double*>row
    else:
        for j in range(n):
            out[j] = row[j]
    return out


cdef inline void add_product(
    Pass p, const floating* rows, const floating* W, floating* out,
    Py_ssize_t m, Py_ssize_t k, Py_ssize_t n,
) noexcept nogil:
    """out += rows @ W; for a few rows, a call to BLAS would cost more than the work."""
    cdef Py_ssize_t i
    if k and m >= FEWEST_BLAS_ROWS:
        gemm(False, False, m, n, k, rows, W, <floating>1, out)
    elif k:
        for i in range(m):
            gather(out + i * n, W, &p.counting[0], k, n, as_doubles(p, rows + i * k, k))


cdef inline void add_outer(
    Pass p, const floating* rows, const floating* errors, floating* out,
    Py_ssize_t m, Py_ssize_t k, Py_ssize_t n,
) noexcept nogil:
    """out += rowsᵀ @ errors"""
    cdef Py_ssize_t i
    if k and m >= FEWEST_BLAS_ROWS:
        gemm(True, False, k, n, m, rows, errors, <floating>1, out)
    elif k:
        for i in range(m):
            scatter(errors + i * n, out, &p.counting[0], k, n, as_doubles(p, rows + i * k, k))


cdef inline void fill_rows(
    floating* out, const floating* row, Py_ssize_t m, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(m):
        memcpy(out + i * n, row, n * sizeof(floating))


cdef double propagate(
    Pass p, Py_ssize_t start, Py_ssize_t stop, const floating* w, double* utilities,
    floating* target, double factor,
) noexcept nogil:
    """Run a block of rankings forward and, given a `target`, backward.

    Forward, it writes `utilities`. Backward, it returns the NLL and adds `factor` times the
    gradient, summed over the dyads (eq. 29), to `target`. Each weight is read before its
    gradient is added, so `target` may be the parameters themselves.
    """
    cdef Block block = sub_block(&p.whole, start, stop)
    cdef Py_ssize_t first = entry_at(&p.whole, start), size = entry_at(&block, block.n)
    if size == 0:
        return 0
    cdef Py_ssize_t r = p.r, d = p.d, c = p.c, h = p.widths[0], j, k, layer, below, width
    cdef Py_ssize_t n_runs = size if p.varying else block.n
    cdef const int32_t* items = &p.item_index[0] + first
    cdef const int32_t* rows = &p.context_index[0] + (first if p.varying else start)
    cdef const double* centre = start_of[double](p.centre)
    cdef const double* gain = start_of[double](p.gain)
    cdef floating* spare = <floating*>p.space
    cdef floating* x = spare + p.capacity * p.widest
    cdef floating* zy = x + p.capacity * r
    cdef floating* a = zy + p.capacity * (d + c)
    cdef Py_ssize_t x_at = p.first_at + h, zy_at = x_at + r * h, labels_at = zy_at + d * h
    cdef double* u = utilities if utilities else &p.values[0]
    cdef double* g = &p.values[0] + p.capacity

    for j in range(n_runs):
        if j + 2 < n_runs:
            prefetch(<floating*>p.X + rows[j + 2] * r, r * sizeof(floating))
        standardise(<floating*>p.X + rows[j] * r, centre, gain, r, x + j * r)
    for k in range(size if d + c else 0):
        standardise(<floating*>p.Z + (first + k) * d, centre + r, gain + r, d, zy + k * (d + c))
        standardise(<floating*>p.Y + items[k] * c, centre + r + d, gain + r + d, c,
                    zy + k * (d + c) + d)
    fill_rows(spare, w + p.first_at, n_runs, h)
    add_product(p, x, w + x_at, spare, n_runs, r, h)
    for j in range(n_runs):
        for k in range(run_start(p, &block, j), run_start(p, &block, j + 1)):
            memcpy(a + k * h, spare + j * h, h * sizeof(floating))
            if p.labels:
                add_row(a + k * h, w + labels_at + items[k] * h, h)
    add_product(p, zy, w + zy_at, a, size, d + c, h)
    activate(p.activation, a, size * h)

    width = h
    for layer in range(1, p.depth):
        below, width = width, p.widths[layer]
        fill_rows(a + size * below, w + p.layer_at[layer] + below * width, size, width)
        add_product(p, a, w + p.layer_at[layer], a + size * below, size, below, width)
        a += size * below
        activate(p.activation, a, size * width)
    memset(u, 0, size * sizeof(double))
    dots(w + p.output_at, a, &p.counting[0], size, width, u)
    if not target:
        return 0

    cdef double loss = block_loss(&block, u, g, g + p.capacity)
    for k in range(size):
        # A certain outcome's error would reach the layers as subnormals, which are slow.
        g[k] = 0 if fabs(g[k]) < 1e-20 else factor * g[k]
    memcpy(spare, w + p.output_at, width * sizeof(floating))
    gather(target + p.output_at, a, &p.counting[0], size, width, g)
    through(p.activation, a, spare, g, size, width)
    for layer in range(p.depth - 1, 0, -1):
        width, below = p.widths[layer], p.widths[layer - 1]
        gemm(False, True, size, below, width, a, w + p.layer_at[layer], <floating>0, spare)
        add_outer(p, a - size * below, a, target + p.layer_at[layer], size, below, width)
        for k in range(size):
            add_row(target + p.layer_at[layer] + below * width, a + k * width, width)
        a -= size * below
        through(p.activation, a, spare, NULL, size, below)

    add_outer(p, zy, a, target + zy_at, size, d + c, h)
    memset(spare, 0, n_runs * h * sizeof(floating))
    for j in range(n_runs):
        for k in range(run_start(p, &block, j), run_start(p, &block, j + 1)):
            add_row(spare + j * h, a + k * h, h)
            if p.labels:
                add_row(target + labels_at + items[k] * h, a + k * h, h)
        add_row(target + p.first_at, spare + j * h, h)
    add_outer(p, x, spare, target + x_at, n_runs, r, h)
    return loss


cdef inline Py_ssize_t run_start(Pass p, const Block* block, Py_ssize_t j) noexcept nogil:
    """Return the first entry of the j-th run of entries that share a context."""
    return j if p.varying else entry_at(block, j)


cdef double propagate_all(
    Pass p, Py_ssize_t start, Py_ssize_t end, const floating* w, double* utilities,
    floating* target, double factor,
) noexcept nogil:
    cdef Py_ssize_t stop
    cdef double loss = 0
    while start < end:
        stop = min(end, block_stop(&p.whole, start, 1, BLOCK_ENTRIES, BLOCK_ENTRIES))
        loss += propagate(p, start, stop, w,
                          utilities + entry_at(&p.whole, start) if utilities else NULL,
                          target, factor)
        start = stop
    return loss


def forward(Pass p, const floating[::1] w, double[::1] utilities):
    """Write one utility for each entry."""
    with nogil:
        propagate_all(p, 0, p.whole.n, &w[0], start_of[double](utilities), <floating*>NULL, 0)


def backward(Pass p, const floating[::1] w, floating[::1] gradient):
    """Return the weighted NLL, and add its gradient in the parameters."""
    cdef double loss
    with nogil:
        loss = propagate_all(p, 0, p.whole.n, &w[0], NULL, &gradient[0], 1)
    return loss


def staged(Pass p, floating[::1] w, double rate, double decay, Py_ssize_t period):
    """Update the parameters after each ranking (Algorithm 2).

    Each step also divides them by 1 + rate · decay; these divisions are made together every
    `period` steps. Return the summed NLL, and the steps taken before one had no finite loss.
    """
    cdef Py_ssize_t j, i = 0
    cdef double nll, loss = 0
    cdef floating shrink
    with nogil:
        while i < p.whole.n:
            nll = propagate(p, i, i + 1, &w[0], NULL, &w[0], -rate)
            if not isfinite(nll):
                break
            loss += nll
            i += 1
            if decay and (i % period == 0 or i == p.whole.n):
                shrink = <floating>pow(1 + rate * decay, -<double>((i - 1) % period + 1))
                for j in range(w.shape[0]):
                    w[j] = flushed(w[j] * shrink)
    return loss, i


cdef inline floating flushed(floating x) noexcept nogil:
    """Round to 0 what decay would otherwise carry into the slow subnormal range."""
    return <floating>0 if -<floating>1e-17 < x < <floating>1e-17 else x


cdef void adam_update(
    floating* w, floating* mean, floating* square, floating* gradients, Py_ssize_t n_shards,
    Py_ssize_t stride, Py_ssize_t n, double rate, floating decay, double step,
) noexcept nogil:
    """Sum the shards' gradients in order, take Adam's step (Kingma and Ba, 2015), clear them."""
    cdef floating g, root
    cdef floating size = <floating>(rate * sqrt(1 - pow(0.999, step)) / (1 - pow(0.9, step)))
    cdef Py_ssize_t j, shard
    for shard in range(1, n_shards):
        add_row(gradients, gradients + shard * stride, n)
        memset(gradients + shard * stride, 0, n * sizeof(floating))
    for j in range(n):
        g = gradients[j] + decay * w[j]
        mean[j] = flushed(<floating>(mean[j] + <floating>0.1 * (g - mean[j])))
        square[j] += <floating>0.001 * (g * g + <floating>1e-30 - square[j])
    for j in range(n):
        root = sqrt(square[j]) if floating is double else sqrtf(square[j])
        w[j] = flushed(<floating>(w[j] - size * mean[j] / (root + <floating>1e-8)))
    memset(gradients, 0, n * sizeof(floating))


def adam(
    Pass p, floating[::1] w, floating[:, ::1] moments, floating[:, ::1] gradients,
    double[:, ::1] losses, int64_t[:, ::1] counters, Py_ssize_t batch_size, double rate,
    double decay, int64_t steps_before,
):
    """Take a share in one Adam step for each batch; any number of threads may call this at once.

    A batch is one job for each shard's gradient, then one for each slice of the parameters.
    Threads draw jobs in that order from counters[0] and count them off in counters[1], so the
    result does not depend on who does what, and no thread waits for one that has not started.
    `gradients` has a zeroed row for each shard, and `losses` is (batches, shards).
    """
    cdef Py_ssize_t n_shards = gradients.shape[0], n = w.shape[0]
    cdef Py_ssize_t job, batch, shard, start, size, low, high
    with nogil:
        while True:
            job = count(&counters[0, 0])
            batch, shard = job // (2 * n_shards), job % n_shards
            if batch >= losses.shape[0]:
                break
            wait_for(&counters[1, 0], job - shard)
            if job // n_shards % 2 == 0:
                start = batch * batch_size
                size = min(batch_size, p.whole.n - start)
                losses[batch, shard] = propagate_all(
                    p, start + shard * size // n_shards, start + (shard + 1) * size // n_shards,
                    &w[0], NULL, &gradients[shard, 0], 1.0 / size,
                )
            else:
                low, high = shard * n // n_shards, (shard + 1) * n // n_shards
                adam_update(&w[low], &moments[0, low], &moments[1, low], &gradients[0, low],
                            n_shards, gradients.shape[1], high - low, rate, <floating>decay,
                            steps_before + batch + 1)
            count(&counters[1, 0])

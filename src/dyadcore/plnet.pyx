"""A multilayer perceptron under the Plackett-Luce likelihood.

Numbers of equations and algorithms are those of Schäfer and Hüllermeier (2018), section 6.

The first layer is split as Wₓx + W_z z + W_y y, so a context is projected once for each ranking,
and a label is a row of W_y. Features are standardised as they are read. The flat parameters are
each later layer's weights and biases, the output weights, the first biases, Wₓ, W_z and W_y;
labels come last so that more can be appended.
"""

import numpy as np

from cython cimport floating
from libc.math cimport fabs, isfinite, pow, sqrt, sqrtf
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy, memset

from dyadcore._pl cimport PL_SCRATCH, Block, block_loss, entry_at, make_block
from dyadcore._simd cimport add_row, dots, gather, gemm, prefetch, scatter, start_of


cdef extern from "_sync.h" nogil:
    int64_t count "dyad_count" (int64_t*)
    void wait_for "dyad_await" (int64_t*, int64_t)


cdef extern from "_dense.h" nogil:
    bint dyad_has_tiles_f64(Py_ssize_t, Py_ssize_t)
    bint dyad_has_tiles_f32(Py_ssize_t, Py_ssize_t)
    void dyad_product_f64(Py_ssize_t, Py_ssize_t, Py_ssize_t, const double*, Py_ssize_t,
                          Py_ssize_t, const double*, const double*, const int32_t*, double*)
    void dyad_product_f32(Py_ssize_t, Py_ssize_t, Py_ssize_t, const float*, Py_ssize_t,
                          Py_ssize_t, const float*, const float*, const int32_t*, float*)
    void dyad_activate_f64(int, double*, Py_ssize_t)
    void dyad_activate_f32(int, float*, Py_ssize_t)
    void dyad_back_f64(int, double*, const double*, const double*, const int64_t*, Py_ssize_t,
                       Py_ssize_t, double*, double*)
    void dyad_back_f32(int, float*, const float*, const double*, const int64_t*, Py_ssize_t,
                       Py_ssize_t, float*, float*)


cdef enum:
    BLOCK_ENTRIES = 160  # few enough to stay in cache
    FEWEST_BLAS_ROWS = 4
    FEWEST_TO_TRANSPOSE = 32  # rows that repay a transposed copy of the weights
    AHEAD = 8  # the fewest rankings between asking for memory and reading it
    PIECE = 16  # rows that are activated and read again while in the nearest cache


cdef class Pass:
    """A network's shape, a chunk of rankings, and one thread's scratch space.

    Given an `order`, it visits those rankings only. None may be longer than `longest`. With
    `standard_items`, their table is standardised already.
    """

    cdef Block whole
    cdef const int32_t[::1] item_index, context_index
    cdef const int64_t[::1] widths, order
    cdef const double[::1] centre, gain
    cdef int64_t[::1] layer_at
    cdef double[::1] values
    cdef object arrays, ties, tables, scratch
    # The block in hand: its arrays, each entry's place in the chunk and its run of entries that
    # share a context, and each run's first entry and row of contexts.
    cdef Block block
    cdef int64_t[::1] offsets, entries, runs
    cdef int32_t[::1] run_of, rows, counting, zeros
    cdef uint8_t[::1] tied
    cdef double[::1] weights
    # Of the precision of the parameters: the three tables, and scratch space.
    cdef char* X
    cdef char* Z
    cdef char* Y
    cdef char* space
    cdef Py_ssize_t n, n_runs, r, d, c, depth, capacity, output_at, first_at, widest, itemsize
    cdef Py_ssize_t looked_from  # the place in `order` that `look_ahead` has reached
    cdef int activation
    cdef bint varying, labels, shuffled, transposed, standard_items

    def __init__(
        self, network, arrays, contexts, items, bint standard_items, ties, Py_ssize_t longest,
        order=None,
    ):
        self.arrays, self.ties, self.standard_items = arrays, ties, standard_items
        self.whole = make_block(arrays.offsets, arrays.tied, arrays.weights, ties)
        self.order, self.shuffled = order, order is not None
        self.n = len(order) if self.shuffled else self.whole.n
        self.item_index, self.context_index = arrays.items, arrays.context
        self.varying, self.labels = arrays.varying, network.labels
        self.widths = np.array(network.widths, np.int64)
        self.activation, self.centre, self.gain = network.activation, network.centre, network.gain
        self.r, self.d = network.n_contexts, network.n_dyad_features
        self.c = 0 if self.labels else network.n_item_inputs
        self.depth, self.widest = len(network.widths), max(network.widths)
        self.layer_at = np.array(network.starts(), np.int64)
        self.output_at, self.first_at = self.layer_at[self.depth], self.layer_at[0]

        self.capacity = capacity = (max(<Py_ssize_t>BLOCK_ENTRIES, longest) + 15) // 16 * 16
        longest_row = max(self.r, self.d + self.c, self.widest, capacity)
        self.values = np.empty((2 + PL_SCRATCH) * capacity + longest_row)
        self.counting = np.arange(longest_row, dtype=np.int32)
        self.offsets, self.entries, self.runs = np.zeros((3, capacity + 1), np.int64)
        self.run_of, self.rows, self.zeros = np.zeros((3, capacity), np.int32)
        self.tied, self.weights = np.empty(capacity, np.uint8), np.empty(capacity)
        self.block = make_block(
            self.offsets, self.tied if self.whole.tied != NULL else None,
            self.weights if self.whole.weights != NULL else None, ties,
        )
        columns = self.r + self.d + self.c + 2 * self.widest + sum(network.widths)
        self.scratch = np.empty(capacity * columns + self.output_at + 32, contexts.dtype)
        self.itemsize = self.scratch.itemsize
        self.space = <char*>((address(self.scratch) + 63) // 64 * 64)
        self.tables = contexts, arrays.features, items
        self.X, self.Z = <char*>address(contexts), <char*>address(arrays.features)
        self.Y = <char*>address(items)


cdef size_t address(array) except? 0:
    return 0 if array is None else array.__array_interface__["data"][0]


cdef Py_ssize_t select_block(Pass p, Py_ssize_t start, Py_ssize_t end) noexcept nogil:
    """Take in hand as many rankings from `start` as make a block, and return where they stop."""
    cdef Py_ssize_t i, j, k, first, length, size = 0, n = 0
    p.looked_from, p.n_runs = start - 1, 0
    while start + n < end and n < BLOCK_ENTRIES:
        i = p.order[start + n] if p.shuffled else start + n
        first, length = entry_at(&p.whole, i), p.whole.offsets[i + 1] - p.whole.offsets[i]
        if n and size + length > BLOCK_ENTRIES:
            break
        for k in range(length):
            if p.varying or k == 0:
                j = p.rows[p.n_runs] = p.context_index[first + k if p.varying else i]
                prefetch(p.X + j * p.r * p.itemsize, min(p.r * p.itemsize, 512))
                p.runs[p.n_runs] = size + k
                p.n_runs += 1
            p.entries[size + k], p.run_of[size + k] = first + k, p.n_runs - 1
        if p.whole.tied:
            memcpy(&p.tied[0] + size, p.whole.tied + first, length)
        if p.whole.weights:
            p.weights[n] = p.whole.weights[i]
        size, n = size + length, n + 1
        p.offsets[n] = size
    p.block.n, p.runs[p.n_runs] = n, size
    return start + n


cdef inline void look_ahead(Pass p) noexcept nogil:
    """Ask for the next ranking of the next block, and for the indices of one a block further."""
    cdef Py_ssize_t i, first, lead = max(p.block.n, <Py_ssize_t>AHEAD)
    cdef const int32_t* contexts = start_of[int32_t](p.context_index)
    p.looked_from += 1
    if not p.shuffled or p.looked_from + 2 * lead >= p.n:
        return
    i = p.order[p.looked_from + 2 * lead]
    prefetch(p.whole.offsets + i, 1)
    prefetch(contexts + i * (not p.varying), 1)
    i = p.order[p.looked_from + lead]
    first = entry_at(&p.whole, i)
    prefetch(start_of[int32_t](p.item_index) + first, 128)
    if not p.varying:
        prefetch(p.X + contexts[i] * p.r * p.itemsize, min(p.r * p.itemsize + 1, 512))


cdef inline void standardise(
    const floating* row, const double* centre, const double* gain, Py_ssize_t n, floating* out
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(n):
        out[j] = <floating>((row[j] - centre[j]) * gain[j])


cdef inline void copy_row(const floating* row, Py_ssize_t n, floating* out) noexcept nogil:
    """Copy in pieces of a constant size, which need no call."""
    cdef Py_ssize_t j
    for j in range(n // 16):
        memcpy(out + 16 * j, row + 16 * j, 16 * sizeof(floating))
    if n % 16:
        memcpy(out + n - n % 16, row + n - n % 16, n % 16 * sizeof(floating))


cdef inline double* as_doubles(Pass p, const floating* row, Py_ssize_t n) noexcept nogil:
    cdef double* out = &p.values[0] + (2 + PL_SCRATCH) * p.capacity
    cdef Py_ssize_t j
    if floating is double:
        out = <double*>row
    else:
        for j in range(n):
            out[j] = row[j]
    return out


cdef inline bint has_tiles(const floating* b, Py_ssize_t k, Py_ssize_t n) noexcept nogil:
    return dyad_has_tiles_f64(k, n) if floating is double else dyad_has_tiles_f32(k, n)


cdef void product(
    Pass p, bint transpose, Py_ssize_t m, Py_ssize_t k, Py_ssize_t n, const floating* a,
    const floating* b, const floating* base, const int32_t* index, floating* out,
) noexcept nogil:
    """out = base[index] + op(a) @ b, where `base` may be NULL, or `out` under a plain count."""
    cdef Py_ssize_t i, down = 1 if transpose else k, along = m if transpose else 1
    if has_tiles(b, k, n):
        if floating is double:
            dyad_product_f64(m, k, n, a, down, along, b, base, index, out)
        else:
            dyad_product_f32(m, k, n, a, down, along, b, base, index, out)
        return
    if not base:
        memset(out, 0, m * n * sizeof(floating))
    elif base != out:
        for i in range(m):
            memcpy(out + i * n, base + index[i] * n, n * sizeof(floating))
    # For a few rows, a call to BLAS would cost more than the work.
    if k and (k if transpose else m) >= FEWEST_BLAS_ROWS:
        gemm(transpose, False, m, n, k, a, b, <floating>1, out)
    elif transpose:
        for i in range(k):
            scatter(b + i * n, out, &p.counting[0], m, n, as_doubles(p, a + i * m, m))
    elif k:
        for i in range(m):
            gather(out + i * n, b, &p.counting[0], k, n, as_doubles(p, a + i * k, k))


cdef inline void add_outer(
    Pass p, const floating* rows, const floating* errors, floating* out,
    Py_ssize_t m, Py_ssize_t k, Py_ssize_t n, bint fresh,
) noexcept nogil:
    """out += rowsᵀ @ errors, where a `fresh` out counts as 0."""
    product(p, True, k, m, n, rows, errors, <floating*>NULL if fresh else out, &p.counting[0], out)


cdef void activate(
    Pass p, Py_ssize_t layer, floating* a, const floating* w, double* utilities
) noexcept nogil:
    """Activate a layer in place; the last one also adds its products with the output weights.

    Requests for memory are spread over the first layer, since a burst of them would stall.
    """
    cdef Py_ssize_t size = p.offsets[p.block.n], width = p.widths[layer], n, row = 0, place = 0
    while row < size:
        n = min(<Py_ssize_t>PIECE, size - row)
        while layer == 0 and place < p.block.n and p.offsets[place] < row + n:
            look_ahead(p)
            place += 1
        if floating is double:
            dyad_activate_f64(p.activation, a + row * width, n * width)
        else:
            dyad_activate_f32(p.activation, a + row * width, n * width)
        if layer == p.depth - 1:
            dots(w + p.output_at, a + row * width, &p.counting[0], n, width, utilities + row)
        row += n


cdef inline void back(
    Pass p, floating* a, const floating* above, const double* factor, Py_ssize_t width,
    floating* sums, floating* to_above,
) noexcept nogil:
    if floating is double:
        dyad_back_f64(p.activation, a, above, factor, &p.runs[0], p.n_runs, width, sums, to_above)
    else:
        dyad_back_f32(p.activation, a, above, factor, &p.runs[0], p.n_runs, width, sums, to_above)


cdef void transpose_layers(Pass p, const floating* w, floating* out) noexcept nogil:
    """Copy the later layers' weights, transposed, to the same places in `out`."""
    cdef Py_ssize_t layer, i, j, band, below, width, at
    for layer in range(1, p.depth):
        below, width, at = p.widths[layer - 1], p.widths[layer], p.layer_at[layer]
        for band in range((below + 15) // 16 if has_tiles(w, width, below) else 0):
            for j in range(width):
                for i in range(16 * band, min(16 * band + 16, below)):
                    out[at + j * below + i] = w[at + i * width + j]
    p.transposed = True


cdef double propagate(
    Pass p, const floating* w, double* utilities, floating* target, double factor, bint fresh
) noexcept nogil:
    """Run the block in hand forward and, given a `target`, backward.

    Forward, it writes `utilities`. Backward, it returns the NLL and adds `factor` times the
    gradient, summed over the dyads (eq. 29), to `target`. Each weight is read before its
    gradient is added, so `target` may be the parameters themselves. A `fresh` target counts as
    0, but for the rows of labels.
    """
    cdef Py_ssize_t size = p.offsets[p.block.n], n_runs = p.n_runs
    if size == 0:
        return 0
    cdef Py_ssize_t r = p.r, d = p.d, c = p.c, h = p.widths[0], j, k, at, layer, below, width
    cdef const int64_t* entries = &p.entries[0]
    cdef const int32_t* items = &p.item_index[0]
    cdef const double* centre = start_of[double](p.centre)
    cdef const double* gain = start_of[double](p.gain)
    cdef const floating* y
    cdef floating* spare = <floating*>p.space
    cdef floating* sums = spare + p.capacity * p.widest
    cdef floating* x = sums + p.capacity * p.widest
    cdef floating* zy = x + p.capacity * r
    cdef floating* transposed = zy + p.capacity * (d + c)
    cdef floating* a = transposed + p.output_at // 16 * 16 + 16
    cdef Py_ssize_t x_at = p.first_at + h, zy_at = x_at + r * h, labels_at = zy_at + d * h
    cdef double* u = utilities if utilities else &p.values[0]
    cdef double* g = &p.values[0] + p.capacity

    for k in range(size if d else 0):
        standardise(<floating*>p.Z + entries[k] * d, centre + r, gain + r, d, zy + k * (d + c))
    for k in range(size if c else 0):
        y = <floating*>p.Y + items[entries[k]] * c
        if p.standard_items:
            copy_row(y, c, zy + k * (d + c) + d)
        else:
            standardise(y, centre + r + d, gain + r + d, c, zy + k * (d + c) + d)
    for j in range(n_runs):
        standardise(<floating*>p.X + p.rows[j] * r, centre, gain, r, x + j * r)
    product(p, False, n_runs, r, h, x, w + x_at, w + p.first_at, &p.zeros[0], spare)
    product(p, False, size, d + c, h, zy, w + zy_at, spare, &p.run_of[0], a)
    for k in range(size if p.labels else 0):
        add_row(a + k * h, w + labels_at + items[entries[k]] * h, h)
    memset(u, 0, size * sizeof(double))
    activate(p, 0, a, w, u)

    width = h
    for layer in range(1, p.depth):
        below, width, at = width, p.widths[layer], p.layer_at[layer]
        product(p, False, size, below, width, a, w + at, w + at + below * width, &p.zeros[0],
                a + size * below)
        a += size * below
        activate(p, layer, a, w, u)
    if not target:
        return 0

    cdef double loss = block_loss(&p.block, u, g, g + p.capacity)
    for k in range(size):
        # A certain outcome's error would reach the layers as subnormals, which are slow.
        g[k] = 0 if fabs(g[k]) < 1e-20 else factor * g[k]
    if fresh:
        memset(target + p.output_at, 0, width * sizeof(floating))
    back(p, a, w + p.output_at, g, width, sums, target + p.output_at)
    for layer in range(p.depth - 1, 0, -1):
        width, below, at = p.widths[layer], p.widths[layer - 1], p.layer_at[layer]
        if target != w and size >= FEWEST_TO_TRANSPOSE and has_tiles(w, width, below):
            if not p.transposed:
                transpose_layers(p, w, transposed)
            product(p, False, size, width, below, a, transposed + at, <floating*>NULL,
                    &p.zeros[0], spare)
        else:
            gemm(False, True, size, below, width, a, w + at, <floating>0, spare)
        add_outer(p, a - size * below, a, target + at, size, below, width, fresh)
        add_rows(target + at + below * width, sums, n_runs, width, fresh)
        a -= size * below
        back(p, a, spare, NULL, below, sums, spare)

    add_outer(p, zy, a, target + zy_at, size, d + c, h, fresh)
    for k in range(size if p.labels else 0):
        add_row(target + labels_at + items[entries[k]] * h, a + k * h, h)
    add_rows(target + p.first_at, sums, n_runs, h, fresh)
    add_outer(p, x, sums, target + x_at, n_runs, r, h, fresh)
    return loss


cdef inline void add_rows(
    floating* total, const floating* rows, Py_ssize_t m, Py_ssize_t n, bint fresh
) noexcept nogil:
    cdef Py_ssize_t i
    if fresh:
        memset(total, 0, n * sizeof(floating))
    for i in range(m):
        add_row(total, rows + i * n, n)


cdef double write_gradient(
    Pass p, Py_ssize_t start, Py_ssize_t end, const floating* w, floating* gradient,
    Py_ssize_t n, double factor,
) noexcept nogil:
    """Return the NLL of some rankings, and write `factor` times its gradient."""
    cdef Py_ssize_t dense = p.first_at + (1 + p.r + p.d + p.c) * p.widths[0]
    cdef double loss = 0
    cdef bint fresh = True
    memset(gradient + dense, 0, (n - dense) * sizeof(floating))
    while start < end:
        start = select_block(p, start, end)
        loss += propagate(p, w, NULL, gradient, factor, fresh)
        fresh = fresh and p.n_runs == 0
    if fresh:
        memset(gradient, 0, dense * sizeof(floating))
    return loss


def forward(Pass p, const floating[::1] w, double[::1] utilities):
    """Write one utility for each entry."""
    cdef Py_ssize_t start = 0
    cdef double* u = start_of[double](utilities)
    with nogil:
        while start < p.n:
            start = select_block(p, start, p.n)
            propagate(p, &w[0], u, <floating*>NULL, 0, False)
            u += p.offsets[p.block.n]


def backward(Pass p, const floating[::1] w, Py_ssize_t period):
    """Return the weighted NLL and its gradient, which goes to float64 every `period` rankings."""
    cdef Py_ssize_t j, start = 0, n = w.shape[0]
    cdef double loss = 0
    cdef floating[::1] part = np.empty(n, p.scratch.dtype)
    gradient, p.transposed = np.zeros(n), False
    cdef double[::1] total = gradient
    with nogil:
        while start < p.n:
            loss += write_gradient(p, start, min(start + period, p.n), &w[0], &part[0], n, 1)
            for j in range(n):
                total[j] += part[j]
            start += period
    return loss, gradient


def staged(Pass p, floating[::1] w, double rate, double decay, Py_ssize_t period):
    """Update the parameters after each ranking (Algorithm 2).

    Each step also divides them by 1 + rate · decay; these divisions are made together every
    `period` steps. Return the summed NLL, and the steps taken before one had no finite loss.
    """
    cdef Py_ssize_t j, i = 0
    cdef double nll, loss = 0
    cdef floating shrink
    with nogil:
        while i < p.n:
            select_block(p, i, i + 1)
            nll = propagate(p, &w[0], NULL, &w[0], -rate, False)
            if not isfinite(nll):
                break
            loss += nll
            i += 1
            if decay and (i % period == 0 or i == p.n):
                shrink = <floating>pow(1 + rate * decay, -<double>((i - 1) % period + 1))
                for j in range(w.shape[0]):
                    w[j] = flushed(w[j] * shrink)
    return loss, i


cdef inline floating flushed(floating x) noexcept nogil:
    """Round to 0 what decay would otherwise carry into the slow subnormal range."""
    return <floating>0 if -<floating>1e-17 < x < <floating>1e-17 else x


cdef void sum_in_pairs(
    floating* rows, Py_ssize_t n_rows, Py_ssize_t stride, Py_ssize_t n
) noexcept nogil:
    """Add rows into the first as a binary tree does; their number is a power of two."""
    if n_rows > 1:
        sum_in_pairs(rows, n_rows // 2, stride, n)
        sum_in_pairs(rows + n_rows // 2 * stride, n_rows // 2, stride, n)
        add_row(rows, rows + n_rows // 2 * stride, n)


cdef void write_shards(
    Pass p, Py_ssize_t start, Py_ssize_t size, Py_ssize_t low, Py_ssize_t high, Py_ssize_t n_shards,
    const floating* w, floating* rows, Py_ssize_t stride, Py_ssize_t n, double* losses,
) noexcept nogil:
    """Write to the first row what `sum_in_pairs` would make of some shards of a batch.

    It needs only one row for each level of the tree, and so few stay in cache.
    """
    cdef Py_ssize_t middle = (low + high) // 2
    if high - low == 1:
        losses[low] = write_gradient(
            p, start + low * size // n_shards, start + high * size // n_shards, w, rows, n,
            1.0 / size,
        )
        return
    write_shards(p, start, size, low, middle, n_shards, w, rows, stride, n, losses)
    write_shards(p, start, size, middle, high, n_shards, w, rows + stride, stride, n, losses)
    add_row(rows, rows + stride, n)


cdef void adam_update(
    floating* w, floating* mean, floating* square, const floating* gradient, Py_ssize_t n,
    double rate, floating decay, double step,
) noexcept nogil:
    """Take Adam's step (Kingma and Ba, 2015)."""
    cdef floating g, root
    cdef floating size = <floating>(rate * sqrt(1 - pow(0.999, step)) / (1 - pow(0.9, step)))
    cdef Py_ssize_t j
    for j in range(n):
        g = gradient[j] + decay * w[j]
        mean[j] = flushed(<floating>(mean[j] + <floating>0.1 * (g - mean[j])))
        square[j] += <floating>0.001 * (g * g + <floating>1e-30 - square[j])
    for j in range(n):
        root = sqrt(square[j]) if floating is double else sqrtf(square[j])
        w[j] = flushed(<floating>(w[j] - size * mean[j] / (root + <floating>1e-8)))


def adam(
    Pass p, floating[::1] w, floating[:, ::1] moments, floating[:, :, ::1] gradients,
    double[:, ::1] losses, int64_t[:, ::1] counters, Py_ssize_t batch_size, double rate,
    double decay, int64_t steps_before,
):
    """Take a share in one Adam step for each batch; any number of threads may call this at once.

    A batch is one job for the gradient of each group of shards, then one for each slice of the
    parameters. The shards are summed as a binary tree, whatever the size of a group. Threads draw
    jobs in order from counters[0] and count them off in counters[1], so the result does not depend
    on who does what, and no thread waits for one that has not started.
    `gradients` is (groups, levels of a group's tree, parameters), and `losses` (batches, shards).
    """
    cdef Py_ssize_t n_groups = gradients.shape[0], n_shards = losses.shape[1], n = w.shape[0]
    cdef Py_ssize_t stride = gradients.shape[2], each = n_shards // n_groups
    cdef Py_ssize_t share = (n // n_groups + 16) // 16 * 16  # whole cache lines
    cdef Py_ssize_t job, batch, group, start, low, high, last_batch = -1
    with nogil:
        while True:
            job = count(&counters[0, 0])
            batch, group = job // (2 * n_groups), job % n_groups
            if batch >= losses.shape[0]:
                break
            wait_for(&counters[1, 0], job - group)
            low, high = group * share, min((group + 1) * share, n)
            if job // n_groups % 2 == 0:
                p.transposed = p.transposed and batch == last_batch
                start, last_batch = batch * batch_size, batch
                write_shards(p, start, min(batch_size, p.n - start), group * each,
                             (group + 1) * each, n_shards, &w[0], &gradients[group, 0, 0], stride,
                             n, &losses[batch, 0])
            elif low < high:
                sum_in_pairs(&gradients[0, 0, low], n_groups, gradients.shape[1] * stride,
                             high - low)
                adam_update(&w[low], &moments[0, low], &moments[1, low], &gradients[0, 0, low],
                            high - low, rate, <floating>decay, steps_before + batch + 1)
            count(&counters[1, 0])

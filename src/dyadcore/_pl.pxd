# The Plackett-Luce recurrences: the only copy, inlined into every kernel that needs them.
#
# With worths v = exp(u) in ranked order and Sₘ = Σ_{l≥m} vₗ, a ranking's NLL is Σₘ log(Sₘ / vₘ)
# and its gradient is vₖ Σ_{m≤k} 1/Sₘ − 1 (Schäfer and Hüllermeier, 2018, eqs. 27 and 28).
# They run in float64 whatever the
# precision of the features: long lists need it, and it is a small share of the work.

from libc.math cimport fabs, log
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset

from dyadcore._simd cimport all_within, log_sum, start_of, vector_exp
from dyadcore.ties cimport DRAWN, EFRON, EXACT, HALF, Rule, Terms, add_terms, rule_of


cdef enum:
    # Utilities within ±NARROW need no shift: their worths, squared or inverted, stay in range.
    NARROW = 150
    # Doubles of scratch space that the functions here need for each entry.
    PL_SCRATCH = 4


cdef struct Block:
    # Consecutive rankings. `tied` and all per-entry arrays start at entry offsets[0].
    Py_ssize_t n
    const int64_t* offsets
    const uint8_t* tied     # entry ties with the one before it; NULL if none does
    const double* weights   # NULL if all are 1
    Rule rule


cdef struct Stages:
    # Each tie group is scaled by the largest worth from it onwards, so no sum underflows.
    const double* utility   # less that shift
    double* worth
    double* carry           # at a group's last entry: the next group's scale over its hazard
    double* inverse         # 1/S of the stage at which the entry is chosen


cdef struct LogSum:
    # Σ log x, kept as a product so that one log serves many terms.
    double product
    double total


cdef inline void log_add(LogSum* s, double x) noexcept nogil:
    s.product *= x
    if not 1e-150 < s.product < 1e150:
        s.total += log(s.product)
        s.product = 1


cdef inline double log_take(LogSum* s) noexcept nogil:
    cdef double total = s.total + log(s.product)
    s.product = 1
    s.total = 0
    return total


cdef inline Block make_block(
    const int64_t[::1] offsets, const uint8_t[::1] tied, const double[::1] weights, ties
) except *:
    cdef Block block = Block(offsets.shape[0] - 1, &offsets[0], NULL, NULL, rule_of(ties))
    if tied is not None:
        block.tied = start_of[uint8_t](tied)
    if weights is not None:
        block.weights = start_of[double](weights)
    return block


cdef inline Block sub_block(const Block* whole, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Block block = Block(stop - start, whole.offsets + start, NULL, NULL, whole.rule)
    if whole.tied:
        block.tied = whole.tied + entry_at(whole, start)
    if whole.weights:
        block.weights = whole.weights + start
    return block


cdef inline Py_ssize_t entry_at(const Block* block, Py_ssize_t i) noexcept nogil:
    """Return the first entry of ranking i; for i = n, the number of entries."""
    return block.offsets[i] - block.offsets[0]


cdef inline Py_ssize_t block_stop(
    const Block* whole, Py_ssize_t start, Py_ssize_t fewest, Py_ssize_t most, Py_ssize_t entries
) noexcept nogil:
    """Return the end of a run of `fewest` to `most` rankings with about `entries` entries."""
    cdef Py_ssize_t stop = min(start + fewest, whole.n), last = min(start + most, whole.n)
    while stop < last and whole.offsets[stop + 1] - whole.offsets[start] <= entries:
        stop += 1
    return stop


cdef inline Py_ssize_t longest_ranking(const Block* block) noexcept nogil:
    cdef Py_ssize_t i, longest = 0
    for i in range(block.n):
        longest = max(longest, block.offsets[i + 1] - block.offsets[i])
    return longest


cdef inline Py_ssize_t group_start(const Block* block, Py_ssize_t stop) noexcept nogil:
    """Return the first entry of the tie group that ends before `stop`."""
    cdef Py_ssize_t k = stop - 1
    while block.tied and block.tied[k]:
        k -= 1
    return k


cdef inline Py_ssize_t group_stop(
    const Block* block, Py_ssize_t start, Py_ssize_t limit
) noexcept nogil:
    cdef Py_ssize_t k = start + 1
    while block.tied and k < limit and block.tied[k]:
        k += 1
    return k


cdef inline double share(
    const Block* block, Py_ssize_t k, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """Return how much of the tie group [start, stop) is still on offer at stage k."""
    return <double>(stop - k) / (stop - start) if block.rule.kind == EFRON and k > start else 1.0


cdef inline void shift_groups(
    const Block* block, const double* u, double* shifted, double* drop
) noexcept nogil:
    cdef Py_ssize_t i, k, start, stop
    cdef double top, below = 0
    for i in range(block.n):
        stop = entry_at(block, i + 1)
        if stop > entry_at(block, i):
            below = u[stop - 1]
        while stop > entry_at(block, i):
            start = group_start(block, stop)
            top = below
            for k in range(start, stop):
                top = max(top, u[k])
            for k in range(start, stop):
                shifted[k] = u[k] - top
                drop[k] = below - top
            below = top
            stop = start


cdef inline Stages find_stages(const Block* block, const double* u, double* scratch) noexcept nogil:
    """Compute the worths and denominators of any rankings, at any spread of utilities."""
    cdef Py_ssize_t i, k, start, stop, size = entry_at(block, block.n)
    cdef Stages s = Stages(u, scratch, scratch + size, scratch + 2 * size)
    cdef double group, remaining
    if all_within(u, size, NARROW):
        for k in range(size):
            s.carry[k] = 1
    else:
        shift_groups(block, u, scratch + 3 * size, s.carry)
        vector_exp(s.carry, s.carry, size)
        s.utility = scratch + 3 * size
    vector_exp(s.utility, s.worth, size)

    for i in range(block.n):
        # Sum from the worst item up: subtracting from the total would cancel.
        stop = entry_at(block, i + 1)
        remaining = 0
        while stop > entry_at(block, i):
            start = group_start(block, stop)
            remaining *= s.carry[stop - 1]
            group = 0
            for k in range(start, stop):
                group += s.worth[k]
            if stop < entry_at(block, i + 1):  # the worst group adds no stage
                for k in range(start, stop):
                    s.inverse[k] = 1 / (remaining + share(block, k, start, stop) * group)
            remaining += group
            stop = start
    return s


cdef inline double any_loss(
    const Block* block, const double* u, const double* stage_weights, double* gradient,
    double* scratch,
) noexcept nogil:
    """`stage_weights` is NULL, or has a weight for each tie group at its first entry."""
    cdef Stages s = find_stages(block, u, scratch)
    cdef Py_ssize_t i, k, start, stop, end
    cdef double weight, earlier, hazard, chosen, loss = 0
    cdef LogSum logs = LogSum(1, 0)
    for i in range(block.n):
        weight = block.weights[i] if block.weights else 1.0
        start = entry_at(block, i)
        end = entry_at(block, i + 1)
        earlier = 0
        while start < end:
            stop = group_stop(block, start, end)
            hazard = earlier
            chosen = 0
            if stop < end:
                chosen = stage_weights[start] if stage_weights else 1.0
                for k in range(start, stop):
                    hazard += chosen * share(block, k, start, stop) * s.inverse[k]
                    earlier += chosen * s.inverse[k]
                    log_add(&logs, s.inverse[k])
                    logs.total += s.utility[k]
                if stage_weights:
                    loss -= weight * chosen * log_take(&logs)
            for k in range(start, stop):
                gradient[k] = weight * (s.worth[k] * hazard - chosen)
            earlier *= s.carry[stop - 1]
            start = stop
        if block.weights:
            loss -= weight * log_take(&logs)
    return loss - log_take(&logs)


cdef inline double strict_loss(
    const Block* block, const double* u, double* gradient, double* scratch
) noexcept nogil:
    """The fast path for narrow utilities without ties."""
    cdef Py_ssize_t i, k, start, last, size = entry_at(block, block.n)
    cdef double* worth = scratch
    cdef double* inverse = scratch + size
    cdef double* chance = scratch + 2 * size
    cdef double weight, remaining, earlier, loss = 0
    cdef LogSum logs = LogSum(1, 0)
    vector_exp(u, worth, size)
    for i in range(block.n):
        remaining = 0
        for k in range(entry_at(block, i + 1) - 1, entry_at(block, i) - 1, -1):
            remaining += worth[k]
            inverse[k] = remaining
    for k in range(size):
        inverse[k] = 1 / inverse[k]
        chance[k] = worth[k] * inverse[k]
    for i in range(block.n):
        start = entry_at(block, i)
        last = entry_at(block, i + 1) - 1
        if last < start:
            continue
        weight = block.weights[i] if block.weights else 1.0
        earlier = 0
        for k in range(start, last):
            earlier += inverse[k]
            gradient[k] = weight * (worth[k] * earlier - 1)
        gradient[last] = weight * worth[last] * earlier
        chance[last] = 1
        if block.weights:
            for k in range(start, last):
                log_add(&logs, chance[k])
            loss -= weight * log_take(&logs)
    return loss if block.weights else -log_sum(chance, size)


cdef inline bint pair_counts(const Block* block, Py_ssize_t i) noexcept nogil:
    return not block.tied or block.tied[2 * i + 1] <= (DRAWN if block.rule.kind == HALF else 0)


cdef inline double pair_loss(
    const Block* block, const double* u, double* gradient, double* odds
) noexcept nogil:
    """The path for pairs: one exp a pair, at any spread. A draw counts only as half a win."""
    cdef Py_ssize_t i
    cdef double weight, upset, half, loss = 0
    cdef LogSum logs = LogSum(1, 0)
    for i in range(block.n):
        odds[i] = -fabs(u[2 * i + 1] - u[2 * i])
    vector_exp(odds, odds, block.n)
    for i in range(block.n):
        weight = block.weights[i] if block.weights else 1.0
        upset, half = u[2 * i + 1] - u[2 * i], 0
        if not pair_counts(block, i):
            gradient[2 * i] = gradient[2 * i + 1] = 0
            continue
        if block.tied:
            half = 0.5 * block.tied[2 * i + 1]
        gradient[2 * i + 1] = weight * (max(odds[i], <double>(upset > 0)) / (1 + odds[i]) - half)
        gradient[2 * i] = -gradient[2 * i + 1]
        loss += weight * (0.5 * (upset + fabs(upset)) - half * upset)
        log_add(&logs, 1 + odds[i])
        if block.weights:
            loss += weight * log_take(&logs)
    return loss + log_take(&logs)


cdef inline void pair_hessian(
    const Block* block, const double* u, const double* direction, double* out, double* odds
) noexcept nogil:
    cdef Py_ssize_t i
    cdef double bend
    for i in range(block.n):
        odds[i] = -fabs(u[2 * i + 1] - u[2 * i])
    vector_exp(odds, odds, block.n)
    for i in range(block.n):
        bend = (block.weights[i] if block.weights else 1.0) * odds[i] / (1 + odds[i]) ** 2
        bend *= pair_counts(block, i)
        out[2 * i] = bend * (direction[2 * i] - direction[2 * i + 1]) if direction else bend
        out[2 * i + 1] = -out[2 * i] if direction else bend


cdef inline bint all_pairs(const Block* block) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(block.n, 0, -1):
        if entry_at(block, i) != 2 * i:
            return False
    return True


cdef inline bint is_stagewise(const Block* block) noexcept nogil:
    """Return whether the recurrences here serve a block; without ties, most rules are alike."""
    return block.rule.kind <= EFRON or (block.rule.kind <= EXACT and not block.tied)


cdef inline double by_ranking(
    const Block* block, const double* u, double* gradient, const double* direction,
    double* second,
) noexcept nogil:
    """Apply one of the other rules. `second` is NULL, or as `out` in `block_hessian`."""
    cdef Py_ssize_t i, k, first, size = entry_at(block, block.n)
    cdef Terms t = Terms(0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)
    cdef double* result = second if second else gradient
    cdef double weight, loss = 0
    memset(gradient, 0, size * sizeof(double))
    if second:
        memset(second, 0, size * sizeof(double))
    for i in range(block.n):
        first, weight = entry_at(block, i), block.weights[i] if block.weights else 1.0
        t.n, t.u, t.gradient = entry_at(block, i + 1) - first, u + first, gradient + first
        if block.tied:
            t.tied = block.tied + first
        if direction:
            t.direction, t.product = direction + first, second + first
        elif second:
            t.diagonal = second + first
        if weight:
            loss += weight * add_terms(&block.rule, &t)
        for k in range(first, first + t.n):
            result[k] = weight * (max(result[k], 0.0) if t.diagonal else result[k])
    return loss


cdef inline double block_loss(
    const Block* block, const double* u, double* gradient, double* scratch
) noexcept nogil:
    """Return the weighted NLL of a block, and write its gradient in the utilities."""
    if block.rule.kind <= EXACT and all_pairs(block):
        return pair_loss(block, u, gradient, scratch)
    if not is_stagewise(block):
        return by_ranking(block, u, gradient, NULL, NULL)
    if not block.tied and all_within(u, entry_at(block, block.n), NARROW):
        return strict_loss(block, u, gradient, scratch)
    return any_loss(block, u, NULL, gradient, scratch)


cdef inline void block_hessian(
    const Block* block, const double* u, const double* direction, double* out, double* scratch
) noexcept nogil:
    """Write the Hessian times `direction`, or the Hessian's diagonal if that is NULL.

    A stage with choice probabilities p adds diag(p) − p pᵀ. The first term gives `hazard`, as in
    the gradient. The second gives `cross`: it sums p · direction over the stages, or 1/S.
    """
    if block.rule.kind <= EXACT and all_pairs(block):
        pair_hessian(block, u, direction, out, scratch)
        return
    if not is_stagewise(block):
        by_ranking(block, u, scratch, direction, out)
        return
    cdef Stages s = find_stages(block, u, scratch)
    cdef Py_ssize_t i, k, start, stop, end
    cdef double weight, part, carry, earlier, hazard, earlier_cross, cross
    if direction:
        stage_means(block, &s, direction, out)
    for i in range(block.n):
        weight = block.weights[i] if block.weights else 1.0
        start = entry_at(block, i)
        end = entry_at(block, i + 1)
        earlier = earlier_cross = 0
        while start < end:
            stop = group_stop(block, start, end)
            hazard = earlier
            cross = earlier_cross
            if stop < end:
                for k in range(start, stop):
                    part = share(block, k, start, stop) * s.inverse[k]
                    hazard += part
                    earlier += s.inverse[k]
                    cross += part * (out[k] if direction else part)
                    earlier_cross += s.inverse[k] * (out[k] if direction else s.inverse[k])
            for k in range(start, stop):
                if direction:
                    out[k] = weight * s.worth[k] * (direction[k] * hazard - cross)
                else:
                    out[k] = weight * s.worth[k] * max(hazard - s.worth[k] * cross, 0.0)
            carry = s.carry[stop - 1]
            earlier *= carry
            earlier_cross *= carry if direction else carry * carry
            start = stop


cdef inline void stage_means(
    const Block* block, const Stages* s, const double* values, double* means
) noexcept nogil:
    """Write each stage's mean of `values` under its choice probabilities."""
    cdef Py_ssize_t i, k, start, stop
    cdef double group, remaining
    for i in range(block.n):
        stop = entry_at(block, i + 1)
        remaining = 0
        while stop > entry_at(block, i):
            start = group_start(block, stop)
            remaining *= s.carry[stop - 1]
            group = 0
            for k in range(start, stop):
                group += s.worth[k] * values[k]
            if stop < entry_at(block, i + 1):
                for k in range(start, stop):
                    means[k] = (remaining + share(block, k, start, stop) * group) * s.inverse[k]
            remaining += group
            stop = start

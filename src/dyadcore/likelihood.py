"""Kernels that see no features, over whole sets of rankings, on threads."""

import numpy as np

from dyadcore import concordance, structure
from dyadcore.kernels import local, pl
from dyadcore.lists import Floats, Ints, Lists, Span
from dyadcore.parallel import ordered_map, run_all

_ENTRIES_PER_TASK = 1 << 17
_LOCAL_ENTRIES_PER_TASK = 1 << 13
_LOCAL_TOL = 1e-6  # on an MM step, in utility


def loss(lists: Lists, utilities: Floats, efron: bool, n_threads: int) -> tuple[float, Floats]:
    """Return the weighted NLL and its gradient, given one utility for each entry."""
    gradient = np.empty_like(utilities)

    def part(span: Span) -> float:
        entries = lists.entry_span(span)
        return pl.loss(lists.chunk(span), utilities[entries], gradient[entries], efron)

    return sum(ordered_map(part, lists.spans(_ENTRIES_PER_TASK), n_threads)), gradient


def newton_terms(lists: Lists, utilities: Floats, efron: bool, n_threads: int) -> Floats:
    """Return the NLL's gradient and Hessian diagonal in the utilities, as two rows."""
    terms = np.empty((2, len(utilities)))

    def fill(span: Span) -> None:
        chunk, entries = lists.chunk(span), lists.entry_span(span)
        pl.loss(chunk, utilities[entries], terms[0, entries], efron)
        pl.hessian_diagonal(chunk, utilities[entries], terms[1, entries], efron)

    run_all(fill, lists.spans(_ENTRIES_PER_TASK), n_threads)
    return terms


def losses(chunk: Lists, utilities: Floats, efron: bool) -> Floats:
    """Return each ranking's NLL, without its weight."""
    result = np.empty(len(chunk))
    pl.losses(chunk, utilities, result, efron)
    return result


def kendall(lists: Lists, utilities: Floats, n_threads: int) -> Floats:
    """Return each ranking's tau, or NaN where it orders no pair."""
    tau = np.empty(len(lists))

    def fill(span: Span) -> None:
        key = np.negative(utilities[lists.entry_span(span)], dtype=np.float64)
        concordance.kendall(lists.chunk(span), key, tau[span[0] : span[1]])

    run_all(fill, lists.spans(), n_threads)
    return tau


def fit_neighbourhoods(
    lists: Lists,
    starts: Ints,
    neighbours: Ints,
    weights: Floats,
    prior: float,
    efron: bool,
    n_threads: int,
) -> Floats:
    """Return (n, K) utilities of a basic model for each of n neighbourhoods.

    Neighbourhood i holds the rankings ``neighbours[starts[i]:starts[i + 1]]`` of a chunk.
    """
    n = len(starts) - 1
    utilities = np.zeros((n, lists.n_items))
    starts, neighbours = starts.astype(np.int64), neighbours.astype(np.int64, copy=False)
    entries = len(neighbours) * lists.n_entries / len(lists)
    step = max(1, int(n * _LOCAL_ENTRIES_PER_TASK / max(entries, 1)))

    def fill(first: int) -> None:
        own, out = starts[first : first + step + 1], utilities[first : first + step]
        local.fit_neighbourhoods(lists, efron, own, neighbours, weights, prior, _LOCAL_TOL, out)

    run_all(fill, range(0, n, step), n_threads)
    # Labels in the same situation must tie, whatever order their sums ran in.
    return utilities.round(9)


def compared_groups(lists: Lists) -> Ints:
    """Return for each item the lowest item that a chain of informative rankings links it to."""
    if lists.open_tail:
        return np.zeros(lists.n_items, np.int32)
    parent = np.arange(lists.n_items, dtype=np.int32)
    for _, chunk in lists.chunks():
        structure.link_items(chunk, (chunk.evidence() > 0).view(np.uint8), parent)
    structure.flatten_forest(parent)
    return parent


def merged_groups(first: Ints, second: Ints) -> Ints:
    """Return the `compared_groups` of two sets of rankings together."""
    pairs = np.column_stack([first, second])[first != second].ravel()
    parent, links = first.copy(), Lists(np.arange(len(pairs) // 2 + 1) * 2, pairs, len(first))
    structure.link_items(links, np.ones(len(links), np.uint8), parent)
    structure.flatten_forest(parent)
    return parent

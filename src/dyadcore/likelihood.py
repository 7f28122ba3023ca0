"""The Plackett-Luce kernel and Kendall's tau over whole sets of rankings, on threads."""

import numpy as np

from dyadcore import concordance, structure
from dyadcore.kernels import pl
from dyadcore.lists import Floats, Ints, Lists, Span
from dyadcore.parallel import ordered_map, run_all

_ENTRIES_PER_TASK = 1 << 17


def loss(lists: Lists, utilities: Floats, efron: bool, n_threads: int) -> tuple[float, Floats]:
    """Return the weighted NLL and its gradient, given one utility for each entry."""
    gradient = np.empty_like(utilities)

    def part(span: Span) -> float:
        entries = lists.entry_span(span)
        return pl.loss(lists.chunk(span), utilities[entries], gradient[entries], efron)

    return sum(ordered_map(part, lists.spans(_ENTRIES_PER_TASK), n_threads)), gradient


def kendall(lists: Lists, utilities: Floats, n_threads: int) -> Floats:
    """Return each ranking's tau, or NaN where it orders no pair."""
    tau = np.empty(len(lists))

    def fill(span: Span) -> None:
        key = np.negative(utilities[lists.entry_span(span)], dtype=np.float64)
        concordance.kendall(lists.chunk(span), key, tau[span[0] : span[1]])

    run_all(fill, lists.spans(), n_threads)
    return tau


def compared_groups(lists: Lists) -> Ints:
    """Return for each item the lowest item that a chain of informative rankings links it to."""
    if lists.open_tail:
        return np.zeros(lists.n_items, np.int32)
    parent = np.arange(lists.n_items, dtype=np.int32)
    for _, chunk in lists.chunks():
        structure.link_items(chunk, (chunk.evidence() > 0).view(np.uint8), parent)
    structure.flatten_forest(parent)
    return parent

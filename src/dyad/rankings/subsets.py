"""Interactions with fewer positives or a smaller catalogue. Every user stays."""

from dataclasses import replace

import numpy as np
import pandas as pd

from dyad._utils.typing import Flags, Ints
from dyad.rankings.container import Rankings
from dyad.rankings.interactions import tied_lists


def keep_positives(data: Rankings, entries: Flags) -> Rankings:
    """Return the interactions with only some of their stored entries."""
    arrays = data._arrays
    offsets = np.searchsorted(np.flatnonzero(entries), arrays.offsets)
    kept = tied_lists(offsets, arrays.items[entries], arrays.n_items)
    return data._replace(
        arrays=replace(kept, weights=arrays.weights, context=arrays.context),
        times=None if data._times is None else data._times[entries],
    )


def keep_items(data: Rankings, items: Ints) -> Rankings:
    """Return the interactions with some items, in this order. Unnamed ones get indices as ids."""
    places = np.full(data.n_items, -1, np.int32)
    places[items] = np.arange(len(items))
    part = keep_positives(data, places[data._arrays.items] >= 0)
    names = pd.Index(items, name="item") if data.item_names is None else data.item_names[items]
    table = None if data._items is None else replace(data._items.take(items), index=names)
    arrays = replace(part._arrays, items=places[part._arrays.items], n_items=len(items))
    return part._replace(arrays=arrays, items=table, item_names=names, times=part._times)

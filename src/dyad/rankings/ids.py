"""Ids of rankings, contexts and items: reading them, numbering them, and matching them."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dyad._utils.messages import as_text, label, show, show_some, warn
from dyad._utils.typing import Ints
from dyadcore.arrays import in_range
from dyadcore.parallel import slices

MOST_ROWS = 2**31 - 1  # kernels index tables with 32 bits

# An index of one of these names says where a file's rows stand, and not who they are.
ROW_UNITS = ("line", "row")


def locator(offsets: Ints, names: pd.Index | None) -> Callable[[int], str]:
    """Return a function that names the ranking in which an entry lies."""
    return lambda entry: f"ranking {label(names, np.searchsorted(offsets, entry, 'right') - 1)}"


def explicit_names(index: Any) -> pd.Index | None:
    """Return an index, or None if it only counts from 0."""
    index = pd.Index(index, tupleize_cols=False)
    return None if index.dtype.kind in "iu" and index.equals(pd.RangeIndex(len(index))) else index


def match_ids(known: pd.Index, ids: pd.Index) -> Ints:
    """Return each id's position or −1. If only one side holds text, 7 matches "7"."""
    if pd.api.types.is_numeric_dtype(known) != pd.api.types.is_numeric_dtype(ids):
        texts = pd.Index(list(map(as_text, known)), dtype=object)
        if texts.is_unique:
            return texts.get_indexer(list(map(as_text, ids)))
    return known.get_indexer(ids)


def require_unique(index: pd.Index, what: str) -> None:
    """Refuse an index that holds an id twice."""
    if not index.is_unique:
        twice = index[index.duplicated()][0]
        raise ValueError(f"{what} holds id {show(twice)} twice; each id may appear once")


def find_rows(
    index: pd.Index, ids: Any, what: str, place: Callable[[int], str] | None = None
) -> Ints:
    """Return the position in `index` of each id."""
    require_unique(index, what)
    rows = match_ids(index, pd.Index(ids, tupleize_cols=False))
    missing = np.flatnonzero(rows < 0)
    if missing.size:
        raise ValueError(
            (f"{place(missing[0])}: " if place else "")
            + f"id {show(ids[missing[0]])} is not in {what}, whose ids are {show_some(index)}"
        )
    return rows


def match_rows(index: Any, names: Any, what: str) -> Ints | slice:
    """Return the rows of `index` in the order of `names`, where both hold the same ids.

    Otherwise rows go by position. Names, unlike row numbers, do not overlap by chance, so a
    partial overlap of them is an error. Numbers are names if both indexes are called the same.
    """
    if index is None or names is None or len(index) != len(names) or index.equals(names):
        return slice(None)
    found = names.isin(index)
    if found.any() and index.name == names.name and index.name not in (None, *ROW_UNITS):
        return find_rows(index, names, what)
    if explicit_names(index) is None or explicit_names(names) is None:
        if found.all():
            raise ValueError(
                f"the row numbers of {what} are a shuffle of the other side's, so the rows could "
                "match by number or by position; sort both by index, or pass arrays"
            )
        return slice(None)
    if found.all() or (found.any() and not pd.api.types.is_numeric_dtype(names)):
        return find_rows(index, names, what)
    if found.any() and index.is_monotonic_increasing != names.is_monotonic_increasing:
        warn(
            f"{what} has only some of the other side's ids, and in another order, so the rows go "
            "by position; sort both by index before you split them, or pass arrays",
            UserWarning,
        )
    return slice(None)


def read_ids(values: Any) -> NDArray[Any]:
    """Return ids as an array: numeric if they all are numbers, and of objects otherwise."""
    array = np.asarray(values) if hasattr(values, "__array__") else np.fromiter(values, object)
    if array.dtype == object:
        kind = pd.api.types.infer_dtype(array.ravel(), skipna=False)
        if kind in ("integer", "empty"):
            with suppress(OverflowError):
                return array.astype(np.int64)
        if kind in ("floating", "mixed-integer-float"):
            return array.astype(np.float64)
    return array


def distinct(ids: Any, what: str, place: Callable[[int], str]) -> tuple[Ints, pd.Index]:
    """Return a code for each id, and the distinct ids: sorted, where they can be."""
    values = getattr(ids, "array", ids)
    if isinstance(values, pd.Categorical) and len(values) and values.codes.min() >= 0:
        used = np.zeros(len(values.categories), bool)
        for rows in slices(len(values), 1 << 18):
            used[values.codes[rows].astype(np.intp)] = True
            if used.all():
                return values.codes, values.categories.rename(None)
    elif (
        isinstance(values, np.ndarray)
        and values.dtype.kind == "i"
        and np.all(values[1:] >= values[:-1])
    ):
        starts = np.flatnonzero(np.append(len(values) > 0, values[1:] != values[:-1]))
        codes = np.repeat(
            np.arange(len(starts), dtype=np.int32), np.diff(starts, append=len(values))
        )
        return codes, pd.Index(values[starts])
    elif (found := _by_table(ids)) is not None:
        return found
    try:
        codes, names = pd.factorize(ids, sort=True)
    except TypeError:
        codes, names = pd.factorize(ids)
    blank = np.flatnonzero(codes < 0)
    if blank.size:
        raise ValueError(f"{place(blank[0])}: the {what} is blank")
    return codes, pd.Index(np.asarray(names), tupleize_cols=False)


def _by_table(ids: Any) -> tuple[Ints, pd.Index] | None:
    """Return `distinct` without hashing, for integers that are small beside their number."""
    if getattr(ids, "dtype", None) not in (np.int32, np.int64) or np.ndim(ids) != 1:
        return None
    values = np.asarray(ids)
    if not len(values) or not in_range(values, min(len(values), MOST_ROWS)):
        return None
    used = np.zeros(values.max() + 1, bool)
    used[values] = True
    codes = (np.cumsum(used, dtype=np.int32) - 1)[values]
    return codes, pd.Index(np.flatnonzero(used).astype(values.dtype))


def check_indices(
    ids: NDArray[Any], n: int | None, what: str, place: Callable[[int], str]
) -> tuple[Ints, int]:
    """Return ids as indices below n, copied only if need be, and n or the least n that fits."""
    if ids.dtype.kind not in "iuf":
        raise ValueError(f"{what} indices must be whole numbers, not of type {ids.dtype}")
    limit = MOST_ROWS if n is None else n
    whole = ids.dtype.kind != "f" or np.array_equal(ids, np.floor(ids))
    if not (whole and in_range(ids.ravel(), limit)):
        k = int(np.argmin((ids >= 0) & (ids < limit) & (ids == np.floor(ids))))
        raise ValueError(
            f"{place(k)} lists {what} {show(ids[k])}; {what} indices are whole numbers "
            f"from 0 to {limit - 1}"
        )
    dtype = ids.dtype if ids.dtype in (np.int32, np.int64) else np.dtype(np.int32)
    if n is None:
        n = int(ids.max()) + 1 if ids.size else 0
    return np.require(ids, dtype, ["C", "A"]), n


def to_indices(
    ids: NDArray[Any], names: pd.Index | None, n: int | None, what: str, place: Callable[[int], str]
) -> tuple[Ints, int, pd.Index | None]:
    """Return ids as indices, with the count and the names of the things that they index.

    Numbers are positions, unless the known names are numbers too. Anything else is a name.
    """
    numeric = ids.dtype.kind in "iuf"
    if numeric and (names is None or not pd.api.types.is_numeric_dtype(names.infer_objects())):
        codes, n = check_indices(ids, n, what, place)
    elif names is not None:
        codes, n = find_rows(names, ids, f"the {what} table", place), len(names)
    else:
        codes, names = distinct(ids, what, place)
        if n not in (None, len(names)):
            raise ValueError(
                f"the rankings name {len(names)} {what}s, but there should be {n}; "
                f"pass {what}s= as a data frame whose index holds all the names"
            )
        n = len(names)
    return codes.astype(np.int32), n, names

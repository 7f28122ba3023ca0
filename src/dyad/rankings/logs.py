"""What a log of interactions says: which column is which, what counts as a positive, and when."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dyad._utils.dates import holds_dates, in_days
from dyad._utils.messages import Message, Option, advice, as_text, show, show_some, warn
from dyad._utils.typing import Flags, Floats
from dyad.rankings.checks import refuse_first

_USERS = "user", "customer", "visitor", "member", "reviewer", "listener", "reader", "session"
_ITEMS = (
    *("item", "movie", "film", "product", "article", "book", "track", "song", "artist", "video"),
    *("game", "anime", "recipe", "business"),
)
# Each role's names in groups, of which the first that a header has decides.
_NAMES: dict[str, list[tuple[str, ...]]] = {
    "user": [("uid", "user", "userid"), *((noun, f"{noun}id") for noun in _USERS[1:])],
    "item": [
        ("iid", "item", "itemid"),
        ("asin", "isbn", "sku", *(f"{noun}id" for noun in _ITEMS)),
        _ITEMS,
    ],
    "rating": [
        ("rating", "ratings", "stars", "bookrating"),
        ("click", "clicks", "clicked", "isclick", "liked", "count", "plays", "playcount", "score"),
    ],
    "time": [(name,) for name in ("timestamp", "datetime", "eventtime", "ts", "date", "time")],
}
_MEANINGS = {"user": "the users' ids", "item": "the items' ids", "rating": "the ratings"}


class LogColumns(NamedTuple):
    """The columns of a log, under the names of the options that choose them."""

    user: Any = None
    item: Any = None
    rating: Any = None
    time: Any = None

    def completed(self, columns: Sequence[Any], source: str) -> "LogColumns":
        """Fill in the columns whose names leave no doubt; a user and an item are needed."""
        chosen = self._asdict()
        for role in self._fields:
            if chosen[role] is not None:
                continue
            free = [column for column in columns if column not in chosen.values()]
            found = columns_called(free, role)
            if role != "time" and (len(found) > 1 or (not found and role != "rating")):
                raise ValueError(
                    Message(
                        f"{source}: pass ",
                        Option(role),
                        f", the column of {_MEANINGS[role]}; the candidates are "
                        f"{show_some(found or free, 12)}",
                    )
                )
            chosen[role] = next(iter(found), None)
        return LogColumns(**chosen)

    def as_layout(self, threshold: float | None) -> str:
        """Return the options with which `read` would take such a log, as JSON."""
        options = {role: as_text(c) for role, c in self._asdict().items() if c is not None}
        return json.dumps(options | ({} if threshold is None else {"threshold": threshold}))


def columns_called(columns: Sequence[Any], role: str) -> list[Any]:
    """Return the columns whose names suggest a role. A type, as in user_id:token, is ignored."""
    keys = [re.sub(r":\w+$|[\W_]", "", str(column)).lower() for column in columns]
    for names in _NAMES[role]:
        if found := [column for column, key in zip(columns, keys, strict=True) if key in names]:
            return found
    return []


def names_a_log(columns: Sequence[Any]) -> bool:
    """Return whether a header has a column of users and one of items."""
    return bool(columns_called(columns, "user") and columns_called(columns, "item"))


def warn_about_other_columns(source: str, unused: Sequence[Any]) -> None:
    """Warn of columns, in a log that was taken for one by its header, that may hold ratings."""
    if len(unused):
        warn(
            advice(
                f"{source}: every row counts as a positive, whatever {show_some(unused)} may say; ",
                "name a column of ratings in {rating=}, or confirm it by passing {user=}",
            ),
            UserWarning,
        )


def positives(ratings: Any, threshold: float | None, what: str) -> Flags:
    """Return which ratings reach the threshold or, without one, are above 0. NaN does neither."""
    kept = ratings > 0 if threshold is None else ratings >= threshold
    if ratings.dtype == bool or not len(ratings):
        return kept
    low, high = np.fmin.reduce(ratings), np.fmax.reduce(ratings)
    span = f"{what} holds values from {low:g} to {high:g}"
    if threshold is not None and not kept.any():
        raise ValueError(Message(f"{span}, so none reaches ", Option("threshold", threshold)))
    if threshold is None and (low < 0 or np.any(kept & (ratings < high))):
        warn(
            advice(
                f"{span}, and all those above 0 count alike, as positives; ",
                "pass {threshold=}, the least value that should count",
            ),
            UserWarning,
        )
    return kept


def positive_rows(ratings: Any, threshold: float | None, what: str) -> Flags | None:
    """Return `positives` for a log's column, or None if it has no `ratings`."""
    if ratings is None:
        if threshold is not None:
            raise ValueError(advice(f"{what}: ", "{threshold=} needs {rating=}, the column to cut"))
        return None
    if n_blank := np.count_nonzero(ratings != ratings):
        warn(f"{what} is blank in {n_blank:,} rows, which count as no positives", UserWarning)
    return positives(ratings, threshold, what)


def read_times(cells: pd.Series, place: Callable[[int], str], *, is_named: bool) -> Floats | None:
    """Return numbers as they are, and dates in days. Text must be a number or in ISO 8601.

    A column that holds something else is refused if the user has named it, and else left out.
    """
    if holds_dates(cells):
        times = in_days(cells)
    elif cells.dtype.kind in "iuf":
        times = cells.to_numpy(np.float64, na_value=np.nan)
    else:
        codes, found = pd.factorize(cells)
        texts = pd.Series(np.asarray(found, object)).astype(str).str.strip()
        values = pd.to_numeric(texts, errors="coerce").to_numpy(np.float64, na_value=np.nan)
        if np.isnan(values[:1]).all():
            values = in_days(pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce"))
        times = np.append(values, np.nan)[codes]

    def describe(row: int) -> str:
        cell = "a blank" if pd.isna(cells.iloc[row]) else show(cells.iloc[row])
        return f"{place(row)}: {cell} is no time; write numbers, or dates as in 2024-01-31 18:00"

    faults = ~np.isfinite(times)
    if faults.any() and not is_named:
        warn(f"{describe(int(np.argmax(faults)))}. The times are left out", UserWarning)
        return None
    refuse_first(faults, describe)
    return times

"""`dyad.convert`: a table that is too large to read at once, turned into shards."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dyad._utils.messages import Message, Option, as_text, refusal, show
from dyad._utils.progress import Progress
from dyad._utils.typing import PathLike
from dyad.io.formats.detection import detect
from dyad.io.reader import describe
from dyad.io.table.entries import NoRankingsError
from dyad.io.table.guess import settle_layout
from dyad.io.table.layouts import read_layout
from dyad.io.table.options import PIECE_ROWS, Options
from dyad.io.table.pieces import pieces_of
from dyad.io.table.sheet import Sheet
from dyad.io.table.sources import as_path
from dyad.io.table.workbook import WORKBOOKS
from dyad.persistence.atomic import new_folder
from dyad.rankings import Rankings, files
from dyad.rankings.encoding import Encodings, merged
from dyad.rankings.ids import match_ids
from dyad.rankings.tables import Table
from dyadcore.process import keeping_filters


@keeping_filters
def convert(
    path: Any,
    folder: PathLike,
    contexts: Any = None,
    items: Any = None,
    *,
    shard_rows: int = PIECE_ROWS,
    verbose: bool = False,
    **options: Any,
) -> list[Path]:
    """Turn a table that is too large to read at once into a new folder of shards.

    With a row for each dyad, a ranking's rows must stand together, and in a log a user's. The
    shards share their items and their encoding of categories.

    Parameters
    ----------
    path : path
        A CSV, JSON Lines or Parquet table.
    folder : path
        The folder to create, for `dyad.distributed.fit` or a `fit` that takes shards.
    contexts, items : path or data frame, optional
        As in `dyad.read`. These tables are held in memory whole.
    shard_rows : int
        About so many rows make a shard, and are in memory at a time.
    verbose : bool
        Whether to say on stderr how the start of the table was read.
    **options
        The other arguments of `dyad.read`.

    Returns
    -------
    list of Path
        The shards, in the order of the table.

    Examples
    --------
    >>> import pandas as pd
    >>> import dyad
    >>> votes = pd.DataFrame({"won": list("abab"), "lost": list("bcca")})
    >>> votes.to_csv("votes.csv", index=False)
    >>> paths = dyad.convert("votes.csv", "shards", winner="won", loser="lost", shard_rows=2)
    >>> sum(len(dyad.Rankings.load(path)) for path in paths)
    4
    """
    given = Options.of_user(contexts=contexts, items=items, **options)
    return convert_source(path, folder, given, shard_rows, verbose=verbose)


def convert_source(
    source: Any, folder: PathLike, options: Options, shard_rows: int, *, verbose: bool
) -> list[Path]:
    """Write each piece as it is read, and then again with the items and encodings of all."""
    path = as_path(source, "path")
    if not isinstance(shard_rows, Integral) or shard_rows < 1:
        raise ValueError(f"shard_rows must be a whole number of 1 or more, not {shard_rows!r}")
    if (options.format or detect(path)) != "table" or path.suffix.lower() in WORKBOOKS:
        raise ValueError(
            f"{path} is no CSV, JSON Lines or Parquet table; use read, and then save_shards"
        )
    if options.item_features and options.items is None:
        raise ValueError(
            Message("shards share one item table, so pass the item features as ", Option("items"))
        )

    with new_folder(folder) as scratch:
        drafts, names, shortest = [], pd.Index([]), np.inf
        encodings: dict[str, list[Any]] = {"contexts": [], "dyads": []}
        decisions: dict[str, Any] = {}
        varying = closed = text_ids = False
        with Progress(f"reading {path.name}", "auto", unit="shards") as progress:
            for sheet, settled in _pieces(path, options, shard_rows):
                try:
                    reading = read_layout(replace(sheet, decisions=decisions), settled)
                except NoRankingsError:
                    continue
                data = reading.rankings
                if settled.user is not None:  # a table of users would bring all to every shard
                    data = data[data._arrays.lengths > 0]
                if verbose and not drafts:
                    print(describe(f"the start of {path}", reading), file=sys.stderr)
                drafts.append(scratch / f"draft-{len(drafts)}")
                files.save(data._with_used_contexts()._replace(items=None), drafts[-1])
                for side, parts in encodings.items():
                    if (encoding := data._encodings[side]) is not None:
                        parts.append((encoding, encoding.count_known(data._tables()[side])))
                if data.item_names is not None:
                    names = _union(names, data.item_names)
                shortest = min(shortest, data._arrays.lengths.min())
                varying |= data._arrays.varying
                closed |= reading.is_closed
                ids = data._context_names
                text_ids |= ids is not None and not pd.api.types.is_numeric_dtype(ids)
                progress.step()
        if not drafts:
            raise ValueError(f"{path} ranks no item")
        settled = reading.options or settled
        listed = reading.gaps_unclear
        if listed and settled.unranked is None and shortest < len(names) and data._items is None:
            raise refusal(
                f"{path}: some rankings lack some of the {len(names)} items; ",
                "pass {unranked='below'} if those lost, or {unranked='unobserved'} if they were "
                "not shown",
            )
        common = Encodings(
            merged(encodings["contexts"], path),
            data._encodings.items,
            merged(encodings["dyads"], path),
        )
        # As in a whole table, absent items lie below only if no row of any piece is blank.
        tails = settled.unranked == "below" and not closed and not varying and common.dyads is None
        tails |= settled.user is not None
        shared = _Shared(common, names, data._items, tails, varying, text_ids)
        written = files.write_shards(map(shared.finish, drafts), scratch)
    return [Path(folder, name) for name in written]


def _union(names: pd.Index, more: pd.Index) -> pd.Index:
    if not len(names) or names.equals(more):
        return more
    if pd.api.types.is_numeric_dtype(names) != pd.api.types.is_numeric_dtype(more):
        names, more = names.map(as_text), more.map(as_text)
    return names.union(more)


@dataclass(frozen=True, eq=False)
class _Shared:
    """What all shards must agree on, which is known only after the last piece."""

    encodings: Encodings
    item_names: pd.Index
    items: Table | None
    open_tail: bool
    varying: bool
    text_ids: bool  # some piece has text among its contexts' ids, so 7 must be "7" in all

    def finish(self, draft: Path) -> Rankings:
        """Return a draft's rankings in these terms, and delete it."""
        data: Rankings = files.load(draft, mapped=False)._recoded(self.encodings)
        draft.unlink()
        if self.text_ids and data._context_names is not None:
            data = data._replace(context_names=data._context_names.map(as_text))
        if self.varying:
            data = data._with_arrays(context=data._arrays.entry_contexts(), varying=True)
        if data.item_names is None:
            return data
        names = self.item_names
        items = match_ids(names, data.item_names).astype(np.int32)[data._arrays.items]
        arrays = replace(data._arrays, items=items, n_items=len(names), open_tail=self.open_tail)
        return data._replace(arrays=arrays, items=self.items, item_names=names, times=data._times)


def _pieces(path: Path, options: Options, n_rows: int) -> Iterator[tuple[Sheet, Options]]:
    """Yield sheets that hold whole rankings, with options that are settled."""
    source = pieces_of(path, options, n_rows)
    sheet, seen = next(source, None), np.empty(0, np.uint64)
    if sheet is None:
        raise ValueError(f"{path} has no rows")
    options = settle_layout(sheet, options)
    while sheet is not None:
        following = next(source, None)
        if (options.is_long or options.user is not None) and following is not None:
            ids = _rankings_of(sheet, options)[0].codes
            # The last ranking may go on in the next piece, so it moves there.
            cut = len(ids) - int(np.argmax(np.append(ids[::-1] != ids[-1], True)))
            following = sheet.part(slice(cut, None)).joined(following)
            sheet = sheet.part(slice(cut))
        if len(sheet) and (options.ranking or options.user) is not None:
            seen = _refuse_scattered(sheet, *_rankings_of(sheet, options), seen)
        if len(sheet):
            yield sheet, options
        sheet = following


def _rankings_of(sheet: Sheet, options: Options) -> tuple[pd.Categorical, str]:
    """Return each row's ranking, and the name of its column."""
    copy, several = replace(sheet), isinstance(options.ranking, tuple)
    column = (
        copy.combined(options.ranking) if several else copy.find(options.user or options.ranking)
    )
    return copy.ids(column), column


def _refuse_scattered(sheet: Sheet, ids: pd.Categorical, column: str, seen: Any) -> Any:
    """Refuse an id that an earlier piece had, and return the sorted hashes of all so far."""
    hashes = pd.util.hash_array(np.asarray(ids.categories), categorize=False)
    if len(seen):
        again = seen[np.minimum(np.searchsorted(seen, hashes), len(seen) - 1)] == hashes
        if again.any():
            row = np.argmax(again[ids.codes])
            raise ValueError(
                f"{sheet.place(row, column)}: ranking {show(ids[row])} has rows further up too; "
                "sort the table so that each ranking's rows stand together"
            )
    return np.sort(np.concatenate([seen, np.sort(hashes)]), kind="stable")

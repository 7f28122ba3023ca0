"""From entries to rankings, by way of the builder."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from dyad._utils.messages import advice, refusal, warn
from dyad._utils.typing import Ints
from dyad.io.table import features
from dyad.io.table.doubts import warn_about_alike, warn_about_totals
from dyad.io.table.entries import Entries, NoRankingsError, Reading
from dyad.io.table.entry_checks import check_blanks, check_values, warn_of_skipped
from dyad.io.table.joins import dyad_features, ids_in, ranking_weights, side_features, with_wanted
from dyad.io.table.options import Options
from dyad.io.table.repeats import Repeats
from dyad.rankings import Rankings
from dyad.rankings.algebra import with_tails
from dyad.rankings.checks import is_below
from dyad.rankings.encoding import Encoding, Encodings
from dyad.rankings.ids import distinct
from dyad.rankings.long import IdColumn, LongTable
from dyad.rankings.tables import Table
from dyadcore.parallel import slices


def assemble(entries: Entries, options: Options) -> Reading:
    """Join the tables, and sort each ranking."""
    sheet = entries.sheet
    warn_of_skipped(entries)
    if not len(entries.values):
        raise NoRankingsError(f"{sheet.name} ranks no item")
    has_names, has_contexts = entries.ranking is not None, entries.context is not None
    entries = _with_ids(entries, options)
    if not entries.are_scores:
        check_values(entries)
    sheet.used.update(sheet.matches(options.weight) if options.weight else ())
    if options.contexts is not None and entries.context is None and not has_names:
        raise refusal(
            f"{sheet.name}: ", "pass {ranking=} or {context=}, the column of the contexts' ids"
        )
    context_sheet = features.open_side(options.contexts, "contexts", options)
    item_sheet = features.open_side(options.items, "items", options)
    options, by_dyad = with_wanted(entries, [context_sheet, item_sheet], options)
    _, contexts, context_encoding = side_features(
        entries, entries.owner, "context", context_sheet, options
    )
    items, item_encoding = None, None
    if entries.item is not None:
        item, items, item_encoding = side_features(
            entries, entries.item, "item", item_sheet, options
        )
        entries = replace(entries, item=item, keeps_items=entries.keeps_items or bool(item_sheet))
    elif options.items is not None or options.item_features:
        raise refusal(
            f"{sheet.name}: ", "item features need {item=}, the column that names the item"
        )
    sheets = [table for table in (sheet, context_sheet, item_sheet) if table is not None]
    for name in map(str, options.categorical):
        if "{" not in name and not any(table.matches(name) for table in sheets):
            sheet.select([name])
    weights = ranking_weights(entries, options)
    entries, dyads = _without_repeats(entries, dyad_features(entries, options, by_dyad), options)
    notes = [entries.layout, *sheet.notes, *entries.notes, *check_blanks(entries, options)]
    if entries.value_columns and not entries.are_scores and (entries.values == 0).any():
        notes.append(
            advice("ranks start at 0, which is best; ", "pass {blank=0} if it means unranked")
        )

    table, context = _long_table(entries, contexts, items, options), entries.context
    impute = options.missing == "impute"
    dyad_encoding = Encoding.of(dyads, impute=impute) if len(dyads.columns) else None

    def encode_dyads(order: Ints | slice) -> Table:
        assert dyad_encoding is not None
        best_first = dyads.take(np.arange(len(dyads))[table.kept][order])
        return dyad_encoding.encode(best_first, sheet.name, keep_dense=True)

    encode = None if dyad_encoding is None else encode_dyads
    builder = table.build(encode, sheet.name, partial(entries.describe_repeat, options))
    if builder.arrays.varying and not has_contexts and not options.varying_context:
        raise refusal(
            f"{sheet.name}: some rankings in {options.ranking!r} span several contexts in "
            f"{options.context!r}. ",
            "If their ids start again for each context, name both columns in {ranking=}; if they "
            "do compare contexts, pass {varying_context=True}",
        )
    if entries.has_tails or options.chosen is not None:
        builder.arrays = with_tails(builder.arrays)
    builder.attach(weights=weights)
    builder.encodings = Encodings(context_encoding, item_encoding, dyad_encoding)
    builder.names = table.ranking.names.rename(options.ranking) if has_names else None
    if not has_names and builder.contexts is not None and context is None:
        builder.contexts = replace(builder.contexts, index=None)
    if builder.item_names is not None:
        warn_about_totals(sheet, builder.item_names, "item")
    if builder.names is not None and options.is_long:
        warn_about_totals(sheet, builder.names, "ranking")
        warn_about_alike(builder.names, f"{sheet.name}: rankings")
    if builder.arrays.open_tail and not entries.gaps_unclear:
        notes.append("items that a ranking lacks lost to all of its own")
    notes += sheet.notes_on_unused()
    is_closed, look_up = (
        entries.is_closed or bool(np.isnan(entries.values.max())),
        partial(ids_in, entries, options),
    )
    return Reading(Rankings._of(builder), notes, options, is_closed, entries.gaps_unclear, look_up)


def _long_table(
    entries: Entries, contexts: Table | None, items: Table | None, options: Options
) -> LongTable:
    """Return the entries with their tables."""
    ranking, context = entries.rankings, entries.context
    by_ranking, by_context = IdColumn(ranking.codes, ranking.categories.rename("ranking")), None
    if context is not None:
        by_context = _used_ids(context, options.context or options.ranking or "context", contexts)
    elif contexts is not None:
        by_ranking = _used_ids(ranking, "ranking", contexts)
    # Without a blank, "below" would bring back the items that were not on offer.
    below = is_below(options.unranked) and not (
        entries.is_closed and not np.isnan(entries.values).any()
    )
    return LongTable(
        by_ranking,
        None if entries.item is None else _item_ids(entries, items, options.item),
        by_context,
        entries.values,
        entries.are_scores,
        options.lower_is_better,
        below,
        entries.are_pairs and not np.any(ranking.codes[2::2] < ranking.codes[:-2:2]),
    )


def _with_ids(entries: Entries, options: Options) -> Entries:
    """Give each entry its ranking and its context, and keep no id that no entry has."""
    sheet, rows, ranking, context = entries.sheet, entries.rows, entries.ranking, entries.context
    if ranking is None:
        n_parts = max(1, len(entries.part_names))
        codes = rows if entries.parts is None else rows.astype(np.int64) * n_parts + entries.parts
        ranking = pd.Categorical.from_codes(
            codes, pd.RangeIndex(len(sheet) * n_parts), validate=False
        )
    if context is None and options.context is not None:
        context = sheet.ids(sheet.find(options.context))[rows]
    item, is_whole = entries.item, entries.are_pairs and len(ranking) == 2 * len(ranking.categories)
    return replace(
        entries,
        ranking=ranking if is_whole else _in_use(ranking),
        context=None if context is None else _in_use(context),
        item=item if item is None or entries.keeps_items else _in_use(item),
    )


def _in_use(ids: pd.Categorical) -> pd.Categorical:
    used = np.zeros(len(ids.categories), bool)
    # A few ids all show within the first entries.
    for part in slices(len(ids), max(1 << 16, 2 * len(used))):
        used[ids.codes[part]] = True
        if used.all():
            return ids
    codes = (np.cumsum(used, dtype=ids.codes.dtype) - 1).take(ids.codes)
    return pd.Categorical.from_codes(codes, ids.categories[used], validate=False)


def _without_repeats(
    entries: Entries, dyads: pd.DataFrame, options: Options
) -> tuple[Entries, pd.DataFrame]:
    """Keep one entry for an item that is in a ranking several times, if the options say which."""
    if options.repeats is None:
        return entries, dyads
    if entries.item is None:
        raise refusal(f"{entries.sheet.name}: ", "{repeats=} needs {item=}, to tell what repeats")
    ids = [some for some in (entries.ranking, entries.item, entries.context) if some is not None]
    repeats = Repeats.of(ids, entries.values, are_ranks=not entries.are_scores)
    n_more = len(entries.values) - len(repeats.kept)
    kept = entries.take(repeats.kept)
    if options.repeats == "first":
        note, dyads = (
            f"{n_more:,} repeats of an item left out",
            dyads.take(repeats.kept) if dyads.size else dyads,
        )
    else:
        note = f"{n_more:,} repeats of an item averaged"
        dyads = repeats.mean_features(dyads, entries.values, entries.sheet)
        kept = replace(kept, values=repeats.mean(entries.values))
        lost = np.isnan(entries.values) & ~np.isnan(kept.values)[repeats.dyads]
        if lost.any() and options.unranked != "unobserved":
            warn(
                advice(
                    f"{entries.place(np.argmax(lost))}: {lost.sum():,} blanks are left out of "
                    "their means; give a failed run a bad score, or ",
                    "pass {unranked='unobserved'}",
                ),
                UserWarning,
            )
    return replace(kept, notes=[*entries.notes, note]), dyads


def _used_ids(ids: pd.Categorical, name: str | None, table: Table | None = None) -> IdColumn:
    """Return the ids that some entry has, with their rows of a table."""
    codes, names = distinct(ids, "id", str)
    names = names.rename(name)
    return IdColumn(codes, names, None if table is None else table.join(names, "the table"))


def _item_ids(entries: Entries, table: Table | None, name: str | None) -> IdColumn:
    """Return all items of the table or of the header, or else those that some entry has."""
    ids = entries.item
    assert ids is not None
    if table is not None:
        return IdColumn(ids.codes, table.labels.rename(name), table)
    if entries.keeps_items:
        return IdColumn(ids.codes, ids.categories.rename(name))
    return _used_ids(ids, name)

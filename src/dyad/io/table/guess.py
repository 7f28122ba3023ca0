"""Filling in the options that a table's header leaves no doubt about."""

import re
from dataclasses import replace
from typing import Any

from dyad._utils.messages import Message, Option, refusal, show_some
from dyad.io.table.features import open_side
from dyad.io.table.options import LAYOUT, Options
from dyad.io.table.sheet import Sheet, folded

_NAMES = {
    "rank": ("rank", "position"),
    "score": ("score",),
    "ordering": ("ordering",),
    "winner": ("winner",),
    "loser": ("loser",),
    "item": ("item", "item id"),
    "ranking": ("ranking", "ranking id", "query", "qid", "context", "context id"),
}
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth")


def settle_layout(sheet: Sheet, options: Options) -> Options:
    """Return options that name a layout and its columns, or say which to pass."""
    contexts = open_side(options.contexts, "contexts", options)
    items = open_side(options.items, "items", options)
    options = replace(options, contexts=contexts, items=items)
    sheets = [table for table in (sheet, contexts, items) if table is not None]
    for name in options.categorical:
        if not any(table.matches(name) or "{}" in str(name) for table in sheets):
            sheet.select([name])
    for table in sheets:
        patterns = (str(name).replace("{}", "*") for name in options.categorical)
        table.categorical.update(column for name in patterns for column in table.matches(name))

    def called(role: str, side: Sheet | None = None) -> str | None:
        names = (*([] if side is None else side.columns[:1]), *_NAMES[role])
        return next((found[0] for name in names if (found := sheet.matches(name))), None)

    if not options.given() & set(LAYOUT):
        found: dict[str, Any] = {role: called(role) for role in _NAMES if role in LAYOUT}
        found |= {"choices": _choice_columns(sheet), "ranks": _label_columns(sheet)}
        found = {role: value for role, value in found.items() if value}
        if len(found) != 1:
            raise refusal(
                f"{sheet.name} has the columns {show_some(sheet.columns, 12)}, which leave open "
                "what was ranked, and whether by ranks or by scores. ",
                "Pass {rank=} or {score=} for a row for each dyad; {ranks=} or {scores=} for a "
                "column for each item; or {choices=}, {ordering=}, or {winner=} and {loser=}",
            )
        if "ranks" in found and not options.context_features and contexts is None:
            found["context_features"] = [c for c in sheet.columns if re.fullmatch(r"[xXaA]\d+", c)]
        options = replace(options, **found)

    if options.winner is not None and options.loser is None:
        options = replace(options, loser=called("loser") or "loser")
    if isinstance(options.ranking, tuple) and contexts is not None:
        options = replace(options, context=options.context or called("ranking", contexts))
    if options.rank is None and options.score is None:
        if options.ranking is None and options.context is None and contexts is not None:
            options = replace(options, context=called("ranking", contexts))
        return options

    ranking = options.ranking or called("ranking", contexts)
    item = options.item or called("item", items)
    taken = [name for name in (ranking, item, *options.named_columns()) if name is not None]
    rest = [column for column in sheet.columns if folded(column) not in map(folded, taken)]
    if len(rest) == 1 and (ranking is None) != (item is None) and not options.dyad_features:
        ranking, item = ranking or rest[0], item or rest[0]
    if ranking is None or (item is None and not options.dyad_features):
        raise ValueError(
            Message(
                f"{sheet.name}: pass ",
                Option("ranking"),
                " and ",
                Option("item"),
                ", the columns that say who ranks and what is ranked; the candidates are "
                f"{show_some(rest, 12)}",
            )
        )
    return replace(options, ranking=ranking, item=item)


def _choice_columns(sheet: Sheet) -> list[str]:
    """Return the columns first, second, ...; or choice 1, choice 2, ...; or 1st, 2nd, ..."""
    columns: list[str] = []
    for k in range(1, len(sheet.columns) + 1):
        word = _ORDINALS[k - 1] if k <= len(_ORDINALS) else f"{k}th"
        pattern = rf"({word}|{k}(st|nd|rd|th))( choice)?|choice ?{k}"
        found = [c for c in sheet.columns if re.fullmatch(pattern, folded(c))]
        if len(found) != 1:
            break
        columns += found
    return columns if len(columns) > 1 else []


def _label_columns(sheet: Sheet) -> list[str]:
    """Return L1, L2, ... if each row holds a permutation of ranks in them, as KEBI's sets do."""
    columns = [column for column in sheet.columns if re.fullmatch(r"[Ll]\d+", column)]
    if len(columns) < 2 or any(sheet.frame[column].dtype.kind not in "if" for column in columns):
        return []
    ranks = sheet.frame[columns]
    return columns if (ranks.rank(axis=1, method="first") == ranks).all(axis=None) else []

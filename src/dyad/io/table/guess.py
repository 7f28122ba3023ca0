"""Filling in the options that a table's header leaves no doubt about."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

from dyad._utils.messages import Message, Option, advice, refusal, show_some, warn
from dyad.io.table.features import open_side
from dyad.io.table.options import LAYOUT, NO_COLUMNS, Options
from dyad.io.table.sheet import UNNAMED, Sheet, folded
from dyad.rankings.logs import (
    LogColumns,
    columns_called,
    names_a_log,
    read_times,
    warn_about_other_columns,
)

_NAMES = {
    "rank": ("rank", "position"),
    "score": ("score",),
    "ordering": ("ordering",),
    "winner": ("winner",),
    "loser": ("loser",),
    "item": ("item", "item id"),
    "ranking": ("ranking", "ranking id", "query", "qid", "context", "context id"),
}
ORDINALS = (
    *("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth"),
    *("tenth", "eleventh", "twelfth", "thirteenth", "fourteenth", "fifteenth"),
)
_SIDES = ("a", "b"), ("1", "2"), ("left", "right"), ("home", "away"), ("white", "black")
_PLAYERS = ("model", "team", "player", "item", "system", "")
_POINTS = ("score", "goals", "points")


def settle_layout(sheet: Sheet, options: Options) -> Options:
    """Return options that name a layout and its columns, or say which to pass."""
    contexts = open_side(options.contexts, "contexts", options)
    items = open_side(options.items, "items", options)
    options = replace(options, contexts=contexts, items=items)
    sheets = [table for table in (sheet, contexts, items) if table is not None]
    for table in sheets:
        patterns = (re.sub(r"\{(task)?\}", "*", str(name)) for name in options.categorical)
        table.categorical.update(column for name in patterns for column in table.matches(name))

    def called(role: str, side: Sheet | None = None) -> str | None:
        names = (*([] if side is None else side.columns[:1]), *_NAMES[role])
        return next((found[0] for name in names if (found := sheet.matches(name))), None)

    given = options.given()
    if "user" in given or (given & {"rating", "threshold", "time"} and not given & set(LAYOUT)):
        return _with_log(sheet, options, contexts, items)
    options = with_match(sheet, options)
    if not options.given() & set(LAYOUT):
        found: dict[str, Any] = {role: called(role) for role in _NAMES if role in LAYOUT}
        found |= {"choices": _choice_columns(sheet), "ranks": _label_columns(sheet)}
        found = {role: value for role, value in found.items() if value}
        if not found and sheet.matches("chosen"):
            found = {"chosen": "chosen"}
        if not found and names_a_log(sheet.columns) and not given & {"ranking", "context"}:
            return _with_log(sheet, options, contexts, items)
        if len(found) != 1:
            raise refusal(
                f"{sheet.name} has the columns {show_some(sheet.columns, 12)}, which leave open "
                "what was ranked, and whether by ranks or by scores. ",
                "Pass {rank=} or {score=} or {chosen=} for a row for each dyad; {ranks=} or "
                "{scores=} for a column for each item; {sides=} with {outcome=} or {counts=}, or "
                "{winner=} and {loser=}, for matches; {user=} and {item=} for a log of clicks or "
                "ratings, by number if it has no header; or {choices=}, {ordering=} or {best=}",
            )
        if "chosen" not in found and (chosen := sheet.matches("chosen")):
            ((role, value),) = found.items()
            facts = f"{sheet.name}: the order is read from {value!r}, and not from {chosen[0]!r}; "
            remedy = f"pass {{chosen=}} if that holds the answers, or {{{role}=}} to confirm it"
            warn(advice(facts, remedy), UserWarning)
        is_open = not options.context_features and options.context_features is not NO_COLUMNS
        if "ranks" in found and is_open and contexts is None:
            found["context_features"] = [c for c in sheet.columns if re.fullmatch(r"[xXaA]\d+", c)]
        options = replace(options, **found)

    if options.best is not None and not options.shown:
        raise refusal(f"{sheet.name}: ", "{best=} needs {shown=}, the columns of the items shown")
    if options.winner is not None and options.loser is None:
        options = replace(options, loser=called("loser") or "loser")
    if isinstance(options.ranking, tuple) and contexts is not None:
        options = replace(options, context=options.context or called("ranking", contexts))
    if not options.is_long:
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


def _with_log(
    sheet: Sheet, options: Options, contexts: Sheet | None, items: Sheet | None
) -> Options:
    """Fill in the columns of a log. An id may be called as in its table of features."""
    named = {role: getattr(options, role) for role in LogColumns._fields}
    named = {role: sheet.find(str(name)) for role, name in named.items() if name is not None}
    for role, side in ("user", contexts), ("item", items):
        is_open = role not in named and not columns_called(sheet.columns, role)
        if is_open and side is not None and (shared := sheet.matches(side.columns[0])):
            named[role] = shared[0]
    patterns = *options.context_features, *options.item_features, *(options.wanted or ())
    features = {column for pattern in patterns for column in sheet.matches(pattern)}
    free = [column for column in sheet.columns if column not in features]
    if not (named.get("user") or columns_called(free, "user")) and any(map(str.isdecimal, free)):
        raise refusal(
            f"{sheet.name} seems to have no header: it starts with {show_some(sheet.columns)}; ",
            "give a log's columns by number, as in {user=1} {item=2} {rating=3}",
        )
    found = LogColumns(**named).completed(free, sheet.name)
    if found.rating is None and options.user is None and options.threshold is None:
        unused = [c for c in free if c not in found and not c.startswith(UNNAMED)]
        warn_about_other_columns(sheet.name, unused)
    if found.time is not None and options.time is None:
        place = partial(sheet.place, column=found.time)
        if read_times(sheet.frame[found.time], place, is_named=False) is None:
            found = found._replace(time=None)
    return replace(options, **found._asdict())


def with_match(sheet: Sheet, options: Options) -> Options:
    """Fill in the sides of a match and its result, if the options or the header point to one."""
    given = options.given()
    results = given & {"outcome", "side_scores", "counts"}
    if given & {*LAYOUT, "loser", "item"} - {"sides"}:
        return options
    sides, marks = (options.sides, _SIDES) if options.sides else _pair_of(sheet, _PLAYERS, _SIDES)
    outcome = next(
        (c for name in ("winner", "outcome", "result") for c in sheet.matches(name)), None
    )
    words = [set(re.findall(r"[^\W\d]+|\d+", folded(side))) for side in sides]
    # Scores belong to the sides only if they carry the same marks.
    marks = [
        m
        for pair in marks
        for m in (pair, pair[::-1])
        if len(words) == 2 and m[0] in words[0] and m[1] in words[1]
    ]
    scores = _pair_of(sheet, _POINTS, marks)[0]
    if not options.sides and not results:
        has_other = any(
            sheet.matches(name) for role in ("rank", "score", "ordering") for name in _NAMES[role]
        )
        has_other |= bool(_choice_columns(sheet) or _label_columns(sheet))
        if sheet.matches("loser") or (has_other and not sheet.matches("winner")):
            return options
        if not sides or not (outcome or scores or options.on_offer):
            return options
    if not sides:
        raise refusal(f"{sheet.name}: ", "pass {sides=}, the columns of the two items that met")
    if results or options.on_offer:
        return replace(options, sides=sides)
    if not outcome and not scores:
        raise refusal(f"{sheet.name}: ", "{sides=} needs {outcome=}, {side_scores=} or {counts=}")
    if (
        scores
        and outcome
        and (folded(outcome) == "result" or sheet.frame[outcome].dtype.kind in "if")
    ):
        outcome = None  # it may be the margin
    return replace(options, sides=sides, outcome=outcome, side_scores=() if outcome else scores)


def _pair_of(sheet: Sheet, nouns: Any, marks: Any) -> tuple[tuple[str, ...], Any]:
    """Return the one pair of columns such as model_a and model_b, if any, and its marks."""
    squashed = {folded(column).replace(" ", ""): column for column in sheet.columns}
    for noun in nouns:
        found = {
            (tuple(squashed[name] for name in names), pair)
            for pair in marks
            for names in ([noun + mark for mark in pair], [mark + noun for mark in pair])
            if squashed.keys() >= set(names)
        }
        if len(found) == 1:
            columns, pair = found.pop()
            return columns, [pair]
    return (), []


def _choice_columns(sheet: Sheet) -> list[str]:
    """Return the columns first, second, ...; or choice 1, choice 2, ...; or 1st, 2nd, ..."""
    columns: list[str] = []
    for k in range(1, len(sheet.columns) + 1):
        word = ORDINALS[k - 1] if k <= len(ORDINALS) else f"{k}th"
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

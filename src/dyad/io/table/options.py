"""The options of `dyad.read`: their names, what each one takes, and their checks."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any, NamedTuple, get_args

from dyad._utils.messages import Message, Option, as_text, refusal
from dyad._utils.thresholds import read_threshold

FORMATS = ("table", "kebi", "xarff", "preflib", "aslib", "mulan", "svmlight", "dyralib", "rankings")
PIECE_ROWS = 2_000_000
LAYOUT = (
    *("rank", "score", "chosen", "ranks", "scores", "choices", "ordering"),
    *("winner", "sides", "best", "marks", "user"),
)
# These say where one file is and how it is written, rather than what its columns mean.
OF_ONE_FILE = ("contexts", "items", "labels", "format", "sheet", "sep", "decimal", "encoding")


class _NoColumns(tuple[()]):
    """A user's empty list of features, where the default would take all of a table's."""


NO_COLUMNS = _NoColumns()


class Help(NamedTuple):
    """What an option means and takes: a placeholder such as FILE, choices, or None for a switch."""

    text: str
    takes: str | tuple[str, ...] | None = "COLUMN"


@dataclass(frozen=True, kw_only=True)
class Options:
    """See `dyad.read`. The command line makes a flag of each field, in this order.

    An option whose default is () takes several values, and ends up as a tuple. `ranking` does
    so only if it names several columns. The last three are not the user's. `wanted` has the names
    in a formula, which become features of whichever kind they fit if the main table has them.
    With `on_offer`, only the dyads are read, and no answer. `known_items` are a model's.
    """

    rank: Annotated[Any, Help("a row for each dyad, with ranks; 1 is best")] = None
    score: Annotated[Any, Help("a row for each dyad, with scores")] = None
    chosen: Annotated[Any, Help("a row for each dyad, with 1 or yes for the chosen one")] = None
    ranks: Annotated[
        Any, Help("a column of ranks for each item; in 'rank_{}', {} is the item")
    ] = ()
    scores: Annotated[Any, Help("a column of scores for each item")] = ()
    choices: Annotated[Any, Help("the first choice, the second, and so on")] = ()
    ordering: Annotated[Any, Help("strings such as A>B=C")] = None
    winner: Annotated[Any, Help("votes: the item that won")] = None
    loser: Annotated[Any, Help("votes: the item that lost")] = None
    sides: Annotated[Any, Help("matches: the two items that met")] = ()
    outcome: Annotated[Any, Help("matches: the side or item that won, or a tie")] = None
    side_scores: Annotated[Any, Help("matches: the scores of the two sides")] = ()
    counts: Annotated[Any, Help("matches: the wins of each side, and then the ties")] = ()
    best: Annotated[Any, Help("the best of the items shown; {task} stands for each task")] = None
    worst: Annotated[Any, Help("the worst of the items shown")] = None
    marks: Annotated[Any, Help("a column for each item that marks it as best or worst")] = None
    shown: Annotated[Any, Help("the items shown: a column for each, or one that lists them")] = ()
    available: Annotated[Any, Help("whether an item was on offer; or as in '{}_AV'")] = None
    codes: Annotated[Any, Help("what the answers' codes mean, as in 1=bus 2=car", "CODE=NAME")] = ()
    user: Annotated[Any, Help("a log of clicks or ratings: the user; without a header, 1")] = None
    rating: Annotated[Any, Help("a log: the rating or count")] = None
    threshold: Annotated[Any, Help("a log: the least rating of a positive", "NUMBER")] = None
    time: Annotated[Any, Help("a log: the time, as a number or in ISO 8601")] = None
    ranking: Annotated[
        Any, Help("the ranking's id: the person, problem or query; or several columns")
    ] = ()
    item: Annotated[Any, Help("the item's id")] = None
    context: Annotated[Any, Help("the context's id, if it has several rankings")] = None
    varying_context: Annotated[bool, Help("a ranking may compare several contexts", None)] = False
    weight: Annotated[Any, Help("each ranking's weight")] = None
    lower_is_better: Annotated[bool, Help("for scores such as time or error", None)] = False
    unranked: Annotated[
        Any,
        Help(
            "whether an unranked item lost to the ranked ones (top-k) or was not shown",
            ("below", "unobserved"),
        ),
    ] = None
    blank: Annotated[Any, Help("codes for an unranked item, such as 0 or 99", "CODE")] = ()
    repeats: Annotated[
        Any, Help("what to keep of an item that is in a ranking twice", ("first", "mean"))
    ] = None
    contexts: Annotated[
        Any, Help("a table of context features, with ids in its first column", "FILE")
    ] = None
    items: Annotated[
        Any, Help("a table of item features, with ids in its first column", "FILE")
    ] = None
    context_features: Annotated[Any, Help("columns that describe the context")] = ()
    item_features: Annotated[Any, Help("columns that describe the item")] = ()
    dyad_features: Annotated[Any, Help("columns that describe the pair")] = ()
    categorical: Annotated[Any, Help("features that are categories, though they hold numbers")] = ()
    missing: Annotated[Any, Help("what to do about a missing feature", ("refuse", "impute"))] = None
    format: Annotated[Any, Help("the file's format", "NAME")] = None
    labels: Annotated[Any, Help("MULAN's XML file", "FILE")] = None
    sheet: Annotated[Any, Help("a workbook's sheet", "NAME")] = None
    sep: Annotated[Any, Help("the separator", "CHAR")] = None
    decimal: Annotated[Any, Help("the decimal mark, . or ,", "MARK")] = None
    encoding: Annotated[Any, Help("the text encoding", "NAME")] = None
    wanted: Any = None
    on_offer: bool = False
    known_items: Any = None

    @classmethod
    def of_user(cls, **given: Any) -> "Options":
        """Return the options of a call, in which an empty list of features means none."""
        if unknown := given.keys() - HELP.keys():
            raise TypeError(f"there is no option {min(unknown)!r}")
        for name in "context_features", "item_features":
            if given.get(name) is not None and not _as_tuple(given[name]):
                given[name] = NO_COLUMNS
        return cls(**given)

    def __post_init__(self) -> None:
        """Refuse what no file could satisfy."""
        for name in PLURAL:
            normalise: Any = {"ranking": _one_or_tuple, "codes": _as_pairs}.get(name, _as_tuple)
            object.__setattr__(self, name, normalise(getattr(self, name)))
        for name in _SINGLE_COLUMNS:
            if isinstance(value := getattr(self, name), list | tuple):
                several = "; for many tasks a row, write {task} in it"
                raise ValueError(Message(Option(name), f" takes one name, not {value!r}{several}"))
        fixed = {name: HELP[name].takes for name in ("unranked", "missing", "repeats")}
        for name, choices in (*fixed.items(), ("decimal", (".", ","))):
            assert choices is not None
            value = getattr(self, name)
            if value not in (None, *choices):
                raise ValueError(f"{name} must be {choices[0]!r} or {choices[1]!r}, not {value!r}")
        if self.sep is not None and (len(self.sep.encode()) != 1 or self.sep in '"\n\r'):
            raise ValueError(f"sep must be one plain character, not {self.sep!r}")
        object.__setattr__(self, "threshold", read_threshold(self.threshold))
        given = self.given()
        layouts = [Option(name) for name in LAYOUT if name in given]
        if len(layouts) > 1:
            problem = " are two layouts; pass one of them"
            raise ValueError(Message(layouts[0], " and ", layouts[1], problem))

    @property
    def is_long(self) -> bool:
        """Whether the layout has a row for each dyad."""
        return any(name is not None for name in (self.rank, self.score, self.chosen))

    def remembered(self) -> str:
        """Return what the columns mean, as JSON."""
        given = self.given()
        names = (name for name in HELP if name in given and name not in OF_ONE_FILE)
        return json.dumps({name: getattr(self, name) for name in names}, default=as_text)

    def of_file(self) -> "Options":
        """Return only the options that say how text is written."""
        return Options(sep=self.sep, decimal=self.decimal, encoding=self.encoding)

    def given(self) -> set[str]:
        """Return the names of the options that are set."""
        values = {name: getattr(self, name) for name in HELP}
        return {
            name
            for name, value in values.items()
            if value is not None and value is not False and not (type(value) is tuple and not value)
        }

    def only(self, what: str, *names: str) -> None:
        """Refuse options that would be ignored."""
        extra = self.given() - {"format", "encoding", "sep", "decimal", "missing", *names}
        if extra:
            raise ValueError(Message(Option(min(extra)), f" does not apply to {what}"))

    def named_columns(self) -> list[str]:
        """Return the columns that the main table must have."""
        names = [getattr(self, name) for name in _SINGLE_COLUMNS]
        names += self.ranking if isinstance(self.ranking, tuple) else [self.ranking]
        names += [*self.ranks, *self.scores, *self.choices, *self.sides, *self.side_scores]
        names += [*self.counts, *self.shown]
        return [str(name) for name in names if name is not None and not {"*", "{"} & set(str(name))]


HELP: dict[str, Help] = {
    field.name: get_args(field.type)[1] for field in fields(Options) if get_args(field.type)
}
COLUMNS = [name for name in HELP if HELP[name].takes == "COLUMN"]
PLURAL = [field.name for field in fields(Options) if field.default == ()]
_SINGLE_COLUMNS = [name for name in COLUMNS if name not in PLURAL]


def stored_layout(layout: Any) -> dict[str, Any]:
    """Return what `Options.remembered` wrote, from a file that may be damaged."""
    try:
        found = {} if layout is None else json.loads(layout)
    except (RecursionError, TypeError, ValueError):
        found = None
    if not isinstance(found, dict):
        raise ValueError("the layout that this file remembers is damaged")
    return found


def _as_tuple(value: Any) -> tuple[Any, ...]:
    if value is None:
        return ()
    if isinstance(value, _NoColumns):
        return value
    return (value,) if isinstance(value, str | int | float) else tuple(value)


def _as_pairs(value: Any) -> tuple[tuple[str, str], ...]:
    """Return codes with their meanings, from a mapping, from pairs, or from texts like 1=bus."""
    given = value.items() if isinstance(value, Mapping) else _as_tuple(value)
    pairs = [pair.split("=", 1) if isinstance(pair, str) else pair for pair in given]
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise refusal(f"{value!r} has no meaning for each code; ", "write {codes=} as in 1=bus")
    return tuple((as_text(code).strip(), as_text(meaning).strip()) for code, meaning in pairs)


def _one_or_tuple(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return value
    return tuple(value) if len(value) > 1 else next(iter(value), None)

"""The options of `dyad.read`: their names, what each one takes, and their checks."""

from dataclasses import dataclass, fields
from typing import Annotated, Any, NamedTuple, get_args

from dyad._utils.messages import Message, Option
from dyad.rankings.checks import is_below

LAYOUT = ("rank", "score", "ranks", "scores", "choices", "ordering", "winner")


class Help(NamedTuple):
    """What an option means and takes: a placeholder such as FILE, choices, or None for a switch."""

    text: str
    takes: str | tuple[str, ...] | None = "COLUMN"


@dataclass(frozen=True, kw_only=True)
class Options:
    """See `dyad.read`. The command line makes a flag of each field, in this order.

    An option whose default is () takes several values, and ends up as a tuple. `ranking` does
    so only if it names several columns. `wanted` is no option of the user's: it has the names in a
    formula, which become features of whichever kind they fit if the main table has them.
    """

    rank: Annotated[Any, Help("a row for each dyad, with ranks; 1 is best")] = None
    score: Annotated[Any, Help("a row for each dyad, with scores")] = None
    ranks: Annotated[
        Any, Help("a column of ranks for each item; in 'rank_{}', {} is the item")
    ] = ()
    scores: Annotated[Any, Help("a column of scores for each item")] = ()
    choices: Annotated[Any, Help("the first choice, the second, and so on")] = ()
    ordering: Annotated[Any, Help("strings such as A>B=C")] = None
    winner: Annotated[Any, Help("votes: the item that won")] = None
    loser: Annotated[Any, Help("votes: the item that lost")] = None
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

    def __post_init__(self) -> None:
        """Refuse what no file could satisfy."""
        for name in PLURAL:
            normalise = _one_or_tuple if name == "ranking" else _as_tuple
            object.__setattr__(self, name, normalise(getattr(self, name)))
        is_below(self.unranked)
        for name, choices in ("missing", ("refuse", "impute")), ("decimal", (".", ",")):
            value = getattr(self, name)
            if value not in (None, *choices):
                raise ValueError(f"{name} must be {choices[0]!r} or {choices[1]!r}, not {value!r}")
        if self.sep is not None and (len(self.sep.encode()) != 1 or self.sep in '"\n\r'):
            raise ValueError(f"sep must be one plain character, not {self.sep!r}")
        layouts = [Option(name) for name in LAYOUT if name in self.given()]
        if len(layouts) > 1:
            problem = " are two layouts; pass one of them"
            raise ValueError(Message(layouts[0], " and ", layouts[1], problem))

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
        names += [*self.ranks, *self.scores, *self.choices]
        return [str(name) for name in names if name is not None and not {"*", "{"} & set(str(name))]


HELP: dict[str, Help] = {
    field.name: get_args(field.type)[1] for field in fields(Options) if field.name != "wanted"
}
PLURAL = [field.name for field in fields(Options) if field.default == ()]
_SINGLE_COLUMNS = [name for name in HELP if HELP[name].takes == "COLUMN" and name not in PLURAL]


def _as_tuple(value: Any) -> tuple[Any, ...]:
    if value is None:
        return ()
    return (value,) if isinstance(value, str | int | float) else tuple(value)


def _one_or_tuple(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return value
    return tuple(value) if len(value) > 1 else next(iter(value), None)

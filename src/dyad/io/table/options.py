"""The options of `dyad.read`, checked once."""

from dataclasses import dataclass, fields
from typing import Any

from dyad.rankings.data import is_below

LAYOUT = ("rank", "score", "ranks", "scores", "choices", "ordering", "winner")
_SINGLE = ("item", "context", "rank", "score", "ordering", "winner", "loser", "weight")
_PLURAL = ("ranks", "scores", "choices", "context_features", "item_features", "dyad_features")


@dataclass(frozen=True, kw_only=True)
class Options:
    """See `dyad.read`. Options that take several values end up as tuples."""

    contexts: Any = None
    items: Any = None
    format: str | None = None
    ranking: Any = None
    item: str | None = None
    context: str | None = None
    rank: str | None = None
    score: str | None = None
    ranks: Any = ()
    scores: Any = ()
    choices: Any = ()
    ordering: str | None = None
    winner: str | None = None
    loser: str | None = None
    varying_context: bool = False
    weight: str | None = None
    lower_is_better: bool = False
    unranked: str | None = None
    blank: Any = ()
    context_features: Any = ()
    item_features: Any = ()
    dyad_features: Any = ()
    categorical: Any = ()
    missing: str | None = None
    labels: Any = None
    sheet: str | None = None
    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        """Refuse what no file could satisfy."""
        for name in (*_PLURAL, "categorical", "blank"):
            value = getattr(self, name)
            alone = isinstance(value, str | int | float)
            object.__setattr__(
                self, name, (value,) if alone else () if value is None else (*value,)
            )
        if isinstance(self.ranking, list | tuple):
            several = tuple(self.ranking) if len(self.ranking) > 1 else None
            object.__setattr__(self, "ranking", several or next(iter(self.ranking), None))
        is_below(self.unranked)
        for name, choices in ("missing", ("refuse", "impute")), ("decimal", (".", ",")):
            if (value := getattr(self, name)) not in (None, *choices):
                raise ValueError(f"{name} must be {choices[0]!r} or {choices[1]!r}, not {value!r}")
        if self.sep is not None and (len(self.sep.encode()) != 1 or self.sep in '"\n\r'):
            raise ValueError(f"sep must be one plain character, not {self.sep!r}")
        if len(given := [name for name in LAYOUT if name in self.given()]) > 1:
            raise ValueError(f"{given[0]}= and {given[1]}= are two layouts; pass one of them")

    def of_file(self) -> "Options":
        """Return only the options that say how text is written."""
        return Options(sep=self.sep, decimal=self.decimal, encoding=self.encoding)

    def given(self) -> set[str]:
        """Return the names of the options that are set."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {
            name
            for name, value in values.items()
            if value is not None and value is not False and not (type(value) is tuple and not value)
        }

    def only(self, what: str, *names: str) -> None:
        """Refuse options that would be ignored."""
        if extra := self.given() - {"format", "encoding", "sep", "decimal", "missing", *names}:
            raise ValueError(f"{min(extra)}= does not apply to {what}")

    def named_columns(self) -> list[str]:
        """Return the columns that the main table must have."""
        names = [getattr(self, name) for name in _SINGLE]
        names += self.ranking if isinstance(self.ranking, tuple) else [self.ranking]
        names += [*self.ranks, *self.scores, *self.choices]
        return [str(name) for name in names if name is not None and not {"*", "{"} & set(str(name))]

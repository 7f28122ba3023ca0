"""Training data in parts: in memory, in mapped files, or on a cluster.

A solver only ever asks for sums over the parts, so it runs the same way on all three.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

from dyad._utils.memory import is_mapped
from dyad.rankings.batch import Batch

_PIECE_ENTRIES, _PIECE_CELLS = 1 << 21, 1 << 25


def add(first: Any, second: Any) -> Any:
    """Add two results, place by place if they are lists or tuples."""
    if isinstance(first, list | tuple):
        return [a + b for a, b in zip(first, second, strict=True)]
    return first + second


class Parts(ABC):
    """Pieces of data. Functions are sent to them, and only the results come back."""

    @abstractmethod
    def map(self, function: Callable[..., Any], *args: Any) -> Parts:
        """Return the parts ``function(part, *args)``."""

    @abstractmethod
    def total(
        self, function: Callable[..., Any], *args: Any, combine: Callable[[Any, Any], Any] = add
    ) -> Any:
        """Return the results of ``function(part, *args)``, combined in the parts' order."""


class LocalParts(Parts):
    """Parts in this process. Lazy ones are made anew for each use, so that none takes memory."""

    def __init__(self, makers: Sequence[Callable[[], Any]], *, lazy: bool) -> None:
        self._makers = makers if lazy else [partial(_same, make()) for make in makers]
        self._lazy = lazy

    @classmethod
    def of(cls, *shards: Batch) -> LocalParts:
        """Return shards as they are or, if they lie in files, in pieces of bounded size."""
        makers: list[Callable[[], Batch]] = []
        lazy = False
        for shard in shards:
            arrays, values = shard.arrays, getattr(shard.contexts, "indices", shard.contexts)
            if any(map(is_mapped, (arrays.items, arrays.features, values))):
                cells = values.size * (arrays.context is None) + getattr(arrays.features, "size", 0)
                entries = min(_PIECE_ENTRIES, arrays.n_entries * _PIECE_CELLS // max(cells, 1))
                makers += [partial(shard.between, *span) for span in arrays.spans(entries)]
                lazy = True
            else:
                makers.append(partial(_same, shard))
        return cls(makers, lazy=lazy)

    @property
    def is_whole(self) -> bool:
        """Whether this is one part, in memory."""
        return len(self) == 1 and not self._lazy

    def held(self) -> LocalParts:
        """Return the parts, made once and for all."""
        return LocalParts(self._makers, lazy=False)

    def __len__(self) -> int:
        return len(self._makers)

    def __getitem__(self, number: int) -> Any:
        return self._makers[number]()

    def __iter__(self) -> Iterator[Any]:
        return (make() for make in self._makers)

    def map(self, function: Callable[..., Any], *args: Any) -> LocalParts:
        """Return the parts ``function(part, *args)``."""
        makers = [partial(_applied, function, make, args) for make in self._makers]
        return LocalParts(makers, lazy=self._lazy)

    def total(
        self, function: Callable[..., Any], *args: Any, combine: Callable[[Any, Any], Any] = add
    ) -> Any:
        """Return the results of ``function(part, *args)``, combined in the parts' order."""
        return reduce(combine, (function(part, *args) for part in self))


def _same(value: Any) -> Any:
    return value


def _applied(function: Callable[..., Any], make: Callable[[], Any], args: tuple[Any, ...]) -> Any:
    return function(make(), *args)

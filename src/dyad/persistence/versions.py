"""The format's versions, and the migrations between them.

Classes know only the newest form. A file is written in the oldest version that can hold it, so
that earlier releases open whatever they can.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from dyad.persistence import v1


@dataclass(frozen=True)
class Node:
    """A record or an estimator by its wire names. A subclass has the `name` of its base."""

    name: str
    fields: dict[str, Any]
    parameters: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Version:
    """A schema, with the way from the version before it and the way back."""

    records: Mapping[str, str]
    estimators: Mapping[str, tuple[str, str]]
    upgrade: Callable[[Node], Node] = lambda node: node
    # It returns None for a node that the version before cannot hold.
    downgrade: Callable[[Node], Node | None] = lambda node: node


VERSIONS = [Version(v1.RECORDS, v1.ESTIMATORS)]


def newest() -> Version:
    """Return the version whose form the classes know."""
    return VERSIONS[-1]


def upgraded(node: Node, number: int) -> Node:
    """Return a node of some version in the newest form."""
    for version in VERSIONS[number:]:
        node = version.upgrade(node)
    return node


def downgraded(node: Node, number: int) -> Node | None:
    """Return a node of the newest form in some version, or None if that cannot hold it."""
    for version in reversed(VERSIONS[number:]):
        older = version.downgrade(node)
        if older is None:
            return None
        node = older
    known = VERSIONS[number - 1]
    is_known = node.name in known.records or node.name in known.estimators
    return node if is_known or known is newest() else None

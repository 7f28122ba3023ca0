"""The format's versions, and the migrations between them.

Classes know only the newest form. A file is written in the oldest version that can hold it, so
that earlier releases open whatever they can.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from dyad.persistence import v1, v2, v3

Additions = Mapping[str, dict[str, Any]]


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


def extended(
    before: Version,
    fields: Additions,
    parameters: Additions,
    records: Mapping[str, str],
    has_new_values: Callable[[str, dict[str, Any]], bool] = lambda name, fields: False,
    estimators: Mapping[str, tuple[str, str]] | None = None,
) -> Version:
    """Return a version that only adds classes, and fields and parameters with their old values."""

    def listed(names: str, added: Additions, name: str) -> str:
        return " ".join([names, *added.get(name, {})])

    def upgrade(node: Node) -> Node:
        # An estimator without fields is not fitted, and stays so.
        return (
            replace(node, fields=fields.get(node.name, {}) | node.fields) if node.fields else node
        )

    def downgrade(node: Node) -> Node | None:
        old_fields = _without(node.fields, fields.get(node.name, {}))
        old_parameters = _without(node.parameters, parameters.get(node.name, {}))
        if old_fields is None or old_parameters is None or has_new_values(node.name, node.fields):
            return None
        return Node(node.name, old_fields, old_parameters)

    return Version(
        {name: listed(names, fields, name) for name, names in before.records.items()}
        | dict(records),
        {
            name: (listed(names, parameters, name), listed(state, fields, name))
            for name, (names, state) in before.estimators.items()
        }
        | dict(estimators or {}),
        upgrade,
        downgrade,
    )


def _without(values: dict[str, Any], added: dict[str, Any]) -> dict[str, Any] | None:
    """Return the values less the added ones, or None unless those are as they were before."""
    for key, old in added.items():
        if key in values and (type(values[key]) is not type(old) or values[key] != old):
            return None
    return {key: value for key, value in values.items() if key not in added}


VERSIONS = [Version(v1.RECORDS, v1.ESTIMATORS)]
VERSIONS.append(extended(VERSIONS[-1], v2.FIELDS, v2.PARAMETERS, v2.RECORDS))
VERSIONS.append(
    extended(VERSIONS[-1], v3.FIELDS, v3.PARAMETERS, v3.RECORDS, v3.has_new_values, v3.ESTIMATORS)
)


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

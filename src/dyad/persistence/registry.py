"""The classes that a file may hold, by their wire names. Each class registers itself."""

from collections.abc import Callable
from dataclasses import fields
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np
from scipy import sparse

from dyad._utils.typing import Floats, Ints
from dyad.persistence.versions import Node, newest
from dyadcore.arrays import RankingArrays
from dyadcore.network import Network
from dyadcore.trees import Trees

_Class = TypeVar("_Class", bound=type)

ESTIMATORS: dict[str, Any] = {}
_RECORDS: dict[str, tuple[Any, dict[str, str]]] = {}


def record(wire_name: str, /, **attributes: str) -> Callable[[_Class], _Class]:
    """Register a class; `attributes` says which one stands for a wire field of another name.

    An instance is built by the class method `_from_record`, or else by calling the class.
    """

    def register(kind: _Class) -> _Class:
        _RECORDS[wire_name] = kind, attributes
        return kind

    return register


# dyadcore knows nothing of files, so its classes are registered here.
record("Lists")(RankingArrays)
record("Network")(Network)
record("Trees")(Trees)


def record_node(value: Any) -> Node | None:
    """Return the node of a registered data class's instance, and None for anything else."""
    for name, (kind, attributes) in _RECORDS.items():
        if isinstance(value, kind):
            listed = newest().records.get(name)
            keys = [field.name for field in fields(kind)] if listed is None else listed.split()
            return Node(name, {key: getattr(value, attributes.get(key, key)) for key in keys})
    return None


def build_record(node: Node) -> Any:
    """Return a node's instance, if each field has the type that its class declares."""
    kind, attributes = _RECORDS[node.name]
    hints, values = get_type_hints(kind), {}
    for key, value in node.fields.items():
        attribute = attributes.get(key, key)
        if not _conforms(value, hints[attribute]):
            raise ValueError(f"{node.name}.{key} has the wrong type")
        values[attribute] = value
    return getattr(kind, "_from_record", kind)(**values)


def _conforms(value: Any, hint: Any) -> bool:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return any(_conforms(value, option) for option in arguments)
    if hint == Floats:
        is_array = isinstance(value, np.ndarray) or sparse.issparse(value)
        return is_array and value.dtype in (np.float32, np.float64)
    if hint == Ints:
        return isinstance(value, np.ndarray) and value.dtype.kind in "iu"
    if origin in (tuple, list):
        return isinstance(value, origin) and all(_conforms(v, arguments[0]) for v in value)
    return hint is Any or isinstance(value, (int, float) if hint is float else hint)

"""Rankings on disk: one file, or a folder of shards that share one file of items."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol, Self
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy import sparse

from dyad._utils.messages import show_some, warn
from dyad._utils.typing import Floats, PathLike
from dyad.persistence import archive
from dyad.persistence.atomic import new_folder
from dyad.persistence.registry import record
from dyad.rankings.checks import check_repeats
from dyad.rankings.encoding import Encodings
from dyad.rankings.ids import explicit_names
from dyad.rankings.tables import Table, read_features
from dyadcore.arrays import RankingArrays

_ITEMS_FILE = "items.dyad"


class Storable(Protocol):
    """What files need of `Rankings`, whose methods call this module."""

    _arrays: RankingArrays
    _names: pd.Index | None
    _item_names: pd.Index | None
    _context_names: pd.Index | None
    _anonymous: bool
    _encodings: Encodings
    _times: Floats | None

    def _tables(self) -> dict[str, Table | None]: ...
    def _replace(self, **changes: Any) -> Self: ...
    def _with_used_contexts(self) -> Self: ...


@record("Items")
@dataclass(frozen=True, eq=False)
class Items:
    """The items that shards share, and a digest by which the shards know them."""

    table: Table | None
    names: pd.Index | None
    digest: str
    n_shards: int


# The shards that are open, so that the next one can share their items.
_items_of: WeakKeyDictionary[RankingArrays, tuple[Path, bool, Items]] = WeakKeyDictionary()
_table_digests: WeakKeyDictionary[Table, bytes] = WeakKeyDictionary()


def save(data: Storable, path: PathLike, digest: str | None = None) -> None:
    """Write rankings; with the digest of their items, as a shard that lacks them."""
    archive.write(path, "rankings", {"data": data, "items": digest})


def save_shards(parts: Iterable[Storable], folder: PathLike) -> list[Path]:
    """Write rankings of the same items as a new folder, and return the shards' paths."""
    with new_folder(folder) as scratch:
        return [Path(folder, name) for name in write_shards(parts, scratch)]


def write_shards(parts: Iterable[Storable], folder: Path) -> list[str]:
    """Write the shards and then their items into a folder, and return the shards' names."""
    names: list[str] = []
    for part in parts:
        names.append(_shard_name(len(names)))
        bare = part._with_used_contexts()._replace(items=None, item_names=None)
        digest = items_digest(part)
        save(bare, folder / names[-1], digest)
    items = Items(part._tables()["items"], part._item_names, digest, len(names))
    fingerprints = {name: archive.fingerprint(folder / name) for name in names}
    archive.write(folder / _ITEMS_FILE, "items", items, shards=fingerprints)
    return names


def _shard_name(number: int) -> str:
    return f"shard-{number:06d}.dyad"


def items_digest(data: Storable) -> str:
    """Return a digest of the items' number, names and features."""
    if data._anonymous:
        return ""
    names = None if data._item_names is None else explicit_names(data._item_names)
    # A file keeps a time's offset, but not the name of its zone.
    listed = names is None or [str(n) if isinstance(n, datetime) else n for n in names]
    digest = hashlib.sha256(repr((data._arrays.n_items, listed)).encode())
    table = data._tables()["items"]
    if table is not None:
        if table not in _table_digests:
            csr: Any = table.values
            arrays = [csr.data, csr.indices, csr.indptr] if sparse.issparse(csr) else [table.values]
            flat = (np.ascontiguousarray(array).reshape(-1).data for array in arrays)
            _table_digests[table] = b"".join(hashlib.sha256(part).digest() for part in flat)
        columns = None if table.columns is None else table.columns.tolist()
        digest.update(_table_digests[table] + repr(columns).encode())
    return digest.hexdigest()


def is_shard_folder(path: PathLike) -> bool:
    """Return whether `save_shards` made this folder."""
    return Path(path, _ITEMS_FILE).exists()


def shard_paths(folder: PathLike) -> list[Path]:
    """Return the shards in a folder, in order, if none is lost."""
    if not is_shard_folder(folder):
        raise ValueError(f"{folder} is no folder of shards: it lacks {_ITEMS_FILE}")
    file = Path(folder, _ITEMS_FILE)
    items = archive.read(file, "items", mapped=True)
    with archive.reporting_damage(file):
        numbers = range(items.n_shards)
    paths = []
    for number in numbers:
        paths.append(Path(folder, _shard_name(number)))
        if not paths[-1].exists():
            raise ValueError(
                f"{folder} should hold {len(numbers)} shards, but lacks {paths[-1].name}"
            )
    if others := sorted(path.name for path in {*Path(folder).glob("shard-*.dyad")} - {*paths}):
        warn(
            f"{folder} was saved with {len(paths)} shards, so these files in it are left out: "
            f"{show_some(others)}; to use them too, pass a list of paths",
            UserWarning,
        )
    return paths


def load(path: PathLike, *, mapped: bool) -> Any:
    """Read and check a file of rankings."""
    if Path(path).is_dir():
        raise ValueError(f"{path} is a folder; load one of its shards, or pass the folder to fit")
    stored = archive.read(path, "rankings", mapped=mapped)
    with archive.reporting_damage(path):
        data, digest = stored["data"], stored["items"]
    if digest is not None:
        data = _with_shared_items(data, Path(path), digest, mapped)
    with archive.reporting_damage(path):
        _check(data)
    return data


def _with_shared_items(data: Storable, shard: Path, digest: str, mapped: bool) -> Storable:
    path = shard.absolute().with_name(_ITEMS_FILE)
    known = (items for *key, items in list(_items_of.values()) if key == [path, mapped])
    items = next((items for items in known if items.digest == digest), None)
    if items is None:
        if not path.exists():
            raise ValueError(f"{shard} is a shard, and needs its file {_ITEMS_FILE} beside it")
        items = archive.read(path, "items", mapped=mapped)
        if getattr(items, "digest", None) != digest:
            raise ValueError(f"{shard} was saved with other items than those in {path}")
    _refuse_overwritten(shard, path)
    with archive.reporting_damage(shard):
        _items_of[data._arrays] = path, mapped, items
        return data._replace(items=items.table, item_names=items.names)


def _refuse_overwritten(shard: Path, items_file: Path) -> None:
    """Refuse a shard that is not the one that its folder was saved with under that name."""
    with archive.reporting_damage(items_file):
        saved = dict(archive.read_note(items_file, "shards") or {})
    if shard.name in saved and saved[shard.name] != (found := archive.fingerprint(shard)):
        twin = next((name for name in saved if saved[name] == found), "another folder's shard")
        raise ValueError(
            f"{shard} was overwritten by a copy of {twin}, so its own rankings are lost; "
            "restore it, or write the shards again"
        )


def _check(data: Storable) -> None:
    arrays, tables = data._arrays, data._tables()
    if not arrays.is_sound(None if tables["contexts"] is None else len(tables["contexts"])):
        raise ValueError("its indices do not fit together")
    n_contexts = None if data._context_names is None else len(data._context_names)
    sized = [
        (tables["items"], arrays.n_items),
        (data._item_names, arrays.n_items),
        (data._names, len(arrays)),
        (data._times, len(arrays.items)),
    ]
    if any(part is not None and len(part) != size for part, size in sized) or (
        arrays.context is not None and n_contexts is not None and not arrays.is_sound(n_contexts)
    ):
        raise ValueError("its tables and names do not fit its rankings")
    for side, table in tables.items():
        what, encoding = "dyad features" if side == "dyads" else side, data._encodings[side]
        if table is not None:
            if not table.is_sound() or (encoding and not encoding.names.equals(table.columns)):
                raise ValueError(f"its {what} do not fit their names")
            read_features(table, what)
    if not arrays.varying:
        check_repeats(arrays, data._names, data._item_names)

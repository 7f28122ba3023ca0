"""One file: an uncompressed ZIP of a JSON header and of NumPy arrays that can be mapped."""

import hashlib
import json
import math
import mmap
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from dyad._utils.memory import TooLargeError, require_memory
from dyad._utils.typing import PathLike
from dyad.persistence.atomic import new_file
from dyad.persistence.codec import (
    ARRAY_KINDS,
    UnavailableError,
    UnknownEstimatorError,
    pack,
    unpack,
)
from dyad.persistence.versions import VERSIONS

_HEADER = "dyadrank.json"
_ALIGNMENT = 64
_LOCAL_HEADER = struct.Struct("<26xHH")  # ends in the lengths of the name and the extra field
_ZIP64_FIELD, _PADDING_FIELD = 20, struct.Struct("<HH")
_BLOCK = 1 << 24
_OPENERS = {"model": "dyad.load", "rankings": "Rankings.load", "checkpoint": "checkpoint="}


class _RefusedError(ValueError):
    """A message that is complete as it is."""


def write(path: PathLike, kind: str, value: Any, **notes: Any) -> None:
    """Write a value atomically. The same value always gives the same bytes.

    `notes` are further keys of the header. A reader may pass them over, so they need no version.
    """
    version, form, arrays = pack(value)
    header = {"format": "dyadrank", "kind": kind, "version": version, "value": form, **notes}
    with new_file(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header, allow_nan=False))
        for number, array in enumerate(arrays):
            entry = zipfile.ZipInfo(f"{number}.npy")
            start = file.tell() + _LOCAL_HEADER.size + len(entry.filename) + _ZIP64_FIELD
            padding = -(start + _PADDING_FIELD.size) % _ALIGNMENT
            entry.extra = _PADDING_FIELD.pack(0xD935, padding) + bytes(padding)
            with archive.open(entry, "w", force_zip64=True) as member:
                plain = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
                npy.write_array(member, plain, (1, 0), allow_pickle=False)


def is_archive(path: PathLike) -> bool:
    """Return whether a file starts as ours do."""
    with open(path, "rb") as file:
        start = file.read(_LOCAL_HEADER.size + len(_HEADER))
    return start.startswith(b"PK") and start.endswith(_HEADER.encode())


@contextmanager
def reporting_damage(path: PathLike) -> Iterator[None]:
    """Turn whatever goes wrong while a file's content is checked into an error that names it."""
    try:
        yield
    except (_RefusedError, TooLargeError):
        raise
    except UnavailableError as error:
        raise _RefusedError(f"{path} {error}") from None
    except UnknownEstimatorError as error:
        raise _RefusedError(
            f"{path} holds the estimator {str(error)[:200]!r}, which is not defined here; import "
            "the module that defines it first. If there is none, the file is damaged"
        ) from None
    except Exception as error:
        cause = error if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
        raise _RefusedError(f"{path} is damaged or cut short ({str(cause)[:200]})") from error


def read(path: PathLike, kind: str, *, mapped: bool = False) -> Any:
    """Return the value in a file, after verifying its checksums."""
    with open(path, "rb") as file, reporting_damage(path), _opened(path, file) as archive:
        size, entries = os.fstat(file.fileno()).st_size, archive.infolist()
        if any(e.compress_type or e.file_size != e.compress_size for e in entries):
            raise ValueError("its members are compressed")
        if (declared := sum(entry.file_size for entry in entries)) > size:
            raise ValueError(f"it declares {declared:,} bytes, and has {size:,}")
        header = json.loads(archive.read(_HEADER))
        version = header["version"]
        if version < 1:
            raise ValueError(f"it has format version {version}")
        if version > len(VERSIONS):
            raise _RefusedError(
                f"{path} has format version {version}, and this dyadrank reads up to "
                f"{len(VERSIONS)}; upgrade dyadrank"
            )
        if (found := header["kind"]) != kind:
            remedy = f"; open it with {_OPENERS[found]}" if found in _OPENERS else ""
            raise _RefusedError(f"{path} is a file of kind {found!r}, not {kind!r}{remedy}")
        if not mapped:
            require_memory(size, f"loading {path}", "use a larger machine, or mmap=True")
        whole = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if mapped else None

        @cache
        def array(number: int) -> NDArray[Any]:
            return _array(file, archive.getinfo(f"{number}.npy"), whole)

        return unpack(header["value"], version, array)


def read_note(path: PathLike, key: str) -> Any:
    """Return one of the notes that a file was written with, or None."""
    with open(path, "rb") as file, reporting_damage(path), _opened(path, file) as archive:
        return json.loads(archive.read(_HEADER)).get(key)


def fingerprint(path: PathLike) -> str:
    """Return a digest of the checksums that `read` verifies, without a pass over the file."""
    with open(path, "rb") as file, reporting_damage(path), _opened(path, file) as archive:
        members = [(entry.CRC, entry.file_size) for entry in archive.infolist()]
    return hashlib.sha256(json.dumps(members).encode()).hexdigest()[:16]


def _opened(path: PathLike, file: BinaryIO) -> zipfile.ZipFile:
    if not is_archive(path):
        raise _RefusedError(f"{path} is not a file that dyadrank has saved")
    return zipfile.ZipFile(file)


def _array(file: BinaryIO, entry: zipfile.ZipInfo, whole: mmap.mmap | None) -> NDArray[Any]:
    file.seek(entry.header_offset)
    start = file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), os.SEEK_CUR)
    if whole is None:
        raw = np.fromfile(file, np.uint8, entry.file_size)
    else:
        raw = np.frombuffer(whole, np.uint8, entry.file_size, start)
    checksum = 0
    for first in range(0, len(raw), _BLOCK):
        checksum = zlib.crc32(raw[first : first + _BLOCK].data, checksum)
    if checksum != entry.CRC:
        raise ValueError(f"the checksum of {entry.filename} is wrong")

    file.seek(start)
    npy.read_magic(file)
    shape, transposed, dtype = npy.read_array_header_1_0(file)
    body = raw[file.tell() - start :]
    if transposed or dtype.kind not in ARRAY_KINDS or not dtype.isnative:
        raise ValueError(f"{entry.filename} is no plain array")
    if math.prod(shape) * dtype.itemsize != len(body) or max(shape, default=0) > 2**40:
        raise ValueError(f"{entry.filename} declares the shape {shape}, in {len(body):,} bytes")
    return np.require(body.view(dtype).reshape(shape), requirements="A")

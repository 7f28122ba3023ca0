"""Refusing, before any work, what cannot fit in memory."""

import mmap
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dyad._utils.messages import Message

_ALWAYS_FITS = 1 << 26
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class TooLargeError(MemoryError, ValueError):
    """The arguments ask for more memory than there is."""


def dense(table: Any, what: str = "the features") -> NDArray[Any]:
    """Return a table as an array, which a sparse one must have room for."""
    if isinstance(table, np.ndarray):
        return table
    size = float(table.shape[0]) * table.shape[1] * table.dtype.itemsize
    require_memory(size, f"{what}, once made dense,", "select or project the features first")
    return table.toarray()


def is_mapped(array: Any) -> bool:
    """Return whether an array's memory is a file's."""
    while isinstance(array, np.ndarray | memoryview):
        array = array.obj if isinstance(array, memoryview) else array.base
    return isinstance(array, mmap.mmap)


def total_memory() -> float:
    """Return the bytes of memory of the machine or container, or infinity if unknown."""
    limits = [float("inf")]
    with suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def require_memory(n_bytes: float, what: str, remedy: str) -> None:
    """Raise a MemoryError, before any work, if `what` needs more memory than there is."""
    if n_bytes > _ALWAYS_FITS and n_bytes > (total := total_memory()):
        sizes = f"{n_bytes / 1e9:,.1f} GB of memory, and this machine has {total / 1e9:,.1f} GB"
        raise TooLargeError(Message(what, f" needs {sizes}; ", remedy))

"""The vectorised kernels, each in the best build that this processor runs.

``DYAD_SIMD=baseline`` or ``DYAD_SIMD=avx2`` in the environment rules out the wider builds.
"""

import os
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING

from dyadcore._cpu import level

__all__ = [
    "bilinear",
    "columns",
    "conjugate",
    "crossed",
    "factors",
    "heaps",
    "lists",
    "local",
    "marginals",
    "mixed",
    "pl",
    "plnet",
    "sgd",
    "smacof",
    "tiles",
]

_PACKAGES = {"baseline": "dyadcore", "avx2": "dyadcore._avx2", "avx512": "dyadcore._avx512"}


def _load(name: str) -> ModuleType:
    sets = list(_PACKAGES)
    widest = os.environ.get("DYAD_SIMD") or sets[-1]
    if widest not in sets:
        raise ValueError(f"DYAD_SIMD is {widest!r}; set it to one of {sets}")
    usable = sets[: 1 + min(level(), sets.index(widest))]
    builds = [f"{_PACKAGES[simd]}.{name}" for simd in usable]
    return import_module(next((build for build in builds[::-1] if find_spec(build)), builds[0]))


def instruction_set(kernel: ModuleType) -> str:
    """Return the instruction set that a kernel was compiled for."""
    return next(simd for simd, package in _PACKAGES.items() if kernel.__package__ == package)


if TYPE_CHECKING:
    from dyadcore import (
        bilinear,
        columns,
        conjugate,
        crossed,
        factors,
        heaps,
        lists,
        local,
        marginals,
        mixed,
        pl,
        plnet,
        sgd,
        smacof,
        tiles,
    )
else:
    globals().update({name: _load(name) for name in __all__})

"""The vectorised kernels, in the best build that this processor runs.

``DYAD_SIMD=baseline`` in the environment forces the build that runs everywhere.
"""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from dyadcore._cpu import has_avx2

__all__ = ["INSTRUCTION_SET", "bilinear", "local", "pl", "plnet", "sgd"]


def _choose() -> str:
    wanted = os.environ.get("DYAD_SIMD") or "auto"
    if wanted not in ("auto", "baseline"):
        raise ValueError(f"DYAD_SIMD is {wanted!r}; set it to 'auto' or 'baseline'")
    if wanted == "auto" and has_avx2() and find_spec("dyadcore._avx2.pl"):
        return "avx2"
    return "baseline"


INSTRUCTION_SET = _choose()

if TYPE_CHECKING or INSTRUCTION_SET == "baseline":
    from dyadcore import bilinear, local, pl, plnet, sgd
else:
    bilinear = import_module("dyadcore._avx2.bilinear")
    pl = import_module("dyadcore._avx2.pl")
    plnet = import_module("dyadcore._avx2.plnet")
    local = import_module("dyadcore._avx2.local")
    sgd = import_module("dyadcore._avx2.sgd")

"""Type aliases."""

import os
from typing import TypeAlias

from dyadcore.arrays import Flags, Floats, Ints, Span

__all__ = ["Flags", "Floats", "Ints", "PathLike", "Span"]

PathLike: TypeAlias = str | os.PathLike[str]

from typing import Any

from numpy.typing import NDArray

from dyadcore.arrays import Floats, Ints, Ties

def losses(
    utilities: Floats,
    keys: NDArray[Any],
    descending: bool,
    mask: Ints | None,
    offsets: Ints,
    cumulative: Floats | None,
    top_k: int,
    ties: Ties,
    out: Floats,
    gradient: Floats,
) -> int: ...

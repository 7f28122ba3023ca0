from dyadcore.arrays import Floats

def multiply(
    a: Floats,
    b: Floats,
    out: Floats,
    transpose_a: bool = ...,
    transpose_b: bool = ...,
    factor: float = ...,
    keep: float = ...,
) -> None: ...

from dyadcore.arrays import Floats

def sweep(
    delta: Floats,
    weights: Floats | None,
    triangle: bool,
    start: int,
    stop: int,
    rows: Floats,
    columns: Floats,
    to_rows: Floats,
    to_columns: Floats,
) -> float: ...

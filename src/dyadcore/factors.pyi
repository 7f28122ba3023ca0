from dyadcore.arrays import Floats, Ints, RankingArrays, Ties

BLOCK_ROWS: int

def utilities(
    arrays: RankingArrays, rows: Ints, left: Floats, right: Floats, bias: Floats, out: Floats
) -> None: ...
def loss(
    arrays: RankingArrays,
    rows: Ints,
    left: Floats,
    right: Floats,
    bias: Floats,
    ties: Ties,
    samples: Ints | None,
    corrected: Floats | None,
    places: Ints | None,
    to_left: Floats,
    to_right: Floats | None,
    to_bias: Floats | None,
) -> float: ...

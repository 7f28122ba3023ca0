from dyadcore.arrays import Floats, RankingArrays

PROJECT: int
LEFT: int
RIGHT: int
FORWARD: int
BACKWARD: int
FUSED: int

def sweep(
    task: int,
    route: int,
    arrays: RankingArrays,
    ties: int,
    left: Floats,
    right: Floats | None,
    projection: Floats | None,
    bias: Floats | None,
    features: Floats,
    beta: Floats | None,
    values: Floats | None,
    gradient: Floats | None,
    bias_gradient: Floats | None,
    beta_gradient: Floats | None,
) -> float: ...

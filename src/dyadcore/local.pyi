from dyadcore.arrays import Floats, Ints, RankingArrays

def fit_neighbourhoods(
    arrays: RankingArrays,
    ties: int,
    starts: Ints,
    neighbours: Ints,
    weights: Floats,
    prior: float,
    tol: float,
    utilities: Floats,
) -> None: ...

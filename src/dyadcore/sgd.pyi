from dyadcore.arrays import Floats, RankingArrays

def descend(
    arrays: RankingArrays,
    ties: int,
    contexts: Floats,
    items: Floats | None,
    features: Floats,
    columns: Floats,
    beta: Floats,
    rate: float,
    decay: float,
    step: float,
    least_loss: float,
) -> tuple[int, int]: ...

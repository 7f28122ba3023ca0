from dyadcore.arrays import Floats, Ints, RankingArrays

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
    block_decays: Floats | None = None,
    effects: Floats | None = None,
    effect_index: Ints | None = None,
) -> tuple[int, int]: ...

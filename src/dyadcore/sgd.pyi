from dyadcore.lists import Floats, Lists

def descend(
    lists: Lists,
    efron: bool,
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

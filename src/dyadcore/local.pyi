from dyadcore.lists import Floats, Ints, Lists

def fit_neighbourhoods(
    lists: Lists,
    efron: bool,
    starts: Ints,
    neighbours: Ints,
    weights: Floats,
    prior: float,
    tol: float,
    utilities: Floats,
) -> None: ...

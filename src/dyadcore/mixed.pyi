from dyadcore.arrays import Floats
from dyadcore.panels import PanelArrays

LANES: int

def simulate(
    panel: PanelArrays,
    fixed: Floats,
    locations: Floats,
    loading: Floats,
    signs: Floats,
    draws: Floats,
    n_draws: int,
    centres: Floats | None,
    roots: Floats | None,
    start: int,
    stop: int,
    values: Floats,
    to_fixed: Floats | None,
    to_locations: Floats,
    to_loading: Floats,
    by_draw: Floats | None,
) -> None: ...

from dyadcore.arrays import Floats, Ints

def find_leaves(
    rows: Floats, roots: Ints, features: Ints, thresholds: Floats, children: Ints, leaves: Ints
) -> None: ...

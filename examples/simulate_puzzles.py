"""Write puzzles/, a made-up ASlib scenario: three solvers on 240 puzzles, in three folds."""

from pathlib import Path

import numpy as np
import pandas as pd

N, CUTOFF = 240, 100
FOLDER = Path(__file__).with_name("puzzles")
DESCRIPTION = f"""\
scenario_id: puzzles
performance_measures: [runtime]
maximize: [false]
performance_type: [runtime]
algorithm_cutoff_time: {CUTOFF}
feature_steps:
  counting:
    provides: [size, density]
  probing:
    requires: [counting]
    provides: [depth]
default_steps: [counting]
"""


def write(name: str, table: pd.DataFrame) -> None:
    """Write a table, whose index counts the puzzles, as ARFF."""
    keys = {"instance_id": [f"p{i:03}" for i in table.index], "repetition": 1}
    table = pd.DataFrame(keys, table.index).assign(**table).round(2)
    lines = [f"@RELATION {name}"]
    for column, dtype in table.dtypes.items():
        lines.append(f"@ATTRIBUTE {column} {'NUMERIC' if dtype.kind in 'if' else 'STRING'}")
    rows = table.to_csv(index=False, header=False, lineterminator="\n")
    (FOLDER / f"{name}.arff").write_text("\n".join([*lines, "@DATA", rows]))


rng = np.random.default_rng(0)
features = pd.DataFrame(rng.normal(size=(N, 3)), columns=["size", "density", "depth"])
size, density, depth = features.to_numpy().T
log_seconds = {
    "backtrack": 2.6 + 1.2 * size + 1.5 * depth,
    "propagate": 3.0 + 0.6 * size - 1.5 * density,
    "walk": 3.0 + 1.5 * density - 0.8 * depth,
}
runs = []
for solver, mean in log_seconds.items():
    seconds = np.exp(rng.normal(mean, 0.8))
    status = np.where(seconds < CUTOFF, "ok", "timeout")
    columns = {"algorithm": solver, "runtime": seconds.clip(0.01, CUTOFF), "runstatus": status}
    runs.append(pd.DataFrame(columns))
probing = np.where(depth < -2, "presolved", "ok")

FOLDER.mkdir(exist_ok=True)
(FOLDER / "description.txt").write_text(DESCRIPTION)
write("algorithm_runs", pd.concat(runs))
write("feature_values", features)
write("feature_costs", pd.DataFrame({"counting": 0.05, "probing": np.exp(0.5 * size)}))
write("feature_runstatus", pd.DataFrame({"counting": "ok", "probing": probing}))
write("cv", pd.DataFrame({"fold": rng.permutation(N) % 3 + 1}))

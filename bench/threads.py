"""The time of each large workload on 1, 2, 4, ... threads, up to this machine's cores.

    python bench/threads.py [--size 1] [WORKLOAD ...]

Each time is the best of up to five calls. Every call must return the same bits.
"""

import time
import warnings

import numpy as np
from large_calls import WORKLOADS, chosen_workloads
from sklearn.exceptions import ConvergenceWarning
from table import duration, figure

from dyadcore.parallel import count_threads

CORES = count_threads(None)
COUNTS = sorted({CORES, *(2**power for power in range(CORES.bit_length()))})
ROUNDS, ENOUGH = 5, 1.5  # no call is repeated after so many seconds


def measure(name, sized):
    """Return a workload's title, and its seconds for each of `COUNTS`."""
    title, call = WORKLOADS[name](sized)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        expected = call(CORES)

        def best(n_jobs):
            times = []
            while len(times) < ROUNDS and sum(times) < ENOUGH:
                start = time.perf_counter()
                found = call(n_jobs)
                times.append(time.perf_counter() - start)
                np.testing.assert_array_equal(found, expected, f"{title}, n_jobs={n_jobs}")
            return min(times)

        return title, [best(n_jobs) for n_jobs in COUNTS]


def line(title, seconds):
    gains = (f"{figure(seconds[0] / time)}×" for time in seconds[1:])
    return f"| {' | '.join([title, duration(seconds[0]), *gains])} |"


if __name__ == "__main__":
    names, sized = chosen_workloads(__doc__)
    print(f"| Workload | One thread |{''.join(f' {count} |' for count in COUNTS[1:])}")
    print("|---" * (1 + len(COUNTS)) + "|")
    for name in names:
        print(line(*measure(name, sized)), flush=True)

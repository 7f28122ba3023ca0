"""The share of a call that cannot be spread over threads, which any machine can measure.

    python bench/serial.py [--size 1] [WORKLOAD ...]

The call is told that there are 16 cores, but each task runs at once on the calling thread. What
it spends outside those tasks is serial, and so is part of any work that is offered to fewer than
16 threads: the part that would slow 16 cores as much. Python inside a task counts as parallel,
though it holds the GIL, and tasks count as equal, so the share is a lower bound. Waking the threads
is no part of a run on one thread, and does not count.
"""

import time
import warnings
from collections import Counter
from concurrent.futures import Future
from unittest.mock import patch

from large_calls import WORKLOADS, chosen_workloads
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from dyadcore import parallel

CORES = 16


class InlinePool:
    """Runs each task as it is submitted, and adds up their time."""

    def __init__(self):
        self.sections, self.last, self.depth = [], None, 0

    def draw(self, function, tasks, n_threads):
        start, self.depth, self.last = time.thread_time(), self.depth + 1, None
        try:
            for task in tasks:
                function(task)
        finally:
            self.depth -= 1
        if not self.depth:
            seconds = time.thread_time() - start
            self.sections.append(Counter(threads=min(n_threads, len(tasks)), seconds=seconds))

    def submit(self, function, task):
        future, is_next = Future(), function is self.last
        self.draw(lambda task: future.set_result(function(task)), [task], 1)
        if is_next and not self.depth:
            section = self.sections.pop()
            self.sections[-1].update(section)
        self.last = function
        return future

    def parallel_seconds(self):
        """Return the time that all cores share, by Amdahl's law for each section."""
        return sum(
            section["seconds"] * (1 - 1 / min(section["threads"], CORES)) / (1 - 1 / CORES)
            for section in self.sections
        )


def serial_share(call):
    """Return the CPU seconds of a call on one thread, and the share of them that is serial."""
    pool = InlinePool()
    with (
        patch.object(parallel, "_pool", lambda *_: pool),
        patch.object(parallel, "_draw_on_threads", pool.draw),
        patch.object(parallel, "_count_cores", lambda: CORES),
        threadpool_limits(1),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        start = time.thread_time()
        call()
        seconds = time.thread_time() - start
    return seconds, 1 - pool.parallel_seconds() / seconds


def measure(name, sized):
    """Return a workload's title, and `serial_share` of the faster of two calls."""
    title, call = WORKLOADS[name](sized)
    return title, *min(serial_share(lambda: call(None)) for _ in range(2))


def line(title, seconds, share):
    return f"{title}: {share:.1%} of {seconds:.2f} s on one thread is serial"


if __name__ == "__main__":
    names, sized = chosen_workloads(__doc__)
    for name in names:
        print(line(*measure(name, sized)), flush=True)

"""Timing ours beside its peers, and the table of ratios that ends a run."""

import time
from collections import defaultdict

import pytest

_TIMES = defaultdict(dict)
_NOTES = []


def pytest_addoption(parser):
    parser.addoption(
        "--size", type=float, default=1.0, help="share of each workload's full size to run"
    )


@pytest.fixture(scope="session")
def sized(request):
    """Scale a workload's count by --size."""
    return lambda count: max(50, round(count * request.config.getoption("--size")))


@pytest.fixture
def timed(benchmark):
    """Time one contender on one workload, and return its result."""

    def run(workload, contender, function, *, rounds=9, warm=True):
        benchmark.group = workload
        time.sleep(0.3)  # the last contender's threads spin for a while after their work
        result = benchmark.pedantic(function, rounds=rounds, warmup_rounds=int(warm))
        if benchmark.stats:
            _TIMES[workload][contender] = benchmark.stats.stats.median
        return result

    return run


@pytest.fixture
def note():
    """Add a line below the table of ratios."""
    return _NOTES.append


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("median times, and each as a multiple of ours")
    for workload, times in _TIMES.items():
        terminalreporter.line(workload)
        ours = times.get("dyad", float("nan"))
        for contender, seconds in times.items():
            terminalreporter.line(
                f"  {contender:<28}{1000 * seconds:>11.2f} ms{seconds / ours:>9.2f}x"
            )
    for line in _NOTES:
        terminalreporter.line(line)

"""Timing ours beside its peers, for the table that ends a run."""

import time

import pytest
from table import Table, best_time, peak_memory

_TABLE = Table()


def pytest_addoption(parser):
    parser.addoption(
        "--size", type=float, default=1.0, help="share of each workload's full size to run"
    )
    parser.addoption("--no-peers", action="store_true", help="time only our own code")
    parser.addoption(
        "--tenfold", action="store_true", help="also time our code on ten times each workload"
    )


@pytest.fixture(scope="session")
def sized(request):
    """Scale a workload's count by --size."""
    return lambda count: max(50, round(count * request.config.getoption("--size")))


@pytest.fixture
def timed(benchmark, request):
    """Time one contender on one workload, and return its result.

    The contender "dyad" makes the workload's row. It brings its `work`, for the floor. Where
    ten times the workload fits in memory and in a minute, it brings `tenfold`, which builds that
    and returns the same function for it. A contender that is no `peer` is only noted.
    """
    alone, grow = map(request.config.getoption, ["--no-peers", "--tenfold"])
    is_trial = request.config.getoption("--size") < 0.1  # it shows only that the code runs

    def run(title, contender, function, *, rounds=9, warm=True, peer=True, work=None, tenfold=None):
        if alone and not contender.startswith("dyad"):
            pytest.skip("--no-peers")
        benchmark.group = title
        if is_trial:
            rounds = 1
        else:
            time.sleep(0.3)  # the last contender's threads spin for a while after their work
        result = benchmark.pedantic(function, rounds=rounds, warmup_rounds=int(warm))
        if not benchmark.stats:
            return result
        row, stats = _TABLE.rows[title], benchmark.stats.stats
        if contender != "dyad":
            is_peer = peer and not contender.startswith("dyad")
            (row.peers if is_peer else row.others)[contender] = stats.median
            return result
        row.ours, row.work = stats.median, work
        if not alone:
            row.peak = peak_memory(function)
        if grow and tenfold is not None:
            row.growth = best_time(tenfold(), min(rounds, 3)) / stats.min
        return result

    return run


@pytest.fixture
def note():
    """Add a line below the table."""
    return _TABLE.notes.append


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("median times")
    for line in _TABLE.lines():
        terminalreporter.line(line)

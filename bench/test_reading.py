"""A long CSV file into `Rankings`, beside pandas reading it into a data frame."""

import numpy as np
import pandas as pd
import pytest
import workloads
from table import Work

import dyad


def write(path, n_rows):
    rng, n = np.random.default_rng(0), n_rows // 10
    names = np.array([f"item-{j}" for j in range(1000)], object)
    columns = {
        "query": np.repeat(np.arange(n), 10),
        "item": names[workloads.draw_items(rng, n, 10, 1000).ravel()],
        "score": rng.random(10 * n).round(4),
    }
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def files(sized, tmp_path_factory):
    folder, n = tmp_path_factory.mktemp("tables"), sized(5_000_000)
    return (
        f"read, CSV of {n:,} rows",
        write(folder / "all.csv", n),
        write(folder / "few.csv", n // 10),
    )


def test_read(timed, files):
    title, path, small = files
    rankings = timed(
        title,
        "dyad",
        lambda: dyad.read(path),
        rounds=3,
        work=Work(size=path.stat().st_size),
        tenth=lambda: lambda: dyad.read(small),
    )
    expected = pd.read_csv(path, nrows=50).sort_values(["query", "score"], ascending=[True, False])
    np.testing.assert_array_equal(rankings[:5].to_frame()[["ranking", "item", "score"]], expected)


def test_pandas(timed, files):
    title, path, _ = files
    assert timed(title, "pandas.read_csv alone", lambda: pd.read_csv(path), rounds=3).shape[1] == 3

import json
import os
from pathlib import Path

import pandas as pd
import pytest
import real_data
from hypothesis import settings

# Triton reads this when it is imported. `make gpu` turns it off.
os.environ.setdefault("TRITON_INTERPRET", "1")

# The kernels' tests run again for each narrower instruction set, on fewer examples.
EXAMPLES = 15 if "DYAD_SIMD" in os.environ else 40
settings.register_profile(
    "quick", max_examples=EXAMPLES, deadline=None, derandomize=True, database=None
)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    slow = Path(__file__).with_name("slow.txt").read_text().splitlines()[1:]
    for item in items:
        if any(part in item.name for part in slow):
            item.add_marker(pytest.mark.slow)
        if "shared" in item.fixturenames:
            item.add_marker(pytest.mark.data)


class SharedData:
    """Real data and other programs' results, which are kept outside the repository."""

    def __init__(self, folder):
        self.folder = folder

    def csv(self, name, **options):
        return pd.read_csv(self.folder / name, **options)

    def reference(self, name, under=""):
        return json.loads((self.folder / under / "reference" / f"{name}.json").read_text())


@pytest.fixture(scope="session")
def shared():
    folder = real_data.FOLDER
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("DYAD_REQUIRE_DATA") else pytest.skip
        stop(f"needs the reference data in {folder}; DYAD_DATA names another folder")
    return SharedData(folder)


@pytest.fixture(scope="session")
def ga_tsp(shared):
    return real_data.GaTsp(shared.folder)

import json
import sys
from pathlib import Path

import matplotlib
import pandas as pd
import pytest
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

# R's results on tables whose licences keep them out of this repository.
REFERENCE = Path(__file__).parents[2] / "shared" / "reference"


@pytest.fixture
def reference_case():
    def load(name):
        if not REFERENCE.is_dir():
            pytest.skip("the reference tables are not here")
        case = json.loads((REFERENCE / "cases" / f"{name}.json").read_text())
        frame = pd.read_csv(REFERENCE / "data" / case["data"])
        query = case["filter"]["query"]
        return case, frame.query(query) if query else frame

    return load


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")

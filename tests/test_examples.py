"""Every example runs from the command line and finds the truth that it was simulated from."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from geoocc.simulation import MODELS

ROOT = Path(__file__).parents[1]


def read(path, species):
    table = pd.read_csv(path)
    return table[table["species"] == species] if species else table


@pytest.mark.parametrize("model", MODELS)
def test_an_example_recovers_its_truth(model, tmp_path):
    folder = ROOT / "examples" / model
    command = [sys.executable, "-m", "geoocc", "fit", folder / "project.toml", "--out", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr

    for species in pd.read_csv(folder / "true_psi.csv").get("species", pd.Series([""])).unique():
        results = tmp_path / species
        record = json.loads((results / "fit.json").read_text(encoding="utf-8"))
        assert record["converged"]
        assert [check for check in record["checks"] if not check["passed"]] == []

        found = read(folder / "true_parameters.csv", species).merge(pd.read_csv(results / "summary.csv"), how="left")
        # Half as wide again as the 95% interval is about three SDs, on either side of a skewed posterior.
        lower, upper = (found["median"] + 1.6 * (found[end] - found["median"]) for end in ("lower", "upper"))
        assert found["value"].between(lower, upper).all(), found.to_string()

        true = read(folder / "true_psi.csv", species)
        keys = [key for key in ("site", "season") if key in true]
        both = true.merge(pd.read_csv(results / "fitted.csv"), on=keys, suffixes=("_true", ""))
        assert len(both) == len(true)
        error = both["psi"] - both["psi_true"]
        assert np.sqrt((error**2).mean()) < 0.55 * both["psi_true"].std()
        assert (error.abs() < 3 * both["psi_sd"]).mean() > 0.95


def test_the_samples_are_what_the_code_writes(tmp_path):
    runpy.run_path(str(ROOT / "examples" / "regenerate.py"))["regenerate"](tmp_path)
    written = [path.relative_to(tmp_path) for path in tmp_path.rglob("*.*")]
    assert [path for path in written if not (ROOT / path).is_file()] == []
    assert sum((ROOT / path).stat().st_size for path in written) < 3e6
    assert {path.parent.name for path in (ROOT / "examples").glob("*/project.toml")} == set(MODELS)
    # NumPy does not promise the same random numbers in every version, so only what is not random is compared.
    for path in written:
        if path.name in ("project.toml", "true_parameters.csv"):
            assert (tmp_path / path).read_text() == (ROOT / path).read_text()
    readme = (ROOT / "examples" / "README.md").read_text(encoding="utf-8")
    assert all(f"`{model}`" in readme for model in MODELS)

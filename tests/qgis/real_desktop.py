"""What only a running QGIS has: selections, edits, memory layers, the layer tree, the dialog and Cancel."""

import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyogrio

import geoocc


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_the_fit_sees_what_qgis_shows_and_a_shell_repeats_it(qgis, study, tmp_path):
    out = tmp_path / "résultats d'été"
    legend = qgis.desktop("live_layers", study, out)
    sites = set(pd.read_csv(study / "examples/spatial/surveys.csv")["site"])
    expected = {f'{site}<b>&"' for site in sites if site > "S011" and not site.startswith("S02")} | {"edited"}
    assert set(pd.read_csv(out / "fitted.csv")["site"]) == expected
    terms = " ".join(pd.read_csv(out / "summary.csv")["term"])
    assert "Élévation (m)" in terms and 'bois "haut"' in terms and 'force d\'"été"' in terms
    assert [one["name"] for one in legend[:4]] == ["Sites", "Mesh", "Occupancy", "Uncertainty (SD) of occupancy"]
    assert [one["name"] for one in legend if one["visible"]] == ["Sites", "Occupancy"]
    assert all(one["group"].startswith("geoocc: résultats d'été") for one in legend)
    assert legend[0]["renderer"] == "RuleRenderer"
    assert all(one["renderer"] == "singlebandpseudocolor" and one["colours"] > 20 for one in legend[2:5])

    moved = shutil.move(out, tmp_path / "moved")
    subprocess.run([sys.executable, "-m", "geoocc", "fit", "qgis-fit.toml", "--out", "again"], cwd=moved, check=True)
    assert (moved / "again/summary.csv").read_bytes() == (moved / "summary.csv").read_bytes()


def test_rasters_keep_the_nodata_and_crs_set_in_qgis(qgis, study, tmp_path):
    qgis.desktop("overrides", study, tmp_path / "values")
    values = pyogrio.read_dataframe(tmp_path / "values.gpkg")
    woods = pd.to_numeric(values["plain"]) == 2
    assert woods.any() and values["masked"].isna().equals(woods)
    assert values["moved"].isna().all()


def test_every_algorithm_loads_its_results_styled(qgis, study, tmp_path):
    seen = qgis.desktop("regional", study, tmp_path / "out")
    names = {algorithm: [one["name"] for one in legend] for algorithm, legend in seen.items()}
    years = sorted(set(pd.read_csv(study / "examples/regional/surveys.csv")["year"]), reverse=True)
    assert names["fitmodel"][:3] == ["Sites", "Neighbour links: region", "Regions: region (trend_mean)"]
    assert [name for name in names["fitmodel"] if name.startswith("Occupancy")] == [f"Occupancy, {y}" for y in years]
    assert names["predictmap"] == ["Occupancy, 2020", "Uncertainty (SD) of occupancy, 2020"]
    assert names["buildmesh"] == ["Mesh"]
    assert names["neighbourgraph"] == ["Neighbour links", "Regions"]
    assert names["extractcovariates"] == ["Sites with covariates"]
    assert [one["renderer"] for one in (seen["fitmodel"][2], *seen["zonesummary"])] == ["graduatedSymbol"] * 2


def test_a_failed_check_shows_in_the_log_and_on_the_layers(qgis, study, tmp_path):
    fit = geoocc.read_project(study / "examples/static/project.toml").fit()
    for check in fit.record["checks"]:
        check["passed"] = check["name"] != "convergence"
    fit.save(tmp_path / "model.geoocc")
    seen = qgis.desktop("failed_checks", study, tmp_path)
    assert sum("Do not rely" in text and "convergence" in text for text in seen["warned"]) == 2
    assert {name: group for name, (group, _) in seen["layers"].items()} == {
        "UNRELIABLE: Occupancy": "geoocc prediction (1 failed check)",
        "UNRELIABLE: Uncertainty (SD) of occupancy": "geoocc prediction (1 failed check)",
        "UNRELIABLE: Zone summary (mean) (1 failed check)": "",
    }
    assert all("convergence" in abstract for _, abstract in seen["layers"].values())


def test_cancel_leaves_no_process_and_earlier_results_whole(qgis, study, tmp_path):
    qgis.run("runproject", PROJECT=study / "examples/static/project.toml", OUTPUT=tmp_path)
    before = contents(tmp_path)
    assert "Cancelled" in qgis.desktop("cancel", study, tmp_path)
    assert contents(tmp_path) == before
    running = subprocess.run(["ps", "-A", "-ww", "-o", "args"], capture_output=True, text=True, check=True).stdout
    assert str(tmp_path) not in running


def test_a_wrong_setting_is_named(qgis, study, tmp_path):
    log = qgis.desktop("setting", study, tmp_path / "mesh")
    assert str(Path(tmp_path, "mesh", "absent")) in log and "Providers > geoocc" in log


def test_the_dialog_loads_a_fit_and_shows_an_error_as_text(qgis, study, tmp_path):
    seen = qgis.desktop("dialog", study, tmp_path)
    assert [one["name"] for one in seen["legend"] if one["visible"]] == ["Sites", "Occupancy"]
    assert 'more than one position is given for site S001<b>&"' in seen["log"] and "Traceback" not in seen["log"]
    assert [path.name for path in tmp_path.glob("*inputs-*")] == ["inputs-1"]

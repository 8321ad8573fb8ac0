"""A failed check follows a fit into everything that is made from it."""

import json
import warnings
from dataclasses import replace
from pathlib import Path

import geopandas
import pandas as pd
import pytest
import rasterio
from bs4 import BeautifulSoup
from landscape import fitted
from studies import PROJECT, write_study

import geoocc
from geoocc.cli import execute
from geoocc.qgis.plugin import failures
from geoocc.results import fitting, validation, verdicts
from geoocc.results.layers import write_result_layers
from geoocc.results.verdicts import FailedCheckWarning, verdict

NAMES = ("convergence", "approximation", "mesh")
FAILURES = [(), ("mesh",), ("approximation",), ("convergence", "mesh")]


def failing(fit, names):
    checks = [verdict(name, name not in names, "Found.", "Advice.") for name in NAMES]
    return replace(fit, record=fit.record | {"checks": checks})


def tags(path):
    with rasterio.open(path) as dataset:
        return dataset.tags()


def column(path):
    return set(pd.read_csv(path, keep_default_na=False)["failed_checks"])


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("study"))


@pytest.fixture(scope="module")
def fit(project):
    return geoocc.read_project(project).fit()


def never_converge(monkeypatch, module, when=lambda: True):
    solve = module.solve
    monkeypatch.setattr(module, "solve", lambda *given: replace(solve(*given), converged=not when()))


@pytest.mark.parametrize("names", FAILURES)
def test_python_results_name_failures_and_warn_of_a_bad_computation(fit, project, tmp_path, names):
    fit, halves, text = failing(fit, names), project.with_name("halves.gpkg"), ", ".join(names)
    calls = {
        "zones": lambda: fit.zones(halves),
        "predict": lambda: fit.predict(halves),
        "curves": lambda: fit.curves(),
        "summary": lambda: fit.summary(),
        "maps": lambda: fit.write_maps(tmp_path),
        "plot": lambda: fit.plot("curves"),
    }
    found = {}
    for name, call in calls.items():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            found[name] = call()
        warned = [one for one in caught if one.category is FailedCheckWarning]
        assert len(warned) == (names not in [(), ("mesh",)]), name
        assert all(text in str(one.message) and one.filename == __file__ for one in warned)
    for name in ("zones", "predict", "curves"):
        assert set(found[name]["failed_checks"]) == {text}
    assert len(found["maps"]) == 2
    for path in found["maps"]:
        assert tags(path)["GEOOCC_FAILED_CHECKS"] == (text or "none")
        assert ("GEOOCC_WARNING" in tags(path)) == bool(names)
    notices = [" ".join(one.get_text().split()) for one in found["plot"].texts if one.get_gid() == "failed checks"]
    assert len(notices) == bool(names) and all(text in notice for notice in notices)


@pytest.mark.parametrize("names", FAILURES)
def test_the_commands_say_so_and_so_do_their_files(fit, project, tmp_path, capsys, names):
    model, halves, text = tmp_path / "model.geoocc", project.with_name("halves.gpkg"), ", ".join(names)
    failing(fit, names).save(model)
    for command in (
        ["zones", model, halves],
        ["zones", model, halves, "--out", tmp_path / "zones.csv"],
        ["map", model, "--covariate", "elev=50", "--out", tmp_path / "scenario"],
    ):
        assert execute(list(map(str, command))) == 0
        printed, warned = capsys.readouterr()
        assert (f"FAILED checks: {text}" in printed) == bool(names)
        assert warned.count("Warning: ") == bool(names) and text in warned
    assert column(tmp_path / "zones.csv") == {text}
    assert set(geopandas.read_file(tmp_path / "zones.gpkg", layer="zones")["failed_checks"]) == {text}
    assert tags(tmp_path / "scenario/maps/occupancy.tif")["GEOOCC_FAILED_CHECKS"] == (text or "none")


def test_every_layer_of_estimates_names_them(tmp_path_factory, tmp_path):
    write_result_layers(failing(fitted(tmp_path_factory, "trend"), ["mesh"]), tmp_path / "layers.gpkg")
    for layer in ("sites", "regions_district"):
        assert set(geopandas.read_file(tmp_path / "layers.gpkg", layer=layer)["failed_checks"]) == {"mesh"}


def test_a_batch_names_the_species_in_its_table_richness_and_reports(tmp_path, monkeypatch):
    path = write_study(tmp_path, PROJECT.replace('"owl"', '["owl", "wren"]'))
    never_converge(monkeypatch, fitting, when=iter([False, True]).__next__)
    for _ in range(2):  # The second run fits nothing.
        with pytest.warns(FailedCheckWarning, match="^wren: Do not rely") as caught:
            table = geoocc.run_project(path)
        assert sum(one.category is FailedCheckWarning for one in caught) == 1
    assert ["convergence" in text for text in table["failed_checks"]] == [False, True]
    results = tmp_path / "results"
    richness = tags(results / "maps/richness.tif")
    assert "convergence" in richness["GEOOCC_FAILED_CHECKS"] and "wren" in richness["GEOOCC_WARNING"]
    assert "convergence" in json.loads(richness["GEOOCC_FAILED_CHECKS_BY_SPECIES"])["wren"]
    assert column(results / "wren/curves.csv") == {table["failed_checks"][1]}
    owl, wren = (
        BeautifulSoup((results / name / "report.html").read_bytes(), "html.parser") for name in table["folder"]
    )
    assert not owl.select(".unreliable")
    assert all(
        "convergence" in wren.select_one(f"{part} .unreliable").text for part in ("header", "#maps", "#estimates")
    )


def test_a_report_refuses_the_maps_of_a_fit_that_failed(fit, tmp_path):
    failing(fit, ["mesh"]).write_maps(tmp_path)
    with pytest.raises(geoocc.GeooccError, match="other failed checks"):
        failing(fit, []).write_report(tmp_path / "report.html", maps=tmp_path)


@pytest.mark.parametrize(("option", "fits"), [([], [True]), (["--blocks"], [False, True, False, False, False])])
def test_cross_validation_reports_any_fit_that_failed(project, tmp_path, monkeypatch, capsys, option, fits):
    never_converge(monkeypatch, validation, when=iter(fits).__next__)
    assert execute(["cv", str(project), "--out", str(tmp_path), *option]) == 0
    printed, warned = capsys.readouterr()
    assert "FAILED convergence" in printed and "Do not rely" in warned
    assert ("Without fold 2" in printed) == bool(option)
    checks = json.loads((tmp_path / "cv.json").read_bytes())["checks"]
    assert [check["name"] for check in checks if not check["passed"]] == ["convergence"]
    assert column(tmp_path / "cv.csv") == {"convergence"}


def test_a_model_of_the_first_format_carries_its_failures():
    old = geoocc.load(Path(__file__).parent / "formats" / "version-1.geoocc")
    checks = old.checks()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", geoocc.GeooccWarning)
        curves, compared = old.curves(), geoocc.compare(old)
    wanted = ", ".join(checks["name"][~checks["passed"]])
    assert set(curves["failed_checks"]) == set(compared["failed_checks"]) == {wanted}


def test_the_plugin_reads_what_geoocc_writes():
    assert (failures.COMPUTATION, failures.FIELD, failures.TAG) == (verdicts.COMPUTATION, verdicts.COLUMN, verdicts.TAG)
    names = [
        failures.layer_name("Map", failures.parse(verdicts.FailedChecks(one).tags[failures.TAG]), grouped=False)
        for one in FAILURES
    ]
    assert names == [
        "Map",
        "Map (1 failed check)",
        "UNRELIABLE: Map (1 failed check)",
        "UNRELIABLE: Map (2 failed checks)",
    ]

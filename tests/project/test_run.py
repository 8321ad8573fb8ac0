"""Runs, and what they do to a folder that holds earlier results."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from studies import PROJECT, contents, read_band, write_study

import geoocc
from geoocc.errors import GeooccError, GeooccWarning
from geoocc.project.run import validate_project

OTHER = PROJECT.replace("scale(elev)", "1")
# Stops for good after the second file of its results has been written, or has moved into place.
DOOMED = """
import pathlib, sys, time
import geoocc
from geoocc.results import storage
owner, name = {"writing": (storage, "write_table"), "moving": (pathlib.Path, "replace")}[sys.argv[2]]
original = getattr(owner, name)
def stall(*arguments):
    original(*arguments)
    if str(arguments[1]).endswith("fitted.csv"):
        print("now", flush=True)
        time.sleep(600)
setattr(owner, name, stall)
geoocc.run_project(sys.argv[1], fit_only=True)
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    path = write_study(tmp_path_factory.mktemp("study"))
    geoocc.run_project(path)
    return path.parent


@pytest.fixture
def study(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "study")


def test_a_run_writes_everything_and_equals_the_python_fit(finished):
    expected = {"model.geoocc", "summary.csv", "fitted.csv", "fit.json", "curves.csv", "layers.gpkg", "report.html"}
    assert contents(finished / "results").keys() >= expected | {"maps/occupancy.tif", "maps/occupancy.qml"}
    surveys = geoocc.read_surveys(
        finished / "surveys.csv", site="site", detections="owl", x="east", y="north", crs=32633
    )
    fit = geoocc.fit(surveys, occupancy="scale(elev)", detection="wind", covariates={"elev": finished / "dem.tif"})
    assert np.allclose(pd.read_csv(finished / "results/summary.csv")["mean"], fit.summary()["mean"])
    assert (np.diff(read_band(finished / "results/maps/occupancy.tif")[0]) > 0).all()


def test_a_run_removes_only_the_earlier_models_outputs(study):
    maps = study / "results/maps"
    shutil.copy(maps / "occupancy.tif", maps / "mine.tif")
    (maps / "notes.txt").write_text("mine")
    (study / "project.toml").write_text(PROJECT.replace('x = "east"\ny = "north"', "").split("[cov")[0])
    with pytest.warns(GeooccWarning, match="no coordinates"):
        geoocc.run_project(study)
    assert contents(maps).keys() == {"mine.tif", "notes.txt"}
    assert not (study / "results/layers.gpkg").exists()


def test_a_new_fit_sets_the_earlier_maps_aside_with_their_model(study):
    validate_project(geoocc.read_project(study))
    before = contents(study / "results")
    (study / "project.toml").write_text(OTHER)
    with pytest.warns(GeooccWarning, match="moved to"):
        geoocc.run_project(study, fit_only=True)
    assert contents(study / "results/previous") == before
    left = {name for name in contents(study / "results") if not name.startswith("previous/")}
    assert left == {"model.geoocc", "summary.csv", "fitted.csv", "fit.json"}


def test_the_same_fit_keeps_its_maps_and_scores(tmp_path):
    path = write_study(tmp_path)
    validate_project(geoocc.read_project(path))
    geoocc.run_project(path, fit_only=True).write_maps(tmp_path / "results/maps")
    before = contents(tmp_path / "results")
    geoocc.run_project(path, fit_only=True)
    assert contents(tmp_path / "results").keys() == before.keys() >= {"cv.json", "maps/occupancy.tif"}


def test_inputs_are_never_replaced(study):
    (study / "surveys.csv").rename(study / "fitted.csv")
    (study / "project.toml").write_text(PROJECT.replace("surveys.csv", "fitted.csv"))
    before = contents(study)
    with pytest.raises(GeooccError, match="never overwritten"):
        geoocc.run_project(study, study)
    assert contents(study) == before


def test_a_slip_under_maps_is_found_before_the_fit(study):
    (study / "project.toml").write_text(PROJECT + '[maps]\nonly = ["ocupancy"]')
    with pytest.raises(GeooccError, match=r"\[maps\].*Did you mean 'occupancy'"):
        geoocc.read_project(study).design()


def test_regions_are_cut_from_the_boundary(study):
    cut = '[regions]\ncell = { size = "2500 m", shape = "Square" }\n[mesh]\nboundary = "halves.gpkg"\n'
    (study / "project.toml").write_text(PROJECT.replace("scale(elev)", "bym(cell)") + cut)
    assert len(geoocc.read_project(study).design().model.regions["cell"]) == 16


@pytest.mark.parametrize("moment", ["writing", "moving"])
def test_a_killed_run_leaves_readable_results(study, moment):
    results, before = study / "results", contents(study / "results")
    (study / "project.toml").write_text(OTHER)
    with subprocess.Popen([sys.executable, "-c", DOOMED, study, moment], stdout=subprocess.PIPE, text=True) as child:
        reached = child.stdout.readline()
        child.kill()
    assert reached == "now\n"
    after = contents(results)
    if moment == "writing":
        assert after == before
    assert after.keys() >= before.keys()
    assert len(geoocc.load(results).fitted()) == len(pd.read_csv(results / "fitted.csv")) == 80
    with pytest.warns(GeooccWarning, match="moved to"):
        geoocc.run_project(study, fit_only=True)
    assert not list(results.glob(".geoocc-partial*"))

"""Every algorithm through qgis_process, against what the library gives for the same inputs."""

import json
import re
import shutil
import tomllib
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import pytest
import rasterio

import geoocc
from geoocc.gis.gal import gal_text
from geoocc.qgis.plugin.formulas import MODELS

PLACES = {"x": "x", "y": "y", "crs": "EPSG:32628"}
ALGORITHMS = ["buildmesh", "extractcovariates", "fitmodel", "neighbourgraph", "predictmap", "runproject", "zonesummary"]


def plain(study, example):
    """The choices for an example's CSV file."""
    return {
        "SURVEYS": study / "examples" / example / "surveys.csv",
        "SITE": "site",
        "DETECTIONS": ["detected"],
        "RASTERS": [study / "sample_rasters/elevation.tif"],
        **{key.upper(): value for key, value in PLACES.items()},
    }


def points(study, example):
    table = pd.read_csv(study / "examples" / example / "surveys.csv")
    return geopandas.GeoDataFrame(table, geometry=geopandas.points_from_xy(table.x, table.y), crs=PLACES["crs"])


def band(path):
    with rasterio.open(path) as dataset:
        return dataset.read(1, masked=True)


@pytest.fixture(scope="module")
def regional(qgis, study):
    return qgis.run("runproject", PROJECT=study / "examples/regional/project.toml", OUTPUT=study / "résultats")


def test_the_provider_lists_its_algorithms_with_help(qgis):
    assert re.findall(r"geoocc:(\w+)\t", qgis.call("qgis_process", "list").stdout) == ALGORITHMS
    assert "a long table has a row for each visit" in qgis.call("qgis_process", "help", "geoocc:fitmodel").stdout


def test_a_long_csv_file_fits_as_it_does_in_python(qgis, study, tmp_path):
    cover, given = study / "sample_rasters/landcover.tif", plain(study, "spatial")
    extra = {"CLASS_RASTERS": [cover], "DETECTION_FIELDS": ["wind"], "MESH": study / "meshes/mesh.gpkg|layername=mesh"}
    results = qgis.run("fitmodel", **given, **extra, OUTPUT=tmp_path)
    fit = geoocc.fit(
        geoocc.read_surveys(given["SURVEYS"], site="site", detections="detected", **PLACES),
        occupancy="scale(elevation) + landcover + spatial(name='field')",
        detection="wind",
        covariates={"elevation": given["RASTERS"][0], "landcover": {"path": cover, "categorical": True}},
        mesh=study / "meshes/mesh.gpkg",
    )
    np.testing.assert_allclose(pd.read_csv(tmp_path / "fitted.csv")["psi"], fit.fitted()["psi"], atol=1e-4)
    project = tomllib.loads(Path(results["PROJECT"]).read_text(encoding="utf-8"))
    assert project["surveys"]["path"] == given["SURVEYS"].as_posix() and "boundary" in project["mesh"]
    assert Path(results["REPORT"]).is_file() and Path(results["MAPS"][0]).name == "occupancy.tif"


def test_a_wide_table_with_a_layer_of_sites_fits_as_the_long_one_does(qgis, study, tmp_path):
    long = points(study, "static").query("visit <= 3")
    wide = long.pivot(index="site", columns="visit", values=["detected", "wind"])
    wide.columns = ["May", "June", "July", "wind 1", "wind 2", "wind 3"]
    wide.to_excel(tmp_path / "wide.xlsx")
    sites = long.drop_duplicates("site")[["site", "x", "geometry"]].rename(columns={"site": "code"})
    sites[::-1].to_file(tmp_path / "sites.shp")
    given = {"DETECTIONS": ["May", "June", "July"], "DETECTION_FIELDS": ["wind 1"], "KIND": 1, "METHOD": 3}
    joined = {"SITES": tmp_path / "sites.shp", "SITES_ID": "code", "SITE": "site", "SITE_FIELDS": ["x"]}
    qgis.run("fitmodel", SURVEYS=tmp_path / "wide.xlsx", **given, **joined, OUTPUT=tmp_path / "out")
    surveys = geoocc.read_surveys(long, site="site", detections="detected")
    expected = geoocc.fit(surveys, occupancy="scale(x)", detection="scale(wind)", method="ml").summary()
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out/summary.csv")["mean"], expected["mean"], atol=1e-4)


def test_counts_with_no_positions_and_a_typed_formula(qgis, study, tmp_path):
    given = {"SURVEYS": study / "examples/counts/surveys.csv", "SITE": "site", "DETECTIONS": "detected", "KIND": 1}
    results = qgis.run("fitmodel", **given, TRIALS="days", OCCUPANCY_FORMULA="scale(x)", OUTPUT=tmp_path)
    assert pd.read_csv(tmp_path / "summary.csv")["term"].tolist() == ["Intercept", "scale(x)", "Intercept"]
    assert (
        json.loads((tmp_path / "fit.json").read_bytes())["data"]["detections"] == points(study, "counts").detected.sum()
    )
    assert not results["MAPS"]


@pytest.mark.parametrize(
    ("kind", "example", "expected"),
    [
        (2, "regional", "regional"),
        (3, "space-time", "field_2020"),
        (4, "varying-coefficient", "trend"),
        (6, "autologistic", "equilibrium"),
        (7, "spatial-autologistic", "field"),
        (8, "dynamic", "extinction"),
    ],
)
def test_each_model_makes_its_maps(qgis, study, tmp_path, kind, example, expected):
    regions = {"REGIONS": study / "meshes/districts.gpkg"} if not MODELS[kind].seasons else {}
    given = plain(study, example) | regions | {"SEASON": "year", "KIND": kind, "METHOD": 1}
    results = qgis.run("fitmodel", **given, BOUNDARY=study / "meshes/boundary.gpkg", MAX_EDGE="4 km", OUTPUT=tmp_path)
    assert {"occupancy_2020", expected} <= {Path(path).stem for path in results["MAPS"]}
    assert ("iid(year)" in Path(results["PROJECT"]).read_text(encoding="utf-8")) == MODELS[kind].trend


def test_a_failed_check_is_counted_and_logged(qgis, study, tmp_path):
    table = points(study, "static")
    table.assign(gust=2 * table["wind"] + table["detected"] * 100).to_file(tmp_path / "separated.gpkg")
    given = {"SURVEYS": tmp_path / "separated.gpkg", "SITE": "site", "DETECTIONS": "detected", "KIND": 1, "METHOD": 1}
    done = qgis.attempt("fitmodel", **given, DETECTION_FIELDS="gust", OUTPUT=tmp_path / "out")
    answer = json.loads(done.stdout)
    failed = [one for one in json.loads((tmp_path / "out/fit.json").read_bytes())["checks"] if not one["passed"]]
    assert answer["results"]["FAILED_CHECKS"] == len(failed) > 0
    assert failed[0]["advice"] in " ".join(answer["log"]["warning"])


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"DETECTIONS": ["site"]}, "is not a detection"),
        ({"KIND": 3}, "season field"),
        ({"CRS": None}, "Advanced Parameters > CRS of X and Y"),
        ({"SITES": "no.gpkg"}, "no.gpkg"),
    ],
)
def test_bad_input_gives_its_message_and_leaves_nothing(qgis, study, tmp_path, wrong, message):
    done = qgis.attempt("fitmodel", **plain(study, "static") | wrong, OUTPUT=tmp_path / "out")
    assert done.returncode and message in done.stdout + done.stderr and "Traceback" not in done.stdout + done.stderr
    assert not list(tmp_path.iterdir())


def test_a_project_of_many_species_gives_the_maps_of_each(qgis, study, tmp_path):
    project = study / "examples/species/project.toml"
    assert "MAPS" not in qgis.run("runproject", PROJECT=project, CHECK=True, OUTPUT=tmp_path)
    maps = [Path(path) for path in qgis.run("runproject", PROJECT=project, OUTPUT=tmp_path)["MAPS"]]
    species = tomllib.loads(project.read_text(encoding="utf-8"))["surveys"]["detections"]
    assert "richness" in maps[0].name and sum(path.name == "occupancy.tif" for path in maps) == len(species)


def test_predict_map_repeats_a_run_and_takes_a_scenario(qgis, study, regional, tmp_path):
    given = {"MODEL": regional["MODEL"], "SEASONS": "2019, 2020", "ONLY": "occupancy"}
    same = qgis.run("predictmap", **given, CHANGE="2019, 2020", OUTPUT=tmp_path / "same")["MAPS"]
    assert [Path(path).stem[:7] for path in same] == ["occupan", "occupan", "change_", "decline"]
    np.testing.assert_allclose(band(same[0]), band(Path(regional["OUTPUT"], "maps/occupancy_2019.tif")), atol=1e-6)
    higher = shutil.copy(study / "sample_rasters/elevation.tif", tmp_path / "plus haut é.tif")
    with rasterio.open(higher, "r+", IGNORE_COG_LAYOUT_BREAK="YES") as dataset:
        dataset.offsets = [200]
    other = qgis.run("predictmap", **given, REPLACE="elev", SCENARIO=[higher], OUTPUT=tmp_path / "other")["MAPS"]
    assert np.abs(band(other[0]) - band(same[0])).mean() > 0.01


def test_predict_map_takes_a_crs_and_a_cell_size(qgis, regional, tmp_path):
    given = {"MODEL": regional["MODEL"], "SEASONS": "2020", "ONLY": "occupancy", "OUTPUT": tmp_path}
    (path,) = qgis.run("predictmap", **given, MAP_CRS="EPSG:6933", RESOLUTION="2 km")["MAPS"]
    with rasterio.open(path) as dataset:
        assert (dataset.crs.to_epsg(), dataset.res) == (6933, (2000, 2000))


def test_zone_summary(qgis, study, regional, tmp_path):
    zones = study / "meshes/districts.gpkg"
    qgis.run("zonesummary", MODEL=regional["MODEL"], ZONES=zones, ID="code", OUTPUT=tmp_path / "zones é.gpkg")
    found = geopandas.read_file(tmp_path / "zones é.gpkg", layer="zones")
    expected = geoocc.load(regional["MODEL"]).zones(zones, id="code")
    pd.testing.assert_frame_equal(found[["zone", "mean", "p_decline"]], expected[["zone", "mean", "p_decline"]])


def test_build_mesh(qgis, study, tmp_path):
    boundary = study / "meshes/boundary.gpkg"
    qgis.run("buildmesh", BOUNDARY=boundary, MAX_EDGE="2 km", OUTER_EDGE="6 km", OUTPUT=tmp_path / "mesh é.gpkg")
    expected = geoocc.build_mesh(boundary, max_edge=("2 km", "6 km"))
    assert len(geoocc.read_mesh(tmp_path / "mesh é.gpkg").triangles) == len(expected.triangles)


def test_the_sea_as_a_barrier(qgis, study, tmp_path):
    choices = {"BOUNDARY": study / "meshes/boundary.gpkg", "BARRIER_OUTSIDE": True, "MAX_EDGE": "4 km"}
    qgis.run("buildmesh", **choices, OUTPUT=tmp_path / "mesh.gpkg")
    assert geoocc.read_mesh(tmp_path / "mesh.gpkg").barrier.inside.any()
    qgis.run("fitmodel", **plain(study, "static"), **choices, OUTPUT=tmp_path / "results")
    assert geoocc.load(tmp_path / "results").model.mesh.barrier.follows_coast


def test_extract_covariates(qgis, study, tmp_path):
    points(study, "static").to_file(sites := tmp_path / "sites.gpkg")
    elevation, coast = study / "sample_rasters/elevation.tif", study / "meshes/boundary.gpkg"
    given = {"SITES": sites, "RASTERS": [elevation], "DISTANCES": [coast], "RADIUS": "500 m"}
    qgis.run("extractcovariates", **given, OUTPUT=tmp_path / "out.gpkg")
    found = geopandas.read_file(tmp_path / "out.gpkg")
    expected = geoocc.extract(sites, {"elevation": {"path": elevation, "radius": "500 m"}})
    np.testing.assert_allclose(found["elevation"], expected["elevation"], rtol=1e-6)
    assert found["distance to boundary"].median() == 0
    before = sites.read_bytes()
    assert "never overwritten" in qgis.attempt("extractcovariates", **given, OUTPUT=sites).stderr
    assert sites.read_bytes() == before


def test_neighbour_graph(qgis, study, tmp_path):
    districts = study / "meshes/districts.gpkg"
    qgis.run("neighbourgraph", REGIONS=districts, ID="code", OUTPUT=tmp_path / "links.gpkg")
    links = geopandas.read_file(tmp_path / "links.gpkg", layer="links")
    assert 2 * len(links) == geoocc.neighbours(districts, id="code").cardinalities.sum()
    codes = geoocc.neighbours(districts, id="code").unique_ids.tolist()
    rows = dict.fromkeys(codes, ()) | {codes[0]: [codes[-1]], codes[-1]: [codes[0]]}
    (edited := tmp_path / "edited.gal").write_text(gal_text(rows, layer="districts", column="code"))
    qgis.run("neighbourgraph", REGIONS=districts, ID="code", NEIGHBOURS=edited, OUTPUT=tmp_path / "one.gpkg")
    assert len(geopandas.read_file(tmp_path / "one.gpkg", layer="links")) == 1
    qgis.run("neighbourgraph", REGIONS=districts, SIZE="5 km", SHAPE=1, OUTPUT=tmp_path / "cells.gpkg")
    assert geopandas.read_file(tmp_path / "cells.gpkg", layer="regions").area.round(-4).mode()[0] == 25e6

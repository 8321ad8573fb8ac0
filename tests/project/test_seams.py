"""What only shows when surveys, layers, a fit and its saved model are used together."""

import shutil

import geopandas
import numpy as np
import openpyxl
import pandas as pd
import pyogrio
import pytest
import shapely
from studies import CRS, PROJECT, SOUTH, WEST, contents, elevation, write_raster, write_study

import geoocc
from geoocc import GeooccError, GeooccWarning
from geoocc.cli import execute

KEYS = {"site": "site", "detections": "owl", "x": "east", "y": "north", "crs": CRS}


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(write_study(tmp_path / "study").parent)
    return tmp_path / "study"


@pytest.mark.parametrize(
    "layers",
    [
        {"mesh": {"boundary": "halves.gpkg"}},
        {"mesh": {"boundary": "halves.gpkg"}, "occupancy": "spatial()"},
        {"regions": {"half": "halves.gpkg"}, "occupancy": "half"},
        {"covariates": {"elev": "dem.tif"}, "occupancy": "elev"},
        {"template": "dem.tif"},
    ],
)
def test_a_layer_shows_that_every_site_is_swapped(study, layers):
    table = pd.read_csv("surveys.csv")
    degrees = geopandas.points_from_xy(table.east, table.north, crs=CRS).to_crs(4326)
    surveys = geoocc.read_surveys(table.assign(east=degrees.y, north=degrees.x), **KEYS | {"crs": 4326}, missing="drop")
    with pytest.raises(GeooccError, match="would be inside if x and y were swapped") as caught:
        geoocc.fit(surveys, **layers)
    assert len(caught.value.sites) == 80


def test_a_boundary_far_from_every_site_is_pointed_out(study):
    elsewhere = shapely.box(WEST + 90_000, SOUTH, WEST + 99_000, SOUTH + 9_000)
    with pytest.warns(GeooccWarning, match="No site is inside the boundary"):
        geoocc.fit(geoocc.read_surveys("surveys.csv", **KEYS), mesh={"boundary": elsewhere}, method="ml")


@pytest.mark.parametrize("name", ["height", "elev"])
@pytest.mark.parametrize("first", [2020, 2021])
def test_a_dynamic_model_drops_a_site_that_lacks_its_first_seasons_covariate(tmp_path, name, first):
    write_study(tmp_path, years=(2020, 2021, 2022))
    table = pd.read_csv(tmp_path / "surveys.csv")
    lacking = table.east < WEST + 1000
    table = table.assign(height=table.east.mask(lacking))[~lacking | (table.year >= first)]
    write_raster(tmp_path / "dem.tif", np.where(elevation() < 20, np.nan, elevation()))
    model = {"occupancy": name, "colonisation": "1", "extinction": "1", "covariates": {"elev": tmp_path / "dem.tif"}}
    dropped = geoocc.fit(geoocc.read_surveys(table, **KEYS, season="year", missing="drop"), method="ml", **model)
    without = geoocc.fit(geoocc.read_surveys(table.dropna(), **KEYS, season="year"), method="ml", **model)
    assert dropped.record["dropped"]["sites left with no visit"] == table.site[table.height.isna()].nunique() > 0
    assert dropped.record["log_likelihood"] == pytest.approx(without.record["log_likelihood"])
    with pytest.raises(GeooccError, match=f"'{name}'.*missing = "):
        geoocc.fit(geoocc.read_surveys(table, **KEYS, season="year"), method="ml", **model)


def test_nothing_made_from_a_moved_model_overwrites_its_inputs(study, monkeypatch, capsys):
    (study / "results/maps").mkdir(parents=True)
    shutil.copy("dem.tif", "results/maps/occupancy.tif")
    (study / "project.toml").write_text(PROJECT + 'method = "ml"\n[maps]\ntemplate = "results/maps/occupancy.tif"\n')
    assert execute(["fit", "project.toml"]) == 0
    monkeypatch.chdir(moved := shutil.copytree(study, study.with_name("moved")))
    before, model = contents(moved), "results/model.geoocc"
    for command in (
        ["map", model],
        ["zones", model, "halves.gpkg", "--out", "surveys.csv"],
        ["compare", model, str(study / model), "--out", "surveys.csv"],
    ):
        assert execute(command) == 2
        assert "never overwritten" in " ".join(capsys.readouterr().err.split())
    assert contents(moved) == before


@pytest.mark.parametrize("name", ["surveys.csv", "dem.tif", "halves.gpkg"])
def test_a_python_fit_is_not_saved_over_its_inputs(study, name):
    layers = {"covariates": {"elev": "dem.tif"}, "mesh": {"boundary": "halves.gpkg"}}
    fit = geoocc.fit(geoocc.read_surveys("surveys.csv", **KEYS), occupancy="elev", method="ml", **layers)
    with pytest.raises(GeooccError, match="never overwritten"):
        fit.save(name)


@pytest.mark.parametrize(("given", "message"), [({"elev": np.nan}, "finite number"), ({"kind": 9}, "one of: 1, 2")])
def test_a_scenarios_constant_must_be_usable(study, given, message):
    write_raster("kind.tif", (1 + (elevation().T > 90)).astype("uint8"))
    covariates = {"elev": "dem.tif", "kind": {"path": "kind.tif", "categorical": True}}
    surveys = geoocc.read_surveys("surveys.csv", **KEYS)
    with pytest.raises(GeooccError, match=message):
        geoocc.fit(surveys, occupancy="elev + kind", covariates=covariates, method="ml").write_maps(
            "maps", covariates=given
        )


@pytest.mark.parametrize("name", ["s.xlsx", "s.csv"])
@pytest.mark.parametrize("error", ["#REF!", "#DIV/0!", "#VALUE!"])
def test_a_broken_formula_is_no_unmade_visit_and_no_class(tmp_path, name, error):
    def saved(cell):
        rows = [["site", "cover", "y1", "y2"], ["A", "wood", 1, "#N/A"], ["B", error, 0, cell], ["C", "heath", 0, 1]]
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(tmp_path / "s.xlsx")
        pd.DataFrame(rows).to_csv(tmp_path / "s.csv", index=False, header=False)
        return geoocc.read_surveys(tmp_path / name, site="site", detections="y")

    with pytest.raises(GeooccError, match=f"row 3, column 'y2': '{error}' is a spreadsheet's error"):
        saved(error)
    assert saved(0).visit_values("cover").isna().tolist() == [False, True, True, False, False]


def test_a_saved_mesh_opens_styled(study):
    geoocc.build_mesh("halves.gpkg", max_edge="3 km").save("mesh.gpkg")
    assert set(pyogrio.read_dataframe("mesh.gpkg", layer="layer_styles").f_table_name) == {"mesh", "mesh_boundary"}


def test_a_table_of_points_is_placed_by_the_surveys_own_columns(study):
    table = pd.read_csv("surveys.csv").rename(columns={"east": "UTM E", "north": "UTM N", "wind": "x", "owl": "y"})
    surveys = geoocc.read_surveys(table, site="site", detections="y", x="UTM E", y="UTM N", crs=CRS)
    fit = geoocc.fit(surveys, occupancy="elev", covariates={"elev": "dem.tif"}, method="ml")
    fit.save("owl.geoocc")
    found = geoocc.load("owl.geoocc").predict(table.drop_duplicates("site"))
    assert np.allclose(found["mean"], fit.fitted().psi, atol=1e-4)


def test_a_mesh_may_come_from_a_frame_or_from_geometry_in_degrees(study):
    table = pd.read_csv("surveys.csv")
    points = geopandas.points_from_xy(table.east, table.north, crs=CRS).to_crs(4326)
    surveys = geoocc.read_surveys(geopandas.GeoDataFrame(table, geometry=points), site="site", detections="owl")
    outline = geopandas.read_file("halves.gpkg").to_crs(4326).union_all()
    with pytest.raises(GeooccError, match=r"build_mesh\(boundary, crs="):
        geoocc.fit(surveys, mesh=geoocc.build_mesh(outline), method="ml")
    mesh = geoocc.build_mesh(outline, crs=4326, max_edge="3 km")
    assert len(geoocc.fit(surveys, mesh=mesh.to_frame(), method="ml").model.mesh.nodes) == len(mesh.nodes)

"""Maps on a grid that is given as a CRS and a resolution."""

import numpy as np
import pandas as pd
import pytest
import shapely
from landscape import BOUNDARY, COVER, ELEVATION, UTM, fitted, raster, read, survey_table
from pyproj import CRS

import geoocc
from geoocc.cli import execute
from geoocc.errors import GeooccError
from geoocc.gis.crs import Plane, transform_xy
from geoocc.gis.grid import Grid
from geoocc.gis.spacing import Spacing

pytestmark = pytest.mark.filterwarnings("ignore::geoocc.errors.GeooccWarning")

FEET = CRS(2263)
PROJECT = """
[surveys]
path = "surveys.csv"
detections = "seen"
trials = 5
x = "east"
y = "north"
crs = "EPSG:32633"
[model]
method = "laplace"
[maps]
"""


def one_season():
    return survey_table().query("year == 2019")


def surveys_in(crs):
    table = one_season()
    if crs != "local":
        table[["east", "north"]] = transform_xy(table[["east", "north"]], UTM, crs)
    return geoocc.read_surveys(table, site="site", detections="seen", trials=5, x="east", y="north", crs=crs)


@pytest.mark.parametrize(
    ("crs", "resolution", "size"), [("EPSG:3035", "0.25 km", 250), (4326, "0.002°", 0.002), (None, 70, 70)]
)
def test_sites_and_cells_see_the_same_values(tmp_path, crs, resolution, size):
    covariates = {
        "elev": raster(tmp_path / "elev.tif", ELEVATION),
        "cover": {"path": raster(tmp_path / "cover.tif", COVER), "categorical": True},
        "edge": {"path": BOUNDARY.exterior, "distance": True},
    }
    surveys, template = surveys_in(UTM), {"crs": crs, "resolution": resolution}
    occupancy = "scale(elev) + cover + scale(edge)"
    fit = geoocc.fit(surveys, occupancy=occupancy, covariates=covariates, template=template, method="laplace")
    fit.save(tmp_path / "model.geoocc")
    fit = geoocc.load(tmp_path / "model.geoocc")
    (path,) = fit.write_maps(tmp_path, only="occupancy")
    grid = Grid.of(path)
    assert grid.crs.to_epsg() == CRS(crs or UTM).to_epsg()
    assert (grid.transform[0], grid.transform[4]) == pytest.approx((size, -size))
    assert np.array(grid.bounds) / size == pytest.approx(np.round(np.array(grid.bounds) / size))
    rows, columns = (
        np.floor(axis + 1e-6).astype(int) for axis in grid.positions(transform_xy(surveys.xy, UTM, grid.crs))
    )
    mapped = read(path)[0, rows * grid.width + columns]
    assert mapped == pytest.approx(fit.fitted().set_index("site")["psi"][surveys.site_ids].to_numpy(), abs=1e-5)
    assert fit.predict(surveys.xy[:1])["mean"].item() == pytest.approx(mapped[0], abs=1e-6)
    assert fit.zones(shapely.Point(surveys.xy[0]).buffer(0.1))["mapped_share"].item() == 1
    (scenario,) = fit.write_maps(tmp_path / "s", only="occupancy", covariates={"elev": tmp_path / "cover.tif"})
    assert Grid.of(scenario) == grid
    (coarser,) = fit.write_maps(tmp_path / "c", only="occupancy", resolution=2 * size)
    assert (Grid.of(coarser).crs, Grid.of(coarser).transform[0]) == (grid.crs, pytest.approx(2 * size))


def test_a_saved_model_is_mapped_over_its_boundary(tmp_path_factory, tmp_path):
    fit = fitted(tmp_path_factory, "spacetime")
    fit.save(model := tmp_path / "model.geoocc")
    options = ["--only", "occupancy", "--season", "2020", "--crs", "EPSG:3035", "--resolution", "150 m"]
    assert execute(["map", str(model), *options]) == 0
    grid, found = Grid.of(path := tmp_path / "maps" / "occupancy_2020.tif"), read(path)[0]
    xy = transform_xy(grid.centres((0, 0, grid.height, grid.width)), 3035, UTM)
    assert np.array_equal(inside := np.isfinite(found), shapely.contains_xy(BOUNDARY, *xy.T))
    assert inside.sum() == pytest.approx(BOUNDARY.area / 150**2, rel=0.02)
    assert found[inside] == pytest.approx(fit.predict(xy[inside], seasons=2020)["mean"].to_numpy(), abs=1e-6)


@pytest.mark.parametrize(("crs", "resolution", "cells"), [(4326, 0.07, 32), (3857, "10 km", 25)])
def test_a_study_across_the_antimeridian_stays_in_one_piece(tmp_path, crs, resolution, cells):
    table = pd.DataFrame({"x": [179, 179.5, -179.5, -179], "y": [-17, -16, -16.5, -17], "seen": [1, 0, 2, 0]})
    surveys = geoocc.read_surveys(table, detections="seen", trials=3, x="x", y="y", crs=4326)
    (path,) = geoocc.fit(surveys, method="laplace").write_maps(tmp_path, crs=crs, resolution=resolution)
    grid = Grid.of(path)
    assert grid.width == pytest.approx(cells, abs=1)
    assert grid.covers(*grid.positions(transform_xy(table[["x", "y"]], 4326, crs))).all()


@pytest.mark.parametrize(
    ("surveys", "given", "size"),
    [
        (UTM, {"crs": FEET, "resolution": "1 km"}, 3280.8333),
        (4326, {"crs": FEET, "resolution": 100}, 100),
        (4326, {"resolution": "1 km"}, 1000),
        (UTM, {"crs": 3857, "resolution": "1 km"}, 1000),
        ("local", {"resolution": 5}, 5),
        ("local", {"crs": "local", "resolution": "5"}, 5),
    ],
)
def test_a_resolution_is_in_the_units_of_the_maps(surveys, given, size):
    assert Spacing.parse(given, Plane.around([[15, 54]], surveys)).resolution == pytest.approx(size)


@pytest.mark.parametrize(
    ("crs", "options", "message"),
    [
        (UTM, {"crs": 3035}, "needs a `resolution`"),
        (UTM, {"template": "dem.tif", "resolution": 100}, "Both `template` and `resolution`"),
        (UTM, {"template": {"size": 100}}, "unknown key 'size'"),
        (UTM, {"crs": "EPSG:99", "resolution": 100}, "not a known CRS"),
        (UTM, {"crs": 4326, "resolution": "1 km"}, "number of degrees"),
        (UTM, {"crs": 4326, "resolution": 1000}, "number of degrees"),
        (UTM, {"resolution": "0.01 degrees"}, "not in degrees"),
        (UTM, {"crs": FEET, "resolution": 100}, "surveys are in m and the maps in US ft"),
        (UTM, {"resolution": 0}, "greater than zero"),
        (UTM, {"resolution": 1e-300}, "too small"),
        (UTM, {"resolution": "1 cm"}, r'would make [\d,]+ cells.*try "4 m"'),
        (UTM, {"resolution": "100 km"}, "wider than the whole study"),
        (UTM, {"crs": "local", "resolution": 100}, "no CRS on the maps' grid"),
        (UTM, {"crs": "+proj=ortho +lat_0=-60 +lon_0=-160", "resolution": 100}, "no place"),
        (4326, {"resolution": 0.01}, "no unit"),
        ("local", {"crs": 3035, "resolution": 100}, "local coordinates"),
        ("local", {"resolution": "1 km"}, "unit is unknown"),
    ],
)
def test_what_makes_no_grid_is_refused(tmp_path, crs, options, message):
    fit = geoocc.fit(surveys_in(crs), method="ml")
    with pytest.raises(GeooccError, match=message):
        fit.write_maps(tmp_path, **options)


def test_a_resolution_alone_is_ambiguous_if_the_covariates_have_another_crs(tmp_path):
    covariates = {"elev": raster(tmp_path / "elev.tif", ELEVATION)}
    with pytest.raises(GeooccError, match="needs a `crs`, because the covariates are in EPSG:32633"):
        geoocc.fit(surveys_in(4326), occupancy="elev", covariates=covariates, template={"resolution": "200 m"})


def test_the_project_file(tmp_path, capsys):
    one_season().to_csv(tmp_path / "surveys.csv", index=False)
    project = tmp_path / "project.toml"
    for maps, message in {
        'crs = 3035\nresolution = "1 cm"': "would make",
        "crs = 3035": "needs a `resolution`",
        'template = "dem.tif"\ncrs = 3035': "Both `template` and `crs`",
    }.items():
        project.write_text(PROJECT + maps)
        for command in ("check", "fit"):
            assert execute([command, str(project)]) == 2
            assert message in " ".join("".join(capsys.readouterr()).split())
    project.write_text(PROJECT + 'crs = "EPSG:3035"\nresolution = "200 m"')
    before = geoocc.read_project(project).fingerprint()
    assert execute(["run", str(project)]) == 0
    grid = Grid.of(tmp_path / "results" / "maps" / "occupancy.tif")
    assert (grid.crs.to_epsg(), grid.transform[0]) == (3035, 200)
    project.write_text(PROJECT + 'crs = "EPSG:3035"\nresolution = "300 m"')
    assert geoocc.read_project(project).fingerprint() != before

import json
import pickle
import shutil
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import pytest
import rasterio.shutil
import shapely
from raster_files import NORTH, PLANE, UTM, WEST, cell_points, lattice, sample, whole_map, write_raster
from rasterio import Affine

from geoocc.errors import GeooccError, GeooccWarning, gathering
from geoocc.gis.covariates import Covariates, extract
from geoocc.gis.crs import Plane
from geoocc.gis.grid import Grid
from geoocc.gis.recipes import Covariate

RAMP = np.arange(100).reshape(10, 10)


def test_outside_and_nodata_are_told_apart(tmp_path):
    path = write_raster(tmp_path / "a.tif", RAMP.astype("i2"), nodata=11)
    points = cell_points((0, 0), (1, 1), (-1, 3), (9, 9))
    with gathering() as problems:
        sample(path, points)
    assert [problem.sites for problem in problems] == [("s2",), ("s1",)]
    assert "outside" in str(problems[0]) and "nodata" in str(problems[1])
    np.testing.assert_array_equal(sample(path, points, missing="drop"), [0, np.nan, np.nan, 99])


def test_hubbard_brook():
    folder = Path(__file__).parents[3] / "shared" / "data" / "hubbard_brook"
    if not folder.exists():
        pytest.skip("the Hubbard Brook data are absent")
    sites = pd.read_csv(folder / "sites.csv")
    points = shapely.points(sites[["x", "y"]].to_numpy())
    with pytest.raises(GeooccError, match="nodata") as caught:
        extract(points, folder / "elevation.tif")
    assert caught.value.sites == ("150", "181")
    assert extract(points, {"z": {"path": folder / "elevation.tif", "nearest": "100 m"}})["z"].notna().all()


def test_sites_on_cell_edges(tmp_path):
    path = write_raster(tmp_path / "a.tif", RAMP.astype("u1"))
    corners = shapely.points([(WEST, NORTH), (WEST + 30, NORTH - 30), (WEST + 300, NORTH - 300)])
    assert sample(path, corners).tolist() == [0, 11, 99]


def test_scale_offset_and_mask(tmp_path):
    path = write_raster(tmp_path / "a.tif", RAMP.astype("i2"), mask=RAMP != 5, scales=[0.01], offsets=[1e6])
    values = sample(path, cell_points((0, 0), (0, 5), (2, 3)), missing="drop")
    np.testing.assert_allclose(values - 1e6, [0, np.nan, 0.23], atol=1e-9)


@pytest.mark.parametrize("values", [1.7e9 + RAMP / 8, (2**30 + RAMP).astype("i4"), RAMP * 1e-60])
def test_wide_values_are_not_rounded(tmp_path, values):
    covariates = Covariates.create({"x": write_raster(tmp_path / "a.tif", values)}, PLANE)
    np.testing.assert_array_equal(whole_map(covariates), values)


@pytest.mark.parametrize(
    "transform",
    [Affine(20, 0, WEST, 0, -45, NORTH), lattice() @ Affine.rotation(35), Affine(30, 0, WEST, 0, 30, NORTH)],
)
def test_oblong_rotated_and_south_up_cells(tmp_path, transform):
    path = write_raster(tmp_path / "a.tif", RAMP.astype("f4"), transform)
    assert sample(path, cell_points((2, 7), (9, 0), transform=transform)).tolist() == [27, 90]


@pytest.mark.filterwarnings("ignore::geoocc.errors.GeooccWarning")
@pytest.mark.parametrize(
    ("fill", "dtype"), [(np.nan, "f4"), (np.inf, "f8"), (-3.4e38, "f4"), (1e20, "f4"), (-9999, "f4"), (-32768, "i2")]
)
def test_untagged_fill_values_are_nodata(tmp_path, fill, dtype):
    path = write_raster(tmp_path / "a.tif", np.where(RAMP < 30, fill, RAMP).astype(dtype))
    with pytest.raises(GeooccError, match="s0 lies on nodata"):
        sample(path, cell_points((0, 0), (5, 5)))
    blended = whole_map(
        Covariates.create({"x": path}, PLANE, template=Grid.over(Grid.of(path).bounds, PLANE.crs, cells=50))
    )
    assert np.nanmin(blended) >= 30 and np.nanmax(blended) <= 99


def test_fill_values_that_may_be_real(tmp_path):
    corner = cell_points((0, 0))
    assert sample(write_raster(tmp_path / "sea.tif", (RAMP * 20 - 9999).astype("i2")), corner)[0] == -9999
    apart = write_raster(tmp_path / "apart.tif", np.where(RAMP, RAMP, -9999).astype("i2"))
    with pytest.warns(GeooccWarning, match="-9999"):
        sample(apart, corner, missing="drop")
    assert sample({"path": apart, "nodata": False}, corner)[0] == -9999
    cover = write_raster(tmp_path / "cover.tif", np.where(RAMP, RAMP, 255).astype("u1"))
    with pytest.raises(GeooccError, match="nodata = 255"):
        sample(cover, corner)
    assert sample({"path": cover, "nodata": 255}, corner, missing="drop").isna().all()
    assert sample(write_raster(tmp_path / "mask.tif", np.where(RAMP, 0, 255).astype("u1")), corner)[0] == 255


def test_one_band_of_many(tmp_path):
    stack = np.stack([RAMP, RAMP + 100, RAMP + 200]).astype("f4")
    path = write_raster(tmp_path / "a.tif", stack, descriptions=("rain 2019", "rain 2020", "Slope"))
    point = cell_points((0, 1))
    assert [sample({"path": path, "band": band}, point)[0] for band in (2, "slope")] == [101, 201]
    assert extract(point, {"slope": path})["slope"][0] == 201
    assert extract(point, {"x": {"path": path, "band": "rain {season}"}}, season=2020)["x"][0] == 101
    for band, message in [(None, "has 3 bands"), (4, "1 to 3"), ("slop", "Did you mean 'Slope'")]:
        with pytest.raises(GeooccError, match=message):
            sample({"path": path, "band": band}, point)


def test_classes_come_in_code_order_with_their_names(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.array([[10, 2, 1, 3]], "u1"))
    Path(f"{path}.aux.xml").write_text(
        '<PAMDataset><PAMRasterBand band="1"><CategoryNames><Category/><Category>wood</Category>'
        "</CategoryNames></PAMRasterBand></PAMDataset>"
    )
    spec = {"path": path, "categorical": True, "labels": {"3": "wood"}}
    values = sample(spec, cell_points((0, 0), (0, 1), (0, 2), (0, 3), (5, 5)), missing="drop")
    assert values.cat.categories.tolist() == ["wood", "2", "10"]
    assert values.cat.codes.tolist() == [2, 1, 0, 0, -1]
    scenario = Covariates.create({"x": spec}, PLANE).swap({"x": shutil.copy(path, tmp_path / "bare.tif")})
    assert scenario.open().label("x", np.float32(1)) == "wood"
    assert sample({"path": path, "share": "wood"}, cell_points((0, 1), (0, 2))).tolist() == [0, 1]


def test_the_default_template_is_the_finest_on_the_ground_and_follows_a_swap(tmp_path):
    values = RAMP.astype("f4")
    specs = {
        "degrees": write_raster(tmp_path / "d.tif", values, lattice(0.001, 15, 54), "EPSG:4326"),
        "metres": write_raster(tmp_path / "m.tif", values),
        "feet": write_raster(tmp_path / "f.tif", values, lattice(50, 1e6, 2e5), "EPSG:2263"),
    }
    covariates = Covariates.create(specs, PLANE)
    assert covariates.grid == Grid.of(specs["feet"])
    assert covariates.swap({"feet": specs["degrees"]}).grid == Grid.of(specs["metres"])
    chosen = Covariates.create(specs, PLANE, template=specs["degrees"])
    assert chosen.swap({"degrees": specs["feet"]}).grid == chosen.grid
    assert Covariates.create({}, PLANE).grid is None
    with pytest.raises(GeooccError, match="Did you mean 'feet'"):
        covariates.swap({"fet": specs["feet"]})


def test_a_site_beyond_the_template_gets_its_value(tmp_path):
    template = write_raster(tmp_path / "t.tif", np.zeros((2, 2), "u1"), lattice(60, WEST + 120, NORTH - 120))
    path = write_raster(tmp_path / "a.tif", RAMP.astype("f4"))
    assert sample(path, cell_points((0, 0), (9, 9)), template=template).tolist() == [5.5, 93.5]


def test_polygon_sites_get_the_mean_or_the_commonest_class(tmp_path):
    path = write_raster(tmp_path / "a.tif", RAMP.astype("u1"), nodata=0)
    polygons = np.array(
        [
            shapely.box(WEST, NORTH - 60, WEST + 60, NORTH),
            shapely.box(WEST + 52.5, NORTH - 30, WEST + 82.5, NORTH),
            shapely.box(WEST + 91, NORTH - 2, WEST + 91.01, NORTH - 1.99),
            shapely.box(WEST + 270, NORTH - 30, WEST + 400, NORTH),
        ]
    )
    np.testing.assert_allclose(sample(path, polygons), [22 / 3, 1.75, 3, 9], atol=0.02)
    assert sample({"path": path, "categorical": True}, polygons).tolist() == ["1", "2", "3", "9"]


def test_a_saved_recipe_follows_a_moved_project(tmp_path):
    project = tmp_path / "projet é [1]"
    (project / "results").mkdir(parents=True)
    for season in (1, 2):
        write_raster(project / f"a_{season}.tif", (RAMP % (season + 1)).astype("u1"))
    road = geopandas.GeoSeries([shapely.LineString([(WEST, NORTH), (WEST + 300, NORTH)])], crs=UTM).to_crs(4326)
    specs = {
        "x": Covariate.parse(
            "x", {"path": "a_{season}.tif", "share": [1, "b"], "labels": {2: "b"}, "radius": 50}, project
        ),
        "road": {"path": road, "distance": True},
    }
    covariates = pickle.loads(pickle.dumps(Covariates.create(specs, PLANE, seasons=("1", "2"))))
    expected = [whole_map(covariates, name, season="2") for name in specs]
    saved = json.loads(json.dumps(covariates.to_json(project / "results")))
    assert Covariates.from_json(saved, tmp_path / "else" / "where", PLANE) == covariates
    moved = Covariates.from_json(saved, project.rename(tmp_path / "moved") / "results", PLANE)
    np.testing.assert_array_equal([whole_map(moved, name, season="2") for name in specs], expected)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"path": "a.tif", "categorial": True}, "Did you mean 'categorical'"),
        ({"categorical": True}, "no `path`"),
        ({"path": "a.tif", "categorical": "no"}, "true or false"),
        ({"path": "a.tif", "band": True}, "band's number"),
        ({"path": "a.tif", "radius": -5}, "a distance"),
        ({"path": "a.tif", "share": []}, "a class"),
        ({"path": "a.tif", "categorical": True, "radius": 5}, "share = CLASS"),
        ({"path": "a.gpkg", "distance": True, "radius": 5}, "cannot go with"),
        ({"path": "a.tif", "categorical": True, "labels": {"forest": 1}}, "must be a table"),
        ("file:///a.tif", "not a file on this computer"),
        ("/vsimem/a.tif", "not a file on this computer"),
        (5, "path of a raster"),
    ],
)
def test_bad_recipes(spec, message):
    with pytest.raises(GeooccError, match=message):
        Covariate.parse("x", spec)


def test_bad_rasters(tmp_path):
    point = cell_points((199, 0))
    good = write_raster(tmp_path / "good.tif", np.ones((200, 200)))
    (tmp_path / "text.tif").write_text("not a raster")
    (tmp_path / "short.tif").write_bytes(good.read_bytes()[:100_000])
    write_raster(tmp_path / "bare.tif", np.ones((200, 200)), crs=None)
    messages = {
        "none": "does not exist",
        "text": "cannot be read",
        "short": "damaged",
        "bare": "no CRS",
        "{season}": "no season",
    }
    for name, message in messages.items():
        with pytest.raises(GeooccError, match=message):
            sample(tmp_path / f"{name}.tif", point)
    with pytest.raises(GeooccError, match="local coordinates"):
        sample(good, point, plane=Plane(None, None))
    with pytest.raises(GeooccError, match="No site is on it"):
        sample(good, shapely.points([(NORTH, WEST)]))


def test_a_virtual_raster_may_draw_on_local_files_only(tmp_path):
    virtual = tmp_path / "a.vrt"
    rasterio.shutil.copy(write_raster(tmp_path / "a.tif", RAMP.astype("f4")), virtual, driver="VRT")
    assert sample(virtual, cell_points((1, 2)))[0] == 12
    virtual.write_text(virtual.read_text().replace(">a.tif<", ">/vsimem/a.tif<"))
    with pytest.raises(GeooccError, match="draws on"):
        sample(virtual, cell_points((1, 2)))


def test_extract(tmp_path):
    path = write_raster(tmp_path / "dem.tif", RAMP.astype("f4"))
    sites = geopandas.GeoDataFrame(
        {"code": ["007", "far"]}, geometry=cell_points((1, 2), (50, 0)), crs=UTM, index=[9, 4]
    )
    sites.to_crs(4326).to_file(tmp_path / "sites.gpkg")
    for points in (sites, tmp_path / "sites.gpkg"):
        np.testing.assert_array_equal(extract(points, [path], missing="drop")["dem"], [12, np.nan])
        with pytest.raises(GeooccError, match="site far lies outside"):
            extract(points, path, id="code")
    assert "dem" not in sites
    with pytest.raises(GeooccError, match="already have a column"):
        extract(sites, {"Code": path})
    with pytest.raises(GeooccError, match="Several rasters"):
        extract(sites, [path, path])
    sites.loc[4, "geometry"] = None
    with pytest.raises(GeooccError, match="far have no coordinates"):
        extract(sites, path, id="code")
    np.testing.assert_array_equal(extract(sites, path, missing="drop")["dem"], [12, np.nan])

import geopandas
import numpy as np
import pyproj
import pytest
import shapely
from raster_files import NORTH, PLANE, UTM, WEST, cell_points, lattice, sample, whole_map, write_raster
from rasterio import Affine
from rasterio.warp import Resampling, reproject

from geoocc.errors import GeooccError
from geoocc.gis.covariates import Covariates, extract
from geoocc.gis.crs import Plane, transform_xy
from geoocc.gis.grid import Grid

LONGITUDE, LATITUDE = transform_xy([WEST, NORTH], UTM, 4326)[0]
SOURCES = {
    "same": (lattice(), UTM),
    "finer": (lattice(11, WEST - 7, NORTH + 3), UTM),
    "rotated": (lattice(40, WEST + 200, NORTH + 500) @ Affine.rotation(25), UTM),
    "degrees": (lattice(0.0002, LONGITUDE, LATITUDE), "EPSG:4326"),
    "mercator": (lattice(70, *transform_xy([WEST, NORTH], UTM, 3857)[0]), "EPSG:3857"),
}
TEMPLATE = Grid(tuple(lattice())[:6], 45, 40, PLANE.crs)


def patchy(shape, seed=0):
    random = np.random.default_rng(seed)
    values = random.integers(1, 5, shape).astype("f4")
    values[random.random(shape) < 0.1] = values[10:20, 12:25] = np.nan
    return values


def centres(grid):
    return grid.centres((0, 0, grid.height, grid.width))


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    "recipe", [{}, {"categorical": True}, {"share": [1, 3]}, {"radius": "130 m"}, {"nearest": "70 m"}], ids=str
)
def test_sites_and_every_tiling_see_the_same_values(tmp_path, source, recipe):
    path = write_raster(tmp_path / "a.tif", patchy((90, 100)), *SOURCES[source])
    covariates = Covariates.create({"x": {"path": path, **recipe}}, PLANE, template=TEMPLATE)
    whole = whole_map(covariates)
    np.testing.assert_array_equal(whole_map(covariates, tile=13), whole)
    xy = centres(TEMPLATE) + np.random.default_rng(1).uniform(-14, 14, (whole.size, 2))
    sites = covariates.at_sites("x", shapely.points(xy), range(len(xy)), missing="drop").astype(float).to_numpy()
    grid = Grid.of(path)
    on_raster = grid.covers(*grid.positions(transform_xy(xy, UTM, grid.crs)))
    assert np.isfinite(sites).sum() > 500
    np.testing.assert_array_equal(sites[on_raster], whole.ravel()[on_raster])


@pytest.mark.parametrize(
    ("size", "categorical", "method"), [(7, False, "average"), (80, False, "bilinear"), (80, True, "nearest")]
)
def test_resampling_agrees_with_gdal(tmp_path, size, categorical, method):
    values, transform = patchy((220, 220)), lattice(size, WEST - 101, NORTH + 103)
    spec = {"path": write_raster(tmp_path / "a.tif", values, transform), "categorical": categorical}
    expected = np.empty((40, 45), "f4")
    grids = {"src_transform": transform, "dst_transform": lattice(), "src_crs": UTM, "dst_crs": UTM}
    reproject(values, expected, **grids, src_nodata=np.nan, dst_nodata=np.nan, resampling=Resampling[method])
    np.testing.assert_allclose(whole_map(Covariates.create({"x": spec}, PLANE, template=TEMPLATE)), expected, rtol=1e-5)


def test_coarse_cells_get_the_mode_and_the_share(tmp_path):
    values = patchy((120, 135))
    path = write_raster(tmp_path / "a.tif", values, lattice(10))
    specs = {"mode": {"path": path, "categorical": True}, "share": {"path": path, "share": 2}}
    covariates = Covariates.create(specs, PLANE, template=TEMPLATE)
    counts = np.stack([(values == code).reshape(40, 3, 45, 3).sum(axis=(1, 3)) for code in (1, 2, 3, 4)])
    total = np.where(counts.any(axis=0), counts.sum(axis=0), np.nan)
    np.testing.assert_array_equal(whole_map(covariates, "mode"), counts.argmax(axis=0) + 1 + 0 * total)
    np.testing.assert_allclose(whole_map(covariates, "share"), counts[1] / total, rtol=1e-6)


@pytest.mark.parametrize("source", ["degrees", "mercator", "rotated"])
def test_a_sloping_plane_survives_reprojection(tmp_path, source):
    transform, crs = SOURCES[source]
    xy = transform_xy(centres(Grid(tuple(transform)[:6], 150, 150, None)), crs, UTM)
    path = write_raster(tmp_path / "a.tif", ((xy - (WEST, NORTH)) @ (1, 2)).reshape(150, 150), transform, crs)
    result = whole_map(Covariates.create({"x": path}, PLANE, template=TEMPLATE))
    expected = ((centres(TEMPLATE) - (WEST, NORTH)) @ (1, 2)).reshape(result.shape)
    np.testing.assert_allclose(result[15:30, 15:30], expected[15:30, 15:30], atol=5)  # An eighth of a cell.


@pytest.mark.parametrize(
    ("transform", "crs"),
    [*SOURCES.values(), (lattice(100, 1e6, 2e5), "EPSG:2263"), (Affine(20, 9, WEST, 0, -35, NORTH), UTM)],
)
def test_radius_and_nearest_use_ground_distance(tmp_path, transform, crs):
    values = patchy((60, 150)) + np.random.default_rng(2).random((60, 150), "f4")
    path = write_raster(tmp_path / "a.tif", values, transform, crs)
    degrees = transform_xy(centres(Grid.of(path)), crs, 4326)
    plane = Plane.around(degrees, 4326)
    for index in (0, 14 * 150 + 17, 30 * 150 + 64, 59 * 150 + 128):
        metres = pyproj.Geod(ellps="WGS84").inv(*np.broadcast_to(degrees[index], degrees.shape).T, *degrees.T)[2]
        point = shapely.points(degrees[[index]])
        mean = sample({"path": path, "radius": "0.463 km"}, point, plane=plane)[0]
        assert mean == pytest.approx(np.nanmean(values.ravel()[metres <= 463]), abs=0.004)
        metres[np.isnan(values.ravel())] = np.inf
        nearest = sample({"path": path, "nearest": "400 m"}, point, plane=plane)[0]
        assert nearest in values.ravel()[metres <= metres.min() + 0.05]


def test_a_share_in_a_radius_counts_centres_on_the_circle(tmp_path):
    values = np.zeros((9, 9), "u1")
    values[4, 5] = 7
    path = write_raster(tmp_path / "a.tif", values)
    assert sample({"path": path, "share": 7, "radius": "30 m"}, cell_points((4, 4)))[0] == pytest.approx(1 / 5)
    assert sample({"path": path, "share": 7, "radius": "1 m"}, cell_points((4, 5)))[0] == 1


def test_nearest_stops_at_its_distance(tmp_path):
    spec = {"path": write_raster(tmp_path / "a.tif", np.array([[5, 0, 0, 0]], "u1"), nodata=0), "nearest": "60 m"}
    values = sample(spec, cell_points((0, 2), (0, 3), (0, -2), (-3, 0)), missing="drop")
    np.testing.assert_array_equal(values, [5, np.nan, 5, np.nan])


def test_a_radius_of_thousands_of_cells_is_refused(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.zeros((3100, 3100), "u1"))
    with pytest.raises(GeooccError, match="larger cells"):
        sample({"path": path, "radius": "500 km"}, cell_points((0, 0)))


@pytest.mark.parametrize("west", [178, -182])
def test_a_raster_across_the_antimeridian(tmp_path, west):
    path = write_raster(tmp_path / "a.tif", np.array([[1, 2, 3, 4]], "f4"), lattice(1, west, -16), "EPSG:4326")
    xy = np.array([(178.5, -16.5), (179.9, -16.5), (-179.9, -16.5), (181.5, -16.5)])
    plane = Plane.around(xy, 4326)
    assert sample(path, shapely.points(xy), plane=plane).tolist() == [1, 2, 3, 4]
    across = shapely.Polygon([(179, -17), (-179, -17), (-179, -16), (179, -16)])
    assert sample(path, np.array([across]), plane=plane)[0] == 2.5
    template = Grid.over((-182 if west > 0 else 178, -17, -178 if west > 0 else 182, -16), plane.source, resolution=1)
    assert whole_map(Covariates.create({"x": path}, plane, template=template)).tolist() == [[1, 2, 3, 4]]


def test_distance_to_points_lines_and_polygons(tmp_path):
    random = np.random.default_rng(3)
    origin = np.array([WEST, NORTH - 1200])
    features = [
        shapely.LineString(origin + 600 + random.normal(0, 20, (300, 2)).cumsum(axis=0)),
        shapely.MultiPoint(origin + random.uniform(-500, 1500, (9, 2))),
        shapely.Point(origin + 200).buffer(180).difference(shapely.Point(origin + 200).buffer(90)),
    ]
    geopandas.GeoSeries([*features, None], crs=UTM).to_crs(4326).to_file(tmp_path / "features.gpkg")
    spec = {"x": {"path": tmp_path / "features.gpkg", "distance": True}}
    covariates = Covariates.create(spec, PLANE, template=TEMPLATE)
    points = shapely.points(centres(TEMPLATE))
    expected = shapely.distance(points, shapely.GeometryCollection(features))
    np.testing.assert_allclose(whole_map(covariates, tile=16).ravel(), expected, atol=0.01)
    np.testing.assert_array_equal(covariates.at_sites("x", points, range(len(points))), whole_map(covariates).ravel())
    np.testing.assert_allclose(
        extract(geopandas.GeoSeries(points, crs=UTM).to_crs(4326), spec)["x"], expected, atol=0.3
    )


def test_a_distance_is_in_metres_when_the_crs_is_in_feet():
    spec = {"x": {"path": shapely.Point(1e6, 2e5), "distance": True}}
    assert extract(shapely.Point(1e6 + 3937, 2e5), spec, crs=2263)["x"][0] == pytest.approx(1200)

"""Maps of studies at the edge of a world map, round a pole, on far islands, and with polygons for sites."""

import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from geopandas import GeoDataFrame, GeoSeries
from landscape import read
from pyproj import CRS
from raster_files import NORTH, UTM, WEST, lattice, write_raster

import geoocc
from geoocc.gis.cog import stored_windows
from geoocc.gis.crs import Plane, transform_geometry, transform_xy
from geoocc.gis.grid import Grid
from geoocc.project.richness import write_richness
from geoocc.results.canvas import Canvas
from geoocc.results.sources import Sources

pytestmark = pytest.mark.filterwarnings("ignore::geoocc.errors.GeooccWarning")

HALF_WORLD = 20_037_508.342789244
SINUSOIDAL, GOODE = "+proj=sinu +R=6371007.181 +units=m", "ESRI:54052"
FIJI = shapely.Polygon([(178, -19), (-178.5, -19), (-178.5, -16), (178, -16)])


def surveyed(xy, crs, seen=None):
    seen = np.random.default_rng(0).binomial(4, 0.5 * (np.arange(len(xy)) % 3 > 0)) if seen is None else seen
    table = pd.DataFrame({"x": xy[:, 0], "y": xy[:, 1], "seen": seen, "days": 4})
    return geoocc.read_surveys(table, detections="seen", trials="days", x="x", y="y", crs=crs)


def fiji_sites():
    xy = np.random.default_rng(1).uniform((178.2, -18.8), (181.3, -16.2), (60, 2))
    return np.column_stack([(xy[:, 0] + 180) % 360 - 180, xy[:, 1]])


def cells(grid):
    """Each cell's longitude and latitude, and whether it is on the Earth at all."""
    xy = grid.centres((0, 0, grid.height, grid.width))
    degrees = transform_xy(xy, grid.crs, 4326)
    with np.errstate(invalid="ignore"):
        real = np.hypot(*(transform_xy(degrees, 4326, grid.crs) - xy).T) < 1
    return np.nan_to_num(degrees, posinf=0).T, real | bool(grid.turn)


@pytest.fixture(scope="module")
def fiji():
    mesh = {"boundary": GeoSeries([FIJI], crs=4326), "max_edge": "100 km"}
    return geoocc.fit(surveyed(fiji_sites(), 4326), occupancy="spatial()", mesh=mesh, method="laplace")


@pytest.mark.parametrize(
    ("crs", "west"),
    [
        (3857, -HALF_WORLD),
        (3857, 0),
        (6933, -17_367_530),
        (SINUSOIDAL, -20_015_109),
        (8857, -17_243_959),
        ("ESRI:54009", -18_040_096),
        (GOODE, -HALF_WORLD),
    ],
)
def test_fiji_on_a_world_map(fiji, tmp_path, crs, west):
    size = (-west or HALF_WORLD) / 1000
    grid = Grid((size, 0, west, 0, -size, -1_700_000), 2000, 50, CRS(crs))
    (path,) = fiji.write_maps(tmp_path, only="occupancy", template=grid)
    (lon, lat), real = cells(grid)
    wanted = real & (lon % 360 > 178) & (lon % 360 < 181.5) & (np.abs(lat + 17.5) < 1.5)
    found = read(path)[0]
    assert wanted.sum() > 250
    assert np.array_equal(np.isfinite(found), wanted)
    assert found[wanted] == pytest.approx(fiji.predict(np.c_[lon, lat][wanted])["mean"].to_numpy(), abs=1e-5)


@pytest.mark.parametrize("crs", [3857, 4326, SINUSOIDAL])
def test_a_zone_and_a_polygon_across_the_edge_of_a_world_raster(tmp_path, crs):
    grid = Grid((HALF_WORLD / 2000, 0, -HALF_WORLD, 0, -10_000, -1_700_000), 4000, 50, CRS(crs))
    if crs == 4326:
        grid = Grid((0.09, 0, -180, 0, -0.09, -15), 4000, 50, grid.crs)
    east = (cells(grid)[0][0] < 0).reshape(50, 4000).astype(np.float32)
    layer = write_raster(tmp_path / "east.tif", east, rasterio.Affine(*grid.transform), grid.crs.to_wkt())
    fit = geoocc.fit(surveyed(fiji_sites(), 4326), occupancy="east", covariates={"east": layer}, method="laplace")
    share = 1.5 / 3.5
    assert geoocc.extract(GeoSeries([FIJI], crs=4326), {"east": layer})["east"].item() == pytest.approx(share, abs=0.02)
    west_side, east_side = fit.predict([(179, -17), (-179, -17)])["mean"]
    zone = fit.zones(FIJI)
    assert zone["mean"].item() == pytest.approx(west_side + share * (east_side - west_side), abs=0.003)
    assert zone["mapped_share"].item() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("form", ["disc", "box", "ring"])
@pytest.mark.parametrize(("sign", "polar"), [(1, 3413), (-1, 3031)])
def test_a_boundary_round_a_pole(tmp_path, form, sign, polar):
    ring = np.column_stack([np.arange(-179.5, 180), np.full(360, 85.0 * sign)])
    boundary = {
        "disc": GeoSeries([shapely.Polygon(transform_xy(ring, 4326, polar))], crs=polar),
        "box": GeoSeries([shapely.box(-180, 85 * sign, 180, 90 * sign)], crs=4326),
        "ring": GeoSeries([shapely.Polygon(ring)], crs=4326),
    }[form]
    sites = np.random.default_rng(2).uniform((-180, 86), (180, 89.5), (40, 2)) * (1, sign)
    fit = geoocc.fit(surveyed(sites, 4326), mesh={"boundary": boundary, "max_edge": "300 km"}, method="laplace")
    for west in (-180, 0):
        grid = Grid((2, 0, west, 0, -0.5, 90), 180, 360, CRS(4326))
        (path,) = fit.write_maps(tmp_path, template=grid)
        assert np.array_equal(np.isfinite(read(path)[0]), cells(grid)[0][1] * sign > 85)
    (path,) = fit.write_maps(tmp_path, crs=4326, resolution=0.5)
    assert Grid.of(path).bounds[::2] == (-180, 180)
    assert np.isfinite(read(path)[0]).sum() == 720 * 10


def test_holes_lines_and_interruptions_are_cut_too():
    ring = shapely.Point(0, 0).buffer(900_000, 64) - shapely.Point(0, 0).buffer(300_000, 64)
    arctic, equal_area = CRS(6931), CRS(6933)
    for target in (equal_area, CRS(SINUSOIDAL.replace("+R=6371007.181", "+datum=WGS84"))):
        assert transform_geometry(np.array([ring]), arctic, target)[0].area == pytest.approx(ring.area, rel=1e-3)
    greenland = np.array([shapely.box(-50, 62, -30, 75)])
    cut, whole = (transform_geometry(greenland, CRS(4326), crs)[0] for crs in (CRS(GOODE), equal_area))
    assert cut.area == pytest.approx(whole.area, rel=0.02)
    line = transform_geometry(np.array([shapely.LineString([(179, 0), (-179, 0)])]), CRS(4326), CRS(3857))[0]
    assert line.length == pytest.approx(HALF_WORLD / 90, rel=1e-6)


@pytest.mark.parametrize("crs", [3857, SINUSOIDAL, "beyond"])
def test_surveys_across_the_edge_of_their_projection_are_modelled_as_degrees_are(fiji, crs):
    xy = transform_xy(fiji_sites(), 4326, 3857 if crs == "beyond" else crs)
    if crs == "beyond":
        xy[:, 0] %= 2 * HALF_WORLD
    surveys = surveyed(xy, 3857 if crs == "beyond" else crs)
    assert surveys.xy == pytest.approx(surveyed(fiji_sites(), 4326).xy, rel=0.01, abs=1)
    assert surveys.plane.distance(500) == surveys.plane.distance("500 m") == 500
    if crs != SINUSOIDAL:
        corners = shapely.Polygon(transform_xy(shapely.get_coordinates(FIJI), 4326, 3857))
        fit = geoocc.fit(surveys, occupancy="spatial()", mesh={"boundary": corners, "max_edge": 1e5}, method="laplace")
        assert fit.model.mesh.boundary.area == pytest.approx(fiji.model.mesh.boundary.area, rel=1e-4)
        assert fit.predict(xy)["mean"].to_numpy() == pytest.approx(fiji.fitted()["psi"].to_numpy(), abs=0.03)


def test_only_surveys_beside_a_seam_leave_their_projection():
    def kept(longitudes, crs):
        xy = transform_xy([(lon, -17) for lon in longitudes], 4326, crs)
        return Plane.around(xy, crs).crs == CRS(crs)

    assert not kept([177.5, 178.5], 3857)
    assert kept([150, 160], 3857)
    assert kept([-178, -60, 20, 178], 8857)
    assert kept([179, -179], 3832)
    assert kept([179, -179], 32760)


def test_far_islands_cost_only_their_own_tiles(tmp_path):
    counts, maps = [], []
    for gap in (256 * 3, 256 * 48):
        corners = [(WEST - 200_000 + 30 * step, NORTH - 30 * step) for step in (0, gap)]
        islands = [shapely.box(x + 300, y - 6300, x + 6300, y - 300) for x, y in corners]
        sites = np.vstack(
            [np.random.default_rng(3).uniform(*np.reshape(one.bounds, (2, 2)), (20, 2)) for one in islands]
        )
        fit = geoocc.fit(surveyed(sites, UTM), mesh={"boundary": shapely.MultiPolygon(islands)}, method="laplace")
        grid = Grid((30, 0, corners[0][0], 0, -30, NORTH), gap + 256, gap + 256, CRS(UTM))
        counts.append(len(Canvas.of(fit, Sources.of(fit.model, template=grid)).windows(256)))
        (path,) = fit.write_maps(tmp_path, template=grid)
        with rasterio.open(path) as dataset:
            maps.append([dataset.read(1, window=((at, at + 256), (at, at + 256)), masked=True) for at in (0, gap)])
    assert counts == [2, 2]
    assert stored_windows(path, 256) == [(0, 0, 256, 256), (gap, gap, 256, 256)]
    assert [island.count() for pair in maps for island in pair] == [200 * 200] * 4
    write_richness({"one": tmp_path, "other": tmp_path}, tmp_path / "sum")
    with rasterio.open(tmp_path / "sum" / "richness.tif") as dataset:
        far = dataset.read(1, window=((gap, gap + 256), (gap, gap + 256)), masked=True)
    assert far.filled(0) == pytest.approx(2 * maps[1][1].filled(0))


@pytest.mark.parametrize("crs", [UTM, "EPSG:4326"])
def test_a_polygon_site_is_predicted_where_it_was_fitted(crs):
    random = np.random.default_rng(4)
    corners = random.uniform(0, 20_000, (60, 2)) + np.array([WEST, NORTH])
    hooks = [
        shapely.box(x, y, x + 4000, y + 4000) - shapely.box(x + 300, y + 300, x + 4000, y + 4000) for x, y in corners
    ]
    seen = random.binomial(6, 0.6 * (np.sin(corners[:, 0] / 2500) > 0))
    layer = GeoDataFrame({"seen": seen, "days": 6}, geometry=hooks, crs=UTM).to_crs(crs)
    surveys = geoocc.read_surveys(layer, detections="seen", trials="days")
    fit = geoocc.fit(surveys, occupancy="spatial()", mesh={"max_edge": "3 km"}, method="laplace")
    fitted = fit.fitted().set_index("site")["psi"][surveys.site_ids].to_numpy()
    assert np.ptp(fitted) > 0.4
    sites = GeoSeries(surveys.geometry, crs=crs)
    for given in (sites, sites.to_crs(3035)):
        assert fit.predict(given)["mean"].to_numpy() == pytest.approx(fitted, abs=0.005)


def test_a_concave_site_that_steps_across_the_antimeridian(tmp_path):
    corners = np.array([(179, -17), (181, -17), (181, -16), (180.5, -16.8), (179.5, -16), (179, -16)])
    layer = write_raster(tmp_path / "x.tif", np.arange(80.0).reshape(10, 8), lattice(0.5, 178, -14), "EPSG:4326")
    found = []
    for xy in (corners, np.column_stack([(corners[:, 0] + 180) % 360 - 180, corners[:, 1]])):
        shapes = [shapely.Polygon(xy), shapely.box(178.2, -17, 178.4, -16.8)]
        frame = GeoDataFrame({"seen": [1, 0], "days": 3}, geometry=shapes, crs=4326)
        surveys = geoocc.read_surveys(frame, detections="seen", trials="days")
        found.append(np.c_[surveys.xy, geoocc.extract(frame, layer)["x"]])
    assert found[1] == pytest.approx(found[0])

import json
import pickle

import geopandas
import numpy as np
import pytest
import shapely
from pyproj import Geod

from geoocc.errors import GeooccError, GeooccWarning
from geoocc.gis.crs import Plane, parse_crs, transform_xy
from geoocc.gis.layers import read_polygons

UTM = Plane.around([[5e5, 5e6]], 32633)
DEGREES = Plane.around([[15, 45]], 4326)
LOCAL = Plane.around([[0, 0]], "local")


def test_parsing():
    assert parse_crs(" Local ") is None
    assert parse_crs('LOCAL_CS["Undefined Cartesian SRS",UNIT["metre",1]]') is None
    assert parse_crs("EPSG:7405").to_epsg() == 27700
    for wrong in ["EPSG:999999", "EPSG:4978", ""]:
        with pytest.raises(GeooccError):
            parse_crs(wrong)


def test_distances():
    feet = Plane.around([[1e6, 2e5]], 2263)
    assert [UTM.distance(value) for value in ["2.5 km", "2500M", 2500, "2500", np.float64(2500)]] == [2500] * 5
    assert feet.distance("1200 m") == pytest.approx(3937)
    assert (feet.distance(10), LOCAL.distance(10), DEGREES.distance("1 mi")) == (10, 10, 1609.344)
    assert feet.distance(feet.format(39370)) == pytest.approx(39370)
    with pytest.raises(GeooccError, match="degrees"):
        DEGREES.distance(25)
    with pytest.raises(GeooccError, match="no CRS"):
        LOCAL.distance("25 km")


@pytest.mark.parametrize("value", ["1,500 m", "3 parsecs", "-2 km", 0, True, float("nan"), "1e999 m", None])
def test_what_is_not_a_distance(value):
    with pytest.raises(GeooccError, match="radius"):
        UTM.distance(value, "radius")


@pytest.mark.parametrize("centre", [(15, 45), (180, -17), (-70, 88), (0, 0)])
def test_degrees_get_true_distances_whatever_the_row_order(centre):
    xy = np.random.default_rng(0).uniform(-1, 1, (50, 2)) + centre
    xy[:, 0] = (xy[:, 0] + 180) % 360 - 180
    plane = Plane.around(xy, 4326)
    flat = plane.project(xy, 4326)
    ground = Geod(ellps="WGS84").inv(*xy[1:].T, *xy[:-1].T)[2]
    np.testing.assert_allclose(np.linalg.norm(np.diff(flat, axis=0), axis=1), ground, rtol=1e-3)
    np.testing.assert_allclose(plane.unproject(flat, 4326), xy, atol=1e-6)
    assert plane == Plane.around(xy[::-1], 4326) == pickle.loads(pickle.dumps(plane))
    assert plane == Plane.from_json(json.loads(json.dumps(plane.to_json())))


def test_a_kilometre_in_web_mercator_is_a_kilometre_on_the_ground():
    with pytest.warns(GeooccWarning, match="stretches"):
        plane = Plane.around(transform_xy([[10, 60]], 4326, 3857), 3857)
    assert plane.distance("1 km") == pytest.approx(2000, rel=0.005)
    assert plane.distance(1000) == 1000


@pytest.mark.parametrize(
    "shapes",
    [
        [shapely.box(179, -17, -179, -16)],
        [shapely.box(179, -17, 181, -16)],
        [shapely.box(179, -17, 180, -16), shapely.box(-180, -17, -179, -16)],
    ],
)
def test_polygons_keep_their_area_across_the_antimeridian(shapes):
    layer = read_polygons(geopandas.GeoSeries(shapes, crs=4326), what="the reef")
    truth = Geod(ellps="WGS84").geometry_area_perimeter(shapely.box(0, -17, 2, -16).segmentize(0.01))[0]
    assert Plane.around([[179.5, -16.5]], 4326).adopt(layer, "the reef").area.sum() == pytest.approx(truth, rel=1e-5)


def test_adopting_layers():
    layer = geopandas.GeoDataFrame(geometry=[shapely.Point(15, 0, 99)], crs=4326)
    assert UTM.adopt(layer, "it").geometry[0].equals_exact(shapely.Point(5e5, 0), 1e-6)
    assert not UTM.adopt(layer, "it").has_z.any()
    assert DEGREES.adopt(read_polygons(shapely.box(15, 45, 16, 46), what="it"), "it").area[0] > 8e9
    with pytest.raises(GeooccError, match="local coordinates"):
        LOCAL.adopt(layer, "it")
    with pytest.raises(GeooccError, match="no CRS on it"):
        UTM.adopt(layer.set_crs(None, allow_override=True), "it")
    with pytest.raises(GeooccError, match="impossible"):
        UTM.adopt(geopandas.GeoDataFrame(geometry=[shapely.Point(5e5, 5e6)], crs=4326), "it")

"""Sites' positions, and the ways in which they go wrong."""

import geopandas
import numpy as np
import pandas as pd
import pyogrio
import pyproj
import pytest
import shapely
from numpy.testing import assert_allclose

from geoocc.errors import GeooccError
from geoocc.surveys import read_surveys

random = np.random.default_rng(0)
DEGREES = random.uniform([-71.8, 43.9], [-71.6, 44.0], (12, 2))
IDS = [f"S{i}" for i in range(12)]
POINTS = geopandas.GeoDataFrame({"site": IDS, "seen": 1}, geometry=shapely.points(DEGREES), crs=4326)
METRES = shapely.get_coordinates(POINTS.to_crs(26919).geometry)
KEYS = {"site": "site", "detections": "seen"}


def read(xy, crs, site=IDS):
    frame = pd.DataFrame({"site": site, "seen": 1, "x": xy[:, 0], "y": xy[:, 1]})
    return read_surveys(frame, x="x", y="y", crs=crs, **KEYS)


def changed(xy, position):
    return np.vstack([xy[:3], position, xy[4:]])


def steps(surveys):
    return np.hypot(*np.diff(surveys.xy, axis=0).T) * surveys.plane.metres


@pytest.mark.parametrize("crs", [4326, 26919, 3437])
def test_distances_are_those_on_the_ground(tmp_path, crs):
    expected = pyproj.Geod(ellps="WGS84").line_lengths(*DEGREES.T)
    layer = POINTS.to_crs(crs)
    layer.set_geometry(layer.force_3d(300))[::-1].to_file(tmp_path / "sites.gpkg")
    for surveys in (
        read(shapely.get_coordinates(layer.geometry), crs),
        read_surveys(tmp_path / "sites.gpkg", **KEYS),
        read_surveys(pd.DataFrame({"site": IDS, "seen": 1}), sites=layer, **KEYS),
    ):
        assert_allclose(steps(surveys), expected, rtol=1e-3)
        assert not shapely.has_z(surveys.geometry).any()


def test_measured_points_and_plain_tables_in_a_geopackage(tmp_path):
    measured = POINTS.set_geometry(shapely.from_wkt([f"POINT ZM ({x} {y} 3 4)" for x, y in DEGREES]), crs=4326)
    assert_allclose(read_surveys(measured, **KEYS).xy, read(DEGREES, 4326).xy)
    POINTS.drop(columns="seen").to_file(path := tmp_path / "all.gpkg", layer="sites")
    pyogrio.write_dataframe(pd.DataFrame({"site": IDS, "seen": 1}), path, layer="visits")
    assert_allclose(read_surveys(path, sites=path, **KEYS).xy, read(DEGREES, 4326).xy)


def test_polygon_sites_across_the_antimeridian():
    corners = [[(179.99, 10), (-179.99, 10), (-179.99, 10.02), (179.99, 10.02)]]
    shapes = [shapely.Polygon(corners[0]), shapely.Point(-179.9, 10.01)]
    surveys = read_surveys(geopandas.GeoDataFrame({"site": ["A", "B"], "seen": 1}, geometry=shapes, crs=4326), **KEYS)
    assert_allclose(steps(surveys), pyproj.Geod(ellps="WGS84").line_lengths([180, 180.1], [10.01] * 2), rtol=1e-3)
    assert surveys.geometry[0].geom_type == "Polygon"


@pytest.mark.parametrize(
    ("xy", "crs", "message", "sites"),
    [
        (DEGREES, None, "no CRS", []),
        (DEGREES[:, ::-1] * [1, 2], 4326, "swapped", IDS),
        (DEGREES[:, ::-1], 4269, "swapped", IDS),
        (METRES[:, ::-1], 26919, "swapped", IDS),
        (changed(DEGREES, DEGREES[3, ::-1]), 4326, "swapped", ["S3"]),
        (changed(METRES, METRES[3, ::-1]), 26919, "swapped", ["S3"]),
        (METRES, 4326, "probably projected", IDS),
        (DEGREES, 26919, "look like degrees", IDS),
        (changed(DEGREES, [0, 0]), 4326, r"\(0, 0\)", ["S3"]),
        (changed(METRES, [0, 0]), 26919, r"\(0, 0\)", ["S3"]),
        (changed(METRES, [0, 0]), "local", r"\(0, 0\)", ["S3"]),
        (changed(DEGREES, [np.nan, 44]), 4326, "missing", ["S3"]),
    ],
)
def test_bad_coordinates_name_sites_and_cause(xy, crs, message, sites):
    with pytest.raises(GeooccError, match=message) as caught:
        read(xy, crs)
    assert list(caught.value.sites) == sites


def test_one_position_per_site():
    assert len(read(changed(DEGREES, DEGREES[0]), 4326).site_ids) == 12
    assert read(np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), "local", list("ABCD")).xy[0].tolist() == [0, 0]
    assert read(np.array([[5, 6], [np.nan, np.nan]]), "local", "A").xy.tolist() == [[5, 6]]
    with pytest.raises(GeooccError, match="more than one position is given for site S0"):
        read(DEGREES, 4326, [*IDS[:-1], "S0"])


def test_bad_layers():
    bare = POINTS.set_crs(None, allow_override=True)
    assert read_surveys(bare, crs=4326, **KEYS).plane.source.is_geographic
    line = shapely.LineString(DEGREES[:2])
    for layer, keys, message in (
        (bare, {}, "no CRS"),
        (POINTS, {"crs": 26919}, "brings its own"),
        (POINTS.set_geometry([None, *POINTS.geometry[1:]], crs=4326), {}, "missing for site S0"),
        (POINTS.set_geometry([line, *POINTS.geometry[1:]], crs=4326), {}, "site S0 is not one point"),
        (pd.DataFrame({"site": ["A"], "seen": 1, "lat": 44, "lon": 7}), {"x": "lat", "y": "lon", "crs": 4326}, "swap"),
    ):
        with pytest.raises(GeooccError, match=message):
            read_surveys(layer, **keys, **KEYS)

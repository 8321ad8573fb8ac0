import os

import geopandas
import pytest
import shapely

from geoocc.errors import GeooccError, GeooccWarning
from geoocc.gis.layers import layer_names, read_layer, read_polygons, write_layers

SQUARE = geopandas.GeoDataFrame({"fid": ["a"], "geom": [2]}, geometry=[shapely.box(0, 0, 1, 1)], crs=32633)
POINT = geopandas.GeoDataFrame(geometry=[shapely.Point(0, 0)], crs=32633)


def test_choosing_among_layers(tmp_path):
    path = tmp_path / "étude #1.gpkg"
    write_layers(path, {"sites": POINT, "area": SQUARE})
    assert read_polygons(path, what="it")[["fid", "geom"]].to_numpy().tolist() == [["a", 2]]
    assert read_layer(f"{path}|layername=Sites", what="it").geom_type[0] == "Point"
    with pytest.raises(GeooccError, match="sites, area"):
        read_layer(path, what="it")
    with pytest.raises(GeooccError, match="Did you mean 'area'"):
        read_layer(path, what="it", layer="aera")
    with pytest.raises(GeooccError, match="subset"):
        read_layer(f"{path}|layername=area|subset=geom > 3", what="it")


def test_writing_keeps_other_layers(tmp_path):
    write_layers(tmp_path / "a.gpkg", {"mine": POINT, "result": POINT})
    write_layers(tmp_path / "a.gpkg", {"result": SQUARE})
    assert layer_names(tmp_path / "a.gpkg") == {"mine": "Point", "result": "Polygon"}
    assert [path.name for path in tmp_path.iterdir()] == ["a.gpkg"]


@pytest.mark.parametrize("name", ["a.shp", "a.geojson", "a.fgb"])
def test_other_formats(tmp_path, name):
    write_layers(tmp_path / name, {"a": SQUARE})
    layer = read_polygons(tmp_path / name, what="it")
    assert (layer.crs.to_epsg(), layer.area[0]) == (32633, 1)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("absent.gpkg", None, "does not exist"),
        ("broken.gpkg", "not a database", "cannot be read"),
        ("table.csv", "a,b\n1,2\n", "no geometry"),
        ("pointer.vrt", "<OGRVRTDataSource></OGRVRTDataSource>", "held elsewhere"),
    ],
)
def test_files_that_are_not_layers(tmp_path, name, text, message):
    if text:
        (tmp_path / name).write_text(text)
    with pytest.raises(GeooccError, match=message):
        read_layer(tmp_path / name, what="it")


@pytest.mark.skipif(os.name == "nt", reason="pyogrio takes Windows paths as they are")
def test_a_name_that_pyogrio_would_cut_short_is_refused(tmp_path):
    with pytest.raises(GeooccError, match="Rename"):
        write_layers(tmp_path / "a;b.gpkg", {"a": POINT})


def test_polygons_are_repaired():
    bow_tie = shapely.Polygon([(0, 0, 1), (2, 2, 1), (2, 0, 1), (0, 2, 1)])
    overlapping = shapely.MultiPolygon([shapely.box(0, 0, 2, 1), shapely.box(1, 0, 3, 1)])
    mixed = shapely.GeometryCollection([shapely.box(0, 0, 1, 1), shapely.Point(5, 5)])
    with pytest.warns(GeooccWarning, match="left out: 4"):
        layer = read_polygons(geopandas.GeoSeries([bow_tie, overlapping, mixed, None]), what="it")
    assert layer.area.tolist() == [2, 3, 1]
    assert layer.is_valid.all()
    with pytest.raises(GeooccError, match="holds Point"):
        read_polygons(POINT, what="it")
    with pytest.raises(GeooccError, match="not longitudes"):
        read_polygons(geopandas.GeoSeries([shapely.box(5e5, 5e6, 6e5, 6e6)], crs=4326), what="it")

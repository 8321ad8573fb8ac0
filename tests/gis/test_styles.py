from xml.etree import ElementTree

import geopandas
import numpy as np
import pyogrio
import pytest
import shapely
from raster_files import UTM, write_raster

from geoocc.errors import GeooccError
from geoocc.gis import styles

AWKWARD = '<b>&"'


@pytest.mark.parametrize(
    ("kind", "limit", "extent"),
    [
        ("probability", None, (0, 1)),
        ("diverging", 2, (-2, 2)),
        ("diverging", None, (-0.4, 0.4)),
        ("sequential", 12, (0, 12)),
    ],
)
def test_a_raster_ramp_spans_its_limits(tmp_path, kind, limit, extent):
    path = write_raster(tmp_path / "map 2019.1 é.tif", np.array([[-0.33, 0.1, -9999]], "f4"), nodata=-9999)
    assert styles.write_raster_style(path, kind, limit=limit) == tmp_path / "map 2019.1 é.qml"
    renderer = ElementTree.parse(tmp_path / "map 2019.1 é.qml").find("pipe/rasterrenderer")
    assert (float(renderer.get("classificationMin")), float(renderer.get("classificationMax"))) == extent
    items = list(renderer.iter("item"))
    assert tuple(item.get("color") for item in items) == styles.RAMPS[kind]
    np.testing.assert_allclose([float(item.get("value")) for item in items], np.linspace(*extent, 9), atol=1e-9)


def test_limits_are_rounded_up():
    assert [styles.nice_limit(v) for v in ([-2.1, 1], [0.3], [11], [0], [np.nan], [])] == [2.5, 0.3, 12, 1, 1, 1]


def test_default_styles_are_stored_with_their_layers(tmp_path):
    path = tmp_path / "layers.gpkg"
    sites = geopandas.GeoDataFrame(
        {AWKWARD: [0.5], "detected": [1], "geom": [1]}, geometry=[shapely.Point(0, 0)], crs=UTM
    )
    areas = sites[[AWKWARD, "geometry"]].set_geometry(sites.buffer(1))
    styles.write_styled_layers(
        path, {"sites": (sites, styles.sites_style(AWKWARD)), "areas": (areas, styles.mesh_style())}
    )
    styles.write_styled_layers(path, {"areas": (areas, styles.polygons_style(AWKWARD, "diverging", limit=5))})
    table = pyogrio.read_dataframe(path, layer="layer_styles").set_index("f_table_name")
    assert table["useAsDefault"].to_dict() == {"sites": True, "areas": True}
    for name, column in table["f_geometry_column"].items():
        assert pyogrio.read_info(path, layer=name)["geometry_name"] == column
    points, polygons = (ElementTree.fromstring(qml).find("renderer-v2") for qml in table["styleQML"])
    assert points.find("rules")[1].get("filter") == '"<b>&""" >= 0 AND "<b>&""" < 0.2'
    assert polygons.get("attr") == AWKWARD
    assert [float(polygons.find("ranges")[2].get(side)) for side in ("lower", "upper")] == [-1, 1]
    with pytest.raises(GeooccError, match="no field 'psi'"):
        styles.write_styled_layers(path, {"sites": (sites, styles.sites_style())})

import geopandas
import numpy as np
import pytest
import shapely
from libpysal.graph import Graph
from shapely import box

from geoocc import neighbours
from geoocc.errors import GeooccError, gathering
from geoocc.gis.crs import Plane
from geoocc.gis.regions import cut_regions, links, read_regions

SHAPES = {
    "long": box(0, 0, 2e4, 1e4),
    "no shared vertex": box(5e3, 1e4, 15e3, 2e4),
    "corner": box(2e4, -1e4, 3e4, 0),
    "millimetre": box(-1e4, 0, -0.001, 1e4),
    "island": box(0, -1e4, 1e4, -100),
}
LAYER = geopandas.GeoDataFrame({"name": list(SHAPES)}, geometry=list(SHAPES.values()), crs=32633)
LAYER.geometry = LAYER.translate(5e5, 5e6)


@pytest.fixture(scope="module")
def voronoi():
    cells = shapely.voronoi_polygons(shapely.multipoints(np.random.default_rng(0).uniform(0, 100, (80, 2))))
    return read_regions(shapely.intersection(shapely.get_parts(cells), box(0, 0, 100, 100)))


@pytest.mark.parametrize("crs", [32633, 4326, 3035])
def test_who_counts_as_a_neighbour(crs):
    graph = neighbours(LAYER.to_crs(crs), id="NAME")
    assert set(graph.neighbors["long"]) == {"no shared vertex", "corner", "millimetre"}
    assert (graph.n_edges, graph.isolates.tolist()) == (6, ["island"])


def test_adjacency_matches_libpysal(voronoi):
    fuzzy = Graph.build_fuzzy_contiguity(voronoi.to_frame(), buffer=voronoi.tolerance / 2)
    np.testing.assert_array_equal(voronoi.adjacency().toarray(), fuzzy.sparse.toarray())
    assert len(links(voronoi)) == fuzzy.n_edges / 2


def test_one_region_has_no_links():
    assert links(read_regions(box(0, 0, 1, 1))).empty
    assert neighbours(box(0, 0, 1, 1)).isolates.tolist() == ["1"]


def test_locating_agrees_with_brute_force(voronoi):
    xy = np.vstack([np.random.default_rng(1).uniform(-10, 110, (3000, 2)), [np.nan, np.nan]])
    inside = shapely.contains_xy(voronoi.geometry[:, None], *xy.T)
    np.testing.assert_array_equal(voronoi.locate(xy), np.where(inside.any(axis=0), inside.argmax(axis=0), -1))


def test_sites_on_borders_get_one_region_in_any_order_and_crs():
    xy = np.array([(1e4, 1e4), (-0.0005, 5e3), (2e4, 0), (3e4, -1e4)]) + np.array([5e5, 5e6])
    for layer in LAYER, LAYER[::-1], LAYER.segmentize(500).to_crs(4326).to_frame("geometry").assign(name=LAYER.name):
        regions = read_regions(layer, id="name", plane=Plane.around(xy, 32633))
        found = regions.ids[regions.locate(xy, sites=list("abcd"))]
        assert found[[1, 3]].tolist() == ["long", "corner"]
        assert found[0] in ("long", "no shared vertex")


def test_sites_in_no_region_or_in_two_are_named():
    regions = read_regions([box(0, 0, 2, 1), box(1, 0, 3, 1)])
    with gathering() as problems:
        regions.locate([(0.5, 0.5), (1.5, 0.5), (9, 9)], sites=["fine", "twice", "nowhere"])
    assert [problem.sites for problem in problems] == [("nowhere",), ("twice",)]


def test_ids(tmp_path):
    regions = read_regions(LAYER.assign(code=[10.0, 2, 10, 1, 2]), id="code")
    assert regions.ids.tolist() == ["1", "2", "10"]
    assert shapely.area(regions.geometry)[2] == 3e8
    LAYER.to_file(tmp_path / "a.gpkg")
    assert read_regions(tmp_path / "a.gpkg", id="fid").ids.tolist() == list("12345")
    with pytest.raises(GeooccError, match="empty for feature 2"):
        read_regions(LAYER.assign(code=[1, None, 3, 4, 5]), id="code")
    with pytest.raises(GeooccError, match="Did you mean 'name'"):
        read_regions(LAYER, id="nam")


@pytest.mark.parametrize(("shape", "area", "most"), [("hexagon", 100 * np.sqrt(3) / 2, 6), ("square", 100, 8)])
def test_cut_regions_tile_the_boundary_without_slivers(shape, area, most):
    boundary = shapely.Point(3, 7).buffer(52).difference(box(0, 0, 11, 13)).union(box(56, 7, 56.1, 7.1))
    cells = cut_regions(boundary, size=10, shape=shape)
    assert cells.area.sum() == pytest.approx(boundary.area)
    assert cells.union_all().symmetric_difference(boundary).area < 1e-6
    assert cells.area.median() == pytest.approx(area)
    assert cells.area.min() > area / 4.01
    assert np.bincount(np.diff(read_regions(cells).adjacency().indptr)).argmax() == most


def test_cutting_squares_from_a_square_and_refusals():
    assert cut_regions(box(0, 0, 300, 300), size=60, shape="square").area.tolist() == [3600] * 25
    assert len(cut_regions(box(0, 0, 1, 1), size=100)) == 1
    with pytest.raises(GeooccError, match="Check the unit"):
        cut_regions(box(0, 0, 300, 300), size=0.01)
    with pytest.raises(GeooccError, match="hexagon"):
        cut_regions(box(0, 0, 300, 300), size=60, shape="hexagons")

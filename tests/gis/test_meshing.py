import re

import geopandas
import numpy as np
import pytest
import shapely

from geoocc.errors import GeooccError
from geoocc.gis.crs import transform_xy
from geoocc.gis.mesh import read_mesh
from geoocc.gis.meshing import build_mesh
from geoocc.gis.triangles import edge_lengths

SQUARE = shapely.box(0, 0, 300, 300)
SITES = np.random.default_rng(0).uniform(0, 300, (300, 2))


def check(mesh, region, fine, coarse):
    short, middle, long = np.sort(edge_lengths(mesh.nodes[mesh.triangles]), axis=1).T
    assert np.degrees(np.arccos((middle**2 + long**2 - short**2) / (2 * middle * long))).min() > 24.9
    assert long.max() <= coarse
    assert long[mesh.to_frame().sindex.query(region, "intersects")].max() <= fine
    assert mesh.outline.contains(region)
    assert len(read_mesh(mesh.to_frame()).nodes) == len(mesh.nodes)


@pytest.mark.parametrize("seed", range(20))
def test_limits_hold_on_tangled_polygons(seed):
    random = np.random.default_rng(seed)
    shapes = [shapely.Polygon(random.normal(random.uniform(0, 9, 2), random.uniform(0.01, 2), (8, 2))) for _ in "abc"]
    fine = random.uniform(0.2, 1.5)
    coarse, buffer = fine * random.choice([1, 1.2, 1.5, 2, 3.5, 50]), random.choice([0, 0.3, 3])
    mesh = build_mesh(shapes, max_edge=(fine, coarse), buffer=buffer)
    check(mesh, mesh.boundary, fine, coarse)
    assert mesh.outline.exterior.distance(mesh.boundary) >= buffer


def test_a_detailed_coast_is_generalised_but_kept_as_the_mask():
    angle = np.linspace(0, 2 * np.pi, 200_000, endpoint=False)
    radius = 100 + 25 * np.sin(3 * angle) + 5 * np.sin(41 * angle) + np.sin(900 * angle)
    land = shapely.Polygon((radius * [np.cos(angle), np.sin(angle)]).T, [shapely.box(-30, -30, 30, 30).exterior])
    coast = shapely.MultiPolygon([land, shapely.Point(200, 50).buffer(0.01)])
    mesh = build_mesh(coast, max_edge=(8, 40))
    check(mesh, coast, 8, 40)
    assert len(mesh.nodes) < 1300
    assert mesh.boundary.equals_exact(coast, 0)


@pytest.mark.parametrize("coarse", [15, 20, 30, 60])
def test_few_nodes_are_wasted(coarse):
    mesh = build_mesh(SQUARE, max_edge=(15, coarse))
    fewest = (SQUARE.area / 15**2 + (mesh.outline.area - SQUARE.area) / coarse**2) / (np.sqrt(3) / 2)
    assert len(mesh.nodes) < 1.6 * fewest


@pytest.mark.parametrize(
    "sites",
    [SITES, SITES[:2], SITES[:, :1] * [1, 2], SITES[:, :1] * [1, 0], SITES / 30 + np.repeat(SITES[:5], 60, axis=0)],
    ids=["scattered", "two", "collinear", "level", "clustered"],
)
def test_default_meshes_ignore_units_origin_and_row_order(sites):
    mesh = build_mesh(sites=sites)
    diameter = np.linalg.norm(sites[:, None] - sites, axis=2).max()
    check(mesh, shapely.multipoints(sites), diameter / 15, diameter / 5)
    assert 100 < len(mesh.nodes) < 2000
    assert mesh.outline.exterior.distance(shapely.multipoints(sites)) >= diameter / 4.01
    other = build_mesh(sites=sites[::-1] / 0.3048 + 4e6)
    np.testing.assert_array_equal(other.triangles, mesh.triangles)
    np.testing.assert_allclose((other.nodes - 4e6) * 0.3048, mesh.nodes, atol=1e-5)


@pytest.mark.parametrize("shape", [(3, 17), (10, 10), (12, 7), (19, 4), (15, 16), (6, 9)])
def test_a_grid_of_sites_gives_one_mesh_in_any_units(shape):
    sites = np.indices(shape).reshape(2, -1).T * 500
    feet = build_mesh(sites=sites / 0.3048 + (1e6, 5e6))
    np.testing.assert_allclose((feet.nodes - (1e6, 5e6)) * 0.3048, build_mesh(sites=sites).nodes, atol=1e-4)


def test_a_round_boundary_gives_one_mesh_in_any_units():
    mesh = build_mesh(SQUARE, max_edge=(15, 30))
    feet = build_mesh(shapely.transform(SQUARE, lambda xy: xy / 0.3048 + 1e6), max_edge=(15 / 0.3048, 30 / 0.3048))
    np.testing.assert_allclose((feet.nodes - 1e6) * 0.3048, mesh.nodes, atol=1e-5)


def test_sites_in_degrees_sit_in_the_same_triangles_as_in_metres():
    metres = SITES * 100 + (7e5, 6e6)
    layer = geopandas.GeoSeries(shapely.points(transform_xy(metres, 32633, 4326)), crs=4326)
    projectors = build_mesh(sites=metres, crs=32633).projector(metres), build_mesh(sites=layer).projector(layer)
    assert abs(projectors[0] @ projectors[0].T - projectors[1] @ projectors[1].T).max() < 0.02


def test_a_site_just_outside_the_boundary_is_covered_and_a_stray_is_not():
    mesh = build_mesh(SQUARE, sites=[(10, 10), (340, 150), (9000, 0)], max_edge=15)
    near, stray = mesh.edge_length_at([(340, 150), (9000, 0)])
    assert near <= 15
    assert np.isnan(stray)
    assert mesh.boundary.equals(SQUARE)


def test_too_many_nodes_are_refused_with_edges_that_work():
    area = geopandas.GeoSeries([shapely.box(15, 45, 16, 46)], crs=4326)
    with pytest.raises(GeooccError, match="the limit is") as caught:
        build_mesh(area, max_edge=("2 m", "8 m"))
    assert 7_000 < len(build_mesh(area, max_edge=re.findall('"(.*?)"', str(caught.value))).nodes) < 13_000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs a boundary"),
        ({"sites": [(1, 1), (1, 1)]}, "two or more places"),
        ({"sites": SITES, "max_edge": (30, 15)}, "inner edge goes first"),
        ({"sites": SITES, "max_edge": (1, 2, 3)}, "one, or two"),
        ({"sites": SITES, "max_edge": 1e-300}, "the limit is"),
        ({"sites": SITES, "max_edge": 1e5}, "Check the unit"),
        ({"sites": SITES / 100, "crs": 4326, "max_edge": 0.1}, "degrees"),
        ({"boundary": shapely.Polygon([(0, 0), (1, 0), (np.inf, 1), (0, 1)])}, "vertex with no coordinates"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(GeooccError, match=message):
        build_mesh(**options)

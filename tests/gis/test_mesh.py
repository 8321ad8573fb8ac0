import pickle
from pathlib import Path

import geopandas
import numpy as np
import pytest
import shapely
from affine import Affine
from scipy.sparse.linalg import splu
from scipy.special import k1

from geoocc.errors import GeooccError
from geoocc.gis.crs import Plane
from geoocc.gis.layers import layer_names, write_layers
from geoocc.gis.mesh import Mesh, read_mesh
from geoocc.gis.meshing import build_mesh

AREA = shapely.box(5e5, 5e6, 5.1e5, 5.006e6)


@pytest.fixture(scope="module")
def mesh():
    return build_mesh(AREA, crs=32633, max_edge=("700 m", "2 km"))


def test_matrices_integrate_linear_functions_exactly(mesh):
    x, y = (mesh.nodes - mesh.outline.centroid.coords[0]).T
    assert mesh.mass().sum() == pytest.approx(mesh.outline.area)
    assert (mesh.mass(lumped=False) @ x).sum() / mesh.outline.area == pytest.approx(0, abs=1e-6)
    assert (3 * x + 4 * y + 7) @ mesh.stiffness() @ (3 * x + 4 * y + 7) == pytest.approx(25 * mesh.outline.area)
    assert (mesh.precision("3 km") != mesh.precision(3000)).nnz == 0


def test_the_field_converges_to_matern():
    distances = np.array([0.25, 0.5, 1.0, 1.5])
    matern = np.sqrt(8) * distances * k1(np.sqrt(8) * distances)
    errors = []
    for edge in [0.25, 0.125, 0.0625, 0.03125]:
        mesh = build_mesh(shapely.box(-2, -2, 2, 2), max_edge=(edge, 3 * edge))
        centre = mesh.nodes[np.linalg.norm(mesh.nodes, axis=1).argmin()]
        projector = mesh.projector(centre + np.outer([0, *distances], [0.6, 0.8]))
        covariance = projector @ splu(mesh.precision(1, 2)).solve(projector[[0]].toarray()[0])
        errors.append([abs(covariance[0] / 4 - 1), np.abs(covariance[1:] / covariance[0] - matern).max()])
    assert (np.diff(np.log(errors), axis=0) < -np.log(2)).all()
    assert (np.array(errors[-1]) < 0.01).all()


def test_locating_agrees_with_brute_force(mesh):
    west, south, east, north = mesh.outline.buffer(500).bounds
    xy = np.random.default_rng(1).uniform((west, south), (east, north), (2000, 2))
    inside = shapely.intersects_xy(mesh.to_frame().geometry.to_numpy()[:, None], *xy.T)
    triangle, _ = mesh.locate(xy)
    np.testing.assert_array_equal(triangle, np.where(inside.any(axis=0), inside.argmax(axis=0), -1))
    np.testing.assert_allclose(mesh.projector(xy[triangle >= 0]) @ mesh.nodes, xy[triangle >= 0], rtol=1e-12)
    np.testing.assert_array_equal(np.isnan(mesh.edge_length_at(xy)), triangle < 0)


def test_a_node_belongs_to_its_first_triangle(mesh):
    first = [np.flatnonzero((mesh.triangles == node).any(axis=1))[0] for node in range(len(mesh.nodes))]
    assert mesh.locate(mesh.nodes)[0].tolist() == first


def test_grids_agree_with_points_however_tiled(mesh):
    transform = Affine(90, 20, 495000, 25, -110, 5009000)
    rows, columns = np.indices((120, 150)).reshape(2, -1)
    triangle, weights = mesh.locate(np.column_stack(transform @ (columns + 0.5, rows + 0.5)))
    assert 0.1 < (triangle < 0).mean() < 0.9
    tile = (rows >= 37) & (columns >= 51)
    found = mesh.locate_grid(transform @ Affine.translation(51, 37), (83, 99))
    np.testing.assert_array_equal(found[0], triangle[tile])
    np.testing.assert_allclose(found[1], weights[tile], atol=1e-9)


def test_points_off_the_mesh_are_named(mesh):
    with pytest.raises(GeooccError, match="off the mesh: b, c") as caught:
        mesh.projector([(5e5, 5e6), (0, 0), (np.nan, 5e6)], ids=["a", "b", "c"])
    assert caught.value.sites == ("b", "c")


def test_saving_keeps_the_mesh_its_boundary_and_other_layers(mesh, tmp_path):
    path = tmp_path / "study.gpkg"
    write_layers(path, {"boundary": geopandas.GeoDataFrame(geometry=[AREA], crs=32633)})
    mesh.save(path)
    for copy in read_mesh(path), pickle.loads(pickle.dumps(mesh)):
        np.testing.assert_array_equal(copy.nodes, mesh.nodes)
        np.testing.assert_array_equal(copy.triangles, mesh.triangles)
        assert copy.boundary.equals(AREA)
        assert copy.crs == mesh.crs
    Mesh(mesh.nodes, mesh.triangles, mesh.crs).save(path)
    assert read_mesh(path).boundary is None
    assert "boundary" in layer_names(path)


def test_a_mesh_in_degrees_returns_to_the_plane(mesh):
    copy = read_mesh(mesh.to_frame().to_crs(4326)).to_plane(Plane.around(mesh.nodes, 32633))
    np.testing.assert_allclose(copy.nodes, mesh.nodes, rtol=0, atol=0.01)


def test_only_bare_geometry_takes_the_surveys_crs():
    plane = Plane.around([[5e5, 5e6]], 32633)
    assert build_mesh(AREA).to_plane(plane).crs == plane.crs
    with pytest.raises(GeooccError, match="no CRS"):
        build_mesh(geopandas.GeoSeries([AREA])).to_plane(plane)


def test_corners_a_hair_apart_are_joined(mesh):
    corners = mesh.nodes[mesh.triangles] + np.random.default_rng(2).normal(0, 1e-4, (len(mesh.triangles), 3, 2))
    corners[::2] = corners[::2, ::-1]
    layer = geopandas.GeoSeries(shapely.multipolygons(shapely.polygons(corners)[:, None])).force_3d()
    assert len(read_mesh(layer).nodes) == len(mesh.nodes)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ([(4, 0), (8, 0), (8, 4), (4, 4)], "not triangles: 2"),
        ([(4, 0), (5, 0), (6, 0)], "no area: 2"),
        ([(2, 2), (4, 0), (4, 4)], "another triangle's edge"),
        ([(0, 0), (4, 0), (0, 4)], "overlap"),
        ([(1, 1), (5, 1), (1, 5)], "overlap"),
        ([(1, 1), (2, 1), (1, 2)], "overlap"),
    ],
)
def test_what_is_not_a_mesh(other, message):
    with pytest.raises(GeooccError, match=message):
        read_mesh([shapely.Polygon([(0, 0), (4, 0), (0, 4)]), shapely.Polygon(other)])


def test_a_mesh_made_by_fmesher():
    path = Path(__file__).parents[3] / "shared/data/tutorial/mesh.gpkg"
    if not path.exists():
        pytest.skip("the shared data are absent")
    mesh = read_mesh(path)
    assert (len(mesh.nodes), len(mesh.triangles), mesh.crs) == (2217, 4325, None)

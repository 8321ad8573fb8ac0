"""Barriers, against a dense construction and against theory."""

import numpy as np
import pytest
import shapely
from chains import differences
from judged import read, simulate

import geoocc
from geoocc import GeooccError, build_mesh
from geoocc.gis.mesh import read_mesh
from geoocc.gis.triangles import signed_areas
from geoocc.model.blocks import prior_block
from geoocc.model.design import build_design
from geoocc.model.terms import Spatial, Statement

SQUARE = shapely.box(0, 0, 100, 100)
STRAIT = shapely.box(49.9, -500, 50.1, 500)


def covariance(mesh, reach, points):
    projector = mesh.projector(np.array(points, float)).toarray()
    return projector @ np.linalg.solve(mesh.precision(reach).toarray(), projector.T)


def correlation(mesh, reach, points):
    found = covariance(mesh, reach, points)
    return found[0, 1] / np.sqrt(found[0, 0] * found[1, 1])


def design(mesh, table=None):
    return build_design(read(simulate(1, sites=60) if table is None else table), occupancy="spatial()", mesh=mesh)


@pytest.mark.parametrize("share", [0.1, 1.0])
def test_a_given_mesh_has_the_published_precision(share):
    plain, lake = build_mesh(SQUARE, max_edge=(20, 40)), shapely.box(101, 0, 130, 70)
    mesh = design({"path": plain, "barrier": lake, "barrier_range": share}).model.mesh
    np.testing.assert_array_equal(mesh.nodes, plain.nodes)
    size = len(mesh.nodes)
    mass, noise, stiffness = np.zeros(size), np.zeros(size), np.zeros((size, size))
    for triangle in mesh.triangles:
        corners = np.column_stack([np.ones(3), mesh.nodes[triangle]])
        area, gradients = abs(np.linalg.det(corners)) / 2, np.linalg.inv(corners)[1:]
        weight = share**2 if lake.contains(shapely.Point(corners[:, 1:].mean(axis=0))) else 1
        mass[triangle] += area / 3
        noise[triangle] += weight * area / 3
        stiffness[np.ix_(triangle, triangle)] += weight * area * gradients.T @ gradients
    kappa2 = 8 / 30**2
    operator = kappa2 * np.diag(mass) + stiffness
    expected = operator / noise @ operator / (4 * np.pi * kappa2 * 1.5**2)
    np.testing.assert_allclose(mesh.precision(30, 1.5).toarray(), expected, atol=1e-9)
    assert np.allclose(expected, plain.precision(30, 1.5).toarray()) == (share == 1)


def test_the_engine_has_the_same_precision_among_islands():
    mesh = build_mesh([shapely.box(0, 0, 40, 40), shapely.Point(55, 20).buffer(2)], barrier=True, max_edge=(10, 20))
    field = prior_block(
        Spatial(name="", size=len(mesh.nodes), priors=[Statement("range"), Statement("sigma")]), mesh, {}
    )
    precision, old, new = field.precision, [25.0, 1.3], [9.0, 0.5]

    def dense(values):
        return mesh.precision(*values).toarray()

    found = precision.weigh(old)
    summed = sum(weight * matrix for weight, matrix in zip(found.weights, precision.matrices, strict=True))
    np.testing.assert_allclose(summed.toarray(), dense(old), rtol=1e-9, atol=1e-9)
    assert found.log_determinant == pytest.approx(np.linalg.slogdet(dense(old))[1], abs=1e-4)
    slopes = differences(lambda at: np.linalg.slogdet(dense(at))[1], np.array(old), 1e-3)
    np.testing.assert_allclose(found.determinant_slopes, slopes, rtol=1e-4)
    slopes = differences(lambda at: precision.weigh(list(at)).weights, np.array(old))
    np.testing.assert_allclose(found.weight_slopes, slopes, rtol=1e-5, atol=1e-9)
    carried = precision.carry(np.linalg.cholesky(np.linalg.inv(dense(old))), old, new)
    np.testing.assert_allclose(carried.T @ dense(new) @ carried, np.eye(len(carried)), atol=1e-5)


def test_a_narrow_strait_passes_what_theory_says():
    """Across a thin straight barrier the flux is p² / width times the jump, so each wave along it is passed in part."""
    reach, share, width, gap = 40.0, 0.1, 0.2, 5.0
    mesh = build_mesh(SQUARE, barrier=STRAIT, barrier_range=share, max_edge=(4, 12))
    along, across = np.linspace(0, 4, 2000)[:, None], np.linspace(0.025, 150, 3000)
    decay = np.sqrt(8 / reach**2 + along**2)
    passed = 2 * share**2 / width / (decay + 2 * share**2 / width)
    near = (np.exp(-decay * np.abs(across - gap)) + (1 - passed) * np.exp(-decay * (across + gap))) / decay
    far = passed * np.exp(-decay * (across + gap)) / decay
    expected = (2 * near * far).sum() / (near**2 + far**2).sum()
    points = [(50 - gap, 50), (50 + gap, 50)]
    assert correlation(mesh, reach, points) == pytest.approx(expected, abs=0.05)
    assert expected < correlation(build_mesh(SQUARE, max_edge=(4, 12)), reach, points) - 0.1


def test_a_ragged_coast_keeps_its_narrows_and_tames_its_islets():
    random, angle = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 200_000, endpoint=False)
    radius = 30 + 4 * np.sin(5 * angle) + np.sin(37 * angle) + 0.1 * np.sin(900 * angle)
    strait, spit = shapely.LineString([(-60, -3), (0, 0), (60, 9)]), shapely.LineString([(0, -20), (4, -48)])
    main = shapely.Polygon((radius * [np.cos(angle), np.sin(angle)]).T).difference(strait.buffer(0.05))
    islets = (random.uniform(38, 55, 200) * [np.cos(turn := random.uniform(0, np.pi, 200)), np.sin(turn)]).T
    land = shapely.union_all(
        [main, spit.buffer(0.05), *shapely.buffer(shapely.points(islets), random.uniform(0.3, 1.5, 200))]
    )
    mesh = build_mesh(land, barrier=True, max_edge=(4, 12))
    assert len(mesh.nodes) < 3000
    for line, wet in ((strait.intersection(shapely.box(-20, -20, 20, 20)), True), (spit, False)):
        xy = shapely.get_coordinates(shapely.segmentize(line, 0.1))[:-40]
        assert (mesh.barrier.inside[mesh.locate(xy)[0]] == wet).all()
    areas = np.abs(signed_areas(mesh.nodes[mesh.triangles]))
    assert areas[~mesh.barrier.inside].sum() == pytest.approx(land.area, rel=0.07)
    for reach in (5, 15, 60):
        assert np.sqrt(covariance(mesh, reach, islets).diagonal()).max() < 2
    assert covariance(mesh, 12, [(0, 15)])[0, 0] == pytest.approx(1, abs=0.25)


def test_a_barrier_is_fitted_saved_and_forecast(tmp_path):
    table, lake = simulate(1, sites=80, seasons=3), shapely.box(45, -50, 55, 70)
    table = table[~shapely.contains_xy(lake.buffer(-0.3), table["east"], table["north"])]
    options = {"boundary": SQUARE, "barrier": lake, "max_edge": (25, 50)}
    fit = geoocc.fit(read(table), occupancy="spatial(time='ar1')", mesh=options, method="laplace")
    fit.save(tmp_path / "model.geoocc")
    fit.model.mesh.save(tmp_path / "mesh.gpkg")
    loaded, points = geoocc.load(tmp_path / "model.geoocc"), shapely.points([(40, 20), (60, 20)])
    for mesh in (loaded.model.mesh, read_mesh(tmp_path / "mesh.gpkg")):
        assert abs(mesh.precision(30) - fit.model.mesh.precision(30)).max() < 1e-9
        assert not mesh.covers(np.array([[50.0, 20.0]]))[0]
    np.testing.assert_array_equal(*(one.predict(points, seasons=2004)["sd"] for one in (fit, loaded)))


def test_a_beach_is_land_and_the_open_sea_is_named():
    table = simulate(1, sites=60)
    table.loc[table["site"] == 7, "east"] = 100.3
    mesh = design({"boundary": SQUARE, "barrier": True}, table).model.mesh
    beach = mesh.projector([(100.3, 50.0)])
    assert mesh.barrier.on_land(mesh.triangles)[beach.indices[beach.data > 0]].all()
    table.loc[table["site"] == 7, "east"] = 108
    for given in ({"boundary": SQUARE, "barrier": True}, mesh):
        with pytest.raises(GeooccError, match="inside the barrier: 7"):
            design(given, table)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"barrier": True}, "no `boundary`"),
        ({"barrier_range": 0.2}, "no `barrier`"),
        ({"barrier": STRAIT, "barrier_range": 10}, "share of the range"),
        ({"boundary": SQUARE, "barrier": SQUARE.buffer(1)}, "whole study area"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(GeooccError, match=message):
        design(options)


def test_a_barrier_that_misses_the_mesh_is_reported():
    with pytest.warns(geoocc.GeooccWarning, match="no effect"):
        design({"barrier": shapely.box(5000, 0, 5100, 100)})


def test_a_project_file_names_its_barrier(tmp_path):
    for typed, expected in (("true", True), ('"True"', True), ('"lakes.gpkg"', str(tmp_path / "lakes.gpkg"))):
        (tmp_path / "project.toml").write_text(
            f'[surveys]\npath = "a.csv"\ndetections = "y"\n[mesh]\nbarrier = {typed}'
        )
        assert geoocc.read_project(tmp_path).mesh["barrier"] == expected

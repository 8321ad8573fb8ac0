"""The variance that interpolation loses, against dense algebra and against the variances at a triangle's corners."""

from dataclasses import replace
from functools import cache

import geopandas
import msgspec
import numpy as np
import pytest
import shapely
from landscape import BOUNDARY, CENTRES, UTM, effects, exact, fitted, read, static_logits, survey_table
from rigid import with_a_rigid_field
from scipy.spatial import KDTree
from scipy.special import expit, ndtr

import geoocc
from geoocc.results import kernels, prediction
from geoocc.results.prediction import STATISTICS, Predictor
from geoocc.results.quantities import Quantities
from geoocc.results.sources import Places, Sources

pytestmark = pytest.mark.filterwarnings("ignore:'cover' has classes")

INSIDE = CENTRES[shapely.contains_xy(BOUNDARY, *CENTRES.T)]
SOME = INSIDE[300::11]
LEVEL = {"elev": 550.0, "cover": 1.0}
MODELS = {
    "two fields": {"occupancy": "litter + scale(year) + spatial(name='a') + spatial(by=litter, name='b')"},
    "autologistic": {"occupancy": "spatial(name='a') + autologistic()"},
    "dynamic": {"occupancy": "spatial(name='a')", "colonisation": "spatial(name='b')", "extinction": "1"},
    "ar1": {"occupancy": "spatial(time='ar1', name='a')"},
}


@cache
def seasonal_fit(name):
    columns = {"site": "site", "season": "year", "detections": "seen", "trials": "days", "x": "east", "y": "north"}
    surveys = geoocc.read_surveys(survey_table().assign(days=5), crs=UTM, **columns)
    mesh = {"boundary": BOUNDARY, "max_edge": (1000, 3000)}
    return geoocc.fit(surveys, mesh=mesh, method="laplace", **MODELS[name])


def with_field(fit, field):
    """The static fit with these draws of its field, and with coefficients of zero."""
    ((_, term),) = fit.model.terms
    draws = np.zeros((len(fit.draws), field.shape[1]), np.float32)
    draws[term.start : term.start + term.size] = field
    return replace(fit, draws=draws)


def gaussian(covariance, count):
    return np.linalg.cholesky(covariance) @ np.random.default_rng(0).standard_normal((len(covariance), count))


def joint_draws(fit, xy, step, given=None, **columns):
    """Places by draws of a quantity, with each point as a zone of its own."""
    sources, count = replace(Sources.of(fit.model, given), columns=frozenset(columns)), len(xy)
    quantities = Quantities(sources)
    predictor = Predictor(fit, quantities, [(kernels.ACCUMULATE, step(quantities))])
    places = Places.at(sources, shapely.points(xy), table=lambda name, _: np.full(count, columns[name]))
    alone = {"one_site": np.ones(count, bool), "extent": np.zeros(count)}
    return predictor.averages(places, np.arange(count), np.ones(count), **alone).draws[:, 0]


def the_field(quantities):
    return quantities.get("field", 0)


def prior(mesh, reach, sigma=1.0):
    return np.linalg.inv(mesh.precision(reach, sigma).toarray())


def field_statistics(fit, xy):
    return fit.predict(xy, quantity="field")[list(STATISTICS)].to_numpy().T


@pytest.mark.parametrize("reach", [1200, 3000])
def test_nodes_are_as_uncertain_as_the_ground_between_them(tmp_path_factory, reach):
    fit = fitted(tmp_path_factory, "static")
    mesh = geoocc.build_mesh(BOUNDARY.envelope.buffer(2500), crs=UTM, max_edge=(600, 1200))
    ((_, term),), sites = fit.model.terms, INSIDE[::97]
    observed = mesh.projector(sites).toarray()
    covariance = np.linalg.inv(mesh.precision(reach).toarray() + 0.5 * observed.T @ observed)
    part = fit.model.parts["occupancy"]
    term = msgspec.structs.replace(term, size=len(mesh.nodes), start=len(fit.draws))
    parts = fit.model.parts | {"occupancy": msgspec.structs.replace(part, terms=[term])}
    draws = np.vstack([np.zeros((len(fit.draws), 4000)), gaussian(covariance, 4000)]).astype(np.float32)
    fit = replace(fit, model=replace(fit.model, mesh=mesh, parts=parts), draws=draws)

    def by_distance(xy, sd):
        near = shapely.contains_xy(BOUNDARY.envelope.buffer(1000), *xy.T)
        band = np.digitize(KDTree(sites).query(xy[near])[0], [400, 800])
        return np.bincount(band, sd[near]) / np.bincount(band)

    centres = mesh.nodes[mesh.triangles].mean(axis=1)
    at_nodes = by_distance(mesh.nodes, np.sqrt(covariance.diagonal()))
    between = mesh.projector(centres).toarray()
    interpolated = np.sqrt(np.einsum("ij,jk,ik->i", between, covariance, between, optimize=True))
    assert (by_distance(centres, interpolated) < 0.96 * at_nodes).all()
    assert by_distance(centres, field_statistics(fit, centres)[1]) == pytest.approx(at_nodes, rel=0.03)


@pytest.mark.parametrize(("reach", "sigma"), [(30, 1), (1500, 1e-4), (1500, 100), (50_000, 1)])
def test_a_gaussian_field_gets_the_variance_of_its_corners(tmp_path_factory, reach, sigma):
    fit = fitted(tmp_path_factory, "static")
    covariance, between = prior(fit.model.mesh, reach, sigma), fit.model.mesh.projector(SOME)
    field = sigma * np.arange(len(covariance))[:, None] / 20 + gaussian(covariance, 16_000)
    mean, sd, *quantiles = field_statistics(with_field(fit, field), SOME)
    assert mean == pytest.approx(between @ field.mean(axis=1), abs=1e-3 * sigma)
    assert sd == pytest.approx(np.sqrt(between @ covariance.diagonal()), rel=0.02)
    assert sd == pytest.approx(np.sqrt(between @ field.var(axis=1)), rel=1e-3)
    assert (quantiles - mean) / sd == pytest.approx(np.outer([-1.96, 0, 1.96], np.ones(len(SOME))), abs=0.07)
    draws = joint_draws(with_field(fit, field), SOME, the_field)
    assert draws.mean(axis=1) == pytest.approx(between @ field.mean(axis=1), abs=1e-3 * sigma)
    assert draws.std(axis=1) == pytest.approx(np.sqrt(between @ covariance.diagonal()), rel=0.03)


def test_nothing_is_added_where_nothing_was_lost(tmp_path_factory):
    fit = fitted(tmp_path_factory, "static")
    nodes, field = fit.model.mesh.nodes, effects(fit, "field")
    inner = shapely.contains_xy(BOUNDARY, *nodes.T)
    assert field_statistics(fit, nodes[inner]) == pytest.approx(exact(field[inner]), abs=2e-3)
    rigid = with_a_rigid_field(fit)
    wanted = exact(fit.model.mesh.projector(SOME) @ effects(rigid, "field"))
    assert field_statistics(rigid, SOME) == pytest.approx(wanted, abs=2e-3)
    assert exact(joint_draws(rigid, SOME, the_field)) == pytest.approx(wanted, abs=2e-3)


def test_a_map_keeps_its_mean_and_agrees_with_points(tmp_path_factory, tmp_path):
    fit = fitted(tmp_path_factory, "static")
    occupancy, field = map(read, fit.write_maps(tmp_path, only=["occupancy", "field"]))
    known = np.isfinite(occupancy[0])
    interpolated = exact(expit(static_logits(fit)[known]))
    assert occupancy[0, known] == pytest.approx(interpolated[0], abs=1e-4)
    assert occupancy[1, known].mean() > 1.01 * interpolated[1].mean()
    assert occupancy[:, known] == pytest.approx(fit.predict(CENTRES[known])[list(STATISTICS)].to_numpy().T, abs=1e-5)
    assert field[:5, known] == pytest.approx(field_statistics(fit, CENTRES[known]), abs=1e-5)
    assert (np.diff(occupancy[2:, known], axis=0) >= 0).all()


def test_probabilities_are_those_of_the_restored_logit(tmp_path_factory):
    fit = fitted(tmp_path_factory, "static")
    covariance = prior(fit.model.mesh, 1200, 2)
    field = gaussian(covariance, 50_000) + 1.5
    found = with_field(fit, field).predict(SOME, covariates=LEVEL)
    between = fit.model.mesh.projector(SOME)
    scores = np.sort(np.random.default_rng(1).standard_normal(50_000))
    wanted = exact(expit(1.5 + np.sqrt(between @ covariance.diagonal())[:, None] * scores))
    spread = found[list(STATISTICS[1:])].to_numpy().T
    assert spread == pytest.approx(wanted[1:], abs=0.015)
    assert found["mean"].to_numpy() == pytest.approx(expit(between @ field).mean(axis=1), abs=1e-4)


def nearly_linear(fit):
    """Draws so near zero that every quantity is linear in them, with rough fields that depend on one another."""
    count, nodes = 20_000, len(fit.model.mesh.nodes)
    random = np.random.default_rng(2)
    draws, shared = 0.2 * random.standard_normal((len(fit.draws), count)), random.standard_normal((nodes, count))
    for _, term in fit.model.terms:
        copies = term.size // nodes
        draws[term.start : term.start + term.size] += np.tile(shared, (copies, 1))
        draws[term.start : term.start + term.size] += 0.5 * random.standard_normal((term.size, count))
    stated = {"range": 500.0, "sigma": 0.02, "rho": 0.7}
    hyperparameters = np.array([[stated[one.parameter]] for _, term in fit.model.terms for one in term.priors])
    return replace(fit, draws=(0.05 * draws).astype(np.float32), hyperparameters=np.tile(hyperparameters, count))


def constants(fit):
    return {"litter": -0.8} if "litter" in fit.model.parts["occupancy"].variables else None


def summarise(fit, xy, step, operation=kernels.SUMMARISE):
    sources = Sources.of(fit.model, constants(fit))
    quantities = Quantities(sources)
    predictor = Predictor(fit, quantities, [(operation, step(quantities))])
    return predictor.summaries(Places.at(sources, shapely.points(xy)))[0][0]


@pytest.mark.parametrize(
    ("name", "quantity", "season"),
    [
        ("two fields", "occupancy", 0),
        ("two fields", "b", 0),
        ("autologistic", "occupancy", 3),
        ("autologistic", "equilibrium", 1),
        ("autologistic", "change", 2),
        ("dynamic", "occupancy", 1),
        ("dynamic", "colonisation", 1),
        ("dynamic", "change", 3),
        ("ar1", "a", 2),
        ("ar1", "occupancy", 5),
        ("ar1", "change", 3),
        ("ar1", "change", 5),
    ],
)
def test_every_quantity_gets_the_variance_of_its_corners(name, quantity, season):
    fit = nearly_linear(seasonal_fit(name))
    between = fit.model.mesh.projector(SOME)
    corners = np.unique(between.indices)

    def step(quantities):
        return quantities.change(0, season) if quantity == "change" else quantities.get(quantity, season)

    at_corners = summarise(fit, fit.model.mesh.nodes[corners], step)[1]
    wanted = np.sqrt(between[:, corners] @ at_corners**2)
    assert summarise(fit, SOME, step)[1] == pytest.approx(wanted, rel=0.005)
    assert joint_draws(fit, SOME, step, constants(fit)).std(axis=1) == pytest.approx(wanted, rel=0.025)


def test_a_static_field_cancels_in_the_chance_of_decline():
    fit = nearly_linear(seasonal_fit("two fields"))
    part = fit.model.parts["occupancy"]
    trend = (part.transform @ fit.draws[part.start : part.start + 3])[part.coefficient_names.index("scale(year)")]
    found = summarise(fit, SOME, lambda quantities: quantities.change(0, 3), kernels.SHARE_NEGATIVE)[0]
    assert found == pytest.approx(np.full(len(SOME), (trend < 0).mean()), abs=0.002)


def test_the_chance_of_decline_has_a_changing_field_s_full_variance():
    fit = nearly_linear(seasonal_fit("ar1"))
    ((_, term),), nodes = fit.model.terms, len(fit.model.mesh.nodes)
    fit.draws[term.start : term.start + nodes] += 0.04
    steps = effects(fit, "a")[nodes : 2 * nodes] - effects(fit, "a")[:nodes]
    wanted = ndtr(0.04 / np.sqrt(fit.model.mesh.projector(SOME) @ steps.var(axis=1)))
    found = summarise(fit, SOME, lambda quantities: quantities.change(0, 1), kernels.SHARE_NEGATIVE)[0]
    assert found == pytest.approx(wanted, abs=0.012)


def test_intervals_are_smooth_and_joint_draws_are_continuous(tmp_path_factory):
    fit = fitted(tmp_path_factory, "static")
    mesh = fit.model.mesh
    field = gaussian(prior(mesh, 1200), 1000) ** 2
    fit, transect = with_field(fit, field), np.linspace(INSIDE[0], INSIDE[-1], 4000)
    assert len(np.unique(mesh.locate(transect)[0])) > 8
    wanted = exact(field)[2:] @ mesh.projector(transect).T
    assert field_statistics(fit, transect)[2:] == pytest.approx(wanted, abs=5e-3)
    draws = joint_draws(fit, transect, the_field)
    assert np.diff(draws, axis=0).std(axis=1).max() < 0.1 * draws.std()


def test_a_point_does_not_depend_on_the_others(tmp_path_factory, monkeypatch):
    fit = fitted(tmp_path_factory, "spacetime")
    together = fit.predict(SOME, seasons=[2020, 2023])[list(STATISTICS)].to_numpy()[1::2]
    order = np.random.default_rng(0).permutation(len(SOME))
    monkeypatch.setattr(prediction, "_PLACES_AT_ONCE", 17)
    assert np.array_equal(fit.predict(SOME[order], seasons=2023)[list(STATISTICS)].to_numpy(), together[order])


def test_named_new_groups_leave_a_field_as_it_is(tmp_path_factory):
    fit = fitted(tmp_path_factory, "spacetime")
    fit = replace(fit, hyperparameters=0 * fit.hyperparameters)

    def step(quantities):
        return quantities.get("occupancy", 1)

    assert joint_draws(fit, SOME, step, plot=99.0) == pytest.approx(joint_draws(fit, SOME, step), abs=1e-5)


def test_lost_variance_averages_out_as_a_zone_grows(tmp_path_factory):
    fit = fitted(tmp_path_factory, "static")
    mesh = fit.model.mesh
    fit = with_field(fit, gaussian(prior(mesh, 1200), 1000))
    psi = expit(mesh.projector(CENTRES) @ effects(fit, "field"))
    clear = INSIDE[shapely.contains_xy(BOUNDARY.buffer(-800), *INSIDE.T)]
    centre = clear[mesh.locate(clear)[1].min(axis=1).argmax()]
    squares = shapely.buffer(shapely.Point(centre), [50, 150, 350, 750], cap_style="square")
    found = fit.zones(geopandas.GeoDataFrame(geometry=squares, crs=UTM).to_crs(3857), covariates=LEVEL)
    interpolated = exact(np.array([psi[shapely.contains_xy(one, *CENTRES.T)].mean(axis=0) for one in squares]))
    assert found["mean"].to_numpy() == pytest.approx(interpolated[0], abs=1e-4)
    assert found["sd"][0] == pytest.approx(fit.predict(centre, covariates=LEVEL)["sd"].item(), rel=0.05)
    widening = found["sd"].to_numpy() / interpolated[1]
    assert widening[0] > widening[1] > widening[2] > 1.01
    assert widening[3] == pytest.approx(1, abs=1e-3)

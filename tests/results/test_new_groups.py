"""Groups that the surveys never met, in means over areas, against dense quadrature of each draw."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import shapely
from geopandas import GeoDataFrame
from landscape import BOUNDARY, CENTRES, ELEVATION, SHAPE, coefficients, effects, raster, survey_table
from raster_files import NORTH, UTM, WEST
from scipy.special import expit

import geoocc
from geoocc.report.subject import Subject
from geoocc.results.scores import statistics

pytestmark = pytest.mark.filterwarnings("ignore::geoocc.results.verdicts.FailedCheckWarning")

SIGMAS = [0.0, 1.5, 30.0]
SLOPE = (ELEVATION.astype(float) - 560) / 80
TOLERANCE = 0.003


def cells(row, column, height, width):
    west, north = WEST + 100 * column, NORTH - 100 * row
    return shapely.box(west, north - 100 * height, west + 100 * width, north)


@pytest.fixture(scope="module")
def fit_with(tmp_path_factory):
    """Fits formulas to the landscape. No site lies in its first six rows, so the `tile`s there are new groups."""
    folder = tmp_path_factory.mktemp("groups")
    raster(folder / "slope.tif", SLOPE.astype(np.float32))
    tiles = [cells(row, column, 1, 1) for row in range(6) for column in range(SHAPE[1])]
    tiles += [cells(6, 0, 34, 25), cells(6, 25, 34, 25)]
    layer = GeoDataFrame({"code": [f"t{number}" for number in range(len(tiles))]}, geometry=tiles, crs=UTM)
    table = survey_table().assign(days=5, t=lambda rows: rows["year"] - 2020)
    table["period"] = table["year"].map({2019: "early", 2020: "middle", 2022: "late"})
    options = {"site": "site", "detections": "seen", "trials": "days", "x": "east", "y": "north", "crs": UTM}
    surveys = geoocc.read_surveys(table, season="year", **options)

    @cache
    def fit(occupancy, **parts):
        return geoocc.fit(
            surveys,
            occupancy=occupancy,
            covariates={"slope": folder / "slope.tif"},
            regions={"tile": {"path": layer, "id": "code"}} if "tile" in occupancy else None,
            mesh={"boundary": BOUNDARY, "max_edge": (1000, 3000)},
            method="laplace",
            **parts,
        )

    return fit


def with_sigmas(fit, *sigmas, draws=20):
    """The first few draws, with each term's sigma within a tenth of a chosen value."""
    hyperparameters = np.outer(sigmas, np.linspace(0.9, 1.1, draws))
    return replace(fit, draws=np.ascontiguousarray(fit.draws[:, :draws]), hyperparameters=hyperparameters)


def normal_grid(count):
    nodes = np.linspace(-6, 6, count)
    density = np.exp(-(nodes**2) / 2)
    return nodes, density / density.sum()


def averaged(logit, sd):
    """The mean of expit(logit + sd z) over a standard normal z."""
    nodes, weights = normal_grid(601)
    return expit(logit[..., None] + sd[..., None] * nodes) @ weights


def assert_matches(row, draws, prefix=""):
    for name, wanted in statistics(draws).items():
        column = {"mean": prefix or "mean"}.get(name, f"{prefix}_{name}" if prefix else name)
        assert row[column] == pytest.approx(wanted, abs=TOLERANCE), column


def slopes(row, column, height, width):
    return SLOPE[row : row + height, column : column + width].reshape(-1, 1)


@pytest.mark.parametrize("sigma", SIGMAS)
@pytest.mark.parametrize("block", [(10, 10, 1, 2), (10, 4, 5, 7), (6, 4, 14, 32)])
def test_sites_average_out_and_keep_their_effect_between_seasons(fit_with, sigma, block):
    fit = with_sigmas(fit_with("slope + t + iid(site)"), sigma)
    beta = coefficients(fit)
    logit = beta["Intercept"] + beta["slope"] * slopes(*block)
    before, after = (averaged(logit + beta["t"] * t, fit.hyperparameters[0]).mean(axis=0) for t in (-1, 2))
    found = fit.zones(cells(*block), change=(2019, 2022))
    assert_matches(found.iloc[0], before)
    assert_matches(found.iloc[1], after)
    assert_matches(found.iloc[1], after - before, "change")
    assert found["p_decline"].iloc[1] == (beta["t"] < 0).mean()


def test_the_report_shows_the_interval_of_a_zone(fit_with):
    fit = with_sigmas(fit_with("slope + t + iid(site)"), 3.0)
    beta, values = coefficients(fit), SLOPE.ravel()
    values = values[shapely.contains_xy(BOUNDARY, *CENTRES.T) & np.isfinite(values)]
    logit = beta["Intercept"] + beta["slope"] * values[:, None]
    trend = Subject(fit).area_trend.set_index("season")
    assert_matches(trend.loc["2020"], averaged(logit, fit.hyperparameters[0]).mean(axis=0))
    bars = fit.plot("trend").axes[0].collections[0].get_segments()
    drawn = np.array([bar[:, 1] for bar in bars])
    assert drawn == pytest.approx(fit.zones(BOUNDARY, seasons=trend.index)[["lower", "upper"]].to_numpy(), abs=1e-6)


@pytest.mark.parametrize("sigmas", [(0, 0, 0), (1, 2, 0.5), (30, 0, 10), (0.5, 20, 1)])
def test_several_terms_and_varying_slopes_add_their_variances(fit_with, sigmas):
    fit = with_sigmas(fit_with("slope + iid(site) + iid(plot, by=slope) + iid(site, by=t)"), *sigmas)
    beta, slope = coefficients(fit), slopes(8, 4, 10, 20)
    level, by_slope, by_time = fit.hyperparameters
    found = fit.zones(cells(8, 4, 10, 20), seasons=[2020, 2022])
    for (_, row), t in zip(found.iterrows(), (0, 2), strict=True):
        sd = np.sqrt(level**2 + (by_slope * slope) ** 2 + (by_time * t) ** 2)
        assert_matches(row, averaged(beta["Intercept"] + beta["slope"] * slope, sd).mean(axis=0))


@pytest.mark.parametrize("sigma", SIGMAS)
def test_an_autologistic_chain_is_averaged_whole(fit_with, sigma):
    fit = with_sigmas(fit_with("slope + iid(site) + autologistic()"), sigma)
    beta, (nodes, weights) = coefficients(fit), normal_grid(601)
    lag = beta[fit.model.parts["occupancy"].autologistic][:, None]
    logit = (beta["Intercept"] + beta["slope"] * slopes(10, 4, 5, 7))[..., None]
    logit = logit + fit.hyperparameters[0][:, None] * nodes
    psi = np.zeros_like(logit)
    for _, row in fit.zones(cells(10, 4, 5, 7)).iterrows():
        psi = (1 - psi) * expit(logit) + psi * expit(logit + lag)
        assert_matches(row, (psi @ weights).mean(axis=0))


@pytest.mark.parametrize("sigmas", [(0, 0, 0), (1, 2, 1.5), (12, 12, 12)])
def test_a_dynamic_chain_has_an_effect_in_each_part(fit_with, sigmas):
    fit = fit_with("slope + iid(site)", colonisation="iid(site)", extinction="iid(site)")
    fit = with_sigmas(fit, *sigmas)
    sigma = {part.name: fit.hyperparameters[term.first_hyperparameter] for part, term in fit.model.terms}
    beta, (nodes, weights) = coefficients(fit), normal_grid(301)
    # The chain is linear in the first season's occupancy, which can therefore be averaged first.
    psi = averaged(beta["Intercept"] + beta["slope"] * slopes(10, 4, 5, 7), sigma["occupancy"]).mean(axis=0)
    gain, loss = (
        expit(coefficients(fit, part)["Intercept"] + sigma[part] * nodes[:, None])
        for part in ("colonisation", "extinction")
    )
    psi = np.broadcast_to(psi, (len(nodes), len(nodes), len(psi)))
    for _, row in fit.zones(cells(10, 4, 5, 7)).iterrows():
        assert_matches(row, np.einsum("i,j,ijk->k", weights, weights, psi))
        psi = (1 - psi) * gain[:, None] + psi * (1 - loss[None, :])


def test_a_zone_that_is_nearly_all_nodata_is_as_accurate(fit_with, tmp_path):
    fit = with_sigmas(fit_with("slope + t + iid(site)"), 4.0)
    clouded = np.full(SHAPE, np.nan, np.float32)
    clouded[10, 10:13] = [-1, 0, 2]
    found = fit.zones(BOUNDARY, seasons=2020, covariates={"slope": raster(tmp_path / "cloud.tif", clouded)})
    beta = coefficients(fit)
    logit = beta["Intercept"] + beta["slope"] * np.array([[-1], [0], [2]])
    assert_matches(found.iloc[0], averaged(logit, fit.hyperparameters[0]).mean(axis=0))


def test_one_cell_or_point_keeps_the_full_variance(fit_with, tmp_path):
    fit = with_sigmas(fit_with("slope + t + iid(site)"), 3.0, draws=1000)
    cell, beta = cells(10, 10, 1, 1), coefficients(fit)
    nodes, weights = normal_grid(601)
    logit = beta["Intercept"] + beta["slope"] * SLOPE[10, 10]
    psi = expit(logit[:, None] + fit.hyperparameters[0][:, None] * nodes)
    sd = np.sqrt((psi**2 @ weights).mean() - (psi @ weights).mean() ** 2)
    assert sd > 0.3
    assert fit.predict(cell.centroid, seasons=2020)["sd"].item() == pytest.approx(sd, abs=0.01)
    assert fit.zones(cell, seasons=2020)["sd"].item() == pytest.approx(sd, abs=0.01)


@pytest.mark.parametrize("group", ["year", "period"])
def test_a_forecast_seasons_effect_is_shared_while_sites_average_out(fit_with, group):
    fit = with_sigmas(fit_with(f"iid({group}) + iid(site)"), 1.0, 2.0, draws=1000)
    fit = replace(fit, draws=0 * fit.draws, hyperparameters=np.tile([[1.0], [2.0]], 1000))
    nodes, weights = normal_grid(601)
    psi = averaged(nodes, np.array(2.0))
    sd = np.sqrt((psi - 0.5) ** 2 @ weights)
    found = fit.zones(cells(10, 4, 5, 7), change=(2023, 2055))
    assert found["sd"].tolist() == pytest.approx([sd, sd], abs=TOLERANCE)
    assert found["change_sd"].iloc[1] == pytest.approx(np.sqrt(2) * sd, rel=0.06)


def test_each_named_new_group_has_one_effect_of_its_own(fit_with):
    fit = with_sigmas(fit_with("iid(tile)"), 2.0, draws=1000)
    assert len(effects(fit, "iid(tile)")) == 2
    fit = replace(fit, draws=0 * fit.draws, hyperparameters=np.full((1, 1000), 2.0))
    nodes, weights = normal_grid(601)
    sd = np.sqrt((expit(2 * nodes) - 0.5) ** 2 @ weights)
    shapes = {2: cells(2, 10, 1, 2), 160: cells(2, 5, 4, 40)}
    found = fit.zones(GeoDataFrame(geometry=list(shapes.values()), crs=UTM), seasons=2020)
    assert found["sd"].tolist() == pytest.approx([sd / np.sqrt(count) for count in shapes], rel=0.07)
    alone = fit.zones(shapes[160], seasons=2020)
    assert alone["lower"].item() == found["lower"].iloc[1]


def test_one_unsurveyed_district_over_the_whole_zone_does_not_average_out(fit_with, tmp_path):
    fit = fit_with("slope + t + iid(site)")
    fit = replace(fit, draws=0 * fit.draws, hyperparameters=np.full((1, 1000), 2.0))
    everywhere = raster(tmp_path / "district.tif", np.full(SHAPE, 200, np.uint8))
    found = fit.zones(cells(10, 4, 5, 7), seasons=2020, covariates={"site": everywhere}).iloc[0]
    assert [found["lower"], found["upper"]] == pytest.approx(expit([-1.96 * 2, 1.96 * 2]), abs=TOLERANCE)

"""A covariate's outliers set no default prior, and a covariate without any is scaled by its mean and SD."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit

import geoocc
from geoocc.model.design import build_design

SITES, VISITS = 500, 4


def covariate(kind, seed=0):
    random = np.random.default_rng(seed)
    normal, tailed = random.normal(size=SITES), random.lognormal(0, 2.2, SITES)
    return {
        "normal": normal,
        "uniform": random.uniform(-2, 4, SITES),
        "skewed": random.gamma(3, size=SITES),
        "binary": 1.0 * (normal > 0.5),
        "tailed": tailed,
        "wild": np.append(normal[1:].clip(-2.5, 2.5), 9999),
        "mostly zero": tailed * (normal > 0.8),
        "nearly half zero": tailed * (normal > -0.1),
        "rare": 1.0 * (np.arange(SITES) < 5),
    }[kind]


def survey(x, slope=-0.7):
    """`twin` is correlated with x, and `other` and `cover` have nothing to do with it."""
    random, site = np.random.default_rng(1), np.repeat(np.arange(SITES), VISITS)
    present = random.random(SITES) < expit(0.5 + slope * x)
    columns = {
        "x": x,
        "twin": x * random.uniform(0.75, 1.25, SITES),
        "other": random.normal(size=SITES),
        "cover": random.choice(list("abc"), SITES),
    }
    table = pd.DataFrame(columns).iloc[site].assign(site=site, group=site % 10)
    return table.assign(found=1 * (present[site] & (random.random(len(site)) < 0.5))).reset_index(drop=True)


def read(table):
    return geoocc.read_surveys(table, site="site", detections="found")


def prior_root(table, formula, part="occupancy"):
    """A square root of the prior covariance of the sites' logits."""
    design = build_design(read(table), **{part: formula})
    rows = design.histories.from_empty if part == "occupancy" else design.histories.detection[::VISITS]
    return rows[:, : design.model.coefficients] @ np.linalg.inv(design.beliefs.contrasts)


def failed(fit):
    return {check["name"] for check in fit.record["checks"] if not check["passed"]}


@pytest.mark.parametrize("kind", ["normal", "uniform", "skewed", "binary"])
def test_a_well_behaved_covariate_is_scaled_by_its_mean_and_sd(kind):
    x = covariate(kind)
    root, scaled = prior_root(survey(x), "x"), (x - x.mean()) / x.std()
    np.testing.assert_allclose(root @ root.T, 1.75**2 + 4 * np.outer(scaled, scaled), atol=1e-8)


def test_a_logarithm_that_has_no_outliers_is_scaled_by_its_mean_and_sd():
    x = covariate("tailed")
    root, expected = prior_root(survey(x), "log(x)"), prior_root(survey(np.log(x)), "x")
    np.testing.assert_allclose(root @ root.T, expected @ expected.T, atol=1e-8)


@pytest.mark.parametrize("part", ["occupancy", "detection"])
@pytest.mark.parametrize(
    "formula", ["x", "scale(x)", "0 + x", "x + I(x ** 2)", "poly(x, 2)", "x * other", "x * cover", "x + twin"]
)
def test_one_wild_value_leaves_the_prior_of_the_other_sites_as_it_was(formula, part):
    wild = covariate("wild")
    found, expected = (prior_root(survey(x), formula, part)[:-1] for x in (wild, np.append(wild[:-1], 0)))
    assert np.linalg.norm(found @ found.T - expected @ expected.T) < 0.02 * np.linalg.norm(expected @ expected.T)


@pytest.mark.parametrize("kind", ["tailed", "mostly zero", "nearly half zero"])
@pytest.mark.parametrize("formula", ["x", "0 + x", "scale(x) + I(scale(x) ** 2)", "bs(x, df=3)", "x * cover"])
def test_the_prior_allows_a_real_effect_among_ordinary_values(kind, formula):
    x = covariate(kind)
    root = prior_root(survey(x), formula)
    first_class = np.flatnonzero(survey(x)["cover"][::VISITS] == "a")
    low, high = (first_class[np.abs(x[first_class] - value).argmin()] for value in (0, 2))
    assert 1 < np.linalg.norm(root[high] - root[low]) < 15
    assert np.linalg.norm(root[low]) < 6


def test_the_rarity_of_an_indicator_does_not_widen_its_prior_without_limit():
    root = prior_root(survey(covariate("rare")), "x")
    assert np.linalg.norm(root[0] - root[-1]) == pytest.approx(2 / np.sqrt(0.1 * 0.9))


@pytest.mark.parametrize("kind", ["tailed", "wild", "mostly zero"])
def test_units_origin_sign_reference_class_and_row_order_do_not_matter(kind):
    table, formula = survey(covariate(kind)), "x * cover + I(x ** 2) + x:other + other"
    changed = table.assign(x=40 - 3.28 * table["x"], cover=table["cover"].replace("a", "z"))
    found, expected = prior_root(changed.sample(frac=1, random_state=0), formula), prior_root(table, formula)
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, rtol=1e-5, atol=1e-5)


def test_a_column_that_only_outliers_inform_still_has_a_proper_prior():
    root = prior_root(survey(covariate("tailed")), "bs(x, knots=[50], degree=1)")
    assert np.isfinite(root).all() and np.linalg.matrix_rank(root) == 3


@pytest.mark.parametrize(
    ("kind", "slope"), [("tailed", -0.7), ("tailed", 0.0), ("wild", -0.7), ("nearly half zero", -0.7)]
)
def test_the_data_decide_the_slope(kind, slope):
    x = covariate(kind)
    table = survey(x, slope)
    found = table.groupby("site")["found"].sum().to_numpy()

    def misfit(values):
        psi, p = expit(values[0] + values[1] * x), expit(values[2])
        return -np.log(psi * p**found * (1 - p) ** (VISITS - found) + (1 - psi) * (found == 0) + 1e-300).sum()

    best = minimize(misfit, [0.5, slope, 0], method="Nelder-Mead").x[1]
    fit = geoocc.fit(read(table), occupancy="x")
    estimate = fit.summary().set_index("term").loc["x"]
    assert abs(estimate["median"] - best) < 0.5 * estimate["sd"]
    assert estimate["lower"] < slope < estimate["upper"]
    assert not failed(fit) & {"priors", "separation"}


def test_separation_is_still_found_along_a_heavy_tail():
    table = survey(covariate("tailed"), 0.0)
    table["found"] = 1 * ((table["x"] < 1) & (table.index % 2 == 0))
    assert "separation" in failed(geoocc.fit(read(table), occupancy="x", method="laplace"))


def test_a_varying_slope_is_scaled_by_ordinary_values():
    def sigma(x):
        return build_design(read(survey(x)), occupancy="iid(group, by=x)").model.terms[0][1].priors[0].value

    normal = covariate("normal")
    assert sigma(normal) == pytest.approx(1 / np.sqrt(np.mean(normal**2)))
    assert sigma(covariate("wild")) == pytest.approx(
        sigma(covariate("wild") * (np.arange(SITES) < SITES - 1)), rel=0.01
    )
    assert 0.25 < sigma(covariate("tailed")) < 1


@pytest.mark.parametrize("kind", ["normal", "tailed", "wild"])
def test_the_knots_of_a_smooth_lie_among_the_sites_in_any_units(kind):
    x = covariate(kind)
    weights, converted = (
        build_design(read(survey(values)), occupancy="smooth(x)").histories.from_empty.toarray()[:, 2:]
        for values in (x, 3.28 * x - 1000)
    )
    assert weights.mean(axis=0).max() < 0.2
    np.testing.assert_allclose(converted, weights, atol=1e-8)


def test_a_smooth_follows_a_heavy_tailed_covariate_and_is_saved(tmp_path):
    x = covariate("tailed")
    fit = geoocc.fit(read(survey(x)), occupancy="smooth(x)", method="laplace")
    assert np.sqrt(np.mean((fit.fitted()["psi"] - expit(0.5 - 0.7 * x)) ** 2)) < 0.06
    assert "priors" not in failed(fit)
    fit.save(tmp_path / "model.geoocc")
    curve = geoocc.load(tmp_path / "model.geoocc").curves()
    assert curve["mean"].iloc[0] == pytest.approx(fit.fitted()["psi"][x.argmin()], abs=1e-3)


def test_response_curves_hold_a_covariate_at_an_ordinary_value():
    x = covariate("wild")
    variable = build_design(read(survey(x)), occupancy="x").model.parts["occupancy"].variables["x"]
    assert variable.typical == pytest.approx(x[:-1].mean(), abs=0.01)

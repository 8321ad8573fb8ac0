"""Points, forecasts and curves, against brute force on the draws."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import shapely
from geopandas import GeoDataFrame
from landscape import CENTRES, ELEVATION, ROW, UTM, coefficients, effects, exact, fitted, static_logits, survey_table
from rigid import with_a_rigid_field
from scipy.special import expit, logit

from geoocc.errors import GeooccError, GeooccWarning
from geoocc.results.forecasts import _unit_fields, new_effects
from geoocc.results.prediction import STATISTICS

SOME = np.arange(500, 1900, 23)
POINTS = shapely.points(CENTRES[SOME])


def values(frame):
    return frame[list(STATISTICS)].to_numpy().T


def test_points_match_all_the_draws_in_any_crs(tmp_path_factory):
    fit = with_a_rigid_field(fitted(tmp_path_factory, "static"))
    logits, layer = static_logits(fit)[SOME], GeoDataFrame(geometry=POINTS, crs=UTM).to_crs(4326)
    assert values(found := fit.predict(layer)) == pytest.approx(exact(expit(logits)), abs=1e-4)
    assert found.crs == layer.crs
    assert values(fit.predict(POINTS, logit=True)) == pytest.approx(exact(logits), abs=5e-4)
    field = fit.model.mesh.projector(CENTRES[SOME]) @ effects(fit, "field")
    assert values(fit.predict(CENTRES[SOME], quantity="field")) == pytest.approx(exact(field), abs=2e-3)


@pytest.mark.parametrize("count", [2, 37, 1000])
@pytest.mark.parametrize("shape", ["constant", "ties", "cauchy", "two modes", "outlier", "skewed"])
def test_quantiles_are_exact_for_any_distribution(tmp_path_factory, shape, count):
    fit, random = fitted(tmp_path_factory, "static"), np.random.default_rng(count)
    size = len(fit.draws), count
    draws = {
        "constant": np.full(size, 0.3),
        "ties": np.tile(random.integers(-1, 2, count), (size[0], 1)),
        "cauchy": random.standard_cauchy(size).clip(-300, 300),
        "two modes": random.choice([-6, 6], count) + 0.01 * random.normal(size=size),
        "outlier": 100 * (np.arange(count) == 0) + 0.1 * random.normal(size=size),
        "skewed": -random.lognormal(0, 1.5, size),
    }[shape]
    fit = with_a_rigid_field(replace(fit, draws=draws.astype(np.float32)))
    found, logits = values(fit.predict(POINTS)), static_logits(fit)[SOME]
    assert found == pytest.approx(exact(expit(logits)), abs=1e-3)
    assert (np.diff(np.vstack([0 * found[0], found[2:], 0 * found[0] + 1]), axis=0) >= 0).all()


@pytest.mark.parametrize("name", ["static", "trend", "spacetime", "autologistic", "dynamic", "table", "factor"])
def test_sites_get_their_fitted_values(tmp_path_factory, name):
    fit = fitted(tmp_path_factory, name)
    table = survey_table()[:150][["site", "plot", "litter"]].rename(columns={"plot": "PLOT"})
    sites, wanted = GeoDataFrame(table, geometry=fit.site_geometry, crs=UTM), fit.fitted()
    found = fit.predict(sites, seasons=None if len(fit.model.seasons) == 1 else [2019, "2020", 2022.0])
    both = wanted.merge(found, on=["site", "season"])
    assert len(both) == len(wanted)
    assert both["mean"].to_numpy() == pytest.approx(both["psi"].to_numpy(), abs=1e-4)
    if name in ("static", "spacetime", "table"):  # fitted values leave out the variance that a field loses
        assert 1 < both["sd"].mean() / both["psi_sd"].mean() < 1.5
    else:
        assert both["sd"].to_numpy() == pytest.approx(both["psi_sd"].to_numpy(), abs=1e-4)


def test_a_chain_is_carried_through_a_gap_into_a_forecast(tmp_path_factory):
    fit = fitted(tmp_path_factory, "autologistic")
    beta, (state,) = coefficients(fit), fit.model.parts["occupancy"].states.values()
    height = (ELEVATION.reshape(-1, 1)[SOME] - state["center"]) / state["scale"]
    psi = 0
    for year in range(2019, 2024):
        logits = (
            beta["Intercept"]
            + height * beta["scale(elev)"]
            + np.cos(ROW.reshape(-1, 1)[SOME] / 5 + year) * beta["rain"]
        )
        gain, stay = expit(logits), expit(logits + beta["autologistic"])
        psi = psi * stay + (1 - psi) * gain
    wanted = {"occupancy": psi, "colonisation": gain, "extinction": 1 - stay, "equilibrium": gain / (gain + 1 - stay)}
    for name, draws in wanted.items():
        assert values(fit.predict(POINTS, seasons=2023, quantity=name)) == pytest.approx(exact(draws), abs=1e-4)
        found = fit.predict(POINTS, seasons=2023, quantity=name, logit=True)
        assert values(found) == pytest.approx(exact(logit(draws)), abs=1e-3)
    with pytest.raises(GeooccError, match=r"rain_2024\.tif does not exist"):
        fit.predict(POINTS, seasons=2024)


def test_a_forecast_is_the_same_whichever_seasons_are_asked_for(tmp_path_factory):
    fit = fitted(tmp_path_factory, "spacetime")
    several = fit.predict(POINTS, seasons=[2022, 2024, 2030])
    assert np.array_equal(values(several[several["season"] == "2024"]), values(fit.predict(POINTS, seasons=2024)))


def test_new_effects_follow_each_draws_prior(tmp_path_factory):
    fit = fitted(tmp_path_factory, "spacetime")
    for _, term in fit.model.terms:
        own = {one.parameter: fit.hyperparameters[term.first_hyperparameter + k] for k, one in enumerate(term.priors)}
        first, *later = new_effects(fit, term, 3)
        rho, earlier = own.get("rho", 0), effects(fit, term.name)[-len(first) :] if later else 0
        for block in [first, *later]:
            noise, earlier = (block - rho * earlier) / (own["sigma"] * np.sqrt(1 - rho**2)), block
            if term.name != "field":
                assert (noise.mean(), noise.std()) == pytest.approx((0, 1), abs=0.01)
            else:
                assert 0.8 < noise.std() < 3  # a coarse mesh's edge inflates it; the next test is exact
                assert abs(np.corrcoef(noise[0], own["sigma"] * rho)[0, 1]) < 0.15


def test_field_innovations_have_the_matern_covariance(tmp_path_factory):
    mesh, ranges = fitted(tmp_path_factory, "spacetime").model.mesh, np.tile([1500.0, 4000.0], 5000)
    (field,) = _unit_fields(mesh, ranges, [np.random.default_rng(0)])
    for reach in (1500, 4000):
        wanted = np.linalg.inv(mesh.precision(reach).toarray())
        scale = np.sqrt(np.outer(wanted.diagonal(), wanted.diagonal()))
        assert np.cov(field[:, ranges == reach]) / scale == pytest.approx(wanted / scale, abs=0.08)


def test_an_unseen_group_gets_its_prior_variance(tmp_path_factory):
    fit = fitted(tmp_path_factory, "spacetime")
    (term,) = (term for _, term in fit.model.terms if term.name == "iid(plot)")
    fit = replace(fit, draws=0 * fit.draws, hyperparameters=0 * fit.hyperparameters + 0.5)
    points = GeoDataFrame({"plot": ["3", "new", None]}, geometry=POINTS[:3], crs=UTM)
    assert term.size == 12
    assert fit.predict(points, seasons=2020, logit=True)["sd"].tolist() == pytest.approx([0, 0.5, 0.5], abs=0.002)


def test_a_plain_table_needs_no_coordinates_without_a_field(tmp_path_factory, tmp_path):
    fit = fitted(tmp_path_factory, "factor")
    (tmp_path / "points.csv").write_text("name;Elev\n" + f"a;{ELEVATION.ravel()[SOME[0]]:.5f}\n".replace(".", ","))
    found = fit.predict(tmp_path / "points.csv", seasons=2020)
    assert values(found) == pytest.approx(values(fit.predict(POINTS[0], seasons=2020)), abs=1e-5)
    placed = fit.predict(pd.DataFrame(CENTRES[SOME[:1]], columns=["X", "Y"]), seasons=2020)
    assert values(placed) == pytest.approx(values(found), abs=1e-5)
    with pytest.raises(GeooccError, match="coordinates"):
        fitted(tmp_path_factory, "static").predict(pd.DataFrame({"elev": [500], "cover": [1]}))


def test_points_with_no_value_are_named(tmp_path_factory):
    with pytest.warns(GeooccWarning, match="rows 2"):
        found = fitted(tmp_path_factory, "static").predict([POINTS[0], shapely.Point(0, 0)])
    assert found["mean"].isna().tolist() == [False, True]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("table", {}, "'litter', which only the survey tables have"),
        ("trend", {"seasons": 2018}, "no season '2018'.*Forecasts are 2023"),
        ("static", {"seasons": 2020}, "no `season` column"),
        ("static", {"quantity": "feild"}, "Did you mean 'field'"),
        ("static", {"covariates": {"elve": 3}}, "Did you mean 'elev'"),
        ("factor", {"seasons": 2021}, "2021, which was never surveyed"),
    ],
)
def test_bad_requests_say_why(tmp_path_factory, name, options, message):
    with pytest.raises(GeooccError, match=message):
        fitted(tmp_path_factory, name).predict(POINTS, **options)


def test_curves_hold_the_rest_at_typical_values(tmp_path_factory):
    fit = fitted(tmp_path_factory, "static")
    curves, beta, known = fit.curves(), coefficients(fit), fit.model.parts["occupancy"].variables

    def probability(elevation, cover):
        logits = beta["Intercept"] + elevation * beta["elev"] + elevation**2 * beta["I(elev ** 2)"]
        return expit(logits + beta.get(f"cover[T.{cover}]", 0))

    along, classes = (curves[curves["variable"] == name] for name in ("elev", "cover"))
    assert (along["value"].min(), along["value"].max()) == (known["elev"].low, known["elev"].high)
    wanted = probability(along[["value"]].to_numpy(), known["cover"].levels[0])
    assert values(along) == pytest.approx(exact(wanted), abs=1e-4)
    wanted = np.array([probability(known["elev"].typical, level) for level in "123"])
    assert classes["level"].tolist() == list("123")
    assert values(classes) == pytest.approx(exact(wanted), abs=1e-4)


def test_curves_cover_smooths_factors_and_every_part(tmp_path_factory):
    smooth = fitted(tmp_path_factory, "trend").curves().query("variable == 'elev'")["mean"]
    assert smooth.iloc[-1] > smooth.iloc[0] + 0.3
    assert fitted(tmp_path_factory, "factor").curves()["level"].dropna().tolist() == ["2019", "2020", "2022"]
    assert set(fitted(tmp_path_factory, "dynamic").curves()["part"]) == {"occupancy", "colonisation", "extinction"}
    assert fitted(tmp_path_factory, "spacetime").curves().empty

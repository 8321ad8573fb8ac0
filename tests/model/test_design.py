import numpy as np
import pytest
from survey_tables import read, survey_table

import geoocc
from geoocc import GeooccError, limits
from geoocc.errors import gathering
from geoocc.model.design import build_design

ONE, MANY = survey_table(), survey_table(seasons=4)
SINGLE = ONE[ONE.visit == 1]
DYNAMIC = {"colonisation": "1", "extinction": "1"}


@pytest.mark.parametrize(
    ("table", "model", "message"),
    [
        (ONE, {"occupancy": "autologistic()"}, "only one season"),
        (ONE, {"occupancy": "spatial(time='ar1')"}, "only one season"),
        (ONE, {"occupancy": "ar1(year)"}, "season"),
        (ONE, DYNAMIC, "only one season"),
        (MANY, {"occupancy": "autologistic()", **DYNAMIC}, "cannot go with"),
        (MANY, {"colonisation": "1"}, "needs both"),
        (MANY, {"detection": "autologistic()"}, "belongs in the occupancy formula"),
        (MANY, {"occupancy": "ar1(year)", **DYNAMIC}, "only the first season's"),
        (MANY, {"occupancy": "iid(site)", "method": "ml"}, "fixed effects only"),
        (MANY.assign(year=MANY.year.map("Y{}".format)), {"occupancy": "autologistic()"}, "season_order"),
        (SINGLE, {}, "only one visit"),
        (SINGLE, {"priors": {"detection": "normal(0, 0.2)"}, "method": "ml"}, "only one visit.*uses none"),
        (SINGLE, {"detection": "wind", "priors": {"detection.wind": "normal(0, 0.1)"}}, "level of detection open"),
        (SINGLE, {"priors": {"detection.Intercept": "normal(0, 100)"}}, "level of detection open"),
        (SINGLE, {"priors": {"detection.Intercept": "logistic(0, 1)"}}, "level of detection open"),
        (ONE, {"detection": None}, "detection formula is None"),
        (ONE, {"occupancy": None}, "occupancy formula is None"),
        (ONE, {"occupancy": ""}, "occupancy formula is blank"),
        (ONE, {"detection": " ~ \n"}, "detection formula is blank"),
        (MANY, {"colonisation": " ", "extinction": "1"}, "colonisation formula is blank"),
        (ONE, {"priors": {"detection.intercpt": "normal(0, 1)"}}, "Did you mean 'detection.Intercept'"),
        (ONE, {"priors": {"occupancy": "normal(0, -1)"}}, "positive spread"),
        (ONE, {"method": "inla"}, "no method 'inla'"),
    ],
)
def test_models_that_cannot_be_fitted_are_refused(table, model, message):
    with pytest.raises(GeooccError, match=message):
        geoocc.fit(read(table), **model)


@pytest.mark.parametrize("key", ["detection", "detection.Intercept"])
def test_one_visit_is_enough_with_a_prior_on_the_level_of_detection(key):
    fit = geoocc.fit(read(SINGLE), detection="scale(wind)", priors={key: "normal(1, 0.1)"})
    intercepts = fit.summary().query("term == 'Intercept'").set_index("part")
    assert intercepts["mean"]["detection"] == pytest.approx(1, abs=0.05) and intercepts["sd"]["occupancy"] < 0.5


def test_maximum_likelihood_warns_that_it_ignores_priors():
    with pytest.warns(geoocc.GeooccWarning, match="those for occupancy are ignored"):
        build_design(read(ONE), priors={"occupancy": "normal(0, 1)"}, method="ml")


def test_a_field_needs_coordinates_and_sites_on_the_mesh():
    with pytest.raises(GeooccError, match="needs the sites' coordinates"):
        build_design(read(ONE, x=None, y=None, crs=None), occupancy="spatial()")
    mesh = geoocc.build_mesh(sites=read(ONE))
    with pytest.raises(GeooccError, match="off the mesh: S7") as caught:
        build_design(read(ONE.assign(east=ONE.east + 90_000 * (ONE.site == "S7"))), occupancy="spatial()", mesh=mesh)
    assert caught.value.sites == ("S7",)


def test_too_many_unknowns_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "LATENT_UNKNOWNS", 100)
    with pytest.raises(GeooccError, match="longer max_edge"):
        build_design(read(ONE), occupancy="spatial()")


def test_a_missing_covariate_is_an_error_or_is_dropped_and_counted():
    table = ONE.assign(unused=np.nan)
    table.loc[(table.site == "S4") & (table.visit == 2), "wind"] = np.nan
    table.loc[table.site == "S9", "elev"] = np.nan
    with gathering() as problems:
        build_design(read(table), occupancy="elev", detection="wind")
    assert "'elev' is missing for site S9" in str(problems[0])
    assert "'wind' is missing for site S4 at visit 2" in str(problems[1])
    dropped = geoocc.fit(read(table, missing="drop"), occupancy="elev", detection="wind", method="ml")
    clean = geoocc.fit(read(table.dropna(subset=["wind", "elev"])), occupancy="elev", detection="wind", method="ml")
    assert dropped.record["dropped"] == {
        "visits with no elev": 3,
        "visits with no wind": 1,
        "sites left with no visit": 1,
    }
    np.testing.assert_allclose(dropped.summary()["mean"], clean.summary()["mean"])


def test_chains_start_in_the_first_season_and_cross_gaps():
    table = MANY[(MANY.year != 2011) & ((MANY.site != "S0") | (MANY.year == 2012))]
    design = build_design(read(table), occupancy="elev + year + autologistic()")
    first = design.cells.site == 0
    assert design.histories.step[first].tolist() == [0, 1, 2]
    assert design.cells.surveyed[first].tolist() == [False, False, True]
    with pytest.raises(GeooccError, match=r"needs 'rain' in seasons that were not surveyed.*site S0 in 2010"):
        build_design(read(table.assign(rain=table.elev * table.year)), occupancy="rain + autologistic()")


def test_a_transition_uses_the_covariates_of_the_season_it_leads_into():
    design = build_design(read(MANY), colonisation="year", extinction="1", method="ml")
    part = design.model.parts["colonisation"]
    written = design.histories.from_empty[:4, part.start : part.start + 2] @ np.linalg.inv(part.transform)
    np.testing.assert_allclose(written[:, 1], [0, 2011, 2012, 2013], atol=1e-6)


def prior_moments(**model):
    design = build_design(read(ONE), **model)
    (contrasts, location, _), part = design.beliefs, design.model.parts["occupancy"]
    root = part.transform @ np.linalg.inv(contrasts)[: len(part.transform)]
    return root @ location, root @ root.T


def test_priors_apply_to_coefficients_as_written():
    priors = {"occupancy.elev": "normal(0.01, 0.002)", "occupancy": "Normal(-1, 3)"}
    mean, covariance = prior_moments(occupancy="elev + cover", priors=priors)
    np.testing.assert_allclose(mean, [-1, 0.01, -1, -1])
    np.testing.assert_allclose(covariance, np.diag([9, 0.002**2, 9, 9]), atol=1e-9)


def test_by_default_every_difference_between_classes_has_the_same_prior():
    np.testing.assert_allclose(prior_moments(occupancy="cover")[1][1:, 1:], [[4, 2], [2, 4]])


def test_a_space_time_field_too_large_to_factorise_is_refused_before_it_is_set_up():
    surveys = read(survey_table(sites=20, seasons=100))
    with pytest.raises(GeooccError, match=r"in 100 seasons needs over \d+ GB"):
        build_design(surveys, occupancy="spatial(time='ar1')", mesh={"max_edge": "150 m"})


@pytest.mark.parametrize(("table", "flagged"), [(ONE, True), (MANY, False)])
def test_an_effect_for_every_single_state_is_flagged(table, flagged):
    checks = geoocc.fit(read(table), occupancy="iid(site)", method="laplace").checks().set_index("name")
    assert ("iid(site) sigma" in checks.message["priors"]) is flagged

"""The check of residuals by season fails where seasons differ by more than the model allows, and only there."""

import json

import numpy as np
import pytest
from judged import fit, simulate

TREND = "cover + scale(year)"
CHAIN = {"lag": 1.5, "intercept": -0.7, "ragged": True}
DYNAMIC = {"colonisation": "cover", "extinction": "cover"}


def seasons(table, occupancy=TREND, **options):
    result = fit(table, occupancy, **{"method": "laplace"} | options)
    assert json.loads(json.dumps(result.record, allow_nan=False)) == result.record
    return result.checks().set_index("name").loc["seasons"]


@pytest.mark.parametrize(
    ("design", "model", "advice"),
    [
        ({}, {}, "iid(year) to the occupancy formula"),
        ({"intercept": -3.5, "sites": 400}, {}, "iid(year) to the occupancy formula"),
        ({"removal": 1}, {}, "iid(year) to the occupancy formula"),
        ({}, {"method": "ml"}, "C(year) to the occupancy formula"),
        (CHAIN, {"occupancy": "cover + autologistic()"}, "iid(year) to the occupancy formula"),
        (CHAIN, {"occupancy": "cover", **DYNAMIC}, "iid(year) to the colonisation and extinction formulas"),
    ],
)
def test_good_and_bad_seasons_are_found(design, model, advice):
    assert seasons(simulate(1, seasons=8, **design), **model)["passed"]
    assert advice in seasons(simulate(1, seasons=8, years=1.0, **design), **model)["advice"]


@pytest.mark.parametrize("years", [0.0, 1.0, 4.0])
def test_an_effect_for_each_season_mends_it(years):
    assert seasons(simulate(1, seasons=8, years=years), TREND + " + iid(year)")["passed"]


@pytest.mark.parametrize("removal", [0, 0.5])
def test_seasons_that_differ_in_detection_are_told_apart(removal):
    table = simulate(1, seasons=8, detection_years=0.6, removal=removal)
    assert "iid(year) to the detection formula" in seasons(table, TREND + " + iid(year)")["advice"]
    assert seasons(table, detection="wind + iid(year)")["passed"]


def test_sites_that_differ_in_detection_are_not_blamed_on_the_seasons():
    assert seasons(simulate(1, seasons=8, visits=8, heterogeneity=1.5))["passed"]


def test_the_table_counts_sites_and_skips_seasons_with_no_survey():
    table = simulate(2, seasons=5, detection=0.4).query("year != 2002")
    result = fit(table, "1", "1", method="ml")
    rows = result.record["by_season"]["seasons"]
    found = table.groupby(["year", "site"])["found"].max().groupby("year").sum()
    assert {int(row["season"]): row["found"] for row in rows} == found.to_dict()
    # With constant rates, the estimate makes the expected number of sites with a detection the observed one.
    np.testing.assert_allclose([row["expected"] for row in rows], found.mean(), rtol=1e-3)


def test_one_season_has_no_such_check():
    assert "seasons" not in set(fit(simulate(1)).checks()["name"])

"""Surveys whose visits depended on what they found are recognised, and are judged as they were made."""

import json

import numpy as np
import pytest
from judged import fit, read, simulate
from scipy import stats

from geoocc.model.design import build_design
from geoocc.report.methods import methods
from geoocc.results.sequential import first_detection_residuals, search
from geoocc.surveys import stopping
from geoocc.surveys.stopping import recognise_schedule


def kind(table):
    return recognise_schedule(read(table)).kind


def failed(result):
    return {check["name"]: check for check in result.record["checks"] if not check["passed"]}


def one_row_each(table):
    """The tries up to the first detection, as one count."""
    return table.groupby("site", as_index=False).agg(
        dict.fromkeys(["year", "east", "north", "cover"], "first") | {"found": "sum", "days": "sum"}
    )


def revisited_only_if_found(table):
    first = ~table.duplicated("site")
    return table[first | (table.groupby("site")["found"].transform("first") > 0)]


@pytest.mark.parametrize(
    ("design", "expected"),
    [
        ({"removal": 1}, "removal"),
        ({"removal": 1, "sites": 25}, "removal"),
        ({"removal": 1, "ragged": True, "visits": 6}, "removal"),
        ({"removal": 1, "intercept": -3}, "removal"),
        ({"removal": 1, "trials": 5, "detection": -2}, "removal"),
        ({"removal": 0.3}, "mixed"),
        ({"removal": 0.5, "ragged": True, "seasons": 3}, "mixed"),
        ({}, "fixed"),
        ({"visits": 1, "trials": 30, "detection": -3}, "fixed"),
    ],
)
def test_the_design_is_recognised(design, expected):
    assert kind(simulate(1, **design)) == expected


def test_other_layouts_are_recognised():
    table = simulate(1, removal=1)
    assert kind(table.sample(frac=1, random_state=0)) == kind(table[::-1]) == kind(one_row_each(table)) == "removal"
    assert kind(revisited_only_if_found(simulate(1))) == "conditional"


@pytest.mark.parametrize("ragged", [False, True])
def test_a_rare_species_is_not_taken_for_a_removal_design(ragged):
    tables = [simulate(seed, intercept=-1.5, detection=-3, ragged=ragged, sites=400) for seed in range(20)]
    assert any(table.groupby("site")["found"].sum().max() == 1 for table in tables)
    assert {kind(table) for table in tables} == {"fixed"}


def test_a_species_that_shows_only_on_the_last_visit_is_not_taken_for_one():
    table = simulate(1)
    assert kind(table.assign(found=table["found"] * ~table.duplicated("site", keep="last"))) == "fixed"


def test_the_test_of_stopping_is_exact(monkeypatch):
    stratum, marked, event = np.repeat([0, 1], 20), np.arange(40) % 20 < 6, np.arange(40) % 20 < 9
    event[[0, 20, 21]] = False
    each = [stats.hypergeom(20, wanted, 6).pmf(np.arange(7)) for wanted in (8, 7)]
    exact = np.convolve(*each)[9:].sum()
    for level in (0.999 * exact, 1.001 * exact):
        monkeypatch.setattr(stopping, "_LEVEL", level)
        assert stopping._more_often(stratum, marked, event, least=0) == (level > exact)


@pytest.mark.parametrize("removal", [1, 0.5])
def test_residuals_and_hazards_of_the_true_model_are_calibrated(removal):
    table = simulate(2, sites=2000, seasons=3, lag=1.5, ragged=True, removal=removal)
    design = build_design(read(table), occupancy="cover + autologistic()", detection="wind")
    occupancy, detection = design.model.parts.values()
    truth = np.append(
        np.linalg.solve(occupancy.transform, [0.2, 1, 1.5]), np.linalg.solve(detection.transform, [0, -0.5])
    )
    schedule, random = recognise_schedule(design.surveys), np.random.default_rng(0)
    right, wrong = (
        first_detection_residuals(design.histories, schedule, latent, random)[design.cells.surveyed]
        for latent in (truth, truth / 2)
    )
    assert stats.kstest(right, "norm").pvalue > 0.01 > stats.kstest(wrong, "norm").pvalue
    steps = search(design.histories, schedule, truth)
    surplus = np.bincount(steps.position, steps.found - steps.hazard)
    assert (np.abs(surplus) < 3 * np.sqrt(np.bincount(steps.position, steps.hazard * (1 - steps.hazard)))).all()


@pytest.mark.parametrize("method", ["auto", "ml"])
@pytest.mark.parametrize("design", [{"removal": 1}, {"removal": 1, "ragged": True, "visits": 7}, {"removal": 0.5}])
def test_a_right_model_passes_every_check(design, method):
    result = fit(simulate(3, sites=400, **design), method=method)
    assert not failed(result)
    assert json.loads(json.dumps(result.record, allow_nan=False)) == result.record
    firsts = result.record["posterior_predictive"]["first_detections"]
    assert sum(row["observed"] for row in firsts) == (result.cells["detections"] > 0).sum()


def test_other_layouts_pass_every_check():
    assert not failed(fit(one_row_each(simulate(3, sites=400, visits=12, detection=-1, removal=1)), detection="1"))
    assert not failed(fit(revisited_only_if_found(simulate(3, sites=400))))


def test_detection_that_changes_between_visits_fails():
    table = simulate(4, sites=600)
    table["found"] *= (table.groupby("site").cumcount() > 0) | (table["noise"] > 0.8)
    table = table[table.groupby("site")["found"].cumsum() == table["found"]]
    assert "first detection came on visit" in failed(fit(table, method="laplace"))["detection histories"]["message"]


def test_the_full_sites_of_a_mixed_design_show_differences_in_detection():
    result = fit(simulate(4, sites=500, visits=8, heterogeneity=1.3, removal=0.5))
    assert "varies" in failed(result)["detection histories"]["message"]


def test_too_few_visits_to_tell_how_many_were_missed_fail():
    result = fit(simulate(1, visits=3, detection=-2.5, removal=1))
    assert "Allow more visits" in failed(result)["repeat detections"]["advice"]


def test_the_report_describes_the_design():
    result = fit(simulate(3, removal=1))
    assert "removal design" in methods(result)[0]
    assert "Visit of first detection" in [axes.get_xlabel() for axes in result.plot("fit-test").axes]

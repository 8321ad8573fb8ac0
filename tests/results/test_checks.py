"""Each check fails where it should, and passes where it should."""

import json

import numpy as np
import pytest
from judged import fit, read, simulate

import geoocc
from geoocc.inference.mcmc import sampler
from geoocc.inference.mcmc.chain import Chain
from geoocc.results.verdicts import FailedCheckWarning

FIELD = {"occupancy": "cover + spatial()", "method": "laplace", "mesh": {"max_edge": [8, 30]}}


def check(result, name):
    (found,) = [one for one in result.record["checks"] if one["name"] == name]
    assert type(found["passed"]) is bool and found["message"] and bool(found["advice"]) != found["passed"]
    return found


def failed(result):
    return {one["name"] for one in result.record["checks"] if not check(result, one["name"])["passed"]}


@pytest.fixture(scope="module")
def patchy():
    return simulate(1, sites=1200, field=1.2)


def test_a_right_spatial_model_passes_every_check(patchy):
    result = fit(patchy, **FIELD)
    assert not failed(result)
    assert list(result.checks()["name"]) == [
        "convergence",
        "approximation",
        "mesh",
        "range",
        "priors",
        "separation",
        "repeat detections",
        "detection histories",
        "spatial autocorrelation",
    ]
    assert json.loads(json.dumps(result.record, allow_nan=False)) == result.record
    assert sum(row["observed"] for row in result.record["posterior_predictive"]["counts"]) == 1200


def test_only_applicable_checks_are_listed_and_results_are_seeded_and_saved(tmp_path):
    surveys = read(simulate(1), placed=False)
    result = geoocc.fit(surveys, occupancy="cover", detection="wind", method="ml")
    assert list(result.checks()["name"]) == ["convergence", "separation", "repeat detections", "detection histories"]
    assert not failed(result)
    result.save(tmp_path / "model.geoocc")
    again = geoocc.fit(surveys, occupancy="cover", detection="wind", method="ml")
    assert np.array_equal(geoocc.load(tmp_path / "model.geoocc").cells["residual"], again.cells["residual"])


def test_chains_that_are_cut_short_fail_and_warn(monkeypatch):
    monkeypatch.setattr(sampler, "MOST_ITERATIONS", 250)
    monkeypatch.setattr(Chain, "_move_hyperparameters", lambda chain: None)
    monkeypatch.setattr(Chain, "_carry", lambda chain, here: here)
    with pytest.warns(FailedCheckWarning, match="convergence"):
        result = fit(simulate(1, sites=80), **FIELD | {"method": "mcmc"})
    assert not result.record["converged"] and "R-hat" in check(result, "convergence")["message"]


def test_laplace_on_sparse_data_advises_sampling():
    result = fit(simulate(2, sites=80, visits=3, detection=-1, field=2), **FIELD)
    assert 'method = "mcmc"' in check(result, "approximation")["advice"]


def test_a_coarse_mesh_fails():
    result = fit(simulate(1, sites=1200, field=2, reach=20), **FIELD | {"mesh": {"max_edge": [20, 40]}})
    assert "max_edge" in check(result, "mesh")["advice"]


def test_a_trend_gives_a_range_beyond_the_extent():
    table = simulate(1, sites=600, intercept=3)
    table["found"] *= np.random.default_rng(0).uniform(0, 100, 600)[table["site"]] < table["east"]
    assert "range" in failed(fit(table, **FIELD))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"priors": {"occupancy.cover": "normal(1, 0.05)"}}, "add little to the prior for: occupancy cover."),
        ({"priors": {"detection.wind": "normal(2, 0.2)"}}, "pulls against the data for: detection wind."),
        ({"priors": {"occupancy.cover": "logistic(1, 0.03)"}}, "occupancy cover"),
        ({"occupancy": "cover + iid(first)", "method": "laplace"}, "sigma"),
    ],
)
def test_estimates_led_by_their_priors_are_named(options, words):
    found = check(fit(simulate(3).eval("first = site == 0"), **options), "priors")
    assert not found["passed"] and words in found["message"]


def test_terms_that_vanish_are_not_blamed_on_their_priors():
    table = simulate(2, sites=600)
    table["observer"] = np.arange(len(table)) % 15
    assert "priors" not in failed(fit(table, detection="wind + iid(observer)", **FIELD))


@pytest.mark.parametrize("method", ["auto", "ml"])
def test_separation_is_named(method):
    table = simulate(1, intercept=1)
    table["habitat"] = np.where(table["site"] < 25, "rock", "forest")
    assert "separation" not in failed(fit(table, "cover + habitat", method=method))
    barren = table.assign(found=table["found"] * (table["habitat"] != "rock"))
    message = check(fit(barren, "cover + habitat", method=method), "separation")["message"]
    assert "habitat[T.rock]" in message and "cover" not in message and "wind" not in message
    table = simulate(1, intercept=9, detection=1)
    split = table.assign(found=table["found"] * (table["cover"] > 0.3))
    assert "occupancy cover" in check(fit(split, method=method), "separation")["message"]


@pytest.mark.parametrize("method", ["auto", "ml"])
def test_probabilities_pinned_at_one_are_named(method):
    everywhere = fit(simulate(1, intercept=20, detection=2), "1", method=method)
    assert "occupancy to 1" in check(everywhere, "separation")["message"]
    unmissable = fit(simulate(1, detection=20), detection="1", method=method)
    assert "detection to 1" in check(unmissable, "separation")["message"]


def test_too_few_repeat_detections():
    assert "repeat detections" in failed(fit(simulate(1, visits=3, detection=-2.5)))


@pytest.mark.parametrize(
    ("design", "occupancy"),
    [
        ({"sites": 300}, "cover"),
        ({"trials": 8, "ragged": True, "detection": -1}, "cover"),
        ({"visits": 1, "trials": 40, "detection": -2}, "cover"),
        ({"seasons": 4, "lag": 1.5, "intercept": -0.7, "ragged": True}, "cover + autologistic()"),
    ],
)
def test_detection_histories_show_heterogeneity(design, occupancy):
    assert not failed(fit(simulate(5, **design), occupancy))
    assert "detection histories" in failed(fit(simulate(5, heterogeneity=1.3, **design), occupancy))


def test_modelling_the_heterogeneity_mends_the_histories():
    table = simulate(4, visits=8, heterogeneity=1)
    assert "iid(site)" in check(fit(table), "detection histories")["advice"]
    assert check(fit(table, detection="wind + iid(site)", method="laplace"), "detection histories")["passed"]


def test_a_missing_field_leaves_autocorrelation(patchy):
    assert failed(fit(patchy)) == {"spatial autocorrelation"}

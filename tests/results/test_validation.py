"""Leaving out without refits, held to refits."""

import json

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
from chains import enumerate_states, random_histories
from judged import read, simulate
from scipy.spatial.distance import cdist

import geoocc
from geoocc.inference import leave_out
from geoocc.inference.methods import solve
from geoocc.model.design import build_design
from geoocc.results.validation import cross_validate, validate_design

PLAIN = {"occupancy": "cover", "detection": "wind"}
SITE_EFFECTS = PLAIN | {"detection": "wind + iid(site)", "method": "laplace"}


def refit(design, hidden, method="auto"):
    """Log scores and psi of the surveyed cells, from a fit without the flagged ones."""
    flags = np.zeros(len(design.cells.site), bool)
    flags[design.cells.surveyed] = hidden
    posterior = solve(design.problem(~flags[design.cells.of_visit]), method, 1)
    found = leave_out.predict(design.histories, flags, design.effects(posterior.latent).astype(float))
    return np.array(found)[:, design.cells.surveyed]


def errors(design, table, groups, method="auto"):
    """Differences in log score and psi from refits, for pairs of what is left out and what is then predicted."""
    ours = table[["log_score", "psi"]].to_numpy().T
    return np.hstack([(ours - refit(design, hidden, method))[:, wanted] for hidden, wanted in groups])


def rms(values):
    return np.sqrt(np.mean(values**2))


def test_prediction_is_a_ratio_of_enumerated_likelihoods():
    histories, latent = random_histories(3), np.random.default_rng(0).normal(size=9)
    hidden = np.arange(len(histories.step)) % 3 != 1
    found, kept = leave_out.predict(histories, hidden, latent[:, None]), ~hidden[histories.cell]
    without, occupied = enumerate_states(histories.keep_visits(kept), latent)
    np.testing.assert_allclose(found.psi, occupied)
    for cell in np.flatnonzero(hidden):
        with_it = enumerate_states(histories.keep_visits(kept | (histories.cell == cell)), latent)[0]
        assert found.log_score[cell] == pytest.approx(with_it - without, abs=1e-9)


def test_buffers_match_refits_of_a_field():
    surveys = read(simulate(1, sites=500, field=1.5))
    design = build_design(surveys, occupancy="cover + spatial()", detection="wind", mesh={"max_edge": [18, 50]})
    table, near = validate_design(design, buffer=12, method="laplace").table, cdist(surveys.xy, surveys.xy) <= 12
    assert np.array_equal(table["left_out"], near.sum(axis=1))
    score, psi = errors(design, table, [(near[site], [site]) for site in range(4)], "laplace")
    assert rms(score) < 0.04 and rms(psi) < 0.025
    assert table["log_score"].mean() < validate_design(design, method="laplace").log_score - 0.01


@pytest.mark.parametrize(
    ("options", "model", "count"),
    [
        ({"sites": 100, "visits": 3, "detection": -1.3}, PLAIN, 10),
        ({"sites": 200, "trials": 4, "ragged": True}, PLAIN | {"method": "ml"}, 20),
        ({"sites": 100, "visits": 12, "heterogeneity": 1}, SITE_EFFECTS, 4),
    ],
)
def test_groups_match_refits(options, model, count):
    table = simulate(1, **options)
    design, method = build_design(read(table.assign(team=table["site"] % 20)), **model), model.get("method", "auto")
    found = validate_design(design, groups="team", method=method).table
    team = found["site"].astype(int).to_numpy() % 20
    score, psi = errors(design, found, [(team == one,) * 2 for one in range(count)], method)
    assert abs(score.mean()) < (0.01 if count > 4 else 0.04) and rms(score) < 0.08 and rms(psi) < 0.03


@pytest.mark.parametrize("window", [None, 1])
@pytest.mark.parametrize(
    "model",
    [PLAIN, PLAIN | {"occupancy": "cover + autologistic()"}, PLAIN | {"colonisation": "cover", "extinction": "1"}],
)
def test_windows_match_refits(model, window):
    surveys = read(simulate(2, sites=70, seasons=5, lag=2, intercept=-1, ragged=True))
    design = build_design(surveys, **model)
    table = validate_design(design, buffer=15, window=window).table
    site, season = design.cells.site[design.cells.surveyed], design.cells.season[design.cells.surveyed]
    near = (cdist(surveys.xy, surveys.xy) <= 15)[site][:, site]
    near &= abs(season - season[:, None]) <= (9 if window is None else window)
    assert np.array_equal(table["left_out"], near.sum(axis=1))
    score, psi = errors(design, table, [(near[cell], [cell]) for cell in range(0, len(site), 71)])
    assert rms(score) < 0.03 and rms(psi) < 0.015


def test_large_groups_get_the_same_answer_from_a_sparse_factor(monkeypatch):
    surveys = read(simulate(2, sites=80, seasons=5, lag=2, intercept=-1))
    model = {"occupancy": "cover + autologistic() + spatial(time='iid')", "mesh": {"max_edge": [40, 80]}}
    design = build_design(surveys, **model)
    dense = validate_design(design, groups="year", method="laplace").table
    monkeypatch.setattr(leave_out, "DENSE", 2)
    sparse = validate_design(design, groups="year", method="laplace").table
    assert rms(dense["psi"] - sparse["psi"]) < 0.01 and rms(dense["log_score"] - sparse["log_score"]) < 0.025


def test_a_group_whose_removal_leaves_no_gaussian_is_still_scored(monkeypatch):
    table = simulate(3, sites=60, visits=2, detection=-1, intercept=-1)
    table["found_at"] = table.groupby("site")["found"].transform("max")
    tried, gaussian = [], leave_out._Gaussian
    monkeypatch.setattr(leave_out, "_Gaussian", lambda *given: tried.append(given[-1]) or gaussian(*given))
    found = cross_validate(read(table), groups="found_at", method="ml", **PLAIN).table
    assert len(tried) > 1 and np.isfinite(found["log_score"]).all() and found["psi"].between(0, 1).all()


def test_a_region_layer_groups_like_a_column():
    table = simulate(1)
    halves = geopandas.GeoDataFrame(geometry=[shapely.box(0, 0, 50, 100), shapely.box(50, 0, 100, 100)])
    by_layer = cross_validate(read(table), groups="half", regions={"half": halves}, **PLAIN)
    by_column = cross_validate(read(table.assign(half=table["east"] > 50)), groups="half", **PLAIN)
    pd.testing.assert_frame_equal(by_layer.table, by_column.table)


def test_blocks_are_refits_and_are_written(tmp_path):
    surveys = read(simulate(1))
    design = build_design(surveys, **PLAIN)
    found = validate_design(design, blocks=25)
    table = found.table
    assert table["fold"].nunique() == 5
    assert table["fold"].groupby(list(((surveys.xy - surveys.xy.min(axis=0)) // 25).T)).nunique().max() == 1
    assert abs(errors(design, table, [((table["fold"] == 2).to_numpy(),) * 2])).max() < 1e-6
    assert validate_design(design, blocks=True).log_score == pytest.approx(validate_design(design).log_score, abs=0.03)
    found.write(tmp_path)
    record, rows = json.loads((tmp_path / "cv.json").read_text()), pd.read_csv(tmp_path / "cv.csv")
    assert record["log_score"] == pytest.approx(rows["log_score"].mean()) and record["refits"] == 5
    assert record["standard_error"] == pytest.approx(rows["log_score"].sem())
    assert f"{found.log_score:.4f}" in repr(found)


def test_sites_are_left_out_alone_without_coordinates():
    table = simulate(1)
    unplaced = read(table, placed=False)
    found = cross_validate(unplaced, buffer=0, **PLAIN)
    assert (found.table["left_out"] == 1).all()
    assert found.log_score == pytest.approx(-geoocc.fit(unplaced, **PLAIN).record["waic"] / 400, abs=0.002)
    for options in ({"buffer": 5}, {"buffer": "5 km"}, {"blocks": True}):
        with pytest.raises(geoocc.GeooccError, match="coordinates"):
            cross_validate(unplaced, **options)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"buffer": -1}, "buffer"),
        ({"buffer": 500}, "every survey"),
        ({"buffer": 5, "blocks": True}, "only one"),
        ({"window": 1.5}, "whole number"),
        ({"groups": "covr"}, "Did you mean 'cover'"),
        ({"groups": "wind"}, "differs between"),
        ({"blocks": 500}, "smaller blocks"),
        ({"bufer": 5}, "Did you mean 'buffer'"),
    ],
)
def test_bad_settings_are_refused(options, words):
    with pytest.raises(geoocc.GeooccError, match=words):
        cross_validate(read(simulate(1, sites=30)), **options)

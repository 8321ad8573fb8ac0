"""Residuals and Moran's I against theory and dense algebra."""

from dataclasses import replace

import numpy as np
import pytest
from chains import random_histories
from scipy import stats
from scipy.spatial.distance import cdist
from scipy.special import expit

from geoocc.results.residuals import NEIGHBOURS, morans_i, nearest_neighbours, quantile_residuals


@pytest.mark.parametrize(("lengths", "scale"), [([1] * 4000, 1), ([4] * 1000, 1), ([1] * 1500, 600)])
def test_residuals_of_the_true_model_are_independent_and_standard_normal(lengths, scale):
    random, histories = np.random.default_rng(1), random_histories(1, lengths)
    latent, present = random.normal(size=9), np.zeros(len(histories.step), bool)
    chance = expit([histories.from_empty @ latent, histories.from_occupied @ latent])
    for cell, step in enumerate(histories.step):
        present[cell] = random.random() < chance[int(step and present[cell - 1]), cell]
    trials = scale * histories.trials
    found = random.binomial(trials, expit(histories.detection @ latent) * present[histories.cell])
    histories = replace(histories, detections=found, trials=trials)
    residuals = quantile_residuals(histories, latent, random)
    assert stats.kstest(residuals, "norm").pvalue > 0.01
    assert abs(np.corrcoef(residuals[1:], residuals[:-1])[0, 1]) < 3 / np.sqrt(len(residuals))
    assert stats.kstest(quantile_residuals(histories, -latent, random), "norm").pvalue < 1e-3


@pytest.mark.parametrize("layout", ["even", "clustered", "grid", "repeated", "few"])
def test_nearest_neighbours_are_the_nearest(layout):
    random = np.random.default_rng(0)
    xy = {
        "even": random.random((900, 2)) + 1e6,
        "clustered": random.standard_cauchy((900, 2)),
        "grid": np.indices((30, 30)).reshape(2, -1).T,
        "repeated": np.repeat(random.random((30, 2)), 20, axis=0),
        "few": random.random((9, 2)),
    }[layout]
    distances = cdist(xy, xy) + np.diag(np.full(len(xy), np.inf))
    found = np.take_along_axis(distances, nearest_neighbours(xy, 8), axis=1)
    np.testing.assert_allclose(np.sort(found), np.sort(distances)[:, :8], atol=1e-9)


def test_morans_i_matches_its_definition_and_its_permutations():
    random = np.random.default_rng(0)
    xy = random.random((60, 2))
    values = random.exponential(size=60) + xy[:, 0]
    ranks = cdist(xy, xy).argsort().argsort()
    weights, centred = (ranks > 0) & (ranks <= NEIGHBOURS), values - values.mean()
    shuffled = np.vstack([centred, random.permuted(np.tile(centred, (40_000, 1)), axis=1)])
    statistics = 60 / weights.sum() * (shuffled @ weights * shuffled).sum(axis=1) / (centred @ centred)
    found = morans_i(xy, values)
    assert found["i"] == pytest.approx(statistics[0])
    assert found["expected"] == pytest.approx(statistics.mean(), abs=1e-3)
    assert found["sd"] == pytest.approx(statistics.std(), rel=0.015)
    assert found["p_value"] == pytest.approx(stats.norm.sf(found["i"], found["expected"], found["sd"]))

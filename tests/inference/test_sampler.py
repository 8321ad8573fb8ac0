"""The sampler against brute force, and on the posteriors that are hardest for it."""

import numpy as np
import pytest
from judged import fit, read, simulate
from quadratures import grouped, quadrature
from scipy.special import logsumexp, softmax

from geoocc import limits
from geoocc.inference import methods
from geoocc.inference.laplace import integration
from geoocc.inference.laplace.search import find_peak
from geoocc.inference.mcmc import adaptation, chain, coordinates, evidence
from geoocc.inference.mcmc.sampler import sample
from geoocc.model.design import build_design
from geoocc.results.verdicts import FailedCheckWarning


def dense_precision(problem, scores):
    return problem.pattern.matrix(problem.prior(scores).precision).toarray()


def test_temporal_modes_give_the_posterior_that_weighted_prior_draws_do(monkeypatch):
    monkeypatch.setattr(coordinates, "_LEAST_SAVING", 0)
    surveys = read(simulate(4, sites=6, seasons=4, visits=2, field=2, years=2))
    mesh, priors = {"max_edge": [22, 60]}, {"occupancy": "normal(0, 1)", "detection": "normal(0, 0.5)"}
    problem = build_design(
        surveys, occupancy="spatial(time='ar1', range=(90, 0.5))", mesh=mesh, priors=priors
    ).problem()
    random, rows, log_weights = np.random.default_rng(0), [], []
    for scores in random.standard_normal((1500, 3)):
        root = np.linalg.cholesky(dense_precision(problem, scores))
        latent = np.linalg.solve(root.T, random.standard_normal((problem.size, 40))).T
        rows.append(np.column_stack([latent[:, :2], np.tile(scores, (40, 1))]))
        log_weights.append(problem.likelihood.values(latent))
    rows, log_weights = np.vstack(rows), np.concatenate(log_weights)
    rows[:, 2:] = problem.natural(rows[:, 2:])

    chosen, peak = coordinates.choose_coordinates(problem), find_peak(problem)
    assert isinstance(chosen, coordinates.TemporalModes)
    posterior = sample(chosen, peak.frame, peak.best.mode, random)
    for share in (0.1, 0.5, 0.9):
        below = rows < np.quantile(posterior.trace, share, axis=(0, 1))
        np.testing.assert_allclose(softmax(log_weights) @ below, share, atol=0.07)
    exact = logsumexp(log_weights) - np.log(len(log_weights))
    assert posterior.diagnostics["log_marginal_likelihood"] == pytest.approx(exact, abs=0.2)


def test_temporal_modes_keep_the_coefficients_covariance():
    surveys = read(simulate(1, sites=60, seasons=4, field=1, ragged=True))
    problem = build_design(
        surveys, occupancy="cover + iid(year) + spatial(time='ar1')", mesh={"max_edge": [30, 60]}
    ).problem()
    modes, prior = (
        coordinates.TemporalModes(problem, {2: problem.blocks[2]}),
        problem.prior(np.array([0.3, 0.2, 0.5, 1.0])),
    )
    information = problem.likelihood.at(np.zeros(problem.size)).information(problem.pattern, 0.5)
    whole = np.linalg.inv(problem.pattern.matrix(prior.precision + information).toarray())
    split = np.linalg.inv(modes.pattern.matrix(modes.precision(prior) + modes.convert(information, prior)).toarray())
    rotated = np.column_stack([modes.rotation(prior).apply(column.copy()) for column in split.T[:7]])
    np.testing.assert_allclose(rotated, whole[:, :7], atol=1e-8)
    assert modes.pattern.operations < problem.pattern.operations / 3


def test_annealing_gives_the_same_evidence_as_quadrature(monkeypatch):
    monkeypatch.setattr(evidence, "_VARIANCE_PER_STAGE", 0.01)
    problem, seen = grouped(30, 3, sigma=2.5)
    found = methods.solve(problem, "mcmc", 1).diagnostics
    assert (
        abs(found["log_marginal_likelihood"] - quadrature(seen)[0]) < 3.5 * found["log_marginal_likelihood_error"] < 1
    )


@pytest.mark.parametrize("method", ["auto", "laplace"])
def test_a_field_that_is_not_there_has_a_wide_range_and_little_evidence(method):
    table = simulate(3, sites=1500)
    result, plain = fit(table, "cover + spatial()", mesh={"max_edge": [15, 40]}, method=method), fit(table)
    found = result.summary().set_index("parameter")
    assert result.record["converged"]
    assert found.loc["sigma", "lower"] < 0.03 < 0.2 < found.loc["sigma", "upper"] < 0.8
    assert found.loc["range", "upper"] > 20 * found.loc["range", "lower"]
    assert -3 < result.record["log_marginal_likelihood"] - plain.record["log_marginal_likelihood"] < 0.5


def test_a_smooth_of_a_straight_effect_is_the_straight_line():
    table = simulate(2, sites=600)
    smooth, straight = fit(table, "smooth(cover)", method="mcmc"), fit(table)
    assert smooth.record["converged"] and smooth.hyperparameters.min() < 0.01
    assert np.abs(smooth.cells["psi"] - straight.cells["psi"]).mean() < 0.02
    assert smooth.record["waic"] == pytest.approx(straight.record["waic"], abs=3)


@pytest.mark.parametrize("method", ["auto", "laplace"])
def test_many_observers_beside_a_strong_field(method):
    table = simulate(5, sites=400, seasons=4, visits=3, field=4, heterogeneity=2.5)
    result = fit(table, "cover + spatial()", "wind + iid(site)", mesh={"max_edge": [12, 40]}, method=method)
    sigma = result.summary().query("part == 'detection' and parameter == 'sigma'").iloc[0]
    assert result.record["converged"] and result.checks().query("name == 'approximation'")["passed"].sum() == 0
    assert 1.2 < sigma["lower"] < sigma["upper"] - 0.3 < 3.3
    assert result.record["log_marginal_likelihood"] < -result.record["dic"] / 2


def test_laplace_gives_way_to_sampling_only_if_it_breaks_down_within_the_budget(monkeypatch):
    problem = grouped(10, 5)[0]
    monkeypatch.setattr(integration, "BREAKDOWN", 0)
    monkeypatch.setattr(integration, "TOLERANCE", 0)
    sampled = methods.solve(problem, "laplace", 1)
    assert sampled.method == "mcmc" and "broke down" in sampled.diagnostics["reason"]
    monkeypatch.setattr(limits, "SAMPLING_SECONDS", 0)
    kept = methods.solve(problem, "laplace", 1)
    assert (kept.method, kept.converged) == ("laplace", False) and "log_marginal_likelihood" not in kept.diagnostics


@pytest.mark.parametrize("formula", ["noise", "noise + spatial()"])
def test_laplace_sees_the_cliff_that_one_wild_value_makes(formula, monkeypatch):
    monkeypatch.setattr(limits, "SAMPLING_SECONDS", 0)
    table = simulate(3, sites=800, field=1)
    blank = table.groupby("site")["found"].sum().idxmin()
    table.loc[table["site"] == blank, "noise"] = 1e6
    with pytest.warns(FailedCheckWarning, match="approximation"):
        fit(table, formula, method="laplace", mesh={"max_edge": [15, 40]})


def test_redrawing_coefficients_keeps_the_posterior(monkeypatch):
    monkeypatch.setattr(adaptation, "_SLOW", 10)
    monkeypatch.setattr(adaptation, "_SHORTEST_FOR_SLOW", 10)
    monkeypatch.setattr(chain, "_REDRAWS", 6)
    problem, seen = grouped(1, 25, effects=False)
    _, mean, sd = quadrature(seen, effects=False)
    draws = np.vstack(methods.solve(problem, "mcmc", 1).trace)
    np.testing.assert_allclose((draws.mean(axis=0) - mean) / sd, 0, atol=0.12)
    np.testing.assert_allclose(draws.std(axis=0) / sd, 1, atol=0.1)


def test_waic_does_not_depend_on_the_method():
    table, model = simulate(1, sites=1000, field=1.5), {"mesh": {"max_edge": [9, 40]}}
    rough, exact = (fit(table, "cover + spatial()", method=method, **model).record for method in ("laplace", "mcmc"))
    assert rough["method"] == "laplace"
    assert abs(rough["waic"] - exact["waic"]) < 1.5 + 2 * rough["diagnostics"]["waic_error"] < 5

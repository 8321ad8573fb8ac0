"""Each method against quadrature, on problems small enough to integrate."""

import numpy as np
import pytest
import scipy.sparse as sp
from chains import differences, random_histories
from quadratures import SIGMA, grouped, quadrature
from scipy.stats import genpareto, norm

from geoocc import limits, parallel
from geoocc.errors import GeooccError
from geoocc.inference import methods
from geoocc.inference.laplace.approximation import approximate
from geoocc.inference.laplace.integration import TOLERANCE, Integrator
from geoocc.inference.laplace.pilot import interval_error
from geoocc.inference.laplace.process import Process
from geoocc.inference.laplace.search import find_peak
from geoocc.inference.mcmc.mixing import assess
from geoocc.inference.priors import Autoregressive, Constant, Hyperparameter, Scaled, Separable
from geoocc.inference.problem import Problem
from geoocc.inference.weights import bridge, pareto_smooth

RICH_AND_SPARSE = [((10, 100), 1.2), ((40, 2), 3.0)]


@pytest.mark.parametrize(
    ("method", "ran", "groups", "each", "effects"),
    [
        ("auto", "importance", 1, 25, False),
        ("mcmc", "mcmc", 1, 25, False),
        ("auto", "mcmc", 10, 5, True),
        ("laplace", "laplace", 10, 40, True),
    ],
)
def test_posterior_matches_quadrature(method, ran, groups, each, effects):
    problem, seen = grouped(groups, each, effects=effects)
    evidence, mean, sd = quadrature(seen, effects)
    posterior = methods.solve(problem, method, 1)
    assert (posterior.method, posterior.converged) == (ran, True)
    assert posterior.diagnostics["log_marginal_likelihood"] == pytest.approx(evidence, abs=0.15)
    for sample in (np.vstack(posterior.trace), np.vstack([posterior.latent[:2], posterior.hyperparameters]).T):
        np.testing.assert_allclose((sample.mean(axis=0) - mean) / sd, 0, atol=0.17)
        np.testing.assert_allclose(sample.std(axis=0) / sd, 1, atol=0.13)


@pytest.mark.parametrize("method", ["laplace", "mcmc"])
def test_a_seed_gives_one_result_on_any_number_of_threads(method):
    problem, draws = grouped(8, 60)[0], []
    for threads, seed in ((1, 5), (3, 5), (3, 6)):
        with parallel.using(threads):
            draws.append(methods.solve(problem, method, seed).latent)
    np.testing.assert_array_equal(draws[0], draws[1])
    assert not np.array_equal(draws[1], draws[2])


@pytest.mark.parametrize("missing", [1.0, 0.5])
@pytest.mark.parametrize("seed", range(3))
def test_laplace_value_and_gradient_match_dense_algebra_and_differences(seed, missing):
    series = Separable(Autoregressive(4, Hyperparameter("rho")), Scaled(sp.eye_array(1), SIGMA))
    blocks = [Constant(sp.eye_array(2), 0.0), series, Scaled(sp.eye_array(3), SIGMA)]
    problem, scores = Problem(random_histories(seed), blocks), np.array([-0.2, 0.5, 0.1])

    def at(scores):
        return approximate(problem, scores, np.zeros(9), tolerance=1e-16, missing=missing)[0]

    found = at(scores)
    prior = problem.pattern.matrix(problem.prior(scores).precision).toarray()
    complete = problem.pattern.matrix(problem.likelihood.at(found.mode).information(problem.pattern, 0)).toarray()
    observed = -differences(lambda x: problem.likelihood.at(x).gradient, found.mode)
    hessian = prior + complete + missing * (observed - complete)
    determinants = np.linalg.slogdet(prior)[1] - np.linalg.slogdet(hessian)[1]
    value = problem.likelihood.at(found.mode).value + (determinants - found.mode @ prior @ found.mode) / 2
    assert found.value == pytest.approx(value + norm.logpdf(scores).sum(), abs=1e-6)
    np.testing.assert_allclose(found.gradient, differences(lambda moved: at(moved).value, scores, 1e-4), atol=1e-5)


def test_mean_correction_moves_the_mode_to_the_mean():
    problem, seen = grouped(1, 40, effects=False)
    mean, found = quadrature(seen, False)[1], approximate(problem, np.zeros(0), np.zeros(2), tolerance=1e-12)[0]
    assert np.abs(found.mean - mean).max() < np.abs(found.mode - mean).max() / 4


@pytest.mark.parametrize("method", ["laplace", "mcmc"])
def test_an_absent_effect_matches_quadrature(method):
    problem, seen = grouped(20, 12, sigma=0)
    evidence, mean, sd = quadrature(seen, sigma_step=0.06)
    posterior = methods.solve(problem, method, 1)
    assert (posterior.method, posterior.converged) == (method, True)
    assert posterior.diagnostics["log_marginal_likelihood"] == pytest.approx(evidence, abs=0.15)
    sample = np.vstack(posterior.trace)
    np.testing.assert_allclose((sample.mean(axis=0) - mean) / sd, 0, atol=0.17)
    np.testing.assert_allclose(sample.std(axis=0) / sd, 1, atol=0.13)


@pytest.mark.parametrize(("groups", "each", "sigma", "passes"), [(10, 40, 1.2, True), (40, 2, 3.0, False)])
def test_the_measured_error_bounds_the_real_one(groups, each, sigma, passes):
    problem, seen = grouped(groups, each, sigma=sigma)
    _, mean, sd = quadrature(seen)
    random = np.random.default_rng(1)
    found = Integrator(problem, find_peak(problem), random).integrate(patient=False)
    sample = np.vstack(found.posterior().trace)
    real = interval_error((sample.mean(axis=0) - mean) / sd, np.log(sample.std(axis=0) / sd)).max()
    assert (found.error <= TOLERANCE) == passes
    assert real < 2 * found.error


def test_auto_approximates_only_where_the_measured_error_is_small(monkeypatch):
    monkeypatch.setattr(methods, "CHEAP_SECONDS", 0)
    rich, sparse = (methods.solve(grouped(*shape, sigma=sigma)[0], "auto", 1) for shape, sigma in RICH_AND_SPARSE)
    assert rich.method == "laplace" and rich.diagnostics["interval_error"] <= TOLERANCE
    assert sparse.method == "mcmc" and "measured error" in sparse.diagnostics["reason"]


def test_auto_refuses_past_its_budget_and_the_remedies_work(monkeypatch, caplog):
    monkeypatch.setattr(methods, "CHEAP_SECONDS", 0)
    monkeypatch.setattr(limits, "SAMPLING_SECONDS", 0.01)
    (rich, _), (sparse, _) = (grouped(*shape, sigma=sigma) for shape, sigma in RICH_AND_SPARSE)
    with caplog.at_level("INFO", "geoocc"):
        with pytest.raises(GeooccError, match=r'coarser mesh.*"mcmc".*"laplace"'):
            methods.solve(sparse, "auto", 1)
        assert not caplog.messages
        assert methods.solve(sparse, "mcmc", 1).converged
        assert "should take about" in caplog.messages[0]
    assert methods.solve(sparse, "laplace", 1).diagnostics["interval_error"] > TOLERANCE
    assert methods.solve(rich, "auto", 1).method == "laplace"


def test_a_process_follows_a_smooth_function_and_ignores_noise():
    random = np.random.default_rng(0)
    known, fresh = random.normal(size=(2, 25, 2))

    def function(places):
        return np.sin(places[:, 0]) + places[:, 0] * places[:, 1] / 4

    gradients = np.column_stack([np.cos(known[:, 0]) + known[:, 1] / 4, known[:, 0] / 4])
    assert np.abs(Process(known, gradients, function(known)).value(fresh) - function(fresh)).mean() < 0.01
    noisy = Process(known, [1.0, 0.0] + 0.3 * random.normal(size=known.shape)).value(fresh)
    assert np.std(noisy - fresh[:, 0]) < 0.15


def test_effective_size_and_r_hat_match_theory():
    random = np.random.default_rng(0)
    trace = random.normal(size=(4, 5000, 2))
    for step in range(1, 5000):
        trace[:, step, 0] += 0.8 * trace[:, step - 1, 0]
    r_hat, bulk, _ = assess(trace)
    np.testing.assert_allclose(bulk, [20000 * 0.2 / 1.8, 20000], rtol=0.12)
    assert r_hat.max() < 1.01
    trace[0] += 2
    assert assess(trace)[0].min() > 1.05


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_pareto_shape_is_recovered(shape):
    weights = genpareto.ppf((np.arange(20000) + 0.5) / 20000, shape)
    assert pareto_smooth(np.log(weights))[1] == pytest.approx(shape, abs=0.03)


def test_bridge_recovers_a_known_constant():
    random = np.random.default_rng(0)
    ratios = [7 + norm.logpdf(x, 2) - norm.logpdf(x) for x in (random.normal(2, 1, 2000), random.normal(0, 1, 500))]
    estimate, error = bridge(*ratios)
    assert abs(estimate - 7) < 3 * error < 0.3

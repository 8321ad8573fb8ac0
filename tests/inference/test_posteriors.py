"""Each method against quadrature, on problems small enough to integrate."""

import numpy as np
import pytest
import scipy.sparse as sp
from chains import differences, random_histories
from scipy.special import expit, logsumexp, softmax
from scipy.stats import genpareto, norm

from geoocc import parallel
from geoocc.inference import methods
from geoocc.inference.histories import Histories
from geoocc.inference.laplace import approximate
from geoocc.inference.mixing import assess
from geoocc.inference.priors import Autoregressive, Constant, Hyperparameter, Scaled, Separable
from geoocc.inference.problem import Problem
from geoocc.inference.weights import bridge, pareto_smooth

SIGMA = Hyperparameter.penalised("sigma", 1, 0.3)


def grouped(groups, each, seed=3, effects=True):
    """Sites with four tries each, an intercept for each part, and an occupancy effect for each group."""
    random = np.random.default_rng(seed)
    group = np.repeat(np.arange(groups), each)
    present = random.random(len(group)) < expit(random.normal(0, 1.2, groups))[group]
    seen, ones = random.binomial(4, 0.4 * present), np.ones((len(group), 1))
    members = np.eye(groups)[group][:, : groups * effects]
    state, detection = (
        sp.csr_array(np.hstack(row)) for row in ([ones, 0 * ones, members], [0 * ones, ones, 0 * members])
    )
    histories = Histories(0 * group, state, state, detection, np.arange(len(group)), seen, np.full(len(group), 4))
    blocks = [Constant(sp.eye_array(2), 0.0)] + [Scaled(sp.eye_array(groups), SIGMA)] * effects
    return Problem(histories, blocks), seen.reshape(groups, each)


def quadrature(seen, effects=True):
    """The log evidence, and the mean and SD of both intercepts and of sigma."""
    a, b = np.linspace(-4, 4, 41), np.linspace(-2, 1.2, 65)
    sigma = (np.arange(30) + 0.5) * 0.2 if effects else np.zeros(1)
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    psi, p = expit(a[:, None, None] + sigma[:, None] * nodes), expit(b)
    total = norm.logpdf(a)[:, None, None] + np.log(0.2 * 0.05) + norm.logpdf(b) + 0 * sigma[:, None]
    if effects:
        total += (np.log(SIGMA.rate * 0.2) - SIGMA.rate * sigma)[:, None]
    for row in seen:
        hits = row[row > 0]
        blank = (1 - psi[..., None] * (1 - (1 - p) ** 4)) ** (row == 0).sum()
        total += np.log(np.einsum("asn,asnb->asb", psi ** len(hits) * weights / weights.sum(), blank))
        total += hits.sum() * np.log(p) + (4 - hits).sum() * np.log(1 - p) + np.log([1, 4, 6, 4, 1])[hits].sum()
    weight, moments = softmax(total), []
    for values in (a[:, None, None], b, sigma[:, None])[: 2 + effects]:
        mean = (weight * values).sum()
        moments.append((mean, np.sqrt((weight * (values - mean) ** 2).sum())))
    return logsumexp(total), *np.array(moments).T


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


@pytest.mark.parametrize("seed", range(3))
def test_laplace_value_and_gradient_match_dense_algebra_and_differences(seed):
    series = Separable(Autoregressive(4, Hyperparameter("rho")), Scaled(sp.eye_array(1), SIGMA))
    blocks = [Constant(sp.eye_array(2), 0.0), series, Scaled(sp.eye_array(3), SIGMA)]
    problem, scores = Problem(random_histories(seed), blocks), np.array([-0.2, 0.5, 0.1])

    def at(scores):
        return approximate(problem, scores, np.zeros(9), tolerance=1e-16)[0]

    found = at(scores)
    prior = problem.pattern.matrix(problem.prior(scores).precision).toarray()
    hessian = prior - differences(lambda x: problem.likelihood.at(x).gradient, found.mode)
    determinants = np.linalg.slogdet(prior)[1] - np.linalg.slogdet(hessian)[1]
    value = problem.likelihood.at(found.mode).value + (determinants - found.mode @ prior @ found.mode) / 2
    assert found.value == pytest.approx(value + norm.logpdf(scores).sum(), abs=1e-6)
    np.testing.assert_allclose(found.gradient, differences(lambda moved: at(moved).value, scores, 1e-4), atol=1e-5)


def test_mean_correction_moves_the_mode_to_the_mean():
    problem, seen = grouped(1, 40, effects=False)
    mean, found = quadrature(seen, False)[1], approximate(problem, np.zeros(0), np.zeros(2), tolerance=1e-12)[0]
    assert np.abs(found.mean - mean).max() < np.abs(found.mode - mean).max() / 4


def test_auto_approximates_only_rich_or_huge_problems(monkeypatch):
    monkeypatch.setattr(methods, "_CHEAP", 0)
    assert methods.solve(grouped(10, 100)[0], "auto", 1).method == "laplace"
    assert methods.solve(grouped(30, 2)[0], "auto", 1).method == "mcmc"
    monkeypatch.setattr(methods, "_AFFORDABLE", 0)
    posterior = methods.solve(grouped(30, 2)[0], "auto", 1)
    assert posterior.method == "laplace" and posterior.diagnostics["doubt"] > methods.DOUBT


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

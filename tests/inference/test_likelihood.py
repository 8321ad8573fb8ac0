import numpy as np
import pytest
import scipy.sparse as sp
from chains import differences, enumerate_states, random_histories
from scipy.special import expit
from scipy.stats import logistic

from geoocc.inference.cholesky import Pattern
from geoocc.inference.histories import softplus_and_sigmoid
from geoocc.inference.likelihood import Likelihood, Logistic


@pytest.fixture(params=range(8))
def case(request):
    histories = random_histories(request.param, *([[1] * 15] if request.param < 2 else []))
    likelihood = Likelihood(histories)
    return histories, likelihood, Pattern(likelihood.structure()), np.random.default_rng(request.param).normal(size=9)


def test_softplus_matches_the_library():
    inputs = np.concatenate([np.linspace(-60, 60, 10001), [-1e6, 1e6]])
    softplus, sigmoid = softplus_and_sigmoid(inputs)
    np.testing.assert_allclose(softplus, np.logaddexp(0, inputs), rtol=1e-13, atol=1e-17)
    np.testing.assert_allclose(sigmoid, expit(inputs), rtol=1e-13, atol=1e-17)


def test_value_and_states_match_enumeration(case):
    histories, likelihood, _, latent = case
    value, occupied = enumerate_states(histories, latent)
    states = histories.states(latent[:, None])
    assert likelihood.at(latent).value == pytest.approx(value, abs=1e-10)
    assert states.log_likelihood.sum() == pytest.approx(value, abs=1e-10)
    np.testing.assert_allclose(states.occupied[:, 0], occupied, atol=1e-10)
    unseen = histories.keep_visits(np.zeros(len(histories.cell), bool))
    np.testing.assert_allclose(states.psi[:, 0], enumerate_states(unseen, latent)[1], atol=1e-10)


def test_gradient_and_hessian_match_enumeration(case):
    histories, likelihood, pattern, latent = case

    def gradient(point):
        return differences(lambda moved: enumerate_states(histories, moved)[0], point, 1e-4)

    point = likelihood.at(latent)
    np.testing.assert_allclose(point.gradient, gradient(latent), atol=1e-6)
    hessian = -pattern.matrix(point.information(pattern)).toarray()
    np.testing.assert_allclose(hessian, differences(gradient, latent, 1e-4), atol=1e-4)
    assert np.linalg.eigvalsh(pattern.matrix(point.information(pattern, 0.0)).toarray()).min() > -1e-10


def test_third_derivative_matches_differences(case):
    _, likelihood, pattern, latent = case
    root = np.random.default_rng(0).normal(size=(9, 9))
    covariance = (root @ root.T)[pattern.rows, pattern.columns]
    expected = differences(
        lambda point: -pattern.folded(covariance) @ likelihood.at(point).information(pattern), latent
    )
    np.testing.assert_allclose(likelihood.at(latent).skew(pattern, covariance), expected, rtol=1e-6, atol=1e-6)


def test_logistic_priors_add_their_density(case):
    histories, likelihood, _, latent = case
    prior = Logistic(sp.csr_array(np.eye(9)[:2] / 2), np.array([0.5, -1.0]))
    added = Likelihood(histories, prior).at(latent).value - likelihood.at(latent).value
    assert added == pytest.approx(logistic.logpdf(latent[:2] / 2 - prior.location).sum())


@pytest.mark.filterwarnings("error")
def test_states_stay_finite_when_transitions_are_certain(case):
    histories, _, _, latent = case
    assert all(np.isfinite(one).all() for one in histories.states(1000 * latent[:, None]))

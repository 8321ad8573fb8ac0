"""The Laplace approximation at one value of the hyperparameters, with its mean correction and exact gradient."""

import math
from dataclasses import dataclass

import numpy as np

from geoocc.inference.cholesky import Factor
from geoocc.inference.gaussian import Gaussian
from geoocc.inference.mode import Singular, find_mode
from geoocc.inference.problem import Problem

_TOLERANCE = 0.05  # of Newton's method; the value is carried over the last step, so its error is far smaller


@dataclass(frozen=True)
class Approximation:
    """The approximate log posterior of the hyperparameters' scores, and the unknowns' mode and mean there."""

    scores: np.ndarray
    value: float
    gradient: np.ndarray
    gaussian_gradient: np.ndarray  # the mean gradient of the log prior under the Gaussian
    mode: np.ndarray
    mean: np.ndarray
    converged: bool


def approximate(
    problem: Problem,
    scores: np.ndarray,
    start: np.ndarray,
    factor: Factor | None = None,
    *,
    tolerance: float = _TOLERANCE,
    missing: float = 1.0,
    extra_pull: np.ndarray | None = None,
) -> tuple[Approximation, Gaussian]:
    """Approximate at these scores, starting from an earlier mode and factor.

    Parameters
    ----------
    missing
        The share of the missing information that the Gaussian's precision gives up. With all of it that is the true
        Hessian, which is the most accurate on rich data. On sparse data it can be nearly singular, and the value then
        has spikes that are not in the posterior. A smaller share has none.
    extra_pull
        Moves the Gaussian's mean, by what pilot chains found it to lack. The value and gradient ignore it.
    """
    prior, pattern = problem.prior(scores), problem.pattern
    if not math.isfinite(prior.constant):
        raise Singular
    found = find_mode(problem, prior, start, factor, tolerance)
    information, factor = found.information, found.factor
    if missing < 1:
        information = found.point.information(pattern, missing)
        if (factor := pattern.factorise(prior.precision + information)) is None:
            raise Singular
    covariance = factor.selected_inverse()
    skew = found.point.skew(pattern, covariance, missing)
    shift, mode = found.factor.solve(skew) / 2, found.point.latent + found.step
    # The last two terms carry the value, log-determinant included, over the step that was not taken.
    value = found.value - factor.log_determinant / 2 + found.residual @ (found.step / 2 + shift)
    gradient = problem.prior_gradient(prior, covariance + pattern.outer(mode, mode + 2 * shift))

    pull = found.point.gradient + problem.linear + pattern.multiply(information, found.point.latent) + skew / 2
    if extra_pull is not None:
        pull += extra_pull
    centre = factor.forward(pull)
    mean = factor.backward(centre)
    gaussian_gradient = problem.prior_gradient(prior, covariance + pattern.outer(mean, mean))
    return (
        Approximation(scores, float(value), gradient, gaussian_gradient, mode, mean, found.converged),
        Gaussian(problem, prior, factor, information, pull, centre),
    )

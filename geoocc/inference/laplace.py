"""The Laplace approximation at one value of the hyperparameters, with its mean correction and exact gradient."""

import math
from dataclasses import dataclass

import numpy as np

from geoocc.inference.cholesky import Factor
from geoocc.inference.likelihood import Expansion
from geoocc.inference.problem import Prior, Problem

# The share of the missing information to use. The true Hessian comes first; the last choice is never indefinite.
MISSING_SHARES = (1.0, 0.7, 0.0)


class Singular(ArithmeticError):
    """No precision could be factorised at these hyperparameters."""


@dataclass(frozen=True)
class Mode:
    """The unknowns' most probable value, and the curvature there."""

    point: Expansion
    value: float  # log likelihood plus log prior
    residual: np.ndarray  # what is left of the gradient
    step: np.ndarray  # the Newton step that would remove it
    information: np.ndarray
    factor: Factor
    converged: bool  # to a maximum, with the true Hessian


@dataclass(frozen=True)
class Approximation:
    """The Gaussian approximation of the unknowns, and the log posterior of the scores that it gives."""

    scores: np.ndarray
    value: float
    gradient: np.ndarray
    mode: np.ndarray
    mean: np.ndarray
    information: np.ndarray  # the likelihood's part of the precision
    pull: np.ndarray  # the precision times the mean
    converged: bool
    doubt: float  # how far the likelihood is from quadratic over the posterior's width: see `_doubt`
    shortfall: float = 0.0  # see `shortfall`


def find_mode(
    problem: Problem, prior: Prior, start: np.ndarray, factor: Factor | None = None, tolerance: float = 2e-3
) -> Mode:
    """Newton's method, which between factorisations takes quasi-Newton steps on the last factor."""
    point, pattern = problem.likelihood.at(start), problem.pattern
    for remaining in range(60, -1, -1):
        if factor is not None:
            point = _climb(problem, prior, point, factor, tolerance / 4)
        for missing in MISSING_SHARES:
            information = point.information(pattern, missing)
            if factor := pattern.factorise(prior.precision + information):
                break
        else:
            raise Singular
        value, residual = _objective(problem, prior, point)
        step = factor.solve(residual)
        if (settled := residual @ step < tolerance) or not remaining:
            break
    assert factor is not None
    return Mode(point, value, residual, step, information, factor, bool(settled and missing == 1))


def _objective(problem: Problem, prior: Prior, point: Expansion) -> tuple[float, np.ndarray]:
    restoring = problem.pattern.multiply(prior.precision, point.latent)
    value = point.value + prior.constant + (problem.linear - restoring / 2) @ point.latent
    return float(value), point.gradient + problem.linear - restoring


def _climb(problem: Problem, prior: Prior, point: Expansion, factor: Factor, tolerance: float) -> Expansion:
    """Limited-memory BFGS in the factor's whitened coordinates, for about as long as a new factor would take."""
    value, gradient = _objective(problem, prior, point)
    white, pairs = factor.forward(gradient), []  # type: ignore[var-annotated]
    for _ in range(min(5 + int(3 * problem.factor_cost / problem.step_cost), 30)):
        direction, shares = white.copy(), []
        for move, change, product in reversed(pairs):
            shares.append(move @ direction / product)
            direction -= shares[-1] * change
        for (move, change, product), share in zip(pairs, reversed(shares), strict=True):
            direction += (share - change @ direction / product) * move
        slope = white @ direction
        if slope < tolerance:
            break
        step, length = factor.backward(direction), 1.0
        for _ in range(30):
            trial = problem.likelihood.at(point.latent + length * step)
            reached, gradient = _objective(problem, prior, trial)
            if reached >= value + 0.1 * length * slope:
                break
            length *= max(0.1, length * slope / (2 * (length * slope - reached + value)))
        else:
            break
        point, value, before, white = trial, reached, white, factor.forward(gradient)
        move, change = length * direction, before - white
        if move @ change > 0:
            pairs.append((move, change, move @ change))
    return point


def approximate(
    problem: Problem, scores: np.ndarray, start: np.ndarray, factor: Factor | None = None, tolerance: float = 2e-3
) -> tuple[Approximation, Factor]:
    """Approximate at these scores, starting from an earlier mode and factor."""
    prior, pattern = problem.prior(scores), problem.pattern
    if not math.isfinite(prior.constant):
        raise Singular
    found = find_mode(problem, prior, start, factor, tolerance)
    covariance = found.factor.selected_inverse()
    skew, variance = found.point.skew(pattern, covariance)
    shift, mode = found.factor.solve(skew) / 2, found.point.latent + found.step
    row, column = pattern.rows, pattern.columns
    moments = covariance + mode[row] * (mode + shift)[column] + shift[row] * mode[column]
    # The last two terms carry the value, log-determinant included, over the step that was not taken.
    value = found.value - found.factor.log_determinant / 2 + found.residual @ (found.step / 2 + shift)
    mean = mode + shift
    approximation = Approximation(
        scores,
        float(value),
        problem.prior_gradient(prior, moments),
        mode,
        mean,
        found.information,
        pattern.multiply(prior.precision + found.information, mean),
        found.converged,
        _doubt(found.point, variance),
    )
    return approximation, found.factor


def shortfall(problem: Problem, found: Approximation, factor: Factor, noise: np.ndarray) -> float:
    """What the approximation leaves out of the log marginal likelihood, from two cumulants of importance weights.

    Mirrored draws cancel the odd terms, and the same noise at every value of the scores keeps the estimate smooth.
    """
    prior, offsets = problem.prior(found.scores), factor.backward(noise).T
    draws = np.vstack([found.mean + offsets, found.mean - offsets])
    joint = problem.likelihood.values(draws) + [problem.log_prior(prior, draw) for draw in draws]
    log_weights = joint + np.tile((noise**2).sum(axis=0), 2) / 2 - factor.log_determinant / 2 - found.value
    return float(log_weights.mean() + log_weights.var() / 2)


def lopsidedness(problem: Problem, found: Approximation, factor: Factor) -> float:
    """The worst log ratio of the posterior's fall to the Gaussian's, two SDs either way along each coefficient.

    It finds the ridge where poor detection trades against occupancy, which no single logit's variance shows.
    """
    prior, along = problem.prior(found.scores), factor.solve(np.eye(problem.size, problem.coefficients))
    steps = 2 * (along / np.sqrt(along.diagonal())).T
    places = found.mode + np.vstack([np.zeros(problem.size), steps, -steps])
    joint = problem.likelihood.values(places) + [problem.log_prior(prior, place) for place in places]
    return float(np.abs(np.log(np.maximum((joint[0] - joint[1:]) / 2, 1e-3))).max())


def _doubt(point: Expansion, variance: np.ndarray) -> float:
    """The posterior variance of the logits, averaged by how much each one bends the likelihood.

    The terms that the approximation drops are powers of this variance.
    """
    weights = np.abs(point.weights()) * variance
    return float(weights @ variance / max(weights.sum(), 1e-300))

"""The unknowns' most probable value at one value of the hyperparameters."""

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
    for _ in range(min(5 + int(3 * problem.pattern.factor_cost / problem.step_cost), 30)):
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

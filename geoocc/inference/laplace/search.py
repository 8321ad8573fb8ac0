"""The mode of the hyperparameters under the Laplace approximation, and their spread around it."""

from dataclasses import dataclass

import numpy as np

from geoocc import progress
from geoocc.inference.frame import Frame
from geoocc.inference.gaussian import Gaussian
from geoocc.inference.laplace.approximation import Approximation, approximate
from geoocc.inference.mode import Singular
from geoocc.inference.problem import Problem

STEADY_SHARE = 0.5  # of the missing information, where the true Hessian may be nearly singular
_NEAR_ENOUGH = 0.1  # log density short of the mode. The mode only says where to begin integrating
_FIRST_REACH = 0.3  # the longest first step, in prior SDs; with rich data a whole one overshoots far
_LEAST_CURVATURE = 0.6  # the prior's is 1, and no posterior is much wider than its prior


@dataclass(frozen=True)
class Peak:
    """The most probable hyperparameters, the search's own estimate of their spread, and the points on its way."""

    best: Approximation
    gaussian: Gaussian
    frame: Frame
    path: list[Approximation]
    missing: float  # as in `approximate`


def find_peak(problem: Problem, missing: float = 1.0) -> Peak:
    """BFGS on the exact gradient, from the priors' medians, with steps of bounded length."""
    count = len(problem.hyperparameters)
    progress.report("Finding the mode", 0)
    best, gaussian = approximate(
        problem, np.zeros(count), np.zeros(problem.size), tolerance=0.05 if count else 1e-10, missing=missing
    )
    curvature, reach, path = np.diag(1 + 1.5 * np.abs(best.gradient)), _FIRST_REACH, [best]
    for iteration in range(30 + 5 * count):
        step = np.linalg.solve(curvature, best.gradient)
        gain = float(step @ best.gradient) / 2
        if (gain < _NEAR_ENOUGH and iteration >= min(count, 2)) or reach < 1e-3:
            break
        step *= min(1, reach / max(np.abs(step).max(), 1e-12))
        try:
            trial, trial_gaussian = approximate(
                problem, best.scores + step, best.mode, gaussian.factor, missing=missing
            )
        except Singular:
            reach = np.abs(step).max() / 3
            continue
        path.append(trial)
        expected, change = curvature @ step, best.gradient - trial.gradient
        if step @ change < 0.2 * step @ expected:  # Powell's damping keeps the curvature positive
            change = expected + (change - expected) * 0.8 * (step @ expected) / (step @ expected - step @ change)
        if step @ change > 0:
            curvature += np.outer(change, change) / (step @ change) - np.outer(expected, expected) / (step @ expected)
        if trial.value > best.value - 0.01 and (trial.converged or not best.converged):
            best, gaussian, reach = trial, trial_gaussian, min(2 * reach, 1.5)
        else:
            reach = np.abs(step).max() / 2.5
        progress.report("Finding the mode", 1 - 0.8 ** (iteration + 1))
    progress.report("Finding the mode", 1)
    return Peak(best, gaussian, _frame(best.scores, curvature), path, missing)


def _frame(centre: np.ndarray, curvature: np.ndarray) -> Frame:
    """The symmetric root keeps each axis near one hyperparameter."""
    values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
    return Frame.of(centre, vectors / np.sqrt(np.maximum(values, _LEAST_CURVATURE)) @ vectors.T)


def fit_frame(best: Approximation, points: list[Approximation]) -> Frame:
    """The normal distribution whose gradient best matches theirs. Its centre leaves the mode for the mean."""
    offsets = np.array([[1, *(one.scores - best.scores)] for one in (best, *points)])
    slopes = np.linalg.lstsq(offsets, np.array([one.gradient for one in (best, *points)]))[0]
    frame = _frame(best.scores, -slopes[1:])
    return Frame.of(frame.restore(np.clip(frame.axes.T @ slopes[0], -1, 1)), frame.axes)

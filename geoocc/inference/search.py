"""The mode of the hyperparameters under the Laplace approximation, and a star of points around it."""

from dataclasses import dataclass, replace

import numpy as np

from geoocc import parallel, progress
from geoocc.inference.cholesky import Factor
from geoocc.inference.laplace import Approximation, Singular, approximate, lopsidedness, shortfall
from geoocc.inference.linearised import Frame
from geoocc.inference.problem import Problem

RADIUS = 1.8  # of the star, in posterior SDs
DOUBT = 0.5  # of a star, above which the approximation is not trusted
_PAIRS = 12


@dataclass(frozen=True)
class Star:
    """Approximations around the mode with their shortfalls, and those that the search passed on its way.

    `doubt` is the largest logit variance on the star or 2.5 times the lopsidedness, whichever is more. It is at
    least 1 if any mode was not found.
    """

    frame: Frame
    points: list[Approximation]
    passed: list[Approximation]
    doubt: float


@dataclass(frozen=True)
class Peak:
    """The most probable hyperparameters, and the search's own estimate of the spread around them."""

    best: Approximation
    factor: Factor
    frame: Frame
    converged: bool
    path: list[Approximation]


def find_peak(problem: Problem) -> Peak:
    """BFGS on the exact gradient, from the priors' medians, with steps of bounded length."""
    count = len(problem.hyperparameters)
    progress.report("Finding the mode", 0)
    best, factor = approximate(problem, np.zeros(count), np.zeros(problem.size), tolerance=0.05 if count else 1e-10)
    curvature, reach, path, gain = np.diag(1 + 1.5 * np.abs(best.gradient)), 1.0, [best], 0.0
    for iteration in range(30 + 5 * count):
        step = np.linalg.solve(curvature, best.gradient)
        gain = float(step @ best.gradient) / 2
        if (gain < 0.02 and iteration >= min(count, 2)) or reach < 1e-3:
            break
        step *= min(1, reach / max(np.abs(step).max(), 1e-12))
        try:
            trial, trial_factor = approximate(problem, best.scores + step, best.mode, factor)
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
            best, factor, reach = trial, trial_factor, min(2 * reach, 1.5)
        else:
            reach = np.abs(step).max() / 2.5
        progress.report("Finding the mode", 1 - 0.8 ** (iteration + 1))
    progress.report("Finding the mode", 1)
    return Peak(best, factor, _frame(best.scores, curvature), best.converged and gain < 0.5, path)


def _frame(centre: np.ndarray, curvature: np.ndarray) -> Frame:
    """The symmetric root keeps each axis near one hyperparameter. No axis is much wider than the prior."""
    values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
    return Frame.of(centre, vectors / np.sqrt(np.maximum(values, 0.6)) @ vectors.T)


def explore(problem: Problem, peak: Peak, random: np.random.Generator) -> Star:
    """Evaluate on both sides of the mode along each axis.

    An axis that proves to be badly scaled is tried again. If it costs little, a second star follows, turned and wider.
    """
    best, frame, count = peak.best, peak.frame, len(peak.best.scores)
    noise = random.standard_normal((problem.size, _PAIRS))

    def visit(scores: np.ndarray) -> Approximation | None:
        found, factor = best, peak.factor
        if scores is not best.scores:
            try:
                found, factor = approximate(problem, scores, best.mode, peak.factor, tolerance=0.02)
            except Singular:
                return None
        return replace(found, shortfall=shortfall(problem, found, factor, noise)) if found.converged else None

    def within(found: list[Approximation], distance: float) -> list[Approximation]:
        return [one for one in found if one.converged and np.linalg.norm(frame.standardise(one.scores)) < distance]

    points: list[Approximation] = []
    directions, doubt = RADIUS * np.eye(count), 2.5 * lopsidedness(problem, best, peak.factor)
    for attempt in range(3 if count else 1):
        wanted, latest = [*frame.restore(np.vstack([directions, -directions]))] + [best.scores] * (not attempt), []
        for index, found in enumerate(parallel.each(visit, wanted, most=problem.threads)):
            latest += [found] if found else []
            progress.report("Integrating", (index + 1) / len(wanted))
        if not attempt:
            sound = peak.converged and len(latest) == len(wanted)
            doubt = max(doubt, 0.0 if sound else 1.0, *(one.doubt for one in latest))
        points += latest
        if not count or 2 * len(latest) < len(wanted):
            frame = Frame.of(frame.centre, frame.axes / 2)
            continue
        before, frame = frame, _refitted(best, latest + within(points[: -len(latest)], 3))
        _, stretch, axes = np.linalg.svd(before.inverse @ frame.axes)
        directions = RADIUS * axes[np.abs(np.log(stretch)) > 0.6]
        if not attempt and count * (problem.factor_cost + 3 * problem.step_cost) < 0.03:
            directions = 1.25 * RADIUS * np.linalg.qr(np.vander(np.linspace(-1, 1, count), increasing=True))[0].T
        if not len(directions):
            break
    return Star(frame, within(points, 5) or [best], within([one for one in peak.path if one is not best], 3), doubt)


def _refitted(best: Approximation, points: list[Approximation]) -> Frame:
    """The Gaussian whose gradient best matches theirs. Its centre leaves the mode for the mean."""
    offsets = np.array([[1, *(one.scores - best.scores)] for one in (best, *points)])
    slopes = np.linalg.lstsq(offsets, np.array([one.gradient for one in (best, *points)]))[0]
    frame = _frame(best.scores, -slopes[1:])
    return Frame.of(frame.restore(np.clip(frame.axes.T @ slopes[0], -1, 1)), frame.axes)

"""The mode of the hyperparameters under the Laplace approximation, and a star of points around it."""

from dataclasses import dataclass, replace

import numpy as np

from geoocc import parallel, progress
from geoocc.inference.cholesky import Factor
from geoocc.inference.laplace import Approximation, Singular, approximate, shortfall
from geoocc.inference.linearised import Frame
from geoocc.inference.problem import Problem

RADIUS = 1.8  # of the star, in posterior SDs
_PAIRS = 12


@dataclass(frozen=True)
class Star:
    """Approximations around the mode, with their shortfalls; those that the search passed; and the worst doubt."""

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
    """Evaluate on both sides of the mode along each axis, and again if the axes prove to be badly scaled."""
    best, frame, count = peak.best, peak.frame, len(peak.best.scores)

    noise = random.standard_normal((problem.size, _PAIRS))

    def visit(scores: np.ndarray | None) -> Approximation | None:
        try:
            found, factor = (
                (best, peak.factor) if scores is None else approximate(problem, scores, best.mode, peak.factor, 0.02)
            )
        except Singular:
            return None
        return (
            replace(found, shortfall=shortfall(problem, found, factor, noise))
            if found.converged or found is best
            else None
        )

    points: list[Approximation] = []
    trusted = peak.converged
    for _ in range(3):
        wanted = [*frame.restore(RADIUS * np.vstack([np.eye(count), -np.eye(count)])), *[None] * (not points)]
        latest = []
        for index, found in enumerate(parallel.each(visit, wanted, most=problem.threads)):
            latest += [found] if found else []
            progress.report("Integrating", (index + 1) / len(wanted))
        trusted &= len(latest) == len(wanted)
        points, latest = points + latest, latest + [best] * bool(points)
        if not count:
            break
        if len(latest) <= count + 1:
            frame = Frame.of(frame.centre, frame.axes / 2)
            continue
        offsets = np.array([[1, *(one.scores - best.scores)] for one in latest])
        slopes = np.linalg.lstsq(offsets, np.array([one.gradient for one in latest]))[0]
        before, frame = frame, _frame(best.scores, -slopes[1:])
        shift = np.clip(frame.axes.T @ slopes[0], -1, 1)  # the mean gradient points from the mode towards the mean
        frame = Frame.of(frame.restore(shift), frame.axes)
        stretch = np.linalg.svd(before.inverse @ frame.axes, compute_uv=False)
        if stretch.max() < 2 and stretch.min() > 0.45:
            break

    def within(found: list[Approximation], distance: float) -> list[Approximation]:
        return [one for one in found if one.converged and np.linalg.norm(frame.standardise(one.scores)) < distance]

    points = within(points, 5) or [best]
    passed = within([one for one in peak.path if one is not best], 3)
    doubt = max(one.doubt for one in within(points, 3) or points)
    return Star(frame, points, passed, doubt if trusted else max(doubt, 1.0))

"""The Laplace approximation, integrated over the hyperparameters.

Their log posterior and its gradient are evaluated at a few points around its mode. A Gaussian process through those
gives a cheap copy of it to sample from, and the unknowns are drawn at points that stand for that sample.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, ndtri

from geoocc import parallel, progress
from geoocc.inference.cholesky import Factor
from geoocc.inference.laplace import Approximation, Singular, approximate
from geoocc.inference.linearised import Frame, Linearised, regression
from geoocc.inference.problem import DRAWS, Posterior, Problem
from geoocc.inference.weights import resample

_RADIUS = 1.8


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


def integrate(problem: Problem, peak: Peak, random: np.random.Generator) -> Posterior:
    """Draw from the approximate posterior."""
    best, frame, count = peak.best, peak.frame, len(problem.hyperparameters)
    points, scores, evidence = [best], np.zeros((DRAWS, 0)), best.value
    if count:
        points, frame = _explore(problem, peak)
        nearby = [one for one in peak.path if one is not best and np.linalg.norm(frame.standardise(one.scores)) < 3]
        scores, evidence = _sample_scores(points + [one for one in nearby if one.converged], frame)
    solver = regression(frame.features(np.array([one.scores for one in points])), 0.05)
    information, pull = (solver @ np.array([getattr(one, name) for one in points]) for name in ("information", "pull"))
    latent, scores = _draw(problem, Linearised(frame, information, pull), scores, peak, random)
    values = problem.natural(scores)
    trace = np.hstack([latent[: problem.coefficients].T, values])[None]
    diagnostics = {
        "log_marginal_likelihood": evidence,
        "doubt": best.doubt,
        "evaluations": len(peak.path) + len(points) - 1,
    }
    return Posterior("laplace", peak.converged, latent, values.T, trace, diagnostics)


def _explore(problem: Problem, peak: Peak) -> tuple[list[Approximation], Frame]:
    """Evaluate on both sides of the mode along each axis, and again if the axes prove to be badly scaled."""
    best, frame, count = peak.best, peak.frame, len(peak.best.scores)

    def visit(scores: np.ndarray) -> Approximation | None:
        try:
            found = approximate(problem, scores, best.mode, peak.factor, tolerance=0.02)[0]
        except Singular:
            return None
        return found if found.converged else None

    points = [best]
    for _ in range(3):
        star = frame.restore(_RADIUS * np.vstack([np.eye(count), -np.eye(count)]))
        latest = [best]
        for index, found in enumerate(parallel.each(visit, star, most=problem.threads)):
            latest += [found] if found else []
            progress.report("Integrating", (index + 1) / len(star))
        points += latest[1:]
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
    near = [one for one in points if one is best or np.linalg.norm(frame.standardise(one.scores)) < 5]
    return near, frame


def _sample_scores(points: list[Approximation], frame: Frame) -> tuple[np.ndarray, float]:
    """Scores drawn from the interpolated posterior, and the log of its integral."""
    known = frame.standardise(np.array([one.scores for one in points]))
    (total, count), width = known.shape, 3.0
    values = np.array([one.value for one in points]) + (known**2).sum(axis=1) / 2
    slopes = np.array([one.gradient for one in points]) @ frame.axes + known
    level = values.mean()

    def covariances(places: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        offset = (places[:, None] - known) / width
        near = np.exp(-(offset**2).sum(axis=2) / 2)
        return offset, near, np.hstack([near, (near[..., None] * offset / width).reshape(len(places), -1)])

    offset, near, top = covariances(known)
    bends = near[..., None, None] * (np.eye(count) - offset[..., None] * offset[..., None, :]) / width**2
    bottom = np.hstack([top[:, total:].T, bends.transpose(0, 2, 1, 3).reshape(total * count, -1)])
    system = np.vstack([top, bottom]) + 2e-4 * np.eye(total * (count + 1))
    coefficients = np.linalg.solve(system, np.concatenate([values - level, slopes.ravel()]))

    spread, candidates = 1.3, _normal_lattice(4096 * min(count, 3), count)
    places = spread * candidates
    fitted = np.concatenate([covariances(batch)[2] @ coefficients for batch in np.array_split(places, 16)])
    log_weights = fitted + ((candidates**2).sum(axis=1) - (places**2).sum(axis=1)) / 2
    volume = frame.log_volume + count * math.log(spread * math.sqrt(2 * math.pi))
    evidence = level + logsumexp(log_weights) - math.log(len(places)) + volume
    order = np.lexsort(np.round(2 * places).T)  # neighbours share strata, which steadies every margin
    return frame.restore(places[order[resample(log_weights[order], DRAWS)]]), float(evidence)


def _normal_lattice(size: int, count: int) -> np.ndarray:
    """Evenly spread standard normal points, from the Kronecker sequence of the generalised golden ratio."""
    ratio = 2.0
    for _ in range(40):
        ratio = (1 + ratio) ** (1 / (count + 1))
    uniform = (0.5 + np.arange(1, size + 1)[:, None] * ratio ** -np.arange(1.0, count + 1)) % 1
    return ndtri(uniform.clip(1e-6, 1 - 1e-6))


def _representatives(standard: np.ndarray, wanted: int) -> tuple[np.ndarray, np.ndarray]:
    """Pick rows that stand for the sample, by kernel herding, and share the rows out among them equally."""
    squares = (standard**2).sum(axis=1)
    distance = squares[:, None] + squares - 2 * standard @ standard.T
    near = np.exp(-distance / (3 * standard.shape[1])) - distance**2 / (60 * standard.shape[1] ** 2)
    target, covered, chosen = near.mean(axis=1), np.zeros(len(near)), []  # type: ignore[var-annotated]
    for index in range(wanted):
        chosen.append(int(np.argmax(target - (covered + near.diagonal() / 2) / (index + 1))))
        covered += near[chosen[-1]]
    group, room = np.full(len(near), -1), np.bincount(np.arange(len(near) // 2) % wanted) * 2
    for row in np.argsort(-squares):
        group[row] = np.argmin(np.where(room > 0, distance[row, chosen], np.inf))
        room[group[row]] -= 1
    return np.array(chosen), group


def _draw(
    problem: Problem, linearised: Linearised, scores: np.ndarray, peak: Peak, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Unknowns for each row of scores, in mirrored pairs, so that their mean has no sampling error."""
    frame, count = linearised.frame, scores.shape[1]
    anchors, group = scores[:1], np.zeros(DRAWS, int)
    if count:
        wanted = int(np.clip(0.15 / problem.factor_cost, min(2 * count + 4, 20), 50))
        chosen, group = _representatives(frame.standardise(scores), wanted)
        anchors = scores[chosen]
    order = np.argsort(group, kind="stable").reshape(-1, 2)[random.permutation(DRAWS // 2)]
    pair_group, latent = group[order[:, 0]], np.empty((problem.size, DRAWS // 2, 2), np.float32)
    last = _even_noise(min(problem.coefficients, 50), DRAWS // 2, random)
    streams = random.spawn(len(anchors))

    def fill(index: int) -> None:
        pairs = np.flatnonzero(pair_group == index)
        found = linearised.gaussian(problem, problem.prior(anchors[index])) if count else None
        factor, mean = (found[0], found[0].backward(found[2])) if found else (peak.factor, peak.best.mean)
        noise = streams[index].standard_normal((problem.size, len(pairs)))
        noise[-len(last) :] = last[:, pairs]
        offsets = factor.backward(noise)
        latent[:, pairs] = np.stack([mean[:, None] + offsets, mean[:, None] - offsets], axis=2)

    for index, _ in enumerate(parallel.each(fill, range(len(anchors)), most=problem.threads)):
        progress.report("Drawing", (index + 1) / len(anchors))
    return latent.reshape(problem.size, DRAWS), scores[order.ravel()]


def _even_noise(rows: int, columns: int, random: np.random.Generator) -> np.ndarray:
    """Stratified noise with exactly unit covariance. Coefficients are eliminated last, so it alone moves them."""
    noise = random.permuted(np.tile(ndtri((np.arange(columns) + 0.5) / columns), (rows, 1)), axis=1)
    return np.linalg.solve(np.linalg.cholesky(noise @ noise.T / columns), noise)

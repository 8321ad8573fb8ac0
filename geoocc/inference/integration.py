"""The Laplace approximation, integrated over the hyperparameters.

A Gaussian process through the values and gradients on the star gives a cheap copy of their posterior to sample from.
The unknowns are then drawn at a few points that stand for that sample.
"""

import math

import numpy as np
from scipy.special import logsumexp, ndtri

from geoocc import parallel, progress
from geoocc.inference.linearised import Linearised
from geoocc.inference.problem import DRAWS, Posterior, Problem
from geoocc.inference.search import RADIUS, Peak, Star
from geoocc.inference.weights import resample, stratified_noise

_REPEATS = 8  # draws of the coefficients, which are cheap, for each joint draw


def integrate(problem: Problem, peak: Peak, star: Star, random: np.random.Generator) -> Posterior:
    """Draw from the approximate posterior."""
    points, scores, evidence = star.points, np.zeros((DRAWS, 0)), star.points[0].value + star.points[0].shortfall
    if problem.hyperparameters:
        scores, evidence = _sample_scores(star)
    linearised = Linearised(problem, star.frame, ceiling=RADIUS).fit(
        np.array([one.scores for one in points]), [one.information for one in points], [one.pull for one in points]
    )
    latent, scores, coefficients = _draw(problem, linearised, scores, peak, random)
    values = problem.natural(scores)
    trace = np.hstack([coefficients.reshape(-1, problem.coefficients), np.tile(values, (_REPEATS, 1))])[None]
    diagnostics = {"log_marginal_likelihood": evidence, "doubt": star.doubt}
    return Posterior("laplace", peak.converged, latent, values.T, trace, diagnostics)


def _correction(star: Star, places: np.ndarray) -> np.ndarray:
    """The shortfall at standardised scores, from a slope and a bend along each axis that level off far out."""

    def features(standard: np.ndarray) -> np.ndarray:
        return np.hstack([np.ones((len(standard), 1)), standard.clip(-3.5, 3.5), standard.clip(-2.5, 2.5) ** 2])

    known, count = features(star.frame.standardise(np.array([one.scores for one in star.points]))), places.shape[1]
    ridge = np.diag([0.0] + [0.1] * count + [3.0] * count)
    fitted = np.linalg.solve(known.T @ known + ridge, known.T @ [one.shortfall for one in star.points])
    bound = np.array([np.inf] + [1.5] * count + [0.15] * count)  # a larger term is no longer a correction
    return features(places) @ fitted.clip(-bound, bound)


def _sample_scores(star: Star) -> tuple[np.ndarray, float]:
    """Scores drawn from the interpolated posterior, and the log of its integral."""
    points, frame = star.points + star.passed, star.frame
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

    spread, candidates = 1.35, _normal_lattice(4096 * min(count, 3), count)
    places = spread * candidates
    fitted = np.concatenate([covariances(batch)[2] @ coefficients for batch in np.array_split(places, 16)])
    log_weights = fitted + _correction(star, places) + ((candidates**2).sum(axis=1) - (places**2).sum(axis=1)) / 2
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
    standard = standard.astype(np.float32)
    squares = (standard**2).sum(axis=1)
    distance = squares[:, None] + squares - 2 * standard @ standard.T
    near = np.exp(-distance / (3 * standard.shape[1])) - distance**2 / (60 * standard.shape[1] ** 2)
    target, covered, chosen = near.mean(axis=1), np.zeros(len(near)), []  # type: ignore[var-annotated]
    for index in range(wanted):
        chosen.append(int(np.argmax(target - (covered + near.diagonal() / 2) / (index + 1))))
        covered += near[chosen[-1]]
    group, room = np.full(len(near), -1), (np.bincount(np.arange(len(near) // 2) % wanted) * 2).tolist()
    preferences = np.argsort(distance[:, chosen], axis=1).tolist()
    for row in np.argsort(-squares).tolist():
        group[row] = nearest = next(one for one in preferences[row] if room[one])
        room[nearest] -= 1
    return np.array(chosen), group


def _draw(
    problem: Problem, linearised: Linearised, scores: np.ndarray, peak: Peak, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Unknowns in mirrored pairs, so that their mean has no sampling error; their scores; and more coefficients."""
    count, leading = scores.shape[1], problem.coefficients
    anchors, group = scores[:1], np.zeros(DRAWS, int)
    if count:
        wanted = int(np.clip(0.04 * count / problem.factor_cost, min(2 * count + 4, 20), 50))
        chosen, group = _representatives(linearised.frame.standardise(scores), wanted)
        anchors = scores[chosen]
    order = np.argsort(group, kind="stable").reshape(-1, 2)[random.permutation(DRAWS // 2)]
    latent, coefficients = np.empty((problem.size, DRAWS // 2, 2), np.float32), np.empty((_REPEATS, DRAWS, leading))
    streams = random.spawn(len(anchors))

    def fill(index: int) -> None:
        pairs, stream = np.flatnonzero(group[order[:, 0]] == index), streams[index]
        found = linearised.gaussian(problem.prior(anchors[index])) if count else None
        factor, mean = (found[0], found[0].backward(found[2])) if found else (peak.factor, peak.best.mean)
        offsets = factor.backward(stream.standard_normal((problem.size, len(pairs))))
        latent[:, pairs] = np.stack([mean[:, None] + offsets, mean[:, None] - offsets], axis=2)
        white, rows = factor.forward(np.eye(problem.size, leading)), np.concatenate([2 * pairs, 2 * pairs + 1])
        noise = stratified_noise(leading, _REPEATS * len(rows), stream)
        marginal = mean[:leading] + (np.linalg.cholesky(white.T @ white) @ noise).T
        coefficients[:, rows] = marginal.reshape(_REPEATS, len(rows), leading)

    for index, _ in enumerate(parallel.each(fill, range(len(anchors)), most=problem.threads)):
        progress.report("Drawing", (index + 1) / len(anchors))
    return latent.reshape(problem.size, DRAWS), scores[order.ravel()], coefficients

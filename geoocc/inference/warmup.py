"""Warm-up: the chains learn their step sizes, a proposal for the hyperparameters and their Gaussians together."""

import math

import numpy as np

from geoocc import parallel, progress
from geoocc.inference.laplace import Singular
from geoocc.inference.linearised import Frame, Linearised
from geoocc.inference.moves import Chain
from geoocc.inference.search import DOUBT, RADIUS, Star

_STAGES = (15, 30, 70)
# A Gaussian that is too soft in any direction traps a chain, and one that is a little stiff costs little.
_MISSING = 0.7


def warm_up(chains: list[Chain], star: Star) -> None:
    """Leave each chain with a rota of two Gaussians, since each has a tail in which it would trap the chain.

    The star's suits rich data, and one learnt from the draws suits sparse data. The better suited gets three turns
    in four. One that can hardly move the hyperparameters gets none: in a large model the learnt one is too noisy.
    """
    fitted = _start(chains, star)
    for stage, length in enumerate(_STAGES):
        progress.report("Warming up", sum(_STAGES[:stage]) / sum(_STAGES))
        learnt = _learn(chains, length, rate=0.6 / (1 + 1.5 * stage))
        pair = [learnt, fitted] if star.doubt > DOUBT else [fitted, learnt]
        agility = [_agility(chains, one) for one in pair]
        pair = [one for one, own in zip(pair, agility, strict=True) if own >= 0.6 * max(agility)]
        for chain in chains:
            chain.rota = 6 * pair[:1] + 2 * pair[-1:]
    progress.report("Warming up", 1)


def _start(chains: list[Chain], star: Star) -> Linearised:
    """Scatter the chains around the mode. Where the approximation is poor, its mean correction is worse than none."""
    problem, points, pattern = chains[0].problem, star.points, chains[0].problem.pattern
    information = [problem.likelihood.at(one.mode).information(pattern, _MISSING) for one in points]
    pull = [
        pattern.multiply(problem.prior(one.scores).precision + added, one.mean if star.doubt < 1 else one.mode)
        for one, added in zip(points, information, strict=True)
    ]
    linearised = Linearised(problem, star.frame, RADIUS).fit(
        np.array([one.scores for one in points]), information, pull
    )
    for chain in chains:
        chain.linearised, chain.rota, chain.proposal = linearised, [linearised], star.frame
        for scale in (1.0, 0.5, 0.0):
            scores = star.frame.restore(scale * chain.random.standard_normal(len(star.frame.centre)))
            if position := chain.place(scores, scale * chain.random.standard_normal(problem.size)):
                chain.position = position
                break
        else:
            raise Singular
    return linearised


def _learn(chains: list[Chain], length: int, rate: float) -> Linearised:
    """Run with adapting steps, then fit a Gaussian to the mean curvature and gradient that the chains met."""
    problem, frame = chains[0].problem, chains[0].proposal
    pattern = problem.pattern
    # Each hyperparameter gets an axis of its own, since the curvature follows the sigmas and little else.
    linearised = Linearised(problem, Frame.of(frame.centre, np.diag(frame.spread)), ceiling=0.5, local=False)

    def run(chain: Chain) -> tuple[list[tuple[np.ndarray, np.ndarray, np.ndarray]], np.ndarray]:
        chain.learning, visited, information = rate, [], np.zeros_like(linearised.information)
        for iteration in range(length):
            chain.advance()
            if iteration >= 5:
                point, prior = problem.likelihood.at(chain.position.latent), chain.position.prior
                stretched = point.information(pattern, _MISSING) * linearised.stretch(prior)[1]
                information += np.outer(linearised.features(prior.scores), stretched)
                visited.append((prior.scores, point.latent, point.gradient + problem.linear))
        chain.learning = 0.0
        return visited, information

    results = list(parallel.each(run, chains, most=problem.threads))
    visited = [one for found, _ in results for one in found]
    scores = np.array([one[0] for one in visited])
    features, inverse = linearised.regression(scores, ridge=30.0)
    linearised.information = inverse @ sum(total for _, total in results)
    for weights, (where, latent, gradient) in zip(features @ inverse, visited, strict=True):
        prior = problem.prior(where)
        pull = pattern.multiply(linearised.at(prior)[0], latent) + gradient
        linearised.pull += np.outer(weights, pull * linearised.stretch(prior)[0])

    centred, axes = scores - scores.mean(axis=0), chains[0].proposal.axes
    covariance = (centred.T @ centred + 20 * axes @ axes.T) / (len(scores) + 20)
    proposal = Frame.of(scores.mean(axis=0), np.linalg.cholesky(covariance))
    step, stride = (
        math.exp(np.mean(np.log([getattr(chain, name) for chain in chains]))) for name in ("step", "stride")
    )
    for chain in chains:
        chain.proposal, chain.step, chain.stride = proposal, step, stride
    return linearised


def _agility(chains: list[Chain], linearised: Linearised) -> float:
    """Give the chains this Gaussian, and see how often they would accept a long move of the hyperparameters."""

    def chances(index: int) -> list[float]:
        chains[index].adopt(linearised)
        random = np.random.default_rng(index)
        return [chains[index].propose(0.7, random)[1] for _ in range(6 * bool(linearised.terms > 1))] or [1.0]

    return float(np.mean(list(parallel.each(chances, range(len(chains)), most=chains[0].problem.threads))))

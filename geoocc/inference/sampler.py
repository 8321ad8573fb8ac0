"""Exact sampling: chains in parallel that learn their Gaussian together, then run until they have mixed."""

import math
from dataclasses import dataclass, field

import numpy as np

from geoocc import parallel, progress
from geoocc.inference.laplace import Singular
from geoocc.inference.linearised import Frame, Linearised
from geoocc.inference.mixing import assess
from geoocc.inference.moves import Chain
from geoocc.inference.problem import DRAWS, Posterior, Problem
from geoocc.inference.search import RADIUS, Star
from geoocc.inference.weights import bridge

CHAINS = 4
EFFECTIVE_SIZE = 400
_WARM_UP = (15, 30, 70)
_ROUND = 25  # iterations between reports of progress, which is also how soon an interrupt is heard
# A Gaussian that is too soft in any direction traps a chain, and one that is a little stiff costs little.
_MISSING = 0.7
_SHORTEST = DRAWS // CHAINS


def iteration_cost(problem: Problem) -> float:
    """Nominal seconds for one iteration of one chain."""
    update = 1.3 * problem.factor_cost + 2e-4 if problem.hyperparameters else 0.0
    return _sweeps(problem) * (5 * problem.step_cost + update)


def _sweeps(problem: Problem) -> int:
    return min(1 + len(problem.hyperparameters) // 2, 4)


def _advance(chain: Chain) -> None:
    for _ in range(_sweeps(chain.problem)):
        chain.move_unknowns()
        if chain.problem.hyperparameters:
            chain.move_hyperparameters()


@dataclass
class _Record:
    """What one chain keeps. Whenever it holds too many draws of the unknowns, it drops every other one."""

    trace: list[np.ndarray] = field(default_factory=list)
    ratios: list[float] = field(default_factory=list)
    latent: list[np.ndarray] = field(default_factory=list)
    spacing: int = 1

    def add(self, chain: Chain) -> None:
        position = chain.position
        if len(self.trace) % self.spacing == 0:
            self.latent.append(position.latent.astype(np.float32))
            self.ratios.append(chain.log_ratio(position))
        self.trace.append(np.concatenate([position.latent[: chain.problem.coefficients], position.prior.scores]))
        if len(self.latent) == 2 * _SHORTEST:
            self.latent, self.ratios, self.spacing = self.latent[::2], self.ratios[::2], 2 * self.spacing


def sample(problem: Problem, star: Star, random: np.random.Generator, *, soon: float, latest: float) -> Posterior:
    """Sample until every parameter has mixed.

    After `soon` nominal seconds half the usual effective size will do, and after `latest` the chains stop regardless.
    """
    chains = [Chain(problem, stream) for stream in random.spawn(CHAINS)]
    _start(chains, star)
    for stage, length in enumerate(_WARM_UP):
        progress.report("Warming up", sum(_WARM_UP[:stage]) / sum(_WARM_UP))
        _learn(chains, length, rate=0.6 / (1 + 1.5 * stage))
    progress.report("Warming up", 1)

    records = [_Record() for _ in chains]
    long, longest = (
        int(np.clip(one / (CHAINS * iteration_cost(problem)), _SHORTEST, 20_000)) for one in (soon, latest)
    )

    def run(index: int) -> None:
        for _ in range(_ROUND):
            _advance(chains[index])
            records[index].add(chains[index])

    length, wanted, shown = 0, _SHORTEST, 0.0
    while True:
        while length < wanted:
            list(parallel.each(run, range(CHAINS), most=problem.threads))
            length += _ROUND
            progress.report("Sampling", shown := max(shown, 0.99 * length / (wanted + _SHORTEST / 2)))
        trace = np.array([record.trace for record in records])
        r_hat, bulk, tail = assess(trace)
        least = min(bulk.min(), tail.min())
        needed = EFFECTIVE_SIZE / (2 if length >= long else 1)
        if (least >= needed and r_hat.max() < 1.02) or length >= longest:
            break
        wanted = min(int(length * np.clip(1.1 * needed / least, 1.2, 2)), long if length < long else longest)
    progress.report("Sampling", 1)

    kept = np.linspace(0, len(records[0].latent) - 1, _SHORTEST).round().astype(int)
    order = random.permutation(DRAWS)
    draws = [record.latent[index] for record in records for index in kept]
    trace[..., problem.coefficients :] = problem.natural(trace[..., problem.coefficients :])
    values = trace[:, kept * records[0].spacing, problem.coefficients :].reshape(DRAWS, -1)[order].T
    diagnostics = {
        "iterations": length,
        "chains": CHAINS,
        "r_hat": float(r_hat.max()),
        "effective_size": float(least),
    }
    diagnostics |= _evidence(chains, np.concatenate([record.ratios for record in records]))
    converged = bool(r_hat.max() < 1.05 and least >= 100)
    return Posterior("mcmc", converged, np.stack([draws[index] for index in order], axis=1), values, trace, diagnostics)


def _start(chains: list[Chain], star: Star) -> None:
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
        chain.linearised, chain.proposal = linearised, star.frame
        for scale in (1.0, 0.5, 0.0):
            scores = star.frame.restore(scale * chain.random.standard_normal(len(star.frame.centre)))
            if position := chain.place(scores, scale * chain.random.standard_normal(problem.size)):
                chain.position = position
                break
        else:
            raise Singular


def _learn(chains: list[Chain], length: int, rate: float) -> None:
    """Run with adapting steps, then refit the Gaussian to the mean curvature and gradient that the chains met."""
    problem, frame = chains[0].problem, chains[0].proposal
    pattern = problem.pattern
    # Each hyperparameter gets an axis of its own, since the curvature follows the sigmas and little else.
    linearised = Linearised(problem, Frame.of(frame.centre, np.diag(frame.spread)), ceiling=0.5)

    def run(chain: Chain) -> tuple[list[tuple[np.ndarray, np.ndarray, np.ndarray]], np.ndarray]:
        chain.learning, visited, information = rate, [], np.zeros_like(linearised.information)
        for iteration in range(length):
            _advance(chain)
            if iteration >= 5:
                point, scores = problem.likelihood.at(chain.position.latent), chain.position.prior.scores
                stretched = point.information(pattern, _MISSING) * linearised.stretch(scores)[1]
                information += np.outer(linearised.features(scores), stretched)
                visited.append((scores, point.latent, point.gradient + problem.linear))
        chain.learning = 0.0
        return visited, information

    results = list(parallel.each(run, chains, most=problem.threads))
    visited = [one for found, _ in results for one in found]
    scores = np.array([one[0] for one in visited])
    features, inverse = linearised.regression(scores, ridge=30.0)
    linearised.information = inverse @ sum(total for _, total in results)
    for weights, (where, latent, gradient) in zip(features @ inverse, visited, strict=True):
        pull = pattern.multiply(linearised.at(where)[0], latent) + gradient
        linearised.pull += np.outer(weights, pull * linearised.stretch(where)[0])

    centred, axes = scores - scores.mean(axis=0), chains[0].proposal.axes
    covariance = (centred.T @ centred + 20 * axes @ axes.T) / (len(scores) + 20)
    proposal = Frame.of(scores.mean(axis=0), np.linalg.cholesky(covariance))
    step, stride = (
        math.exp(np.mean(np.log([getattr(chain, name) for chain in chains]))) for name in ("step", "stride")
    )
    for chain in chains:
        chain.proposal, chain.step, chain.stride = proposal, step, stride
    # In a large model, what is learnt from a few hundred draws is noisier than what the star gave.
    before = chains[0].linearised
    if _agility(chains, before) - 0.12 > _agility(chains, linearised):
        for chain in chains:
            chain.adopt(before)


def _agility(chains: list[Chain], linearised: Linearised) -> float:
    """Give the chains this Gaussian, and see how often they would accept a long move of the hyperparameters."""

    def chances(index: int) -> list[float]:
        chains[index].adopt(linearised)
        random = np.random.default_rng(index)
        return [chains[index].propose(0.7, random)[1] for _ in range(6 * bool(linearised.terms > 1))] or [1.0]

    return float(np.mean(list(parallel.each(chances, range(len(chains)), most=chains[0].problem.threads))))


def _evidence(chains: list[Chain], ratios: np.ndarray) -> dict[str, float]:
    """The marginal likelihood, by bridging between the posterior's draws and the proposal's."""
    batches = parallel.each(
        lambda chain: [chain.log_ratio(chain.independent()) for _ in range(100)], chains, most=chains[0].problem.threads
    )
    estimate, error = bridge(ratios, np.concatenate(list(batches)))
    return {"log_marginal_likelihood": estimate, "log_marginal_likelihood_error": error}

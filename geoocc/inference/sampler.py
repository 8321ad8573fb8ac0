"""Exact sampling: chains in parallel that learn their Gaussian together, then run until they have mixed."""

import math
from dataclasses import dataclass, field

import numpy as np

from geoocc import parallel, progress
from geoocc.inference.integration import Peak
from geoocc.inference.laplace import Singular
from geoocc.inference.linearised import Frame, Linearised, regression
from geoocc.inference.mixing import assess
from geoocc.inference.moves import Chain
from geoocc.inference.problem import DRAWS, Posterior, Problem
from geoocc.inference.weights import bridge

CHAINS = 4
EFFECTIVE_SIZE = 400
_WARM_UP = (15, 30, 70)
_ROUND = 25  # iterations between reports of progress, which is also how soon an interrupt is heard
_SHORTEST = DRAWS // CHAINS


def iteration_cost(problem: Problem) -> float:
    """Nominal seconds for one iteration of one chain."""
    return 8 * problem.step_cost + _hyperparameter_moves(problem) * (
        1.3 * problem.factor_cost + problem.step_cost + 1e-4
    )


def _hyperparameter_moves(problem: Problem) -> int:
    count = len(problem.hyperparameters)
    return min(count, 1 + count // 2, 4)


def _advance(chain: Chain) -> None:
    chain.move_unknowns()
    for _ in range(_hyperparameter_moves(chain.problem)):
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


def sample(problem: Problem, peak: Peak, random: np.random.Generator, seconds: float) -> Posterior:
    """Sample until every parameter has mixed, or until about this many nominal seconds of work are done."""
    chains = [Chain(problem, stream) for stream in random.spawn(CHAINS)]
    _start(chains, peak)
    for stage, length in enumerate(_WARM_UP):
        progress.report("Warming up", sum(_WARM_UP[:stage]) / sum(_WARM_UP))
        _learn(chains, length, rate=0.6 / (1 + 1.5 * stage))
    progress.report("Warming up", 1)

    records = [_Record() for _ in chains]
    longest = int(np.clip(seconds / (CHAINS * iteration_cost(problem)), _SHORTEST, 20_000))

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
        if (least >= EFFECTIVE_SIZE and r_hat.max() < 1.02) or length >= longest:
            break
        wanted = min(int(length * np.clip(1.1 * EFFECTIVE_SIZE / least, 1.25, 2)), longest)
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
        "doubt": peak.best.doubt,
    }
    diagnostics |= _evidence(chains, np.concatenate([record.ratios for record in records]))
    converged = bool(r_hat.max() < 1.05 and least >= 100)
    return Posterior("mcmc", converged, np.stack([draws[index] for index in order], axis=1), values, trace, diagnostics)


def _start(chains: list[Chain], peak: Peak) -> None:
    """Scatter the chains around the mode. Where the approximation is poor, its mean correction is worse than none."""
    problem, best = chains[0].problem, peak.best
    pull = problem.pattern.multiply(problem.prior(best.scores).precision + best.information, best.mode)
    for chain in chains:
        chain.linearised, chain.proposal = Linearised.constant(peak.frame, best.information, pull), peak.frame
        for scale in (1.0, 0.5, 0.0):
            scores = peak.frame.restore(scale * chain.random.standard_normal(len(best.scores)))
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
    frame = Frame.of(frame.centre, np.diag(np.linalg.norm(frame.axes, axis=1)))

    def run(chain: Chain) -> tuple[list[tuple[np.ndarray, np.ndarray, np.ndarray]], np.ndarray]:
        chain.learning, visited = rate, []
        information = np.zeros((2 * len(frame.centre) + 1, len(pattern.rows)))
        for iteration in range(length):
            _advance(chain)
            if iteration >= 5:
                point, scores = problem.likelihood.at(chain.position.latent), chain.position.prior.scores
                information += np.outer(frame.features(scores), point.information(pattern))
                visited.append((scores, point.latent, point.gradient.copy()))
        chain.learning = 0.0
        return visited, information

    results = list(parallel.each(run, chains, most=problem.threads))
    scores, latent, gradient = map(np.array, zip(*(one for visited, _ in results for one in visited), strict=True))
    features = frame.features(scores)
    solver = regression(features, 10.0)
    # The solver is an inverse times the features' transpose, and the chains have already applied the transpose.
    information = solver @ np.linalg.pinv(features.T) @ sum(total for _, total in results)
    pull = [pattern.multiply(row @ information, x) for row, x in zip(features, latent, strict=True)]
    linearised = Linearised(frame, information, solver @ (np.array(pull) + gradient + problem.linear))

    centred, before = scores - scores.mean(axis=0), chains[0].proposal.axes
    covariance = (centred.T @ centred + 20 * before @ before.T) / (len(scores) + 20)
    proposal = Frame.of(scores.mean(axis=0), np.linalg.cholesky(covariance))
    step, stride = (
        math.exp(np.mean(np.log([getattr(chain, name) for chain in chains]))) for name in ("step", "stride")
    )
    for chain in chains:
        previous = chain.linearised
        chain.linearised, chain.proposal, chain.step, chain.stride = linearised, proposal, step, stride
        if position := chain.place(chain.position.prior.scores, None):
            chain.position = position
        else:
            chain.linearised = previous


def _evidence(chains: list[Chain], ratios: np.ndarray) -> dict[str, float]:
    """The marginal likelihood, by bridging between the posterior's draws and the proposal's."""
    batches = parallel.each(
        lambda chain: [chain.log_ratio(chain.independent()) for _ in range(100)], chains, most=chains[0].problem.threads
    )
    estimate, error = bridge(ratios, np.concatenate(list(batches)))
    return {"log_marginal_likelihood": estimate, "log_marginal_likelihood_error": error}

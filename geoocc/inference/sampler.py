"""Exact sampling: chains in parallel that learn their Gaussian together, then run until they have mixed."""

from dataclasses import dataclass, field

import numpy as np

from geoocc import parallel, progress
from geoocc.inference.mixing import assess
from geoocc.inference.moves import Chain, sweeps
from geoocc.inference.problem import DRAWS, Posterior, Problem
from geoocc.inference.search import Star
from geoocc.inference.warmup import warm_up
from geoocc.inference.weights import bridge

CHAINS = 4
EFFECTIVE_SIZE = 400
_ROUND = 25  # iterations between reports of progress, which is also how soon an interrupt is heard
_SHORTEST = DRAWS // CHAINS


def iteration_cost(problem: Problem) -> float:
    """Nominal seconds for one iteration of one chain."""
    update = 1.3 * problem.factor_cost + 2e-4 if problem.hyperparameters else 0.0
    return sweeps(problem) * (5 * problem.step_cost + update)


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
        if chain.linearised is chain.rota[0]:
            self.ratios.append(chain.log_ratio(position))
        self.trace.append(np.concatenate([position.latent[: chain.problem.coefficients], position.prior.scores]))
        if len(self.latent) == 2 * _SHORTEST:
            self.latent, self.spacing = self.latent[::2], 2 * self.spacing


def sample(problem: Problem, star: Star, random: np.random.Generator, *, soon: float, latest: float) -> Posterior:
    """Sample until every parameter has mixed.

    After `soon` nominal seconds half the usual effective size will do, and after `latest` the chains stop regardless.
    """
    chains = [Chain(problem, stream) for stream in random.spawn(CHAINS)]
    warm_up(chains, star)
    records = [_Record() for _ in chains]
    long, longest = (
        int(np.clip(one / (CHAINS * iteration_cost(problem)), _SHORTEST, 20_000)) for one in (soon, latest)
    )

    def run(index: int) -> None:
        for _ in range(_ROUND):
            chains[index].advance()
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


def _evidence(chains: list[Chain], ratios: np.ndarray) -> dict[str, float]:
    """The marginal likelihood, by bridging between the posterior's draws and the proposal's."""
    ratios = ratios[:: 1 + len(ratios) // DRAWS]
    for chain in chains:
        chain.linearised = chain.rota[0]
    batches = parallel.each(
        lambda chain: [chain.log_ratio(chain.independent()) for _ in range(100)], chains, most=chains[0].problem.threads
    )
    estimate, error = bridge(ratios, np.concatenate(list(batches)))
    return {"log_marginal_likelihood": estimate, "log_marginal_likelihood_error": error}

"""The marginal likelihood, by bridging between the posterior's draws and those of the sampler's proposal.

The proposal is a Student for the hyperparameters with the Gaussian for the unknowns. In a large model with sparse
data the two hardly overlap. Each draw is then annealed towards the other side, and the bridge is between the works
done on the way there and on the way back (Bennett's acceptance ratio).
"""

import math

import numpy as np

from geoocc import parallel, progress
from geoocc.inference.gaussian import Gaussian, Point
from geoocc.inference.mcmc.adaptation import CHAINS, Ensemble
from geoocc.inference.mcmc.chain import FREEDOM, hamiltonian_move
from geoocc.inference.weights import bridge

_PATHS = (6, 60)  # the fewest and most from each side, for each chain
_SHARE_OF_WORK = 0.2  # moves that are spent on this, for each iteration of sampling
_VARIANCE_PER_STAGE = 4.0  # of the log weight; two sides that differ by this much still overlap well


def log_evidence(ensemble: Ensemble, latent: np.ndarray, scores: np.ndarray, iterations: int) -> tuple[float, float]:
    """The estimate and its standard error, from posterior draws in random order and the length of their chains."""
    problem, proposal, quadratic = ensemble.problem, ensemble.proposal, ensemble.quadratic
    moves = _SHARE_OF_WORK * iterations / 2
    # The chains' own latest weights, set against those of Gaussian draws, show how far apart the two sides are.
    gaps = [
        chain.point.log_weight - chain.gaussian.at(chain.random.standard_normal(problem.size)).log_weight
        for chain in ensemble.chains
        for _ in range(5)
    ]
    stages = math.ceil(np.clip(np.median(gaps) / _VARIANCE_PER_STAGE, 1, max(moves / _PATHS[0], 1)))
    paths = int(np.clip(2 * moves / stages, *_PATHS))
    ladder = np.linspace(0, 1, stages + 1)[1:-1]

    def work(gaussian: Gaussian, point: Point, rungs: np.ndarray, index: int) -> float:
        chain, log_weights = ensemble.chains[index], [point.log_weight]
        for tempering in rungs:
            point = hamiltonian_move(gaussian, point, chain.leapfrog.size, chain.random, tempering)[0]
            log_weights.append(point.log_weight)
        proposed = proposal.student_log_density(gaussian.prior.scores, FREEDOM)
        return gaussian.log_mass + float(np.mean(log_weights) - proposed)

    def both_ways(index: int) -> tuple[list[float], list[float]]:
        random, back, there = ensemble.chains[index].random, [], []
        for draw in range(index * paths, (index + 1) * paths):
            if gaussian := quadratic.gaussian(problem.prior(scores[draw])):
                start = gaussian.at(gaussian.whiten(latent[:, draw].astype(float)))
                back.append(work(gaussian, start, ladder[::-1], index))
            standard = random.standard_normal(len(proposal.centre)) * math.sqrt(FREEDOM / random.chisquare(FREEDOM))
            gaussian = quadratic.gaussian(problem.prior(proposal.restore(standard)))
            noise = random.standard_normal(problem.size)
            there.append(work(gaussian, gaussian.at(noise), ladder, index) if gaussian else -math.inf)
        return back, there

    found = []
    for works in parallel.each(both_ways, range(CHAINS), most=ensemble.threads):
        found.append(works)
        progress.report("Marginal likelihood", len(found) / CHAINS)
    back, there = (np.concatenate(side) for side in zip(*found, strict=True))
    return bridge(back, np.where(np.isfinite(there), there, -np.inf))

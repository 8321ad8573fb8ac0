"""Exact sampling: warm up until the chains agree, then run them until every parameter has mixed."""

import math

import numpy as np

from geoocc import parallel, progress
from geoocc.inference.frame import Frame
from geoocc.inference.mcmc.adaptation import CHAINS, Ensemble, Window, iteration_cost, useful_threads
from geoocc.inference.mcmc.chain import Chain
from geoocc.inference.mcmc.coordinates import Coordinates
from geoocc.inference.mcmc.evidence import log_evidence
from geoocc.inference.mcmc.mixing import assess
from geoocc.inference.problem import DRAWS, Posterior

# Sampling goes on until every parameter meets these. The first is that of Vehtari and others (2021), and the second
# is what chance alone stays under at that effective size.
EFFECTIVE_SIZE, R_HAT = 400, 1.02
# Under a budget, once sampling has taken this many nominal seconds, half the effective size and its R-hat will do.
_LONG_SECONDS, _LONG_RUN_TARGETS = 60.0, (200, 1.04)
# Chains that had to stop short still count as converged within these.
LEAST_EFFECTIVE_SIZE, WORST_R_HAT = 100, 1.05
MOST_ITERATIONS = 25_000  # of each chain
_FEWEST_ITERATIONS = DRAWS // CHAINS
_USUAL_ITERATIONS = 1000  # of each chain, with warm-up, for a first estimate of the work
_WARM_UP_WINDOWS = (5, 5, 10, 20, 40, 80, 160, 320, 640)
_SHORTEST_JUDGED = 40  # a window's R-hat means little below this length
_SHORT_WAIT = 5.0  # seconds; an estimate is not corrected for less
_WARM_R_HAT = 1.2  # the chains overlap, so their pooled draws are fit to learn from


def expected_cost(coordinates: Coordinates) -> float:
    """Nominal seconds of one core for a usual run."""
    return CHAINS * _USUAL_ITERATIONS * iteration_cost(coordinates)


class _Draws:
    """The unknowns at evenly spaced iterations. Whenever a chain holds too many, it drops every other one."""

    def __init__(self) -> None:
        self._latent: list[list[np.ndarray]] = [[] for _ in range(CHAINS)]
        self._scores: list[list[np.ndarray]] = [[] for _ in range(CHAINS)]
        self._seen, self._spacing = [0] * CHAINS, [1] * CHAINS

    def add(self, index: int, chain: Chain) -> None:
        latent, scores = self._latent[index], self._scores[index]
        if self._seen[index] % self._spacing[index] == 0:
            latent.append(chain.point.latent.astype(np.float32))
            scores.append(chain.gaussian.prior.scores)
        self._seen[index] += 1
        if len(latent) == 2 * _FEWEST_ITERATIONS:
            del latent[1::2], scores[1::2]
            self._spacing[index] *= 2

    def shuffled(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """`DRAWS` columns of unknowns, and as many rows of scores."""
        kept = np.linspace(0, len(self._latent[0]) - 1, _FEWEST_ITERATIONS).round().astype(int)
        places = random.permutation([(chain, index) for chain in range(CHAINS) for index in kept])
        latent = np.stack([self._latent[chain][index] for chain, index in places], axis=1)
        return latent, np.array([self._scores[chain][index] for chain, index in places])


def sample(
    coordinates: Coordinates, frame: Frame, latent: np.ndarray, random: np.random.Generator, budget: float = math.inf
) -> Posterior:
    """Sample from a start near `frame` and `latent`.

    With a `budget`, in nominal seconds, the chains stop there regardless, and a long run settles for less precision.
    """
    problem, estimate = coordinates.problem, _Estimate(coordinates)
    estimate.expect(expected_cost(coordinates))
    ensemble = Ensemble(coordinates, frame, latent, random)
    learnt_from = _warm_up(ensemble, budget)
    longest = int(np.clip(budget / ensemble.cost, _FEWEST_ITERATIONS, MOST_ITERATIONS))
    long = math.inf if budget == math.inf else _LONG_SECONDS / ensemble.cost

    earlier: list[np.ndarray] = []  # the trace up to the last adaptation
    draws, window = _Draws(), Window(ensemble.chains, _FEWEST_ITERATIONS)
    length, wanted, shown = 0, _FEWEST_ITERATIONS, 0.0
    while True:
        while length < wanted:
            batch = min(ensemble.batch, wanted - length)
            ensemble.run(batch, window.add, draws.add)
            length += batch
            shown = max(shown, 0.99 * length / (wanted + _FEWEST_ITERATIONS / 2))
            progress.report("Sampling", shown)
        trace = np.concatenate([*earlier, window.trace], axis=1)
        r_hat, effective_size = _worst(trace)
        enough, most_r_hat = _LONG_RUN_TARGETS if length >= long else (EFFECTIVE_SIZE, R_HAT)
        if (effective_size >= enough and r_hat < most_r_hat) or length >= longest:
            break
        for_all, for_long_run = (length * target / effective_size for target in (EFFECTIVE_SIZE, _LONG_RUN_TARGETS[0]))
        needed = min(for_all, max(long, for_long_run), longest)
        estimate.expect((needed - length) * ensemble.cost)
        wanted = min(int(np.clip(needed + 1, 1.1 * length, 2 * length)), longest)
        # Adapting at ever longer intervals leaves the chains exact in the limit, and lets them learn a late-found tail.
        if window.trace.shape[1] >= 2 * learnt_from:
            ensemble.adapt(window)
            earlier, learnt_from = [trace], window.trace.shape[1]
            window = Window(ensemble.chains, 2 * learnt_from)
    progress.report("Sampling", 1)

    latent, scores = draws.shuffled(random)
    evidence, error = log_evidence(ensemble, latent, scores, length)
    diagnostics = {
        "iterations": length,
        "chains": CHAINS,
        "r_hat": r_hat,
        "effective_size": effective_size,
        "log_marginal_likelihood": evidence,
        "log_marginal_likelihood_error": error,
    }
    trace[..., problem.coefficients :] = problem.natural(trace[..., problem.coefficients :])
    converged = r_hat < WORST_R_HAT and effective_size >= LEAST_EFFECTIVE_SIZE
    return Posterior("mcmc", converged, latent, problem.natural(scores).T, trace, diagnostics)


def _warm_up(ensemble: Ensemble, budget: float) -> int:
    """Adapt over windows that double until the chains overlap. Returns the length of the last."""
    for number, length in enumerate(_WARM_UP_WINDOWS):
        ensemble.set_learning(min(4 / length, 0.6))
        window = Window(ensemble.chains, length)
        for done in range(0, length, ensemble.batch):
            progress.report("Warming up", 1 - 0.7 ** (number + done / length))
            ensemble.run(min(ensemble.batch, length - done), window.add)
        ensemble.adapt(window)
        if length >= _SHORTEST_JUDGED and (
            _worst(window.trace)[0] < _WARM_R_HAT or 4 * length * ensemble.cost > budget
        ):
            break
    ensemble.set_learning(0.0)
    progress.report("Warming up", 1)
    return length


def _worst(trace: np.ndarray) -> tuple[float, float]:
    """The greatest R-hat and the least effective size, bulk or tail, of any parameter."""
    r_hat, bulk, tail = assess(trace)
    return float(r_hat.max()), float(min(bulk.min(), tail.min()))


class _Estimate:
    """Tells the user how long sampling should take, and again if that more than doubles."""

    def __init__(self, coordinates: Coordinates) -> None:
        self._threads, self._told = min(parallel.cores(), useful_threads(coordinates)), 0.0

    def expect(self, cost: float) -> None:
        """`cost` is the work that is left, in nominal seconds of one core."""
        seconds = cost / self._threads
        if not self._told:
            progress.announce(f"Sampling the exact posterior should take about {progress.duration(seconds)}.", seconds)
        elif seconds > 2 * self._told:
            progress.announce(f"The chains mix slowly, and need about {progress.duration(seconds)} more.", seconds)
        else:
            return
        self._told = max(seconds, _SHORT_WAIT)

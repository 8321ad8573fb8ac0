"""Four chains that are run together, and that learn what guides them from their pooled draws."""

import math
from collections.abc import Callable

import numpy as np

from geoocc import parallel
from geoocc.inference.frame import Frame
from geoocc.inference.gaussian import Gaussian
from geoocc.inference.mcmc.chain import Chain, hyperparameter_moves, mean_leapfrogs, predictors_with_sigmas
from geoocc.inference.mcmc.coordinates import Coordinates
from geoocc.inference.mcmc.histogram import Histogram
from geoocc.inference.mcmc.mixing import assess
from geoocc.inference.mcmc.quadratic import Moments, Quadratic, learn
from geoocc.inference.mode import Singular

CHAINS = 4
_USUAL_STEP = 0.6
_INTERPRETER_SECONDS = 1e-4  # that each move spends outside compiled code
_BATCH_SECONDS = 0.1  # of one chain between reports of progress, which is also how soon an interrupt is heard
_DRAWS_FOR_CURVATURE = 30  # from each chain in a window; more hardly steadies their mean
_SLOW, _MOST_SLOW = 0.08, 12  # effective draws for each iteration, and how many coefficients get a move of their own
_SHORTEST_FOR_SLOW = 80  # iterations, from which an effective size can be judged
_PROPOSAL_MEMORY = 10  # how many draws the last proposal counts as, so that a short window cannot collapse it


def iteration_cost(coordinates: Coordinates, step: float = _USUAL_STEP) -> float:
    """Nominal seconds for one iteration of one chain, with leapfrog steps of this length."""
    problem, pattern = coordinates.problem, coordinates.pattern
    gradient = pattern.solve_cost + problem.likelihood.cost
    factors = hyperparameter_moves(problem) + bool(problem.sigmas)
    cheap_moves = (len(problem.hyperparameters) + len(problem.sigmas)) / 2
    return (
        (mean_leapfrogs(step) + 1) * gradient
        + factors * (pattern.factor_cost + gradient)
        + cheap_moves * problem.likelihood.cost
        + (1 + factors + cheap_moves) * _INTERPRETER_SECONDS
    )


def useful_threads(coordinates: Coordinates) -> int:
    """Threads share one interpreter, so they gain nothing where the compiled work in a move is slight."""
    problem, pattern = coordinates.problem, coordinates.pattern
    if pattern.factor_cost + 3 * problem.likelihood.cost < _INTERPRETER_SECONDS:
        return 1
    return min(CHAINS, problem.threads_for(pattern))


class Window:
    """What the chains met in a run of about `length` iterations."""

    def __init__(self, chains: list[Chain], length: int) -> None:
        self.moments = [Moments(chain.problem) for chain in chains]
        self._rows: list[list[np.ndarray]] = [[] for _ in chains]
        self._spacing = 1 + length // _DRAWS_FOR_CURVATURE

    def add(self, index: int, chain: Chain) -> None:
        point, rows = chain.point, self._rows[index]
        if len(rows) % self._spacing == 0:
            self.moments[index].add(point.latent)
        rows.append(np.concatenate([point.latent[: chain.problem.coefficients], chain.gaussian.prior.scores]))

    @property
    def trace(self) -> np.ndarray:
        """Chains by iterations by coefficients and then the hyperparameters' scores."""
        return np.array(self._rows)


class Ensemble:
    """The chains, which share a quadratic, a proposal for the hyperparameters and their step sizes."""

    def __init__(self, coordinates: Coordinates, frame: Frame, latent: np.ndarray, random: np.random.Generator) -> None:
        """Scatter the chains over `frame`, with a quadratic from one value of the unknowns."""
        self.coordinates, self.problem, self.proposal = coordinates, coordinates.problem, frame
        moments = Moments(self.problem)
        moments.add(latent)
        self.quadratic = learn(coordinates, [moments], self.problem.prior(frame.centre), most_missing=0.7)
        predictors = predictors_with_sigmas(self.problem)
        self.chains = [
            Chain(self.quadratic, frame, _scatter(self.quadratic, frame, stream), predictors, stream)
            for stream in random.spawn(CHAINS)
        ]
        self.batch = math.ceil(_BATCH_SECONDS / iteration_cost(coordinates))
        self.threads = useful_threads(coordinates)

    @property
    def cost(self) -> float:
        """Nominal seconds for one iteration of all the chains."""
        return CHAINS * iteration_cost(self.coordinates, self.chains[0].leapfrog.size)

    def run(self, iterations: int, *observers: Callable[[int, Chain], None]) -> None:
        def advance(index: int) -> None:
            for _ in range(iterations):
                self.chains[index].advance()
                for observer in observers:
                    observer(index, self.chains[index])

        list(parallel.each(advance, range(CHAINS), most=self.threads))

    def set_learning(self, rate: float) -> None:
        """How fast each chain's step sizes follow its own acceptances. At zero the chains are exact."""
        for chain in self.chains:
            chain.learning = rate

    def adapt(self, window: Window) -> None:
        """Refit the quadratic, the proposal and the step sizes to a window's draws."""
        scores = np.concatenate(window.trace)[:, self.problem.coefficients :]
        centred, axes = scores - scores.mean(axis=0), self.proposal.axes
        covariance = (centred.T @ centred + _PROPOSAL_MEMORY * axes @ axes.T) / (len(scores) + _PROPOSAL_MEMORY)
        self.proposal = Frame.of(scores.mean(axis=0), np.linalg.cholesky(covariance))
        self.quadratic = learn(self.coordinates, window.moments, self.problem.prior(self.proposal.centre))
        for steps in zip(*(chain.step_sizes for chain in self.chains), strict=True):
            size = math.exp(np.mean([math.log(step.size) for step in steps]))
            accepted = sum(step.accepted for step in steps) / max(sum(step.tried for step in steps), 1)
            for step in steps:
                step.size, step.accepted, step.tried = size, 0.0, 0
                if not self.chains[0].learning:
                    step.steer(accepted, 1.0)
        slow = self._slow_coefficients(window.trace[..., : self.problem.coefficients])
        for chain in self.chains:
            chain.adopt(self.quadratic, self.proposal)
            chain.slow = slow

    def _slow_coefficients(self, trace: np.ndarray) -> dict[int, Histogram]:
        """Those that were slow before stay so, since it may be their own move that has made them quick."""
        slow = set(self.chains[0].slow)
        if trace.shape[1] >= _SHORTEST_FOR_SLOW:
            efficiency = np.minimum(*assess(trace)[1:]) / trace[..., 0].size
            worst = [
                index for index in np.argsort(efficiency).tolist() if efficiency[index] < _SLOW and index not in slow
            ]
            slow.update(worst[: _MOST_SLOW - len(slow)])
        return {index: Histogram(trace[..., index]) for index in sorted(slow)}


def _scatter(quadratic: Quadratic, frame: Frame, random: np.random.Generator) -> Gaussian:
    for scale in (1.0, 0.5, 0.0):
        scores = frame.restore(scale * random.standard_normal(len(frame.centre)))
        if gaussian := quadratic.gaussian(quadratic.coordinates.problem.prior(scores)):
            return gaussian
    raise Singular

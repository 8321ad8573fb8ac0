"""One Markov chain on the exact posterior, with the true states summed out.

It interweaves four moves, each of which is quick where another is slow:

- A Hamiltonian move of the unknowns' noise, under a Gaussian that depends on the hyperparameters.
- A move of the hyperparameters with that noise held. Effects that the data fix then stay put, and those that only the
  prior fixes follow their sigma, so it works at a sigma of zero and at a well-measured one.
- A move of each hyperparameter with its term's effects following the prior alone (a non-centred move). It crosses the
  regions where the likelihood is flatter than the Gaussian, as at ranges far beyond the study area.
- A rescaling of a whole linear predictor with its sigmas. Where the data give little more than the sign of each logit,
  that is the direction of the posterior's long tail, and no Gaussian follows it.

A coefficient that still mixes slowly is also redrawn from a histogram of its earlier draws. One extreme covariate value
can give it a spike or a cliff at zero, beside a wide slab, and no one step size suits both.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from geoocc.inference.frame import Frame
from geoocc.inference.gaussian import Gaussian, Point
from geoocc.inference.mcmc.histogram import Histogram
from geoocc.inference.mcmc.quadratic import Quadratic
from geoocc.inference.problem import Prior, Problem

FREEDOM = 7.0  # of the Student proposal, whose tails then outlast the normal prior's
_PATH = (1.2, 2.2)  # the range of a trajectory's length; under the Gaussian, pi / 2 gives an independent draw
_LEAST_CHANCE = 0.15  # of making a move that seems of no use, since it may be the way through a tail
_REDRAWS = 2  # of each slow coefficient in an iteration
_MOST_STEPS = 200
_SHORT_STEP_CHANCE = 0.15  # an occasional short step frees a chain from a tail that is stiffer than the Gaussian


@dataclass
class StepSize:
    """A move's scale, which is steered towards a rate of acceptance."""

    size: float
    target: float
    largest: float
    accepted: float = 0.0
    tried: int = 0

    def record(self, chance: float, learning: float) -> None:
        self.accepted, self.tried = self.accepted + chance, self.tried + 1
        self.steer(chance, learning)

    def steer(self, chance: float, learning: float) -> None:
        self.size = min(max(self.size * math.exp(learning * (chance - self.target)), 1e-3), self.largest)


class Predictor(NamedTuple):
    """The unknowns that add up to one logit, and the numbers of their sigmas among the hyperparameters."""

    unknowns: np.ndarray
    sigmas: list[int]


class _Place(NamedTuple):
    scores: np.ndarray
    latent: np.ndarray
    log_likelihood: float


def predictors_with_sigmas(problem: Problem) -> list[Predictor]:
    """Coefficients and terms belong to one predictor if they share a row of a design."""
    sizes = np.diff(problem.starts)
    item = np.concatenate([np.arange(sizes[0]), sizes[0] + np.repeat(np.arange(len(sizes) - 1), sizes[1:])])
    histories = problem.histories
    rows = sp.vstack([histories.from_empty, histories.from_occupied, histories.pooled[0]]).astype(bool)
    uses = rows @ sp.csr_array((np.ones(problem.size, bool), (np.arange(problem.size), item)))
    label = connected_components(uses.T @ uses, directed=False)[1][item]
    sigmas: dict[int, list[int]] = {}
    for index in problem.sigmas:
        sigmas.setdefault(label[problem.starts[problem.owners[index]]], []).append(index)
    return [Predictor(np.flatnonzero(label == own), indices) for own, indices in sigmas.items()]


def hyperparameter_moves(problem: Problem) -> int:
    """How many one iteration makes. Each takes a shorter stride as the hyperparameters grow in number."""
    return (len(problem.hyperparameters) + 1) // 2


def mean_leapfrogs(step: float) -> float:
    """In one trajectory, short steps included."""
    return min(0.5 + (1 + 2 * _SHORT_STEP_CHANCE) * sum(_PATH) / 2 / step, _MOST_STEPS)


def hamiltonian_move(
    gaussian: Gaussian, here: Point, step: float, random: np.random.Generator, tempering: float = 1.0
) -> tuple[Point, float]:
    """The next point, and the chance with which the trajectory's end was accepted."""
    if random.random() < _SHORT_STEP_CHANCE:
        step *= random.uniform(0.2, 0.5)
    length = random.uniform(*_PATH)
    steps = math.ceil(length / step)
    if steps > _MOST_STEPS:
        length, steps = step * _MOST_STEPS, _MOST_STEPS
    there, log_ratio = gaussian.trajectory(here, random.standard_normal(len(here.noise)), length, steps, tempering)
    chance = math.exp(min(log_ratio, 0))
    return there if random.random() < chance else here, chance


class Chain:
    """A chain's position, its random numbers and its step sizes."""

    def __init__(
        self,
        quadratic: Quadratic,
        proposal: Frame,
        gaussian: Gaussian,
        predictors: list[Predictor],
        random: np.random.Generator,
    ) -> None:
        self.problem, self.random, self.predictors = gaussian.problem, random, predictors
        self.quadratic, self.proposal, self.gaussian = quadratic, proposal, gaussian
        self.point = gaussian.at(random.standard_normal(self.problem.size))
        self.leapfrog = StepSize(0.3, target=0.8, largest=1.2)
        self.stride = StepSize(0.5, target=0.35, largest=2.0)
        self.scalings = [StepSize(0.1, target=0.4, largest=1.0) for _ in predictors]
        self.carries = [StepSize(0.2, target=0.4, largest=2.0) for _ in self.problem.hyperparameters]
        self.slow: dict[int, Histogram] = {}  # proposals for the coefficients that mix slowly
        self.learning = 0.0

    @property
    def step_sizes(self) -> list[StepSize]:
        return [self.leapfrog, self.stride, *self.scalings, *self.carries]

    def advance(self) -> None:
        """One iteration."""
        self.point, chance = hamiltonian_move(self.gaussian, self.point, self.leapfrog.size, self.random)
        self.leapfrog.record(chance, self.learning)
        for _ in range(hyperparameter_moves(self.problem)):
            self._move_hyperparameters()
        # These moves need no factor, so all are made before the one that the next trajectory needs.
        start = end = _Place(self.gaussian.prior.scores, self.point.latent, self.point.log_likelihood)
        if self.slow:
            end = self._redraw(end)
        if self.predictors:
            end = self._rescale(self._carry(end))
        if end.latent is not start.latent:
            self._place(self.problem.prior(end.scores), end.latent)

    def adopt(self, quadratic: Quadratic, proposal: Frame) -> None:
        """Change what guides the chain, but not its position."""
        before, self.quadratic, self.proposal = self.quadratic, quadratic, proposal
        if not self._place(self.gaussian.prior, self.point.latent):
            self.quadratic = before

    def _place(self, prior: Prior, latent: np.ndarray) -> bool:
        """Go to these hyperparameters and unknowns, unless they have no Gaussian."""
        gaussian = self.quadratic.gaussian(prior)
        if gaussian is not None:
            self.gaussian, self.point = gaussian, gaussian.at(gaussian.whiten(latent))
        return gaussian is not None

    def _move_hyperparameters(self) -> None:
        """The proposal is autoregressive and preserves the Student. At a stride of 1 it is nearly independent."""
        random = self.random
        stride = min(self.stride.size * math.exp(random.uniform(-1.0, 0.5)), 1.0)
        standard = self.proposal.standardise(self.gaussian.prior.scores)
        count, squares = len(standard), standard @ standard
        scale = math.sqrt((FREEDOM + squares) / random.chisquare(FREEDOM + count))
        moved = math.sqrt(1 - stride**2) * standard + stride * scale * random.standard_normal(count)
        chance = 0.0
        if gaussian := self.quadratic.gaussian(self.problem.prior(self.proposal.restore(moved))):
            point = gaussian.at(self.point.noise)
            log_ratio = gaussian.log_mass + point.log_weight - self.gaussian.log_mass - self.point.log_weight
            chance = _chance(
                log_ratio + (FREEDOM + count) / 2 * math.log((FREEDOM + moved @ moved) / (FREEDOM + squares))
            )
            if random.random() < chance:
                self.gaussian, self.point = gaussian, point
        self.stride.record(chance, self.learning)

    def _redraw(self, here: _Place) -> _Place:
        """Propose each slow coefficient afresh, with all else held."""
        problem, prior, random = self.problem, self.gaussian.prior, self.random
        log_prior = problem.log_prior(prior, here.latent)
        for index, histogram in _REDRAWS * list(self.slow.items()):
            latent = here.latent.copy()
            latent[index] = histogram.draw(random)
            there, reached = (
                _Place(here.scores, latent, problem.likelihood.value(latent)),
                problem.log_prior(prior, latent),
            )
            proposed = histogram.log_density(here.latent[index]) - histogram.log_density(latent[index])
            if random.random() < _chance(there.log_likelihood + reached - here.log_likelihood - log_prior + proposed):
                here, log_prior = there, reached
        return here

    def _carry(self, here: _Place) -> _Place:
        """Move each hyperparameter in turn, with its term's effects following as they would under the prior alone."""
        problem, random, spreads = self.problem, self.random, self.proposal.spread.tolist()
        scores, latent, log_likelihood = here.scores.copy(), here.latent, here.log_likelihood
        for index, step in enumerate(self.carries):
            # Where the data hold the effects, this move can only creep, and is seldom worth its cost.
            if not self.learning and random.random() > max((step.size / spreads[index]) ** 2, _LEAST_CHANCE):
                continue
            stride, moved = min(step.size * math.exp(random.uniform(-1.0, 1.2)), 1.0), scores.copy()
            moved[index] = math.sqrt(1 - stride**2) * scores[index] + stride * random.standard_normal()
            carried = problem.carry(latent, problem.owners[index], scores, moved)
            reached = problem.likelihood.value(carried)
            chance = _chance(reached - log_likelihood)
            if random.random() < chance:
                scores, latent, log_likelihood = moved, carried, reached
            step.record(chance, self.learning)
        return _Place(scores, latent, log_likelihood)

    def _rescale(self, here: _Place) -> _Place:
        """Multiply each predictor's coefficients, effects and sigmas by one factor."""
        problem = self.problem
        log_prior = problem.log_prior(problem.prior(here.scores), here.latent)
        for predictor, step in zip(self.predictors, self.scalings, strict=True):
            log_factor, chance = step.size * self.random.standard_normal(), 0.0
            moves = [problem.hyperparameters[one].scaled(here.scores[one], log_factor) for one in predictor.sigmas]
            possible = [move for move in moves if move]
            if len(possible) == len(moves):
                scores, scaled = here.scores.copy(), here.latent.copy()
                scores[predictor.sigmas] = [score for score, _ in possible]
                scaled[predictor.unknowns] *= math.exp(log_factor)
                log_jacobian = len(predictor.unknowns) * log_factor + sum(slope for _, slope in possible)
                there = _Place(scores, scaled, problem.likelihood.value(scaled))
                reached = problem.log_prior(problem.prior(scores), scaled)
                chance = _chance(there.log_likelihood + reached - here.log_likelihood - log_prior + log_jacobian)
                if self.random.random() < chance:
                    here, log_prior = there, reached
            step.record(chance, self.learning)
        return here


def _chance(log_ratio: float) -> float:
    return math.exp(min(log_ratio, 0)) if math.isfinite(log_ratio) else 0.0

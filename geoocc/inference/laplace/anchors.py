"""Draws of the unknowns, made at a limited number of values of the hyperparameters.

The hyperparameters' sample is shared out among a few *anchors*, at which the approximation is worked out in full.
Where factors are cheap, each anchor's quadratic then serves at several members of its share, so the draws reach the
sample's tails. Otherwise they are all made at the anchor.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from geoocc.inference.frame import Frame
from geoocc.inference.gaussian import Gaussian
from geoocc.inference.laplace.pilot import Z_95, worst
from geoocc.inference.problem import DRAWS, Problem
from geoocc.inference.weights import stratified_noise

REPEATS = 8  # draws of the coefficients, which are cheap, for each joint draw
_PAIRS = DRAWS // 2


@dataclass(frozen=True)
class Anchors:
    """Their scores; and the sample's scores in pairs, in random order, with the anchor that each pair belongs to."""

    scores: np.ndarray
    sample: np.ndarray
    owner: np.ndarray

    @classmethod
    def of(cls, sample: np.ndarray, wanted: int, random: np.random.Generator) -> "Anchors":
        if not sample.shape[1]:
            return cls(sample[:1], sample, np.zeros(_PAIRS, int))
        chosen, group = _representatives(Frame.of_sample(sample).standardise(sample), wanted)
        pairs = np.argsort(group, kind="stable").reshape(-1, 2)[random.permutation(_PAIRS)]
        return cls(sample[chosen], sample[pairs.ravel()], group[pairs[:, 0]])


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


class Draws:
    """The unknowns in mirrored pairs, so that their mean has no sampling error, and more draws of the coefficients.

    Attributes
    ----------
    scores, log_mass
        For each pair, where it was drawn, and its Gaussian's log mass there less that at its anchor.
    """

    def __init__(self, problem: Problem, anchors: Anchors, factors_each: int) -> None:
        self.problem, self.anchors, self._factors_each = problem, anchors, factors_each
        self._pairs = np.empty((problem.size, _PAIRS, 2), np.float32)
        self.latent = self._pairs.reshape(problem.size, DRAWS)
        self.coefficients = np.empty((REPEATS, DRAWS, problem.coefficients))
        self.scores, self.log_mass = anchors.scores[anchors.owner], np.zeros(_PAIRS)
        self._means, self._spreads = np.empty((2, _PAIRS, problem.coefficients))

    def fill(self, index: int, gaussian: Gaussian, random: np.random.Generator) -> None:
        """Draw one anchor's share. Threads may fill different anchors at once."""
        share = np.flatnonzero(self.anchors.owner == index)
        if self._factors_each < 2:
            self._draw(share, gaussian, random)
            return
        # Strata by distance from the anchor, each drawn at one of its members.
        own = self.anchors.sample[2 * share]
        order = np.argsort((((own - self.anchors.scores[index]) / self.anchors.sample.std(axis=0)) ** 2).sum(axis=1))
        for pairs in np.array_split(share[order], min(self._factors_each, len(share))):
            moved = gaussian.under(self.problem.prior(self.anchors.sample[2 * random.choice(pairs)])) or gaussian
            self.scores[pairs], self.log_mass[pairs] = moved.prior.scores, moved.log_mass - gaussian.log_mass
            self._draw(pairs, moved, random)

    def _draw(self, pairs: np.ndarray, gaussian: Gaussian, random: np.random.Generator) -> None:
        factor, size, leading = gaussian.factor, self.problem.size, self.problem.coefficients
        solved = factor.backward(np.column_stack([gaussian.centre, random.standard_normal((size, len(pairs)))]))
        mean, offsets = solved[:, :1], solved[:, 1:]
        self._pairs[:, pairs] = np.stack([mean + offsets, mean - offsets], axis=2)
        root = np.linalg.qr(factor.forward(np.eye(size, leading)), mode="r")
        rows = np.concatenate([2 * pairs, 2 * pairs + 1])
        marginal = mean[:leading, 0] + stratified_noise(leading, REPEATS * len(rows), random).T @ root
        self.coefficients[:, rows] = marginal.reshape(REPEATS, len(rows), leading)
        self._means[pairs], self._spreads[pairs] = mean[:leading, 0], np.linalg.norm(root, axis=0)

    def move(self, shift: np.ndarray) -> None:
        self.latent += shift[:, None].astype(np.float32)
        self.coefficients += shift[: self.problem.coefficients]
        self._means += shift[: self.problem.coefficients]

    def finish(self) -> float:
        """Carry the coefficients from where each was drawn to its own scores. Returns the interval error that is left.

        An intercept's variance can grow steeply with a field's range, more finely than a few factors can follow. So
        each coefficient's mean and log SD are regressed on the scores. What the regressions miss at the places drawn
        gives a standard error for the interval's ends.
        """
        sample, places = self.anchors.sample, len(np.unique(self.scores, axis=0))
        if not sample.shape[1]:
            return 0.0
        known = np.column_stack([np.ones(_PAIRS), self.scores])
        mean_fit = np.linalg.lstsq(known, self._means)[0]
        spread_fit = np.linalg.lstsq(known, np.log(self._spreads))[0]
        steps, means = sample - np.repeat(self.scores, 2, axis=0), np.repeat(self._means, 2, axis=0)
        self.coefficients[:] = (
            means + steps @ mean_fit[1:] + (self.coefficients - means) * np.exp(steps @ spread_fit[1:])
        )

        ends = np.quantile(self.coefficients[0], [0.025, 0.975], axis=0)[:, None]
        standard = (ends - self._means) / self._spreads
        missed = ndtr(standard) - ndtr((ends - known @ mean_fit) / np.exp(known @ spread_fit))
        density = (np.exp(-(standard**2) / 2) / self._spreads).mean(axis=1) / math.sqrt(2 * math.pi)
        errors = missed.std(axis=1) / math.sqrt(max(places - known.shape[1], 1)) / (density + 1e-300)
        return worst(errors * 2 * Z_95 / (ends[1] - ends[0] + 1e-300))

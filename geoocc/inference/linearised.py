"""A Gaussian stand-in for the likelihood that varies smoothly with the hyperparameters.

With it, the unknowns' distribution at any hyperparameters costs one factorisation and no search for a mode.
"""

import math
from dataclasses import dataclass

import numpy as np

from geoocc.inference.cholesky import Factor
from geoocc.inference.problem import Prior, Problem

_REACH = 2.0  # SDs from the centre, beyond which nothing is extrapolated


@dataclass(frozen=True)
class Frame:
    """Coordinates in which the hyperparameters' scores are about standard normal."""

    centre: np.ndarray
    axes: np.ndarray
    inverse: np.ndarray

    @classmethod
    def of(cls, centre: np.ndarray, axes: np.ndarray) -> "Frame":
        return cls(centre, axes, np.linalg.inv(axes))

    def standardise(self, scores: np.ndarray) -> np.ndarray:
        return (scores - self.centre) @ self.inverse.T

    def restore(self, standard: np.ndarray) -> np.ndarray:
        return self.centre + standard @ self.axes.T

    @property
    def spread(self) -> np.ndarray:
        return np.linalg.norm(self.axes, axis=1)

    @property
    def log_volume(self) -> float:
        return float(np.linalg.slogdet(self.axes)[1])


class Linearised:
    """The likelihood's added precision, and its precision times mean, as regressions on the scores.

    The likelihood's curvature is negative at some sites. As a term's sigma grows its prior weakens, and a curvature
    that stayed put would bring the sum close to singular, where a sampler meets a wall. So past a ceiling the term's
    whole Gaussian is stretched with its sigma, as the true posterior is when the data give only signs.
    """

    def __init__(self, problem: Problem, frame: Frame, ceiling: float, *, local: bool = True) -> None:
        """`ceiling` is in SDs of each sigma's score above the frame's centre.

        With `local`, a term is stretched no more than its variation between neighbours grows. That suits rich data,
        where sigma grows along with the range or the correlation and the effects stay as they were.
        """
        self.problem, self.frame, self._local = problem, frame, local
        self.terms = 2 * len(frame.centre) + 1
        self.information = np.zeros((self.terms, len(problem.pattern.rows)))
        self.pull = np.zeros((self.terms, problem.size))
        scores, sigmas = frame.centre.copy(), [index for index, _ in problem.scales]
        scores[sigmas] += ceiling * frame.spread[sigmas]
        self._ceiling = problem.prior(scores)

    def features(self, scores: np.ndarray) -> np.ndarray:
        bounded = np.minimum(np.maximum(self.frame.standardise(scores), -_REACH), _REACH)
        return np.concatenate([[1.0], bounded, bounded * bounded])

    def stretch(self, prior: Prior) -> tuple[np.ndarray | float, np.ndarray | float]:
        """How far each unknown is stretched, and the product of that for each entry of the pattern."""
        problem, ceiling, each = self.problem, self._ceiling, None
        for index, block in problem.scales:
            if prior.scores[index] > ceiling.scores[index]:
                sigma, (begin, end) = problem.hyperparameters[index].transform, problem.starts[block : block + 2]
                wider = sigma(prior.scores[index])[0] / sigma(ceiling.scores[index])[0]
                fall = ceiling.blocks[block].log_determinant - prior.blocks[block].log_determinant
                if (factor := min(wider, math.exp(fall / (2 * (end - begin)))) if self._local else wider) > 1:
                    each = np.ones(problem.size) if each is None else each
                    each[begin:end] = factor
        return (1.0, 1.0) if each is None else (each, each[problem.pattern.rows] * each[problem.pattern.columns])

    def regression(self, scores: np.ndarray, ridge: float) -> tuple[np.ndarray, np.ndarray]:
        """The features of each row of scores, and the inverse of their moments with all but the constant shrunk."""
        features = np.array([self.features(row) for row in scores])
        return features, np.linalg.inv(features.T @ features + np.diag([0.0] + [ridge] * (self.terms - 1)))

    def fit(self, scores: np.ndarray, information: list[np.ndarray], pull: list[np.ndarray]) -> "Linearised":
        """Pass through Gaussians that are known at a few scores."""
        features, inverse = self.regression(scores, 0.05)
        for row, weights, one, other in zip(scores, features @ inverse, information, pull, strict=True):
            each, pairs = self.stretch(self.problem.prior(row))
            self.information += np.outer(weights, one * pairs)
            self.pull += np.outer(weights, other * each)
        return self

    def at(self, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
        features, (each, pairs) = self.features(prior.scores), self.stretch(prior)
        information = features @ self.information
        return information if isinstance(pairs, float) else information / pairs, features @ self.pull / each

    def gaussian(self, prior: Prior) -> tuple[Factor, np.ndarray, np.ndarray] | None:
        """The factor, its precision, and the whitened mean: draws are `factor.backward(whitened mean + noise)`."""
        information, pull = self.at(prior)
        for _ in range(4):  # weakening an indefinite one is the same function of the scores on every call
            precision = prior.precision + information
            if factor := self.problem.pattern.factorise(precision):
                return factor, precision, factor.forward(pull)
            information, pull = information / 3, pull / 3
        return None

"""A Gaussian stand-in for the likelihood that varies smoothly with the hyperparameters.

With it, the unknowns' distribution at any hyperparameters costs one factorisation and no search for a mode.
"""

from dataclasses import dataclass

import numpy as np

from geoocc.inference.cholesky import Factor
from geoocc.inference.problem import Prior, Problem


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
    def log_volume(self) -> float:
        return float(np.linalg.slogdet(self.axes)[1])

    def features(self, scores: np.ndarray) -> np.ndarray:
        """A constant, and linear and square terms that level off far from the centre."""
        bounded = 4 * np.tanh(self.standardise(scores) / 4)
        return np.concatenate([np.ones((*scores.shape[:-1], 1)), bounded, bounded**2], axis=-1)


def regression(features: np.ndarray, ridge: float) -> np.ndarray:
    """The matrix that takes observations to coefficients, with all but the constant shrunk by `ridge`."""
    penalty = np.diag([0.0] + [ridge] * (features.shape[1] - 1))
    return np.linalg.solve(features.T @ features + penalty, features.T)


@dataclass(frozen=True)
class Linearised:
    """Coefficients, a row for each of the frame's features, of the added precision and of precision times mean."""

    frame: Frame
    information: np.ndarray
    pull: np.ndarray

    @classmethod
    def constant(cls, frame: Frame, information: np.ndarray, pull: np.ndarray) -> "Linearised":
        first = np.eye(2 * len(frame.centre) + 1)[0]
        return cls(frame, np.outer(first, information), np.outer(first, pull))

    def gaussian(self, problem: Problem, prior: Prior) -> tuple[Factor, np.ndarray, np.ndarray] | None:
        """The factor, its precision, and the whitened mean: draws are `factor.backward(whitened mean + noise)`."""
        features = self.frame.features(prior.scores)
        information, pull = features @ self.information, features @ self.pull
        # Averaged information can be indefinite. Weakening it is the same function of the scores on every call.
        for share in (1.0, 0.5, 0.1, 0.0):
            precision = prior.precision + share * information
            if factor := problem.pattern.factorise(precision):
                return factor, precision, factor.forward(share * pull + (1 - share) * problem.linear)
        return None

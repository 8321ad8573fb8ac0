"""Standardised coordinates for the hyperparameters' normal scores, and a Student distribution in them."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln


@dataclass(frozen=True)
class Frame:
    """Coordinates in which the hyperparameters' scores are about standard normal."""

    centre: np.ndarray
    axes: np.ndarray
    inverse: np.ndarray

    @classmethod
    def of(cls, centre: np.ndarray, axes: np.ndarray) -> "Frame":
        return cls(centre, axes, np.linalg.inv(axes))

    @classmethod
    def of_sample(cls, scores: np.ndarray) -> "Frame":
        """The mean and covariance of the rows. The symmetric root keeps each axis near one hyperparameter."""
        centred = scores - scores.mean(axis=0)
        variances, vectors = np.linalg.eigh(centred.T @ centred / len(scores))
        return cls.of(scores.mean(axis=0), vectors * np.sqrt(np.maximum(variances, 1e-12)) @ vectors.T)

    def standardise(self, scores: np.ndarray) -> np.ndarray:
        return (scores - self.centre) @ self.inverse.T

    def restore(self, standard: np.ndarray) -> np.ndarray:
        return self.centre + standard @ self.axes.T

    @cached_property
    def spread(self) -> np.ndarray:
        return np.linalg.norm(self.axes, axis=1)

    @property
    def log_volume(self) -> float:
        return float(np.linalg.slogdet(self.axes)[1])

    def student_log_density(self, scores: np.ndarray, freedom: float) -> np.ndarray:
        """The density of the Student distribution that has this centre and these axes."""
        squares = (self.standardise(scores) ** 2).sum(axis=-1)
        return student_log_density(squares, len(self.centre), freedom) - self.log_volume


def student_log_density(squares: np.ndarray | float, size: int, freedom: float) -> np.ndarray:
    """The standard multivariate Student density at these squared distances."""
    constant = gammaln((freedom + size) / 2) - gammaln(freedom / 2) - size / 2 * math.log(freedom * math.pi)
    return constant - (freedom + size) / 2 * np.log1p(squares / freedom)

"""Gaussian process regression on a function's gradients, and on its values where they are known."""

import math

import numpy as np
from scipy.linalg import cho_solve

# A process takes the most likely of these lengths, in posterior SDs, and of these ratios of noise to signal variance.
_LENGTHS = (1.0, 2.0, 4.0, 8.0)
_NOISE_RATIOS = (1e-7, 1e-5, 1e-3, 1e-2, 1e-1, 1.0)


class Process:
    """A Gaussian process through gradients, and through values too if they are given."""

    def __init__(self, places: np.ndarray, gradients: np.ndarray, values: np.ndarray | None = None) -> None:
        self._places, count = places, len(places)
        self._level = 0.0 if values is None else float(values.mean())
        observed = np.concatenate([np.zeros(count) if values is None else values - self._level, gradients.ravel()])
        used, best = slice(count if values is None else 0, None), -math.inf
        self._length, weights = _LENGTHS[0], np.zeros(len(observed))
        for length in _LENGTHS:
            covariance = _covariance(places, length)[used, used]
            for ratio in _NOISE_RATIOS:
                root = np.linalg.cholesky(covariance + ratio / length**2 * np.eye(len(covariance)))
                solved = cho_solve((root, True), observed[used], check_finite=False)
                # The log marginal likelihood, with the signal variance at its best value.
                fit = -len(solved) / 2 * math.log(observed[used] @ solved + 1e-300) - np.log(root.diagonal()).sum()
                if fit > best:
                    best, self._length, weights[used] = fit, length, solved
        self._slopes = weights[count:].reshape(places.shape) / self._length**2
        self._heights = weights[:count] - (self._slopes * places).sum(axis=1)

    def value(self, places: np.ndarray) -> np.ndarray:
        squares = (places**2).sum(axis=1)[:, None] + (self._places**2).sum(axis=1) - 2 * places @ self._places.T
        near = np.exp(-squares / (2 * self._length**2))
        return self._level + (near * (self._heights + places @ self._slopes.T)).sum(axis=1)


def _covariance(places: np.ndarray, length: float) -> np.ndarray:
    """Of a squared-exponential process's values at the places, and then of its gradients."""
    count, dimensions = places.shape
    offset = (places[:, None] - places) / length
    near = np.exp(-(offset**2).sum(axis=2) / 2)
    mixed = (near[..., None] * offset / length).reshape(count, -1)
    bends = near[..., None, None] * (np.eye(dimensions) - offset[..., None] * offset[..., None, :]) / length**2
    return np.block([[near, mixed], [mixed.T, bends.transpose(0, 2, 1, 3).reshape(count * dimensions, -1)]])

"""Monte Carlo tools: stratified noise, resampling, Pareto smoothing and bridge sampling."""

import math

import numpy as np
from scipy.special import expit, logsumexp, ndtri, softmax


def stratified_noise(rows: int, columns: int, random: np.random.Generator) -> np.ndarray:
    """Standard normal noise in which each row has one value in each of `columns` equally likely strata."""
    uniform = random.permuted(np.arange(columns) + random.random((rows, columns)), axis=1) / columns
    return ndtri(uniform.clip(1e-12, 1 - 1e-12))


def resample(log_weights: np.ndarray, count: int) -> np.ndarray:
    """Systematic resampling: `count` indices, in order."""
    return np.searchsorted(np.cumsum(softmax(log_weights))[:-1], (np.arange(count) + 0.5) / count)


def effective_size(log_weights: np.ndarray) -> float:
    return float(1 / np.sum(softmax(log_weights) ** 2))


def pareto_smooth(log_weights: np.ndarray) -> tuple[np.ndarray, float]:
    """Replace the largest weights by the quantiles of a generalised Pareto fit. Its shape is unsafe above 0.7."""
    count = int(3 * math.sqrt(len(log_weights)))
    order, top = np.argsort(log_weights), log_weights.max()
    floor = math.exp(log_weights[order[-count - 1]] - top)
    excess = np.exp(log_weights[order[-count:]] - top) - floor
    if excess[count // 4] <= 0:
        return log_weights, math.inf
    # Zhang and Stephens's estimate: the profile-likelihood mean of -shape / scale over a grid.
    rates = 1 / excess[-1] + (1 - np.sqrt(40 / (np.arange(40) + 0.5))) / (3 * excess[count // 4])
    shapes = np.log1p(-rates[:, None] * excess).mean(axis=1)
    rate = softmax(count * (np.log(-rates / shapes) - shapes - 1)) @ rates
    shape = float(np.log1p(-rate * excess).mean())
    quantiles = -np.expm1(-shape * np.log1p(-(np.arange(count) + 0.5) / count)) / rate
    smoothed = log_weights.copy()
    smoothed[order[-count:]] = np.minimum(np.log(floor + quantiles), 0) + top
    return smoothed, shape


def bridge(at_target: np.ndarray, at_proposal: np.ndarray) -> tuple[float, float]:
    """The log integral of a density and its rough standard error, from log(density / proposal) at draws of each."""
    estimate, odds = float(np.median(at_target)), math.log(len(at_target) / len(at_proposal))
    for _ in range(200):
        ups = -np.logaddexp(0, estimate - at_proposal - odds)
        downs = -np.logaddexp(0, at_target - estimate + odds)
        estimate += float(logsumexp(ups) - logsumexp(downs))
    overlap = expit(np.concatenate([at_target, at_proposal]) - estimate + odds)
    variance = 1 / max(np.sum(overlap * (1 - overlap)), 1e-300) - 1 / len(at_target) - 1 / len(at_proposal)
    return estimate, math.sqrt(max(variance, 0))

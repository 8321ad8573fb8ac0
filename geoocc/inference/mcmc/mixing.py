"""Rank-normalised split R-hat and effective sample sizes (Vehtari and others, 2021)."""

import numpy as np
from scipy.special import ndtri


def assess(trace: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """R-hat, bulk and tail effective sizes for each parameter of a trace of chains by draws by parameters."""
    half = trace.shape[1] // 2
    split = np.concatenate([trace[:, :half], trace[:, -half:]])
    lower, median, upper = np.quantile(split, [0.05, 0.5, 0.95], axis=(0, 1))
    bulk = _normal_scores(split)
    r_hat = np.maximum(_r_hat(bulk), _r_hat(_normal_scores(np.abs(split - median))))
    return r_hat, _effective(bulk), np.minimum(_effective(1.0 * (split <= lower)), _effective(1.0 * (split < upper)))


def _normal_scores(chains: np.ndarray) -> np.ndarray:
    columns = chains.reshape(-1, chains.shape[2]).T
    ranks = [
        (np.searchsorted(ordered, column) + np.searchsorted(ordered, column, "right") + 1) / 2
        for column, ordered in zip(columns, np.sort(columns), strict=True)
    ]
    return ndtri((np.array(ranks).T - 0.375) / (columns.shape[1] + 0.25)).reshape(chains.shape)


def _variances(chains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    within = chains.var(axis=1, ddof=1).mean(axis=0) + 1e-12
    return within, within * (1 - 1 / chains.shape[1]) + chains.mean(axis=1).var(axis=0, ddof=1)


def _r_hat(chains: np.ndarray) -> np.ndarray:
    within, total = _variances(chains)
    return np.sqrt(total / within)


def _effective(chains: np.ndarray) -> np.ndarray:
    """Sums autocorrelations in pairs while they are positive and falling (Geyer's initial monotone sequence)."""
    count, length, _ = chains.shape
    spectrum = np.fft.rfft(chains - chains.mean(axis=1, keepdims=True), 2 * length, axis=1)
    covariance = np.fft.irfft(np.abs(spectrum) ** 2, axis=1)[:, : length // 2 * 2].mean(axis=0) / length
    within, total = _variances(chains)
    correlation = 1 - (within - covariance) / total
    pairs = np.minimum.accumulate(correlation[::2] + correlation[1::2]).clip(0)
    return count * length / np.maximum(2 * pairs.sum(axis=0) - 1, 1 / np.log10(count * length))

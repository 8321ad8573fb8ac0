"""Quantile residuals, their spatial autocorrelation, and the posterior predictive test of the detection histories."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import ndtr, ndtri, stdtr

from geoocc.inference.compiled import kernel
from geoocc.inference.histories import Histories, softplus_and_sigmoid
from geoocc.results.scores import batches

NEIGHBOURS = 8
MORAN_SITES = 20_000  # a random sample of this size already finds any pattern that matters
_EXACT_WORK = 200_000  # trials times detections in one cell, past which their total is as good as normal
MOST_CLASSES = 8


def quantile_residuals(histories: Histories, latent: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A randomised quantile residual for each cell's number of detections, given its chain's earlier seasons.

    If `latent` is one draw from the posterior of the right model, they are independent and standard normal. At the
    posterior mean they would not be, since latent effects shrink towards the data.
    """
    design, detections, trials = histories.pooled
    latent, seen = latent.astype(float)[:, None], histories.seen
    chance, total = softplus_and_sigmoid(design @ latent)[1][:, 0], detections.sum(axis=1)
    emission, log_likelihood = histories.emission(latent)[:, 0], histories.states(latent).log_likelihood[:, 0]
    exact = seen & (total * trials.sum(axis=1) <= _EXACT_WORK)
    mean, spread = trials @ chance, np.sqrt(trials @ (chance * (1 - chance))) + 1e-9
    at_least, more = ndtr((mean - total + 0.5) / spread), ndtr((mean - total - 0.5) / spread)
    start, counted = trials.indptr.astype(np.int64), np.where(exact, total, 0).astype(np.int64)
    _upper_tails(start, trials.data, chance[trials.indices], counted, np.empty(counted.max() + 1), at_least, more)
    share = random.random(len(seen))
    # A history with a detection has the probability of presence times its emission.
    above = np.exp(np.where(seen, log_likelihood - emission, 0)) * (more + share * (at_least - more))
    tail = np.where(seen, above, share * np.exp(log_likelihood))
    return np.where(seen, -1, 1) * ndtri(tail.clip(1e-12, 1 - 1e-12))


@kernel
def _upper_tails(
    start: np.ndarray,
    trials: np.ndarray,
    chance: np.ndarray,
    total: np.ndarray,
    mass: np.ndarray,
    at_least: np.ndarray,
    more: np.ndarray,
) -> None:
    """For each cell with a positive total, the chances that its trials give at least, and more than, that many."""
    for cell in range(len(total)):
        top, beyond = total[cell], 0.0
        if top:
            for count in range(top + 1):
                mass[count] = 0.0
            mass[0] = 1.0
            for entry in range(start[cell], start[cell + 1]):
                for _ in range(int(trials[entry])):
                    beyond += mass[top] * chance[entry]
                    for count in range(top, 0, -1):
                        mass[count] += (mass[count - 1] - mass[count]) * chance[entry]
                    mass[0] *= 1 - chance[entry]
            at_least[cell], more[cell] = beyond + mass[top], beyond


def nearest_neighbours(xy: np.ndarray, count: int) -> np.ndarray:
    """Each point's nearest others, from a window along one direction that widens until it must hold them.

    This costs less than importing a k-d tree. The direction is oblique because grids and transects seldom are.
    """
    turned = (xy - xy.mean(axis=0)) @ [1, 1j] * np.exp(1j)
    order, size = np.argsort(turned.real, kind="stable"), len(xy)
    along, across = turned.real[order], turned.imag[order]
    found, pending, width = np.empty((size, count), int), np.arange(size), 2 * count + math.isqrt(2 * count * size)
    fence = np.concatenate([[-np.inf], along, [np.inf]])
    while pending.size:
        width, unsure = min(width, size), []
        windows = [np.lib.stride_tricks.sliding_window_view(axis, width) for axis in (along, across)]
        for points in np.array_split(pending, 1 + len(pending) * width // 100_000):
            first = (points - width // 2).clip(0, size - width)
            squares = (windows[0][first] - along[points, None]) ** 2 + (windows[1][first] - across[points, None]) ** 2
            squares[np.arange(len(points)), points - first] = np.inf
            nearest = np.argpartition(squares, count - 1)[:, :count]
            found[order[points]] = order[first[:, None] + nearest]
            room = np.minimum(along[points] - fence[first], fence[first + width + 1] - along[points])
            unsure.append(points[squares[np.arange(len(points)), nearest[:, -1]] > room**2])
        pending, width = np.concatenate(unsure), 2 * width
    return found


def morans_i(xy: np.ndarray, values: np.ndarray) -> dict[str, Any]:
    """Moran's I on equally weighted nearest neighbours, with its one-sided test under random permutation."""
    size, centred = len(values), values - values.mean()
    near, squares = nearest_neighbours(xy, NEIGHBOURS), centred @ centred
    statistic, expected = centred @ centred[near].mean(axis=1) / squares, -1 / (size - 1)
    links = sp.csr_array((np.full(near.size, 1 / NEIGHBOURS), near.ravel(), NEIGHBOURS * np.arange(size + 1)))
    links.resize((size, size))
    both = links + links.T
    pairs, margins = (both.data**2).sum() / 2, (both.sum(axis=1) ** 2).sum()  # Cliff and Ord's S1 and S2; S0 is size
    plain = size * ((size**2 - 3 * size + 3) * pairs - size * margins + 3 * size**2)
    tails = size * (centred**4).sum() / squares**2 * ((size**2 - size) * pairs - 2 * size * margins + 6 * size**2)
    deviation = math.sqrt((plain - tails) / ((size - 1) * (size - 2) * (size - 3) * size**2) - expected**2)
    return {
        "i": float(statistic),
        "expected": expected,
        "sd": deviation,
        "p_value": float(ndtr((expected - statistic) / deviation)),
        "neighbours": NEIGHBOURS,
        "sites": size,
    }


def predictive_test(
    histories: Histories, surveyed: np.ndarray, draws: np.ndarray, random: np.random.Generator
) -> dict[str, Any]:
    """Compare the surveys with ones simulated from the draws, in two ways.

    `counts` tabulates site-seasons by their number of detections. `dispersion` is the variance of that number, where
    it is positive, over the variance that the model gives it: differences in detection between sites raise it above 1.
    """
    design, detections, trials = histories.pooled
    total = detections.sum(axis=1).astype(int)
    chosen, edges = replicate_draws(draws, trials.nnz), class_edges(total)
    visits = sp.csr_array((np.ones(trials.nnz), np.arange(trials.nnz), trials.indptr))
    tries, tables, excess = trials.data.astype(np.int64), [], []
    for run in batches(trials.nnz, chosen.shape[1]):
        latent = chosen[:, run].astype(float)
        softplus, chance = softplus_and_sigmoid(design @ latent)
        each = chance[trials.indices]
        hits = random.random(each.shape) < each if tries.max() == 1 else random.binomial(tries[:, None], each)
        simulated = (visits @ hits) * _simulate_presence(histories, latent, random)
        moments = moments_if_seen(trials, softplus, chance)
        excess.append([excess_variance(counts, counts > 0, *moments) for counts in (total[:, None], simulated)])
        tables.append([np.histogram(one, edges)[0] for one in simulated[surveyed].T])
    rows = compare_counts(np.histogram(total[surveyed], edges)[0], np.concatenate(tables))
    return {
        "replicates": chosen.shape[1],
        **compare_dispersion(*np.concatenate(excess, axis=1)),
        "counts": [{"detections": name} | row for name, row in zip(class_names(edges), rows, strict=True)],
    }


def replicate_draws(draws: np.ndarray, size: int) -> np.ndarray:
    """The draws to simulate from: 24 to 200, and fewer for a larger survey."""
    replicates = min(int(np.clip(1e5 / size, 12, 100)) * 2, draws.shape[1])
    stride = 2 if draws.shape[1] >= 2 * replicates else 1  # neighbouring draws may mirror each other
    return draws[:, ::stride][:, :replicates]


def compare_counts(counts: np.ndarray, table: np.ndarray) -> list[dict[str, Any]]:
    """For each class, its observed count against those in `table`, which has a row for each simulated survey."""
    # Square roots steady the variance of rare classes, which is then never much under a quarter.
    roots = np.sqrt(table + 0.375)
    apart = np.abs(np.sqrt(counts + 0.375) - roots.mean(axis=0)) / np.sqrt(np.maximum(roots.var(axis=0, ddof=1), 0.25))
    lower, upper = np.quantile(table, [0.025, 0.975], axis=0, method="weibull")
    columns = {
        "observed": counts.tolist(),
        "replicated": table.mean(axis=0).tolist(),
        "lower": lower.tolist(),
        "upper": upper.tolist(),
        "p_value": (2 * _upper_tail(apart, len(table))).tolist(),
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def compare_dispersion(observed: np.ndarray, simulated: np.ndarray) -> dict[str, float]:
    """The dispersion and its test, from the `excess_variance` of the real and simulated surveys at each draw."""
    surplus = _normal_score(observed - simulated)
    return {"dispersion": float(1 + observed.mean()), "dispersion_p_value": float(_upper_tail(surplus, len(observed)))}


def _upper_tail(score: np.ndarray | float, replicates: int) -> np.ndarray:
    """The chance of a score this high, when its mean and SD came from so many replicates."""
    return stdtr(replicates - 1, -score / math.sqrt(1 + 1 / replicates))


def _normal_score(gaps: np.ndarray) -> float:
    """How far the gaps lie above zero, in SDs. Variances are skewed, which Wilson and Hilferty's cube root undoes."""
    spread = max(gaps.std(ddof=1), 1e-6)
    skew = max(np.mean(((gaps.mean() - gaps) / spread) ** 3), 0.01)
    return float(6 / skew * (np.cbrt(1 + skew * gaps.mean() / spread / 2) - 1) + skew / 6)


def class_edges(total: np.ndarray) -> np.ndarray:
    """No detections, then each number or about equally full runs of numbers. The last class is open."""
    if total.max() < MOST_CLASSES:
        return np.append(np.arange(total.max() + 1), np.inf)
    inner = np.quantile(total[total > 0], np.arange(1, MOST_CLASSES - 1) / (MOST_CLASSES - 1), method="higher")
    return np.unique([0, 1, *inner, np.inf])


def class_names(edges: np.ndarray) -> list[str]:
    starts = edges[:-1].astype(int).tolist()
    closed = [str(low) if end == low + 1 else f"{low} to {end - 1}" for low, end in pairwise(starts)]
    return [*closed, f"{starts[-1]} or more"]


def _simulate_presence(histories: Histories, latent: np.ndarray, random: np.random.Generator) -> np.ndarray:
    _, gain, stay = histories.forecast(latent)
    uniform = random.random(gain.shape)
    present = uniform < gain
    for cells in histories.steps[1:]:
        present[cells] = uniform[cells] < np.where(present[cells - 1], stay[cells], gain[cells])
    return present


def moments_if_seen(trials: sp.csr_array, softplus: np.ndarray, chance: np.ndarray) -> tuple[np.ndarray, ...]:
    """The mean, variance and third central moment of each cell's number of detections, given at least one."""
    each = chance * (1 - chance)
    plain, variance, third = trials @ chance, trials @ each, trials @ (each * (1 - 2 * chance))
    found = np.maximum(-np.expm1(-(trials @ softplus)), 1e-300)
    mean, square = plain / found, (variance + plain * plain) / found
    cube = (third + plain * (3 * variance + plain * plain)) / found
    return mean, np.maximum(square - mean * mean, 1e-9), cube - mean * (3 * square - 2 * mean * mean)


def excess_variance(
    counts: np.ndarray, counted: np.ndarray, mean: np.ndarray, variance: np.ndarray, third: np.ndarray
) -> np.ndarray:
    """The share by which squared errors exceed their expectation in the `counted` cells, for each column.

    The part that is linear in the errors is taken out. Fitting absorbs it, so it would only add noise to the test.
    """
    error, weight = counts - mean, counted / (1 + variance)  # so that a few long surveys do not decide it
    excess = error * (error - third / variance) - variance
    return (excess * weight).sum(axis=0) / np.maximum((variance * weight).sum(axis=0), 1)

"""Short pilot chains that measure how far a Gaussian is from the exact posterior of the unknowns.

A Hamiltonian path of a quarter turn ends at its own starting momentum if the Gaussian is exact. So each draw of the
chain has a *twin*, the Gaussian draw that its momentum stands for, and the two differ only by the Gaussian's error.
A few dozen pairs therefore measure an error that thousands of independent draws would lose in their noise.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, ndtri

from geoocc.inference.gaussian import Gaussian
from geoocc.inference.histories import Histories
from geoocc.inference.laplace.approximation import Approximation
from geoocc.inference.problem import Problem

Z_95 = float(ndtri(0.975))
_LEAPFROGS = 3  # in a quarter turn. No Metropolis test follows, and the steps misjudge the error by a few per cent
_WORST_ERROR = 1e6  # stands for one that cannot be measured, since JSON has no infinity
_CACHE_BYTES = 2**23  # a larger factor is read from memory at every solve, and single precision halves that
_ROWS = 1000  # of each design, spread evenly over it, at which logits are compared


@dataclass(frozen=True)
class Pilot:
    """Paired draws as columns, and what they say must be added to the approximation and its Gaussian."""

    exact: np.ndarray
    twins: np.ndarray
    log_ratios: np.ndarray  # of the Metropolis tests that the paths were spared
    value: float
    gradient: np.ndarray
    pull: np.ndarray


def run_pilot(found: Approximation, gaussian: Gaussian, pairs: float, random: np.random.Generator) -> Pilot:
    """Two chains with opposite momenta. Their first path only leaves the Gaussian behind, and is not kept."""
    problem, exact, twins = gaussian.problem, [], []
    if gaussian.factor.panels.nbytes > _CACHE_BYTES:
        gaussian = replace(gaussian, factor=replace(gaussian.factor, panels=gaussian.factor.panels.astype(np.float32)))
    noise = random.standard_normal((2 + max(round(pairs / 2), 1), problem.size))
    log_ratios = []
    for sign in (1, -1):
        point = gaussian.trajectory(gaussian.at(sign * noise[0]), sign * noise[1], math.pi / 2, _LEAPFROGS - 1)[0]
        for momentum in sign * noise[2:]:
            point, log_ratio = gaussian.trajectory(point, momentum, math.pi / 2, _LEAPFROGS)
            exact.append(point)
            twins.append(gaussian.at(momentum))
            log_ratios.append(log_ratio)
    # The trapezium rule on the way from the Gaussian to the posterior gives the log of the mean weight.
    log_weight = float(np.mean([point.log_weight for point in exact + twins]))
    ours, theirs = (np.column_stack([point.latent for point in points]) for points in (exact, twins))
    # The exact gradient is the posterior mean of the log prior's, which is linear in the second moments.
    gradient = problem.gradient_change(gaussian.prior, problem.pattern.outer(ours - theirs, ours + theirs) / len(exact))
    return Pilot(
        ours,
        theirs,
        np.array(log_ratios),
        gaussian.log_mass + log_weight - found.value,
        gradient + found.gaussian_gradient - found.gradient,
        problem.pattern.multiply(gaussian.prior.precision + gaussian.information, (ours - theirs).mean(axis=1)),
    )


def interval_error(shift: np.ndarray, widening: np.ndarray) -> np.ndarray:
    """How far the worse end of a 95% interval moves, in SDs, given the mean's shift in SDs and the SD's log ratio."""
    return np.abs(shift) + Z_95 * np.abs(widening)


def worst(errors: np.ndarray) -> float:
    """The largest of some errors. One that could not be measured counts as huge."""
    return float(np.nan_to_num(errors, nan=_WORST_ERROR, posinf=_WORST_ERROR).max(initial=0.0))


def latent_errors(problem: Problem, pilots: list[Pilot]) -> dict[str, float]:
    """The interval errors of the worst coefficient, of a typical logit, and of a probability's overall mean.

    Each pilot is centred on its own Gaussian. Otherwise Gaussians that are all wrong, and all in different places,
    would hide their errors in the scatter among them.
    """

    def standardised(measure: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        pairs = [(measure(pilot.exact), measure(pilot.twins)) for pilot in pilots]
        exact, twins = (
            np.hstack([pair[side] - pair[1].mean(axis=1, keepdims=True) for pair in pairs]) for side in (0, 1)
        )
        spread = twins.std(axis=1, keepdims=True)
        varies = spread[:, 0] != 0
        return exact[varies] / spread[varies], twins[varies] / spread[varies]

    def errors(measure: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        exact, twins = standardised(measure)
        return interval_error((exact - twins).mean(axis=1), np.log(exact.std(axis=1)))

    def coefficients(latent: np.ndarray) -> np.ndarray:
        return latent[: problem.coefficients]

    logits: list[float] = []
    means: list[float] = []
    for design in logit_designs(problem.histories):
        logits.append(math.sqrt(np.mean(errors(design.dot) ** 2)))
        means.extend(errors(partial(_mean_probability, design)))
    # Paths follow gradients, so they pass unaware over a cliff in the likelihood, such as a wild covariate value makes.
    # Their Metropolis ratios do show it, and the covariance with those is the shift that the paths have missed.
    log_ratios = np.concatenate([pilot.log_ratios for pilot in pilots])
    shares = standardised(coefficients)[0] * (log_ratios - log_ratios.mean())
    # A few rough paths, as any strong field has, give a covariance no larger than its own noise.
    missed = np.abs(shares.mean(axis=1)) - 2 * shares.std(axis=1) / math.sqrt(len(log_ratios))
    return {
        "coefficients": worst(errors(coefficients)),
        "logits": worst(np.array(logits)),
        "mean probabilities": worst(np.array(means)),
        "cliffs": worst(missed),
    }


def _mean_probability(design: sp.csr_array, latent: np.ndarray) -> np.ndarray:
    return expit(design @ latent).mean(axis=0, keepdims=True)


def pooled(pilots: list[Pilot]) -> tuple[np.ndarray, np.ndarray]:
    """All the exact draws, and their twins."""
    return np.hstack([pilot.exact for pilot in pilots]), np.hstack([pilot.twins for pilot in pilots])


def logit_designs(histories: Histories) -> list[sp.csr_array]:
    """Rows for the logits of first presence, of gain, of persistence and of detection, where the model has them."""
    later = histories.step > 0
    designs = (
        histories.from_empty[~later],
        histories.from_empty[later],
        histories.from_occupied[later],
        histories.pooled[0],
    )
    return [design[:: 1 + design.shape[0] // _ROWS] for design in designs if design.count_nonzero()]

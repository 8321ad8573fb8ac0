"""Short pilot chains that measure how far a Gaussian is from the exact posterior of the unknowns.

A Hamiltonian path of a quarter turn ends at its own starting momentum if the Gaussian is exact. So each draw of the
chain has a *twin*, the Gaussian draw that its momentum stands for, and the two differ only by the Gaussian's error.
A few dozen pairs therefore measure an error that thousands of independent draws would lose in their noise.
"""

import math
from dataclasses import dataclass, replace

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
    value: float
    gradient: np.ndarray
    pull: np.ndarray


def run_pilot(found: Approximation, gaussian: Gaussian, pairs: float, random: np.random.Generator) -> Pilot:
    """Two chains with opposite momenta. Their first path only leaves the Gaussian behind, and is not kept."""
    problem, exact, twins = gaussian.problem, [], []
    if gaussian.factor.panels.nbytes > _CACHE_BYTES:
        gaussian = replace(gaussian, factor=replace(gaussian.factor, panels=gaussian.factor.panels.astype(np.float32)))
    noise = random.standard_normal((2 + max(round(pairs / 2), 1), problem.size))
    for sign in (1, -1):
        point = gaussian.glide(sign * noise[0], sign * noise[1], math.pi / 2, _LEAPFROGS - 1)
        for momentum in sign * noise[2:]:
            point = gaussian.glide(point.noise, momentum, math.pi / 2, _LEAPFROGS)
            exact.append(point)
            twins.append(gaussian.at(momentum))
    # The trapezium rule on the way from the Gaussian to the posterior gives the log of the mean weight.
    log_weight = float(np.mean([point.log_weight for point in exact + twins]))
    ours, theirs = (np.column_stack([point.latent for point in points]) for points in (exact, twins))
    # The exact gradient is the posterior mean of the log prior's, which is linear in the second moments.
    gradient = problem.gradient_change(gaussian.prior, problem.pattern.outer(ours - theirs, ours + theirs) / len(exact))
    return Pilot(
        ours,
        theirs,
        gaussian.log_mass + log_weight - found.value,
        gradient + found.gaussian_gradient - found.gradient,
        problem.pattern.multiply(gaussian.prior.precision + gaussian.information, (ours - theirs).mean(axis=1)),
    )


def interval_error(shift: np.ndarray, widening: np.ndarray) -> np.ndarray:
    """How far the worse end of a 95% interval moves, in SDs, given the mean's shift in SDs and the SD's log ratio."""
    return np.nan_to_num(np.abs(shift) + Z_95 * np.abs(widening), nan=_WORST_ERROR, posinf=_WORST_ERROR)


def latent_errors(problem: Problem, pilots: list[Pilot]) -> dict[str, float]:
    """The interval errors of the worst coefficient, of a typical logit, and of a probability's overall mean."""
    exact, twins = pooled(pilots)

    def errors(exact: np.ndarray, twins: np.ndarray) -> np.ndarray:
        spread = twins.std(axis=1)
        varies = spread != 0
        exact, twins, spread = exact[varies], twins[varies], spread[varies]
        return interval_error((exact - twins).mean(axis=1) / spread, np.log(exact.std(axis=1) / spread))

    logits, means = [0.0], [0.0]
    for design in _designs(problem.histories):
        ours, theirs = design @ exact, design @ twins
        logits.append(math.sqrt(np.mean(errors(ours, theirs) ** 2)))
        means.extend(errors(expit(ours).mean(axis=0, keepdims=True), expit(theirs).mean(axis=0, keepdims=True)))
    coefficients = errors(exact[: problem.coefficients], twins[: problem.coefficients])
    return {"coefficients": float(coefficients.max()), "logits": max(logits), "mean probabilities": float(max(means))}


def pooled(pilots: list[Pilot]) -> tuple[np.ndarray, np.ndarray]:
    """All the exact draws, and their twins."""
    return np.hstack([pilot.exact for pilot in pilots]), np.hstack([pilot.twins for pilot in pilots])


def _designs(histories: Histories) -> list[sp.csr_array]:
    """Rows for the logits of first presence, of gain, of persistence and of detection, where the model has them."""
    later = histories.step > 0
    designs = (
        histories.from_empty[~later],
        histories.from_empty[later],
        histories.from_occupied[later],
        histories.pooled[0],
    )
    return [design[:: 1 + design.shape[0] // _ROWS] for design in designs if design.count_nonzero()]

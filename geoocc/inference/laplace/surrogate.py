"""A cheap copy of the hyperparameters' posterior, through the points at which it has been evaluated.

It is a base density times two Gaussian processes. One takes the base to the Laplace approximation's values and
gradients. The other follows the pilot chains' corrections to those gradients, which are noisy.

A normal base costs nothing, and suits a posterior that is one bump. A funnel or a ridge, as when a term may be absent,
needs a base that has its shape already. The mass of one fixed quadratic has it, at one factorisation for each value.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logsumexp, ndtri, softmax

from geoocc import parallel
from geoocc.inference.frame import Frame
from geoocc.inference.gaussian import Gaussian
from geoocc.inference.laplace.approximation import Approximation
from geoocc.inference.laplace.pilot import Pilot
from geoocc.inference.laplace.process import Process
from geoocc.inference.weights import effective_size, resample

_HEADROOM = 1.0  # by which a process may pass the values that it was given
_FLOOR = 1e4  # below the highest value; it keeps weights defined even if no candidate can be factorised
_FREEDOM = 6.0  # of the Student proposal
_MOST_REFITS = 4


@dataclass(frozen=True)
class Sample:
    """Equally weighted scores from a surrogate, the log of its integral, and the effective size behind them."""

    scores: np.ndarray
    log_evidence: float
    effective_size: float


class NormalBase:
    """The normal log density with a frame's centre and axes."""

    candidates = 8192

    def __init__(self, frame: Frame) -> None:
        self._frame = frame

    def value(self, scores: np.ndarray) -> np.ndarray:
        return -(self._frame.standardise(scores) ** 2).sum(axis=1) / 2

    def gradient(self, scores: np.ndarray) -> np.ndarray:
        return -self._frame.standardise(scores) @ self._frame.inverse


class QuadraticBase:
    """The log mass of a Gaussian's quadratic under each prior. It is -inf where their sum is indefinite."""

    candidates = 1024

    def __init__(self, gaussian: Gaussian) -> None:
        self._gaussian, self._problem = gaussian, gaussian.problem

    def _each(self, measure: Callable[[Gaussian], Any], scores: np.ndarray, otherwise: Any) -> np.ndarray:
        def work(rows: np.ndarray) -> list[Any]:
            moved = (self._gaussian.under(self._problem.prior(row)) for row in rows)
            return [measure(one) if one else otherwise for one in moved]

        batches = parallel.each(work, np.array_split(scores, 16), most=self._problem.threads_for(self._problem.pattern))
        return np.array([one for batch in batches for one in batch])

    def value(self, scores: np.ndarray) -> np.ndarray:
        return self._each(lambda one: one.log_mass, scores, -math.inf)

    def gradient(self, scores: np.ndarray) -> np.ndarray:
        problem = self._problem

        def gradient(one: Gaussian) -> np.ndarray:
            mean = one.factor.backward(one.centre)
            return problem.prior_gradient(one.prior, one.factor.selected_inverse() + problem.pattern.outer(mean, mean))

        return self._each(gradient, scores, np.zeros(scores.shape[1]))


class Correction:
    """What the pilot chains say must be added to the approximation's log posterior."""

    def __init__(self, frame: Frame, visits: list[tuple[Approximation, Pilot]]) -> None:
        self._frame, places = frame, frame.standardise(np.array([found.scores for found, _ in visits]))
        self._process = Process(places, np.array([pilot.gradient for _, pilot in visits]) @ frame.axes)
        # A pilot's value is far noisier than its gradient, so the values set only the level.
        self._level = float(np.median([pilot.value for _, pilot in visits] - self._process.value(places)))

    def value(self, scores: np.ndarray) -> np.ndarray:
        return self._level + self._process.value(self._frame.standardise(scores))


class Surrogate:
    """The Laplace approximation's log posterior of the scores."""

    def __init__(self, base: NormalBase | QuadraticBase, frame: Frame, known: list[Approximation]) -> None:
        self._base, self.frame = base, frame
        scores, values = np.array([one.scores for one in known]), np.array([one.value for one in known])
        departures = values - base.value(scores)
        slopes = (np.array([one.gradient for one in known]) - base.gradient(scores)) @ frame.axes
        usable = np.isfinite(departures)
        self._process = Process(frame.standardise(scores[usable]), slopes[usable], departures[usable])
        self._most_departure, self._highest = departures[usable].max() + _HEADROOM, values.max() + _HEADROOM

    def value(self, scores: np.ndarray) -> np.ndarray:
        departure = np.minimum(self._process.value(self.frame.standardise(scores)), self._most_departure)
        return np.minimum(self._base.value(scores) + departure, self._highest)

    def sample(self, correction: Callable[[np.ndarray], np.ndarray], count: int) -> Sample:
        """By importance resampling from Students, each fitted to the weighted candidates of those before it."""
        lattice, frames = _student_lattice(self._base.candidates, len(self.frame.centre)), [self.frame]
        scores, values = lattice[:0], np.zeros(0)
        for _ in range(_MOST_REFITS):
            added = frames[-1].restore(lattice)
            scores, values = (
                np.vstack([scores, added]),
                np.concatenate([values, self.value(added) + correction(added)]),
            )
            values = np.maximum(values, self._highest - _FLOOR)
            proposed = logsumexp([frame.student_log_density(scores, _FREEDOM) for frame in frames], axis=0)
            log_weights = values - proposed - math.log(len(lattice))
            if effective_size(log_weights) > count / 2:
                break
            # A share of the old covariance keeps a few heavy weights from collapsing the next proposal.
            weights = softmax(log_weights)
            centred = scores - weights @ scores
            covariance = centred.T * weights @ centred + 0.1 * frames[-1].axes @ frames[-1].axes.T
            frames.append(Frame.of(weights @ scores, np.linalg.cholesky(covariance)))
        order = np.lexsort(
            np.round(2 * self.frame.standardise(scores)).T
        )  # neighbours share strata, for steady margins
        chosen = order[resample(log_weights[order], count)]
        return Sample(scores[chosen], float(logsumexp(log_weights)), effective_size(log_weights))


def _student_lattice(size: int, dimensions: int) -> np.ndarray:
    """Evenly spread standard Student points, from the Kronecker sequence of the generalised golden ratio."""
    ratio, columns = 2.0, dimensions + int(_FREEDOM) // 2
    for _ in range(40):
        ratio = (1 + ratio) ** (1 / (columns + 1))
    uniform = ((0.5 + np.arange(1, size + 1)[:, None] * ratio ** -np.arange(1.0, columns + 1)) % 1).clip(1e-6, 1 - 1e-6)
    chi_squared = -2 * np.log(uniform[:, dimensions:]).sum(axis=1, keepdims=True)
    return ndtri(uniform[:, :dimensions]) * np.sqrt(_FREEDOM / chi_squared)

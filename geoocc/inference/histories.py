"""Detection histories as two-state chains, and the probabilities of their hidden states."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import gammaln

from geoocc.inference.network import activate


class States(NamedTuple):
    """For each cell (rows) and draw (columns)."""

    psi: np.ndarray  # probability of presence, carried forward from the chain's start without any data
    occupied: np.ndarray  # probability of presence given the chain's record
    log_likelihood: np.ndarray  # log probability of the cell's history given the chain's earlier ones


def softplus_and_sigmoid(predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """log(1 + exp(predictor)) and the inverse logit."""
    predictor = np.ascontiguousarray(predictor, float)
    softplus, sigmoid = np.empty_like(predictor), np.empty_like(predictor)
    activate(predictor.ravel(), softplus.ravel(), sigmoid.ravel())
    return softplus, sigmoid


def distinct_rows(matrix: sp.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each kind, in order, and each row's kind. Two random projections tell rows apart."""
    probe = matrix @ np.random.default_rng(0).uniform(1, 2, (matrix.shape[1], 2))
    _, first, kind = np.unique(probe.view(complex).ravel(), return_index=True, return_inverse=True)
    order = np.argsort(first)
    return first[order], np.argsort(order)[kind]


@dataclass(frozen=True)
class Histories:
    """What was seen, and the linear predictors that explain it.

    A cell is one site in one season. The cells of a chain are consecutive; in a static model each is its own chain.

    Attributes
    ----------
    step
        Each cell's place in its chain, from 0.
    from_empty, from_occupied
        For each cell, the design of the logit of presence after absence and after presence. At step 0 the first is
        the initial state's and the second is ignored.
    detection, cell, detections, trials
        For each visit, the design of the logit of detection, its cell and its binomial count.
    """

    step: np.ndarray
    from_empty: sp.csr_array
    from_occupied: sp.csr_array
    detection: sp.csr_array
    cell: np.ndarray
    detections: np.ndarray
    trials: np.ndarray

    @cached_property
    def seen(self) -> np.ndarray:
        """Whether the species was detected in each cell."""
        return np.bincount(self.cell, self.detections, len(self.step)) > 0

    @cached_property
    def log_arrangements(self) -> np.ndarray:
        """The sum of each cell's log binomial coefficients."""
        counts = gammaln(self.trials + 1) - gammaln(self.detections + 1) - gammaln(self.trials - self.detections + 1)
        return np.bincount(self.cell, counts, len(self.step))

    @cached_property
    def pooled(self) -> tuple[sp.csr_array, sp.csr_array, sp.csr_array]:
        """The distinct detection predictors, and each cell's detections and trials under each of them."""
        first, kind = distinct_rows(self.detection)
        places, shape = (self.cell, kind), (len(self.step), len(first))
        counts = [sp.csr_array((count.astype(float), places), shape=shape) for count in (self.detections, self.trials)]
        return self.detection[first], counts[0], counts[1]

    @cached_property
    def steps(self) -> list[np.ndarray]:
        """The cells at each step."""
        return np.split(np.argsort(self.step, kind="stable"), np.cumsum(np.bincount(self.step))[:-1])

    def keep_visits(self, keep: np.ndarray) -> "Histories":
        """The same chains, as if only these visits had been made."""
        visits = {name: getattr(self, name)[keep] for name in ("detection", "cell", "detections", "trials")}
        return replace(self, **visits)

    def emission(self, latent: np.ndarray) -> np.ndarray:
        """The log probability of each cell's history if the species is present, for each column of `latent`."""
        design, detections, trials = self.pooled
        predictor = design @ latent
        return detections @ predictor - trials @ softplus_and_sigmoid(predictor)[0] + self.log_arrangements[:, None]

    def forecast(self, latent: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The probability of presence without any data, after absence, and after presence."""
        gain = softplus_and_sigmoid(self.from_empty @ latent)[1]
        if len(self.steps) == 1:
            return gain, gain, gain
        psi, stay = gain.copy(), softplus_and_sigmoid(self.from_occupied @ latent)[1]
        for cells in self.steps[1:]:
            psi[cells] += psi[cells - 1] * (stay[cells] - gain[cells])
        return psi, gain, stay

    def states(self, latent: np.ndarray) -> States:
        """Filter forwards and smooth backwards, for each column of `latent`."""
        emission, (psi, gain, stay) = self.emission(latent), self.forecast(latent)
        if len(self.steps) == 1:
            return States(psi, *_observe(psi, emission, self.seen))
        gain, stay = gain.clip(1e-12, 1 - 1e-12), stay.clip(1e-12, 1 - 1e-12)  # an estimate can reach 0 or 1
        expected, occupied, log_likelihood = gain.copy(), np.empty_like(gain), np.empty_like(gain)
        for step, cells in enumerate(self.steps):
            if step:
                expected[cells] += occupied[cells - 1] * (stay[cells] - gain[cells])
            occupied[cells], log_likelihood[cells] = _observe(expected[cells], emission[cells], self.seen[cells])
        for cells in self.steps[:0:-1]:
            present = occupied[cells] / expected[cells]
            absent = (1 - occupied[cells]) / (1 - expected[cells])
            occupied[cells - 1] *= stay[cells] * present + (1 - stay[cells]) * absent
        occupied[self.seen] = 1
        return States(psi, occupied.clip(0, 1), log_likelihood)


def _observe(expected: np.ndarray, emission: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The probability of presence after a cell's history, and that history's log probability."""
    occupied, probability, blank = np.ones_like(expected), expected.copy(), np.flatnonzero(~seen)
    missed = expected[blank] * np.exp(emission[blank])
    probability[blank] = total = missed + (1 - expected[blank]) + 1e-300
    occupied[blank] = missed / total
    return occupied, np.log(probability) + emission * seen[:, None]

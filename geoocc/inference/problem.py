"""A whole model as the engine sees it, and the posterior that every method returns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse as sp

from geoocc.inference.cholesky import Pattern
from geoocc.inference.histories import Histories
from geoocc.inference.likelihood import Likelihood, Logistic
from geoocc.inference.priors import Precision, Weights

DRAWS = 1000
_WORKING_BYTES = 3 * 2**30  # threads are added only while their factors fit in this


@dataclass
class Prior:
    """The prior at one value of the hyperparameters' normal scores."""

    scores: np.ndarray
    values: list[list[float]]  # each block's hyperparameters
    constant: float  # the log density of scores and unknowns, less the terms in the unknowns
    blocks: list[Weights]
    chain: np.ndarray  # each hyperparameter's derivative with respect to its score
    basis: sp.csc_array
    _precision: np.ndarray | None = None

    @property
    def precision(self) -> np.ndarray:
        """Its values on the problem's pattern."""
        if self._precision is None:
            self._precision = self.basis @ np.concatenate([one.weights for one in self.blocks])
        return self._precision


class Problem:
    """Histories, and a prior for each block of unknowns. The first block holds the coefficients.

    The log prior density of the unknowns x is `linear @ x - x @ Q @ x / 2 + log|Q| / 2 + constant`, plus the logistic
    terms. Powers of 2 pi are left out, since integrating over x puts them back.
    """

    def __init__(
        self,
        histories: Histories,
        blocks: Sequence[Precision],
        *,
        positions: np.ndarray | None = None,
        linear: np.ndarray | None = None,
        constant: float = 0.0,
        logistic: Logistic | None = None,
    ) -> None:
        self.histories, self.blocks, self.constant = histories, list(blocks), constant
        self.positions = positions
        self.likelihood = Likelihood(histories, logistic)
        self.size, self.coefficients = self.likelihood.size, blocks[0].size
        self.linear = np.zeros(self.size) if linear is None else np.pad(linear, (0, self.size - len(linear)))
        self.hyperparameters = [hyperparameter for block in blocks for hyperparameter in block.hyperparameters]
        structure = sp.block_diag([sum(abs(matrix) for matrix in block.matrices) for block in blocks], format="csr")
        self.pattern = Pattern(structure.astype(bool) + self.likelihood.structure(), positions)
        self.starts = np.cumsum([0] + [block.size for block in blocks]).tolist()
        self.owners = [index for index, block in enumerate(blocks) for _ in block.hyperparameters]
        self.sigmas = [index for index, one in enumerate(self.hyperparameters) if one.kind == "sigma"]
        self.basis = self.pattern.basis(
            [matrix for block in blocks for matrix in block.matrices],
            [start for block, start in zip(blocks, self.starts, strict=False) for _ in block.matrices],
        )
        self.step_cost = self.pattern.solve_cost + self.likelihood.cost  # of a gradient and a solve

    def threads_for(self, pattern: Pattern) -> int:
        """How many threads may hold factors of this pattern at once."""
        return max(1, int(_WORKING_BYTES // (pattern.bytes + 40 * self.likelihood.reach.nnz)))

    def prior(self, scores: np.ndarray) -> Prior:
        pairs = [one.transform(score) for one, score in zip(self.hyperparameters, scores.tolist(), strict=True)]
        remaining = iter(pairs)
        values = [[next(remaining)[0] for _ in block.hyperparameters] for block in self.blocks]
        weighed = [block.weigh(own) for block, own in zip(self.blocks, values, strict=True)]
        constant = sum(one.log_determinant for one in weighed) - scores @ scores - len(scores) * math.log(2 * math.pi)
        slopes = np.array([slope for _, slope in pairs])
        return Prior(scores, values, self.constant + constant / 2, weighed, slopes, self.basis)

    def prior_gradient(self, prior: Prior, moments: np.ndarray) -> np.ndarray:
        """The expected gradient of the log prior in the scores, given the unknowns' second moments on the pattern."""
        slopes = np.concatenate([one.determinant_slopes for one in prior.blocks])
        return slopes * prior.chain / 2 - prior.scores + self.gradient_change(prior, moments)

    def gradient_change(self, prior: Prior, moments: np.ndarray) -> np.ndarray:
        """What is added to `prior_gradient` when these are added to the second moments."""
        traces = self.basis.T @ self.pattern.folded(moments)
        pieces = np.split(traces, np.cumsum([len(one.weights) for one in prior.blocks])[:-1])
        slopes = [one.weight_slopes @ piece for one, piece in zip(prior.blocks, pieces, strict=True)]
        return -np.concatenate(slopes) * prior.chain / 2

    def log_prior(self, prior: Prior, latent: np.ndarray) -> float:
        return prior.constant + float((self.linear - self.pattern.multiply(prior.precision, latent) / 2) @ latent)

    def carry(self, latent: np.ndarray, block: int, scores: np.ndarray, moved: np.ndarray) -> np.ndarray:
        """The unknowns, with one block's carried from its prior at `scores` to that at `moved`."""
        indices = [index for index, owner in enumerate(self.owners) if owner == block]
        old, new = ([self.hyperparameters[one].transform(at[one])[0] for one in indices] for at in (scores, moved))
        carried, own = latent.copy(), slice(self.starts[block], self.starts[block + 1])
        carried[own] = self.blocks[block].carry(latent[own, None], old, new)[:, 0]
        return carried

    def natural(self, scores: np.ndarray) -> np.ndarray:
        """Hyperparameter values for an array of scores, which run along its last axis."""
        values = np.empty(scores.shape)
        for index, one in enumerate(self.hyperparameters):
            distinct, place = np.unique(scores[..., index], return_inverse=True)
            values[..., index] = np.array([one.transform(score)[0] for score in distinct.tolist()])[place]
        return values


@dataclass(frozen=True)
class Posterior:
    """Joint draws, however they were made.

    Attributes
    ----------
    latent
        float32, a row per unknown and a column per draw. Columns are in random order, in pairs.
    hyperparameters
        Their values in the same draws, a row per hyperparameter.
    trace
        Chains by draws by coefficients and then hyperparameters: a longer sample where there is one, for summaries.
    diagnostics
        What the method says of itself, as JSON values.
    pilot
        For an approximation, a few exact draws as columns and the approximate draws that are paired with them.
    """

    method: str
    converged: bool
    latent: np.ndarray
    hyperparameters: np.ndarray
    trace: np.ndarray
    diagnostics: dict[str, Any] = field(default_factory=dict)
    pilot: tuple[np.ndarray, np.ndarray] | None = None

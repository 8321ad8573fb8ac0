"""A whole model as the engine sees it, and the posterior that every method returns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from geoocc.inference.cholesky import Pattern
from geoocc.inference.histories import Histories
from geoocc.inference.likelihood import Likelihood, Logistic
from geoocc.inference.priors import Precision, Weights

DRAWS = 1000
_WORKING_BYTES = 3 * 2**30  # threads are added only while their factors fit in this


class Prior(NamedTuple):
    """The prior at one value of the hyperparameters' normal scores."""

    scores: np.ndarray
    precision: np.ndarray  # values on the problem's pattern
    constant: float  # the log density of scores and unknowns, less the terms in the unknowns
    blocks: list[Weights]
    chain: np.ndarray  # each hyperparameter's derivative with respect to its score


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
        self.likelihood = Likelihood(histories, logistic)
        self.size, self.coefficients = self.likelihood.size, blocks[0].size
        self.linear = np.zeros(self.size) if linear is None else np.pad(linear, (0, self.size - len(linear)))
        self.hyperparameters = [hyperparameter for block in blocks for hyperparameter in block.hyperparameters]
        structure = sp.block_diag([sum(abs(matrix) for matrix in block.matrices) for block in blocks], format="csr")
        self.pattern = Pattern(structure.astype(bool) + self.likelihood.structure(), positions)
        self.starts = np.cumsum([0] + [block.size for block in blocks]).tolist()
        owners = [index for index, block in enumerate(blocks) for _ in block.hyperparameters]
        # Each sigma, and the block that it scales.
        self.scales = [(index, owners[index]) for index, one in enumerate(self.hyperparameters) if one.kind == "sigma"]
        self.basis = self.pattern.basis(
            [matrix for block in blocks for matrix in block.matrices],
            [start for block, start in zip(blocks, self.starts, strict=False) for _ in block.matrices],
        )
        # Nominal seconds, from operation counts alone, so that no choice depends on the clock.
        entries, fronts, likelihood = self.pattern.entries, len(self.pattern.tree.update), self.likelihood
        self.factor_cost = 1e-9 * (self.pattern.operations / 25 + 10 * entries + 300 * fronts)
        self.step_cost = 1e-9 * (1.5 * entries + 40 * fronts + 2 * likelihood.inputs.nnz + 10 * likelihood.nodes)
        self.threads = max(1, int(_WORKING_BYTES // (self.pattern.bytes + 40 * self.likelihood.reach.nnz)))

    def prior(self, scores: np.ndarray) -> Prior:
        pairs = [one.transform(score) for one, score in zip(self.hyperparameters, scores.tolist(), strict=True)]
        values, weighed = iter(pairs), []
        for block in self.blocks:
            weighed.append(block.weigh([next(values)[0] for _ in block.hyperparameters]))
        constant = sum(one.log_determinant for one in weighed) - scores @ scores - len(scores) * math.log(2 * math.pi)
        precision = self.basis @ np.concatenate([one.weights for one in weighed])
        return Prior(scores, precision, self.constant + constant / 2, weighed, np.array([slope for _, slope in pairs]))

    def prior_gradient(self, prior: Prior, moments: np.ndarray) -> np.ndarray:
        """The expected gradient of the log prior in the scores, given the unknowns' second moments on the pattern."""
        traces = self.basis.T @ self.pattern.folded(moments)
        pieces = np.split(traces, np.cumsum([len(one.weights) for one in prior.blocks])[:-1])
        slopes = [
            one.determinant_slopes - one.weight_slopes @ piece for one, piece in zip(prior.blocks, pieces, strict=True)
        ]
        return np.concatenate(slopes) * prior.chain / 2 - prior.scores

    def log_prior(self, prior: Prior, latent: np.ndarray) -> float:
        return prior.constant + float((self.linear - self.pattern.multiply(prior.precision, latent) / 2) @ latent)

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
    """

    method: str
    converged: bool
    latent: np.ndarray
    hyperparameters: np.ndarray
    trace: np.ndarray
    diagnostics: dict[str, Any] = field(default_factory=dict)

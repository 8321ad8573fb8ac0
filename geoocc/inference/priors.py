"""Gaussian priors whose precision is a weighted sum of fixed sparse matrices, and their hyperparameters.

The engine sees each hyperparameter on the scale where its prior is standard normal. Where the data say little, the
posterior then has Gaussian tails, and every hyperprior is the same one.
"""

import math
from abc import ABC, abstractmethod
from copy import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from geoocc.inference.cholesky import Pattern

_FREE_SCORES = {"range": (-30, 4), "sigma": (-5, 30), "rho": (-30, 30), "mix": (-5, 5)}
_CHEBYSHEV = np.polynomial.chebyshev.chebpts1(10)


@dataclass(frozen=True)
class Hyperparameter:
    """A range, sigma, rho or mix, with the rate of the exponential prior on its distance from the base model."""

    kind: str
    rate: float = 1.0

    @classmethod
    def penalised(cls, kind: str, value: float, probability: float) -> "Hyperparameter":
        """From P(range < value), P(sigma > value) or P(|rho| > value)."""
        distance = math.sqrt(-math.log1p(-(value**2))) if kind == "rho" else 1 / value if kind == "range" else value
        return cls(kind, -math.log(probability) / distance)

    def transform(self, score: float) -> tuple[float, float]:
        """The value whose prior quantile is that of this normal score, and its derivative.

        Values are held constant past the point where the precision would be singular in floating point. The
        likelihood is flat there already.
        """
        low, high = _FREE_SCORES[self.kind]
        held = min(max(score, low), high)
        density = math.exp(-held * held / 2) / math.sqrt(2 * math.pi) * (held == score)
        below, above = math.erfc(-held / math.sqrt(2)) / 2, math.erfc(held / math.sqrt(2)) / 2
        if self.kind == "mix":
            return below, density
        if self.kind == "sigma":
            return -math.log(above) / self.rate, density / above / self.rate
        if self.kind == "range":
            value = -self.rate / math.log(below)
            return value, value * value * density / below / self.rate
        tail = min(below, above)
        distance = min(max(-math.log(2 * tail) / self.rate, 1e-8), 4.0)
        value = math.sqrt(-math.expm1(-distance * distance))
        slope = (1 - value * value) * distance / value * density / tail / self.rate
        return math.copysign(value, held), slope * (distance < 4)


class Weights(NamedTuple):
    """The matrices' weights and the log-determinant. Derivatives have a row for each hyperparameter."""

    weights: np.ndarray
    log_determinant: float
    weight_slopes: np.ndarray
    determinant_slopes: np.ndarray


class Precision(ABC):
    """The prior precision of one block of unknowns."""

    matrices: list[sp.sparray]
    hyperparameters: tuple[Hyperparameter, ...] = ()

    @property
    def size(self) -> int:
        return self.matrices[0].shape[0]

    @abstractmethod
    def weigh(self, values: list[float]) -> Weights:
        """Evaluate at these hyperparameter values."""


class Constant(Precision):
    """A known precision. A singular one is flat along its null space, and is given its log-determinant."""

    def __init__(self, matrix: sp.sparray, log_determinant: float) -> None:
        self.matrices = [matrix]
        self._weights = Weights(np.ones(1), log_determinant, np.zeros((0, 1)), np.zeros(0))

    def weigh(self, values: list[float]) -> Weights:
        return self._weights


class Scaled(Precision):
    """A structure over sigma², plus a fixed precision along the structure's null space."""

    def __init__(
        self, structure: sp.sparray, sigma: Hyperparameter, log_determinant: float = 0.0, null: np.ndarray | None = None
    ) -> None:
        self.matrices = [structure] if null is None else [structure, sp.csr_array(np.outer(null, null))]
        self.hyperparameters = (sigma,)
        self._constant, self._rank = log_determinant, self.size - (null is not None)

    def weigh(self, values: list[float]) -> Weights:
        (sigma,), count = values, len(self.matrices)
        return Weights(
            np.array([sigma**-2, 1.0][:count]),
            self._constant - 2 * self._rank * math.log(sigma),
            np.array([[-2 * sigma**-3, 0.0][:count]]),
            np.array([-2 * self._rank / sigma]),
        )


class Mixed(Precision):
    """Structured effects with variance sigma² mix, followed by independent ones with the rest (BYM2)."""

    def __init__(self, structure: sp.sparray, log_determinant: float, independent: int, sigma: Hyperparameter) -> None:
        self._counts = np.array([structure.shape[0], independent])
        self.matrices = [
            sp.block_diag([structure, sp.csr_array((independent, independent))]),
            sp.diags_array(np.repeat([0.0, 1.0], self._counts)),
        ]
        self.hyperparameters, self._constant = (sigma, Hyperparameter("mix")), log_determinant

    def weigh(self, values: list[float]) -> Weights:
        sigma, mix = values
        weights = 1 / (sigma**2 * np.array([mix, 1 - mix]))
        relative = np.array([[-2 / sigma, -2 / sigma], [-1 / mix, 1 / (1 - mix)]])
        log_determinant = self._constant + float(self._counts @ np.log(weights))
        return Weights(weights, log_determinant, relative * weights, relative @ self._counts)


class Autoregressive(Precision):
    """A stationary first-order autoregression with unit variance."""

    def __init__(self, steps: int, rho: Hyperparameter) -> None:
        inner = np.ones(steps)
        inner[[0, -1]] = 0
        beside = sp.eye_array(steps, k=1) + sp.eye_array(steps, k=-1)
        self.matrices, self.hyperparameters = [sp.eye_array(steps), sp.diags_array(inner), beside], (rho,)

    def weigh(self, values: list[float]) -> Weights:
        (rho,), links = values, self.size - 1
        rest = (1 - rho) * (1 + rho)
        return Weights(
            np.array([1, rho**2, -rho]) / rest,
            -links * math.log(rest),
            np.array([[2 * rho, 2 * rho, -1 - rho**2]]) / rest**2,
            np.array([2 * links * rho / rest]),
        )


class Matern(Precision):
    """The SPDE precision tau² K C⁻¹ K, with K = kappa² C + G and a lumped mass C. Its determinant needs only K."""

    def __init__(
        self, mass: np.ndarray, stiffness: sp.sparray, nodes: np.ndarray, range: Hyperparameter, sigma: Hyperparameter
    ) -> None:
        self.matrices = [sp.diags_array(mass), stiffness, stiffness @ sp.diags_array(1 / mass) @ stiffness]
        self.hyperparameters = (range, sigma)
        self._pattern = Pattern(stiffness, np.column_stack([nodes, np.zeros(len(nodes))]))
        self._mass, self._stiffness = mass, self._pattern.values(stiffness)
        self._log_mass = float(np.log(mass).sum())
        # Past this range, about 2,000 edges, rounding could make the precision of a constant field negative.
        self._longest = math.sqrt(8) * (1e13 * mass.sum() / self.matrices[2].diagonal().sum()) ** 0.25
        self._panels: dict[int, list[float]] = {}

    def with_priors(self, range: Hyperparameter, sigma: Hyperparameter) -> "Matern":
        """Another field on the same mesh, which shares this one's matrices and determinants."""
        other = copy(self)
        other.hyperparameters = (range, sigma)
        return other

    def _operator_determinant(self, log_kappa: float) -> tuple[float, float]:
        """log|K| and its derivative in log kappa.

        It is a sum of log(kappa² + eigenvalue), so smooth that a polynomial through ten factorisations gives it to
        about 1e-9 per node over a factor of e in kappa. That spares a factorisation at every step of a chain.
        """
        panel, pattern = round(log_kappa), self._pattern
        if panel not in self._panels:
            exact = []
            for kappa in np.exp(panel + _CHEBYSHEV / 2):
                operator = self._stiffness.copy()
                operator[pattern.diagonal] += kappa**2 * self._mass
                factor = pattern.factorise(operator)
                exact.append(factor.log_determinant if factor else math.nan)
            self._panels[panel] = np.linalg.solve(np.vander(_CHEBYSHEV), exact).tolist()
        place, value, slope = 2 * (log_kappa - panel), 0.0, 0.0
        for coefficient in self._panels[panel]:
            value, slope = value * place + coefficient, slope * place + value
        return value, 2 * slope

    def weigh(self, values: list[float]) -> Weights:
        (reach, sigma), size = values, len(self._mass)
        kappa2, free = 8 / min(reach, self._longest) ** 2, (reach < self._longest) / reach
        tau2 = 1 / (4 * math.pi * kappa2 * sigma**2)
        log_determinant, slope = self._operator_determinant(math.log(kappa2) / 2)
        weights = np.array([tau2 * kappa2**2, 2 * tau2 * kappa2, tau2])
        return Weights(
            weights,
            size * math.log(tau2) + 2 * log_determinant - self._log_mass,
            weights * np.array([[-2 * free, 0, 2 * free], [-2 / sigma] * 3]),
            np.array([2 * (size - slope) * free, -2 * size / sigma]),
        )


class Separable(Precision):
    """Copies of an inner block that are correlated as the outer block says: a Kronecker product."""

    def __init__(self, outer: Precision, inner: Precision) -> None:
        self.matrices = [sp.kron(one, other, format="csr") for one in outer.matrices for other in inner.matrices]
        self.hyperparameters = inner.hyperparameters + outer.hyperparameters
        self._outer, self._inner = outer, inner

    def weigh(self, values: list[float]) -> Weights:
        split, copies, each = len(self._inner.hyperparameters), self._outer.size, self._inner.size
        inner = self._inner.weigh(values[:split])
        outer = self._outer.weigh(values[split:])
        products = [
            outer.weights[:, None] * inner.weight_slopes[:, None, :],
            outer.weight_slopes[:, :, None] * inner.weights,
        ]
        return Weights(
            np.outer(outer.weights, inner.weights).ravel(),
            copies * inner.log_determinant + each * outer.log_determinant,
            np.concatenate(products).reshape(len(values), -1),
            np.concatenate([copies * inner.determinant_slopes, each * outer.determinant_slopes]),
        )

"""Gaussian priors whose precision is a weighted sum of fixed sparse matrices, and their hyperparameters.

The engine sees each hyperparameter on the scale where its prior is standard normal. Where the data say little, the
posterior then has Gaussian tails, and every hyperprior is the same one.
"""

import math
from abc import ABC, abstractmethod
from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import ndtri_exp

from geoocc.inference.cholesky import Factor, Pattern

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

    @lru_cache(maxsize=256)  # noqa: B019 - a chain asks again and again for the scores that a move left alone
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

    def scaled(self, score: float, log_factor: float) -> tuple[float, float] | None:
        """A sigma's score after multiplying it, and the log derivative of that move; None where it is held constant."""
        low, high = _FREE_SCORES["sigma"]
        sigma, slope = self.transform(score)
        moved = -float(ndtri_exp(-self.rate * sigma * math.exp(log_factor)))
        if not (low < score < high and low < moved < high):
            return None
        return moved, log_factor + math.log(slope / self.transform(moved)[1])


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

    @abstractmethod
    def carry(self, effects: np.ndarray, old: list[float], new: list[float]) -> np.ndarray:
        """Columns of draws from the prior at the `old` values, as the same white noise would give them at the `new`."""


class Constant(Precision):
    """A known precision. A singular one is flat along its null space, and is given its log-determinant."""

    def __init__(self, matrix: sp.sparray, log_determinant: float) -> None:
        self.matrices = [matrix]
        self._weights = Weights(np.ones(1), log_determinant, np.zeros((0, 1)), np.zeros(0))

    def weigh(self, values: list[float]) -> Weights:
        return self._weights

    def carry(self, effects: np.ndarray, old: list[float], new: list[float]) -> np.ndarray:
        return effects


class Scaled(Precision):
    """A structure over sigma², plus a fixed precision for `null @ x` if the structure leaves out the last unknown."""

    def __init__(
        self, structure: sp.sparray, sigma: Hyperparameter, log_determinant: float = 0.0, null: np.ndarray | None = None
    ) -> None:
        self.matrices = [structure] if null is None else [structure, sp.csr_array(np.outer(null, null))]
        self.hyperparameters = (sigma,)
        self._constant, self._rank, self._null = log_determinant, self.size - (null is not None), null

    def weigh(self, values: list[float]) -> Weights:
        (sigma,), count = values, len(self.matrices)
        return Weights(
            np.array([sigma**-2, 1.0][:count]),
            self._constant - 2 * self._rank * math.log(sigma),
            np.array([[-2 * sigma**-3, 0.0][:count]]),
            np.array([-2 * self._rank / sigma]),
        )

    def carry(self, effects: np.ndarray, old: list[float], new: list[float]) -> np.ndarray:
        carried = effects * (new[0] / old[0])
        if self._null is not None:
            carried[-1] += self._null @ (effects - carried) / self._null[-1]
        return carried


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

    def carry(self, effects: np.ndarray, old: list[float], new: list[float]) -> np.ndarray:
        shares = np.sqrt([new[1] / old[1], (1 - new[1]) / (1 - old[1])])
        return effects * np.repeat(shares * new[0] / old[0], self._counts)[:, None]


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

    def carry(self, effects: np.ndarray, old: list[float], new: list[float]) -> np.ndarray:
        (before,), (after,) = old, new
        carried = effects.copy()
        carried[1:] -= before * effects[:-1]
        carried[1:] *= math.sqrt((1 - after) * (1 + after) / ((1 - before) * (1 + before)))
        for step in range(1, self.size):
            carried[step] += after * carried[step - 1]
        return carried


class Matern(Precision):
    """The SPDE precision tau² K N⁻¹ K, with K = kappa² C + G and a lumped mass C. Its determinant needs only K.

    N is diagonal, with `noise / (1 + damping / kappa²)` for each node. Without a barrier it is C.
    """

    def __init__(
        self,
        mass: np.ndarray,
        stiffness: sp.sparray,
        noise: np.ndarray,
        damping: np.ndarray,
        nodes: np.ndarray,
        range: Hyperparameter,
        sigma: Hyperparameter,
    ) -> None:
        def expanded(middle: np.ndarray) -> list[sp.sparray]:
            """K times a diagonal times K, as its terms in kappa⁴, kappa² and 1."""
            one_side = sp.diags_array(mass * middle) @ stiffness
            return [
                sp.diags_array(mass * mass * middle),
                one_side + one_side.T,
                stiffness @ sp.diags_array(middle) @ stiffness,
            ]

        self.matrices = expanded(1 / noise)
        if damping.any():
            first, second, third = expanded(damping / noise)
            self.matrices = [self.matrices[0], self.matrices[1] + first, self.matrices[2] + second, third]
        # Islands' nodes share a few values, so their part of the determinant is a short sum.
        self._damping, self._dampings = damping, np.unique(damping[damping > 0], return_counts=True)
        self.hyperparameters = (range, sigma)
        self._pattern = Pattern(stiffness, np.column_stack([nodes, np.zeros(len(nodes))]))
        self._mass, self._stiffness, self._stiffness_matrix = (
            mass,
            self._pattern.values(stiffness),
            sp.csr_array(stiffness),
        )
        self._log_noise = float(np.log(noise).sum())
        # Past this range, about 2,000 edges, rounding could make the precision of a constant field negative.
        stiffest = (stiffness.power(2) @ (1 / noise)).sum()
        self._longest = math.sqrt(8) * (1e13 * mass.sum() / stiffest) ** 0.25
        self._panels: dict[int, list[float]] = {}

    def with_priors(self, range: Hyperparameter, sigma: Hyperparameter) -> "Matern":
        """Another field on the same mesh, which shares this one's matrices and determinants."""
        other = copy(self)
        other.hyperparameters = (range, sigma)
        return other

    def _operator_factor(self, kappa2: float) -> Factor | None:
        operator = self._stiffness.copy()
        operator[self._pattern.diagonal] += kappa2 * self._mass
        return self._pattern.factorise(operator)

    def carry(self, effects: np.ndarray, old: list[float], new: list[float]) -> np.ndarray:
        before, after = (8 / min(reach, self._longest) ** 2 for reach, _ in (old, new))
        if after != before:
            if (factor := self._operator_factor(after)) is None:
                return np.full(effects.shape, math.nan)
            if len(self.matrices) > 3:
                driving = before * self._mass[:, None] * effects + self._stiffness_matrix @ effects
                effects = factor.solve(
                    driving * np.sqrt((1 + self._damping / before) / (1 + self._damping / after))[:, None]
                )
            else:
                effects = effects + (before - after) * factor.solve(self._mass[:, None] * effects)
        return effects * (math.sqrt(after / before) * new[1] / old[1])

    def _operator_determinant(self, log_kappa: float) -> tuple[float, float]:
        """log|K| and its derivative in log kappa.

        It is a sum of log(kappa² + eigenvalue), so smooth that a polynomial through ten factorisations gives it to
        about 1e-9 per node over a factor of e in kappa. That spares a factorisation at every step of a chain.
        """
        panel = round(log_kappa)
        if panel not in self._panels:
            factors = (self._operator_factor(kappa**2) for kappa in np.exp(panel + _CHEBYSHEV / 2))
            exact = [factor.log_determinant if factor else math.nan for factor in factors]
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
        count = len(self.matrices)
        weights = np.array([tau2 * kappa2**2, tau2 * kappa2, tau2, tau2 / kappa2][:count])
        log_determinant, slope = size * math.log(tau2) + 2 * log_determinant - self._log_noise, size - slope
        if count > 3:
            damping, nodes = self._dampings
            log_determinant += float(nodes @ np.log1p(damping / kappa2))
            slope += float(nodes @ (damping / (kappa2 + damping)))
        return Weights(
            weights,
            log_determinant,
            weights * np.array([[-2 * free, 0, 2 * free, 4 * free][:count], [-2 / sigma] * count]),
            np.array([2 * slope * free, -2 * size / sigma]),
        )


class Separable(Precision):
    """Copies of an inner block that are correlated as the outer block says: a Kronecker product."""

    def __init__(self, outer: Precision, inner: Precision) -> None:
        self.matrices = [sp.kron(one, other, format="csr") for one in outer.matrices for other in inner.matrices]
        self.hyperparameters = inner.hyperparameters + outer.hyperparameters
        self.outer, self.inner = outer, inner

    def weigh(self, values: list[float]) -> Weights:
        split, copies, each = len(self.inner.hyperparameters), self.outer.size, self.inner.size
        inner = self.inner.weigh(values[:split])
        outer = self.outer.weigh(values[split:])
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

    def carry(self, effects: np.ndarray, old: list[float], new: list[float]) -> np.ndarray:
        split, copies, each = len(self.inner.hyperparameters), self.outer.size, self.inner.size
        if old[split:] != new[split:]:
            effects = self.outer.carry(effects.reshape(copies, -1), old[split:], new[split:])
        by_copy = effects.reshape(copies, each, -1).transpose(1, 0, 2).reshape(each, -1)
        carried = self.inner.carry(by_copy, old[:split], new[:split])
        return carried.reshape(each, copies, -1).transpose(1, 0, 2).reshape(copies * each, -1)

    def temporal_modes(self, values: list[float]) -> np.ndarray:
        """The eigenvectors of the outer block as columns, smoothest first. The outer block is a series or white."""
        rho = values[len(self.inner.hyperparameters) :]
        # An autoregression's precision is the identity plus a multiple of this matrix, whose eigenvalues never cross.
        links = np.eye(self.outer.size, k=1) + np.eye(self.outer.size, k=-1)
        links[0, 0] = links[-1, -1] = rho[0] if rho else 1.0
        vectors = np.linalg.eigh(-links)[1]
        return vectors * np.sign(vectors[0])

    def modal_weights(self, values: list[float]) -> np.ndarray:
        """The weights of the inner block's matrices, for one temporal mode after another."""
        split, modes = len(self.inner.hyperparameters), self.temporal_modes(values)
        pairs = zip(self.outer.weigh(values[split:]).weights, self.outer.matrices, strict=True)
        eigenvalues = sum(weight * (modes * (matrix @ modes)).sum(axis=0) for weight, matrix in pairs)
        return np.outer(eigenvalues, self.inner.weigh(values[:split]).weights).ravel()

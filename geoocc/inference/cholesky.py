"""Sparse symmetric matrices that share a pattern, and their multifrontal Cholesky factors."""

import math
import threading
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from geoocc import limits
from geoocc.errors import GeooccError
from geoocc.inference import fronts
from geoocc.inference.compiled import kernel
from geoocc.inference.ordering import elimination_order
from geoocc.inference.symbolic import analyse


@kernel
def add_product(
    start: np.ndarray, rows: np.ndarray, values: np.ndarray, vector: np.ndarray, scale: float, out: np.ndarray
) -> None:
    """Add a multiple of a symmetric matrix, given by its lower triangle's columns, times `vector` to `out`."""
    for j in range(len(start) - 1):
        total, scaled = values[start[j]] * vector[j], scale * vector[j]
        for entry in range(start[j] + np.uint64(1), start[j + 1]):
            total += values[entry] * vector[rows[entry]]
            out[rows[entry]] += values[entry] * scaled
        out[j] += scale * total


@kernel
def _products(start: np.ndarray, rows: np.ndarray, left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    for j in range(len(start) - 1):
        for entry in range(start[j], start[j + 1]):
            i, total = rows[entry], 0.0
            for k in range(left.shape[1]):
                total += left[i, k] * right[j, k] + left[j, k] * right[i, k]
            out[entry] = total / 2


class Pattern:
    """Where symmetric matrices have entries. A matrix is then just the values of its lower triangle, by column.

    Parameters
    ----------
    structure
        Any matrix that is non-zero wherever one of them may be.
    positions
        Places of the unknowns, for `elimination_order`.
    """

    def __init__(self, structure: sp.sparray, positions: np.ndarray | None = None) -> None:
        self.size = structure.shape[0]
        lower = sp.csc_array(sp.tril(structure.astype(bool)) + sp.eye_array(self.size, dtype=bool))
        lower.sort_indices()
        self.start, self.rows = lower.indptr.astype(np.uint64), lower.indices.astype(np.uint32)
        self.columns = np.repeat(np.arange(self.size), np.diff(lower.indptr))
        self.diagonal = lower.indptr[:-1]
        self.tree = analyse(lower, elimination_order(lower, positions))
        tall, wide = np.diff(self.tree.row_start).astype(float), np.diff(self.tree.first).astype(float)
        self.operations = float(np.sum(tall**3 - (tall - wide) ** 3) / 3)
        self.entries = int(self.tree.panel[-1])
        self._front_size = int(np.max(tall - wide)) ** 2
        self.bytes = 8 * (3 * self.entries + self.tree.stack_size + self._front_size)
        if self.bytes > limits.FACTOR_BYTES:
            raise GeooccError(
                f"This model needs {self.bytes / 2**30:.0f} GB to factorise, and the limit is "
                f"{limits.FACTOR_BYTES / 2**30:.0f} GB. Use a longer max_edge, fewer seasons or fewer fields."
            )
        # Nominal seconds, from operation counts alone, so that no choice depends on the clock.
        count = len(self.tree.update)
        self.factor_cost = 1e-9 * (self.operations / 40 + 4 * self.entries + 200 * count)
        self.solve_cost = 1e-9 * (0.7 * self.entries + 30 * count)
        self._scratch = threading.local()

    def values(self, matrix: sp.sparray) -> np.ndarray:
        """The values of a symmetric matrix whose entries all lie in the pattern."""
        return self.basis([matrix]) @ np.ones(1)

    def basis(self, matrices: list[sp.sparray], offsets: list[int] | None = None) -> sp.csc_array:
        """A column of values for each matrix, which is placed on the diagonal at its offset."""
        keys = self.columns * self.size + self.rows
        lowers = [sp.coo_array(sp.tril(matrix)) for matrix in matrices]
        places = []
        for lower, offset in zip(lowers, offsets or [0] * len(lowers), strict=True):
            lower.eliminate_zeros()
            places.append(np.searchsorted(keys, (lower.col.astype(np.int64) + offset) * self.size + lower.row + offset))
        start = np.cumsum([0] + [lower.nnz for lower in lowers])
        data = np.concatenate([lower.data for lower in lowers]).astype(float)
        return sp.csc_array((data, np.concatenate(places), start), shape=(len(keys), len(lowers)))

    def matrix(self, values: np.ndarray) -> sp.csr_array:
        """The whole symmetric matrix with these values."""
        lower = sp.csr_array((values, (self.rows, self.columns)), shape=(self.size, self.size))
        return lower + sp.tril(lower, -1).T

    def multiply(self, values: np.ndarray, vector: np.ndarray) -> np.ndarray:
        out = np.zeros(self.size)
        add_product(self.start, self.rows, values, vector, 1.0, out)
        return out

    def outer(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The values of the symmetric part of `left @ right.T`. A vector counts as one column."""
        out = np.empty(len(self.rows))
        columns = (np.ascontiguousarray(one.reshape(self.size, -1)) for one in (left, right))
        _products(self.start, self.rows, *columns, out)
        return out

    def folded(self, values: np.ndarray) -> np.ndarray:
        """Values weighted so that their dot product with another matrix's is the trace of the matrices' product."""
        doubled = 2 * values
        doubled[self.diagonal] = values[self.diagonal]
        return doubled

    def scratch(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """This thread's stack, front and sizes. Fresh memory for each factor costs as much as the arithmetic."""
        if not hasattr(self._scratch, "arrays"):
            self._scratch.arrays = np.empty(self.tree.stack_size), np.empty(self._front_size), np.zeros(4, np.int32)
        return self._scratch.arrays

    def factorise(self, values: np.ndarray) -> "Factor | None":
        """The Cholesky factor of the matrix with these values, or None if it is not positive definite."""
        panels = np.zeros(self.entries)
        log_determinant = fronts.factorise(self.tree, values, panels, *self.scratch())
        return Factor(self, panels, log_determinant) if math.isfinite(log_determinant) else None


@dataclass(frozen=True)
class Factor:
    """H = Pᵀ L Lᵀ P, for a permutation P."""

    pattern: Pattern
    panels: np.ndarray
    log_determinant: float

    def forward(self, vector: np.ndarray) -> np.ndarray:
        """L⁻¹ P times a vector, or times each column of a matrix."""
        tree = self.pattern.tree
        if vector.ndim == 2:
            return self._solve_block(np.ascontiguousarray(vector[tree.order], float), forward=True)
        out = np.empty(len(vector))
        fronts.solve_forward(tree, self.panels, vector, out, np.empty(tree.widest))
        return out

    def backward(self, noise: np.ndarray) -> np.ndarray:
        """Pᵀ L⁻ᵀ times a vector or matrix: white noise becomes a draw with precision H."""
        tree, out = self.pattern.tree, np.empty(noise.shape)
        if noise.ndim == 2:
            out[tree.order] = self._solve_block(np.array(noise, float, order="C"), forward=False)
        else:
            fronts.solve_backward(tree, self.panels, noise, out, np.empty(tree.widest))
        return out

    def whiten(self, vector: np.ndarray) -> np.ndarray:
        """Lᵀ P times a vector, which undoes `backward`."""
        tree, out = self.pattern.tree, np.empty(len(vector))
        fronts.multiply_transposed(tree, self.panels, vector, out, np.empty(tree.widest))
        return out

    def solve(self, vector: np.ndarray) -> np.ndarray:
        return self.backward(self.forward(vector))

    def selected_inverse(self) -> np.ndarray:
        """The values of H⁻¹ on the pattern."""
        tree, inverse = self.pattern.tree, self.panels.copy()
        stack, front, sizes = self.pattern.scratch()
        fronts.invert(tree, inverse, stack, front, np.empty(np.diff(tree.panel).max()), sizes)
        return inverse[tree.slots]

    def _solve_block(self, block: np.ndarray, *, forward: bool) -> np.ndarray:
        tree = self.pattern.tree
        if block.size:
            local = np.empty((tree.widest, block.shape[1]))
            fronts.solve_block(tree, self.panels, block, local, np.zeros(4, np.int32), forward)
        return block

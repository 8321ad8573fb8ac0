"""Compiled work on a tree of fronts: factorisation, selected inversion and triangular solves.

Fortran takes every argument by address, so each kernel keeps its sizes in a small array and passes addresses in it.
Inner loops run over slices from zero, and indices are unsigned, since only then does numba vectorise them.
"""

import numpy as np

from geoocc.inference.compiled import dgemm, dlauum, dpotrf, dsymm, dsyrk, dtrmm, dtrsm, dtrtri, kernel
from geoocc.inference.symbolic import Tree

LETTERS = np.frombuffer(b"LRNTU", np.uint8).copy()
NUMBERS = np.array([1.0, -1.0, 0.0])


@kernel
def factorise(
    tree: Tree, values: np.ndarray, factor: np.ndarray, stack: np.ndarray, front: np.ndarray, sizes: np.ndarray
) -> float:
    """Fill the zeroed `factor`. Returns the log-determinant, or NaN if the matrix is not positive definite."""
    letters, one, m_, rest = LETTERS.ctypes.data, NUMBERS.ctypes.data, sizes.ctypes.data, front.ctypes.data
    low, right, plain, turned, minus = letters, letters + 1, letters + 2, letters + 3, one + 8
    k_, r_, info = m_ + 4, m_ + 8, m_ + 12
    for entry in range(len(values)):
        factor[tree.slots[entry]] = values[entry]
    log_determinant = 0.0
    for s in range(len(tree.update)):
        m, k = tree.row_start[s + 1] - tree.row_start[s], tree.first[s + 1] - tree.first[s]
        r = m - k
        sizes[0], sizes[1], sizes[2] = m, k, r
        for j in range(r):
            column = front[j * r + j : j * r + r]
            for i in range(len(column)):
                column[i] = 0.0
        for c in range(tree.child_start[s], tree.child_start[s + 1]):
            child = tree.children[c]
            pivots = tree.first[child + 1] - tree.first[child]
            relative = tree.relative[tree.row_start[child] + pivots : tree.row_start[child + 1]]
            n = len(relative)
            for j in range(n):
                to, source, places = np.int64(relative[j]), stack[tree.update[child] + j * n + j :], relative[j:]
                target = factor[tree.panel[s] + to * m :] if to < k else front[(to - k) * r :]
                shift = np.uint64(0 if to < k else k)
                for i in range(n - j):
                    target[places[i] - shift] += source[i]
        panel = factor.ctypes.data + 8 * tree.panel[s]
        dpotrf(low, k_, panel, m_, info)
        if sizes[3] != 0:
            return np.nan
        for j in range(k):
            log_determinant += 2 * np.log(factor[tree.panel[s] + j * m + j])
        if r > 0:
            dtrsm(right, low, turned, plain, r_, k_, one, panel, m_, panel + 8 * k, m_)
            dsyrk(low, plain, r_, k_, minus, panel + 8 * k, m_, one, rest, r_)
            for j in range(r):
                source, target = front[j * r + j :], stack[tree.update[s] + j * r + j :]
                for i in range(r - j):
                    target[i] = source[i]
    return log_determinant


@kernel
def invert(
    tree: Tree, inverse: np.ndarray, stack: np.ndarray, front: np.ndarray, spare: np.ndarray, sizes: np.ndarray
) -> None:
    """Turn a copy of the factor into the inverse's entries on its pattern, by Takahashi's recursion from the root."""
    letters, one, m_, rest = LETTERS.ctypes.data, NUMBERS.ctypes.data, sizes.ctypes.data, front.ctypes.data
    low, right, plain, turned, minus, zero = letters, letters + 1, letters + 2, letters + 3, one + 8, one + 16
    k_, r_, info, ratio = m_ + 4, m_ + 8, m_ + 12, spare.ctypes.data
    for s in range(len(tree.update) - 1, -1, -1):
        m, k = tree.row_start[s + 1] - tree.row_start[s], tree.first[s + 1] - tree.first[s]
        r = m - k
        sizes[0], sizes[1], sizes[2] = m, k, r
        panel = inverse.ctypes.data + 8 * tree.panel[s]
        dtrtri(low, plain, k_, panel, m_, info)
        if r > 0:
            for j in range(r):
                source, target = stack[tree.update[s] + j * r + j :], front[j * r + j :]
                for i in range(r - j):
                    target[i] = source[i]
            for j in range(k):
                source, target = inverse[tree.panel[s] + j * m + k :], spare[j * r :]
                for i in range(r):
                    target[i] = source[i]
            dtrmm(right, low, plain, plain, r_, k_, one, panel, m_, ratio, r_)
            dsymm(low, low, r_, k_, minus, rest, r_, ratio, r_, zero, panel + 8 * k, m_)
        dlauum(low, k_, panel, m_, info)
        if r > 0:
            dgemm(turned, plain, k_, k_, r_, minus, ratio, r_, panel + 8 * k, m_, one, panel, m_)
        for c in range(tree.child_start[s], tree.child_start[s + 1]):
            child = tree.children[c]
            pivots = tree.first[child + 1] - tree.first[child]
            relative = tree.relative[tree.row_start[child] + pivots : tree.row_start[child + 1]]
            n = len(relative)
            for j in range(n):
                to, target, places = np.int64(relative[j]), stack[tree.update[child] + j * n + j :], relative[j:]
                source = inverse[tree.panel[s] + to * m :] if to < k else front[(to - k) * r :]
                shift = np.uint64(0 if to < k else k)
                for i in range(n - j):
                    target[i] = source[places[i] - shift]


@kernel
def solve_forward(tree: Tree, factor: np.ndarray, vector: np.ndarray, out: np.ndarray, local: np.ndarray) -> None:
    """Set `out` to L⁻¹ P `vector`."""
    for i in range(len(out)):
        out[i] = vector[tree.order[i]]
    for s in range(len(tree.update)):
        begin, m = tree.row_start[s], tree.row_start[s + 1] - tree.row_start[s]
        k, first = tree.first[s + 1] - tree.first[s], tree.first[s]
        for i in range(m):
            local[i] = 0.0
        for j in range(k):
            at, after = np.uint64(tree.panel[s] + j * m), np.uint64(j + 1)
            value = (out[first + j] + local[j]) / factor[at + np.uint64(j)]
            out[first + j] = value
            for i in range(after, np.uint64(m)):
                local[i] -= factor[at + i] * value
        for i in range(np.uint64(k), np.uint64(m)):
            out[tree.rows[np.uint64(begin) + i]] += local[i]


@kernel
def solve_backward(tree: Tree, factor: np.ndarray, vector: np.ndarray, out: np.ndarray, local: np.ndarray) -> None:
    """Set `out` to Pᵀ L⁻ᵀ `vector`."""
    for s in range(len(tree.update) - 1, -1, -1):
        begin, m = tree.row_start[s], tree.row_start[s + 1] - tree.row_start[s]
        k, first = tree.first[s + 1] - tree.first[s], tree.first[s]
        for i in range(np.uint64(k), np.uint64(m)):
            local[i] = out[tree.order[tree.rows[np.uint64(begin) + i]]]
        for j in range(k - 1, -1, -1):
            at, value = np.uint64(tree.panel[s] + j * m), vector[first + j]
            for i in range(np.uint64(j + 1), np.uint64(m)):
                value -= factor[at + i] * local[i]
            local[j] = value / factor[at + np.uint64(j)]
            out[tree.order[first + j]] = local[j]


@kernel
def multiply_transposed(tree: Tree, factor: np.ndarray, vector: np.ndarray, out: np.ndarray, local: np.ndarray) -> None:
    """Set `out` to Lᵀ P `vector`."""
    for s in range(len(tree.update)):
        begin, m = tree.row_start[s], tree.row_start[s + 1] - tree.row_start[s]
        for i in range(np.uint64(m)):
            local[i] = vector[tree.order[tree.rows[np.uint64(begin) + i]]]
        for j in range(tree.first[s + 1] - tree.first[s]):
            at, value = np.uint64(tree.panel[s] + j * m), 0.0
            for i in range(np.uint64(j), np.uint64(m)):
                value += factor[at + i] * local[i]
            out[tree.first[s] + j] = value


@kernel
def solve_block(
    tree: Tree, factor: np.ndarray, block: np.ndarray, local: np.ndarray, sizes: np.ndarray, forward: bool
) -> None:
    """Overwrite the rows of `block`, which are in the factor's order, with L⁻¹ or L⁻ᵀ times them."""
    letters, one, m_, rest = LETTERS.ctypes.data, NUMBERS.ctypes.data, sizes.ctypes.data, local.ctypes.data
    low, right, plain, turned, minus = letters, letters + 1, letters + 2, letters + 3, one + 8
    k_, r_, n_, n, count = m_ + 4, m_ + 8, m_ + 12, block.shape[1], len(tree.update)
    for step in range(count):
        s = step if forward else count - 1 - step
        m, k = tree.row_start[s + 1] - tree.row_start[s], tree.first[s + 1] - tree.first[s]
        sizes[0], sizes[1], sizes[2], sizes[3] = m, k, m - k, n
        rows = tree.rows[tree.row_start[s] + k : tree.row_start[s + 1]]
        panel, own = factor.ctypes.data + 8 * tree.panel[s], block.ctypes.data + 8 * n * tree.first[s]
        for i in range(m - k):
            for j in range(n):
                local[i, j] = block[rows[i], j]
        if forward:
            dtrsm(right, low, turned, plain, n_, k_, one, panel, m_, own, n_)
            dgemm(plain, turned, n_, r_, k_, minus, own, n_, panel + 8 * k, m_, one, rest, n_)
            for i in range(m - k):
                for j in range(n):
                    block[rows[i], j] = local[i, j]
        else:
            dgemm(plain, plain, n_, k_, r_, minus, rest, n_, panel + 8 * k, m_, one, own, n_)
            dtrsm(right, low, plain, plain, n_, k_, one, panel, m_, own, n_)

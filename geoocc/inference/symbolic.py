"""The shape of a supernodal Cholesky factor, worked out once for every matrix with one pattern."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from geoocc.inference.compiled import kernel


class Tree(NamedTuple):
    """Fronts in the order of elimination, children before parents.

    Front `s` eliminates columns `first[s]:first[s + 1]` and has the rows `rows[row_start[s]:row_start[s + 1]]`, its own
    columns first. Its part of the factor is a column-major panel at `panel[s]`. What it leaves for its parent lies at
    `update[s]` on a stack, and `relative` says which of the parent's rows each of its rows is.
    """

    order: np.ndarray
    first: np.ndarray
    row_start: np.ndarray
    rows: np.ndarray
    relative: np.ndarray
    child_start: np.ndarray
    children: np.ndarray
    panel: np.ndarray
    update: np.ndarray
    slots: np.ndarray  # where each entry of the pattern lies in the panels
    stack_size: int
    widest: int


def analyse(lower: sp.csc_array, order: np.ndarray) -> Tree:
    """Group the columns of a symmetric pattern, eliminated in about this order, into dense fronts."""
    size = len(order)
    entries = lower.tocoo()

    def permuted(order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        place = np.argsort(order)
        one, other = place[entries.row], place[entries.col]
        return np.maximum(one, other), np.minimum(one, other)

    by_row = sp.csr_array((np.ones(lower.nnz, bool), permuted(order)), shape=lower.shape)
    parent, ancestor, height = np.full(size, -1), np.full(size, -1), np.ones(size, np.int64)
    _elimination_tree(by_row.indptr.astype(np.int64), by_row.indices.astype(np.int64), parent, ancestor, height)
    members, parents = _amalgamate(parent.tolist(), height.tolist())
    order = order[np.concatenate(members)]
    width = np.array([len(columns) for columns in members])
    first = np.concatenate([[0], np.cumsum(width)])
    tall = width + height[[columns[-1] for columns in members]] - 1
    row_start, panel = (np.concatenate([[0], np.cumsum(sizes)]) for sizes in (tall, tall * width))
    children = np.argsort(parents, kind="stable")
    child_start = np.searchsorted(parents[children], np.arange(len(members) + 1))

    row, column = permuted(order)
    front = np.repeat(np.arange(len(members)), width)[column]
    own = sp.csr_array((np.ones(len(row), bool), (front, row)), shape=(len(members), size))
    rows, update, top, peak = np.empty(row_start[-1], np.int64), np.zeros(len(members), np.int64), 0, 0
    for s in range(len(members)):
        below = children[child_start[s] : child_start[s + 1]]
        pieces = [rows[row_start[c] + width[c] : row_start[c + 1]] for c in below]
        rows[row_start[s] : row_start[s + 1]] = np.unique(
            np.concatenate([own.indices[own.indptr[s] : own.indptr[s + 1]], *pieces])
        )
        update[s] = update[below[0]] if len(below) else top
        top = int(update[s] + (tall[s] - width[s]) ** 2)
        peak = max(peak, top)

    owner = np.repeat(np.arange(len(members)), tall)
    keys = owner * size + rows
    relative = np.searchsorted(keys, parents[owner] * size + rows) - row_start[parents[owner]]
    within = np.searchsorted(keys, front * size + row) - row_start[front]
    slots = panel[front] + (column - first[front]) * tall[front] + within
    order, rows, relative, slots = (index.clip(0).astype(np.uint64) for index in (order, rows, relative, slots))
    return Tree(
        order, first, row_start, rows, relative, child_start, children, panel, update, slots, peak, int(tall.max())
    )


@kernel
def _elimination_tree(
    start: np.ndarray, columns: np.ndarray, parent: np.ndarray, seen: np.ndarray, height: np.ndarray
) -> None:
    """Each column's parent and number of entries in the factor: row i fills the paths from its entries up to i."""
    for i in range(len(parent)):
        seen[i] = i
        for entry in range(start[i], start[i + 1]):
            j = columns[entry]
            while seen[j] != i:
                seen[j] = i
                height[j] += 1
                if parent[j] < 0:
                    parent[j] = i
                j = parent[j]


def _amalgamate(parent: list[int], height: list[int]) -> tuple[list[list[int]], np.ndarray]:
    """Merge columns into their parents while few zeros are stored. Gives fronts in postorder, and their parents."""
    size = len(parent)
    members, zeros = [[j] for j in range(size)], [0] * size
    children: list[list[int]] = [[] for _ in range(size + 1)]
    for j in range(size):
        kept = []
        for child in sorted(children[j], key=height.__getitem__, reverse=True):
            joined, tall = len(members[child]), len(members[j]) + height[j] - 1
            added = joined * (tall - height[child] + 1)
            stored, width = zeros[j] + zeros[child] + added, joined + len(members[j])
            if not added or stored <= 60 + 0.08 * width * (width / 2 + height[j]):
                members[child] += members[j]
                members[j], zeros[j] = members[child], stored
                kept += children[child]
            else:
                kept.append(child)
        children[j] = kept
        children[parent[j]].append(j)
    preorder: list[int] = []
    above, pending = [], [(root, -1) for root in children[-1]]
    while pending:
        j, up = pending.pop()
        pending += [(child, len(preorder)) for child in children[j]]
        preorder.append(j)
        above.append(up)
    parents = np.array(above[::-1])
    return [members[j] for j in reversed(preorder)], np.where(parents < 0, -1, len(parents) - 1 - parents)

"""The order of elimination that keeps a Cholesky factor sparse."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import breadth_first_order, maximum_bipartite_matching

_LEAF = 24


def elimination_order(lower: sp.csc_array, positions: np.ndarray | None) -> np.ndarray:
    """Order unknowns by nested dissection of their positions, or by degree when they have none.

    Parameters
    ----------
    lower
        The lower triangle of the matrix's pattern.
    positions
        Easting, northing and time of each unknown. Those with NaN touch nearly all others, and go last.
    """
    size = lower.shape[0]
    row, column = lower.indices, np.repeat(np.arange(size, dtype=lower.indices.dtype), np.diff(lower.indptr))
    degree = np.bincount(row, minlength=size) + np.bincount(column, minlength=size)
    if positions is None or not (placed := ~np.isnan(positions[:, 0])).any():
        return np.argsort(degree, kind="stable")
    edge = placed[row] & placed[column] & (row != column)
    return np.lexsort((degree, _dissect(row[edge], column[edge], np.nan_to_num(positions), placed), ~placed))


def _dissect(one: np.ndarray, other: np.ndarray, positions: np.ndarray, active: np.ndarray) -> np.ndarray:
    """Keys that sort every part's two halves ahead of their separator. All parts of one depth are cut at once."""
    # Whole numbers, so that rounding error cannot break a lattice's ties one way in metres and another in feet.
    plan = positions[:, :2] - positions[active, :2].min(axis=0)
    (east, north), time = np.round(plan * (1e5 * np.pi) / max(plan[active].max(), 1e-12)).T, positions[:, 2]
    axes = [east, north, east + north, east - north] + [time] * bool(np.ptp(time))
    sweeps = [np.lexsort((north, east, axis)) for axis in axes]
    key = np.zeros(len(positions), np.int64)
    while True:
        part = np.unique(np.where(active, key, -1), return_inverse=True)[1]
        sizes = np.bincount(part)
        active = active & (sizes[part] > _LEAF)
        inside = active[one] & active[other]
        one, other = one[inside], other[inside]
        if not len(one):
            return key
        middle = np.cumsum(sizes) - sizes // 2
        digit, least = np.zeros(len(key), np.int64), np.full(len(sizes), np.inf)
        for sweep in sweeps:
            rank = np.empty(len(key), np.int64)
            rank[sweep[np.argsort(part[sweep], kind="stable")]] = np.arange(len(key))
            right = rank >= middle[part]
            separator = _smallest_separator(one, other, right)
            cost = np.bincount(part, separator)
            digit = np.where((cost < least)[part], np.where(separator, 2, right), digit)
            least = np.minimum(least, cost)
        key = 3 * key + digit * active
        active = active & (digit != 2)


def _smallest_separator(one: np.ndarray, other: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The fewest unknowns that cover every edge between the sides, from a maximum matching (Koenig's theorem)."""
    size = len(right)
    cut = np.flatnonzero(right[one] != right[other])
    one, other = one[cut], other[cut]
    near, far = np.where(right[one], other, one), np.where(right[one], one, other)
    edges = sp.csr_array((np.ones(len(near), bool), (near, far)), shape=(size, size))
    partner = maximum_bipartite_matching(edges, perm_type="column")
    matched, free = np.flatnonzero(partner >= 0), np.flatnonzero((partner < 0) & (np.diff(edges.indptr) > 0))
    tails = np.concatenate([near, partner[matched], np.full(len(free), size)]).astype(np.int32)
    heads = np.concatenate([far, matched, free]).astype(np.int32)
    paths = sp.csr_array((np.ones(len(tails)), (tails, heads)), shape=(size + 1, size + 1))
    reached = np.zeros(size + 1, bool)
    reached[breadth_first_order(paths, size, return_predecessors=False)] = True
    return np.where(right, reached[:size], (partner >= 0) & ~reached[:size])

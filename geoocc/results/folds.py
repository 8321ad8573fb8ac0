"""Which site-seasons are left out together: buffers, the user's groups, and spatial blocks."""

import math

import numpy as np
import pandas as pd
import scipy.sparse as sp

from geoocc.errors import GeooccError, listing, suggestion
from geoocc.inference.leave_out import Groups
from geoocc.model.data import Data
from geoocc.model.design import Design

FOLDS = 5
_MOST_PAIRS = 100_000_000
_SLACK = 1 + 1e-9  # keeps grid neighbours at exactly the buffer's distance inside it, in any units


def buffered(design: Design, distance: float, window: int | None) -> Groups:
    """A group for each site, or with a window for each site-season, that holds everything near it."""
    surveys, cells = design.surveys, design.cells
    surveyed, sites = np.flatnonzero(cells.surveyed), len(surveys.site_ids)
    near = _within(surveys.xy, distance) if distance else sp.eye_array(sites, dtype=bool, format="csr")
    if window is None:
        order = _tour(design)
        piece = np.argsort(order)[cells.site[surveyed]]
        return Groups(
            _flags(piece, surveyed, sites, design), near[order][:, order], np.arange(sites), _target(design, piece)
        )

    # A group leaves out, at each site near it, the piece that is centred on its own season.
    seasons, order = len(surveys.seasons), _tour(design)
    key = np.argsort(order)[cells.site[surveyed]] * seasons + cells.season[surveyed]
    near, offsets = near[order][:, order], np.arange(-min(window, seasons), min(window, seasons) + 1)
    centre = cells.season[surveyed, None] + offsets
    cell, offset = np.nonzero((centre >= 0) & (centre < seasons))
    keys, piece = np.unique(key[cell] + offsets[offset], return_inverse=True)
    own = np.sort(key)
    group, site = near[own // seasons].nonzero()
    wanted = site.astype(np.int64) * seasons + own[group] % seasons
    member = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    exists = keys[member] == wanted
    members = sp.csr_array((np.ones(exists.sum(), bool), (group[exists], member[exists])), shape=(len(own), len(keys)))
    owner = np.where(np.isin(keys, own), np.searchsorted(own, keys), -1)
    pieces = _flags(piece, surveyed[cell], len(keys), design)
    return Groups(pieces, members, owner, _target(design, np.searchsorted(keys, key)))


def labelled(design: Design, name: str) -> Groups:
    """A group for each value of a column, or each polygon of a region layer."""
    surveys, cells, regions = design.surveys, design.cells, design.model.regions
    if not isinstance(name, str) or not (name in regions or surveys.has(name)):
        hint = suggestion(str(name)[:80], [*surveys.names, *regions])
        raise GeooccError(f"`groups` must name a column of {surveys.source} or a region layer. {hint}")
    labels = Data(surveys, None, regions).rows(surveys.site, surveys.season, visits=True).column(name, True)
    code, label = pd.factorize(labels)[0], np.zeros(len(cells.site), int)  # type: ignore[arg-type]
    label[cells.of_visit] = code
    for wrong, fault in (
        (code < 0, "is missing"),
        (label[cells.of_visit] != code, "differs between a season's visits"),
    ):
        if (sites := surveys.site_ids[surveys.site[wrong]]).size:
            raise GeooccError(
                f"'{name}' {fault} at site {listing(sites)}, but `groups` needs one value for each site and season.",
                sites,
            )
    surveyed, count = np.flatnonzero(cells.surveyed), len(surveys.site_ids)
    keys, piece = np.unique(label[surveyed] * count + cells.site[surveyed], return_inverse=True)
    members = sp.csr_array((np.ones(len(keys), bool), (keys // count, np.arange(len(keys)))))
    return Groups(_flags(piece, surveyed, len(keys), design), members, keys // count, _target(design, piece))


def block_folds(xy: np.ndarray, size: float, random: np.random.Generator) -> np.ndarray:
    """Each site's fold. Square blocks are dealt out in random order, each to the fold with the fewest sites."""
    _, block, counts = np.unique(
        (xy - xy.min(axis=0)) * _SLACK // size, axis=0, return_inverse=True, return_counts=True
    )
    fold, filled = np.empty(len(counts), int), np.zeros(FOLDS)
    for one in random.permutation(len(counts)):
        fold[one] = filled.argmin()
        filled[fold[one]] += counts[one]
    return fold[block.ravel()]


def _within(xy: np.ndarray | None, distance: float) -> sp.csr_array:
    from scipy.spatial import KDTree

    tree = KDTree(xy)
    if (count := tree.count_neighbors(tree, distance * _SLACK)) > _MOST_PAIRS:
        raise GeooccError(
            f"This buffer leaves out {count / tree.n:,.0f} sites around each of {tree.n:,}, which is too many to work "
            "through. Use a smaller buffer, or `blocks`."
        )
    pairs = tree.query_pairs(distance * _SLACK, output_type="ndarray").T
    upper = sp.csr_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(tree.n, tree.n))
    return upper + upper.T + sp.eye_array(tree.n, dtype=bool)


def _tour(design: Design) -> np.ndarray:
    """The sites, strip by strip, so that groups that follow each other share their solves."""
    xy, count = design.surveys.xy, len(design.surveys.site_ids)
    if xy is None:
        return np.arange(count)
    strip = np.argsort(np.argsort(xy[:, 1], kind="stable")) // (30 * math.isqrt(count))
    return np.lexsort([xy[:, 0], strip])


def _flags(piece: np.ndarray, cell: np.ndarray, count: int, design: Design) -> sp.csr_array:
    return sp.csr_array((np.ones(len(cell), bool), (piece, cell)), shape=(count, len(design.cells.site)))


def _target(design: Design, piece: np.ndarray) -> np.ndarray:
    target = np.full(len(design.cells.site), -1)
    target[design.cells.surveyed] = piece
    return target

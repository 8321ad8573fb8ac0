"""The Gaussian prior of each latent term, as a block of the engine's unknowns."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse as sp
import shapely
from scipy.sparse.csgraph import breadth_first_order, connected_components, laplacian

from geoocc.gis.mesh import Mesh
from geoocc.gis.regions import Regions
from geoocc.inference import priors
from geoocc.inference.cholesky import Pattern
from geoocc.inference.priors import Hyperparameter, Precision
from geoocc.model.terms import AnyTerm, Regional, Serial, Smooth, Spatial, Statement

TREND_SD = 5.0  # of a smooth's straight-line part, per SD of its knots: nearly flat, but proper
_FIELDS: WeakKeyDictionary[Mesh, priors.Matern] = WeakKeyDictionary()  # so that terms and species analyse a mesh once


class Block(NamedTuple):
    """A term's prior on its unknowns, the matrix that takes those to its effects, and the effects' places."""

    precision: Precision
    basis: sp.sparray
    positions: np.ndarray | None = None


def hyperparameter(statement: Statement) -> Hyperparameter:
    return Hyperparameter.penalised(statement.parameter, statement.value, statement.probability)


def prior_block(term: AnyTerm, mesh: Mesh | None, regions: dict[str, Regions]) -> Block:
    """The term's prior. Effects that must sum to zero are written in a sparse basis of such vectors."""
    stated, identity = [hyperparameter(one) for one in term.priors], sp.eye_array(term.size, format="csr")
    if isinstance(term, Spatial):
        assert mesh is not None
        precision: Precision = _field(mesh).with_priors(*stated[:2])
        seasons = term.size // len(mesh.nodes)
        if term.time:
            outer = (
                priors.Autoregressive(seasons, stated[2]) if stated[2:] else priors.Constant(sp.eye_array(seasons), 0)
            )
            precision = priors.Separable(outer, precision)
        places = np.column_stack([np.tile(mesh.nodes, (seasons, 1)), np.repeat(np.arange(seasons), len(mesh.nodes))])
        return Block(precision, identity, places)
    if isinstance(term, Smooth):
        return _random_walk(term.size, stated[0])
    if isinstance(term, Regional):
        return _besag_york_mollie(regions[term.group], stated[0])
    if isinstance(term, Serial):
        unit = priors.Scaled(sp.eye_array(1), stated[0])
        return Block(priors.Separable(priors.Autoregressive(term.size, stated[1]), unit), identity)
    return Block(priors.Scaled(identity, stated[0]), identity)


def _field(mesh: Mesh) -> priors.Matern:
    if mesh not in _FIELDS:
        unset = Hyperparameter("range"), Hyperparameter("sigma")
        _FIELDS[mesh] = priors.Matern(mesh.mass().diagonal(), mesh.stiffness(), *mesh.noise, mesh.nodes, *unset)
    return _FIELDS[mesh]


def _random_walk(knots: int, sigma: Hyperparameter) -> Block:
    """The straight line is an unknown of its own, so that the huge precision of a tiny sigma never touches it."""
    bends = np.diff(np.eye(knots), 2, axis=0)
    typical = np.exp(np.log((np.linalg.pinv(bends) ** 2).sum(axis=1)).mean())
    line = (np.arange(knots) - (knots - 1) / 2) / np.arange(knots).std()
    wiggles = np.delete(np.diff(np.eye(knots), axis=0).T, knots // 2 - 1, axis=1)
    basis = np.column_stack([wiggles, line])
    structure = np.pad(typical * (bends @ wiggles).T @ (bends @ wiggles), (0, 1))
    slope = line @ basis / knots / TREND_SD
    log_determinant = float(np.linalg.slogdet(structure + np.outer(slope, slope))[1])
    return Block(priors.Scaled(sp.csr_array(structure), sigma, log_determinant, slope), sp.csr_array(basis))


def _besag_york_mollie(regions: Regions, sigma: Hyperparameter) -> Block:
    """Each component is scaled and centred alone. The differences along a spanning tree span its centred vectors."""
    adjacency, count = regions.adjacency(), len(regions)
    centres = np.column_stack([shapely.get_coordinates(shapely.centroid(regions.geometry)), np.zeros(count)])
    _, component = connected_components(adjacency, directed=False)
    sizes, roots = np.bincount(component), np.unique(component, return_index=True)[1]
    parent, besag = np.full(count, -1), sp.csr_array(laplacian(adjacency))
    for root in roots[sizes > 1]:
        members, above = breadth_first_order(adjacency, root, directed=False)
        parent[members[1:]] = above[members[1:]]
    linked, islands = np.flatnonzero(parent >= 0), roots[sizes == 1]
    identity = sp.eye_array(count, format="csc")
    tree = identity[:, linked] - identity[:, parent[linked]]

    # Pinning each root gives a covariance that differs from the centred one only by each component's mean.
    pinned = besag + sp.diags_array(1.0 * (parent < 0))
    pattern = Pattern(pinned, centres)
    factor = pattern.factorise(pattern.values(pinned))
    assert factor is not None
    with_mean = factor.solve(1.0 / sizes[component])
    variance = (
        factor.selected_inverse()[pattern.diagonal]
        - 2 * with_mean
        + (np.bincount(component, with_mean) / sizes)[component]
    )
    typical = np.exp(np.bincount(component, np.log(np.where(sizes[component] > 1, variance, 1))) / sizes)
    structure = sp.block_diag([tree.T @ sp.diags_array(typical[component]) @ besag @ tree, sp.eye_array(len(islands))])
    # By the matrix-tree theorem, each component's determinant is its size squared times that of the pinned matrix.
    log_determinant = factor.log_determinant + float(2 * np.log(sizes).sum() + (sizes - 1) @ np.log(typical))
    basis = sp.hstack([tree, identity[:, islands], identity], format="csr")
    return Block(priors.Mixed(structure, log_determinant, count, sigma), basis, centres)

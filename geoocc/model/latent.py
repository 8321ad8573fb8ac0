"""From a latent term as written to the term and its Gaussian prior."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse as sp
import shapely
from scipy.sparse.csgraph import breadth_first_order, connected_components, laplacian

from geoocc import limits
from geoocc.errors import GeooccError, suggestion
from geoocc.gis.mesh import Mesh
from geoocc.gis.regions import Regions
from geoocc.inference import priors
from geoocc.inference.cholesky import Pattern
from geoocc.inference.priors import Hyperparameter, Precision
from geoocc.model.expressions import States
from geoocc.model.formula import Call
from geoocc.model.rows import Rows, as_labels
from geoocc.model.terms import AnyTerm, Grouped, Regional, Serial, Smooth, Spatial, Statement, numbers
from geoocc.surveys import Surveys

TREND_SD = 5.0  # of a smooth's straight-line part, per SD of its knots: nearly flat, but proper
_MOST_KNOTS = 500
_FIELDS: WeakKeyDictionary[Mesh, priors.Matern] = WeakKeyDictionary()  # so that terms and species analyse a mesh once


class Block(NamedTuple):
    """A term's prior on its unknowns, the matrix that takes those to its effects, and the effects' places."""

    precision: Precision
    basis: sp.sparray
    positions: np.ndarray | None = None


@dataclass(frozen=True)
class Setting:
    """What a term may learn from."""

    surveys: Surveys
    mesh: Mesh | None
    regions: dict[str, Regions]
    rows: Rows
    states: States
    training: np.ndarray


def learn_term(call: Call, setting: Setting) -> AnyTerm:
    """Check the options, fill in the default priors, and freeze knots and labels."""
    surveys, rows, options = setting.surveys, setting.rows, call.options
    typical = 1.0
    if call.by:
        typical = math.sqrt(np.nanmean(numbers(call.by, rows, setting.states, setting.training)[setting.training] ** 2))
        if not typical > 0:
            raise GeooccError(f"In {call.name}, {call.by} is zero everywhere, so it has no slope to vary.")
    sigma = _statement(call, "sigma", (1 / typical, 0.5 if call.kind == "spatial" else 0.25))
    common: dict[str, Any] = {"name": call.name, "by": call.by, "priors": [sigma]}
    if call.kind == "spatial":
        assert setting.mesh is not None and surveys.plane is not None
        time = options.get("time")
        if time not in (None, "ar1", "iid") or ("rho" in options and time != "ar1"):
            raise GeooccError(f"In {call.name}, `time` must be 'ar1' or 'iid', and `rho` goes only with time='ar1'.")
        if time:
            require_seasons(surveys, call.name, ordered=time == "ar1")
        reach = _statement(call, "range", (diameter(surveys.xy) / 4, 0.5), surveys)
        common["priors"] = [reach, sigma] + [_statement(call, "rho", (0.5, 0.5))] * (time == "ar1")
        return Spatial(size=len(setting.mesh.nodes) * (len(surveys.seasons) if time else 1), time=time, **common)
    if call.kind == "smooth":
        knots, values = options.get("knots", 35), numbers(call.subject, rows, setting.states, setting.training)
        if not isinstance(knots, int) or not 4 <= knots <= _MOST_KNOTS:
            raise GeooccError(f"In {call.name}, `knots` must be a whole number from 4 to {_MOST_KNOTS}.")
        if len(np.unique(values[np.isfinite(values)])) < 3:
            raise GeooccError(f"{call.name} needs at least three distinct values. Use it as a plain term instead.")
        low, high = float(np.nanmin(values)), float(np.nanmax(values))
        return Smooth(size=knots, expression=call.subject, low=low, high=high, **common)
    if call.kind == "bym":
        if call.subject not in setting.regions:
            hint = suggestion(call.subject, setting.regions) if setting.regions else "Add it under [regions]."
            raise GeooccError(f"{call.name} needs a polygon layer called '{call.subject}'. {hint}")
        labels = setting.regions[call.subject].ids.tolist()
        common["priors"].append(Statement("mix"))
        return Regional(size=len(labels), group=call.subject, labels=labels, **common)
    seasonal = call.subject.casefold() == (surveys.season_column or "season").casefold()
    if call.kind == "iid":
        labels = list(map(str, as_labels(rows.column(call.subject, True)).remove_unused_categories().categories))  # type: ignore[arg-type]
        if len(labels) < 2:
            raise GeooccError(f"{call.name} needs at least two groups, but '{call.subject}' has one. Remove the term.")
        return Grouped(size=len(labels), group=call.subject, labels=labels, **common)
    common["priors"].append(_statement(call, "rho", (0.5, 0.5)))
    if seasonal:
        require_seasons(surveys, call.name, ordered=True)
        return Serial(size=len(surveys.seasons), group=call.subject, **common)
    steps = numbers(f"`{call.subject}`", rows, setting.states)
    if (steps % 1).any() or not 0 < np.ptp(steps) < limits.SEASONS:
        raise GeooccError(
            f"{call.name} needs the season column, or whole numbers that span 2 to {limits.SEASONS:,} steps. "
            "For a curve along a measurement, use smooth()."
        )
    return Serial(size=int(np.ptp(steps)) + 1, group=call.subject, first=int(steps.min()), **common)


def diameter(xy: np.ndarray | None) -> float:
    """The width of the smallest circle around the points."""
    return 2 * float(shapely.minimum_bounding_radius(shapely.linestrings(np.vstack([xy, xy]))))  # type: ignore[list-item]


def require_seasons(surveys: Surveys, what: str, *, ordered: bool) -> None:
    """Refuse a model of time that the surveys cannot support."""
    if len(np.unique(surveys.season)) < 2:
        remedy = "Remove it" if surveys.season_column else "Name the `season` column of the surveys, or remove it"
        raise GeooccError(f"{what} describes change between seasons, but the surveys have only one season. {remedy}.")
    if ordered and not surveys.ordered:
        raise GeooccError(
            f"{what} needs the order of the seasons, which labels such as '{surveys.seasons[0]}' do not give. "
            "List them all, first to last, in `season_order`."
        )


def _statement(call: Call, parameter: str, default: tuple[float, float], surveys: Surveys | None = None) -> Statement:
    if parameter not in call.options:
        if not default[0] > 0:
            raise GeooccError(f"{call.name} needs sites in more than one place.")
        return Statement(parameter, *default)
    given = call.options[parameter]
    if isinstance(given, tuple | list) and len(given) == 2:
        value, probability = given
        if surveys is not None and surveys.plane is not None:
            value = surveys.plane.distance(value, f"The range in {call.name}")
        top = 1 if parameter == "rho" else 1e100
        if (
            isinstance(value, Real)
            and isinstance(probability, Real)
            and 0 < float(value) < top
            and 0 < float(probability) < 1
        ):
            return Statement(parameter, float(value), float(probability))
    meaning = {"range": "range < value", "sigma": "sigma > value", "rho": "|rho| > value"}[parameter]
    raise GeooccError(
        f"In {call.name}, {parameter}={given!r} is not a prior. Write {parameter}=(value, probability) for "
        f"P({meaning}), with a positive value{' under 1' * (parameter == 'rho')} and a probability between 0 and 1."
    )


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
        _FIELDS[mesh] = priors.Matern(mesh.mass().diagonal(), mesh.stiffness(), mesh.nodes, *unset)
    return _FIELDS[mesh]


def _random_walk(knots: int, sigma: Hyperparameter) -> Block:
    bends = np.diff(np.eye(knots), 2, axis=0)
    typical = np.exp(np.log((np.linalg.pinv(bends) ** 2).sum(axis=1)).mean())
    basis = np.diff(np.eye(knots), axis=0).T
    structure = typical * (bends @ basis).T @ (bends @ basis)
    line = (np.arange(knots) - (knots - 1) / 2) / np.arange(knots).std()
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

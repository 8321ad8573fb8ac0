"""Surveys, layers and formulas brought together as the problem that the engine solves."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import block_diag

from geoocc import limits
from geoocc.errors import GeooccError, GeooccWarning, listing, refuse, stop_if_refused
from geoocc.gis.mesh import Mesh
from geoocc.gis.meshing import Layout
from geoocc.inference.histories import Histories
from geoocc.inference.likelihood import Logistic
from geoocc.inference.priors import Constant
from geoocc.inference.problem import Problem
from geoocc.model.blocks import Block, prior_block
from geoocc.model.data import Cells, Data
from geoocc.model.fixed import INTERCEPT_SD, Beliefs, beliefs, chosen_priors, learn_columns, orthonormalise
from geoocc.model.formula import Formula, parse_formula
from geoocc.model.latent import Setting, learn_term, require_seasons
from geoocc.model.layers import gather_layers
from geoocc.model.meshes import make_mesh
from geoocc.model.model import Model, Part
from geoocc.model.rows import Rows, Sums
from geoocc.model.terms import Spatial
from geoocc.surveys import Surveys

_FEW_LEVELS = 100  # a term with no more effects than this is eliminated last, with the coefficients
_RIDGE = 1e-8  # keeps a maximum-likelihood estimate finite under separation, where its standard error tells
_ONE_VISIT = "Every site has only one visit in a season, so detection and occupancy cannot be told apart."


@dataclass(frozen=True)
class Design:
    """A model with its data.

    Attributes
    ----------
    surveys
        What was left after dropping.
    histories
        The chains, with predictors in terms of the model's effects. The engine's unknowns are `basis`'s columns.
    flat
        Whether the coefficients have no prior, for maximum likelihood.
    on_mesh, layout
        What sets the same model up on another mesh; and what makes finer ones, if this one may be refined.
    """

    model: Model
    surveys: Surveys
    cells: Cells
    histories: Histories
    flat: bool
    on_mesh: "Callable[[Mesh | None], Design]"
    layout: Layout | None = None

    def with_edge(self, edge: float) -> "Design":
        """The same model on the default mesh that has this inner edge."""
        assert self.layout is not None
        return replace(self.on_mesh(self.layout.default_mesh(edge)), layout=self.layout)

    @cached_property
    def blocks(self) -> list[Block]:
        return [prior_block(term, self.model.mesh, self.model.regions) for _, term in self.model.terms]

    @cached_property
    def basis(self) -> sp.csr_array:
        """The matrix that takes the engine's unknowns to the model's effects."""
        return sp.block_diag([sp.eye_array(self.model.coefficients), *(one.basis for one in self.blocks)], format="csr")

    @cached_property
    def beliefs(self) -> Beliefs:
        """The prior on all coefficients."""
        each = [beliefs(part.fixed, part.priors, part.autologistic) for part in self.model.parts.values()]
        contrasts, location, logistic = zip(*each, strict=True)
        return Beliefs(block_diag(*contrasts), np.concatenate(location), np.concatenate(logistic))

    def effects(self, latent: np.ndarray) -> np.ndarray:
        """Draws of the model's effects, from draws of the engine's unknowns."""
        unchanged = self.basis.nnz == self.basis.shape[0]
        return latent if unchanged else self.basis.astype(latent.dtype) @ latent

    def problem(self, keep: np.ndarray | None = None) -> Problem:
        """What the engine solves, for all the visits or for the flagged ones."""
        histories, count = self.histories if keep is None else self.histories.keep_visits(keep), self.model.coefficients
        if self.flat:
            return Problem(histories, [Constant(_RIDGE * sp.eye_array(count), 0)])
        designs = {name: getattr(histories, name) @ self.basis for name in ("from_empty", "from_occupied", "detection")}
        contrasts, location, logistic = self.beliefs
        normal, centre = contrasts[~logistic], location[~logistic]
        heavy = sp.csr_array(contrasts[logistic]) @ sp.eye_array(count, self.basis.shape[1])
        return Problem(
            replace(histories, **designs),
            [Constant(sp.csr_array(normal.T @ normal), 0), *(one.precision for one in self.blocks)],
            positions=self._positions(),
            linear=centre @ normal,
            constant=np.linalg.slogdet(contrasts)[1] + (logistic.sum() * math.log(2 * math.pi) - centre @ centre) / 2,
            logistic=Logistic(sp.csr_array(heavy), location[logistic]),
        )

    def _positions(self) -> np.ndarray | None:
        """Where each unknown is. An effect with no place of its own lies amid the sites that use it."""
        xy, histories = self.surveys.xy, self.histories
        if xy is None or not self.blocks:
            return None
        uses = abs(sp.vstack([histories.from_empty, histories.from_occupied, histories.detection]))
        site = np.concatenate([self.cells.site, self.cells.site, self.surveys.site])
        totals = uses.T @ np.column_stack([xy, np.ones(len(xy))])[site]
        places = np.full((self.model.effects, 3), np.nan)
        for (_, term), block in zip(self.model.terms, self.blocks, strict=True):
            own = slice(term.start, term.start + term.size)
            if term.size > _FEW_LEVELS:
                amid = totals[own] / np.maximum(totals[own, 2:], 1e-300) * [1, 1, 0]
                places[own] = amid if block.positions is None else block.positions
        shares = abs(self.basis).T
        return shares @ places / shares.sum(axis=1)[:, None]


def build_design(
    surveys: Surveys,
    *,
    occupancy: str = "1",
    detection: str = "1",
    colonisation: str | None = None,
    extinction: str | None = None,
    covariates: Mapping[str, Any] | None = None,
    regions: Mapping[str, Any] | None = None,
    mesh: Any = None,
    template: Any = None,
    priors: Mapping[str, Any] | None = None,
    method: str = "auto",
) -> Design:
    """Check a model against its data and set it up. The arguments are those of `geoocc.fit`."""
    formulas = {"occupancy": parse_formula(occupancy, "occupancy"), "detection": parse_formula(detection, "detection")}
    transitions = {"colonisation": colonisation, "extinction": extinction}
    formulas |= {part: parse_formula(text, part) for part, text in transitions.items() if text is not None}
    chained = _check_structure(surveys, formulas, method)
    layers = gather_layers(surveys, covariates or {}, regions or {}, template)
    data = Data(surveys, *layers).complete(formulas, chained=chained)
    surveys = data.surveys
    fields = any(call.kind == "spatial" for formula in formulas.values() for call in formula.latent)
    meshed = make_mesh(surveys, mesh, needed=fields)
    _check_information(surveys, priors or {}, method)
    stop_if_refused()
    if method == "ml" and priors:
        message = f'method = "ml" uses no priors, so those for {listing(priors)} are ignored. Use "auto" to apply them.'
        warnings.warn(message, GeooccWarning, stacklevel=3)
    design = _set_up(data, formulas, priors or {}, meshed.mesh, chained=chained, flat=method == "ml")
    return replace(design, layout=meshed.layout)


def _set_up(
    data: Data,
    formulas: Mapping[str, Formula],
    priors: Mapping[str, Any],
    mesh: Mesh | None,
    *,
    chained: bool,
    flat: bool,
) -> Design:
    data, surveys = replace(data, mesh=mesh), data.surveys
    cells, parts, tables = Cells.of(surveys, chained=chained), {}, {}
    for name, formula in formulas.items():
        if name == "detection":
            where, site = np.arange(len(surveys.site)), surveys.site
            rows, training = data.rows(site, surveys.season, visits=True), where >= 0
        else:
            where = cells.of_part(name, dynamic="colonisation" in formulas)
            site, training = cells.site[where], cells.surveyed[where] | ~cells.surveyed[where].any()
            rows = data.rows(site, cells.season[where])
        parts[name], matrix = _learn_part(name, formula, data, rows, site, training)
        tables[name] = where, rows, matrix, site
    _number(parts, {} if flat else priors)
    if _visited_once(surveys):
        _check_detection_prior(parts["detection"], tables["detection"][2])
    numbers = None if surveys.season_numbers is None else tuple(surveys.season_numbers.tolist())
    model = Model(
        parts=parts,
        seasons=surveys.seasons,
        season_numbers=numbers,
        ordered=surveys.ordered,
        season_column=surveys.season_column,
        plane=surveys.plane,
        axes=surveys.axes,
        mesh=data.mesh,
        regions=dict(data.regions),
        covariates=data.covariates,
    )
    _check_size(model)
    on_mesh = partial(_set_up, data, formulas, priors, chained=chained, flat=flat)
    return Design(model, surveys, cells, _histories(model, surveys, cells, tables), flat, on_mesh)


def _check_size(model: Model) -> None:
    """Refuse at once what would take minutes just to set up."""
    if not model.coefficients:
        raise GeooccError("The model has no coefficient. Keep the intercept in at least one formula.")
    remedy = "Use a longer max_edge, fewer seasons or fewer fields."
    if model.effects > limits.LATENT_UNKNOWNS:
        raise GeooccError(
            f"The model has {model.effects:,} unknowns, and the limit is {limits.LATENT_UNKNOWNS:,}. {remedy}"
        )
    if nodes := len(model.mesh.nodes) if model.mesh else 0:
        # A cut across the mesh is two nodes thick, and a cut between seasons takes one whole season. Factors have
        # had 16 or more entries per squared unknown of the cheaper cut, and three copies are held.
        layers = max((term.size // nodes for _, term in model.terms if isinstance(term, Spatial)), default=0)
        across = 2 * math.sqrt(nodes) * layers
        if (least := 3 * 8 * 10 * across * min(across, nodes)) > limits.FACTOR_BYTES:
            raise GeooccError(
                f"A field on {nodes:,} nodes in {layers} seasons needs over {least / 2**30:.0f} GB to factorise, and "
                f"the limit is {limits.FACTOR_BYTES / 2**30:.0f} GB. {remedy}"
            )


def _check_structure(surveys: Surveys, formulas: Mapping[str, Formula], method: str) -> bool:
    """Refuse a model that cannot be fitted as written. Returns whether the state is carried between seasons."""
    dynamic, lagged = "colonisation" in formulas, [part for part, one in formulas.items() if one.autologistic]
    calls = [call for formula in formulas.values() for call in formula.latent]
    if lagged and (dynamic or "extinction" in formulas):
        raise GeooccError(
            "autologistic() cannot go with `colonisation` and `extinction`: both say how last season's state matters. "
            "Keep one or the other."
        )
    if dynamic != ("extinction" in formulas):
        raise GeooccError('A dynamic model needs both `colonisation` and `extinction`. Write "1" for a constant rate.')
    if lagged not in ([], ["occupancy"]):
        raise GeooccError("autologistic() belongs in the occupancy formula, and in no other.")
    if dynamic or lagged:
        require_seasons(surveys, "A dynamic model" if dynamic else "autologistic()", ordered=True)
    for call in calls:
        if call.kind == "spatial" and surveys.xy is None:
            raise GeooccError(
                f"{call.name} needs the sites' coordinates. Give `x`, `y` and `crs`, or use a point layer."
            )
        if call.kind == "ar1" and not surveys.season_column and not surveys.has(call.subject):
            require_seasons(surveys, call.name, ordered=True)
        if dynamic and call in formulas["occupancy"].latent and (call.kind == "ar1" or "time" in call.options):
            raise GeooccError(
                f"In a dynamic model, occupancy is only the first season's, so {call.name} has one season there. "
                "Move it to `colonisation` or `extinction`."
            )
    if method == "ml" and calls:
        raise GeooccError(
            f'method = "ml" fits fixed effects only, but {calls[0].name} is a latent term. Use method = "auto".'
        )
    return bool(dynamic or lagged)


def _visited_once(surveys: Surveys) -> bool:
    return bool(np.bincount(surveys.site * len(surveys.seasons) + surveys.season, surveys.trials).max() < 2)


def _check_information(surveys: Surveys, priors: Mapping[str, Any], method: str) -> None:
    if not surveys.detections.any():
        refuse("The visits that are left hold no detections, so there is nothing to model.")
    elif _visited_once(surveys) and method == "ml":
        refuse(
            f'{_ONE_VISIT} A prior on detection cannot help under method = "ml", which uses none. Check that `site` '
            'and `season` group the repeat visits, or use method = "auto" with an informative prior from another study.'
        )
    elif _visited_once(surveys) and not any(str(key).strip().startswith("detection") for key in priors):
        refuse(
            f"{_ONE_VISIT} Check that `site` and `season` group the repeat visits, or give detection an informative "
            "prior from another study."
        )


def _check_detection_prior(part: Part, matrix: np.ndarray) -> None:
    """With no repeat visits, the prior must say more than the default does about detection on at least one visit."""
    contrasts, _, logistic = beliefs(part.fixed, part.priors, None)
    root = part.fixed.orthonormal(matrix) @ np.linalg.inv(contrasts) * np.where(logistic, math.pi / math.sqrt(3), 1)
    narrowest = float(np.linalg.norm(root, axis=1).min())
    if narrowest > INTERCEPT_SD or math.isclose(narrowest, INTERCEPT_SD):
        raise GeooccError(
            f"{_ONE_VISIT} The priors leave the level of detection open: its logit has an SD of {narrowest:.3g} or "
            f"more on every visit. Give detection.Intercept a prior from another study, with an SD well under "
            f"{INTERCEPT_SD:g}, and centre the detection covariates so that it describes a real visit."
        )


def _learn_part(
    name: str, formula: Formula, data: Data, rows: Rows, site: np.ndarray, training: np.ndarray
) -> tuple[Part, np.ndarray]:
    states: dict[str, Any] = {}
    fixed = learn_columns(formula, rows, states, training)
    matrix = fixed.matrix(rows, states)
    for column, values in zip(fixed.columns, matrix.T, strict=True):
        _require_finite(values, column.name, data.surveys.site_ids, site)
    orthonormalise(fixed, matrix, fixed.matrix(rows, states, tame=True), name)
    setting = Setting(data.surveys, data.mesh, dict(data.regions), rows, states, training)
    terms = [learn_term(call, setting) for call in formula.latent]
    described = {one: data.describe(one, rows, site, text=True) for one in formula.groups}
    described |= {one: data.describe(one, rows, site, text=False) for one in formula.variables}
    return Part(name, formula.text, fixed, terms, states, described, formula.autologistic), matrix


def _require_finite(values: np.ndarray, what: str, ids: np.ndarray, site: np.ndarray) -> None:
    if (sites := ids[site[~np.isfinite(values)]]).size:
        raise GeooccError(
            f"{what} is not a finite number at site {listing(sites)}. Look for the log of zero or a division by zero.",
            sites,
        )


def _number(parts: Mapping[str, Part], priors: Mapping[str, Any]) -> None:
    """Give the coefficients their priors, and everything its rows of the draws."""
    chosen, row, hyperparameter = (
        chosen_priors(priors, {name: one.coefficient_names for name, one in parts.items()}),
        0,
        0,
    )
    for name, part in parts.items():
        part.priors, part.start, row = chosen[name], row, row + len(part.coefficient_names)
    for term in (term for part in parts.values() for term in part.terms):
        term.start, term.first_hyperparameter = row, hyperparameter
        row, hyperparameter = row + term.size, hyperparameter + len(term.priors)


def _histories(model: Model, surveys: Surveys, cells: Cells, tables: Mapping[str, tuple]) -> Histories:
    designs, count = {}, len(cells.site)
    for name, (where, rows, matrix, site) in tables.items():
        part = model.parts[name]
        pieces = part.term_sums(rows, model.mesh)
        for term, piece in zip(part.terms, pieces, strict=True):
            _require_finite(piece.weight.sum(axis=1), term.name, surveys.site_ids, site)
        designs[name] = Sums.join([part.fixed_sums(matrix), *pieces]).matrix(model.effects)
        if model.kind == "dynamic" and name != "detection":
            designs[name] = sp.eye_array(count, format="csr")[where].T.tocsr() @ designs[name]
    from_empty, from_occupied = designs["occupancy"], sp.csr_array((count, model.effects))
    if model.kind == "dynamic":
        from_empty, from_occupied = from_empty + designs["colonisation"], -designs["extinction"]
    elif model.kind == "autologistic":
        lag = np.full((count, 1), len(model.parts["occupancy"].fixed.columns))
        from_occupied = from_empty + Sums(lag, np.ones((count, 1))).matrix(model.effects)
    step = np.zeros(count, int) if model.kind == "static" else cells.season
    return Histories(
        step, from_empty, from_occupied, designs["detection"], cells.of_visit, surveys.detections, surveys.trials
    )

"""From a latent term as written to the term, with its knots, labels and stated or default priors."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from geoocc import limits
from geoocc.errors import GeooccError, suggestion
from geoocc.gis.ground import range_scale
from geoocc.gis.mesh import Mesh
from geoocc.gis.regions import Regions
from geoocc.model.expressions import States, evaluate
from geoocc.model.formula import Call
from geoocc.model.outliers import Bulk, has_heavy_tail
from geoocc.model.rows import Rows, as_labels
from geoocc.model.terms import AnyTerm, Grouped, Regional, Serial, Smooth, Spatial, Statement, numbers
from geoocc.surveys import Surveys

_MOST_KNOTS = 500
_HALFWAY = 1 / 3  # in spreads; the three quarters of rows within one spread then get three quarters of the knots
_STRAY_SHARE = 0.01  # outliers this few, at either end, cannot shape a curve, so a smooth spends no knots on them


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
    typical = _typical_size(call.by, call.name, setting) if call.by else 1.0
    sigma = _statement(call, "sigma", (1 / typical, 0.5 if call.kind == "spatial" else 0.25))
    common: dict[str, Any] = {"name": call.name, "by": call.by, "priors": [sigma]}
    if call.kind == "spatial":
        assert setting.mesh is not None and surveys.plane is not None and surveys.xy is not None
        time = options.get("time")
        if time not in (None, "ar1", "iid") or ("rho" in options and time != "ar1"):
            raise GeooccError(f"In {call.name}, `time` must be 'ar1' or 'iid', and `rho` goes only with time='ar1'.")
        if time:
            require_seasons(surveys, call.name, ordered=time == "ar1")
        reach = _statement(call, "range", (0.0 if "range" in options else range_scale(surveys.xy), 0.5), surveys)
        common["priors"] = [reach, sigma] + [_statement(call, "rho", (0.5, 0.5))] * (time == "ar1")
        return Spatial(size=len(setting.mesh.nodes) * (len(surveys.seasons) if time else 1), time=time, **common)
    if call.kind == "smooth":
        knots, values = options.get("knots", 35), numbers(call.subject, rows, setting.states, setting.training)
        if not isinstance(knots, int) or not 4 <= knots <= _MOST_KNOTS:
            raise GeooccError(f"In {call.name}, `knots` must be a whole number from 4 to {_MOST_KNOTS}.")
        if len(np.unique(values[np.isfinite(values)])) < 3:
            raise GeooccError(f"{call.name} needs at least three distinct values. Use it as a plain term instead.")
        expression, low, high = _smooth_axis(call.subject, values[np.isfinite(values)])
        return Smooth(size=knots, expression=expression, low=low, high=high, **common)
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


def _typical_size(by: str, name: str, setting: Setting) -> float:
    """The root mean square of a varying slope's covariate, but for its outliers."""
    values = numbers(by, setting.rows, setting.states, setting.training)[setting.training]
    if not np.nansum(np.abs(values)) > 0:
        raise GeooccError(f"In {name}, {by} is zero everywhere, so it has no slope to vary.")
    tame = evaluate(by, setting.rows, setting.states, tame=True)[setting.training]
    return math.sqrt(np.mean(tame[np.isfinite(values)] ** 2))


def _smooth_axis(subject: str, values: np.ndarray) -> tuple[str, float, float]:
    """The expression along which a smooth's knots are evenly spaced, and its values at the first and last knots.

    Knots that spanned a heavy tail evenly would leave nearly all rows between two of them. So strays are left beyond
    the ends, and a tail that remains is drawn in, which spaces the knots roughly as the rows are. A logarithm would not
    do: the smooth sums to zero over its knots, so with most of them in the tail, the tail would set the intercept.
    """
    if not has_heavy_tail(values):
        return subject, float(values.min()), float(values.max())
    bulk, ordered = Bulk.of(values), np.sort(values)
    strays = math.ceil(_STRAY_SHARE * len(values))
    spanned = np.concatenate([ordered[strays:-strays], values[~bulk.outlying(values)]])
    low, high = float(spanned.min()), float(spanned.max())
    if not has_heavy_tail(spanned):
        return subject, low, high
    offset = f"({subject}) - {bulk.median!r}"
    halfway = _HALFWAY * bulk.spread
    low, high = ((end - bulk.median) / (halfway + abs(end - bulk.median)) for end in (low, high))
    return f"({offset}) / ({halfway!r} + abs({offset}))", low, high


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

"""From a plan to simulated surveys, the model to fit to them, and the truth."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoDataFrame
from scipy.special import expit, logit

import geoocc
from benchmarks.gauntlet.areas import CRS
from benchmarks.gauntlet.layouts import Layout, lay_out, slope_column
from benchmarks.gauntlet.observations import LIKELIHOODS
from benchmarks.gauntlet.plans import LAG, Plan, Planned, plan_study
from benchmarks.gauntlet.states import STATE_MODELS, run_chain
from benchmarks.gauntlet.terms import LAYERS, TERMS
from benchmarks.gauntlet.truths import TRUTHS, Truth, Value

_TYPICAL_LOGITS = {"occupancy": 0.0, "colonisation": -1.0, "extinction": -1.0}


class Parameter(NamedTuple):
    """The first three fields name a row of `fit.summary()`. Ranks are pooled by `kind`."""

    part: str
    term: str
    parameter: str
    kind: str
    true: float


@dataclass(frozen=True)
class Study:
    """Fit one with `geoocc.fit(study.surveys, **study.keywords)`.

    Attributes
    ----------
    parameters
        Those that have a true value which an interval can hold. An absent term's hyperparameters have none.
    places
        The sites and then the new places, ready for `fit.predict`.
    psi
        True occupancy, by place and season.
    tries
        The number of chances to detect the species, over all visits.
    """

    seed: int
    plan: Plan
    surveys: geoocc.Surveys
    keywords: dict[str, Any]
    parameters: list[Parameter]
    places: GeoDataFrame
    psi: np.ndarray
    tries: int

    @property
    def formulas(self) -> dict[str, str]:
        return {part: self.keywords[part] for part in STATE_MODELS[self.plan.state].parts}


@dataclass
class _Part:
    """One part's formula, priors, true parameters and true logit, built up an effect at a time."""

    name: str
    rows: pd.DataFrame
    logit: np.ndarray
    written: list[str] = field(default_factory=list)
    priors: dict[str, str] = field(default_factory=dict)
    parameters: list[Parameter] = field(default_factory=list)
    alpha: float = 0.0

    def add_intercept(self, value: Value) -> None:
        self.logit += value.true
        self._coefficient("Intercept", "intercept", value)

    def add_slope(self, name: str, value: Value) -> None:
        if name == LAG:
            self.alpha = value.true
            self.written.append(f"autologistic(name='{name}')")
        else:
            self.logit += value.true * self.rows[name].to_numpy()
            self.written.append(name)
        self._coefficient(name, "auto-logistic coefficient" if name == LAG else "slope", value)

    def add_term(self, planned: Planned, truth: Truth) -> None:
        term, name = TERMS[planned.name], planned.name.replace(" ", "_")
        sigma = truth.sigma(planned.size)
        effect = term.draw(truth, self.name, sigma.true)
        arguments = list(effect.arguments)
        if term.by:
            arguments.append(f"by={slope_column(self.name)}")
            self.logit += effect.values * self.rows[slope_column(self.name)].to_numpy()
        else:
            self.logit += effect.values
        for parameter, value in {"sigma": sigma, **effect.hyperparameters}.items():
            if value.prior:
                arguments.append(f"{parameter}={value.prior}")
            if sigma.true > 0:
                kind = f"{term.function} {parameter}"
                self.parameters.append(Parameter(self.name, name, parameter, kind, value.true))
        arguments.append(f"name='{name}'")
        self.written.append(f"{term.function}({', '.join(arguments)})")

    def _coefficient(self, name: str, kind: str, value: Value) -> None:
        self.parameters.append(Parameter(self.name, name, "coefficient", kind, value.true))
        if value.prior:
            self.priors[f"{self.name}.{name}"] = value.prior


def build_study(seed: int, scale: float = 1.0) -> Study:
    """Study number `seed`, with `scale` times the usual sites and mesh nodes."""
    plan = plan_study(seed, scale)
    random = np.random.default_rng([seed, 1])
    layout = lay_out(random, plan.effort)
    truth, likelihood = TRUTHS[plan.truth](random, layout), LIKELIHOODS[plan.likelihood]

    # geoocc refuses surveys with no detections. Drawing the parameters again along with the data selects on the data
    # alone, which leaves every posterior, and so the ranks, as they were.
    while True:
        parts = {name: _draw_part(name, plan, truth) for name in STATE_MODELS[plan.state].parts}
        psi, present = _draw_states(random, plan, parts)
        observed = likelihood.observe(random, present.ravel()[layout.visits["state"]], expit(parts["detection"].logit))
        if observed["seen"].any():
            break

    table = layout.visits.drop(columns=["state", "surveyed"]).assign(**observed)
    season = "year" if plan.effort.seasons > 1 else None
    surveys = geoocc.read_surveys(
        table, site="site", season=season, detections="seen", x="east", y="north", crs=CRS, **likelihood.reading
    )
    return Study(
        seed=seed,
        plan=plan,
        surveys=surveys,
        keywords=_keywords(plan, layout, parts) | {"seed": seed},
        parameters=[parameter for part in parts.values() for parameter in part.parameters],
        places=GeoDataFrame(layout.places, geometry=shapely.points(layout.xy), crs=CRS),
        psi=psi.T,
        tries=int(table["trials"].sum()) if "trials" in table else len(table),
    )


def _draw_part(name: str, plan: Plan, truth: Truth) -> _Part:
    rows = truth.layout.rows(name)
    part = _Part(name, rows, np.zeros(len(rows)))
    part.add_intercept(truth.intercept(float(logit(plan.detection)) if name == "detection" else _TYPICAL_LOGITS[name]))
    for slope in plan.slopes:
        if slope.part == name:
            part.add_slope(slope.name, truth.slope(slope.size))
    for term in plan.terms:
        if term.part == name:
            part.add_term(term, truth)
    return part


def _draw_states(random: np.random.Generator, plan: Plan, parts: dict[str, _Part]) -> tuple[np.ndarray, np.ndarray]:
    logits = {name: part.logit.reshape(plan.effort.seasons, -1) for name, part in parts.items() if name != "detection"}
    return run_chain(random, STATE_MODELS[plan.state].transitions(logits, parts["occupancy"].alpha))


def _keywords(plan: Plan, layout: Layout, parts: dict[str, _Part]) -> dict[str, Any]:
    keywords: dict[str, Any] = {name: " + ".join(part.written) for name, part in parts.items()}
    priors = {name: prior for part in parts.values() for name, prior in part.priors.items()}
    if priors:
        keywords["priors"] = priors
    for term in plan.terms:
        function = TERMS[term.name].function
        if function in LAYERS:
            keywords |= LAYERS[function](layout)
    return keywords

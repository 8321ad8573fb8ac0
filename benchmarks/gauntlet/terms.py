"""The latent terms: how each is written, where it is allowed, and how its true effects are drawn."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import shapely

from benchmarks.gauntlet import gaussians
from benchmarks.gauntlet.layouts import FIRST_YEAR, Layout, smooth_column
from benchmarks.gauntlet.truths import Truth, Value


class Effect(NamedTuple):
    """A term's own arguments, its value at each of its part's rows, and its hyperparameters other than sigma."""

    arguments: list[str]
    values: np.ndarray
    hyperparameters: dict[str, Value]


@dataclass(frozen=True)
class Term:
    """One way of writing a latent term.

    Attributes
    ----------
    function
        Its name in a formula.
    draw
        Simulates it, from the truth, the part's name and sigma.
    weight
        How often it is chosen, relative to the others.
    by
        Whether it is a varying slope.
    seasons
        The fewest seasons that it needs. With more than one, its part must change between seasons.
    only
        The one part that it belongs in, if it does not suit all.
    seasonal_mesh
        Whether it has a field for every season, which calls for a small mesh.
    """

    function: str
    draw: Callable[[Truth, str, float], Effect]
    weight: float = 1.0
    by: bool = False
    seasons: int = 1
    only: str | None = None
    seasonal_mesh: bool = False


def _season(rows: pd.DataFrame) -> np.ndarray:
    return rows["year"].to_numpy() - FIRST_YEAR


def _field(truth: Truth, part: str, sigma: float) -> Effect:
    reach = truth.range()
    (field,) = truth.fields(reach.true, 1)
    return Effect([], sigma * field[truth.layout.rows(part)["site"]], {"range": reach})


def _seasonal_field(time: str, truth: Truth, part: str, sigma: float) -> Effect:
    rows = truth.layout.rows(part)
    hyperparameters = {"range": truth.range()}
    fields = truth.fields(hyperparameters["range"].true, truth.layout.effort.seasons)
    if time == "ar1":
        hyperparameters["rho"] = truth.rho()
        fields = gaussians.autoregress(fields, hyperparameters["rho"].true)
    return Effect([f"time='{time}'"], sigma * fields[_season(rows), rows["site"]], hyperparameters)


def _smooth(truth: Truth, part: str, sigma: float) -> Effect:
    """An absent smooth is a straight line."""
    rows, column = truth.layout.rows(part), smooth_column(part)
    met = rows.loc[rows["surveyed"], column]
    knots = np.linspace(met.min(), met.max(), truth.random.choice([10, 35]))
    line = truth.line() * (knots - knots.mean()) / knots.std()
    curve = line + sigma * gaussians.random_walk(truth.random, len(knots))
    return Effect([column, f"knots={len(knots)}"], np.interp(rows[column], knots, curve), {})


def _groups(column: str, truth: Truth, part: str, sigma: float) -> Effect:
    group, labels = pd.factorize(truth.layout.rows(part)[column])
    return Effect([column], truth.random.normal(0, sigma, len(labels))[group], {})


def _series(truth: Truth, part: str, sigma: float) -> Effect:
    rho = truth.rho()
    series = gaussians.autoregress(truth.random.normal(size=truth.layout.effort.seasons), rho.true)
    return Effect(["year"], sigma * series[_season(truth.layout.rows(part))], {"rho": rho})


def _regions(truth: Truth, part: str, sigma: float) -> Effect:
    layout, mix = truth.layout, truth.mix()
    polygons = layout.districts.geometry.to_numpy()
    structured = gaussians.besag(truth.random, polygons)
    effects = mix.true**0.5 * structured + (1 - mix.true) ** 0.5 * truth.random.normal(size=len(polygons))
    district = shapely.contains_xy(polygons[:, None], *layout.xy.T).argmax(axis=0)
    return Effect(["district"], sigma * effects[district[layout.rows(part)["site"]]], {"mix": mix})


# A new term is one entry, with a function that draws it.
TERMS = {
    "spatial": Term("spatial", _field, weight=2),
    "spatial by": Term("spatial", _field, by=True),
    "spatial ar1": Term("spatial", partial(_seasonal_field, "ar1"), seasons=2, seasonal_mesh=True),
    "spatial iid": Term("spatial", partial(_seasonal_field, "iid"), seasons=2, seasonal_mesh=True),
    "smooth": Term("smooth", _smooth, weight=2),
    "iid": Term("iid", partial(_groups, "block")),
    "iid by": Term("iid", partial(_groups, "block"), by=True),
    "iid sites": Term("iid", partial(_groups, "site"), seasons=2),
    "iid years": Term("iid", partial(_groups, "year"), seasons=3),
    "iid observers": Term("iid", partial(_groups, "observer"), only="detection"),
    "ar1": Term("ar1", _series, weight=1.5, seasons=3),
    "ar1 by": Term("ar1", _series, by=True, seasons=3),
    "bym": Term("bym", _regions),
    "bym by": Term("bym", _regions, by=True),
}

# The keywords of `geoocc.fit` that a function in a formula needs.
LAYERS: dict[str, Callable[[Layout], dict[str, Any]]] = {
    "spatial": lambda layout: {"mesh": layout.meshed[0]},
    "bym": lambda layout: {"regions": {"district": layout.districts}},
}

"""Figures of the parameters: effects with their intervals, and priors against posteriors."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

from geoocc.gis.styles import ALERT
from geoocc.model.blocks import hyperparameter
from geoocc.model.fixed import beliefs
from geoocc.model.model import Part
from geoocc.model.terms import Grouped, Serial, Statement
from geoocc.report.drawing import BLUE, GREY, HALF, PALE, QUARTER, Exhibit, Panel, chart, label, plain, shorten
from geoocc.report.subject import Subject
from geoocc.results.fit import Fit
from geoocc.results.scores import statistics

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ROWS, _MOST_PRIORS = 30, 12
_SUPPORT = {"range": (0, np.inf), "sigma": (0, np.inf), "rho": (-1, 1), "mix": (0, 1)}
_MEANINGS = {
    "range": "A range is the distance at which a field's correlation has fallen to about 0.14.",
    "sigma": "Sigma is the typical size of a term, in log-odds.",
    "rho": "Rho is the correlation from one step in time to the next.",
    "mix": "Mix is the share of regional variation that neighbours have in common.",
}


class Prior(NamedTuple):
    """One parameter's marginal prior: its distribution function, and its 10% and 90% points, or nearly."""

    below: Callable[[np.ndarray], np.ndarray]
    low: float
    high: float


def effects(subject: Subject) -> Exhibit:
    table = subject.summary[subject.summary["parameter"] == "coefficient"]
    slopes = table[table["term"] != "Intercept"]
    panels = [
        intervals(str(part).capitalize(), rows.iloc[start : start + _ROWS], "Effect on the log-odds")
        for part, rows in (slopes if len(slopes) else table).groupby("part", sort=False)
        for start in range(0, len(rows), _ROWS)
    ]
    caption = (
        f"Each line is a {subject.interval}. An effect right of zero raises the probability and one left of zero "
        "lowers it; a hollow dot means that the data leave the direction open. Under scale() the effect is that of "
        "one standard deviation, and otherwise of one unit, so only scaled effects can be compared in size. "
        "A class is compared with the one that is not listed."
    )
    return Exhibit("Effects", caption, panels)


def groups(subject: Subject) -> Exhibit | None:
    fit, panels = subject.fit, []
    for part, term in fit.model.terms:
        if isinstance(term, Grouped | Serial):
            table = pd.DataFrame(statistics(fit.draws[term.start : term.start + term.size]))
            if isinstance(term, Grouped):
                table = table.assign(term=term.labels).sort_values("median", ascending=False)
            else:
                table["term"] = fit.model.seasons if term.first is None else (term.first + table.index).astype(str)
            title = f"{part.name.capitalize()}: {term.name}"
            if len(table) > _ROWS:
                title += f" ({_ROWS} of {len(table):,}, evenly spaced)"
                table = table.iloc[np.linspace(0, len(table) - 1, _ROWS).round().astype(int)]
            panels.append(intervals(title, table, "Departure in log-odds"))
    caption = f"How far each group or season departs from the average, with its {subject.interval}."
    return Exhibit("Differences between groups", caption, panels) if panels else None


def intervals(title: str, table: pd.DataFrame, measure: str, *, probability: bool = False) -> Panel:
    """A row for each `term`, with its `median` and the line from `lower` to `upper`."""
    names, rows = [shorten(str(name), 28) for name in table["term"]], np.arange(len(table))
    lower, median, upper = np.nan_to_num(table[["lower", "median", "upper"]].to_numpy(float).T, posinf=0, neginf=0)

    def draw(axes: Axes) -> None:
        if probability:
            axes.set_xlim(0, 1)
        else:
            axes.axvline(0, color=GREY, linewidth=0.7, linestyle=(0, (3, 2)))
        axes.hlines(rows, lower, upper, color=BLUE, linewidth=1.6)
        faces = np.where((lower > 0) | (upper < 0), BLUE, "white")
        axes.scatter(median, rows, s=26, facecolors=faces, edgecolors=BLUE, linewidths=1.1, zorder=3)
        axes.set_yticks(rows, names, **plain())
        axes.set_ylim(len(rows) - 0.4, -0.6)
        axes.tick_params(axis="y", length=0, pad=4)
        axes.spines["left"].set_visible(False)
        label(axes, measure)

    return chart(title, HALF, 0.75 + 0.22 * len(rows), draw, left=max(1.0, 0.25 + 0.075 * max(map(len, names))))


def priors(subject: Subject) -> Exhibit | None:
    if not subject.bayesian:
        return None
    fit, count = subject.fit, subject.fit.model.coefficients
    stated = [one for part in fit.model.parts.values() for one in coefficient_priors(part)]
    stated += [hyperparameter_prior(one) for _, term in fit.model.terms for one in term.priors]
    draws = fit.trace.reshape(-1, len(stated)).T
    narrowing = [draws[index].std() / (stated[index].high - stated[index].low) for index in range(count)]
    room = max(_MOST_PRIORS - (len(stated) - count), 4)
    shown = [*range(count, len(stated)), *sorted(np.argsort(narrowing)[::-1][:room])]
    kinds = dict.fromkeys(parameter for *_, parameter in fit.model.parameters[count:])
    sentences = [
        "The orange line is what the model assumed before it saw the data (the prior), and the blue area is what it "
        "concludes (the posterior). Where the blue is much narrower, the data decided. Where the two look alike, the "
        "estimate mostly repeats the assumption.",
        *(_MEANINGS[kind] for kind in kinds),
        f"Of the {count} coefficients, these are the {room} that the data narrowed least." * (count > room),
    ]
    panels = [_comparison(fit, index, stated[index], draws[index]) for index in shown]
    return Exhibit("What the data added to the priors", " ".join(sentences).strip(), panels)


def coefficient_priors(part: Part) -> list[Prior]:
    """Each coefficient as written is a weighted sum of independent normal and logistic variables."""
    if not part.coefficient_names:
        return []
    contrasts, location, logistic = beliefs(part.fixed, part.priors, part.autologistic)
    heavy = np.random.default_rng(0).logistic(size=(logistic.sum(), 2000 if logistic.any() else 1))

    def marginal(name: str, weights: np.ndarray) -> Prior:
        if (own := part.priors.get(name)) and own.family == "logistic":
            reach = np.log(9) * own.scale
            return Prior(lambda at: expit((at - own.location) / own.scale), own.location - reach, own.location + reach)
        centres, spread = weights @ location + weights[logistic] @ heavy, np.linalg.norm(weights[~logistic])
        reach = 1.2816 * np.hypot(spread, centres.std())
        return Prior(
            lambda at: ndtr((at[:, None] - centres) / spread).mean(axis=1),
            centres.mean() - reach,
            centres.mean() + reach,
        )

    return list(map(marginal, part.coefficient_names, part.transform @ np.linalg.inv(contrasts)))


def hyperparameter_prior(statement: Statement) -> Prior:
    scores, transform = np.linspace(-4, 4, 1601), hyperparameter(statement).transform
    values = np.array([transform(score)[0] for score in scores])
    return Prior(lambda at: np.interp(at, values, ndtr(scores)), transform(-1.2816)[0], transform(1.2816)[0])


def _comparison(fit: Fit, index: int, prior: Prior, draws: np.ndarray) -> Panel:
    (part, term, parameter), plane = fit.model.parameters[index], fit.model.plane
    low, high = np.quantile(draws, [0.002, 0.99 if parameter == "range" else 0.998])
    width = high - low or 1.0
    start = np.clip(prior.low, low - 2 * width, low - 0.1 * width)
    stop = np.clip(prior.high, high + 0.1 * width, high + 2 * width)
    if parameter != "coefficient":
        start = min(start, low - width)
    start, stop = np.clip([start, stop], *_SUPPORT.get(parameter, (-np.inf, np.inf)))
    unit, measure = 1.0, parameter.capitalize()
    if parameter == "range" and plane and plane.metres:
        name, metres = ("km", 1000) if high * plane.metres > 3000 else ("m", 1)
        unit, measure = plane.metres / metres, f"Range ({name})"

    def draw(axes: Axes) -> None:
        edges = np.linspace(start, stop, int(np.clip(18 * (stop - start) / width, 20, 100)))
        shares = np.histogram(draws, edges)[0] / len(draws)
        axes.stairs(shares, edges * unit, fill=True, facecolor=PALE, edgecolor=BLUE, linewidth=0.6)
        fine = np.linspace(start, stop, 121)
        height = np.diff(prior.below(fine)) * (len(fine) - 1) / (len(edges) - 1)
        axes.plot((fine[1:] + fine[:-1]) / 2 * unit, height, color=ALERT, linewidth=1.4)
        top = 1.08 * max(shares.max(), min(height.max(), 2 * shares.max()))
        axes.set(xlim=(start * unit, stop * unit), ylim=(0, top), yticks=[])
        axes.locator_params(axis="x", nbins=2 if max(abs(start), abs(stop)) * unit < 0.05 else 4)
        axes.spines["left"].set_visible(False)
        label(axes, measure)

    return chart(f"{part.capitalize()}: {term}", QUARTER, 1.55, draw, left=0.22)

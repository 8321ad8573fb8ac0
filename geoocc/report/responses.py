"""Figures of how the probabilities respond to covariates, and change with time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from geoocc.gis.styles import INK
from geoocc.report.drawing import BLUE, HALF, PALE, RULE, THIRD, Exhibit, Panel, chart, label, number, plain, shorten
from geoocc.report.subject import Subject
from geoocc.results.curves import response_curves

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CURVES, _MOST_CLASSES = 12, 14


def curves(subject: Subject) -> Exhibit | None:
    table = response_curves(subject.fit)
    if table.empty:
        return None
    # Taking turns keeps every part in sight when there are too many curves to show.
    keys = table[["part", "variable"]].drop_duplicates()
    shown = keys.loc[keys.groupby("part").cumcount().sort_values(kind="stable").index[:_MOST_CURVES]].sort_index()
    panels = [_curve(rows) for _, rows in shown.merge(table).groupby(["part", "variable"], sort=False)]
    model = subject.fit.model
    caption = (
        f"Each probability across the surveyed values of one covariate, with its {subject.interval}. Other numbers "
        "are held at their means, discounting extreme outliers, and other classes at the commonest."
        + " Fields and random effects are set to zero." * bool(model.terms)
        + " Occupancy is that of a site that was empty last season." * (model.kind == "autologistic")
        + " Occupancy is that of the first season." * (model.kind == "dynamic")
        + f" These are {len(shown)} of {len(keys)} curves; the rest are in Fit.curves()." * (len(shown) < len(keys))
    )
    return Exhibit("Response curves", caption, panels)


def trend(subject: Subject) -> Exhibit | None:
    labels, cells = subject.fit.model.seasons, subject.fit.cells
    if len(labels) < 2:
        return None
    means = cells.assign(seen=cells["detections"] > 0).groupby("season")[["psi", "seen"]].mean()
    means, joined = means.reindex(range(len(labels))), "-" if subject.fit.model.ordered else "none"
    size = float(np.clip(60 / len(labels), 1.5, 4.5))

    def at_sites(axes: Axes) -> None:
        axes.plot(means["psi"], marker="o", markersize=size, linestyle=joined, color=BLUE, label="Estimated")
        hollow: dict[str, Any] = {"marker": "o", "markersize": size, "markerfacecolor": "white", "markeredgewidth": 0.8}
        axes.plot(means["seen"], linestyle="none", color=INK, label="Detected", **hollow)
        axes.legend(frameon=False, fontsize=9, ncols=2, loc="lower left" if means["seen"].min() > 0.3 else "upper left")
        _calendar(axes, labels, "Share of sites")

    panels = [chart("At the sites surveyed in each season", HALF, 2.7, at_sites)]
    caption = (
        "At the sites, the estimate is compared with the share at which the species was detected; the gap is what "
        "the surveys missed. Both also move when different sites are surveyed."
    )
    found = subject.area_trend
    if found is not None:
        places = [labels.index(season) for season in found["season"]]

        def over_area(axes: Axes) -> None:
            axes.vlines(places, found["lower"], found["upper"], color=PALE, linewidth=1.3 * size)
            axes.plot(places, found["mean"], marker="o", markersize=size, linestyle=joined, color=BLUE)
            _calendar(axes, labels, "Mean occupancy")

        bounded = subject.view is not None and subject.view.boundary is not None
        area = "the study area" if bounded else "the area that the sites span"
        panels.insert(0, chart(f"Over {area}", HALF, 2.7, over_area))
        caption = (
            f"The first chart averages occupancy over a lattice of places across {area}, with its "
            f"{subject.interval}. {_overall_change(found)} {caption}"
        )
    return Exhibit("Occupancy over time", caption, panels)


def _overall_change(trend: pd.DataFrame) -> str:
    last = trend.iloc[-1]
    span = f"From season {last['change_from']} to {last['season']}"
    if np.isnan(last["change"]):
        constant = last["mean"] == trend["mean"].iloc[0]
        return f"{span} the model holds it constant." if constant else f"{span} no place is mapped at both ends."
    change, lower, upper = (number(100 * last[name], 2) for name in ("change", "change_lower", "change_upper"))
    return f"{span} that changes by {change} percentage points ({lower} to {upper})."


def _calendar(axes: Axes, labels: Sequence[str], measure: str) -> None:
    names = [shorten(name, 12) for name in labels]
    every = -(-len(names) * (max(map(len, names)) + 2) // 48)
    axes.set_xticks(range(0, len(names), every), names[::every], **plain())
    axes.set_xlim(-0.5, len(names) - 0.5)
    _probability(axes, "Season", measure)


def _probability(axes: Axes, x: str, y: str) -> None:
    axes.set(ylim=(0, 1), yticks=[0, 0.25, 0.5, 0.75, 1], axisbelow=True)
    axes.grid(axis="y", color=RULE, linewidth=0.4)
    label(axes, x, y)


def _curve(rows: pd.DataFrame) -> Panel:
    part, variable = rows["part"].iloc[0], rows["variable"].iloc[0]
    title, classes = f"{part.capitalize()} by {variable}", rows["level"].notna().any()
    if classes and len(rows) > _MOST_CLASSES:
        title += f" (first {_MOST_CLASSES} of {len(rows)})"
        rows = rows.head(_MOST_CLASSES)
    names = [shorten(str(level), 14) for level in rows["level"]]
    slanted = classes and len(names) * (max(map(len, names)) + 1) > 36

    def draw(axes: Axes) -> None:
        if classes:
            places = range(len(rows))
            axes.vlines(places, rows["lower"], rows["upper"], color=PALE, linewidth=6)
            axes.plot(places, rows["mean"], "o", color=BLUE, markersize=5)
            slant = {"rotation": 50, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
            axes.set_xticks(places, names, **plain(size=8.5, **slant))
            axes.set_xlim(-0.5, len(rows) - 0.5)
        else:
            axes.fill_between(rows["value"], rows["lower"], rows["upper"], color=PALE, linewidth=0)
            axes.plot(rows["value"], rows["mean"], color=BLUE, linewidth=1.6)
            axes.margins(x=0)
        _probability(axes, "" if slanted else shorten(variable, 32), "Probability")

    return chart(title, THIRD, 2.2, draw, below=max(0.46, slanted * (0.2 + 0.055 * max(map(len, names)))))

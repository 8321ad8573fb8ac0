"""Figures that test the model against the data."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from geoocc.gis.styles import INK
from geoocc.report.drawing import BLUE, GREY, HALF, PALE, Exhibit, chart, label, number, plain
from geoocc.report.subject import Subject
from geoocc.report.view import Ramp

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable

_MOST_DOTS = 1500


def residuals(subject: Subject) -> Exhibit:
    cells, view, record = subject.fit.cells, subject.view, subject.fit.record
    ordered = np.sort(cells["residual"].to_numpy())
    expected = ndtri((np.arange(len(ordered)) + 0.5) / len(ordered))
    # Thinning evenly along the axis keeps every point in the tails.
    kept = np.unique(((expected - expected[0]) * _MOST_DOTS / 6).astype(int), return_index=True)[1]
    reach = max(3.0, 1.05 * np.abs([expected, ordered]).max())

    def quantiles(axes: Axes) -> None:
        axes.plot([-reach, reach], [-reach, reach], color=GREY, linewidth=0.8)
        axes.scatter(expected[kept], ordered[kept], s=7, color=BLUE, linewidths=0, zorder=3)
        axes.set(xlim=(-reach, reach), ylim=(-reach, reach))
        label(axes, "Expected if the model is right", "Residual")

    if record.get("visit_design", "fixed") == "fixed":
        meaning = (
            "how surprising a site's number of detections was: positive for more than expected, negative for fewer"
        )
    else:
        meaning = (
            "how soon the species was found at a site: positive for sooner than expected, negative for later or never"
        )
    caption = f"A residual says {meaning}. If the model is right, the dots follow the straight line."
    panels = []
    if view is not None:
        by_site = cells.groupby("site")["residual"].agg(["sum", "size"])
        values, area = by_site["sum"] / np.sqrt(by_site["size"]), min(2.5 * view.dot_area(len(by_site)), 36)

        def places(axes: Axes) -> ScalarMappable:
            view.land(axes)
            ramp = Ramp("diverging", 3, "Residual")
            marks: dict[str, Any] = {
                "s": area,
                "edgecolors": GREY,
                "linewidths": np.sqrt(area) / 14,
                "zorder": 4,
                "label": ramp.label,
            }
            x, y = view.xy[values.index].T
            return axes.scatter(x, y, c=values, **marks, **ramp.colours())

        panels.append(view.panel("Residuals at the sites", HALF, places))
        caption += " On the map, red and blue should be mixed at random; patches of one colour mean a missed pattern."
        if moran := record.get("moran"):
            caption += f" Moran's I, which is near zero when there is none, is {number(moran['i'], 2)}."
    height = min(panels[0].height - 0.12, 3.9) if panels else 3.0
    return Exhibit(
        "Residuals", caption, [chart("Residuals against their expectation", HALF, height, quantiles), *panels]
    )


def fit_test(subject: Subject) -> Exhibit | None:
    if not (test := subject.fit.record.get("posterior_predictive")):
        return None
    if "counts" in test:
        counts, key, measure = pd.DataFrame(test["counts"]), "detections", "number of detections"
        misfit = "Too many at both extremes means that detection differs between sites in a way that the model lacks."
    else:
        counts, key, measure = pd.DataFrame(test["first_detections"]), "visit", "visit of first detection"
        misfit = "The number of visits depended on what they found, so each is simulated given the misses before it."
    names = [name.replace(" to ", "\N{EN DASH}").replace(" or more", "+") for name in counts[key]]
    units = "Sites" if len(subject.fit.model.seasons) == 1 else "Site-seasons"

    def draw(axes: Axes) -> None:
        axes.bar(counts.index, counts["observed"], 0.7, color=PALE, label="Observed")
        axes.vlines(counts.index, counts["lower"], counts["upper"], color=INK, linewidth=1.1)
        axes.plot(counts["replicated"], "o", color=INK, markersize=3, label="Simulated, with 95% range")
        axes.set_xticks(counts.index, names, **plain())
        axes.set_ylim(0, 1.25 * counts[["observed", "upper"]].to_numpy().max())
        axes.legend(frameon=False, fontsize=9, ncols=2, loc="upper right", borderaxespad=0, columnspacing=1)
        label(axes, measure.capitalize(), units)

    caption = (
        f"The real surveys against {test['replicates']} simulated from the model. If the model describes detection "
        f"well, most bars end within their line. {misfit}"
    )
    return Exhibit("The fit test", caption, [chart(f"{units} by {measure}", HALF, 2.7, draw, left=0.75)])

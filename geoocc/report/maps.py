"""The figures that are maps."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.collections import PolyCollection

from geoocc.gis.styles import MESH, PROBABILITIES, nice_limit
from geoocc.model.terms import Spatial
from geoocc.report.atlas import Atlas
from geoocc.report.drawing import HALF, THIRD, Exhibit, Panel
from geoocc.report.subject import Subject
from geoocc.report.view import Ramp, View
from geoocc.results.fit import Fit
from geoocc.results.mapfiles import MapFile
from geoocc.results.quantities import TRANSITIONS, surfaces

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable

_MOST_SEASONS = 6
Marks = tuple[np.ndarray, np.ndarray]
"""Sites, and whether the species was detected at each."""

_BARRIER = "#cfe3f3"


def occupancy(subject: Subject) -> Exhibit | None:
    if not (atlas := subject.atlas) or not (sheet := _latest(subject.fit, atlas)):
        return None
    marks = _marks(subject.fit, sheet.season)
    caption = (
        "The first map is the estimated probability that a site at each place is occupied, allowing for visits on "
        "which the species was present but missed. The second is the standard deviation of that estimate: where it is "
        "dark, the first map is least to be trusted. Grey ground has no estimate."
    )
    mean = _panel(atlas, sheet, sheet.title, "Probability of occupancy", marks=marks)
    spread = _panel(atlas, sheet, "Uncertainty", "Standard deviation", band="sd", marks=marks)
    return Exhibit("Occupancy and its uncertainty", caption, [mean, spread])


def bounds(subject: Subject) -> Exhibit | None:
    if not (atlas := subject.atlas) or not (sheet := _latest(subject.fit, atlas)):
        return None
    caption = (
        f"The two ends of each cell's {subject.interval}. Ground that is bright in the first map is suitable even on "
        "a cautious reading; ground that is dark in the second is unsuitable even on a generous one."
    )
    ends = {"lower": "Lower bound (2.5%)", "upper": "Upper bound (97.5%)"}
    when = f", {sheet.season}" * bool(sheet.season)
    panels = [_panel(atlas, sheet, title + when, "Probability of occupancy", band=end) for end, title in ends.items()]
    return Exhibit("How low or high it could be", caption, panels)


def seasons(subject: Subject) -> Exhibit | None:
    if not (atlas := subject.atlas) or len(sheets := atlas.named("occupancy")) < 2:
        return None
    chosen = np.unique(np.linspace(0, len(sheets) - 1, _MOST_SEASONS).round().astype(int))
    caption = "Estimated occupancy, on one colour scale."
    caption += f" These are {len(chosen)} of the {len(sheets)} seasons." * (len(chosen) < len(sheets))
    panels = [_panel(atlas, sheets[index], sheets[index].title, "Probability", width=THIRD) for index in chosen]
    return Exhibit("Season by season", caption, panels)


def transitions(subject: Subject) -> Exhibit | None:
    if not (atlas := subject.atlas) or not (sheets := [one for name in TRANSITIONS for one in atlas.named(name)[-1:]]):
        return None
    caption = (
        "Colonisation is the chance that an empty site is occupied in the next season, and extinction the chance that "
        "an occupied one is then empty. Equilibrium is the occupancy at which the two would balance if they stayed so."
    )
    return Exhibit("Turnover", caption, [_panel(atlas, one, one.title, "Probability", width=THIRD) for one in sheets])


def change(subject: Subject) -> Exhibit | None:
    if not (atlas := subject.atlas):
        return None
    panels = [_panel(atlas, one, one.title, "Change in probability") for one in atlas.named("change")[-1:]]
    panels += [_panel(atlas, one, one.title, "Probability of decline") for one in atlas.named("decline")[-1:]]
    caption = (
        f"Red is a loss and blue a gain; a dark line encloses ground where the {subject.interval} excludes no change. "
        "The probability of decline says how sure a loss is, not how large: 0.5 means that the data cannot tell."
    )
    return Exhibit("Where occupancy changed", caption, panels) if panels else None


def fields(subject: Subject) -> Exhibit | None:
    if not (atlas := subject.atlas):
        return None
    panels = []
    for name, (_, term) in surfaces(subject.fit.model).items():
        for sheet in atlas.named(name)[-1:]:
            panels.append(_panel(atlas, sheet, sheet.title, "Slope (log-odds)" if term.by else "Log-odds"))
            panels.append(_panel(atlas, sheet, f"{name}: uncertainty", "Standard deviation", band="sd"))
    caption = (
        "A field or regional effect is the pattern that the covariates leave unexplained; a slope is the local effect "
        "of one covariate. A slope includes its average, if the formula has one. Blue is above zero and red below, "
        f"and a dark line encloses ground where the {subject.interval} excludes zero."
    )
    return Exhibit("Spatial patterns and local slopes", caption, panels) if panels else None


def extrapolation(subject: Subject) -> Exhibit | None:
    if not (atlas := subject.atlas) or not (sheets := atlas.named("extrapolation")):
        return None
    caption = (
        "Where this is above zero, a covariate lies outside the range found at the surveyed sites, so the maps rest "
        "on the shape of the formula and not on data. A value of 0.1 is a tenth of that range beyond its end."
    )
    return Exhibit("Beyond the surveys", caption, [_panel(atlas, sheets[0], sheets[0].title, "Share of the range")])


def _choice(chosen: Mapping[str, Any], show: Callable[[float], str]) -> str:
    """How a default mesh came to have its edges."""
    text = f"geoocc chose edges of {show(chosen['edge'])} on the surveyed ground"
    if chosen["edge"] < chosen["first_edge"]:
        text += f", after a trial fit showed that {show(chosen['first_edge'])} was too coarse"
    if chosen["at_budget"]:
        return text + ". That is the finest that it tries by itself; set max_edge for a finer one."
    if chosen["movement"] is None:
        return text + "."
    return text + f". Halving them would move the estimates at the sites by about {chosen['movement']:.2f} SD."


def mesh(subject: Subject) -> Exhibit | None:
    fit, triangles = subject.fit, subject.fit.model.mesh
    if triangles is None or not any(isinstance(term, Spatial) for _, term in fit.model.terms):
        return None
    view = View.of(fit, whole_mesh=True)
    assert view is not None

    def draw(axes: Axes) -> None:
        weight = float(np.clip(12 / np.sqrt(len(triangles.nodes)), 0.05, 0.35))
        view.land(axes)
        if triangles.barrier and triangles.barrier.inside.any():
            water = triangles.nodes[triangles.triangles[triangles.barrier.inside]]
            axes.add_collection(PolyCollection(list(water), facecolor=_BARRIER, edgecolor="none"))
        axes.triplot(*triangles.nodes.T, triangles.triangles, color=MESH, linewidth=weight)
        view.sites(axes, *_marks(fit), scale=0.5)

    caption = (
        "Spatial fields are estimated at the corners of these triangles and interpolated between them, so they show "
        "no detail finer than a triangle. The margin beyond the sites keeps the mesh's edge from distorting the map."
    )
    if triangles.barrier:
        caption += " Fields hardly cross the blue triangles, which are in the barrier."
    if (chosen := fit.record.get("mesh")) and fit.model.plane:
        caption += " " + _choice(chosen, fit.model.plane.format)
    return Exhibit("The mesh", caption, [view.panel(f"{len(triangles.nodes):,} nodes", HALF, draw, key=True)])


def sites(subject: Subject) -> Exhibit | None:
    if not (view := subject.view):
        return None

    def draw(axes: Axes) -> None:
        view.land(axes)
        view.sites(axes, *_marks(subject.fit), scale=1.5)

    panel = view.panel("Surveyed sites", HALF, draw, key=True)
    return Exhibit("The sites", "Where the species was detected on at least one visit, and where it was not.", [panel])


def _latest(fit: Fit, atlas: Atlas) -> MapFile | None:
    """The last map of occupancy that is not a forecast, unless all are."""
    sheets = atlas.named("occupancy")
    return ([one for one in sheets if one.season in fit.model.seasons] or sheets or [None])[-1]  # type: ignore[list-item]


def _marks(fit: Fit, season: str = "") -> Marks:
    """The sites surveyed in one season, or in any."""
    cells, labels = fit.cells, fit.model.seasons
    if season:
        cells = cells[cells["season"] == (labels.index(season) if season in labels else -1)]
    found = cells.groupby("site")["detections"].max()
    return found.index.to_numpy(), found.to_numpy() > 0


def _panel(
    atlas: Atlas,
    sheet: MapFile,
    title: str,
    measure: str,
    *,
    band: str = "mean",
    width: float = HALF,
    marks: Marks | None = None,
) -> Panel:
    view, kind = atlas.view, "sequential" if band == "sd" else sheet.kind

    if sheet.season.isdecimal() and len(sheet.season) < 4:  # A year speaks for itself, but a 5 does not.
        title = title.replace(f", {sheet.season}", f", season {sheet.season}")

    def read(name: str) -> np.ndarray:
        return atlas.read(sheet, name, view.pixels(width))

    def draw(axes: Axes) -> ScalarMappable:
        values = read(band)
        image = view.image(axes, values, Ramp(kind, 1 if kind in PROBABILITIES else nice_limit(values), measure))
        if kind == "diverging":
            view.enclose(axes, read("lower") > 0)
            view.enclose(axes, read("upper") < 0)
        if marks is not None:
            view.sites(axes, *marks)
        return image

    return view.panel(title, width, draw, key=marks is not None)

"""The figures by name, in the report's sections and order. Each gives None for a fit that it does not apply to."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from geoocc.errors import GeooccError, listing
from geoocc.report import estimates, maps, residuals, responses
from geoocc.report.drawing import Exhibit
from geoocc.report.subject import Subject
from geoocc.results.fit import Fit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SECTIONS: dict[str, dict[str, Callable[[Subject], Exhibit | None]]] = {
    "Maps": {
        "map": maps.occupancy,
        "bounds": maps.bounds,
        "seasons": maps.seasons,
        "turnover": maps.transitions,
        "fields": maps.fields,
        "extrapolation": maps.extrapolation,
        "sites": maps.sites,
        "mesh": maps.mesh,
    },
    "Estimates": {
        "effects": estimates.effects,
        "groups": estimates.groups,
        "priors": estimates.priors,
        "curves": responses.curves,
    },
    "Change": {"trend": responses.trend, "change": maps.change},
    "Fit": {"residuals": residuals.residuals, "fit-test": residuals.fit_test},
}


def plot(fit: Fit, name: str) -> Figure:
    """One of the report's figures.

    Parameters
    ----------
    name
        "map", "bounds", "seasons", "turnover", "fields", "sites", "mesh", "effects", "groups", "priors", "curves",
        "trend", "change", "residuals" or "fit-test".
    """
    subject = Subject(fit)
    makers = {key: maker for section in SECTIONS.values() for key, maker in section.items()}
    key = str(name).strip().casefold()
    if key in makers and (exhibit := makers[key](subject)):
        return exhibit.figure(subject.failed)
    known = listing((key for key, maker in makers.items() if maker(subject)), len(makers))
    reason = f" {subject.predicted}" if key in SECTIONS["Maps"] and isinstance(subject.predicted, str) else ""
    raise GeooccError(f"This fit has no figure called '{name}'.{reason} Its figures are: {known}.")

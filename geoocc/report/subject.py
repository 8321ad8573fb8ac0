"""A fit with what several figures need of it, each worked out when it is first wanted."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from geoocc.errors import GeooccError
from geoocc.files import PathLike
from geoocc.report.atlas import Atlas, Predicted, Written
from geoocc.report.view import View
from geoocc.results.fit import Fit
from geoocc.results.mapfiles import find_maps
from geoocc.results.summary import summarise
from geoocc.results.verdicts import FailedChecks
from geoocc.results.zones import season_trend


@dataclass(frozen=True)
class Subject:
    """A fit, and the folder of its maps if they have been written."""

    fit: Fit
    folder: PathLike | None = None

    @property
    def bayesian(self) -> bool:
        return self.fit.record["method"] != "ml"

    @property
    def interval(self) -> str:
        return "95% credible interval" if self.bayesian else "95% confidence interval"

    @cached_property
    def failed(self) -> FailedChecks:
        return FailedChecks.of(self.fit.record)

    @cached_property
    def summary(self) -> pd.DataFrame:
        return summarise(self.fit)

    @cached_property
    def view(self) -> View | None:
        return View.of(self.fit)

    @cached_property
    def predicted(self) -> Predicted | str:
        """Maps from the model's own layers, or the reason that there are none."""
        if self.view is None:
            return "The surveys have no coordinates."
        try:
            return Predicted(self.fit, self.view)
        except GeooccError as error:
            return str(error)

    @cached_property
    def area_trend(self) -> pd.DataFrame | None:
        """Mean occupancy over the study area, as for a zone, if several seasons can be mapped."""
        if isinstance(self.predicted, str):
            return None
        seasons = [sheet.season for sheet in self.predicted.named("occupancy")]
        if len(seasons) < 2:
            return None
        trend = season_trend(self.fit, seasons)
        return trend if trend["mapped_share"].any() else None

    @cached_property
    def atlas(self) -> Atlas | None:
        if self.view and self.folder is not None and (maps := find_maps(self.folder)):
            return Written(self.fit, self.view, maps)
        return None if isinstance(self.predicted, str) else self.predicted

"""A fitted model: joint posterior draws, and everything that can be asked of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from geoocc.errors import GeooccError
from geoocc.files import PathLike, staged, staged_file
from geoocc.model.model import Model
from geoocc.results.verdicts import FailedChecks

if TYPE_CHECKING:
    from geopandas import GeoDataFrame
    from matplotlib.figure import Figure

Season = str | int | float


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Fit:
    """What `geoocc.fit` returns and `geoocc.load` reads.

    Its predictions name any failed checks, in a `failed_checks` column or a tag. If `convergence` or `approximation`
    failed, asking for them also gives a warning.

    Attributes
    ----------
    model
        The formulas as frozen by the data, the calendar, the mesh and the recipes of the covariates.
    draws
        float32, a row for each of the model's effects and a column for each of 1,000 joint draws. Columns come in
        pairs, in random order, so any even number of leading columns is a sample too.
    hyperparameters
        Their values in the same draws, a row each.
    trace
        Chains by draws by `model.parameters`, with coefficients as written.
    record
        What `fit.json` holds: the method that ran, the scores, the checks and what was dropped.
    site_ids, site_geometry
        The sites, with their points or polygons in the surveys' CRS if they have any.
    cells
        A row per surveyed site and season. `site` and `season` are indices, and the rest are results.
    inputs
        The files that it was fitted from, which nothing made from it may overwrite.
    """

    model: Model
    draws: np.ndarray
    hyperparameters: np.ndarray
    trace: np.ndarray
    record: dict[str, Any]
    site_ids: np.ndarray
    site_geometry: np.ndarray | None
    cells: pd.DataFrame
    inputs: tuple[Path, ...] = ()

    def __repr__(self) -> str:
        from geoocc.results.summary import describe

        return describe(self)

    def _repr_html_(self) -> str:
        from geoocc.report import notebook_html

        return notebook_html(self)

    def _warn_if_unreliable(self) -> None:
        FailedChecks.of(self.record).warn_if_unreliable(stacklevel=3)

    def summary(self) -> pd.DataFrame:
        """Each coefficient and hyperparameter, with its mean, SD, median and 95% interval."""
        from geoocc.results.summary import summarise

        self._warn_if_unreliable()
        return summarise(self)

    def fitted(self) -> pd.DataFrame:
        """A row per surveyed site and season, with `psi`, `psi_sd` and `occupied` as in `fitted.csv`."""
        site, season = self.site_ids[self.cells["site"]], np.array(self.model.seasons)[self.cells["season"]]
        return self.cells[["site", "season", "psi", "psi_sd", "occupied"]].assign(site=site, season=season)

    def checks(self) -> pd.DataFrame:
        """Each check's `name`, whether it `passed`, what was found (`message`) and, if it failed, `advice`."""
        return pd.DataFrame(self.record["checks"], columns=["name", "passed", "message", "advice"])

    def predict(
        self,
        points: Any,
        *,
        seasons: Season | Sequence[Season] | None = None,
        quantity: str = "occupancy",
        covariates: Mapping[str, Any] | None = None,
        logit: bool = False,
    ) -> GeoDataFrame:
        """The `mean`, `sd`, `lower`, `median` and `upper` of a quantity, with a row per point and season.

        Parameters
        ----------
        points
            A layer, GeoDataFrame or shapely geometry. Its own columns supply what the model's layers do not.
        seasons
            By default all of the calendar. Later ones are forecasts.
        quantity
            "occupancy", "equilibrium", "colonisation", "extinction", "detection", or a field's or slope's name.
        covariates
            Layers to use in place of the model's.
        logit
            Whether to give probabilities on the logit scale.
        """
        from geoocc.results.mapnames import quantity_called
        from geoocc.results.points import predict_points

        self._warn_if_unreliable()
        quantity = quantity_called(self.model, quantity)
        return predict_points(self, points, seasons=seasons, quantity=quantity, covariates=covariates, logit=logit)

    def write_maps(
        self,
        folder: PathLike,
        *,
        only: str | Sequence[str] | None = None,
        seasons: Season | Sequence[Season] | None = None,
        change: Sequence[Season] | None = None,
        covariates: Mapping[str, Any] | None = None,
        template: Any = None,
        crs: Any = None,
        resolution: str | float | None = None,
        logit: bool = False,
        scheduler: str | None = None,
    ) -> list[Path]:
        """Write Cloud Optimized GeoTIFFs with their styles, and return their paths.

        Parameters
        ----------
        only
            Names of the maps to write, such as "occupancy" or a field's name. By default all.
        seasons
            By default all of the calendar. Later ones are forecasts.
        change
            Two seasons, for maps of the change between them and of the probability of decline.
        covariates
            Layers to use in place of the model's, for a scenario.
        template
            The raster whose grid the maps take.
        crs, resolution
            In place of a template: the maps' CRS, and the side of a cell, such as "1 km".
        logit
            Whether to give probabilities on the logit scale.
        scheduler
            The address of a Dask scheduler to compute the tiles. By default local cores do.
        """
        from geoocc.gis.spacing import choose_template
        from geoocc.results.maps import write_maps

        self._warn_if_unreliable()
        template = choose_template(template, crs, resolution)
        options = {"only": only, "seasons": seasons, "change": change, "covariates": covariates, "template": template}
        return write_maps(self, folder, logit=logit, scheduler=scheduler, **options)

    def zones(
        self,
        polygons: Any,
        *,
        id: str | None = None,
        seasons: Season | Sequence[Season] | None = None,
        change: Sequence[Season] | None = None,
        covariates: Mapping[str, Any] | None = None,
    ) -> GeoDataFrame:
        """Mean occupancy per polygon and season, its change, and the probability of decline, from joint draws."""
        from geoocc.results.zones import summarise_zones

        self._warn_if_unreliable()
        return summarise_zones(self, polygons, id=id, seasons=seasons, change=change, covariates=covariates)

    def curves(self) -> pd.DataFrame:
        """Each probability's response to each of its covariates, with the others at typical values."""
        from geoocc.results.curves import response_curves

        self._warn_if_unreliable()
        return response_curves(self)

    def plot(self, name: str = "effects") -> Figure:
        """One of the report's figures. An unknown name gives an error that lists those this fit has."""
        from geoocc.report import plot

        self._warn_if_unreliable()
        return plot(self, name)

    def write_report(self, path: PathLike, *, maps: PathLike | None = None) -> None:
        """Write the offline HTML report, with the maps in the folder `maps` or else with new ones."""
        from geoocc.report import write_report

        self._warn_if_unreliable()
        write_report(self, path, maps=maps)

    def to_arviz(self) -> Any:
        """The coefficients and hyperparameters as ArviZ data, named `part:term` and `part:term:parameter`."""
        try:
            import arviz
        except ImportError:
            raise GeooccError("Exporting a fit needs ArviZ. Install it with: pip install arviz") from None
        self._warn_if_unreliable()
        names = [":".join(parameter).removesuffix(":coefficient") for parameter in self.model.parameters]
        posterior = {name: self.trace[..., index] for index, name in enumerate(names)}
        # ArviZ 1 takes its groups in one mapping.
        return arviz.from_dict(posterior if arviz.__version__.startswith("0.") else {"posterior": posterior})

    def save(self, path: PathLike) -> None:
        """Write the model file, which `geoocc.load` reads. Covariate layers are referred to, not copied."""
        from geoocc.results.storage import write_model

        with staged_file(path, inputs=self.inputs) as scratch:
            write_model(self, scratch, Path(path).expanduser().absolute().parent)

    def write(self, folder: PathLike) -> None:
        """Write `model.geoocc`, `summary.csv`, `fitted.csv` and `fit.json`."""
        from geoocc.results.storage import write_results

        with staged(folder, inputs=self.inputs) as scratch:
            write_results(self, scratch, Path(folder).expanduser().absolute())

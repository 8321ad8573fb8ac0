"""Where a prediction finds each column of the formulas, and the places at which it is made."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import shapely

from geoocc.errors import GeooccError, suggestion
from geoocc.gis.covariates import Covariates
from geoocc.gis.crs import transform_xy
from geoocc.gis.footprints import site_positions
from geoocc.gis.grid import Grid
from geoocc.gis.recipes import Covariate
from geoocc.model.model import Model, Part
from geoocc.model.rows import Rows, Values
from geoocc.results.forecasts import season_label, season_number


class Unavailable(GeooccError):
    """A prediction needs something that was not supplied. Others from the same model may still be possible."""


@dataclass(frozen=True, kw_only=True)
class Sources:
    """A model's layers, as changed for one prediction.

    Attributes
    ----------
    constants
        Columns that have one value everywhere.
    columns
        Names that the places bring with them. Layers and the calendar come first, unless `located` is false.
    located
        Whether the places have coordinates.
    """

    model: Model
    covariates: Covariates | None
    constants: Mapping[str, float] = field(default_factory=dict)
    columns: frozenset[str] = frozenset()
    located: bool = True

    @classmethod
    def of(cls, model: Model, given: Mapping[str, Any] | None = None, template: Any = None) -> Self:
        """Swap layers, supply rasters or numbers for other columns, and choose the template."""
        if not isinstance(given := given or {}, Mapping):
            raise GeooccError('`covariates` must map names to layers, such as {"elev": "dem.tif"}.')
        used = {name: one for part in model.parts.values() for name, one in part.variables.items()}
        covariates = model.covariates
        known = [*used, *(covariates.recipes if covariates else ())]
        if unknown := [name for name in given if name not in known]:
            raise GeooccError(f"The model has no covariate '{unknown[0]}'. {suggestion(str(unknown[0]), known)}")
        constants = {name: float(value) for name, value in given.items() if isinstance(value, Real)}
        if wrong := [name for name, value in constants.items() if not np.isfinite(value)]:
            raise GeooccError(f"'{wrong[0]}' is given as {constants[wrong[0]]}. Give a finite number, or a layer.")
        layers = {name: value for name, value in given.items() if name not in constants}
        if model.plane is None:
            if layers:
                raise GeooccError(f"The surveys had no coordinates, so a layer cannot supply '{next(iter(layers))}'.")
            return cls(model=model, covariates=None, constants=constants, located=False)
        covariates = covariates or Covariates({}, None, model.plane, season=model.seasons[0])
        if layers or template is not None:
            recipes = dict(covariates.recipes)
            for name, layer in layers.items():
                if isinstance(layer, Mapping):
                    recipes[name] = Covariate.parse(name, layer)
                elif name in recipes:
                    alone = replace(covariates, recipes={name: recipes[name]})
                    recipes[name] = alone.swap({name: layer}).recipes[name]
                else:
                    classes = used[name].low is None
                    recipes[name] = Covariate.parse(name, {"path": layer, "categorical": classes})
            if (own := covariates.spacing or covariates.grid) and not covariates.default_template:
                if template is None:
                    template = own
                elif isinstance(template, Mapping) and template.get("crs") is None:
                    template = {**template, "crs": own.crs}
            covariates = Covariates.create(recipes, model.plane, template=template, seasons=(covariates.season,))
        return cls(model=model, covariates=covariates, constants=constants)

    def origin(self, part: Part, name: str) -> str:
        """One of `Variable.source`, or "constant", "column" if the places bring it, or "calendar" for the season."""
        source = part.variables[name].source
        if name in self.constants:
            return "constant"
        if not self.located and name in self.columns:
            return "column"
        if self.covariates and name in self.covariates.recipes:
            return "covariate"
        if name.casefold() == (self.model.season_column or "season").casefold() and source != "region":
            return "calendar"
        return "column" if source == "table" and name in self.columns else source

    def varies(self, part: Part, name: str) -> bool:
        """Whether the column changes with the season."""
        if (origin := self.origin(part, name)) == "covariate" and self.covariates:
            return self.covariates.recipes[name].seasonal
        return origin in ("calendar", "season")

    def everywhere(self, part: Part, name: str, season: int) -> float | str | None:
        """The column's value, if it is known and the same at every place in this season."""
        origin, variable = self.origin(part, name), part.variables[name]
        if origin == "calendar" and variable.low is None:
            return season_label(self.model, season)
        if origin == "calendar" and self.model.season_numbers:
            return season_number(self.model, season)
        if origin in ("calendar", "season") and season < len(variable.by_season):
            return variable.by_season[season]
        return self.constants.get(name)

    def require(self, part: Part, name: str, season: int) -> None:
        """Raise `Unavailable` unless the column can be had in this season."""
        origin, label = self.origin(part, name), season_label(self.model, season)
        supply = (
            f'Supply a raster with --covariate {name}=PATH, or covariates={{"{name}": PATH}} in Python, where a '
            "number, or a column of the points, will do too."
        )
        if origin == "table":
            raise Unavailable(f"The {part.name} formula uses '{name}', which only the survey tables have. {supply}")
        if origin in ("calendar", "season"):
            if self.everywhere(part, name, season) is None and name not in self.columns:
                raise Unavailable(f"The {part.name} formula uses '{name}', which has no value for {label}. {supply}")
        elif origin not in ("constant", "column") and not self.located:
            raise Unavailable(f"The {part.name} formula needs '{name}'. Give the points coordinates, or that column.")
        elif origin == "covariate" and self.covariates and self.varies(part, name):
            for path in self.covariates.recipes[name].files([label]):
                if not path.exists():
                    raise Unavailable(f"Covariate '{name}' has no layer for {label}: {path} does not exist. Add it.")

    def files(self, seasons: range) -> list[Any]:
        """The layers that must not be overwritten: those in use, and those that they stand in for."""
        labels = [season_label(self.model, season) or "_" for season in seasons]
        sets = filter(None, (self.covariates, self.model.covariates))
        return [path for one in sets for recipe in one.recipes.values() for path in recipe.files(labels)]


@dataclass(frozen=True, kw_only=True)
class Places:
    """Points or map cells. What is read or located for them is kept, since many seasons may ask for it.

    Attributes
    ----------
    xy, crs
        Their coordinates, if they have any.
    layer
        Gives a covariate's values, from its name and a season's label.
    table
        Gives one of `sources.columns`, as `Rows.column` does.
    """

    sources: Sources
    count: int
    xy: np.ndarray | None = None
    crs: Any = None
    layer: Callable[[str, str], Values] | None = None
    table: Callable[[str, bool], Values] | None = None
    _cache: dict[tuple[object, ...], Values] = field(default_factory=dict)

    @classmethod
    def at(cls, sources: Sources, geometry: np.ndarray, **others: Any) -> Self:
        """Points or polygons in the surveys' CRS, which are placed and see the covariates as sites do."""
        covariates, plane = sources.covariates, sources.model.plane
        assert covariates is not None and plane is not None

        def layer(name: str, season: str) -> Values:
            series = covariates.at_sites(name, geometry, (), season=season, missing="drop")
            return series.array if series.dtype == "category" else series.to_numpy(float)

        xy = shapely.bounds(geometry)[:, :2]
        if (shapes := shapely.get_type_id(geometry) > shapely.GeometryType.POINT).any():
            xy[shapes] = plane.unproject(site_positions(geometry[shapes], plane), plane.source)
        return cls(sources=sources, count=len(geometry), xy=xy, crs=plane.source, layer=layer, **others)

    @classmethod
    def in_cells(cls, sources: Sources, grid: Grid, rows: np.ndarray, columns: np.ndarray, **others: Any) -> Self:
        """The centres of scattered cells."""
        assert sources.model.plane is not None
        xy = transform_xy(grid.coordinates(rows + 0.5, columns + 0.5), grid.crs, sources.model.plane.source)
        return cls.at(sources, shapely.points(xy), **others)

    @cached_property
    def plane_xy(self) -> np.ndarray:
        assert self.sources.model.plane is not None and self.xy is not None
        return self.sources.model.plane.project(self.xy, self.crs)

    @cached_property
    def on_mesh(self) -> tuple[np.ndarray, np.ndarray]:
        """As `Mesh.locate` gives them."""
        assert self.sources.model.mesh is not None
        return self.sources.model.mesh.locate(self.plane_xy)

    def column(self, part: Part, name: str, season: int, text: bool = False) -> Values | None:
        """A column's values at all the places, or None if there are none."""
        sources = self.sources
        value = sources.everywhere(part, name, season)
        if isinstance(value, str):
            return pd.Categorical.from_codes(np.zeros(self.count, np.int8), pd.Index([value]))
        if value is not None:
            return np.broadcast_to(float(value), self.count)
        origin = sources.origin(part, name)
        if origin in ("table", "calendar", "season"):
            origin = "column"
        if (origin == "column" and name not in sources.columns) or (origin != "column" and not sources.located):
            return None
        text = origin == "column" and (text or part.variables[name].low is None)
        if (key := (name, season * sources.varies(part, name), text)) not in self._cache:
            self._cache[key] = self._read(origin, name, season, text)
        return self._cache[key]

    def _read(self, origin: str, name: str, season: int, text: bool) -> Values:
        model = self.sources.model
        if origin == "column" and self.table:
            return self.table(name, text)
        if origin == "covariate" and self.layer:
            return self.layer(name, season_label(model, season))
        if origin == "region":
            regions = model.regions[name]
            return pd.Categorical.from_codes(regions.locate(self.plane_xy), pd.Index(regions.ids))
        assert self.xy is not None and model.plane is not None
        return transform_xy(self.xy, self.crs, model.plane.source)[:, "xy".index(origin)]

    def rows(self, part: Part, season: int, run: slice | np.ndarray, *, mesh: bool = False) -> Rows:
        """Some of the places, as a part's terms take them."""

        def column(name: str, text: bool) -> Values | None:
            values = self.column(part, name, season, text)
            return None if values is None else values[run]

        triangle, weights = (one[run] for one in self.on_mesh) if mesh else (None, None)
        seasons = np.broadcast_to(season, self.count)[run]
        return Rows(season=seasons, column=column, triangle=triangle, weights=weights)

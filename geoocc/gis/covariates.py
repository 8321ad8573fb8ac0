"""Covariates on one template grid, so that a site and the map pixel it lies in see the same value."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import shapely

from geoocc.errors import GeooccError, listing, refuse, suggestion
from geoocc.gis.bands import Band
from geoocc.gis.crs import BARE, Plane, crs_name, parse_crs, same_crs, transform_geometry
from geoocc.gis.datasets import class_names
from geoocc.gis.distances import DistanceSampler
from geoocc.gis.footprints import site_points, summarise
from geoocc.gis.grid import Grid, Window
from geoocc.gis.layers import is_path, read_layer
from geoocc.gis.recipes import Covariate
from geoocc.gis.resample import RasterSampler, cell_area
from geoocc.gis.seams import unwrap
from geoocc.gis.spacing import Spacing

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

_OPEN_FILES = 48

Template = str | Path | Grid | Spacing | Mapping[str, Any]
"""A raster, its grid, or a `crs` and a `resolution`."""


@dataclass(frozen=True)
class Covariates:
    """Recipes, and the template that they are resampled to.

    Attributes
    ----------
    default_template
        Whether `grid` was chosen by geoocc, so that it follows a swapped layer.
    season
        The season whose rasters were compared to choose it.
    spacing
        The cells, if they were given as a CRS and a resolution. There is then no `grid` until an area is mapped.
    """

    recipes: Mapping[str, Covariate]
    grid: Grid | None
    plane: Plane
    default_template: bool = True
    season: str = ""
    spacing: Spacing | None = None

    @classmethod
    def create(
        cls,
        specs: Mapping[str, Any],
        plane: Plane,
        *,
        template: Template | None = None,
        seasons: Sequence[str] = ("",),
    ) -> Self:
        """Parse the recipes and pick the template.

        That is `template` if given, else the finest raster in the first of `seasons`, if there is one.
        """
        recipes = {name: Covariate.parse(name, spec) for name, spec in specs.items()}
        season = str(next(iter(seasons), ""))
        if template is None:
            return cls(recipes, None, plane, True, season)._inspected(recipes)
        if isinstance(template, Mapping):
            finest = cls.create(recipes, plane, seasons=seasons).grid if template.get("crs") is None else None
            if finest is not None and "resolution" in template and not same_crs(finest.crs, plane.crs):
                raise GeooccError(
                    f"The maps' `resolution` needs a `crs`, because the covariates are in {crs_name(finest.crs)} and "
                    f"the model is in {crs_name(plane.crs)}. Say which CRS the maps should have."
                )
            template = Spacing.parse(template, plane)
        if isinstance(template, Spacing):
            return cls(recipes, None, plane, False, season, template)._inspected(recipes)
        grid = template if isinstance(template, Grid) else Grid.of(str(template).replace("{season}", season))
        plane.require_match(grid.crs, "the template" if grid is template else f"the template {template}")
        return cls(recipes, grid, plane, False, season)._inspected(recipes)

    def swap(self, paths: Mapping[str, Any]) -> Self:
        """The same recipes on other layers, for a scenario. A default template becomes the finest of the new set."""
        recipes = dict(self.recipes)
        for name, path in paths.items():
            old = self._recipe(name)
            new = Covariate.parse(name, {"path": path, "distance": old.distance})
            recipes[name] = replace(
                old, path=new.path, features=new.features, features_crs=new.features_crs, layer=None
            )
        return replace(self, recipes=recipes)._inspected(()) if paths else self

    def open(self) -> "Reader":
        """A reader of map tiles, to be used in a `with` block by one thread."""
        return Reader(self)

    def at_sites(
        self, name: str, geometry: np.ndarray, ids: Iterable[object], *, season: str = "", missing: str = "error"
    ) -> pd.Series:
        """One covariate at points or polygons in the surveys' CRS, in their order.

        Returns float64, or a Categorical of class labels in code order. A site with no value is refused by its ID,
        or is NaN under `missing="drop"`.
        """
        if missing not in ("error", "drop"):
            raise GeooccError(f'`missing` must be "error" or "drop", not \'{missing}\'.')
        recipe, geometry = self._recipe(name), unwrap(np.asarray(geometry, dtype=object), self.plane.source)
        values = np.full(len(geometry), np.nan)
        grid = self.grid
        if self.spacing is not None:
            grid = self.spacing.under_sites(geometry, self.plane)
        elif grid is None and recipe.distance:
            grid = _fine_lattice(geometry, self.plane)
        with closing(_sampler(recipe, season, grid, self.plane)) as sampler:
            covered = _overlaps(geometry, sampler, self.plane)
            tried = covered | (recipe.nearest is not None)
            values[tried] = summarise(
                sampler.cells, sampler.grid, geometry[tried], self.plane.source, classes=recipe.categorical
            )
            if missing == "error" and isinstance(sampler, RasterSampler) and (absent := np.isnan(values)).any():
                _refuse_absent(sampler, np.array(list(map(str, ids)), dtype=object), absent, covered)
        if not recipe.categorical:
            return pd.Series(values, name=name)
        positions, codes = pd.factorize(values, sort=True)
        merged, labels = pd.factorize(np.array([recipe.label(code) for code in codes], dtype=object))
        return pd.Series(pd.Categorical.from_codes(np.append(merged, -1)[positions], list(labels)), name=name)

    def to_json(self, folder: Path) -> dict[str, Any]:
        """Plain values, without the plane, for a model that is saved in `folder`."""
        return {
            "recipes": [recipe.to_json(folder) for recipe in self.recipes.values()],
            "grid": None if self.grid is None else self.grid.to_json(),
            "default_template": self.default_template,
            "season": self.season,
            "spacing": None if self.spacing is None else self.spacing.to_json(),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any], folder: Path, plane: Plane) -> Self:
        """What `to_json` described, for a model that now lies in `folder`. No layer is opened."""
        recipes = {item["name"]: Covariate.from_json(item, folder) for item in data["recipes"]}
        grid = None if data["grid"] is None else Grid.from_json(data["grid"])
        spacing = None if data.get("spacing") is None else Spacing.from_json(data["spacing"])
        return cls(recipes, grid, plane, bool(data["default_template"]), str(data["season"]), spacing)

    def _recipe(self, name: str) -> Covariate:
        if name not in self.recipes:
            raise GeooccError(f"There is no covariate layer called '{name}'. {suggestion(name, self.recipes)}")
        return self.recipes[name]

    def _inspected(self, to_label: Iterable[str]) -> Self:
        """Open each raster, to find the finest and to freeze class names, which a scenario's file may lack."""
        recipes, grids = dict(self.recipes), []
        for name, recipe in self.recipes.items():
            if recipe.distance:
                continue
            try:
                with closing(Band(recipe, self.season)) as band:
                    self.plane.require_match(band.grid.crs, band.title)
            except GeooccError as error:
                refuse(str(error))
                continue
            grids.append(band.grid)
            if recipe.has_classes and name in to_label:
                labels = class_names(band.path, band.number) | dict(recipe.labels)
                recipes[name] = replace(recipe, labels=tuple(sorted(labels.items())))
        if not (self.default_template and grids):
            return replace(self, recipes=recipes)
        areas = np.nan_to_num([cell_area(grid) for grid in grids], nan=np.inf)
        # Among rasters of the same nominal resolution the first wins, whatever their projections' distortions.
        return replace(self, recipes=recipes, grid=grids[int(np.argmax(areas <= areas.min() * 1.01))])


class Reader:
    """Reads covariates on windows of the template. Files open on first use and close with the reader."""

    def __init__(self, covariates: Covariates) -> None:
        self._covariates = covariates
        self._samplers: dict[tuple[str, str], RasterSampler | DistanceSampler] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Release every file."""
        while self._samplers:
            self._samplers.popitem()[1].close()

    def read(self, name: str, window: Window, season: str = "") -> np.ndarray:
        """Values or class codes, with NaN where missing: float32, or float64 if the raster's values need it."""
        covariates = self._covariates
        recipe = covariates._recipe(name)
        key = name, season if recipe.seasonal else ""
        sampler = self._samplers.pop(key, None) or _sampler(recipe, season, covariates.grid, covariates.plane)
        self._samplers[key] = sampler
        if len(self._samplers) > _OPEN_FILES:
            self._samplers.pop(next(iter(self._samplers))).close()
        return sampler.window(window)

    def label(self, name: str, code: float) -> str:
        """The level that `at_sites` gives to a class code."""
        return self._covariates._recipe(name).label(float(code))


def extract(
    points: Any,
    covariates: Any,
    *,
    id: str | None = None,
    template: Template | None = None,
    season: str | int | None = None,
    missing: str = "error",
    crs: Any = None,
) -> "GeoDataFrame":
    """Sample covariates at sites, exactly as a fit does.

    Parameters
    ----------
    points
        Point or polygon sites: a path, GeoDataFrame, shapely geometry, or surveys.
    covariates
        Names mapped to paths or to the project file's tables, such as ``{"path": "cover.tif", "categorical": True}``.
        Or one path, or a list of paths, which are named by their stems.
    id
        The column that names sites in messages. The default is the row number, from 1.
    template
        The raster whose cells the covariates are resampled to, or ``{"crs": ..., "resolution": ...}``. The default is
        the finest covariate.
    season
        Replaces ``{season}`` in paths.
    missing
        "error" refuses sites that lie outside a raster or on nodata. "drop" leaves their values empty.
    crs
        The CRS of sites that have none. The default is that of the first raster, for bare shapely geometry.

    Returns
    -------
    GeoDataFrame
        The sites, in their own order and CRS, with a column added for each covariate.
    """
    recipes = {name: Covariate.parse(name, spec) for name, spec in _named(covariates).items()}
    label = "" if season is None else str(season)
    if hasattr(points, "site_ids") and hasattr(points, "plane"):
        frame, id, plane = _survey_sites(points), "site", points.plane
    else:
        frame = _sites(points, crs, [recipe.file(label) for recipe in recipes.values() if not recipe.distance])
        plane = Plane.around(site_points(unwrap(frame.geometry.to_numpy(), frame.crs)), frame.crs)
    if id is not None and id not in frame.columns:
        raise GeooccError(f"The sites have no column '{id}'. {suggestion(id, frame.columns)}")
    taken = {str(column).casefold() for column in frame.columns}
    if clashes := [name for name in recipes if name.casefold() in taken]:
        raise GeooccError(
            f"The sites already have a column called {listing(clashes)}. Give the covariate another name."
        )
    ids = np.arange(1, len(frame) + 1) if id is None else frame[id].to_numpy()
    geometry = frame.geometry.to_numpy()
    if missing == "error" and (lost := ids[~np.isfinite(site_points(geometry)).all(axis=1)]).size:
        refuse(f'Sites {listing(lost)} have no coordinates. Add them, or set `missing = "drop"`.', lost)
    sampled = Covariates.create(recipes, plane, template=template, seasons=(label,))
    for name, recipe in recipes.items():
        # With no map to agree with, a distance is measured from the site itself.
        source = replace(sampled, grid=None) if recipe.distance and template is None else sampled
        frame[name] = source.at_sites(name, geometry, ids, season=label, missing=missing).array
    return frame


def _sampler(recipe: Covariate, season: str, grid: Grid | None, plane: Plane) -> RasterSampler | DistanceSampler:
    if not recipe.distance:
        return RasterSampler(recipe, season, grid, plane)
    if grid is None:
        raise GeooccError(f"{recipe.what} is a distance, which needs a template to be mapped on. Give one.")
    return DistanceSampler(recipe, season, grid, plane)


def _fine_lattice(geometry: np.ndarray, plane: Plane) -> Grid:
    """For distances with no template: cells so small that a point is its own centre, or that sample polygons well."""
    shapes = transform_geometry(geometry[shapely.get_dimensions(geometry) == 2], plane.source, plane.crs)
    bounds = shapely.bounds(shapes)
    sizes = (bounds[:, 2:] - bounds[:, :2]).max(axis=1)
    side = max(np.median(sizes) / 32, sizes.max() / 2000) if len(sizes) else 2.0**-30
    return Grid((side, 0.0, -side / 2, 0.0, -side, side / 2), 1, 1, plane.crs)


def _overlaps(geometry: np.ndarray, sampler: RasterSampler | DistanceSampler, plane: Plane) -> np.ndarray:
    """Which sites have a vertex, or their inner point, on the layer."""
    covered = sampler.covers(site_points(geometry), plane)
    doubtful = np.flatnonzero(~covered)
    xy, owner = shapely.get_coordinates(geometry[doubtful], return_index=True)
    covered[doubtful[owner[sampler.covers(xy, plane)]]] = True
    return covered


def _refuse_absent(sampler: RasterSampler, ids: np.ndarray, absent: np.ndarray, covered: np.ndarray) -> None:
    recipe, path = sampler.recipe, sampler.band.path
    search = 'add `nearest = "100 m"` to the covariate to use' if recipe.nearest is None else "raise `nearest` to reach"
    remedy = f'{search} the nearest valid cell, or set `missing = "drop"` to leave such sites out.'

    def subject(sites: np.ndarray) -> str:
        return f"site {sites[0]} lies" if len(set(sites)) == 1 else f"sites {listing(sites)} lie"

    if (outside := ids[absent & ~covered]).size:
        advice = f"Use a raster that covers every site, {remedy}"
        if not covered.any():
            advice = (
                f"No site is on it, so check its CRS, which is {crs_name(sampler.source.crs)}, the surveys' CRS, "
                "and that x and y are not swapped."
            )
        refuse(f"{recipe.what}: {subject(outside)} outside the raster {path}. {advice}", outside)
    if (blank := ids[absent & covered]).size:
        refuse(f"{recipe.what}: {subject(blank)} on nodata in {path}. Correct the position, {remedy}", blank)


def _named(covariates: Any) -> Mapping[str, Any]:
    if isinstance(covariates, Mapping):
        return covariates
    paths = list(covariates) if isinstance(covariates, list | tuple) else [covariates]
    if not all(map(is_path, paths)):
        raise GeooccError('Give covariates as paths, or as a mapping such as {"elev": "dem.tif"}.')
    names = [Path(path).stem.replace("{season}", "").strip("_-. ") for path in paths]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise GeooccError(f"Several rasters are called {listing(repeated)}. Give each a name of its own.")
    return dict(zip(names, paths, strict=True))


def _survey_sites(surveys: Any) -> "GeoDataFrame":
    from geopandas import GeoDataFrame

    if surveys.geometry is None:
        raise GeooccError("The surveys have no coordinates to sample at. Give their `x`, `y` and `crs`.")
    geometry = np.asarray(surveys.geometry, dtype=object)
    return GeoDataFrame({"site": list(surveys.site_ids)}, geometry=geometry, crs=surveys.plane.source)


def _sites(points: Any, crs: Any, rasters: list[Path]) -> "GeoDataFrame":
    frame = read_layer(points, what="the sites", kinds=("Point", "Polygon"), prefer="sites")
    bare = frame.attrs.pop(BARE, False)
    if frame.crs is not None:
        if crs is not None and not same_crs(frame.crs, parse_crs(crs)):
            raise GeooccError(f"The sites are in {crs_name(frame.crs)}, but `crs` says {crs}. Leave `crs` out.")
        return frame
    if crs is None and bare and rasters:
        crs = Grid.of(rasters[0], what="The first covariate").crs
    return frame.set_crs(parse_crs(crs))

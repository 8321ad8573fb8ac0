"""The rasters, regions and mesh that a model is given, brought into the surveys' plane."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from geoocc.errors import GeooccError, listing, suggestion
from geoocc.gis.covariates import Covariates
from geoocc.gis.crs import Plane, transform_xy
from geoocc.gis.footprints import site_points
from geoocc.gis.regions import Regions, read_regions
from geoocc.model.model import Model
from geoocc.model.terms import Regional
from geoocc.surveys import Surveys


def gather_layers(
    surveys: Surveys, covariates: Mapping[str, Any], regions: Mapping[str, Any], template: Any
) -> tuple[Covariates | None, dict[str, Regions]]:
    """Open the covariates and read the regions."""
    for given, what in ((covariates, "covariates"), (regions, "regions")):
        if not isinstance(given, Mapping):
            raise GeooccError(f'`{what}` must map names to layers, such as {{"name": "path"}}.')
    if twice := set(covariates) & set(regions):
        raise GeooccError(f"'{listing(twice)}' names both a covariate and a region layer. Rename one.")
    unplaced = [*covariates, *(name for name in regions if not surveys.has(name))]
    if surveys.plane is None and unplaced:
        raise GeooccError(
            f"The layer '{unplaced[0]}' needs the sites' coordinates. Give `x`, `y` and `crs`, or use a point layer."
        )
    read = {name: read_region_layer(name, given, surveys.plane) for name, given in regions.items()}
    if surveys.plane is None:
        return None, read
    for name, layer in read.items():
        refuse_swapped(surveys, layer.crs, layer.covers, f"the regions of '{name}'")
    first = surveys.seasons[surveys.season.min() :]
    opened = Covariates.create(covariates, surveys.plane, template=template, seasons=first)
    if grid := opened.grid:
        what = "the covariates" if template is None else "the template"
        refuse_swapped(surveys, grid.crs, lambda xy: grid.covers(*grid.positions(xy)), what)
    return opened, read


def read_region_layer(name: str, given: Any, plane: Plane | None) -> Regions:
    """Read one entry of `regions`: a layer, or a mapping with its `path`, `id` and `neighbours`."""
    options = options_of(given, ("path", "id", "neighbours"), f"Region layer '{name}'")
    if "path" not in options:
        raise GeooccError(f"Region layer '{name}' has no `path`.")
    return read_regions(options["path"], id=options.get("id"), plane=plane, neighbours=options.get("neighbours"))


def linked_layers(model: Model) -> list[str]:
    """The names of the region layers whose neighbours the model uses."""
    return list(dict.fromkeys(term.group for _, term in model.terms if isinstance(term, Regional)))


def refuse_swapped(surveys: Surveys, crs: Any, covers: Callable[[np.ndarray], np.ndarray], what: str) -> None:
    """Only a layer can show that x and y are swapped at every site. `covers` flags points in `crs` that are on it."""
    assert surveys.geometry is not None and surveys.plane is not None
    xy, source = site_points(surveys.geometry), surveys.plane.source
    off = ~covers(transform_xy(xy, source, crs))
    if off.mean() > 0.5 and covers(transform_xy(xy[:, ::-1], source, crs)).mean() > 0.9:
        raise GeooccError(
            f"{surveys.source}: site {listing(surveys.site_ids[off])} is outside {what}, but would be inside if x and "
            "y were swapped. x is easting or longitude, and y northing or latitude.",
            surveys.site_ids[off],
        )


def options_of(given: Any, known: tuple[str, ...], what: str) -> dict[str, Any]:
    options = dict(given) if isinstance(given, Mapping) else {"path": given}
    if unknown := [key for key in options if key not in known]:
        raise GeooccError(f"{what} has an unknown key '{unknown[0]}'. {suggestion(unknown[0], known)}")
    return {key: value for key, value in options.items() if value is not None}

"""The rasters, regions and mesh that a model is given, brought into the surveys' plane."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from geoocc.errors import GeooccError, GeooccWarning, listing, refuse, suggestion
from geoocc.gis.covariates import Covariates
from geoocc.gis.crs import Plane, transform_xy
from geoocc.gis.footprints import site_points
from geoocc.gis.mesh import Mesh, read_mesh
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
        _refuse_swapped(surveys, layer.crs, layer.covers, f"the regions of '{name}'")
    first = surveys.seasons[surveys.season.min() :]
    opened = Covariates.create(covariates, surveys.plane, template=template, seasons=first)
    if grid := opened.grid:
        what = "the covariates" if template is None else "the template"
        _refuse_swapped(surveys, grid.crs, lambda xy: grid.covers(*grid.positions(xy)), what)
    return opened, read


def read_region_layer(name: str, given: Any, plane: Plane | None) -> Regions:
    """Read one entry of `regions`: a layer, or a mapping with its `path`, `id` and `neighbours`."""
    options = _options(given, ("path", "id", "neighbours"), f"Region layer '{name}'")
    if "path" not in options:
        raise GeooccError(f"Region layer '{name}' has no `path`.")
    return read_regions(options["path"], id=options.get("id"), plane=plane, neighbours=options.get("neighbours"))


def linked_layers(model: Model) -> list[str]:
    """The names of the region layers whose neighbours the model uses."""
    return list(dict.fromkeys(term.group for _, term in model.terms if isinstance(term, Regional)))


def _refuse_swapped(surveys: Surveys, crs: Any, covers: Callable[[np.ndarray], np.ndarray], what: str) -> None:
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


def _options(given: Any, known: tuple[str, ...], what: str) -> dict[str, Any]:
    options = dict(given) if isinstance(given, Mapping) else {"path": given}
    if unknown := [key for key in options if key not in known]:
        raise GeooccError(f"{what} has an unknown key '{unknown[0]}'. {suggestion(unknown[0], known)}")
    return {key: value for key, value in options.items() if value is not None}


def make_mesh(surveys: Surveys, given: Any, *, needed: bool) -> Mesh | None:
    """Read the mesh, or build it. Without a field it only says how far the maps go, and need not hold every site."""
    from geoocc.gis.meshing import build_mesh

    if surveys.plane is None or surveys.xy is None:
        return None
    options = _options(given, ("path", "boundary", "max_edge", "buffer"), "The mesh")
    if "path" in options:
        if clash := options.keys() & {"max_edge", "buffer"}:
            raise GeooccError(f"The mesh has both a `path` and `{clash.pop()}`. Read a mesh or build one, not both.")
        mesh = read_mesh(options["path"]).to_plane(surveys.plane)
        if "boundary" in options:
            from geoocc.gis.layers import dissolve, read_polygons

            outline = surveys.plane.adopt(read_polygons(options["boundary"], what="the boundary"), "the boundary")
            mesh = Mesh(mesh.nodes, mesh.triangles, mesh.crs, dissolve(outline.geometry.to_numpy()))
    elif needed or options:
        mesh = build_mesh(options.pop("boundary", None), sites=surveys, plane=surveys.plane, **options)
    else:
        return None
    what = "the mesh" if mesh.boundary is None else "the boundary"
    _refuse_swapped(surveys, mesh.crs, mesh.covers, what)
    off = surveys.site_ids[mesh.locate(surveys.xy)[0] < 0]
    if not needed and len(off) == len(surveys.site_ids):
        message = f"No site is inside {what}, so the maps show ground that was never surveyed. Check the CRS of both."
        warnings.warn(message, GeooccWarning, stacklevel=2)
    if needed and off.size:
        refuse(
            f"These sites are off the mesh: {listing(off)}. Check their coordinates and the CRS, or use a mesh or "
            "boundary that covers them.",
            off,
        )
    return mesh

"""The rasters, regions and mesh that a model is given, brought into the surveys' plane."""

from collections.abc import Mapping
from typing import Any

from geoocc.errors import GeooccError, listing, refuse, suggestion
from geoocc.gis.covariates import Covariates
from geoocc.gis.mesh import Mesh, read_mesh
from geoocc.gis.regions import Regions, read_regions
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
    read = {}
    for name, given in regions.items():
        options = _options(given, ("path", "id"), f"Region layer '{name}'")
        if "path" not in options:
            raise GeooccError(f"Region layer '{name}' has no `path`.")
        read[name] = read_regions(options["path"], id=options.get("id"), plane=surveys.plane)
    if surveys.plane is None:
        return None, read
    first = surveys.seasons[surveys.season.min() :]
    return Covariates.create(covariates, surveys.plane, template=template, seasons=first), read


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
    if needed and (off := surveys.site_ids[mesh.locate(surveys.xy)[0] < 0]).size:
        refuse(
            f"These sites are off the mesh: {listing(off)}. Check their coordinates and the CRS, or use a mesh or "
            "boundary that covers them.",
            off,
        )
    return mesh

"""The algorithms that do one GIS step alone."""

from __future__ import annotations

from typing import Any

from qgis.core import QgsProcessingParameterEnum, QgsProcessingParameterFile, QgsProcessingParameterRasterLayer

from . import PluginError
from . import parameters as ask
from .algorithm import Algorithm, scratch_folder
from .exporting import covariate_recipes, export_barrier, export_source, raster_file
from .parameters import Choices

_SHAPES = ("hexagon", "square")


class BuildMesh(Algorithm):
    """Builds the triangles on which a spatial field is modelled: fine in the study area, and coarse around it.

    Give a study area, sites, or both. Fit model builds a mesh by itself, so use this to look at one first, or to share
    one between models. Keep the longest edge below a third of the distance over which occupancy is similar.
    """

    key, title, preparatory = "buildmesh", "Build mesh", True

    def inputs(self) -> list[Any]:
        return [
            ask.source("BOUNDARY", "Study area", ask.POLYGONS),
            ask.source("SITES", "Sites", ask.POINTS),
            ask.text("MAX_EDGE", "Longest edge in the study area", hint=ask.DISTANCE_HINT),
            *ask.advanced(
                ask.text("OUTER_EDGE", "Longest edge in the outer buffer", hint=ask.DISTANCE_HINT),
                ask.text("BUFFER", "Width of the outer buffer", hint=ask.DISTANCE_HINT),
                *ask.barriers(),
            ),
            ask.layer_output("Mesh", ask.POLYGONS),
        ]

    def work(self, choices: Choices) -> dict[str, Any]:
        out, scratch = choices.output_layer(), scratch_folder()
        boundary = export_source(choices, "BOUNDARY", scratch / "boundary.gpkg")
        sites = export_source(choices, "SITES", scratch / "sites.gpkg")
        inner, outer, buffer = (choices.text(name).strip() for name in ("MAX_EDGE", "OUTER_EDGE", "BUFFER"))
        if not (boundary or sites):
            raise PluginError("A mesh needs a study area, or sites to build around. Choose one, or both.")
        if outer and not inner:
            raise PluginError("Give the longest edge in the study area too, or leave the outer buffer's empty.")
        options = {"sites": boundary and sites, "max-edge": [inner, outer], "buffer": buffer, "out": out}
        barrier = export_barrier(choices, scratch / "barrier.gpkg")
        options["barrier"] = "true" if barrier is True else barrier or None
        self.geoocc(choices, "mesh", [boundary or sites], options)
        return self.layer_written(out, {"mesh": "Mesh"})


class ExtractCovariates(Algorithm):
    """Adds a field to the sites for each raster, with the values that a fit would use.

    Rasters on different grids are brought to the finest. A polygon gets the mean, or the commonest class, of the cells
    under it. A site outside a raster or on nodata is an error that names the site, unless you choose to leave its
    value empty.
    """

    key, title, preparatory = "extractcovariates", "Extract covariates", True

    def inputs(self) -> list[Any]:
        return [
            ask.source("SITES", "Sites", ask.POINTS, ask.POLYGONS, optional=False),
            ask.field("ID", "Site ID", "SITES", hint="It names the sites in messages."),
            *ask.covariate_layers(),
            ask.text("RADIUS", "Average the rasters of numbers within", hint=ask.DISTANCE_HINT),
            ask.flag("DROP", "Leave missing values empty"),
            *ask.advanced(
                ask.text("NEAREST", "On nodata, take the nearest cell within", hint=ask.DISTANCE_HINT),
                QgsProcessingParameterRasterLayer("TEMPLATE", "Raster whose grid to sample on", optional=True),
            ),
            ask.layer_output("Sites with covariates"),
        ]

    def work(self, choices: Choices) -> dict[str, Any]:
        out, scratch = choices.output_layer(), scratch_folder()
        sites = export_source(choices, "SITES", scratch / "sites.gpkg")
        recipes = covariate_recipes(choices, scratch, choices.source("SITES").fields().names())
        if not recipes:
            raise PluginError("Choose at least one raster, or a layer to measure the distance to.")
        radius, nearest, template = choices.text("RADIUS"), choices.text("NEAREST"), choices.raster("TEMPLATE")
        classes, distances = ([name for name in recipes if key in recipes[name]] for key in ("categorical", "distance"))
        rasters = [name for name in recipes if name not in distances]
        options = {
            "categorical": classes,
            "distance": distances,
            "band": [f"{name}={recipe['band']}" for name, recipe in recipes.items() if "band" in recipe],
            "radius": [f"{name}={radius}" for name in rasters if radius and name not in classes],
            "nearest": [f"{name}={nearest}" for name in rasters if nearest],
            "template": None if template is None else raster_file(choices, template, scratch / "template.tif"),
            "missing": "drop" if choices.flag("DROP") else None,
            "id": choices.text("ID"),
            "out": out,
        }
        self.geoocc(choices, "extract", [sites, *(f"{name}={one['path']}" for name, one in recipes.items())], options)
        return self.layer_written(out, {"covariates": "Sites with covariates"})


class NeighbourGraph(Algorithm):
    """Draws a line between each pair of regions that a regional model treats as neighbours.

    Regions are neighbours if they touch, even at a corner or across a sliver. An island has none. To change that, edit
    a copy of the .gal file that is written beside the output, and choose it here to check and draw it.

    With a cell size, the polygons are first cut into hexagons or squares, which can serve as the regions in Fit model.
    """

    key, title, preparatory = "neighbourgraph", "Neighbour graph", True

    def inputs(self) -> list[Any]:
        return [
            ask.source("REGIONS", "Regions, or an area to cut into cells", ask.POLYGONS, optional=False),
            ask.field("ID", "Region ID", "REGIONS"),
            ask.text("SIZE", "Cut into cells of this size", hint=ask.DISTANCE_HINT),
            QgsProcessingParameterEnum("SHAPE", "Shape of the cells", ["Hexagons", "Squares"], defaultValue=0),
            QgsProcessingParameterFile("NEIGHBOURS", "Edited neighbours", optional=True, fileFilter="GAL (*.gal)"),
            ask.layer_output("Neighbours"),
        ]

    def work(self, choices: Choices) -> dict[str, Any]:
        out, size = choices.output_layer(), choices.text("SIZE").strip()
        regions = export_source(choices, "REGIONS", scratch_folder() / "regions.gpkg")
        options = {"size": size, "shape": _SHAPES[choices.position("SHAPE")]} if size else {"id": choices.text("ID")}
        if choices.text("NEIGHBOURS"):
            options["neighbours"] = str(choices.file("NEIGHBOURS"))
        self.geoocc(choices, "neighbours", [regions], options | {"out": out})
        return self.layer_written(out, {"links": "Neighbour links", "regions": "Regions"})

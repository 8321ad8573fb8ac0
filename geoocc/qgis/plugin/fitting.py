"""The algorithms that fit a model: from layers and fields, or from a project file."""

from __future__ import annotations

import csv
import json
from pathlib import Path
from typing import Any

from qgis.core import (
    QgsProcessingOutputFile,
    QgsProcessingOutputHtml,
    QgsProcessingOutputMultipleLayers,
    QgsProcessingOutputNumber,
    QgsProcessingParameterCrs,
    QgsProcessingParameterEnum,
    QgsProcessingParameterFile,
    QgsProcessingParameterNumber,
)

from . import parameters as ask
from .algorithm import Algorithm
from .formulas import MODELS, with_season_noise
from .loading import folder_results
from .parameters import Choices
from .project_file import NAME, drafting, to_toml
from .tables import METHODS, PARTS, project_tables


class _Fitting(Algorithm):
    def outputs(self) -> list[Any]:
        return [
            QgsProcessingOutputHtml("REPORT", "Report"),
            QgsProcessingOutputFile("MODEL", "Fitted model"),
            QgsProcessingOutputMultipleLayers("MAPS", "Maps"),
            QgsProcessingOutputNumber("FAILED_CHECKS", "Failed checks"),
        ]

    def collect(self, choices: Choices, folder: Path) -> dict[str, Any]:
        """Warn of the failed checks, choose the layers to load, and name the outputs."""
        results, failures = [], 0
        for place in [folder, *_species_folders(folder)]:
            record = json.loads((place / "fit.json").read_bytes()) if (place / "fit.json").is_file() else {}
            failed = [check for check in record.get("checks", []) if check["passed"] is False]
            for check in failed:
                species = "" if place == folder else f" for {place.name}"
                choices.feedback.pushWarning(f"Failed check{species}: {check['message']} {check['advice']}")
            failures += len(failed)
            results += folder_results(place, failed=len(failed), shown=place == folder)
        self.results = results if choices.flag("LOAD") else ()
        files = {"REPORT": folder / "report.html", "MODEL": folder / "model.geoocc"}
        maps = [result.source for result in results if result.raster and result.band == 1]
        found = {name: str(path) for name, path in files.items() if path.is_file()}
        return {"OUTPUT": str(folder), "MAPS": maps, "FAILED_CHECKS": failures, **found}


def _species_folders(folder: Path) -> list[Path]:
    if not (table := folder / "species.csv").is_file() or (folder / "fit.json").is_file():
        return []
    with table.open(encoding="utf-8-sig", newline="") as file:
        return [folder / row["folder"] for row in csv.DictReader(file) if row.get("folder")]


class RunProject(_Fitting):
    """Fits the model that a geoocc project file describes, and loads its maps.

    A project file can say more than the Fit model dialog: priors, means within a radius, rasters for each season,
    camera-trap and eBird formats, or many species. To start one, edit the qgis-fit.toml that Fit model leaves.

    With 'Only check the inputs', nothing is fitted, and every problem in the inputs is listed at once.
    """

    key, title = "runproject", "Run a project file"

    def inputs(self) -> list[Any]:
        project = QgsProcessingParameterFile("PROJECT", "Project file", fileFilter="geoocc projects (*.toml)")
        return [project, ask.flag("CHECK", "Only check the inputs"), *ask.results_folder()]

    def work(self, choices: Choices) -> dict[str, Any]:
        folder, checking = choices.output_folder(), choices.flag("CHECK")
        self.geoocc(choices, "check" if checking else "run", [choices.file("PROJECT")], {"out": folder})
        return {"OUTPUT": str(folder)} if checking else self.collect(choices, folder)


class FitModel(_Fitting):
    """Fits an occupancy model to repeated surveys, and maps the chance that the species is present.

    Surveys: a long table has a row for each visit, so choose the site ID and one detection field. A wide table has a
    row for each site, so choose a detection field for each visit. A detection is 1, a non-detection 0, and a visit that
    was not made is empty.

    Positions come from the surveys' points or polygons, from a separate layer of sites, or from X and Y fields (under
    Advanced Parameters).

    Rasters explain where the species lives, and make the map. Detection fields, such as wind or date, explain how
    readily it is found.

    Model: start with Spatial. The regional models need regions, and those from Space-time down need a season field.
    With four seasons or more, the trend models allow for good and bad seasons.

    Read the failed checks in the log, and the report, before you use the map. The project file qgis-fit.toml is kept
    with the results, and repeats the run.
    """

    key, title = "fitmodel", "Fit model"

    def inputs(self) -> list[Any]:
        rasters, classes, distances = ask.covariate_layers()
        per_visit = "In a wide table, numbered fields such as wind1, wind2 count as one covariate."
        return [
            ask.source("SURVEYS", "Surveys", ask.TABLE, hint="Points, polygons or a plain table.", optional=False),
            ask.field("SITE", "Site ID", "SURVEYS", hint="Only a wide table with one season can do without."),
            ask.field(
                "DETECTIONS", "Detections (one field, or one per visit)", "SURVEYS", several=True, optional=False
            ),
            ask.field("SEASON", "Season, such as the year", "SURVEYS", hint="Leave empty for a single season."),
            QgsProcessingParameterEnum("KIND", "Model", [model.label for model in MODELS], defaultValue=0),
            rasters,
            classes,
            ask.field("DETECTION_FIELDS", "Fields that affect detection", "SURVEYS", several=True, hint=per_visit),
            ask.source("BOUNDARY", "Study area", ask.POLYGONS, hint="The maps stop at its edge."),
            ask.source("REGIONS", "Regions", ask.POLYGONS, hint="Each gets an effect that its neighbours share."),
            ask.field("REGION_ID", "Region ID", "REGIONS"),
            *ask.advanced(*_more_about_surveys(), distances, *ask.barriers(), *_more_about_the_model()),
            *ask.results_folder(),
        ]

    def outputs(self) -> list[Any]:
        return [*super().outputs(), QgsProcessingOutputFile("PROJECT", "Project file")]

    def work(self, choices: Choices) -> dict[str, Any]:
        folder = choices.output_folder()
        with drafting(folder) as draft:
            tables = project_tables(choices, draft.layers)
            if MODELS[choices.position("KIND")].trend and not choices.text("OCCUPANCY_FORMULA").strip():
                seasons = choices.distinct_values("SURVEYS", "SEASON")
                model = tables["model"]
                model["occupancy"] = with_season_noise(model["occupancy"], choices.text("SEASON"), seasons)
            text = to_toml(tables, folder)
            draft.project.write_text(text, encoding="utf-8")
            choices.feedback.pushConsoleInfo(text)
            self.geoocc(choices, "run", [draft.project], {"out": folder})
        choices.feedback.pushInfo(f"The project file is kept as {folder / NAME}")
        return self.collect(choices, folder) | {"PROJECT": str(folder / NAME)}


def _more_about_surveys() -> list[Any]:
    unmapped = "A field is known only at the sites, so it cannot be mapped. Prefer a raster."
    return [
        ask.field("X", "X or longitude, in a plain table", "SURVEYS"),
        ask.field("Y", "Y or latitude, in a plain table", "SURVEYS"),
        QgsProcessingParameterCrs("CRS", "CRS of X and Y", optional=True),
        ask.flag("LOCAL", "Positions are on a local plane, with no CRS"),
        ask.source("SITES", "Separate layer of sites", ask.TABLE, hint="Joined to the surveys by the site ID."),
        ask.field("SITES_ID", "Site ID in that layer, if named differently", "SITES"),
        ask.field("TRIALS", "Trials, if detections are counts out of these", "SURVEYS", several=True),
        ask.text("SEASON_ORDER", "Seasons in order, if not numbers", hint="Such as: spring 19, autumn 19, spring 20"),
        ask.field("OBSERVERS", "Groups that affect detection, such as observers", "SURVEYS", several=True),
        ask.field("OCCUPANCY_FIELDS", "Fields that affect occupancy", "SURVEYS", several=True, hint=unmapped),
        ask.field("SITE_FIELDS", "Fields of the sites that affect occupancy", "SITES", several=True, hint=unmapped),
        ask.field("CLASS_FIELDS", "Chosen fields whose numbers are class codes", "SURVEYS", several=True),
        ask.flag("DROP", "Leave out visits and sites that lack a covariate"),
    ]


def _more_about_the_model() -> list[Any]:
    replaces = "It replaces what the other choices give. Layers go by their names, in `backticks` if need be."
    whole = QgsProcessingParameterNumber.Type.Integer
    return [
        ask.text("MAX_EDGE", "Longest mesh edge", hint=ask.DISTANCE_HINT),
        ask.source("MESH", "Mesh to use instead", ask.POLYGONS, hint="From Build mesh, or any layer of triangles."),
        *ask.map_grid(),
        *(ask.text(f"{part.upper()}_FORMULA", f"Formula for {part}", hint=replaces) for part in PARTS),
        QgsProcessingParameterEnum("METHOD", "Method", list(METHODS.values()), defaultValue=0),
        QgsProcessingParameterNumber("SEED", "Random seed", whole, defaultValue=1, minValue=0),
    ]

"""The tables of a project file, from the choices in the fit dialog."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from . import PluginError
from .exporting import covariate_recipes, export_barrier, export_mesh_boundary, export_source, export_table, raster_file
from .formulas import MODELS, Columns, build_formulas, distinct, term, writable
from .parameters import Choices

PARTS = ("occupancy", "detection", "colonisation", "extinction")
METHODS = {
    "auto": "Automatic: exact, unless an approximation proves as accurate",
    "laplace": "Laplace approximation",
    "mcmc": "MCMC",
    "ml": "Maximum likelihood",
}
_COVARIATE_FIELDS = ("DETECTION_FIELDS", "OBSERVERS", "OCCUPANCY_FIELDS", "SITE_FIELDS")


def project_tables(choices: Choices, folder: Path) -> dict[str, dict[str, Any]]:
    """Export the chosen layers into `folder`, and describe the run."""
    columns = Columns(choices.source("SURVEYS").fields().names())
    season = choices.text("SEASON")
    counts = {
        "detections": columns.detections(choices.fields("DETECTIONS")),
        "trials": columns.trials(choices.fields("TRIALS")),
    }
    occupancy = _field_terms(choices, "SURVEYS", "OCCUPANCY_FIELDS") + _field_terms(choices, "SITES", "SITE_FIELDS")
    detection = _field_terms(choices, "SURVEYS", "DETECTION_FIELDS", columns)
    detection += [term(columns.covariate(name), "iid") for name in choices.fields("OBSERVERS")]

    # In a formula, a layer hides a field of the same name.
    used = [season, *(name for parameter in _COVARIATE_FIELDS for name in choices.fields(parameter))]
    used += [columns.covariate(name) for key in ("DETECTION_FIELDS", "OBSERVERS") for name in choices.fields(key)]
    covariates = covariate_recipes(choices, folder, list(map(writable, used)))
    occupancy += [term(name, "" if "categorical" in recipe else "scale") for name, recipe in covariates.items()]
    regions = export_source(choices, "REGIONS", folder / "regions.gpkg")
    region = distinct("region", [*used, *covariates]) if regions else ""

    typed = {part: text for part in PARTS if (text := choices.text(f"{part.upper()}_FORMULA").strip())}
    model = MODELS[choices.position("KIND")]
    formulas = build_formulas(model, occupancy=occupancy, detection=detection, season=season, region=region)
    return {
        "surveys": _surveys(choices, folder, columns.renamed, counts, respell=used != list(map(writable, used))),
        "covariates": covariates,
        "regions": {region: {"path": regions, "id": choices.text("REGION_ID") or None}} if regions else {},
        "mesh": _mesh(choices, folder),
        "model": {
            **formulas,
            **typed,
            "method": list(METHODS)[choices.position("METHOD")],
            "seed": choices.whole_number("SEED"),
        },
        "maps": grid_options(choices, folder),
    }


def grid_options(choices: Choices, folder: Path) -> dict[str, Any]:
    """The choices of `map_grid`, which have the same names under [maps] and in `geoocc map`."""
    template = choices.raster("TEMPLATE")
    return {
        "template": None if template is None else raster_file(choices, template, folder / "template.tif"),
        "crs": choices.crs("MAP_CRS"),
        "resolution": choices.text("RESOLUTION").strip() or None,
    }


def _field_terms(choices: Choices, layer: str, parameter: str, columns: Columns | None = None) -> list[str]:
    """Numbers are standardised. Text is left for geoocc to tell, since QGIS reads a CSV file's numbers as text."""
    if not (picked := choices.fields(parameter)):
        return []
    if (source := choices.source(layer)) is None:
        raise PluginError(f"Choose the layer of sites that holds {', '.join(picked)}.")
    numeric = {field.name() for field in source.fields() if field.isNumeric() or field.isDateOrTime()}
    classes, functions = choices.fields("CLASS_FIELDS"), {}
    for name in picked:
        function = "C" if name in classes else "scale" if name in numeric else ""
        column = columns.covariate(name) if columns else name
        if function == "C" or column not in functions:
            functions[column] = function
    return [term(column, function) for column, function in functions.items()]


def _surveys(
    choices: Choices, folder: Path, renamed: dict[str, str], counts: dict[str, str | None], *, respell: bool
) -> dict[str, Any]:
    """With `respell`, the exported fields take the names that `writable` gave them in the formulas."""
    spell = writable if respell else str
    names = {key: choices.text(key.upper()) for key in ("site", "season", "x", "y")}

    def export(parameter: str, changes: dict[str, str]) -> Path | None:
        source = choices.source(parameter)
        fields = [] if source is None else source.fields().names()
        changes = {name: new for name in fields if (new := spell(changes.get(name, name))) != name}
        return export_table(choices, parameter, folder / f"{parameter.lower()}.gpkg", changes)

    return {
        "path": export("SURVEYS", renamed),
        "sites": export("SITES", {choices.text("SITES_ID"): names["site"]} if names["site"] else {}),
        **{key: spell(name) for key, name in (names | counts).items() if name},
        "season_order": choices.items("SEASON_ORDER") or None,
        "crs": "local" if choices.flag("LOCAL") else choices.crs("CRS"),
        "missing": "drop" if choices.flag("DROP") else None,
    }


def _mesh(choices: Choices, folder: Path) -> dict[str, Any]:
    boundary = folder / "boundary.gpkg"
    return {
        "path": export_source(choices, "MESH", folder / "mesh.gpkg"),
        "boundary": export_source(choices, "BOUNDARY", boundary) or export_mesh_boundary(choices, "MESH", boundary),
        "max_edge": choices.text("MAX_EDGE").strip() or None,
        "barrier": export_barrier(choices, folder / "barrier.gpkg"),
    }

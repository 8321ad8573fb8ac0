"""The algorithms that use a fitted model."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from qgis.core import QgsProcessingOutputMultipleLayers

from . import PluginError
from . import parameters as ask
from .algorithm import Algorithm, scratch_folder
from .exporting import export_source, raster_file
from .loading import map_results
from .parameters import Choices
from .tables import grid_options


def _question() -> list[Any]:
    names = "As in the model's formula. For several, separate them with commas, in the order of the rasters."
    return [
        ask.text("SEASONS", "Seasons", hint="Such as 2019, 2024. Empty means all. Later ones are forecasts."),
        ask.text("CHANGE", "Two seasons to compare", hint="Such as 2019, 2024."),
        ask.text("REPLACE", "Scenario: covariates to replace", hint=names),
        ask.layers("SCENARIO", "Scenario: rasters to use in their place", ask.RASTER),
    ]


def _options(choices: Choices, folder: Path) -> dict[str, Any]:
    """The command's options for `_question`."""
    change, layers = choices.items("CHANGE"), choices.layers("SCENARIO")
    names = [choices.text("REPLACE").strip()] if len(layers) == 1 else choices.items("REPLACE")
    if len(change) not in (0, 2):
        raise PluginError("Give two seasons to compare, with a comma between them, such as 2019, 2024.")
    if len(names) != len(layers) or not all(names):
        raise PluginError("A scenario needs one raster for each covariate that it replaces, and that covariate's name.")
    files = [raster_file(choices, layer, folder / f"scenario-{number}.tif") for number, layer in enumerate(layers)]
    swaps = [f"{name.strip('`')}={files[number]}" for number, name in enumerate(names)]
    return {"season": choices.items("SEASONS"), "change": tuple(change) or None, "covariate": swaps}


class PredictMap(Algorithm):
    """Makes maps from a fitted model, without fitting it again.

    Map chosen seasons or a forecast, the change between two seasons with the probability of decline, or a scenario in
    which a covariate is replaced, such as future land cover.

    Each raster has the bands mean, sd, lower, median and upper. The interval is 95%.
    """

    key, title = "predictmap", "Predict map"

    def inputs(self) -> list[Any]:
        return [
            ask.model_file(),
            *_question(),
            *ask.advanced(
                ask.text("ONLY", "Maps to make", hint="Such as occupancy, field. Empty means all."),
                *ask.map_grid(),
                ask.flag("LOGIT", "Give probabilities on the logit scale"),
            ),
            *ask.results_folder(),
        ]

    def outputs(self) -> list[Any]:
        return [QgsProcessingOutputMultipleLayers("MAPS", "Maps")]

    def work(self, choices: Choices) -> dict[str, Any]:
        model, folder, scratch = choices.file("MODEL"), choices.output_folder(), scratch_folder()
        options = _options(choices, scratch) | {"only": choices.items("ONLY"), "logit": choices.flag("LOGIT")}
        options |= grid_options(choices, scratch)
        printed = self.geoocc(choices, "map", [model], options | {"out": folder})
        maps = [Path(line.removeprefix("Wrote ")) for line in printed if line.startswith("Wrote ")]
        group = "geoocc scenario" if options["covariate"] else "geoocc prediction"
        self.results = map_results(maps, group) if choices.flag("LOAD") else ()
        return {"OUTPUT": str(folder), "MAPS": list(map(str, maps))}


class ZoneSummary(Algorithm):
    """Gives the mean occupancy in each polygon and season, its change, and the probability of decline.

    The 95% intervals come from joint draws of the whole map. Zonal statistics on the lower and upper bands of an
    occupancy raster would not give them.
    """

    key, title = "zonesummary", "Zone summary"

    def inputs(self) -> list[Any]:
        return [
            ask.model_file(),
            ask.source("ZONES", "Zones", ask.POLYGONS, optional=False),
            ask.field("ID", "Zone ID", "ZONES"),
            *_question(),
            ask.layer_output("Zone summary", ask.POLYGONS),
        ]

    def work(self, choices: Choices) -> dict[str, Any]:
        out, scratch = choices.output_layer(), scratch_folder()
        zones = export_source(choices, "ZONES", scratch / "zones.gpkg")
        options = _options(choices, scratch) | {"id": choices.text("ID"), "out": out}
        self.geoocc(choices, "zones", [choices.file("MODEL"), zones], options)
        return self.layer_written(out, {"zones": "Zone summary"})

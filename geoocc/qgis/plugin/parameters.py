"""The widgets of the dialogs, and the reading of what was chosen in them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qgis.core import (
    QgsProcessing,
    QgsProcessingFeatureSourceDefinition,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterCrs,
    QgsProcessingParameterDefinition,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterField,
    QgsProcessingParameterFile,
    QgsProcessingParameterFolderDestination,
    QgsProcessingParameterMultipleLayers,
    QgsProcessingParameterRasterLayer,
    QgsProcessingParameterString,
    QgsProcessingParameterVectorDestination,
    QgsProviderRegistry,
)

from . import PluginError

TABLE = QgsProcessing.SourceType.TypeVector
POINTS = QgsProcessing.SourceType.TypeVectorPoint
POLYGONS = QgsProcessing.SourceType.TypeVectorPolygon
SHAPES = QgsProcessing.SourceType.TypeVectorAnyGeometry
RASTER = QgsProcessing.SourceType.TypeRaster

DISTANCE_HINT = "A distance with its unit, such as 2 km or 300 m."


def hinted(parameter: Any, hint: str) -> Any:
    """The parameter, with a tooltip."""
    parameter.setHelp(hint)
    return parameter


def advanced(*parameters: Any) -> list[Any]:
    """The parameters, folded away under Advanced Parameters."""
    for parameter in parameters:
        parameter.setFlags(parameter.flags() | QgsProcessingParameterDefinition.Flag.FlagAdvanced)
    return list(parameters)


def is_advanced(parameter: Any) -> bool:
    return bool(parameter.flags() & QgsProcessingParameterDefinition.Flag.FlagAdvanced)


def source(name: str, label: str, *kinds: Any, hint: str = "", optional: bool = True) -> Any:
    return hinted(QgsProcessingParameterFeatureSource(name, label, list(kinds), optional=optional), hint)


def field(name: str, label: str, of: str, *, hint: str = "", several: bool = False, optional: bool = True) -> Any:
    options = {"parentLayerParameterName": of, "allowMultiple": several, "optional": optional}
    return hinted(QgsProcessingParameterField(name, label, **options), hint)


def layers(name: str, label: str, kind: Any, *, hint: str = "") -> Any:
    return hinted(QgsProcessingParameterMultipleLayers(name, label, kind, optional=True), hint)


def text(name: str, label: str, *, hint: str = "") -> Any:
    return hinted(QgsProcessingParameterString(name, label, optional=True), hint)


def flag(name: str, label: str, *, hint: str = "", default: bool = False) -> Any:
    return hinted(QgsProcessingParameterBoolean(name, label, default), hint)


def barriers() -> list[Any]:
    hint = "Neighbouring places on opposite sides are then not taken to be alike."
    return [
        flag("BARRIER_OUTSIDE", "Everything outside the study area is a barrier, such as the sea", hint=hint),
        source("BARRIER", "Or a layer of barriers, such as lakes", POLYGONS, hint=hint),
    ]


def model_file() -> Any:
    parameter = QgsProcessingParameterFile("MODEL", "Fitted model", fileFilter="geoocc models (*.geoocc)")
    return hinted(parameter, "The file model.geoocc in a folder of results.")


def results_folder() -> list[Any]:
    folder = QgsProcessingParameterFolderDestination("OUTPUT", "Folder for the results")
    hint = "A temporary folder is deleted when QGIS closes."
    return [flag("LOAD", "Add the results to the map", default=True), hinted(folder, hint)]


def covariate_layers() -> list[Any]:
    return [
        layers("RASTERS", "Rasters of numbers (such as elevation)", RASTER, hint="Any mix of grids and CRSs."),
        layers(
            "CLASS_RASTERS", "Rasters of classes (such as land cover)", RASTER, hint="The legend names the classes."
        ),
        *advanced(layers("DISTANCES", "Distance to the features of (such as roads)", SHAPES)),
    ]


def map_grid() -> list[Any]:
    crs = QgsProcessingParameterCrs("MAP_CRS", "CRS of the maps, in place of that raster", optional=True)
    size = "A distance with its unit, such as 1 km. For a CRS in degrees, a number of degrees."
    return [
        QgsProcessingParameterRasterLayer("TEMPLATE", "Raster whose grid the maps take", optional=True),
        hinted(crs, "It needs a cell size."),
        text("RESOLUTION", "Cell size of the maps, in place of that raster", hint=size),
    ]


def layer_output(label: str, kind: Any = SHAPES) -> Any:
    return QgsProcessingParameterVectorDestination("OUTPUT", label, kind)


def file_of(layer: Any) -> Path | None:
    """The file that a layer is read from, if there is one."""
    name = QgsProviderRegistry.instance().decodeUri(layer.providerType(), layer.source()).get("path")
    return Path(name).absolute() if name and Path(name).exists() else None


@dataclass(frozen=True)
class Choices:
    """One run's parameters, and where to report on it."""

    algorithm: Any
    parameters: dict[str, Any]
    context: Any
    feedback: Any

    def _read(self, kind: str, name: str) -> Any:
        return getattr(self.algorithm, f"parameterAs{kind}")(self.parameters, name, self.context)

    def text(self, name: str) -> str:
        return self._read("String", name) or ""

    def items(self, name: str) -> list[str]:
        """Text split at commas or semicolons."""
        return [item.strip() for item in re.split("[,;]", self.text(name)) if item.strip()]

    def flag(self, name: str) -> bool:
        return self._read("Boolean", name)

    def whole_number(self, name: str) -> int:
        return self._read("Int", name)

    def position(self, name: str) -> int:
        return self._read("Enum", name)

    def fields(self, name: str) -> list[str]:
        return [one for one in self._read("Strings", name) if one]

    def distinct_values(self, layer: str, name: str) -> int:
        """How many different values the field chosen in `name` has in a source, not counting empty ones."""
        source = self.source(layer)
        values = source.uniqueValues(source.fields().lookupField(self.text(name)))
        return len({str(value).strip() for value in values} - {"", "NULL", "None", "NA"})

    def crs(self, name: str) -> str | None:
        """An EPSG code, or else WKT, since QGIS's codes for a user's own CRSs mean nothing elsewhere."""
        crs = self._read("Crs", name)
        if not crs.isValid():
            return None
        return crs.authid() if crs.authid().startswith("EPSG:") else crs.toWkt(crs.WktVariant.WKT_PREFERRED)

    def file(self, name: str) -> Path:
        return Path(self._read("File", name)).absolute()

    def output_folder(self) -> Path:
        return Path(self._read("FileOutput", "OUTPUT")).absolute()

    def output_layer(self) -> Path:
        """The file of a vector output. geoocc sees only copies of the inputs, so it cannot guard the originals."""
        path = Path(self._read("OutputLayer", "OUTPUT"))
        if path.suffix.lower() not in (".gpkg", ".csv"):
            raise PluginError(f"geoocc cannot write to {path}. Choose a file whose name ends in .gpkg.")
        if path.exists() and any(map(path.samefile, self._input_files())):
            raise PluginError(f"{path} is one of the inputs, which are never overwritten. Choose another output.")
        return path.absolute()

    def _input_files(self) -> list[Path]:
        found = []
        for definition in self.algorithm.parameterDefinitions():
            if definition.type() == "source":
                found.append(self.layer(definition.name()))
            elif definition.type() == "multilayer":
                found += self.layers(definition.name())
        return [file for layer in found if layer is not None and (file := file_of(layer)) is not None]

    def layer(self, name: str) -> Any:
        """The whole layer behind a source, even if only its selection is wanted."""
        given = self.parameters.get(name)
        given = given.source if isinstance(given, QgsProcessingFeatureSourceDefinition) else given
        return self.algorithm.parameterAsVectorLayer({name: given}, name, self.context)

    def source(self, name: str) -> Any:
        return self._opened("Source", name)

    def raster(self, name: str) -> Any:
        return self._opened("RasterLayer", name)

    def layers(self, name: str) -> list[Any]:
        found, given = self._read("LayerList", name), self.parameters.get(name)
        if len(found) < (len(given) if isinstance(given, list) else bool(given)):
            raise self._unreadable(name)
        return found

    def _opened(self, kind: str, name: str) -> Any:
        """Processing gives None both for an optional layer that was left out and for one that it cannot open."""
        found = self._read(kind, name)
        if found is None and self.parameters.get(name):
            raise self._unreadable(name)
        return found

    def _unreadable(self, name: str) -> PluginError:
        label = self.algorithm.parameterDefinition(name).description()
        return PluginError(f"{label}: QGIS cannot open {self.parameters[name]}. Check the path and the kind of layer.")

"""Layers as QGIS shows them, turned into files that geoocc can read."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from qgis.core import (
    Qgis,
    QgsFeatureRequest,
    QgsField,
    QgsFields,
    QgsPalettedRasterRenderer,
    QgsProcessingFeatureSource,
    QgsProcessingFeatureSourceDefinition,
    QgsProviderRegistry,
    QgsRasterFileWriter,
    QgsRasterPipe,
    QgsVectorFileWriter,
    QgsVectorLayer,
)

from . import Cancelled, PluginError
from .formulas import distinct
from .parameters import Choices, file_of

_TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods")
_BATCH = 5000


def export_source(choices: Choices, name: str, path: Path, renamed: Mapping[str, str] | None = None) -> Path | None:
    """Write a parameter's features to a GeoPackage, with its selection, filter, edits, joins and assigned CRS."""
    if (source := choices.source(name)) is None:
        return None
    # geoocc repairs invalid polygons, where Processing would stop or silently skip them.
    features = source.getFeatures(QgsFeatureRequest(), QgsProcessingFeatureSource.Flag.FlagSkipGeometryValidityChecks)
    return export_features(choices, source, features, path, renamed or {})


def export_table(choices: Choices, name: str, path: Path, renamed: Mapping[str, str] | None = None) -> Path | None:
    """As `export_source`, but an untouched CSV file or workbook is left for geoocc to read as it was typed."""
    if renamed or isinstance(choices.parameters.get(name), QgsProcessingFeatureSourceDefinition):
        return export_source(choices, name, path, renamed)
    layer = choices.layer(name)
    if layer is not None and layer.providerType() == "ogr" and not layer.isSpatial():
        parts = QgsProviderRegistry.instance().decodeUri("ogr", layer.source())
        file, sheet = Path(parts["path"]).absolute(), parts.get("layerName")
        touched = layer.isModified() or layer.subsetString() or layer.fields() != layer.dataProvider().fields()
        if file.suffix.lower() in _TABLES and file.is_file() and not (touched or parts.get("layerId")):
            return file.with_name(f"{file.name}|layername={sheet}") if sheet and sheet != file.stem else file
    return export_source(choices, name, path)


def export_barrier(choices: Choices, path: Path) -> Path | bool | None:
    """The value of the option `barrier`."""
    layer = export_source(choices, "BARRIER", path)
    if layer and choices.flag("BARRIER_OUTSIDE"):
        raise PluginError("Choose either everything outside the study area or a layer as the barrier, but not both.")
    return layer or choices.flag("BARRIER_OUTSIDE") or None


def export_mesh_boundary(choices: Choices, name: str, path: Path) -> Path | None:
    """The boundary that geoocc saved beside a mesh, which clips the maps but is not part of the mesh's layer."""
    layer = choices.layer(name)
    if layer is None or (file := file_of(layer)) is None or file.suffix.lower() != ".gpkg":
        return None
    saved = {one.name() for one in QgsProviderRegistry.instance().querySublayers(str(file))}
    if "mesh_boundary" not in saved or layer.source().partition("|layername=")[2] not in ("", "mesh"):
        return None
    boundary = QgsVectorLayer(f"{file}|layername=mesh_boundary", "the mesh's boundary", "ogr")
    return export_features(choices, boundary, boundary.getFeatures(), path, {}) if boundary.featureCount() else None


def export_features(choices: Choices, source: Any, features: Any, path: Path, renamed: Mapping[str, str]) -> Path:
    """Write features of a layer or source."""
    if source.featureCount() == 0:
        raise PluginError(f"{source.sourceName()} has no features. Check its filter and 'Selected features only'.")
    fields = QgsFields()
    for original in source.fields():
        field = QgsField(original)
        field.setName(renamed.get(original.name(), original.name()))
        field.setLength(0)  # A memory layer or a join can hold text that is longer than its field says.
        fields.append(field)
    options = QgsVectorFileWriter.SaveVectorOptions()
    options.driverName, options.layerName, options.fileEncoding = "GPKG", path.stem, "UTF-8"
    # The user's own `fid` stays an ordinary field: it may name the sites, or repeat after a merge.
    options.layerOptions = [
        f"FID={distinct('fid', fields.names())}",
        f"GEOMETRY_NAME={distinct('geom', fields.names())}",
        "SPATIAL_INDEX=NO",
    ]
    transforms = choices.context.transformContext()
    writer = QgsVectorFileWriter.create(str(path), fields, source.wkbType(), source.sourceCrs(), transforms, options)
    try:
        failed = writer.hasError() != QgsVectorFileWriter.WriterError.NoError
        while not failed and (batch := list(itertools.islice(features, _BATCH))):
            if choices.feedback.isCanceled():
                raise Cancelled
            failed = not writer.addFeatures(batch)
        if failed or not writer.flushBuffer():
            raise PluginError(f"Cannot copy {source.sourceName()} to {path}: {writer.errorMessage()}")
    finally:
        del writer  # This closes the file.
    return path


def raster_recipe(choices: Choices, layer: Any, path: Path, *, categorical: bool = False) -> dict[str, Any]:
    """A covariate's keys for a raster layer: the file, the band that is shown, and the legend's class names."""
    renderer = layer.renderer()
    bands = renderer.usesBands() if renderer is not None else []
    recipe: dict[str, Any] = {"path": raster_file(choices, layer, path)}
    if layer.bandCount() > 1:
        if len(bands) != 1:
            raise PluginError(
                f"{layer.name()} has {layer.bandCount()} bands. Show the one you want with a single-band style "
                "(Layer Properties > Symbology), or save it as a raster of its own."
            )
        recipe["band"] = bands[0]
        choices.feedback.pushInfo(f"{layer.name()}: using band {bands[0]}, which the layer shows.")
    if categorical:
        recipe["categorical"] = True
        if isinstance(renderer, QgsPalettedRasterRenderer):
            recipe["labels"] = _class_names(renderer.classes()) or None
    return recipe


def _class_names(classes: Iterable[Any]) -> dict[str, str]:
    names = {f"{one.value:.15g}": one.label.strip() for one in classes}
    labels = list(names.values())
    # geoocc merges classes that share a name, which a legend does not ask for.
    return {code: label for code, label in names.items() if label not in ("", code) and labels.count(label) == 1}


def raster_file(choices: Choices, layer: Any, path: Path) -> Path:
    """The layer's own file; or a copy at `path`, if it has none or QGIS overrides its CRS or nodata."""
    provider = layer.dataProvider()
    bands = range(1, layer.bandCount() + 1)
    overridden = layer.crs() != provider.crs() or any(provider.userNoDataValues(band) for band in bands)
    if layer.providerType() == "gdal" and Path(layer.source()).exists() and not overridden:
        return Path(layer.source()).absolute()
    if not layer.width() or provider.dataType(1) in (Qgis.DataType.ARGB32, Qgis.DataType.ARGB32_Premultiplied):
        raise PluginError(
            f"{layer.name()} is a picture of a map, with no values. Use a raster file, such as a GeoTIFF."
        )
    choices.feedback.pushInfo(f"Copying {layer.name()} to {path}, as QGIS shows it.")
    pipe, writer = QgsRasterPipe(), QgsRasterFileWriter(str(path))
    pipe.set(provider.clone())
    grid = layer.width(), layer.height(), layer.extent(), layer.crs()
    if writer.writeRaster(pipe, *grid, choices.context.transformContext()) != Qgis.RasterFileWriterResult.Success:
        raise PluginError(f"Cannot copy {layer.name()} to {path}. Check that the disk has room.")
    return path


def covariate_recipes(choices: Choices, folder: Path, taken: Iterable[str] = ()) -> dict[str, dict[str, Any]]:
    """A recipe for each layer of `parameters.covariate_layers`, named after it but unlike any of `taken`."""
    recipes: dict[str, dict[str, Any]] = {}
    classes = choices.layers("CLASS_RASTERS")
    for parameter in ("RASTERS", "CLASS_RASTERS", "DISTANCES"):
        for layer in choices.layers(parameter):
            name, copy = layer.name(), folder / f"covariate-{len(recipes) + 1}"
            if parameter == "DISTANCES":
                file = export_features(choices, layer, layer.getFeatures(), copy.with_suffix(".gpkg"), {})
                name, recipe = f"distance to {name}", {"path": file, "distance": True}
            elif parameter == "RASTERS" and layer in classes:
                raise PluginError(f"{name} is chosen both as numbers and as classes. Choose it once.")
            else:
                recipe = raster_recipe(choices, layer, copy.with_suffix(".tif"), categorical=layer in classes)
            recipes[distinct(name, [*taken, *recipes])] = recipe
    return recipes

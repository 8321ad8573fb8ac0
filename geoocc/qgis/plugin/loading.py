"""Results in the layer tree: named, ordered and styled, with only the main map showing."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from osgeo import gdal
from qgis.core import (
    QgsColorRampShader,
    QgsFeatureRequest,
    QgsGraduatedSymbolRenderer,
    QgsProcessingContext,
    QgsProcessingLayerPostProcessorInterface,
    QgsProviderRegistry,
    QgsRasterLayer,
    QgsRasterShader,
    QgsSingleBandPseudoColorRenderer,
    QgsVectorLayer,
)
from qgis.PyQt.QtGui import QColor

from . import failures

_SD_BAND = 2
# Cynthia Brewer's BuPu, which is colour-blind safe, from a stop that shows against a white sea. The SD of a
# probability is at most 0.5, and a fixed scale lets seasons and models be compared.
_SD_RAMP = {0.0: "#e0ecf4", 0.1: "#9ebcda", 0.2: "#8c6bb1", 0.3: "#810f7c", 0.4: "#4d004b"}
_LAYERS = {"sites": "Sites", "links": "Neighbour links", "mesh": "Mesh", "regions": "Regions"}


@dataclass(frozen=True)
class Result:
    """A layer to load. A list of them runs from the top of the legend down."""

    source: str
    title: str
    group: str = ""
    visible: bool = True
    raster: bool = False
    band: int = 1


def folder_results(folder: Path, *, failed: int = 0, shown: bool = True) -> list[Result]:
    """The layers and maps of a run."""
    name = "geoocc" if folder.name == "OUTPUT" else f"geoocc: {folder.name}"
    maps = map_results((folder / "maps").glob("*.tif"), name, failed=failed)
    group = maps[0].group if maps else failures.counted(name, failed)
    layers = [
        replace(one, group=group, visible=one.title == "Sites" or (not maps and one.title.startswith("Regions")))
        for one in file_results(folder / "layers.gpkg", _LAYERS)
    ]
    return [one if shown else replace(one, visible=False) for one in layers + maps]


def file_results(path: Path, titles: Mapping[str, str]) -> list[Result]:
    """The layers of a file whose names are keys of `titles`, alone or before a suffix, in the order of the keys."""
    if not path.is_file():
        return []
    names = [one.name() for one in QgsProviderRegistry.instance().querySublayers(str(path))]
    return [
        Result(f"{path}|layername={name}", title + (f": {name[len(key) + 1 :]}" if name != key else ""))
        for key, title in titles.items()
        for name in dict.fromkeys(names)
        if name.partition("_")[0] == key and name != "mesh_boundary"
    ]


def map_results(paths: Iterable[Path], group: str, *, failed: int = 0) -> list[Result]:
    """The rasters that geoocc wrote, by quantity and latest season first. The top one gets a layer for its SD.

    The group's name gains the number of `failed` checks, which by default is read from the rasters.
    """
    tagged = [(tags, path) for path in paths if (tags := _tags(path)).get("GEOOCC_NAME") == path.name]
    named = {check for tags, _ in tagged for check in failures.parse(tags.get(failures.TAG))}
    group = failures.counted(group, failed or len(named))
    series: dict[str, list[Result]] = {}
    for tags, path in sorted(tagged, key=lambda one: one[0].get("GEOOCC_ORDER", "")):
        title = tags["GEOOCC_TITLE"]
        result = Result(str(path), title[:1].upper() + title[1:], group, visible=False, raster=True)
        series.setdefault(tags["GEOOCC_QUANTITY"], []).insert(0, result)
    if occupancy := series.get("occupancy"):
        title = occupancy[0].title.replace("Occupancy", "Uncertainty (SD) of occupancy")
        occupancy.insert(1, replace(occupancy[0], title=title, band=_SD_BAND))
    results = [result for members in series.values() for result in members]
    return [replace(result, visible=not place) for place, result in enumerate(results)]


def _tags(path: Path) -> dict[str, str]:
    try:
        dataset = gdal.OpenEx(str(path), allowed_drivers=["GTiff"])
    except RuntimeError:  # Whether GDAL raises or returns None is up to QGIS.
        dataset = None
    return {} if dataset is None else dataset.GetMetadata()


def load_on_completion(results: Sequence[Result], context: Any, destination: str | None = None) -> None:
    """Have Processing add the layers to the project.

    With a `destination`, they take its place, and only if the user asked to open that output.
    """
    project, waiting = context.project(), context.layersToLoadOnCompletion()
    if destination is not None:
        if not results or destination not in waiting:
            return
        project = waiting.pop(destination).project
        context.setLayersToLoadOnCompletion(waiting)
    if project is None:
        return
    groups = {name: _new_group(name, project) for name in {result.group for result in results}}
    for place, result in enumerate(results):
        # Processing would open a path without its default style.
        layer = (QgsRasterLayer if result.raster else QgsVectorLayer)(result.source, result.title)
        if result.band == _SD_BAND:
            layer.setRenderer(_uncertainty_renderer(layer))
        # The legend of classed polygons shows numbers, but not of what.
        classed = isinstance(layer.renderer(), QgsGraduatedSymbolRenderer)
        title = f"{result.title} ({layer.renderer().classAttribute()})" if classed else result.title
        failed = _failed_checks(layer, result)
        if failed:
            title = failures.layer_name(title, failed, grouped=bool(result.group))
            metadata = layer.metadata()
            metadata.setAbstract(failures.abstract(failed))
            layer.setMetadata(metadata)
        context.temporaryLayerStore().addMapLayer(layer)
        details = QgsProcessingContext.LayerDetails(title, project)
        details.forceName, details.groupName, details.layerSortKey = True, groups[result.group], len(results) - place
        if not result.visible:
            details.setPostProcessor(_Hide.create())
        context.addLayerToLoadOnCompletion(layer.id(), details)


def _failed_checks(layer: Any, result: Result) -> list[str]:
    """The checks that the fit behind a layer failed, from a raster's tag or from the first feature."""
    if result.raster:
        return failures.parse(_tags(Path(result.source)).get(failures.TAG))
    # A shapefile keeps ten letters of a field's name.
    fields = [name for name in layer.fields().names() if name in (failures.FIELD, failures.FIELD[:10])]
    if not fields:
        return []
    for feature in layer.getFeatures(QgsFeatureRequest().setLimit(1)):
        return failures.parse(feature[fields[0]])
    return []


def _new_group(name: str, project: Any) -> str:
    """A name that no group has, so that two runs do not mingle."""
    found, number = name, 1
    while name and project.layerTreeRoot().findGroup(found) is not None:
        number += 1
        found = f"{name}, run {number}"
    return found


def _uncertainty_renderer(layer: Any) -> Any:
    low, high = min(_SD_RAMP), max(_SD_RAMP)
    ramp, shader = QgsColorRampShader(low, high), QgsRasterShader(low, high)
    items = [
        QgsColorRampShader.ColorRampItem(value, QColor(colour), f"{value:g}") for value, colour in _SD_RAMP.items()
    ]
    ramp.setColorRampItemList(items)
    ramp.setSourceColorRamp(ramp.createColorRamp())
    shader.setRasterShaderFunction(ramp)
    renderer = QgsSingleBandPseudoColorRenderer(layer.dataProvider(), _SD_BAND, shader)
    renderer.setClassificationMin(low)
    renderer.setClassificationMax(high)
    return renderer


_waiting: list[_Hide] = []


class _Hide(QgsProcessingLayerPostProcessorInterface):
    """Unticks and folds a layer once it is in the tree."""

    @classmethod
    def create(cls) -> _Hide:
        # QGIS does not keep the Python half of this object alive.
        _waiting.append(cls())
        return _waiting[-1]

    def postProcessLayer(self, layer: Any, context: Any, feedback: Any) -> None:
        node = context.project().layerTreeRoot().findLayer(layer.id())
        if node is not None:
            node.setItemVisibilityChecked(False)
            node.setExpanded(False)
        _waiting.remove(self)

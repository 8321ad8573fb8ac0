"""Scenes that need QGIS's own Python: `python desktop.py SCENE STUDY OUT`. Each prints what it saw as JSON."""

import gc
import json
import os
import sys
from pathlib import Path
from unittest.mock import Mock

from qgis.core import (
    QgsApplication,
    QgsCoordinateReferenceSystem,
    QgsFeature,
    QgsField,
    QgsGeometry,
    QgsLayerTreeModel,
    QgsMapRendererSequentialJob,
    QgsMapSettings,
    QgsPalettedRasterRenderer,
    QgsPointXY,
    QgsProcessingException,
    QgsProcessingFeatureSourceDefinition,
    QgsProcessingFeedback,
    QgsProject,
    QgsRasterLayer,
    QgsRasterRange,
    QgsVectorLayer,
)
from qgis.gui import QgisInterface, QgsLayerTreeView, QgsMapCanvas
from qgis.PyQt.QtCore import QEventLoop, QSize, QVariant
from qgis.PyQt.QtGui import QColor
from qgis.PyQt.QtWidgets import QMainWindow, QTextEdit

application = QgsApplication([], True)
application.initQgis()
sys.path.append(os.environ["QGIS_PLUGINPATH"])

import geoocc_qgis  # noqa: E402
import processing  # noqa: E402
from processing.core.Processing import Processing  # noqa: E402
from processing.core.ProcessingConfig import ProcessingConfig  # noqa: E402

Processing.initialize()
plugin = geoocc_qgis.classFactory(None)
plugin.initGui()
project = QgsProject.instance()


def add(layer):
    assert layer.isValid(), layer.source()
    return project.addMapLayer(layer, False)


def visits(study, example="spatial"):
    """An example's surveys as a memory layer of points, with awkward field names and a repeated `fid`."""
    table = QgsVectorLayer(str(study / "examples" / example / "surveys.csv"))
    layer = QgsVectorLayer("Point?crs=EPSG:32628&field=fid:integer&field=year:integer", "Relevés <b>", "memory")
    kinds = {"site <b>": QVariant.String, 'force d\'"été"': QVariant.Double, "vu ?": QVariant.Int}
    layer.dataProvider().addAttributes([QgsField(name, kind) for name, kind in kinds.items()])
    layer.updateFields()
    for row in table.getFeatures():
        feature, year = QgsFeature(layer.fields()), int(row.attributeMap().get("year", 1))
        feature.setGeometry(QgsGeometry.fromPointXY(QgsPointXY(float(row["x"]), float(row["y"]))))
        feature.setAttributes([1, year, row["site"] + '<b>&"', float(row["wind"]), int(row["detected"])])
        layer.dataProvider().addFeature(feature)
    return add(layer)


def choices(study, surveys, out):
    return {
        "SURVEYS": surveys,
        "SITE": "site <b>",
        "DETECTIONS": ["vu ?"],
        "DETECTION_FIELDS": ['force d\'"été"'],
        "RASTERS": [add(QgsRasterLayer(str(study / "sample_rasters/elevation.tif"), "Élévation (m)"))],
        "BOUNDARY": str(study / "meshes/boundary.gpkg"),
        "OUTPUT": str(out),
    }


def legend():
    """The layer tree from the top down."""
    gc.collect()
    return [
        {
            "name": node.name(),
            "group": node.parent().name(),
            "visible": node.isVisible(),
            "renderer": node.layer().renderer().type(),
            "colours": colours(node.layer()),
        }
        for node in project.layerTreeRoot().findLayers()
    ]


def colours(layer):
    """How many colours QGIS draws the layer with."""
    settings = QgsMapSettings()
    settings.setLayers([layer])
    settings.setDestinationCrs(layer.crs())
    settings.setOutputSize(QSize(100, 100))
    settings.setExtent(layer.extent())
    job = QgsMapRendererSequentialJob(settings)
    job.start()
    job.waitForFinished()
    image = job.renderedImage()
    return len({image.pixel(x, y) for x in range(100) for y in range(100)})


def live_layers(study, out):
    """A filter, then unsaved edits, then a selection of what is left; and rasters with QGIS's own overrides."""
    layer = visits(study)
    layer.setSubsetString("\"site <b>\" >= 'S011'")
    layer.startEditing()
    for feature in layer.getFeatures("\"site <b>\" LIKE 'S011%'"):
        layer.changeAttributeValue(feature.id(), 2, "edited")
    layer.selectByExpression("\"site <b>\" NOT LIKE 'S02%'")
    cover = add(QgsRasterLayer(str(study / "sample_rasters/landcover.tif"), "class"))
    names = enumerate(["prés", 'bois "haut"', "lande", "tourbière"], 1)
    classes = [QgsPalettedRasterRenderer.Class(code, QColor("red"), name) for code, name in names]
    cover.setRenderer(QgsPalettedRasterRenderer(cover.dataProvider(), 1, classes))
    selection = QgsProcessingFeatureSourceDefinition(layer.id(), True)
    processing.runAndLoadResults("geoocc:fitmodel", choices(study, selection, out) | {"CLASS_RASTERS": [cover]})
    return legend()


def overrides(study, out):
    """Values at the sites, from a raster to which QGIS adds a nodata value, and from one whose CRS it replaces."""
    path = str(study / "sample_rasters/landcover.tif")
    plain, masked, moved = (add(QgsRasterLayer(path, name)) for name in ("plain", "masked", "moved"))
    masked.dataProvider().setUserNoDataValue(1, [QgsRasterRange(2, 2)])
    moved.setCrs(QgsCoordinateReferenceSystem("EPSG:32629"))
    given = {"SITES": visits(study), "CLASS_RASTERS": [plain, masked, moved], "DROP": True, "OUTPUT": f"{out}.gpkg"}
    return processing.run("geoocc:extractcovariates", given)


def regional(study, out):
    districts = str(study / "meshes/districts.gpkg")
    given = choices(study, visits(study, "regional"), out) | {"SEASON": "year", "KIND": 5, "REGIONS": districts}
    model = processing.runAndLoadResults("geoocc:fitmodel", given | {"REGION_ID": "code"})["MODEL"]
    seen = {"fitmodel": legend()}
    others = {
        "predictmap": {"MODEL": model, "SEASONS": "2020", "ONLY": "occupancy"},
        "zonesummary": {"MODEL": model, "ZONES": districts},
        "buildmesh": {"BOUNDARY": given["BOUNDARY"]},
        "neighbourgraph": {"REGIONS": districts},
        "extractcovariates": {"SITES": districts, "RASTERS": [str(study / "sample_rasters/elevation.tif")]},
    }
    for name, inputs in others.items():
        project.clear()
        processing.runAndLoadResults(f"geoocc:{name}", inputs | {"OUTPUT": "TEMPORARY_OUTPUT"})
        seen[name] = legend()
    return seen


def failed_checks(study, out):
    """Maps and zones from the model in `out`: the log's warnings, and each layer's name, group and abstract."""
    warned = []

    class Feedback(QgsProcessingFeedback):
        def pushWarning(self, text):
            warned.append(text)

    given = {"MODEL": str(out / "model.geoocc"), "OUTPUT": "TEMPORARY_OUTPUT"}
    zones = {"ZONES": str(study / "meshes/districts.gpkg")}
    processing.runAndLoadResults("geoocc:predictmap", given | {"ONLY": "occupancy"}, feedback=Feedback())
    processing.runAndLoadResults("geoocc:zonesummary", given | zones, feedback=Feedback())
    nodes = project.layerTreeRoot().findLayers()
    layers = {node.name(): [node.parent().name(), node.layer().metadata().abstract()] for node in nodes}
    return {"warned": warned, "layers": layers}


def failure(algorithm, inputs, feedback=None):
    """The message of a run that must fail."""
    try:
        processing.run(algorithm, inputs, feedback=feedback)
    except QgsProcessingException as error:
        return str(error)
    raise AssertionError("It did not fail.")


def cancel(study, out):
    """Cancel at the first sign of progress."""
    feedback = QgsProcessingFeedback()
    feedback.progressChanged.connect(lambda percent: percent and feedback.cancel())
    given = choices(study, visits(study, "space-time"), out) | {"SEASON": "year", "KIND": 3, "METHOD": 2}
    return failure("geoocc:fitmodel", given, feedback)


def setting(study, out):
    ProcessingConfig.settings["GEOOCC_PROGRAM"].value = str(out / "absent")
    return failure("geoocc:buildmesh", {"BOUNDARY": str(study / "meshes/boundary.gpkg"), "OUTPUT": f"{out}.gpkg"})


def open_dialog(algorithm, inputs):
    from processing.gui.AlgorithmDialog import AlgorithmDialog
    from qgis import utils

    interface = Mock(spec=QgisInterface)
    interface.mainWindow.return_value = QMainWindow()
    interface.mapCanvas.return_value = QgsMapCanvas()
    interface.browserModel.return_value = None
    interface.layerTreeView.return_value = view = QgsLayerTreeView()
    view.setModel(QgsLayerTreeModel(project.layerTreeRoot(), view))
    interface.activeLayer.return_value = None
    for module in [utils, *(one for name, one in sys.modules.items() if name.startswith("processing"))]:
        if hasattr(module, "iface"):
            module.iface = interface
    dialog = AlgorithmDialog(QgsApplication.processingRegistry().createAlgorithmById(algorithm))
    dialog.setParameters(inputs)
    dialog.show()
    return dialog


def dialog(study, out):
    """Press Run in the real dialog, which works in another thread. Then give one site two positions, and run again."""
    layer = visits(study)
    given = choices(study, layer.id(), out)
    window = open_dialog("geoocc:fitmodel", given | {"RASTERS": [given["RASTERS"][0].id()]})
    loop = QEventLoop()
    window.algorithmFinished.connect(loop.quit)
    for _ in range(2):
        window.runAlgorithm()
        loop.exec()
        layer.dataProvider().changeGeometryValues({1: QgsGeometry.fromPointXY(QgsPointXY(495000, 6040000))})
    return {"log": window.findChild(QTextEdit, "txtLog").toPlainText(), "legend": legend()}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*map(Path, sys.argv[2:]))), flush=True)
    os._exit(0)  # QGIS can crash while Python takes its objects apart.

"""The plugin, and the Processing provider that it registers."""

from __future__ import annotations

from processing.core.ProcessingConfig import ProcessingConfig, Setting
from qgis.core import QgsApplication, QgsProcessingProvider
from qgis.PyQt.QtGui import QIcon

from .algorithm import ICON, SETTING
from .fitting import FitModel, RunProject
from .predicting import PredictMap, ZoneSummary
from .steps import BuildMesh, ExtractCovariates, NeighbourGraph

ALGORITHMS = (FitModel, PredictMap, ZoneSummary, RunProject, BuildMesh, ExtractCovariates, NeighbourGraph)


class Provider(QgsProcessingProvider):
    def id(self) -> str:
        return "geoocc"

    def name(self) -> str:
        return "geoocc"

    def longName(self) -> str:
        return "geoocc: occupancy maps"

    def icon(self) -> QIcon:
        return QIcon(ICON)

    def svgIconPath(self) -> str:
        return ICON

    def load(self) -> bool:
        ProcessingConfig.settingIcons[self.name()] = self.icon()
        label = "geoocc program (leave empty to find it automatically)"
        ProcessingConfig.addSetting(Setting(self.name(), SETTING, label, "", valuetype=Setting.FILE))
        ProcessingConfig.readSettings()
        self.refreshAlgorithms()
        return True

    def unload(self) -> None:
        ProcessingConfig.removeSetting(SETTING)

    def loadAlgorithms(self) -> None:
        for algorithm in ALGORITHMS:
            self.addAlgorithm(algorithm())

    def supportsNonFileBasedOutput(self) -> bool:
        return False

    def supportedOutputVectorLayerExtensions(self) -> list[str]:
        return ["gpkg"]


class Plugin:
    """What QGIS starts and stops. `qgis_process` calls `initProcessing`, and the desktop calls `initGui`."""

    provider: Provider | None = None

    def initProcessing(self) -> None:
        if self.provider is None:
            self.provider = Provider()
            QgsApplication.processingRegistry().addProvider(self.provider)

    def initGui(self) -> None:
        self.initProcessing()

    def unload(self) -> None:
        if self.provider is not None:
            QgsApplication.processingRegistry().removeProvider(self.provider)
            self.provider = None

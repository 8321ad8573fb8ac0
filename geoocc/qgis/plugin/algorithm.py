"""What all the algorithms share."""

from __future__ import annotations

import html
import inspect
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from processing.core.ProcessingConfig import ProcessingConfig
from qgis.core import QgsProcessingAlgorithm, QgsProcessingException, QgsProcessingUtils
from qgis.PyQt.QtGui import QIcon

from . import Cancelled, PluginError, child
from .loading import Result, file_results, load_on_completion
from .parameters import Choices, is_advanced
from .program import find_program

SETTING = "GEOOCC_PROGRAM"
ICON = str(Path(__file__).with_name("icon.svg"))
_DIALOG_EQUIVALENTS = {
    'missing = "drop"': "DROP",
    "`x`": "X",
    '"local"': "LOCAL",
    **{f"`{key}`": key.upper() for key in ("site", "season", "season_order", "trials", "crs", "nearest")},
    "max_edge": "MAX_EDGE",
}


class Algorithm(QgsProcessingAlgorithm):
    """A subclass gives its `key`, `title`, `inputs` and `work`. Its docstring is the help in the dialog."""

    key = title = ""
    preparatory = False
    results: Sequence[Result] = ()
    _destination: str | None = None

    def inputs(self) -> list[Any]:
        """The parameters, in the order of the dialog."""
        raise NotImplementedError

    def outputs(self) -> list[Any]:
        """The outputs besides the destination."""
        return []

    def work(self, choices: Choices) -> dict[str, Any]:
        """Run, set `results` to the layers to load, and return the outputs."""
        raise NotImplementedError

    def name(self) -> str:
        return self.key

    def displayName(self) -> str:
        return self.title

    def group(self) -> str:
        return "Single steps" if self.preparatory else "Models and maps"

    def groupId(self) -> str:
        return "steps" if self.preparatory else "models"

    def tags(self) -> list[str]:
        return ["occupancy", "species", "surveys", "detection", "ecology"]

    def icon(self) -> QIcon:
        return QIcon(ICON)

    def svgIconPath(self) -> str:
        return ICON

    def shortDescription(self) -> str:
        return self.shortHelpString().partition("\n")[0]

    def shortHelpString(self) -> str:
        paragraphs = inspect.cleandoc(self.__doc__ or "").split("\n\n")
        return "\n".join(html.escape(" ".join(paragraph.split()), quote=False) for paragraph in paragraphs)

    def createInstance(self) -> Algorithm:
        return type(self)()

    def initAlgorithm(self, configuration: Any = None) -> None:
        for parameter in self.inputs():
            self.addParameter(parameter)
        for output in self.outputs():
            self.addOutput(output)

    def processAlgorithm(self, parameters: dict[str, Any], context: Any, feedback: Any) -> dict[str, Any]:
        try:
            self._program = find_program(str(ProcessingConfig.getSetting(SETTING) or ""), os.environ)
            if self.parameterDefinition("OUTPUT").type() == "vectorDestination":
                # A temporary destination would get a new name each time it was read.
                self._destination = self.parameterAsOutputLayer(parameters, "OUTPUT", context)
                parameters = {**parameters, "OUTPUT": self._destination}
            return self.work(Choices(self, parameters, context, feedback))
        except Cancelled:
            message = "Cancelled. Earlier results are whole."
        except PluginError as error:
            message = str(error) + self._directions(str(error))
        except OSError as error:
            message = f"Cannot use {error.filename}: {error.strerror}. Check that its folder can be written to."
        # Raised out here, so that QGIS logs the message without a chain of tracebacks.
        raise QgsProcessingException(message)

    def _directions(self, message: str) -> str:
        """Where the dialog has the keys that a message about a project file asks for."""
        names = [name for key, name in _DIALOG_EQUIVALENTS.items() if key in message]
        found = [one for name in names if (one := self.parameterDefinition(name)) is not None]
        labels = [("Advanced Parameters > " if is_advanced(one) else "") + one.description() for one in found]
        return f"\nIn this dialog, see: {'; '.join(labels)}." if labels else ""

    def postProcessAlgorithm(self, context: Any, feedback: Any) -> dict[str, Any]:
        load_on_completion(self.results, context, self._destination)
        return {}

    def layer_written(self, path: Path, titles: Mapping[str, str]) -> dict[str, Any]:
        """The outputs of an algorithm whose destination is a vector file. `titles` names the layers to load."""
        self.results = file_results(path, titles) or [Result(str(path), next(iter(titles.values())))]
        return {"OUTPUT": self.results[0].source}

    def geoocc(
        self, choices: Choices, command: str, arguments: Sequence[object], options: Mapping[str, Any]
    ) -> list[str]:
        """Run a command and return the lines that it printed. A list repeats its option, and a tuple fills one."""
        words = [*self._program, command]
        for name, value in options.items():
            if value is True:
                words.append(f"--{name}")
            elif isinstance(value, tuple):
                words += [f"--{name}", *value]
            elif value:
                words += [f"--{name}={item}" for item in (value if isinstance(value, list) else [value]) if item]
        return child.run([*words, "--", *map(str, arguments)], choices.feedback)


def scratch_folder() -> Path:
    """A new folder for exported layers. It lasts until QGIS closes, so the logged command can be run again."""
    return Path(tempfile.mkdtemp(prefix="geoocc-", dir=QgsProcessingUtils.tempFolder()))

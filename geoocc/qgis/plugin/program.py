"""Where the geoocc program is, and the environment that it needs."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from . import PluginError

RECORD = "installation.json"
WHERE_TO_SET = "Settings > Options > Processing > Providers > geoocc"

_CONDAS = ("miniforge3", "mambaforge", "miniconda3", "anaconda3", "micromamba", ".conda")
# Each is a folder, by the variable that names it or by its path, and a pattern below it.
_WINDOWS = (
    ("USERPROFILE", ".local/bin"),
    ("USERPROFILE", "pipx/venvs/geoocc/Scripts"),
    ("LOCALAPPDATA", "pipx/pipx/venvs/geoocc/Scripts"),
    ("APPDATA", "uv/tools/geoocc/Scripts"),
    ("APPDATA", "Python/Python3*/Scripts"),
    ("LOCALAPPDATA", "Programs/Python/Python3*/Scripts"),
    ("LOCALAPPDATA", "Python/pythoncore-3*/Scripts"),
    ("LOCALAPPDATA", "Packages/PythonSoftwareFoundation.Python.3*/LocalCache/local-packages/Python3*/Scripts"),
    ("PROGRAMFILES", "Python3*/Scripts"),
    *(
        (root, f"{conda}/{below}")
        for root in ("USERPROFILE", "LOCALAPPDATA", "PROGRAMDATA")
        for conda in _CONDAS
        for below in ("Scripts", "envs/*/Scripts")
    ),
)
_POSIX = (
    ("HOME", ".local/bin"),
    ("HOME", "Library/Python/3*/bin"),
    ("HOME", ".pyenv/versions/*/bin"),
    ("/opt", "homebrew/bin"),
    ("/usr", "local/bin"),
    ("/Library", "Frameworks/Python.framework/Versions/3*/bin"),
    *((root, f"{conda}/{below}") for root in ("HOME", "/opt") for conda in _CONDAS for below in ("bin", "envs/*/bin")),
)
_FOREIGN = ("PYTHON", "__PYVENV", "PROJ_", "GDAL_", "OGR_", "CPL_", "GEOTIFF_", "QT_", "QGIS_", "OSGEO4W", "MPLBACKEND")
_USERS_OWN = ("PYTHONUSERBASE", "GDAL_CACHEMAX")
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "DYLD_FRAMEWORK_PATH")
_FOR_THE_CHILD = {
    "GEOOCC_PROGRESS": "lines",
    "PYTHONIOENCODING": "utf-8",
    "PYTHONUNBUFFERED": "1",
    "PYTHONSAFEPATH": "1",  # Or `python -m` would import a stray numpy.py from the working folder.
    "NO_COLOR": "1",
    "TERM": "dumb",
    "COLUMNS": "160",
}


def find_program(setting: str, environment: Mapping[str, str], *, windows: bool = os.name == "nt") -> list[str]:
    """The start of a command line that runs geoocc. A setting that is wrong is an error, not a reason to guess."""
    name = "geoocc.exe" if windows else "geoocc"
    if setting := setting.strip().strip('"'):
        chosen = Path(setting).expanduser()
        chosen = chosen / name if chosen.is_dir() else chosen
        if not _runs(chosen, windows):
            raise PluginError(
                f"The geoocc program is set to {setting}, which is not a program. In {WHERE_TO_SET}, choose {name} "
                "or the Python that it is installed in, or clear the setting."
            )
        return _command(chosen)
    for candidate in _candidates(name, environment, windows):
        if _runs(candidate, windows):
            return _command(candidate)
    raise PluginError(
        f"The geoocc program was not found. Install it as its README says, outside QGIS. If it is installed, choose "
        f"{name} in {WHERE_TO_SET}."
    )


def _candidates(name: str, environment: Mapping[str, str], windows: bool) -> Iterator[Path]:
    record = Path(__file__).with_name(RECORD)
    if record.is_file():
        # A zip that came from a colleague may name a Python that is here too, but without geoocc.
        recorded = json.loads(record.read_text(encoding="utf-8"))
        if Path(recorded["package"]).is_dir():
            yield Path(recorded["program"])
    for folder in map(Path, environment.get("PATH", "").split(os.pathsep)):
        if folder.is_absolute():
            yield folder / name
    for root, pattern in _WINDOWS if windows else _POSIX:
        if base := root if root.startswith("/") else environment.get(root):
            yield from sorted(Path(base).glob(f"{pattern}/{name}"), key=_natural, reverse=True)


def _natural(path: Path) -> tuple[int, str]:
    """Sorts Python39 before Python312."""
    return len(str(path)), str(path)


def _runs(path: Path, windows: bool) -> bool:
    if not windows:
        return shutil.which(str(path.absolute())) is not None
    # Windows would hand a .bat file's arguments to a shell. And pathlib raises in a folder that may not be read.
    return path.suffix.lower() == ".exe" and os.path.isfile(path)  # noqa: PTH113


def _command(program: Path) -> list[str]:
    return [str(program.absolute()), *(["-m", "geoocc"] if program.name.lower().startswith("python") else [])]


def child_environment(environment: Mapping[str, str], program: str) -> dict[str, str]:
    """QGIS's environment without what would make geoocc load QGIS's Python, GDAL or PROJ in place of its own."""
    homes = [Path(environment[key]) for key in ("OSGEO4W_ROOT", "QGIS_PREFIX_PATH") if environment.get(key)]
    # A home that QGIS shares with the system, or with geoocc, stays on the search paths.
    homes = [
        home for home in homes if home.as_posix() not in ("/usr", "/usr/local") and home not in Path(program).parents
    ]
    clean = {}
    for key, value in environment.items():
        if key.upper() in _SEARCH_PATHS:
            folders = value.split(os.pathsep)
            value = os.pathsep.join(one for one in folders if not any(map(Path(one).is_relative_to, homes)))
        if key.upper() in _USERS_OWN or not key.upper().startswith(_FOREIGN):
            clean[key] = value
    return clean | _FOR_THE_CHILD

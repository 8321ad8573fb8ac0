"""The keys of a project file, and what each may hold."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from geoocc.errors import GeooccError, refuse, suggestion
from geoocc.files import PathLike
from geoocc.project.project import Project
from geoocc.project.syntax import read_toml


class _Kind(NamedTuple):
    type: Any
    described: str


_Label = str | int | float
_PATH = _Kind(str, 'a path in quotation marks, such as "data/layer.gpkg"')
_FLAG_OR_PATH = _Kind(bool | str, 'true, false, or a path in quotation marks, such as "lakes.gpkg"')
_COLUMN = _Kind(str, "a column's name in quotation marks")
_WORD = _Kind(str, "a word in quotation marks")
_FORMULA = _Kind(str | int, 'a formula in quotation marks, such as "elev + spatial()"')
_DISTANCE = _Kind(_Label, 'a distance such as "2 km"')
_CRS = _Kind(str | int, 'a CRS such as "EPSG:4326"')
_SHEET = _Kind(str | int, "a sheet's name or number")
_RECIPE = _Kind(Any, "")  # The covariate's recipe checks its own values.

_SETTINGS = {
    "surveys": {
        "path": _PATH,
        "sites": _PATH,
        "site": _COLUMN,
        "season": _COLUMN,
        "season_order": _Kind(list[_Label], 'a list of labels, such as ["spring", "autumn"]'),
        "detections": _Kind(str | list[str], "a column's name in quotation marks, or a list of them"),
        "trials": _Kind(str | int, "a column's name or a whole number"),
        "x": _COLUMN,
        "y": _COLUMN,
        "crs": _CRS,
        "missing": _WORD,
        "sheet": _SHEET,
        "sites_sheet": _SHEET,
        "format": _WORD,
        "occasion_days": _Kind(int | float, "a number of days"),
        "effort": _PATH,
        "checklists": _PATH,
    },
    "mesh": {
        "path": _PATH,
        "boundary": _PATH,
        "max_edge": _Kind(_Label | list[_Label], 'one or two distances, such as ["2 km", "8 km"]'),
        "buffer": _DISTANCE,
        "barrier": _FLAG_OR_PATH,
        "barrier_range": _Kind(float, "a share of the range, such as 0.1"),
    },
    "model": {
        **dict.fromkeys(("occupancy", "detection", "colonisation", "extinction"), _FORMULA),
        "method": _WORD,
        "seed": _Kind(int, "a whole number"),
    },
    "maps": {
        "template": _PATH,
        "crs": _CRS,
        "resolution": _DISTANCE,
        "seasons": _Kind(_Label | list[_Label], "a list of seasons, such as [2019, 2024]"),
        "change": _Kind(tuple[_Label, _Label], "two seasons, such as [2019, 2024]"),
        "logit": _Kind(bool, "true or false"),
        "only": _Kind(str | list[str], 'a list of maps, such as ["occupancy"]'),
    },
}
_LAYERS = {
    "covariates": {"path": _PATH}
    | dict.fromkeys(
        ("categorical", "band", "radius", "share", "distance", "layer", "nearest", "nodata", "labels"), _RECIPE
    ),
    "regions": {
        "path": _PATH,
        "id": _COLUMN,
        "boundary": _PATH,
        "size": _DISTANCE,
        "shape": _WORD,
        "neighbours": _PATH,
    },
}
_TABLES = ("surveys", "covariates", "regions", "mesh", "model", "priors", "maps")


def read_project(path: PathLike) -> Project:
    """Read a project file and check its keys. No other file is opened.

    Parameters
    ----------
    path
        The TOML file, or a folder that holds `project.toml`.
    """
    path = project_path(path)
    tables: dict[str, dict[str, Any]] = {name: {} for name in _TABLES}
    for name, table in _known(read_toml(path), _TABLES, str(path), "table"):
        where = f"{path}, [{name}]"
        if not isinstance(table, dict):
            refuse(f"{path}: `{name}` must be a table. Write [{name}] on a line of its own, with its keys below.")
        elif name in _SETTINGS:
            tables[name] = _settings(table, _SETTINGS[name], where, path.parent)
        elif name in _LAYERS:
            tables[name] = dict(_layers(table, _LAYERS[name], where, path.parent))
        else:
            tables[name] = _priors(table, where)
    for name, options in list(tables["regions"].items()):
        try:
            tables["regions"][name] = _region(options, tables["mesh"].get("boundary"))
        except GeooccError as error:
            refuse(f"{path}, [regions] {name}: {error}")
            del tables["regions"][name]
    try:
        tables["maps"] = _with_template(tables["maps"])
    except GeooccError as error:
        refuse(f"{path}, [maps]: {error}")
    for key, example in (("path", "surveys.csv"), ("detections", "y")):
        if key not in tables["surveys"]:
            raise GeooccError(f'{path}: [surveys] needs `{key}`. Add a line such as {key} = "{example}".')
    return Project(path=path, **tables)


def project_path(path: PathLike) -> Path:
    """The project file itself, given it or its folder."""
    path = Path(path).expanduser().absolute()
    return path / "project.toml" if path.is_dir() else path


def _known(table: Mapping[str, Any], keys: Iterable[str], where: str, noun: str = "key") -> Iterator[tuple[str, Any]]:
    """The table's entries under their proper names, in whatever case they were typed."""
    seen = set()
    for typed, value in table.items():
        key = typed.strip().casefold()
        if key in seen:
            refuse(f"{where}: `{key}` is given twice. Remove one.")
        elif key in keys:
            seen.add(key)
            yield key, value
        else:
            homes = [f"[{name}]" for name, known in _SETTINGS.items() if key in known]
            hint = f"It belongs under {' or '.join(homes)}." if homes else suggestion(typed, keys)
            refuse(f"{where}: there is no {noun} '{typed}'. {hint}")


def _settings(table: Mapping[str, Any], kinds: Mapping[str, _Kind], where: str, folder: Path) -> dict[str, Any]:
    settings = {}
    for key, value in _known(table, kinds, where):
        kind = kinds[key]
        try:
            value = msgspec.convert(value, kind.type, strict=False)
        except msgspec.ValidationError:
            refuse(f"{where}: `{key}` must be {kind.described}, not {value!r:.80}.")
            continue
        if kind is _FLAG_OR_PATH and str(value).strip().casefold() in ("true", "false"):
            value = str(value).strip().casefold() == "true"
        elif kind is _PATH or kind is _FLAG_OR_PATH:
            if not value.strip() or "://" in value or "\0" in value:
                refuse(f"{where}: `{key}` is {value!r:.80}, but it must name a file on this computer.")
                continue
            value = _resolve(value, folder)
        elif kind is _FORMULA:
            value = str(value).replace("\xa0", " ")
        settings[key] = value.strip().casefold() if kind is _WORD else value
    return settings


def _resolve(text: str, folder: Path) -> str:
    """An absolute path, keeping what QGIS adds after it, as in "file.gpkg|layername=roads"."""
    name, bar, layer = text.strip().partition("|")
    path = Path(name.replace("\\", "/"))
    return f"{folder / (path.expanduser() if path.parts[:1] == ('~',) else path)}{bar}{layer}"


def _layers(
    table: Mapping[str, Any], kinds: Mapping[str, _Kind], where: str, folder: Path
) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, given in table.items():
        yield name, _settings(given if isinstance(given, dict) else {"path": given}, kinds, f"{where} {name}", folder)


def _region(options: dict[str, Any], boundary: str | None) -> dict[str, Any]:
    """Either a layer's `path` and `id`, or the arguments of `cut_regions`. Both may have `neighbours`."""
    if "size" not in options:
        if "path" not in options or options.keys() & {"boundary", "shape"}:
            raise GeooccError('give the `path` of a polygon layer, or a `size` such as "10 km" to cut cells.')
        return options
    if "id" in options or {"path", "boundary"} <= options.keys():
        raise GeooccError("cells that are cut to a `size` take one `boundary` and no `id`. Remove the other key.")
    boundary = options.get("boundary", options.get("path", boundary))
    if boundary is None:
        raise GeooccError("cutting cells needs a `boundary`, here or under [mesh].")
    cells = {"boundary": boundary, "size": options["size"], "shape": options.get("shape", "hexagon")}
    if "neighbours" in options:
        cells["neighbours"] = options["neighbours"]
    return cells


def _with_template(maps: dict[str, Any]) -> dict[str, Any]:
    """The table with its `crs` and `resolution` as the `template` that `geoocc.fit` takes."""
    crs, resolution = maps.pop("crs", None), maps.pop("resolution", None)
    if crs is None and resolution is None:
        return maps
    from geoocc.gis.spacing import choose_template

    return maps | {"template": choose_template(maps.get("template"), crs, resolution)}


def _priors(table: Mapping[str, Any], where: str) -> dict[str, Any]:
    """A part's name may be in any case, but a coefficient's is the user's own."""
    priors = {}
    for typed, value in table.items():
        part, dot, coefficient = typed.partition(".")
        if (key := part.casefold() + dot + coefficient) in priors:
            refuse(f"{where}: `{key}` is given twice. Remove one.")
        priors[key] = value
    return priors

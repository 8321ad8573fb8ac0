"""A first project for some files: what each is, and how the survey table is laid out."""

import keyword
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from geoocc.errors import GeooccError, listing
from geoocc.gis.datasets import class_names, open_raster
from geoocc.gis.grid import Grid
from geoocc.gis.layers import layer_names, read_layer, split_source
from geoocc.project import guessing
from geoocc.surveys import camtrap_dp, camtrapr, ebird, read_table
from geoocc.surveys.columns import Table
from geoocc.surveys.options import Options
from geoocc.surveys.tables import ROW_NAMES, is_plain_table

_CLASS_WORDS = re.compile("class|categ|land.?(cover|use)|lulc|nlcd|corine|habitat|type|soil|geolog")
_OUTLINE_WORDS = re.compile("bound|outline|study|extent|coast|aoi|mask")
_FUNCTIONS = {"scale", "log", "exp", "sqrt", "spatial", "smooth", "iid", "ar1", "bym", "np", "I", "C"}


@dataclass
class Draft:
    """The tables of a project file, with absolute paths. `species` lists what else `detections` might be."""

    surveys: dict[str, Any]
    covariates: dict[str, dict[str, Any]] = field(default_factory=dict)
    regions: dict[str, dict[str, Any]] = field(default_factory=dict)
    mesh: dict[str, Any] = field(default_factory=dict)
    species: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    grids: list[Grid] = field(default_factory=list)
    tables: dict[str, Table] = field(default_factory=dict)


def draft_project(surveys: str, layers: Sequence[str], stated: Mapping[str, Any]) -> Draft:
    """Guess whatever keys of [surveys] are not `stated`, and the role of each layer."""
    draft = Draft({"path": _absolute(surveys), **stated})
    if len(stated.get("detections", ())) == 1:
        draft.surveys["detections"] = stated["detections"][0]
    for layer in dict.fromkeys(map(_absolute, layers)):
        _add_layer(draft, layer)
    if camtrap_dp.recognise(surveys):
        _choose_species(draft, _commonest(camtrap_dp.open_package(surveys)[1], "scientificName"))
    else:
        _lay_out(draft, Table(read_table(surveys)))
    for source, table in draft.tables.items():
        if table.geometry is None:
            raise GeooccError(f"{source} has no column of the surveys' site IDs, so it cannot be joined. Use --site.")
        draft.covariates[_name(draft, "distance_" + Path(source).stem)] = {"path": source, "distance": True}
    return draft


def _absolute(source: str) -> str:
    name, bar, layer = source.partition("|")
    return f"{Path(name).expanduser().absolute()}{bar}{layer}"


def _name(draft: Draft, text: str) -> str:
    """A name that a formula can use as it is."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    name = re.sub(r"\W+", "_", plain).strip("_") or "layer"
    name = "layer_" * (name[0].isdigit() or keyword.iskeyword(name) or name in _FUNCTIONS) + name
    while name in draft.covariates or name in draft.regions:
        name += "_2"
    return name


def _add_layer(draft: Draft, source: str) -> None:
    path, options = split_source(source)
    if is_plain_table(source):
        draft.tables[source] = Table(read_table(source))
    elif not (options or _is_vector(path)):
        _add_raster(draft, path)
    elif not options and "mesh" in layer_names(path):
        draft.mesh["path"] = source
    elif not options and len(names := layer_names(path)) > 1:
        for name in names:
            _add_layer(draft, f"{source}|layername={name}")
    else:
        frame, title = read_layer(source, what="the layer"), options.get("layername", path.stem)
        draft.grids.append(Grid.over(frame.total_bounds, frame.crs))
        if not frame.geom_type.str.contains("Polygon").any():
            draft.tables[source] = Table(read_table(source))
        elif "boundary" not in draft.mesh and (len(frame) == 1 or _OUTLINE_WORDS.search(title.casefold())):
            draft.mesh["boundary"] = source
        else:
            columns = [one for one in frame.columns[frame.dtypes != "geometry"] if frame[one].dtype.kind != "f"]
            ids = [{"id": one} for one in columns if frame[one].is_unique and frame[one].notna().all()]
            draft.regions[_name(draft, title)] = {"path": source} | next(iter(ids), {})


def _is_vector(path: Path) -> bool:
    try:
        return bool(layer_names(path))
    except GeooccError:
        return False


def _add_raster(draft: Draft, path: Path) -> None:
    name = _name(draft, path.stem)
    with open_raster(path, "The layer") as dataset:
        draft.grids.append(Grid.of_dataset(dataset, "The layer"))
        values = dataset.read(1, out_shape=tuple(min(side, 400) for side in dataset.shape), masked=True).compressed()
        codes, bands = np.unique(values[np.isfinite(values)]), dataset.count
        named = class_names(path, 1) or dataset.colorinterp[0].name == "palette" or _CLASS_WORDS.search(name.casefold())
    classes = (codes == np.round(codes)).all() and len(codes) <= (60 if named else 12)
    draft.covariates[name] = {"path": str(path)} | {"categorical": True} if classes else {"path": str(path)}
    if classes:
        draft.doubts.append(f"{name} has {len(codes)} whole-number values, which are taken for classes.")
    if bands > 1:
        draft.covariates[name]["band"] = 1
        draft.doubts.append(f"{name} has {bands} bands, and the first is used.")


def _commonest(table: Table, column: str) -> list[str]:
    return [name for name, _ in Counter(table.text(column)).most_common() if name]


def _choose_species(draft: Draft, candidates: list[str]) -> None:
    if "detections" in draft.surveys:
        return
    if not candidates:
        raise GeooccError(f"No detections were recognised in {draft.surveys['path']}. Name them with --detections.")
    draft.surveys["detections"], draft.species = candidates[0], candidates
    if len(candidates) > 1:
        draft.doubts.append(f"`detections` is {candidates[0]}, but could be {listing(candidates[1:])}.")


def _claim(draft: Draft, key: str, suits: Any) -> Table | None:
    """Give the first table that suits this key of [surveys]."""
    source = next((source for source, table in draft.tables.items() if suits(table)), None)
    if source is not None:
        draft.surveys[key] = source
    return None if source is None else draft.tables.pop(source)


def _lay_out(draft: Draft, table: Table) -> None:
    keys = draft.surveys
    if ebird.recognise(table, Options()):
        table = ebird.with_auk_names(table)
        _claim(draft, "checklists", lambda other: ebird.with_auk_names(other).has("all_species_reported"))
        names = [name for name in ("common_name", "scientific_name") if table.has(name)]
        _choose_species(draft, _commonest(table, names[0]) if names else ["species_observed"])
        if table.has("observation_date") and len({date[:4] for date in table.text("observation_date")}) > 1:
            keys.setdefault("season", "observation_date_year")
        return
    if camtrapr.recognise(table, Options()):
        _claim(draft, "effort", lambda other: camtrapr.recognise(other, Options()))
        keys.setdefault("detections", Path(keys["path"]).stem.partition("__")[0])
        stations = set(table.text(ROW_NAMES))
        columns = [name for other in draft.tables.values() for name in other.names if stations <= set(other.text(name))]
        keys.setdefault("site", next(iter(columns), "Station"))
    else:
        axes = guessing.coordinate_columns(table) or ()
        if site := keys.get("site") or guessing.site_column(table, axes):
            keys["site"] = site
        if season := keys.get("season") or guessing.season_column(table, site):
            keys["season"] = season
        _choose_species(draft, guessing.detection_columns(table, [site, season, *axes]))
        if isinstance(keys["detections"], str) and (trials := guessing.trials_column(table, keys["detections"])):
            keys["trials"] = trials
            draft.doubts.append(f"'{keys['detections']}' is taken to count detections out of '{trials}' tries.")
    sites = _claim(draft, "sites", lambda other: other.has(keys.get("site")))
    _locate(draft, [one for one in (sites, table) if one is not None])


def _locate(draft: Draft, tables: list[Table]) -> None:
    keys = draft.surveys
    for table in tables:
        if table.geometry is not None:
            if table.geometry.crs is None:
                keys.setdefault("crs", "local")
            return
        axes = (keys["x"], keys["y"]) if "x" in keys and "y" in keys else guessing.coordinate_columns(table)
        if axes and all(map(table.has, axes)):
            keys["x"], keys["y"] = axes
            if "crs" not in keys:
                keys["crs"] = guessing.guess_crs(table, axes[0], axes[1], draft.grids) or "local"
                doubt = "Set it, or the maps will not line up in QGIS." if keys["crs"] == "local" else "Check it."
                draft.doubts.append(f"A table does not state its CRS, so `crs` is taken as {keys['crs']}. {doubt}")
            return

"""Camera Trap Data Packages, cut into occasions."""

import json
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np
import pandas as pd

from geoocc.errors import GeooccError, listing
from geoocc.surveys.columns import Table, derived, species_rows
from geoocc.surveys.options import Opened, Options
from geoocc.surveys.spelling import folded
from geoocc.surveys.tables import Source, parse_table

_DESCRIPTOR = "datapackage.json"
_DAY = 86_400
_MOST_PERIODS = 20_000_000
_OFFSET = r"(?<=\d)(?:Z|[-+]\d\d:?\d\d)$"


def _folder(path: Path) -> Any:
    """The folder, on disk or in a zip file, that holds the package; None if there is none."""
    if path.suffix.lower() == ".zip" and zipfile.is_zipfile(path):
        root = zipfile.Path(path)
        folders: list[Any] = [root, *(entry for entry in root.iterdir() if entry.is_dir())]
    else:
        folders = [path.parent if path.name.lower() == _DESCRIPTOR else path]
    return next((f for f in folders if (f / _DESCRIPTOR).exists() or (f / "deployments.csv").exists()), None)


def recognise(source: Source) -> bool:
    """Whether `source` is a package's descriptor, folder or zip file."""
    try:
        return isinstance(source, str | Path) and _folder(Path(source)) is not None
    except (OSError, zipfile.BadZipFile):
        return False


def open_package(source: Source) -> tuple[Table, Table, dict[str, str]]:
    """The deployments, the observations, and the scientific name for each vernacular one."""
    if not recognise(source):
        name = "A DataFrame" if isinstance(source, pd.DataFrame) else source
        raise GeooccError(f"{name} is not a Camtrap DP package. Give its {_DESCRIPTOR}, its folder or its zip file.")
    folder = _folder(Path(str(source)))
    try:
        package = json.loads((folder / _DESCRIPTOR).read_bytes()) if (folder / _DESCRIPTOR).exists() else {}
        paths = {resource["name"]: resource.get("path") for resource in package.get("resources", [])}
        tables = [_resource(folder, paths.get(name) or f"{name}.csv") for name in ("deployments", "observations")]
        vernacular = {
            folded(name): taxon["scientificName"]
            for taxon in package.get("taxonomic", [])
            for name in taxon.get("vernacularNames", {}).values()
        }
    except (OSError, ValueError, KeyError, TypeError, AttributeError, zipfile.BadZipFile) as error:
        raise GeooccError(f"{source} is damaged or incomplete ({error}). Export the package again.") from error
    return tables[0], tables[1], vernacular


def _resource(folder: Any, paths: str | list[str]) -> Table:
    frames = []
    for path in [paths] if isinstance(paths, str) else paths:
        if ":" in path or PureWindowsPath(path).anchor or ".." in PureWindowsPath(path).parts:
            raise GeooccError(f"{_DESCRIPTOR} points outside the package, to {path}. Put that file in the package.")
        frames.append(parse_table((folder / str(PurePosixPath(path))).read_bytes(), path))
    return Table(frames[0] if len(frames) == 1 else pd.concat(frames))


def _times(table: Table, name: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Seconds since 1970 in UTC, and the local clock's lead over UTC."""
    cells = table.column(name).take(rows)
    texts = pd.Series(table.text(name)[rows], dtype=object)
    utc, local = (
        pd.to_datetime(spelled, format="ISO8601", utc=True, errors="coerce")
        for spelled in (texts, texts.str.replace(_OFFSET, "", regex=True))
    )
    if (unread := (utc.isna() | local.isna()).to_numpy()).any():
        raise GeooccError(cells.complaint(unread, "is not a time as Camtrap DP writes it: 2020-05-30T02:57:37+02:00."))
    seconds, clock = (times.dt.as_unit("s").astype("int64").to_numpy() for times in (utc, local))
    return seconds, clock - seconds


def _cut(start: np.ndarray, end: np.ndarray, origin: np.ndarray, length: int) -> pd.DataFrame:
    """Cut each deployment at every `length` seconds from its origin, into half-open periods."""
    first, last = (start - origin) // length, (end - 1 - origin) // length
    counts = np.where(end > start, last - first + 1, 0)
    if counts.sum() > _MOST_PERIODS:
        raise GeooccError(
            f"The deployments span {counts.sum():,} occasions or days. Check their dates and `occasion_days`."
        )
    deployment = np.repeat(np.arange(len(start)), counts)
    period = first[deployment] + np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    opens = origin[deployment] + period * length
    on, off = np.maximum(start[deployment], opens), np.minimum(end[deployment], opens + length)
    return pd.DataFrame({"deployment": deployment, "period": period, "on": on, "effort": (off - on) / _DAY})


def read(source: Source, species: Sequence[str], options: Options) -> Opened:
    """Make a table with a row per site and occasion, its `effort` and `date`, and a column per species."""
    deployments, observations, vernacular = open_package(source)
    days = 7 if options.occasion_days is None else options.occasion_days
    counting = options.trials == "effort"
    if not isinstance(days, int | float) or not 1 / 24 <= days <= 100_000 or (counting and days % 1):
        raise GeooccError(f"`occasion_days` is {days}. Give a number of days, whole if effort is the `trials`.")
    length = round(days * _DAY)
    complete = (
        name for name in ("locationID", "locationName") if deployments.has(name) and deployments.text(name).all()
    )
    site = options.site or next(complete, "deploymentID")
    everyone = np.arange(len(deployments))
    (start, lead), (end, _) = (_times(deployments, name, everyone) for name in ("deploymentStart", "deploymentEnd"))
    if (end < start).any():
        raise GeooccError(
            deployments.column("deploymentEnd").complaint(end < start, "is before the start. Correct it.")
        )
    keys = [deployments.column(site, "site").codes]
    if options.season and deployments.has(options.season):
        keys.append(deployments.column(options.season).codes)
    group = pd.MultiIndex.from_arrays(keys).factorize()[0]
    origin = pd.Series(start).groupby(group).transform("min").to_numpy()

    # Counting days with a detection needs periods of a day, which then add up to occasions.
    step = _DAY if counting else length
    pieces = _cut(start, end, origin, step)
    if pieces.empty:
        raise GeooccError(f"{deployments.source}: every deployment ends when it starts. Check the dates.")
    pieces = pieces.assign(group=group[pieces["deployment"]], occasion=pieces["period"] * step // length + 1)
    longest = pieces.groupby(["group", "occasion", "deployment"])["effort"].sum().sort_values(kind="stable")
    visits = longest.reset_index().groupby(["group", "occasion"]).agg({"deployment": "last", "effort": "sum"})
    if counting:
        visits["effort"] = pieces.groupby(["group", "occasion"])["period"].nunique()
    main, occasion = visits["deployment"].to_numpy(), visits.index.get_level_values("occasion").to_numpy()
    opens = pieces.groupby(["group", "occasion"])["on"].min().to_numpy() + lead[main]
    frame = deployments.frame.iloc[main].assign(
        occasion=occasion, effort=visits["effort"].to_numpy(), date=opens.astype("datetime64[s]")
    )
    if not deployments.has("year"):
        frame["year"] = frame["date"].dt.year

    columns, outside = dict[str, str | GeooccError](), 0
    for name in species:
        found = species_rows(observations, vernacular.get(folded(name), name), ["scientificName"])
        if isinstance(found, GeooccError):
            columns[name] = found
            continue
        camera, time = _sightings(deployments, observations, np.flatnonzero(found))
        within = (start[camera] <= time) & (time <= end[camera]) & (start < end)[camera]
        outside += int((~within).sum())
        # The picture taken as a camera is collected belongs to its last occasion.
        camera, elapsed = camera[within], (np.minimum(time, end[camera] - 1) - origin[camera])[within]
        periods = pd.Series(elapsed // step).groupby([group[camera], elapsed // length + 1]).nunique()
        frame[name], columns[name] = periods.reindex(visits.index, fill_value=0).to_numpy(), name
    use = "days with a detection are counted" if counting else "`effort`, in camera days, is a detection covariate"
    note = f"Camtrap DP: {len(deployments):,} deployments, cut into occasions of {days:g} days; {use}."
    dropped = {"observations outside their deployment": outside}
    return Opened(derived(frame, deployments), replace(options, site=site), (note,), dropped, columns)


def _sightings(deployments: Table, observations: Table, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The deployment and the time of these observations."""
    known, wanted = pd.Index(deployments.text("deploymentID")), observations.text("deploymentID")[rows]
    unmatched = known[known.duplicated()] if known.has_duplicates else wanted[known.get_indexer(wanted) < 0]
    if len(unmatched):
        raise GeooccError(f"{deployments.source} must have exactly one row for deploymentID {listing(unmatched)}.")
    return known.get_indexer(wanted), _times(observations, "eventStart", rows)[0]

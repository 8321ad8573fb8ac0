"""What a table's columns probably are, by their names and values. A person reviews every guess."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from geoocc.errors import GeooccError, gathering
from geoocc.gis.crs import transform_xy
from geoocc.gis.grid import Grid
from geoocc.surveys.columns import Table
from geoocc.surveys.spelling import folded
from geoocc.surveys.tables import ROW_NAMES

_PLACE = "site|station|plot|point|location|locality|camera|transect|route|cell|unit|pond"
_SITE = (rf"({_PLACE})[ ._]?(id|name|code|no|number)?", "id|name|code", rf".*({_PLACE}).*")
_SEASON = ("season", "year|yr", "session|period|primary", "time")
_VISIT = "week|occasion|o|visit|v|survey|rep|replicate"  # Detections as a stem, but a visit's number as a column.
_DETECTIONS = (
    "y|det|detect(ed|ions?)|seen|presen(t|ce)|occ(urrence)?|observed|obs|history|found|heard|pa",
    f"counts?|{_VISIT}",
)
_TRIALS = ("trials|j|k|n_?(trials|visits|days|nights|surveys)|days|nights|tries|visits|effort",)
_AXES = (
    (r"(decimal)?(lon|long|lng|longitude)([ ._].*)?", r"(decimal)?(lat|latitude)([ ._].*)?"),
    (r"(utm[ ._]?)?(east|easting)([ ._].*)?|utm[ ._]?e", r"(utm[ ._]?)?(north|northing)([ ._].*)?|utm[ ._]?n"),
    (r"((utm|point|coords?)[ ._]?)?x([ ._]?[a-z]+)?", r"((utm|point|coords?)[ ._]?)?y([ ._][a-z]+|coord|loc)?"),
)
_MOST_SEASONS = 100


def _named(names: Iterable[str], patterns: Sequence[str]) -> list[str]:
    """The names that match, those of earlier patterns first."""
    names = list(names)
    return list(dict.fromkeys(name for pattern in patterns for name in names if re.fullmatch(pattern, folded(name))))


def _counts(table: Table, name: str, *, stem: bool = False) -> np.ndarray | None:
    """A column's or stem's whole numbers, with NaN for gaps; None if it holds anything else."""
    with gathering() as problems:
        found = (table.stacked(name, list(table.stem(name))) if stem else table.column(name)).counts("")
    return None if problems or np.isnan(found).all() else found


def coordinate_columns(table: Table) -> tuple[str, str] | None:
    """The columns of x and y, with longitude and latitude before any others."""
    for across, up in _AXES:
        xs, ys = _named(table.names, [across]), _named(table.names, [up])
        ys = [name for name in ys if (found := _counts(table, name)) is None or np.nanmax(found) > 1]
        pairs = [(x, y) for x in xs for y in ys if across != _AXES[-1][0] or folded(x).replace("x", "y") == folded(y)]
        if pairs:
            return pairs[0]
    return None


def guess_crs(table: Table, x: str, y: str, grids: Iterable[Grid] = ()) -> str | None:
    """Degrees if the names say so, or else the CRS of a layer that most of the sites fall within."""
    xy = np.column_stack([table.column(axis).numbers() for axis in (x, y)])
    degrees = not (np.abs(xy) > [360, 90]).any()
    if degrees and _named([x], _AXES[0][:1]):
        return "EPSG:4326"
    for grid in grids:
        for crs in [grid.crs, *["EPSG:4326"] * (degrees and grid.crs is not None)]:
            if grid.covers(*grid.positions(transform_xy(xy, crs, grid.crs))).mean() > 0.5:
                return "local" if crs is None else crs if isinstance(crs, str) else crs.to_string()
    return None


def site_column(table: Table, taken: Iterable[str | None]) -> str | None:
    """A column that is named like an ID, or else the first if it holds no measurements."""
    names = [name for name in table.names if name not in taken]
    if found := _named(names, _SITE):
        return found[0]
    first = table.names[0]
    numbered = len(table.names) - 1 > 0 and any(position == 0 for *_, position in table.numbered)
    return (
        first if first in names and not numbered and (first == ROW_NAMES or len(set(table.text(first))) > 2) else None
    )


def season_column(table: Table, site: str | None) -> str | None:
    """A column that is named like a season and has a few values. Clock times are not seasons."""
    for name in _named(table.names, _SEASON) if site else ():
        values = set(table.text(name)) - {""}
        steps = folded(name) != "time" or all(value.isdecimal() and int(value) <= _MOST_SEASONS for value in values)
        if name != site and steps and 1 < len(values) <= _MOST_SEASONS:
            return name
    return None


def detection_columns(table: Table, taken: Iterable[str | None]) -> list[str]:
    """The one column or stem that is named like detections, or else all that could hold them, the likeliest first."""
    stems = [stem for stem in dict.fromkeys(entry[0] for entry in table.numbered) if _is_stem(table, stem)]
    members = {table.names[position] for stem in stems for position in table.stem(stem).values()}
    values = {name: _counts(table, name) for name in table.names if name not in members and name not in taken}
    values |= {stem: _counts(table, stem, stem=True) for stem in stems}
    values |= {name: None for name in _named(values, [_VISIT]) if name not in stems}
    usable = {name: found for name, found in values.items() if found is not None and np.nanmin(found) == 0}
    if named := _named(usable, _DETECTIONS[:1]) or [name for name in _named(usable, _DETECTIONS) if name in stems]:
        return named[:1]
    seen = [name for name, found in usable.items() if np.nanmax(found) > 0]
    binary = [name for name in seen if np.nanmax(usable[name]) == 1]
    wide = [name for name in binary if name in stems]
    return wide or _named(seen, _DETECTIONS)[:1] or binary or seen


def _is_stem(table: Table, stem: str) -> bool:
    try:
        return len(table.stem(stem)) > 1
    except GeooccError:
        return False


def trials_column(table: Table, detections: str) -> str | None:
    """A column named like a number of tries, if the detections are counts that never exceed it."""
    found = _counts(table, detections) if table.has(detections) else None
    for name in _named(table.names, _TRIALS) if found is not None and np.nanmax(found) > 1 else ():
        if name != detections and (tries := _counts(table, name)) is not None and not (found > tries).any():
            return name
    return None

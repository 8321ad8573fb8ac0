"""camtrapR's detection history and effort matrices: a row per station, a column per occasion."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from geoocc.errors import GeooccError, listing
from geoocc.surveys.columns import Table, derived
from geoocc.surveys.options import Opened, Options
from geoocc.surveys.tables import ROW_NAMES, read_table

# o1, or the occasion's dates. R's data frames put an X before those, and turn their dashes into points.
_OCCASION = re.compile(r"(?:detection_history\.|effort\.)?(?:o(\d+)|X?(\d{4}[-.]\d\d[-.]\d\d)(?:[_+. ].*)?)", re.I)


def _occasions(table: Table) -> dict[str, str]:
    """Each occasion's column, by its number or first day, in time order."""
    found = [parts for name in table.names if (parts := _OCCASION.fullmatch(name))]
    return dict(sorted(((parts[1] or parts[2].replace(".", "-")).zfill(10), parts[0]) for parts in found))


def recognise(table: Table, options: Options) -> bool:
    """Whether the table is a history: R's row names followed by occasions only, or one that comes with effort."""
    bare = table.names[:1] == [ROW_NAMES] and len(_occasions(table)) == len(table.names) - 1 > 0
    return bare or options.effort is not None


def _station_column(table: Table, options: Options) -> str:
    if options.site is not None and table.has(options.site):
        return options.site
    if not table.names or _OCCASION.fullmatch(table.names[0]):
        raise GeooccError(f"{table.source} has no station IDs in its first column. Write it with its row names.")
    return table.names[0]


def read(table: Table, species: Sequence[str], options: Options) -> Opened:
    """Turn a history into a wide table with the stems `effort` and, if the occasions are dated, `date`."""
    occasions = _occasions(table)
    if not occasions:
        raise GeooccError(f"{table.source} has no occasion columns (o1, o2 or dates), as a camtrapR history would.")
    if len(species) > 1:
        raise GeooccError(f"{table.source} is the history of one species, so give `detections` one name.")
    site, stations = options.site or "Station", table.text(_station_column(table, options))
    others = [name for name in table.names if name not in (*occasions.values(), _station_column(table, options))]
    columns = {site: stations} | {name: table.frame.iloc[:, table.names.index(name)].array for name in others}
    effort = None if options.effort is None else _read_effort(table, stations, options)
    for number, (key, name) in enumerate(occasions.items(), 1):
        columns[f"occasion.{number}"] = np.full(len(table), number)
        columns[f"history.{number}"] = table.text(name)
        if "-" in key:
            columns[f"date.{number}"] = np.full(len(table), key, dtype=object)
        if effort is not None:
            columns[f"effort.{number}"] = effort[:, number - 1]
            idle = (effort[:, number - 1] == 0) & (table.text(name) == "0") & ~(effort < 0).any()
            columns[f"history.{number}"][idle] = ""
    wide = derived(pd.DataFrame(columns, index=table.frame.index), table)
    if options.trials == "effort" and effort is not None and (effort > 1).any():
        found = wide.stacked("history", range(1, len(occasions) + 1)).numbers()
        if not (found > 1).any():
            raise GeooccError(
                f"{table.source} says only whether each occasion had a detection, not on how many days, so effort "
                "cannot be its `trials`. Put `effort` in the detection formula, or use occasions of one day."
            )
    note = f"camtrapR history of {len(occasions)} occasions" + "; `effort` is a detection covariate" * (
        effort is not None and options.trials is None
    )
    return Opened(wide, replace(options, site=site), (note + ".",), species={species[0]: "history"})


def _read_effort(history: Table, stations: np.ndarray, options: Options) -> np.ndarray:
    assert options.effort is not None
    table = Table(read_table(options.effort))
    if _occasions(table).keys() != _occasions(history).keys():
        raise GeooccError(
            f"{table.source} and {history.source} have different occasions. Write both from one detectionHistory call."
        )
    known = pd.Index(table.text(_station_column(table, options)))
    unmatched = known[known.duplicated()] if known.has_duplicates else stations[known.get_indexer(stations) < 0]
    if len(unmatched):
        raise GeooccError(f"{table.source} must have one row for station {listing(unmatched)}.", unmatched)
    days = np.column_stack([table.column(name).numbers() for name in _occasions(table).values()])
    return days[known.get_indexer(stations)]

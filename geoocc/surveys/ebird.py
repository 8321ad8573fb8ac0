"""eBird checklists as auk writes them: zero-filled, or as sightings with their sampling events."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from geoocc.errors import GeooccError, listing
from geoocc.surveys.columns import Table, derived, species_rows
from geoocc.surveys.options import Opened, Options
from geoocc.surveys.tables import read_table

_NAMES = ("scientific_name", "common_name")
_EVENTS = ("checklist_id", "sampling_event_identifier")
_RESULTS = ("species_observed", "observation_count")


def with_auk_names(table: Table) -> Table:
    """eBird's SAMPLING EVENT IDENTIFIER is auk's sampling_event_identifier."""
    if not table.has("SAMPLING EVENT IDENTIFIER"):
        return table
    return derived(table.frame.set_axis([re.sub("[ /]", "_", name.lower()) for name in table.names], axis=1), table)


def recognise(table: Table, options: Options) -> bool:
    """Whether the table has eBird's checklist IDs and results."""
    table = with_auk_names(table)
    events = [name for name in _EVENTS if table.has(name)]
    own = events and all(re.fullmatch(r"[SG]\d+(,S\d+)*", text) for text in table.column(events[0]).texts()[:100])
    return options.checklists is not None or bool(own and any(map(table.has, _RESULTS)))


def _checklist_ids(table: Table) -> np.ndarray:
    """Birders who share a checklist each submit a copy, and the copies have one group ID."""
    ids = table.text(next((name for name in _EVENTS if table.has(name)), _EVENTS[-1]))
    if table.has("group_identifier") and not table.has("checklist_id"):
        ids = np.where(table.text("group_identifier") != "", table.text("group_identifier"), ids)
    if (ids == "").any():
        raise GeooccError(f"{table.row(int(np.argmax(ids == '')))} has no checklist ID. Export the data again.")
    return ids


def _seen(table: Table) -> np.ndarray:
    """1, 0 or NaN for each row. A count of X means present but not counted."""
    cells = table.column(next((name for name in _RESULTS if table.has(name)), _RESULTS[-1]))
    texts = np.array(["1" if text in ("X", "x") else text for text in cells.texts()], dtype=object)
    return np.minimum(replace(cells, distinct=texts).counts("is not a count, X, TRUE or FALSE."), 1)


def read(table: Table, species: Sequence[str], options: Options) -> Opened:
    """Make a table with a row per complete checklist, and a column per species."""
    table = with_auk_names(table)
    lists = table if options.checklists is None else with_auk_names(Table(read_table(options.checklists)))
    seen = _seen(table)
    filled = table.has("species_observed") or (seen == 0).any()
    if lists is table and not filled:
        raise GeooccError(
            f"{table.source} holds sightings only, with no checklists that missed the species. Set `checklists` to "
            "the sampling event file, filtered in the same way, or zero-fill it with auk_zerofill."
        )
    if not filled:
        seen = np.ones(len(table))
    ids, list_ids = _checklist_ids(table), _checklist_ids(lists)
    complete = np.ones(len(lists), bool)
    if lists.has("all_species_reported"):
        complete = lists.column("all_species_reported").counts("is not 0, 1, TRUE or FALSE.") == 1
    # Of a shared checklist's copies, take the same one whatever the order of the rows.
    rows = np.flatnonzero(complete)
    if lists.has(_EVENTS[-1]):
        rows = rows[np.argsort(lists.text(_EVENTS[-1])[rows].astype(str), kind="stable")]
    rows = rows[~pd.Index(list_ids[rows]).duplicated()]
    if not len(rows):
        raise GeooccError(f"{lists.source} has no complete checklists, and only they show that a species was missed.")
    frame, columns = lists.frame.iloc[rows].copy(), dict[str, str | GeooccError]()
    for name in species:
        if lists.has(name) and name.casefold() not in _RESULTS:
            continue  # A column that the user added.
        found = _rows_of(table, name)
        if isinstance(found, GeooccError):
            columns[name] = found
        else:
            result = pd.Series(seen[found]).groupby(ids[found]).max().reindex(list_ids[rows]).to_numpy()
            columns[name] = lists.column(name).name if lists.has(name) else name
            frame[columns[name]] = result if filled else np.nan_to_num(result)
    checklists = derived(frame, lists)
    checklists.geometry = None if lists.geometry is None else lists.geometry[rows]
    dropped = {
        "incomplete checklists": len(set(list_ids[~complete]) - set(list_ids[rows])),
        "sightings with no checklist": int((~pd.Index(ids).isin(list_ids)).sum()),
    }
    site = options.site or ("site" if lists.has("site") else "locality_id")
    note = f"eBird: {len(rows):,} complete checklists, with shared ones counted once."
    return Opened(checklists, replace(options, site=site), (note,), dropped, columns)


def _rows_of(table: Table, name: str) -> np.ndarray | GeooccError:
    if name.casefold() not in _RESULTS:
        return species_rows(table, name, _NAMES)
    present = next((set(table.text(column)) - {""} for column in _NAMES if table.has(column)), set())
    if len(present) > 1:
        return GeooccError(
            f"{table.source} holds several species: {listing(sorted(present))}. Name one in `detections`."
        )
    return np.ones(len(table), bool)

"""Which visits were made, and what each one found."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

from geoocc.errors import GeooccError, GeooccWarning, listing, refuse, suggestion
from geoocc.surveys.columns import Table
from geoocc.surveys.options import Options
from geoocc.surveys.records import visit_cells
from geoocc.surveys.spelling import folded, natural_order

_VISIT_COLUMNS = ("visit", "occasion", "replicate", "sampling_event_identifier")


@dataclass(frozen=True, eq=False)
class Outcomes:
    """One species' result for each row and each of a wide table's `visits`, with zero trials where none was made."""

    visits: tuple[int, ...]
    detections: np.ndarray
    trials: np.ndarray
    dropped: dict[str, int]
    note: str


def _visit_numbers(table: Table, name: str, options: Options) -> tuple[int, ...]:
    """The visits of a wide table, or nothing if `name` is a column of a long one."""
    if not table.has(name):
        if not (visits := tuple(table.stem(name))):
            known = [*table.names, *(entry[0] for entry in table.numbered)]
            raise GeooccError(
                f"{table.source} has no column '{name}' (given as `detections`), and no visit columns "
                f"{name}1, {name}2 and so on. {suggestion(name, known)}"
            )
        return visits
    stems = [entry[0] for entry in table.numbered if folded(entry[0]) == folded(name)]
    if len(stems) < 2:
        return ()
    # Beside y1 and y2, a column y is a coordinate or their total, unless rows are visits.
    coordinate = folded(name) in (folded(options.x or ""), folded(options.y or ""))
    keys = [table.column(key).codes for key in (options.site, options.season) if key and table.has(key)]
    repeated = bool(keys) and pd.MultiIndex.from_arrays(keys).has_duplicates
    return tuple(table.stem(name)) if coordinate or not (repeated or options.trials) else ()


def read_outcomes(table: Table, name: str, options: Options) -> Outcomes:
    """Read and check one species' detections, and the trials that go with them."""
    visits = _visit_numbers(table, name, options)
    cells = table.stacked(name, visits) if visits else table.column(name)
    if cells.name in (options.x, options.y) and not visits and options.sites is None and table.geometry is None:
        raise GeooccError(f"{table.source}: '{name}' is given as both `detections` and a coordinate. Check the names.")
    found = cells.counts("is not a detection. Write 0, 1, a count, or yes or no; leave an unmade visit blank or NA.")
    made = ~np.isnan(found)
    dropped = {"visits not made": int((~made).sum())}
    columns = [table.names[position] for position in table.stem(name).values()] if visits else [cells.name]
    note = f"Detections: {listing(columns)} (a {'column' if visits else 'row'} per visit)"
    if options.trials is None:
        note += "; counts above 1 mean detected" * bool((found > 1).any())
        found, trials = np.minimum(found, 1), made.astype(float)
    else:
        trials = _read_trials(table, visits, made, options)
        note += (
            f", out of {options.trials} trials" if isinstance(options.trials, int) else f", out of '{options.trials}'"
        )
        if (excess := found > trials).any():
            problem = f"is more than its {trials[excess][0]:g} trials. Count the tries with a detection, not animals."
            refuse(cells.complaint(excess, problem))
        dropped["visits with zero trials"] = int((made & (trials == 0)).sum())
        dropped["visits with unknown trials"] = int((made & np.isnan(trials)).sum())
        trials = np.where(made & (found <= trials), trials, 0)
    if not trials.any():
        raise GeooccError(f"{table.source}: '{name}' is blank or NA everywhere, so no visit was made. Check the name.")
    shape = len(table), len(visits) or 1
    return Outcomes(
        visits,
        np.where(trials > 0, found, 0).astype(int).reshape(shape),
        trials.astype(int).reshape(shape),
        dropped,
        note + ".",
    )


def _read_trials(table: Table, visits: tuple[int, ...], made: np.ndarray, options: Options) -> np.ndarray:
    if not isinstance(options.trials, str):
        if not isinstance(options.trials, int | np.integer) or not 0 < options.trials < 2**31:
            raise GeooccError(f"`trials` is {options.trials}. Give a column, or a whole number from 1.")
        return np.full(len(made), float(options.trials))
    cells = visit_cells(table, options.trials, visits) or table.column(options.trials, "trials")
    cells = cells.take(np.where(made, np.arange(len(made)), -1)).given()
    if options.missing == "error" and (unknown := made & (cells.codes < 0)).any():
        remedy = 'gives no number of trials for a made visit. Fill it in, or set missing = "drop".'
        refuse(cells.complaint(unknown, remedy))
    return cells.counts("is not a whole number of trials. Round it, or use the column as a detection covariate.")


def order_visits(
    table: Table, visits: tuple[int, ...], made: np.ndarray, groups: np.ndarray, site_ids: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sort the `made` records by their site-season in `groups` and then by visit.

    Returns the order, and the visits' labels in that order. `site_ids` is each record's site, for messages.
    """
    if visits:
        rows, slots = np.divmod(made, len(visits))
        order = np.argsort(groups, kind="stable")
        if (again := (np.diff(groups[order]) == 0) & (np.diff(rows[order]) != 0)).any():
            sites = site_ids[order[1:][again]]
            refuse(
                f"{table.row(rows[order[1:][again][0]])}: site {listing(sites)} has more than one row of visits for "
                "one season. Set `season` to the column that tells the rows apart, or remove the repeated rows.",
                sites,
            )
        return order, np.array(list(map(str, visits)), dtype=object)[slots[order]]
    name = next((name for name in _VISIT_COLUMNS if len(table.matches(name)) == 1), None)
    if name is None:
        order = np.argsort(groups, kind="stable")
        count = np.arange(len(made)) - np.searchsorted(groups[order], groups[order])
        return order, np.array([str(i + 1) for i in range(count.max(initial=0) + 1)], dtype=object)[count]
    cells = table.column(name).take(made).given()
    labels = np.append(cells.texts(), "?")
    rank = np.argsort(natural_order(list(labels)))[cells.codes]
    order = np.argsort(groups * len(labels) + rank, kind="stable")
    again = (np.diff(groups[order]) == 0) & (np.diff(rank[order]) == 0) & (cells.codes[order[1:]] >= 0)
    if again.any():
        _check_repeats(table, cells.name, made[order[:-1][again]], made[order[1:][again]], site_ids[order[1:][again]])
    return order, labels[cells.codes[order]]


def _check_repeats(table: Table, name: str, first: np.ndarray, second: np.ndarray, sites: np.ndarray) -> None:
    """One visit label twice may be two observers. Two rows that agree in every cell are one visit, pasted twice."""
    copies = np.ones(len(first), bool)
    for position in range(len(table.names)):
        codes = table.cells(position).codes
        copies &= codes[first] == codes[second]
    if copies.any():
        refuse(
            f"{table.row(second[copies][0])} repeats row {table.frame.index[first[copies][0]]}, so a visit would count "
            f"twice (site {listing(sites[copies])}). Remove repeated rows, or give each visit its own '{name}'.",
            sites[copies],
        )
    else:
        warnings.warn(
            f"{table.source}: the same '{name}' occurs twice in one season at site {listing(sites)}. Each row counts "
            "as a visit. If the rows are from different seasons, set `season`.",
            GeooccWarning,
            stacklevel=2,
        )

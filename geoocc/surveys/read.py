"""From files to `Surveys`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from geoocc.errors import GeooccError, gathering, refuse
from geoocc.files import existing_files
from geoocc.surveys.cells import Cells
from geoocc.surveys.columns import Table
from geoocc.surveys.formats import open_surveys
from geoocc.surveys.options import Options
from geoocc.surveys.places import Places, has_places, locate_sites
from geoocc.surveys.records import Records, date_cells, date_part
from geoocc.surveys.seasons import Calendar, build_calendar
from geoocc.surveys.sites import check_spelling, index_sites, join_sites
from geoocc.surveys.surveys import Surveys
from geoocc.surveys.tables import Source
from geoocc.surveys.visits import Outcomes, order_visits, read_outcomes


def read_surveys(
    path: Source,
    *,
    detections: str,
    site: str | None = None,
    sites: Source | None = None,
    season: str | None = None,
    season_order: Sequence[str | float] | None = None,
    trials: str | int | None = None,
    x: str | None = None,
    y: str | None = None,
    crs: Any = None,
    missing: str = "error",
    sheet: str | int | None = None,
    sites_sheet: str | int | None = None,
    format: str | None = None,
    occasion_days: float | None = None,
    effort: Source | None = None,
    checklists: Source | None = None,
) -> Surveys:
    """Read and check one species' surveys.

    Parameters
    ----------
    path
        Delimited text, a workbook, a point or polygon layer, a Camtrap DP package, or a (Geo)DataFrame.
    detections
        A column (a row per visit), or the stem of y1, y2 (a column per visit). For Camtrap DP and eBird, a species.
    site
        The column of site IDs. Without it, each row of a wide one-season table is a site.
    sites
        A table or layer with a row per site, or per site and season, joined on `site`.
    season, season_order
        The column of seasons, and their labels in time order if they are not whole numbers.
    trials
        A column, stem or number of tries. Detections are then counts out of that many.
    x, y, crs
        The coordinates of a plain table, and their CRS; "local" for a plane with no georeference.
    missing
        "error" or "drop": what a missing covariate on a made visit does to a fit.
    sheet, sites_sheet
        The workbook's sheet, or the file's layer, that holds the surveys and the site table.
    format
        "table", "camtrap-dp", "camtrapr" or "ebird". It is recognised when not given.
    occasion_days
        Camtrap DP: the length of an occasion in days (default 7).
    effort
        camtrapR: the effort matrix that goes with the detection history.
    checklists
        eBird: the sampling event file, whose checklists supply the non-detections.
    """
    options = Options(**{key: value for key, value in locals().items() if key not in ("path", "detections")})
    if not isinstance(detections, str):
        raise GeooccError("`detections` must be one name. For several species, use `read_species`.")
    opened = open_surveys(path, [detections], options)
    outcomes = read_outcomes(opened.table, opened.column(detections), opened.options)
    study = _lay_out(opened.table, opened.sites, opened.options, [outcomes])
    return replace(_assemble(study, detections, outcomes, opened.notes, opened.dropped), files=_files(path, options))


def read_species(path: Source, *, detections: Sequence[str], **keywords: Any) -> dict[str, Surveys | GeooccError]:
    """Read the file once for several species, with the keywords of `read_surveys`.

    All share one calendar and plane. A species that cannot be used maps to the reason; a problem that concerns
    them all is raised.
    """
    names = [detections] if isinstance(detections, str) else list(dict.fromkeys(detections))
    if not names:
        raise GeooccError("`detections` lists no species. Name at least one.")
    options = Options(**keywords)
    opened = open_surveys(path, names, options)
    outcomes: dict[str, Outcomes] = {}
    results: dict[str, Surveys | GeooccError] = {}
    for name in names:
        with gathering() as problems:
            outcomes[name] = read_outcomes(opened.table, opened.column(name), opened.options)
        if problems:
            results[name] = problems[0]
            outcomes.pop(name, None)
    if outcomes:
        study = _lay_out(opened.table, opened.sites, opened.options, list(outcomes.values()))
    for name in outcomes:
        with gathering() as problems:
            surveys = _assemble(study, name, outcomes[name], opened.notes, opened.dropped)
            results[name] = replace(surveys, files=_files(path, options))
        if problems:
            results[name] = problems[0]
    return {name: results[name] for name in names}


def _files(path: Source, options: Options) -> tuple[Path, ...]:
    return tuple(existing_files([path, options.sites, options.effort, options.checklists]))


@dataclass(frozen=True, kw_only=True, eq=False)
class _Study:
    """What all species share: the sites, their places and the calendar."""

    table: Table
    sites: Table | None
    options: Options
    ids: np.ndarray
    calendar: Calendar
    row_site: np.ndarray
    row_season: np.ndarray
    usable_rows: np.ndarray
    site_rows: np.ndarray | None
    places: Places | None
    unvisited: int
    notes: tuple[str, ...]


def _site_cells(table: Table, options: Options, wide: bool) -> Cells:
    if options.site is not None:
        return table.column(options.site, "site")
    if options.season is not None or not (wide or options.trials):
        raise GeooccError(f"{table.source} can have several rows per site, so set `site` to the column of site IDs.")
    rows = np.arange(len(table))
    return Cells("site", rows + 1, rows, table.row)


def _season_cells(table: Table, name: str, made: np.ndarray) -> Cells:
    column, part = date_part(name)
    if not table.has(name) and table.has(column):
        return date_cells(table.column(column), part, made)
    return table.column(name, "season")


def _lay_out(table: Table, sites: Table | None, options: Options, species: Sequence[Outcomes]) -> _Study:
    made = np.logical_or.reduce([outcomes.trials.any(axis=1) for outcomes in species])
    cells = _site_cells(table, options, all(outcomes.visits for outcomes in species))
    ids, row_site, unvisited = index_sites(cells, made)
    if (nameless := made & (row_site < 0)).any():
        refuse(cells.complaint(nameless, "is no site ID. Write the ID in every row."))
    notes = [f"Sites: {len(ids):,}, by " + (f"'{cells.name}'." if options.site else "row number.")]
    calendar, row_season = Calendar(), np.zeros(len(table), int)
    if options.season is not None:
        cells = _season_cells(table, options.season, made)
        calendar = build_calendar(cells, made, options.season_order)
        row_season = calendar.index(cells)
        if (undated := made & (row_season < 0)).any():
            refuse(cells.complaint(undated, "is no season. Write the season in every row."))
        notes.append(calendar.describe(cells.name))
    usable, site_rows = np.ones(len(ids), bool), None
    located, located_site = table, row_site
    if sites is not None:
        site_rows, sites_site = join_sites(sites, ids, calendar, options)
        usable &= (site_rows >= 0).any(axis=1)
        notes.append(f"Site table: {sites.source}, by site{' and season' * (site_rows.shape[1] > 1)}.")
        if has_places(sites, options):
            located, located_site = sites, sites_site
    places = None
    if usable.any() and (options.x is not None or located.geometry is not None):
        places = locate_sites(located, located_site, made if located is table else None, ids, usable, options)
        if places is not None:
            usable = places.usable
            notes.append(places.note)
    if sites is None:
        check_spelling(ids, None if places is None else places.xy, table.source)
    return _Study(
        table=table,
        sites=sites,
        options=options,
        ids=ids,
        calendar=calendar,
        row_site=row_site,
        row_season=row_season,
        usable_rows=np.append(usable, False)[row_site] & (row_season >= 0),
        site_rows=site_rows,
        places=places,
        unvisited=unvisited,
        notes=tuple(notes),
    )


def _assemble(study: _Study, name: str, outcomes: Outcomes, notes: Sequence[str], dropped: dict[str, int]) -> Surveys:
    table, options, calendar, places = study.table, study.options, study.calendar, study.places
    made = np.flatnonzero((outcomes.trials > 0) & study.usable_rows[:, None])
    if not len(made):
        raise GeooccError(f"{table.source}: no visit is left to use until the other problems are corrected.")
    if not outcomes.detections.any():
        refuse(
            f"{table.source} has no detections of '{name}' in {len(made):,} visits. A species that was never "
            "detected may be absent or just missed, so occupancy cannot be estimated. Check `detections`."
        )
    rows = made // outcomes.trials.shape[1]
    site, season = study.row_site[rows], study.row_season[rows]
    order, labels = order_visits(table, outcomes.visits, made, site * len(calendar.labels) + season, study.ids[site])
    made = made[order]
    surveys = Surveys(
        site_ids=study.ids,
        plane=places.plane if places else None,
        xy=places.xy if places else None,
        geometry=places.geometry if places else None,
        seasons=calendar.labels,
        season_numbers=calendar.numbers,
        ordered=calendar.ordered,
        site_column=options.site,
        season_column=options.season,
        site=site[order],
        season=season[order],
        visit=labels,
        detections=outcomes.detections.ravel()[made],
        trials=outcomes.trials.ravel()[made],
        records=Records(
            table=table,
            visits=outcomes.visits,
            row_site=study.row_site,
            row_season=study.row_season,
            made=made,
            seasons=len(calendar.labels),
            sites=study.sites,
            site_rows=study.site_rows,
        ),
        missing=options.missing,
        notes=(*notes, outcomes.note, *study.notes),
        source=table.source,
        axes=(options.x, options.y) if options.x and options.y else None,
    ).select(np.ones(len(made), bool))
    unvisited = study.unvisited + len(study.ids) - len(surveys.site_ids)
    counts = dropped | outcomes.dropped | {"sites with no made visit": unvisited}
    return replace(surveys, dropped={reason: count for reason, count in counts.items() if count})

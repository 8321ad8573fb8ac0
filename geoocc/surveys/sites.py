"""Site IDs, and the join to a site table."""

import re

import numpy as np
import pandas as pd

from geoocc.errors import GeooccError, listing, refuse
from geoocc.surveys.cells import Cells
from geoocc.surveys.columns import Table
from geoocc.surveys.options import Options
from geoocc.surveys.seasons import Calendar
from geoocc.surveys.spelling import folded, natural_order


def index_sites(cells: Cells, made: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """The IDs that have a made visit, in natural order; each row's position among them; and how many have none."""
    texts = cells.texts()
    visited = cells.take(np.flatnonzero(made)).tally() > 0
    kept = np.flatnonzero(visited & (texts != ""))
    kept = kept[natural_order(list(texts[kept]))]
    position = np.full(len(texts) + 1, -1)
    position[kept] = np.arange(len(kept))
    return texts[kept], position[cells.codes], int((~visited & (cells.tally() > 0) & (texts != "")).sum())


def check_spelling(ids: np.ndarray, xy: np.ndarray | None, source: str) -> None:
    """Refuse IDs that differ only by case, unless their positions show that they are different sites."""
    keys = pd.DataFrame(xy, index=range(len(ids))).assign(id=[label.casefold() for label in ids])
    if (twins := keys.duplicated(keep=False).to_numpy()).any():
        refuse(
            f"{source}: site IDs {listing(sorted(ids[twins], key=str.casefold))} differ only by letter case. "
            "Spell each site one way, or give different sites clearly different IDs.",
            ids[twins],
        )


def _loosely(label: str) -> str:
    """An ID as a spreadsheet may have left it."""
    return str(float(label)) if re.fullmatch(r"[0-9]+\.?[0-9]*", label) else folded(label)


def join_sites(sites: Table, ids: np.ndarray, calendar: Calendar, options: Options) -> tuple[np.ndarray, np.ndarray]:
    """Match the site table's rows to `ids`, as text.

    Returns
    -------
    site_rows
        The row of each site, in one column or in one per season; -1 where there is none.
    row_site
        The site of each row, or -1.
    """
    if options.site is None:
        raise GeooccError(f"{sites.source} is joined by ID, so set `site` to the column that both tables share.")
    cells = sites.column(options.site, "site")
    row_site = np.append(pd.Index(ids).get_indexer(pd.Index(cells.texts())), -1)[cells.codes]
    rows = np.flatnonzero(row_site >= 0)
    if (unmatched := np.bincount(row_site[rows], minlength=len(ids)) == 0).any():
        spelled = {_loosely(label): label for label in cells.texts()}
        near = [f"'{spelled[key]}' for '{label}'" for label in ids[unmatched] if (key := _loosely(label)) in spelled]
        remedy = f"IDs are compared as text, and it has {listing(near, 3)}." if near else "Add those rows."
        refuse(f"{sites.source} has no row for surveyed site {listing(ids[unmatched])}. {remedy}", ids[unmatched])
    season, width = np.zeros(len(sites), int), 1
    if options.season and sites.has(options.season) and len(np.unique(row_site[rows])) < len(rows):
        season, width = calendar.index(sites.column(options.season)), len(calendar.labels)
        rows = rows[season[rows] >= 0]
    slots = row_site[rows] * width + season[rows]
    if (repeated := pd.Index(slots).duplicated(keep=False)).any():
        # Rows that say the same are harmless; a layer's own row numbers always differ.
        compared = [i for i, name in enumerate(sites.names) if folded(name) not in ("fid", "objectid", "row_name")]
        copies = sites.frame.iloc[rows[repeated], compared].astype(str).set_axis(compared, axis=1)
        different = copies.assign(slot=slots[repeated]).drop_duplicates()["slot"]
        if len(clashes := ids[different[different.duplicated()].to_numpy() // width]):
            refuse(
                f"{sites.source} has several different rows for site {listing(clashes)}. Keep one row per site, "
                "or one per site and season, with the season column.",
                clashes,
            )
    site_rows = np.full(len(ids) * width, -1)
    site_rows[slots] = rows
    return site_rows.reshape(len(ids), width), row_site

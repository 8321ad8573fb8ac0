"""The way back from visits and site-seasons to the cells of the survey table and the site table."""

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pandas as pd

from geoocc.errors import GeooccError, suggestion
from geoocc.surveys.cells import Cells
from geoocc.surveys.columns import Table
from geoocc.surveys.dates import PARTS
from geoocc.surveys.spelling import folded

Values: TypeAlias = np.ndarray | pd.Categorical


def visit_cells(table: Table, name: str, visits: tuple[int, ...]) -> Cells | None:
    """A column's or stem's cell for every record, that is for each row and each of a wide table's `visits`."""
    stems = table.stems(visits)
    if table.has(name) and (name in table.names or name not in stems):
        cells = table.column(name)
        return cells.take(np.repeat(np.arange(len(table)), len(visits))) if visits else cells
    return table.stacked(name, visits) if folded(name) in map(folded, stems) else None


def date_part(name: str) -> tuple[str, str]:
    """Split date_year into its column and its part. The part is empty if the name ends in none."""
    column, _, part = name.rpartition("_")
    return (column, part.casefold()) if column and part and part.casefold() in PARTS else (name, "")


@dataclass(frozen=True, kw_only=True, eq=False)
class Records:
    """A record is a visit that the table has a place for, made or not.

    Attributes
    ----------
    visits
        The visit numbers of a wide table; empty for a long one.
    row_site, row_season
        Each row's site and season, or -1.
    made
        The record of each made visit.
    site_rows
        The site table's row, or -1, for each site (one column) or for each site and season.
    """

    table: Table
    visits: tuple[int, ...]
    row_site: np.ndarray
    row_season: np.ndarray
    made: np.ndarray
    seasons: int
    sites: Table | None = None
    site_rows: np.ndarray | None = None

    @property
    def names(self) -> tuple[str, ...]:
        joined = self.sites.names if self.sites else []
        return tuple(dict.fromkeys([*self.table.names, *self.table.stems(self.visits), *joined]))

    def _knows(self, name: str) -> bool:
        return folded(name) in map(folded, self.names)

    def has(self, name: str) -> bool:
        return self._knows(name) or self._knows(date_part(name)[0])

    def select(self, keep: np.ndarray, renumbered: np.ndarray) -> "Records":
        return replace(
            self,
            made=self.made[keep],
            row_site=np.append(renumbered, -1)[self.row_site],
            site_rows=None if self.site_rows is None else self.site_rows[renumbered >= 0],
        )

    def _site_seasons(self) -> np.ndarray:
        known = (self.row_site >= 0) & (self.row_season >= 0)
        return np.repeat(np.where(known, self.row_site * self.seasons + self.row_season, -1), len(self.visits) or 1)

    def _find(self, name: str, text: bool) -> tuple[Cells, str, bool]:
        """The cells, the part of a date that is meant, and whether they are per site-season or per record."""
        if not self.has(name):
            raise GeooccError(f"{self.table.source} has no column '{name}'. {suggestion(name, self.names)}")
        column, part = (name, "") if self._knows(name) else date_part(name)
        own = visit_cells(self.table, column, self.visits)
        if self.sites is None or self.site_rows is None or not self.sites.has(column):
            assert own is not None
            return own, part, False
        rows = np.broadcast_to(self.site_rows, (len(self.site_rows), self.seasons)).ravel()
        joined = self.sites.column(column).take(rows)
        if own is None or (joined.name == column and column not in self.table.names + self.table.stems(self.visits)):
            return joined, part, True
        if own.name == column and joined.name != column:
            return own, part, False
        self._check_agreement(own.take(self.made), joined.take(self._site_seasons()[self.made]), text)
        return joined, part, True

    def _check_agreement(self, own: Cells, joined: Cells, text: bool) -> None:
        first, second = _typed(own, "", text), _typed(joined, "", text)
        if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
            same = np.isclose(first, second, rtol=1e-6, atol=0)
        else:
            same = np.asarray(first, dtype=object) == np.asarray(second, dtype=object)
        if (differs := ~same & ~pd.isna(first)).any():
            other = joined.locate(int(np.argmax(differs)))
            raise GeooccError(own.complaint(differs, f"disagrees with {other}. Rename or remove one of the columns."))

    def at_visits(self, name: str, text: bool) -> Values:
        cells, part, joined = self._find(name, text)
        return _typed(cells.take(self._site_seasons()[self.made] if joined else self.made), part, text)

    def at_site_seasons(self, name: str, text: bool, surveyed: np.ndarray) -> tuple[np.ndarray, Values]:
        """Values and their site-seasons: those of made visits, and of unmade ones where there is nothing else."""
        cells, part, joined = self._find(name, text)
        if joined:
            return np.arange(len(surveyed)), _typed(cells, part, text, surveyed)
        groups = self._site_seasons()
        used = np.concatenate([self.made, np.flatnonzero(~np.append(surveyed, True)[groups])])
        return groups[used], _typed(cells.take(used), part, text, np.arange(len(used)) < len(self.made))


def date_cells(cells: Cells, part: str, strict: np.ndarray | None = None) -> Cells:
    """One part of each date, as a column of its own."""
    codes, distinct = pd.factorize(np.asarray(cells.values(part=part, strict=strict)), sort=True)
    return replace(cells, name=f"{cells.name}_{part}", distinct=distinct, codes=codes, classes=False)


def _typed(cells: Cells, part: str, text: bool, strict: np.ndarray | None = None) -> Values:
    if text:
        return (date_cells(cells, part, strict) if part else cells).labels()
    return cells.values(part=part, strict=strict)

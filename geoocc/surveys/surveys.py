"""The long survey table: one entry per made visit, with columns looked up when a model asks for them."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from geoocc.errors import GeooccError, listing
from geoocc.surveys.records import Records
from geoocc.surveys.spelling import folded

if TYPE_CHECKING:
    from geoocc.gis.crs import Plane


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Surveys:
    """Detections by site, season and visit, as `read_surveys` returns them.

    Attributes
    ----------
    site_ids
        IDs, as typed and in natural order, of the sites with a made visit.
    plane, xy
        The plane in which distances are measured, and each site's position in it. None without coordinates.
    geometry
        Each site's point or polygon, in the surveys' own CRS (`plane.source`).
    seasons, season_numbers, ordered
        The full calendar, with gap seasons; its numbers, or None for labels; whether its order is known.
    site, season, visit, detections, trials
        For each made visit: indices into `site_ids` and `seasons`, a label, and detections out of trials.
    missing
        What a missing covariate does: "error" or "drop".
    dropped, notes
        Counts of what was left out, and how the columns were understood.
    axes
        The columns of x and y, if the positions came from columns.
    files
        The files that were read.
    """

    site_ids: np.ndarray
    plane: "Plane | None"
    xy: np.ndarray | None
    geometry: np.ndarray | None
    seasons: tuple[str, ...]
    season_numbers: np.ndarray | None
    ordered: bool
    site_column: str | None
    season_column: str | None
    site: np.ndarray
    season: np.ndarray
    visit: np.ndarray
    detections: np.ndarray
    trials: np.ndarray
    records: Records
    missing: str = "error"
    dropped: dict[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    source: str = "the table"
    axes: tuple[str, str] | None = None
    files: tuple[Path, ...] = ()

    def __repr__(self) -> str:
        seasons = "1 season" if len(self.seasons) == 1 else f"{len(self.seasons)} seasons"
        seen = len(np.unique(self.site[self.detections > 0]))
        return (
            f"<Surveys from {self.source}: {len(self.site_ids):,} sites, {seasons}, {len(self.site):,} visits; "
            f"detected at {seen:,} sites{'' if self.plane else '; no coordinates'}>"
        )

    @property
    def names(self) -> tuple[str, ...]:
        """The columns and visit stems that a formula can use."""
        return self.records.names

    def has(self, name: str) -> bool:
        """Whether `name` is a column, a stem or a part of a date, in any letter case."""
        return self._is(name, self.season_column) or self.records.has(name)

    def _is(self, name: str, column: str | None) -> bool:
        return column is not None and (name == column or (folded(name) == folded(column) and name not in self.names))

    def _own_values(self, name: str, site: np.ndarray, season: np.ndarray, text: bool) -> pd.Series | None:
        if self._is(name, self.season_column):
            if self.season_numbers is not None and not text:
                return pd.Series(self.season_numbers[season], name=name)
            return pd.Series(pd.Categorical.from_codes(season, pd.Index(self.seasons)), name=name)
        if self._is(name, self.site_column):
            return pd.Series(pd.Categorical.from_codes(site, pd.Index(self.site_ids)), name=name)
        return None

    def visit_values(self, name: str, *, text: bool = False) -> pd.Series:
        """A column's value at each made visit.

        Returns
        -------
        Series
            Floats, with NaN for missing, if the column holds numbers, TRUE and FALSE, dates (as day of year) or
            clock times (as hours). Otherwise, and always with `text` or for site IDs, a Categorical.
        """
        own = self._own_values(name, self.site, self.season, text)
        return pd.Series(self.records.at_visits(name, text), name=name) if own is None else own

    def site_season_values(self, name: str, *, text: bool = False) -> pd.Series:
        """A column's value for each site and calendar season, site by site, typed as in `visit_values`.

        A column that is constant within each site, or within each season, fills the unsurveyed site-seasons.
        One that differs between the visits of a site-season is an error.
        """
        shape = len(self.site_ids), len(self.seasons)
        own = self._own_values(name, *np.divmod(np.arange(shape[0] * shape[1]), shape[1]), text)
        if own is not None:
            return own
        surveyed = np.zeros(shape[0] * shape[1], bool)
        surveyed[self.site * shape[1] + self.season] = True
        groups, values = self.records.at_site_seasons(name, text, surveyed)
        low, high = _extremes(groups, _numeric(values), len(surveyed))
        varying = _differ(low, high)
        if (varying & surveyed).any():
            sites = self.site_ids[np.flatnonzero(varying & surveyed) // shape[1]]
            raise GeooccError(
                f"{self.source}: '{name}' differs between visits of one season at site {listing(sites)}. "
                "It belongs in the detection formula; occupancy needs one value per site and season.",
                sites,
            )
        grid = _fill(np.where(varying, np.nan, low).reshape(shape), surveyed.reshape(shape)).ravel()
        if isinstance(values, pd.Categorical):
            codes = np.nan_to_num(grid, nan=-1).astype(int)
            return pd.Series(pd.Categorical.from_codes(codes, values.categories), name=name)
        return pd.Series(grid, name=name)

    def level(self, name: str) -> str:
        """What a column varies with, over the made visits: "site", "season", "site-season" or "visit"."""
        if self._is(name, self.season_column):
            return "season"
        values = _numeric(self.visit_values(name, text=not self._is_typed(name)).array)
        sites, seasons = len(self.site_ids), len(self.seasons)
        low, high = _extremes(self.site * seasons + self.season, values, sites * seasons)
        return "visit" if _differ(low, high).any() else _grid_level(low.reshape(sites, seasons))

    def _is_typed(self, name: str) -> bool:
        """Labels such as 1, 2, 2b make no covariate, but they still have a level."""
        try:
            self.visit_values(name)
        except GeooccError:
            return False
        return True

    def select(self, keep: np.ndarray) -> "Surveys":
        """Only the flagged visits. Sites left with none are removed; the calendar and the plane stay."""
        keep = np.asarray(keep, dtype=bool)
        kept = np.bincount(self.site[keep], minlength=len(self.site_ids)) > 0
        renumbered = np.where(kept, np.cumsum(kept) - 1, -1)
        return replace(
            self,
            site_ids=self.site_ids[kept],
            xy=None if self.xy is None else self.xy[kept],
            geometry=None if self.geometry is None else self.geometry[kept],
            site=renumbered[self.site[keep]],
            season=self.season[keep],
            visit=self.visit[keep],
            detections=self.detections[keep],
            trials=self.trials[keep],
            records=self.records.select(keep, renumbered),
        )


def _numeric(values: np.ndarray | pd.api.extensions.ExtensionArray) -> np.ndarray:
    if isinstance(values, pd.Categorical):
        return np.where(values.codes < 0, np.nan, values.codes.astype(float))
    return np.asarray(values, dtype=float)


def _extremes(groups: np.ndarray, values: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    low, high = np.full(size, np.nan), np.full(size, np.nan)
    np.fmin.at(low, groups, values)
    np.fmax.at(high, groups, values)
    return low, high


def _differ(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return high - low > 1e-12 * np.abs(high)


def _grid_level(grid: np.ndarray) -> str:
    by_season, by_site = (
        not _differ(np.fmin.reduce(grid, axis=axis), np.fmax.reduce(grid, axis=axis)).any() for axis in (0, 1)
    )
    # Where no site has two seasons, any column is constant within sites, so that proves nothing.
    revisited = grid.shape[1] == 1 or (np.isfinite(grid).sum(axis=1) > 1).any()
    if by_site and (revisited or not by_season):
        return "site"
    return "season" if by_season else "site-season"


def _fill(grid: np.ndarray, surveyed: np.ndarray) -> np.ndarray:
    level = _grid_level(grid)
    if level == "site-season":
        return grid
    constant = np.fmin.reduce(grid, axis=int(level == "site"), keepdims=True)
    return np.where(np.isnan(grid) & ~surveyed, constant, grid)

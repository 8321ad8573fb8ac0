"""The surveys joined to their layers, with the rule for missing values applied."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import shapely

from geoocc.errors import GeooccError, listing, refuse, suggestion
from geoocc.gis.covariates import Covariates
from geoocc.gis.mesh import Mesh
from geoocc.gis.regions import Regions
from geoocc.model.formula import Formula
from geoocc.model.model import Variable
from geoocc.model.outliers import without_outliers
from geoocc.model.rows import Rows, Values, as_labels, codes_among
from geoocc.surveys import Surveys

_GAP_REMEDIES = (
    "Give it in a row for each of those seasons, with the detections left empty if no visit was made.",
    "Fill those seasons' rasters there, add `nearest` to the covariate, or remove the sites.",
)


@dataclass(frozen=True)
class Cells:
    """The site-seasons that the likelihood runs over: those surveyed, and in a chain all that come before them."""

    site: np.ndarray
    season: np.ndarray
    surveyed: np.ndarray
    of_visit: np.ndarray

    @classmethod
    def of(cls, surveys: Surveys, *, chained: bool) -> "Cells":
        seasons = len(surveys.seasons)
        flat = surveys.site * seasons + surveys.season
        surveyed = np.bincount(flat, minlength=len(surveys.site_ids) * seasons).reshape(-1, seasons) > 0
        kept = np.flatnonzero(np.maximum.accumulate(surveyed[:, ::-1], axis=1)[:, ::-1] if chained else surveyed)
        return cls(kept // seasons, kept % seasons, surveyed.ravel()[kept], np.searchsorted(kept, flat))

    def of_part(self, part: str, *, dynamic: bool) -> np.ndarray:
        """The cells at which a part other than detection is evaluated."""
        return np.flatnonzero((self.season == 0) == (part == "occupancy") if dynamic else self.season >= 0)


@dataclass(frozen=True)
class Data:
    """Named values at sites, seasons and visits. A layer wins over a column of the same name, as it does on the map."""

    surveys: Surveys
    covariates: Covariates | None
    regions: Mapping[str, Regions]
    mesh: Mesh | None = None
    _cache: dict[tuple[object, ...], Values] = field(default_factory=dict)

    def source(self, name: str) -> str:
        if self.covariates and name in self.covariates.recipes:
            return "covariate"
        if name in self.regions:
            return "region"
        if self.surveys.has(name):
            return "table"
        known = [*self.surveys.names, *self.regions, *(self.covariates.recipes if self.covariates else ())]
        raise GeooccError(
            f"The model uses '{name}', which is neither a column of {self.surveys.source} nor a covariate or region "
            f"layer. {suggestion(name, known)}"
        )

    def rows(self, site: np.ndarray, season: np.ndarray, *, visits: bool = False) -> Rows:
        """Rows for these site-seasons, or for all the visits."""
        surveys = self.surveys

        def column(name: str, text: bool) -> Values:
            if self.source(name) != "table":
                return self._from_layer(name, site, season)
            if (key := (name, text, visits)) not in self._cache:
                series = (surveys.visit_values if visits else surveys.site_season_values)(name, text=text)
                self._cache[key] = series.array if series.dtype == "category" else series.to_numpy(float)
            return self._cache[key] if visits else self._cache[key][site * len(surveys.seasons) + season]

        if self.mesh is None or surveys.xy is None:
            return Rows(season=season, column=column)
        triangle, weights = self.mesh.locate(surveys.xy)
        return Rows(season=season, column=column, triangle=triangle[site], weights=weights[site])

    def _from_layer(self, name: str, site: np.ndarray, season: np.ndarray) -> Values:
        if self.source(name) == "region" or not self.covariates.recipes[name].seasonal:  # type: ignore[union-attr]
            return self._at_sites(name, 0)[site]
        used, place = np.unique(season, return_inverse=True)
        layers = [self._at_sites(name, one) for one in used.tolist()]
        index = place * len(self.surveys.site_ids) + site
        if not isinstance(layers[0], pd.Categorical):
            return np.concatenate(layers)[index]
        return pd.api.types.union_categoricals(layers)[index]

    def _at_sites(self, name: str, season: int) -> Values:
        surveys = self.surveys
        if (key := (name, season)) in self._cache:
            return self._cache[key]
        if self.source(name) == "covariate":
            series = self._sample(name, season, np.arange(len(surveys.site_ids)), "drop")
            values = series.array if series.dtype == "category" else series.to_numpy(float)
        else:
            regions = self.regions[name]
            if surveys.xy is not None:
                found = regions.locate(surveys.xy, sites=surveys.site_ids, what=f"the regions of '{name}'")
            else:  # a column of the same name can stand in for coordinates
                first = np.unique(surveys.site, return_index=True)[1]
                found = codes_among(surveys.visit_values(name, text=True).array[first], regions.ids.tolist()).clip(-1)
            values = pd.Categorical.from_codes(found, pd.Index(regions.ids))
        self._cache[key] = values
        return values

    def _sample(self, name: str, season: int, sites: np.ndarray, missing: str) -> pd.Series:
        surveys = self.surveys
        assert self.covariates is not None and surveys.geometry is not None
        geometry, ids = surveys.geometry[sites], surveys.site_ids[sites]
        return self.covariates.at_sites(name, geometry, ids, season=surveys.seasons[season], missing=missing)

    def complete(self, formulas: Mapping[str, Formula], *, chained: bool) -> "Data":
        """Refuse or drop the visits that lack a value the model needs, and refuse gaps that a chain must cross."""
        surveys, cells = self.surveys, Cells.of(self.surveys, chained=chained)
        lost, dropped = np.zeros(len(surveys.site), bool), dict(surveys.dropped)
        for part, name, lacking in self._gaps(formulas, cells):
            if part == "occupancy" and "colonisation" in formulas and lacking.any() and self._is_constant(name):
                lacking = np.isin(cells.site, cells.site[lacking])  # every later season starts from the first
            lacking = lacking if part == "detection" else lacking[cells.of_visit]
            if lacking.any() and surveys.missing != "drop":
                self._refuse_missing(name, np.flatnonzero(lacking), visits=part == "detection")
            if fresh := int((lacking & ~lost).sum()):
                dropped[f"visits with no {name}"] = dropped.get(f"visits with no {name}", 0) + fresh
            lost |= lacking
        data = self
        if lost.any():
            if lost.all():
                raise GeooccError("Every visit lacks a value that the model needs, so there is nothing to fit.")
            kept = surveys.select(~lost)
            if gone := len(surveys.site_ids) - len(kept.site_ids):
                dropped["sites left with no visit"] = gone
            data = replace(self, surveys=replace(kept, dropped=dropped), _cache={})
            cells = Cells.of(kept, chained=chained)
        for part, name, lacking in data._gaps(formulas, cells) if chained else ():
            if part != "detection" and lacking.any():
                sites, seasons = (
                    data.surveys.site_ids[cells.site[lacking]],
                    np.array(surveys.seasons)[cells.season[lacking]],
                )
                raise GeooccError(
                    f"The {part} formula needs '{name}' in seasons that were not surveyed or were dropped, because the "
                    "state is carried through them, but it is missing for "
                    f"{listing(map('site {} in {}'.format, sites, seasons), 5)}. "
                    + _GAP_REMEDIES[self.source(name) == "covariate"],
                    sites,
                )
        return data

    def _is_constant(self, name: str) -> bool:
        """Whether each site has one value in all seasons."""
        if self.covariates and name in self.covariates.recipes:
            return not self.covariates.recipes[name].seasonal
        return name in self.regions or self.surveys.level(name) == "site"

    def _gaps(self, formulas: Mapping[str, Formula], cells: Cells) -> Iterator[tuple[str, str, np.ndarray]]:
        """For each part and name, which visits or cells have no value."""
        for part, formula in formulas.items():
            if part == "detection":
                rows = self.rows(self.surveys.site, self.surveys.season, visits=True)
                where, count = np.arange(len(rows)), len(rows)
            else:
                where, count = cells.of_part(part, dynamic="colonisation" in formulas), len(cells.site)
                rows = self.rows(cells.site[where], cells.season[where])
            for name, text in [(name, False) for name in formula.variables] + [(name, True) for name in formula.groups]:
                lacking = np.zeros(count, bool)
                try:
                    lacking[where] = pd.isna(rows.column(name, text))
                except GeooccError as error:
                    refuse(str(error), error.sites)
                yield part, name, lacking

    def _refuse_missing(self, name: str, lacking: np.ndarray, *, visits: bool) -> None:
        surveys = self.surveys
        site, season = surveys.site[lacking], surveys.season[lacking]
        if self.source(name) == "covariate":
            for one in np.unique(season) if self.covariates.recipes[name].seasonal else [None]:  # type: ignore[union-attr]
                self._sample(name, one or 0, np.unique(site if one is None else site[season == one]), "error")
            return
        if self.source(name) == "region" and surveys.xy is not None:
            return  # locating the sites has said so already
        places = [
            f"site {surveys.site_ids[surveys.site[index]]}"
            + (f" in {surveys.seasons[surveys.season[index]]}" if surveys.season_column else "")
            + (f" at visit {surveys.visit[index]}" if visits else "")
            for index in lacking.tolist()
        ]
        refuse(
            f"{surveys.source}: '{name}' is missing for {listing(places, 6)}. "
            'Fill it in, or set `missing = "drop"` to leave out what lacks it.',
            surveys.site_ids[site],
        )

    def describe(self, name: str, rows: Rows, site: np.ndarray, *, text: bool) -> Variable:
        """What a map or a response curve must know of a column."""
        values, source, surveys = rows.column(name, text), self.source(name), self.surveys
        assert values is not None
        by_season: list[float | str | None] = []
        if source == "table" and (level := surveys.level(name)) == "season":
            series = surveys.site_season_values(name, text=text)
            known = series.groupby(np.arange(len(series)) % len(surveys.seasons)).first()
            source, by_season = "season", [None if pd.isna(one) else one for one in known.tolist()]
        elif source == "table" and level == "site" and surveys.geometry is not None and isinstance(values, np.ndarray):
            for axis, place in zip("xy", shapely.bounds(surveys.geometry)[site, :2].T, strict=True):
                source = axis if np.allclose(values, place, rtol=1e-12, atol=0) else source
        if isinstance(values, np.ndarray) and not text:
            typical = float(without_outliers(values).mean())
            return Variable(source, float(values.min()), typical, float(values.max()), [], by_season)
        counts = as_labels(values).value_counts().sort_values(ascending=False, kind="stable")
        return Variable(source, levels=[] if text else list(map(str, counts.index[counts > 0])), by_season=by_season)

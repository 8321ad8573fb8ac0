"""Where and when a study surveys, and its covariates: everything that is settled before the species is simulated."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoDataFrame

import geoocc
from benchmarks.gauntlet import areas

NEW_PLACES = 60
FIRST_YEAR = 2015
_SKIPPED_SEASONS, _SKIPPED_VISITS = 0.2, 0.3  # the shares that a ragged survey leaves out


@dataclass(frozen=True)
class Effort:
    """The amount and kind of data. `nodes` and `districts` matter only to the terms that use them."""

    area: str
    sites: int
    seasons: int
    visits: int
    ragged: bool
    heavy_tails: bool
    nodes: int
    districts: int


@dataclass(frozen=True)
class Layout:
    """`places` holds the sites and then the new places. `states` holds every place in one season after another.

    `states` and `visits` have their place's columns. A place is known by its `site`, even if it is not `surveyed`.
    """

    effort: Effort
    area: shapely.Geometry
    places: pd.DataFrame
    states: pd.DataFrame
    visits: pd.DataFrame

    @property
    def xy(self) -> np.ndarray:
        return self.places[["east", "north"]].to_numpy()

    @cached_property
    def meshed(self) -> tuple[geoocc.Mesh, float]:
        """The mesh and its inner edge."""
        return areas.coarse_mesh(self.area, self.effort.nodes)

    @cached_property
    def districts(self) -> GeoDataFrame:
        return areas.districts(self.area, self.effort.districts)

    def rows(self, part: str) -> pd.DataFrame:
        """Where a part's logit is needed."""
        return self.visits if part == "detection" else self.states


def slope_column(part: str) -> str:
    """The covariate that has a slope in this part, and by which its terms vary."""
    return "wind" if part == "detection" else "cover"


def smooth_column(part: str) -> str:
    """The covariate of this part's smooth."""
    return "hour" if part == "detection" else "height"


def lay_out(random: np.random.Generator, effort: Effort) -> Layout:
    area = areas.outline(effort.area)
    count = effort.sites + NEW_PLACES
    xy = areas.scatter(random, area, count)
    places = pd.DataFrame({"site": np.arange(count), "east": xy[:, 0], "north": xy[:, 1]})
    places["surveyed"] = places["site"] < effort.sites
    places["block"] = random.integers(random.choice([4, 12, 40]), size=count)
    places = places.assign(**_covariates(random, "occupancy", count, effort.heavy_tails))

    calendar = pd.DataFrame({"year": FIRST_YEAR + np.arange(effort.seasons)})
    calendar["trend"] = np.linspace(-1, 1, effort.seasons)
    states = calendar.merge(places, how="cross")

    visits = _visits(random, states, effort)
    visits = visits.assign(**_covariates(random, "detection", len(visits), effort.heavy_tails))
    return Layout(effort, area, places, states, visits)


def _covariates(random: np.random.Generator, part: str, count: int, heavy_tails: bool) -> dict[str, np.ndarray]:
    if heavy_tails:
        sloped, smoothed = random.lognormal(0, random.uniform(1.2, 2.2), count), random.standard_t(3, count)
    else:
        sloped, smoothed = random.normal(size=(2, count))
    return {slope_column(part): sloped, smooth_column(part): smoothed}


def _visits(random: np.random.Generator, states: pd.DataFrame, effort: Effort) -> pd.DataFrame:
    """A row per visit, with its row of `states` in `state`.

    Every site is surveyed in the last season, so that every part of a chain meets every site's covariates.
    """
    counts = np.full(len(states), effort.visits)
    if effort.ragged:
        counts -= random.binomial(effort.visits - 1, _SKIPPED_VISITS, len(states))
        skipped = (random.random(len(states)) < _SKIPPED_SEASONS) & (states["year"] < states["year"].max())
        counts[skipped] = 0
    visits = states.loc[states.index.repeat(counts * states["surveyed"])].reset_index(names="state")

    # An observer keeps a few sites, and all are replaced halfway through the calendar.
    team = visits["site"] // random.choice([1, 2, 5])
    replaced = visits["year"] - FIRST_YEAR >= effort.seasons / 2
    return visits.assign(observer=2 * team + replaced)

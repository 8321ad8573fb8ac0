"""Small simulated surveys whose true model is known, for the tests of checks, comparison and validation."""

import numpy as np
import pandas as pd
from scipy.special import expit

import geoocc


def simulate(
    seed,
    *,
    sites=200,
    seasons=1,
    visits=4,
    trials=1,
    intercept=0.2,
    detection=0.0,
    field=0.0,
    reach=35.0,
    lag=0.0,
    heterogeneity=0.0,
    ragged=False,
    years=0.0,
    detection_years=0.0,
    removal=0.0,
):
    """A long table, from occupancy ~ cover + field + lag on last season's state, and detection ~ wind.

    `years` and `detection_years` are SDs between seasons. At the share `removal` of sites, visits stop at a detection.
    """
    by_year = np.random.default_rng([seed, 1]).normal(size=(2, seasons))
    random = np.random.default_rng(seed)
    xy, cover = random.uniform(0, 100, (sites, 2)), random.normal(size=sites)
    waves = np.cos(xy @ random.normal(0, 2 / reach, (2, 100)) + random.uniform(0, 2 * np.pi, 100))
    logit = intercept + cover + field * waves.sum(axis=1) / np.sqrt(50)
    present = np.zeros((sites, seasons + 1), bool)
    for season in range(seasons):
        present[:, season + 1] = random.random(sites) < expit(
            logit + lag * present[:, season] + years * by_year[0, season]
        )
    site, season, visit = np.indices((sites, seasons, visits)).reshape(3, -1)
    wind, days = random.normal(size=len(site)), random.integers(1, trials + 1, len(site))
    level = detection + detection_years * by_year[1, season]
    chance = expit(level - 0.5 * wind + heterogeneity * random.normal(size=sites)[site])
    table = pd.DataFrame({"site": site, "year": 2000 + season, "east": xy[site, 0], "north": xy[site, 1]})
    table = table.assign(cover=cover[site], wind=wind, days=days, noise=random.normal(size=sites)[site])
    table["found"] = random.binomial(days, chance * present[site, season + 1])
    if ragged:
        table = table[visit < random.integers(0, visits + 1, (sites, seasons))[site, season]]
    found_before = table.groupby(["site", "year"])["found"].cumsum() > table["found"]
    return table[~(found_before & (table["site"] < removal * sites))].copy()


def read(table, *, placed=True):
    options = {"x": "east", "y": "north", "crs": "local"} if placed else {}
    if table["year"].nunique() > 1:
        options["season"] = "year"
    return geoocc.read_surveys(table, site="site", detections="found", trials="days", **options)


def fit(table, occupancy="cover", detection="wind", **options):
    return geoocc.fit(read(table), occupancy=occupancy, detection=detection, **options)

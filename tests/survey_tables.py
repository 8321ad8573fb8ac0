"""Small simulated survey tables."""

import numpy as np
import pandas as pd
from scipy.special import expit

import geoocc


def survey_table(seed=0, sites=120, seasons=1, visits=3):
    random = np.random.default_rng(seed)
    places = pd.DataFrame(
        {
            "site": [f"S{index}" for index in range(sites)],
            "east": 500_000 + random.uniform(0, 20_000, sites),
            "north": 5_200_000 + random.uniform(0, 20_000, sites),
            "elev": random.normal(600, 150, sites),
            "cover": random.choice(["field", "forest", "marsh"], sites),
        }
    )
    table = places.merge(pd.DataFrame({"year": 2010 + np.arange(seasons)}), how="cross")
    logit = (table.elev - 600) / 150 + (table.cover == "forest") + np.sin(table.east / 3000) - 0.3
    table["present"] = random.random(len(table)) < expit(logit)
    table = table.merge(pd.DataFrame({"visit": 1 + np.arange(visits)}), how="cross")
    table["wind"], table["observer"] = random.normal(size=len(table)), random.choice(list("abcde"), len(table))
    table["seen"] = 1 * (table.pop("present") & (random.random(len(table)) < expit(0.3 - 0.6 * table.wind)))
    return table


def read(table, **options):
    defaults = {"site": "site", "detections": "seen", "x": "east", "y": "north", "crs": "EPSG:32633"}
    return geoocc.read_surveys(table, **defaults | {"season": "year" if table.year.nunique() > 1 else None} | options)

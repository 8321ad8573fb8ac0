"""A small simulated landscape, fits to it, and brute-force predictions from their draws."""

from functools import cache

import numpy as np
import pandas as pd
import rasterio
import shapely
from geopandas import GeoDataFrame
from raster_files import NORTH, UTM, WEST, lattice, write_raster
from scipy.special import expit

import geoocc

CELL, SHAPE = 100.0, (40, 50)
EAST, SOUTH = WEST + CELL * SHAPE[1], NORTH - CELL * SHAPE[0]
BOUNDARY = shapely.box(WEST + 200, SOUTH + 200, EAST - 200, NORTH - 200) - shapely.box(
    WEST + 2000, SOUTH + 1500, WEST + 2500, SOUTH + 2000
)
YEARS = (2019, 2020, 2022)
ROW, COLUMN = np.indices(SHAPE)
CENTRES = np.column_stack([WEST + CELL * (COLUMN.ravel() + 0.5), NORTH - CELL * (ROW.ravel() + 0.5)])
ELEVATION = (500 + 100 * np.sin(COLUMN / 7) + 3 * ROW).astype(np.float32)
ELEVATION[3, 3], ELEVATION[4, 4] = 2000, np.nan
COVER = (1 + (ROW // 3 + COLUMN // 5) % 3).astype(np.uint8)
COVER[5, 3:6] = 9
DISTRICTS = GeoDataFrame(
    {"code": list("abcde")},
    geometry=[shapely.box(WEST + 1000 * k, SOUTH, WEST + 1000 * (k + 1), NORTH) for k in range(5)],
    crs=UTM,
)
MODELS = {
    "static": {"occupancy": "elev + I(elev ** 2) + cover + spatial(name='field')"},
    "trend": {"occupancy": "scale(year) + smooth(elev, knots=6) + bym(district, by=scale(year), name='slope')"},
    "spacetime": {"occupancy": "ar1(year) + iid(plot) + spatial(time='ar1', name='field')"},
    "autologistic": {"occupancy": "scale(elev) + rain + autologistic()"},
    "dynamic": {"occupancy": "scale(elev)", "colonisation": "rain", "extinction": "scale(elev)"},
    "table": {"occupancy": "litter + east + spatial(name='field')"},
    "factor": {"occupancy": "C(year) + scale(elev)"},
}


def raster(path, values, **options):
    return write_raster(path, values, lattice(CELL), **options)


def survey_table():
    random, count = np.random.default_rng(3), 150
    cells = random.choice(np.flatnonzero(shapely.contains_xy(BOUNDARY, *CENTRES.T) & (ROW.ravel() > 5)), count, False)
    sites = pd.DataFrame(CENTRES[cells], columns=["east", "north"]).assign(
        site=[f"{k:03}" for k in range(count)], litter=random.normal(size=count), plot=np.arange(count) % 12
    )
    table = pd.concat([sites.assign(year=year) for year in YEARS], ignore_index=True)
    logit = np.tile((ELEVATION.ravel()[cells] - 560) / 80, 3) - 0.5 * (table["year"] - 2020)
    table["seen"] = random.binomial(5, 0.5 * (random.random(len(table)) < expit(logit)))
    return table


@cache
def _fit(folder, name):
    if not folder.exists():
        folder.mkdir()
        raster(folder / "elev.tif", ELEVATION)
        raster(folder / "cover.tif", COVER)
        for year in range(2019, 2024):
            raster(folder / f"rain_{year}.tif", np.cos(ROW / 5 + year).astype(np.float32))
    table = survey_table()
    options = {"site": "site", "detections": "seen", "trials": "days", "x": "east", "y": "north", "crs": UTM}
    if name in ("static", "table"):
        surveys = geoocc.read_surveys(table[table["year"] == YEARS[0]].assign(days=5), **options)
    else:
        surveys = geoocc.read_surveys(table.assign(days=5), season="year", **options)
    covariates = {"elev": folder / "elev.tif", "cover": {"path": folder / "cover.tif", "categorical": True}}
    return geoocc.fit(
        surveys,
        covariates=covariates | ({"rain": folder / "rain_{season}.tif"} if surveys.season_column else {}),
        regions={"district": {"path": DISTRICTS, "id": "code"}},
        mesh={"boundary": BOUNDARY, "max_edge": (1000, 3000)},
        method="laplace",
        **MODELS[name],
    )


def fitted(tmp_path_factory, name):
    """One of `MODELS`, fitted once for all the tests."""
    return _fit(tmp_path_factory.getbasetemp() / "landscape", name)


def coefficients(fit, part="occupancy"):
    """Draws of each coefficient as written."""
    part = fit.model.parts[part]
    draws = part.transform @ fit.draws[part.start : part.start + len(part.transform)]
    return dict(zip(part.coefficient_names, draws, strict=True))


def effects(fit, name):
    term = next(term for _, term in fit.model.terms if term.name == name)
    return fit.draws[term.start : term.start + term.size].astype(float)


def static_logits(fit):
    """Every draw of the static model at every cell, in double precision and with none of the prediction code."""
    beta, elevation, cover = coefficients(fit), ELEVATION.reshape(-1, 1).astype(float), COVER.reshape(-1, 1)
    logits = beta["Intercept"] + elevation * beta["elev"] + elevation**2 * beta["I(elev ** 2)"]
    logits += (cover == 2) * beta["cover[T.2]"] + (cover == 3) * beta["cover[T.3]"]
    return np.where(cover == 9, np.nan, logits + fit.model.mesh.projector(CENTRES) @ effects(fit, "field"))


def exact(draws):
    """The five statistics by places."""
    return np.vstack([draws.mean(1), draws.std(1), np.quantile(draws, [0.025, 0.5, 0.975], axis=1, method="nearest")])


def read(path):
    """A map's bands by cells, with NaN for nodata."""
    with rasterio.open(path) as dataset:
        return dataset.read(masked=True).filled(np.nan).reshape(dataset.count, -1)

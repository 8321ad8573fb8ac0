"""A small study on disk, for tests of the project file and the commands."""

import geopandas
import numpy as np
import pandas as pd
import rasterio
import shapely
from scipy.special import expit

WEST, SOUTH, CELL, CELLS, CRS = 500_000, 5_000_000, 500, 20, "EPSG:32633"
PROJECT = """
[surveys]
path = "surveys.csv"
site = "site"
detections = "owl"
x = "east"
y = "north"
crs = "EPSG:32633"

[covariates]
elev = "dem.tif"

[model]
occupancy = "scale(elev)"
detection = "wind"
"""


def write_raster(path, values):
    transform = rasterio.Affine(CELL, 0, WEST, 0, -CELL, SOUTH + CELL * CELLS)
    shape = {"width": CELLS, "height": CELLS, "count": 1, "dtype": values.dtype}
    with rasterio.open(path, "w", crs=CRS, transform=transform, **shape) as raster:
        raster.write(values, 1)


def elevation():
    """Rises by 10 a cell towards the east."""
    return np.tile(10 * np.arange(CELLS, dtype="float32"), (CELLS, 1))


def write_study(folder, text=PROJECT, *, years=(2020,)):
    """80 sites with 4 visits a year, for four species and a ghost that was never seen. Returns the project file."""
    folder.mkdir(parents=True, exist_ok=True)
    random, side = np.random.default_rng(3), CELL * CELLS
    across, up = random.uniform(0.03, 0.97, (2, 80))
    rows = pd.MultiIndex.from_product([range(80), years, range(4)], names=["site", "year", "visit"]).to_frame(False)
    site = rows["site"].to_numpy()
    rows = rows.assign(east=(WEST + side * across).round()[site], north=(SOUTH + side * up).round()[site], ghost=0)
    rows["wind"] = random.normal(size=len(rows)).round(2)
    for name, slope in {"owl": 5, "wren": -5, "jay": 2, "tit": 0}.items():
        occupied = random.random(80) < expit(slope * (across - 0.5))
        rows[name] = (occupied[site] & (random.random(len(rows)) < 0.6)).astype(int)
    rows.assign(site=[f"{number:03}" for number in site]).to_csv(folder / "surveys.csv", index=False)
    write_raster(folder / "dem.tif", elevation())
    halves = [shapely.box(WEST + side / 2 * i, SOUTH, WEST + side / 2 * (i + 1), SOUTH + side) for i in (0, 1)]
    geopandas.GeoDataFrame({"name": ["low land", "hills"]}, geometry=halves, crs=CRS).to_file(folder / "halves.gpkg")
    (folder / "project.toml").write_text(text, encoding="utf-8")
    return folder / "project.toml"


def contents(folder):
    """Every file's bytes, leaving out what a killed run was preparing."""
    paths = [path for path in folder.rglob("*") if path.is_file() and ".geoocc-partial" not in str(path)]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def read_band(path, band=1):
    with rasterio.open(path) as raster:
        return raster.read(band, masked=True).filled(np.nan)

"""Time maps, the COG included, and show how time and memory grow with cells.

python benchmarks/maps.py [MILLIONS_OF_CELLS ...]

The default is 1, 4 and 16. Each map is made in a process of its own, from a saved model, so that the peak memory is
the map's alone. 100 million cells need about 6 GB of free disk.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyproj
import shapely
from scipy.special import expit

import geoocc
from geoocc.gis.cog import CogWriter
from geoocc.gis.grid import Grid

UTM = pyproj.CRS(32633)
CORNER, SIDE = np.array([450_000, 5_900_000]), 90_000
SITES, SEASONS = 400, 5
JOBS = {
    "static": ("Occupancy with a field", {"only": "occupancy", "seasons": 1}),
    "autologistic": (
        "Auto-logistic with a field: 5 seasons, change and decline",
        {"only": ["occupancy", "change", "decline"]},
    ),
}


def terrain(xy: np.ndarray) -> np.ndarray:
    return np.sin(xy[:, 0] / 1300) * np.cos(xy[:, 1] / 2100) + 0.5 * np.sin(xy.sum(axis=1) / 5000)


def write_terrain(path: Path, cells: float) -> Path:
    """Hills with noise from cell to cell, which is the slower case both to summarise and to compress."""
    grid, random = Grid.over((*CORNER, *(CORNER + SIDE)), UTM, cells=int(cells)), np.random.default_rng(0)
    with CogWriter(path, grid, ["elev"]) as writer:
        for window in grid.windows(512):
            xy = grid.centres(window)
            writer.write(window, terrain(xy) + random.normal(0, 0.05, len(xy)))
    return path


def fit_models(folder: Path) -> None:
    random = np.random.default_rng(1)
    xy = CORNER + random.uniform(0, SIDE, (SITES, 2))
    logit, present, tables = terrain(xy) + np.sin(xy[:, 0] / 15_000) - 0.5, np.zeros(SITES), []
    for season in range(1, SEASONS + 1):
        present = random.random(SITES) < expit(logit + present)
        seen = random.binomial(4, 0.5 * present)
        tables.append(pd.DataFrame({"site": range(SITES), "year": season, "x": xy[:, 0], "y": xy[:, 1], "seen": seen}))
    table = pd.concat(tables, ignore_index=True).assign(days=4)
    surveys = geoocc.read_surveys(
        table, site="site", season="year", detections="seen", trials="days", x="x", y="y", crs=UTM
    )
    mesh = {"boundary": shapely.box(*CORNER, *(CORNER + SIDE)), "max_edge": ("4 km", "12 km")}
    covariates = {"elev": write_terrain(folder / "elev.tif", 250_000)}
    for name, extra in {"static": "", "autologistic": " + autologistic()"}.items():
        formula = f"scale(elev) + spatial(){extra}"
        geoocc.fit(surveys, occupancy=formula, covariates=covariates, mesh=mesh, method="laplace").save(folder / name)


def measure(folder: Path, name: str) -> None:
    title, options = JOBS[name]
    fit, grid = geoocc.load(folder / name), Grid.of(folder / "fine.tif")
    fit.predict(shapely.Point(CORNER + SIDE / 2))  # loads the compiled loops
    with tempfile.TemporaryDirectory(dir=folder) as out:
        start, cpu = time.perf_counter(), time.process_time()
        fit.write_maps(out, covariates={"elev": folder / "fine.tif"}, **options)
        seconds, cpu, cells = time.perf_counter() - start, time.process_time() - cpu, grid.width * grid.height
    line = (
        f"{title}: {cells:,} cells in {seconds:.2f} s ({cpu:.2f} CPU s), {cells / seconds / 1e6:.2f} million a second"
    )
    if sys.platform == "linux":  # getrusage would include the parent's peak
        status = dict(entry.split(":") for entry in Path("/proc/self/status").read_text().splitlines())
        line += f", peak {int(status['VmHWM'].split()[0]) / 1024:.0f} MB"
    print(line, flush=True)


def main(millions: list[float]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        fit_models(Path(scratch))
        for size in millions:
            write_terrain(Path(scratch) / "fine.tif", size * 1e6)
            for name in JOBS if size <= 4 else ["static"]:
                subprocess.run([sys.executable, __file__, "measure", scratch, name], check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["measure"]:
        measure(Path(sys.argv[2]), sys.argv[3])
    else:
        main([float(size) for size in sys.argv[1:]] or [1, 4, 16])

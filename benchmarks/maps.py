"""Time `geoocc map`, the COG included, and show how its time and memory grow with cells.

python benchmarks/maps.py [MILLIONS_OF_CELLS ...]
python benchmarks/maps.py islands

The default is 1, 4 and 16. Each figure is that of the whole command, start-up included. 100 million cells need about
6 GB of free disk. `islands` maps the same two islands on rasters that hold more and more sea.
"""

import os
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
ONE_MAP = ["--only", "occupancy", "--season", "1"]
JOBS = {
    "bounded": ("Occupancy with a field and a boundary", ONE_MAP),
    "unbounded": ("Occupancy with a field and no boundary", ONE_MAP),
    "autologistic": (
        "Auto-logistic with a field: 5 seasons, change and decline",
        ["--only", "occupancy,change,decline"],
    ),
}
WATCHER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
megabytes = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
print(f"({used.ru_utime + used.ru_stime:.1f} CPU s), peak {megabytes:.0f} MB")
sys.exit(status)
"""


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


def simulate_surveys(xy: np.ndarray) -> geoocc.Surveys:
    random = np.random.default_rng(1)
    logit, present, tables = terrain(xy) + np.sin(xy[:, 0] / 15_000) - 0.5, np.zeros(SITES), []
    for season in range(1, SEASONS + 1):
        present = random.random(SITES) < expit(logit + present)
        seen = random.binomial(4, 0.5 * present)
        tables.append(pd.DataFrame({"site": range(SITES), "year": season, "x": xy[:, 0], "y": xy[:, 1], "seen": seen}))
    table = pd.concat(tables, ignore_index=True)
    return geoocc.read_surveys(table, site="site", season="year", detections="seen", trials=4, x="x", y="y", crs=UTM)


def fit_models(folder: Path, names: list[str]) -> None:
    surveys = simulate_surveys(CORNER + np.random.default_rng(2).uniform(0, SIDE, (SITES, 2)))
    covariates = {"elev": write_terrain(folder / "elev.tif", 250_000)}
    for name in names:
        boundary = None if name == "unbounded" else shapely.box(*CORNER, *(CORNER + SIDE))
        mesh = {"boundary": boundary, "max_edge": ("4 km", "12 km")}
        formula = "scale(elev) + spatial()" + (" + autologistic()" if name == "autologistic" else "")
        geoocc.fit(surveys, occupancy=formula, covariates=covariates, mesh=mesh, method="laplace").save(folder / name)


def run_map(model: Path, options: list[str]) -> str:
    """Run the command, and say what it took."""
    with tempfile.TemporaryDirectory(dir=model.parent) as out:
        command = [sys.executable, "-m", "geoocc", "map", str(model), "--out", out, *options]
        # A process starts with its parent's peak memory, so a small one starts the command.
        watcher = [sys.executable, "-c", WATCHER] if os.name == "posix" else []
        start = time.perf_counter()
        done = subprocess.run([*watcher, *command], capture_output=True, text=True, check=False)
        seconds = time.perf_counter() - start
    if done.returncode:
        sys.exit(done.stderr)
    return f"{seconds:.1f} s {done.stdout.strip() if watcher else ''}"


def squares(folder: Path, millions: list[float]) -> None:
    names = [name for name in JOBS if name != "autologistic" or min(millions) <= 4]
    fit_models(folder, names)
    run_map(folder / "bounded", ONE_MAP)  # The first run may have to compile its loops.
    for size in millions:
        raster = write_terrain(folder / "fine.tif", size * 1e6)
        for name in (name for name in names if name != "autologistic" or size <= 4):
            title, options = JOBS[name]
            taken = run_map(folder / name, [*options, "--covariate", f"elev={raster}"])
            print(f"{title}: {size:g} million cells in {taken}", flush=True)


def islands(folder: Path) -> None:
    for step in (15_000, 360_000):
        corners = np.array([CORNER - step / 2, CORNER + step / 2])
        xy = corners.repeat(SITES // 2, axis=0) + np.random.default_rng(2).uniform(0, 6000, (SITES, 2))
        boundary = shapely.multipolygons(shapely.box(*corners.T, *(corners + 6000).T))
        geoocc.fit(simulate_surveys(xy), mesh={"boundary": boundary}, method="laplace").save(folder / "islands")
        run_map(folder / "islands", ONE_MAP)  # The first run may have to compile its loops.
        taken = run_map(folder / "islands", [*ONE_MAP, "--resolution", "30 m"])
        print(f"Two 6 km islands at 30 m, {step * 2**0.5 / 1000:.0f} km apart: {taken}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        if sys.argv[1:] == ["islands"]:
            islands(Path(scratch))
        else:
            squares(Path(scratch), [float(size) for size in sys.argv[1:]] or [1, 4, 16])

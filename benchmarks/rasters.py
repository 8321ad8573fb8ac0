"""Time raster sampling and COG writing.

python benchmarks/rasters.py sample
python benchmarks/rasters.py write [CELLS_A_SIDE]
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyproj
import shapely
from scipy.ndimage import zoom

from geoocc.gis.cog import CogWriter
from geoocc.gis.covariates import Covariates, extract
from geoocc.gis.crs import Plane
from geoocc.gis.grid import Grid

UTM = pyproj.CRS(32633)
CORNER = np.array([500_000, 5_900_000])
RANDOM = np.random.default_rng(0)


@contextmanager
def timed(task: str, cells: int = 0) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds = time.perf_counter() - start
    print(f"{task}: {seconds:.2f} s" + (f", {cells / seconds / 1e6:.1f} million cells a second" if cells else ""))


def write_terrain(path: Path, grid: Grid, bands: int = 1) -> Path:
    """A noisy surface, which compresses as badly as a real map does."""
    tile = zoom(RANDOM.normal(size=(8, 8)), 64) + RANDOM.normal(0, 0.2, (512, 512))
    values = np.stack([1 / (1 + np.exp(-tile - 0.3 * band)) for band in range(bands)]).astype(np.float32)
    with CogWriter(path, grid, [f"band {band}" for band in range(bands)]) as writer:
        for window in grid.windows(512):
            writer.write(window, values[:, : window[2], : window[3]])
    return path


def write(folder: Path, side: str = "3000") -> None:
    grid = Grid.over((*CORNER, *(CORNER + 30 * int(side))), UTM, resolution=30)
    with timed(f"Five bands of {grid.width * grid.height:,} cells", grid.width * grid.height):
        write_terrain(folder / "map.tif", grid, 5)
    if sys.platform == "linux":
        import resource

        print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


def sample(folder: Path) -> None:
    grids = [
        Grid.over((*CORNER, *(CORNER + 90_000)), UTM, resolution=30),
        Grid.over((*CORNER, *(CORNER + 300_000)), UTM, resolution=100),
        Grid.over((14.9, 53.0, 16.4, 54.5), pyproj.CRS(4326), resolution=0.0005),
    ]
    paths = [write_terrain(folder / f"raster{number}.tif", grids[number % 3]) for number in range(10)]
    sites = shapely.points(CORNER + RANDOM.uniform(0, 90_000, (100_000, 2)))
    with timed("Ten rasters of 9 million cells, on three grids, at 100,000 sites"):
        extract(sites, paths)
    roads = CORNER + RANDOM.uniform(0, 90_000, (2000, 1, 2)) + RANDOM.normal(0, 40, (2000, 100, 2)).cumsum(axis=1)
    recipes = {
        "On the template's grid": paths[0],
        "Another grid": paths[1],
        "Another CRS": paths[2],
        "Mean within 500 m": {"path": paths[0], "radius": "500 m"},
        "Mean within 5 km": {"path": paths[0], "radius": "5 km"},
        "Distance to 200,000 segments": {"path": shapely.multilinestrings(roads), "distance": True},
    }
    with Covariates.create(recipes, Plane(UTM, UTM)).open() as reader:
        for name in recipes:
            reader.read(name, (0, 0, 1, 1))
            with timed(name, 4 * 512**2):
                for window in grids[0].windows(512)[7:11]:
                    reader.read(name, window)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"sample": sample, "write": write}[sys.argv[1]](Path(scratch), *sys.argv[2:])

import json
import pickle
import subprocess
import sys

import numpy as np
import pyproj
import pytest
import shapely
from raster_files import UTM, write_raster
from rasterio import Affine

from geoocc.errors import GeooccError
from geoocc.gis.grid import Grid

DEGREES = pyproj.CRS(4326)


def tiled_mask(grid, geometry, size):
    mask = np.zeros((grid.height, grid.width), bool)
    for row, column, height, width in grid.windows(size):
        mask[row : row + height, column : column + width] = grid.inside(geometry, (row, column, height, width))
    return mask


def test_a_grid_survives_json_and_pickle(tmp_path):
    transform = Affine(20, 3, 100, 4, -30, 900)
    grid = Grid.of(write_raster(tmp_path / "a.tif", np.zeros((4, 6), "f4"), transform))
    assert (grid.width, grid.height, grid.crs) == (6, 4, pyproj.CRS(UTM))
    assert Grid.from_json(json.loads(json.dumps(grid.to_json()))) == grid == pickle.loads(pickle.dumps(grid))
    np.testing.assert_allclose(grid.centres((1, 2, 2, 3))[4], transform @ (3.5, 2.5))
    assert grid.window_transform((1, 2, 2, 3)) == tuple(transform @ Affine.translation(2, 1))[:6]


@pytest.mark.parametrize("scale", [1, 0.3048, 1e-4])
def test_a_default_grid_does_not_depend_on_units(scale):
    grid = Grid.over(np.array([10, 20, 410, 120]) * scale, None)
    assert (grid.width, grid.height) == (1000, 250)


def test_crop_keeps_the_lattice():
    grid = Grid.over((0, 0, 100, 100), None, resolution=10)
    assert grid.crop((15, 20, 41, 500)).bounds == (10, 20, 50, 100)
    with pytest.raises(GeooccError, match="does not overlap"):
        grid.crop((200, 0, 300, 50))


@pytest.mark.parametrize("seed", range(4))
def test_inside_agrees_with_shapely_for_any_tiling(seed):
    random = np.random.default_rng(seed)
    blobs = shapely.buffer(shapely.points(random.uniform(-10, 110, (30, 2))), random.uniform(3, 20, 30))
    shape = shapely.union_all(blobs[:20]).difference(shapely.union_all(blobs[20:]))
    grid = Grid((1.3, 0.2 * seed, 0.0, 0.1 * seed, -1.1, 100.0), 70, 90, None)
    expected = shapely.contains_xy(shape, *grid.centres((0, 0, 90, 70)).T).reshape(90, 70)
    for size in (17, 100):
        np.testing.assert_array_equal(tiled_mask(grid, shape, size), expected)


@pytest.mark.parametrize("bounds", [(170, -5, 190, 5), (-190, -5, -170, 5), (-180, -5, 180, 5)])
def test_an_area_across_the_antimeridian(bounds):
    grid = Grid.over(bounds, DEGREES, resolution=1)
    jumping = shapely.Polygon([(178, -2), (-177, -2), (-177, 2), (178, 2)])
    split = shapely.MultiPolygon([shapely.box(178, -2, 180, 2), shapely.box(-180, -2, -177, 2)])
    for shape in (jumping, split, shapely.box(178, -2, 183, 2)):
        assert tiled_mask(grid, shape, 100).sum() == tiled_mask(grid.crop(shape.bounds), shape, 100).sum() == 20


def test_importing_does_not_load_raster_libraries():
    modules = ", ".join(f"geoocc.gis.{name}" for name in ("covariates", "cog", "styles"))
    code = f"import sys, {modules}; print(sorted({{'rasterio', 'numba'}} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == "[]"

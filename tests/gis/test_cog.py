from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyproj
import pytest
import rasterio.shutil

from geoocc.errors import GeooccError
from geoocc.gis.cog import CogWriter, read_overview
from geoocc.gis.grid import Grid

GRID = Grid.over((0, 0, 11_000, 6_000), pyproj.CRS(32633), resolution=10)
VALUES = np.random.default_rng(0).random((2, 600, 1100), "f4")
VALUES[:, 100:251, 300:] = np.nan


def write(path, windows, grid=GRID, **options):
    with CogWriter(path, grid, ["mean", "sd"], **options) as writer, ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda w: writer.write(w, VALUES[:, w[0] : w[0] + w[2], w[1] : w[1] + w[3]]), windows))
    return path


def test_tiles_in_any_order_make_a_cog(tmp_path):
    stale = tmp_path / "carte é.tif.aux.xml"
    stale.write_text("<PAMDataset/>")
    path = write(tmp_path / "carte é.tif", GRID.windows(217)[::-1], tags={"formula": 'a < b & "é"'})
    assert list(tmp_path.iterdir()) == [path]
    with rasterio.open(path) as raster:
        assert raster.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert (raster.nodata, raster.descriptions, raster.overviews(1)) == (-9999, ("mean", "sd"), [2, 4])
        assert raster.tags()["formula"] == 'a < b & "é"'
        np.testing.assert_array_equal(raster.read(), np.nan_to_num(VALUES, nan=-9999))
        assert float(raster.tags(2)["STATISTICS_STDDEV"]) == pytest.approx(np.nanstd(VALUES[1]))
    assert Grid.of(path) == GRID
    overview, grid = read_overview(path, "sd", 550)
    assert grid.bounds == GRID.bounds
    blocks = np.ma.masked_invalid(VALUES[1]).reshape(300, 2, 550, 2).mean(axis=(1, 3))
    np.testing.assert_allclose(overview, blocks.filled(np.nan), rtol=1e-5)


@pytest.mark.parametrize("crs", [None, "+proj=laea +lat_0=52.13 +lon_0=179.5 +datum=WGS84", "+proj=eqearth +lon_0=11"])
def test_unwritten_cells_are_nodata_and_the_crs_is_kept(tmp_path, crs):
    grid = Grid.over((0, 0, 300, 400), crs and pyproj.CRS(crs), resolution=1)
    values, saved = read_overview(write(tmp_path / "a.tif", [(0, 0, 10, 20)], grid))
    assert np.isfinite(values).sum() == 200
    assert saved == grid


def test_an_interrupted_write_leaves_the_earlier_map(tmp_path):
    path = tmp_path / "a.tif"
    path.write_bytes(b"earlier")
    with pytest.raises(KeyboardInterrupt), CogWriter(path, GRID, ["mean"]):
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"earlier"


@pytest.mark.parametrize("room", [100, 300_000, 3_000_000, 7_500_000])
def test_a_full_disk_is_an_error(tmp_path, room):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        with pytest.raises(GeooccError, match="disk has room"):
            write(tmp_path / "a.tif", GRID.windows(512))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("share", [0.01, 0.5, 0.999, 0.999999])
def test_a_disk_that_fills_at_the_last_step_is_an_error(tmp_path, monkeypatch, share):
    resource = pytest.importorskip("resource")
    earlier = write(tmp_path / "a.tif", GRID.windows(512)).read_bytes()
    before, copy = resource.getrlimit(resource.RLIMIT_FSIZE), rasterio.shutil.copy

    def cramped_copy(*arguments, **options):
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(len(earlier) * share) - 4, before[1]))
        try:
            copy(*arguments, **options)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    monkeypatch.setattr(rasterio.shutil, "copy", cramped_copy)
    with pytest.raises(GeooccError, match="disk has room"):
        write(tmp_path / "a.tif", GRID.windows(512))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [earlier]

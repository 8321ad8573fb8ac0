from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyproj
import pytest
import rasterio.shutil

from geoocc.errors import GeooccError
from geoocc.gis.cog import CogWriter, read_overview, stored_windows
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


@pytest.mark.parametrize("crs", ["EPSG:32633", "+proj=eqearth +lon_0=150 +datum=WGS84", None])
def test_a_mostly_empty_map_is_the_same_as_if_every_tile_were_stored(tmp_path, monkeypatch, crs):
    grid = Grid((30, 0, 500_000, 0, -30, 6_000_000), 2301, 1503, crs and pyproj.CRS(crs))
    windows, random = [(10, 200, 150, 130), (1403, 2200, 100, 101)], np.random.default_rng(0)
    patches = [np.linspace(0, 1, width) + random.normal(0, 0.01, (2, height, 1)) for _, _, height, width in windows]
    for name, least in (("sparse.tif", 0), ("full.tif", np.inf)):
        monkeypatch.setattr("geoocc.gis.cog._SPARSE_CELLS", least)
        with CogWriter(tmp_path / name, grid, ["mean", "sd"], tags={"GEOOCC_TITLE": "Två öar"}) as writer:
            for window, patch in zip(windows, patches, strict=True):
                writer.write(window, patch)
    assert len(stored_windows(tmp_path / "sparse.tif", 256)) == 3
    with rasterio.open(tmp_path / "sparse.tif") as sparse, rasterio.open(tmp_path / "full.tif") as full:
        assert np.array_equal(sparse.read(), full.read())
        for fact in ("crs", "transform", "nodata", "descriptions"):
            assert getattr(sparse, fact) == getattr(full, fact)
        assert (sparse.tags(), sparse.tags(2)) == (full.tags(), full.tags(2))
        assert sparse.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        levels = [*reversed(range(len(sparse.overviews(1)))), None]
        offsets = [int(sparse.get_tag_item("BLOCK_OFFSET_0_0", "TIFF", bidx=1, ovr=level)) for level in levels]
        assert offsets == sorted(offsets)
        assert len(offsets) == 5
    for size in (1151, 576, 288):
        ours, theirs = (read_overview(tmp_path / name, "sd", size)[0] for name in ("sparse.tif", "full.tif"))
        both = np.isfinite(ours) & np.isfinite(theirs)
        assert both.sum() > 0.85 * max(np.isfinite(ours).sum(), np.isfinite(theirs).sum()) > 0
        assert ours[both] == pytest.approx(theirs[both], abs=0.05)

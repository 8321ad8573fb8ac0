"""Writing maps as Cloud Optimized GeoTIFFs, a tile at a time."""

import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np

from geoocc.errors import GeooccError, suggestion
from geoocc.gis.datasets import limit_cache, open_own, open_raster
from geoocc.gis.grid import Grid, Window
from geoocc.gis.sparse_cog import BLOCK, Block, blocks_under, write_sparse_cog

NODATA = -9999.0

# Every build of GDAL reads DEFLATE. Higher levels take twice as long to save 2%.
_COG_OPTIONS = {
    "compress": "DEFLATE",
    "level": 1,
    "predictor": "YES",
    "overview_resampling": "AVERAGE",
    "bigtiff": "IF_SAFER",
    "num_threads": "ALL_CPUS",
}
# Some programs that do not use GDAL expect every tile to be stored, so empty ones are left out only if they would
# take most of the time: in a raster of over this many cells, of which under this share is in tiles with values.
_SPARSE_CELLS, _SPARSE_SHARE = 2_000_000, 0.25


class CogWriter:
    """Context manager that takes tiles in any order, from any thread, and leaves a float32 COG at `path`.

    Tiles go to an uncompressed scratch file beside `path`, which needs four bytes per cell and band. A writer
    holds no tiles and no open file between writes. Cells that are never written are nodata. If the block fails,
    whatever was at `path` stays.
    """

    def __init__(
        self, path: str | Path, grid: Grid, bands: Sequence[str], *, tags: Mapping[str, str] | None = None
    ) -> None:
        self.path, self.grid, self.bands, self.tags = Path(path), grid, tuple(bands), dict(tags or {})
        self._lock = threading.Lock()
        self._moments: list[list[tuple[float, ...]]] = [[] for _ in self.bands]
        self._blocks: set[Block] = set()

    def __enter__(self) -> Self:
        with self._writing():
            self._folder = tempfile.TemporaryDirectory(prefix=".tiles-", dir=self.path.parent)
            self._scratch = Path(self._folder.name).absolute() / "tiles.tif"
            try:
                self._create(self._scratch, tiled=True, interleave="band", sparse_ok=True, bigtiff="YES").close()
            except BaseException:
                self._folder.cleanup()
                raise
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        with self._folder:
            if failure is None:
                with self._writing():
                    self._finish()

    def write(self, window: Window, values: np.ndarray) -> None:
        """Store a window's (bands, height, width) values, with NaN for nodata. Write each cell at most once."""
        row, column, height, width = window
        values = np.array(values, np.float32).reshape(len(self.bands), height, width)
        valid = np.isfinite(values)
        if not valid.any():
            return
        moments = [_moments(band[mask]) for band, mask in zip(values, valid, strict=True)]
        values[~valid] = NODATA
        ranges = (row, row + height), (column, column + width)
        with self._lock, self._writing():
            with open_own(self._scratch, "r+") as scratch:
                scratch.write(values, window=ranges)
            # GDAL meets a full disk when it closes the file, and rasterio only logs that.
            with open_own(self._scratch, "r") as scratch:
                if not np.array_equal(scratch.read(window=ranges), values):
                    raise OSError("a tile was not stored")
            for band, moment in zip(self._moments, moments, strict=True):
                band += moment
            self._blocks |= blocks_under(row, column, row + height, column + width)

    def _create(self, path: Path, **layout: Any) -> Any:
        """An open, empty raster with the map's place and tags, and the statistics of what has been written."""
        from rasterio import Affine

        grid = self.grid
        place = {"transform": Affine(*grid.transform), "crs": None if grid.crs is None else grid.crs.to_wkt()}
        shape = {"width": grid.width, "height": grid.height, "count": len(self.bands)}
        dataset = open_own(path, "w", dtype="float32", nodata=NODATA, **layout, **place, **shape)
        dataset.descriptions = self.bands
        # rasterio takes tags as keywords, and keeps these two for itself.
        dataset.update_tags(**{key.upper() if key in ("ns", "bidx") else key: self.tags[key] for key in self.tags})
        self._add_statistics(dataset)
        return dataset

    def _add_statistics(self, dataset: Any) -> None:
        for number, moments in enumerate(self._moments, 1):
            if moments:
                dataset.update_tags(number, **_statistics(moments, self.grid.width * self.grid.height))

    def _finish(self) -> None:
        import rasterio.shutil

        finished, cells = self._scratch.with_name("finished.tif"), self.grid.width * self.grid.height
        if cells > _SPARSE_CELLS and len(self._blocks) * BLOCK**2 < _SPARSE_SHARE * cells:
            write_sparse_cog(self._scratch, self._blocks, finished, self._create)
        else:
            with open_own(self._scratch, "r+") as scratch:
                self._add_statistics(scratch)
            rasterio.shutil.copy(self._scratch, finished, driver="COG", **_COG_OPTIONS)
        with open_own(finished, "r") as result:  # The last cell is in the last bytes, so a short file fails here.
            result.read(window=((result.height - 1, result.height), (result.width - 1, result.width)))
        finished.replace(self.path)
        for suffix in (".aux.xml", ".ovr"):
            Path(f"{self.path}{suffix}").unlink(missing_ok=True)
            if (sidecar := Path(f"{finished}{suffix}")).exists():  # A CRS that GeoTIFF's keys cannot express.
                sidecar.replace(f"{self.path}{suffix}")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        import rasterio
        from rasterio._err import CPLE_BaseError

        limit_cache()
        try:
            with rasterio.Env(COG_TMP_COMPRESSION="NONE"):
                yield
        except (OSError, CPLE_BaseError, rasterio.errors.RasterioError) as error:
            raise GeooccError(
                f"{self.path} could not be written ({error.__cause__ or error}). "
                "Check that the disk has room and that no other program has the file open."
            ) from error


def read_overview(path: str | Path, band: int | str = 1, max_size: int = 1000) -> tuple[np.ndarray, Grid]:
    """One band of a map, by number or description, averaged down to at most `max_size` cells a side.

    Returns the values, with NaN for nodata, and the grid that they lie on.
    """
    from rasterio.enums import Resampling

    with open_raster(path, "The map") as dataset:
        if isinstance(band, str):
            if band not in dataset.descriptions:
                raise GeooccError(f"{path} has no band '{band}'. {suggestion(band, dataset.descriptions)}")
            band = dataset.descriptions.index(band) + 1
        shrink = max(1.0, max(dataset.shape) / max_size)
        height, width = (max(1, round(side / shrink)) for side in dataset.shape)
        values = dataset.read(
            band, out_shape=(height, width), out_dtype="float32", masked=True, resampling=Resampling.average
        )
        grid = Grid.of_dataset(dataset, "The map")
    a, b, c, d, e, f = grid.transform
    across, down = grid.width / width, grid.height / height
    return values.filled(np.nan), Grid((a * across, b * down, c, d * across, e * down, f), width, height, grid.crs)


def stored_windows(path: str | Path, size: int) -> list[Window]:
    """The tiles of `size` cells a side in which a map stores anything, row by row."""
    with open_raster(path, "The map") as dataset:
        grid, (height, width) = Grid.of_dataset(dataset, "The map"), dataset.block_shapes[0]

        def is_stored(window: Window) -> bool:
            top, left, down, across = window
            rows = range(top // height, (top + down - 1) // height + 1)
            columns = range(left // width, (left + across - 1) // width + 1)
            tags = (f"BLOCK_OFFSET_{column}_{row}" for row in rows for column in columns)
            return any(dataset.get_tag_item(tag, "TIFF", bidx=1) for tag in tags)

        return list(filter(is_stored, grid.windows(size)))


def _moments(values: np.ndarray) -> list[tuple[float, ...]]:
    """Count, mean, variance, minimum and maximum, unless there are no values."""
    if not values.size:
        return []
    wide = values.astype(np.float64)
    return [(values.size, wide.mean(), wide.var(), values.min(), values.max())]


def _statistics(moments: list[tuple[float, ...]], cells: int) -> dict[str, str]:
    """The tags that spare QGIS a pass over the band, and the .aux.xml in which it would keep the result."""
    counts, means, variances, lowest, highest = np.array(moments).T
    mean = np.average(means, weights=counts)
    values = {
        "MINIMUM": lowest.min(),
        "MAXIMUM": highest.max(),
        "MEAN": mean,
        "STDDEV": np.sqrt(np.average(variances + (means - mean) ** 2, weights=counts)),
        "VALID_PERCENT": 100 * counts.sum() / cells,
    }
    return {f"STATISTICS_{name}": f"{value:.9g}" for name, value in values.items()}

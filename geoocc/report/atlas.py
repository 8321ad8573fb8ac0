"""The values behind the report's maps: read from rasters already written, or predicted for the pixels shown."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from geoocc.errors import GeooccError, GeooccWarning
from geoocc.gis.cog import read_overview
from geoocc.gis.datasets import open_raster
from geoocc.gis.grid import Grid
from geoocc.report.view import View
from geoocc.results.canvas import Canvas
from geoocc.results.fit import Fit
from geoocc.results.mapfiles import MapFile, provenance
from geoocc.results.mapplan import plan_maps
from geoocc.results.prediction import STATISTICS, Predictor
from geoocc.results.quantities import Quantities
from geoocc.results.sources import Places, Sources

_LARGEST_READ = 3000
_COLUMNS_FOR_A_TRIAL = 80
_STEPS_AT_FULL_SIZE = 4


class Atlas(ABC):
    """A fit's maps as seen in a view. Each pixel shows the cell under its centre, whatever the raster's CRS."""

    maps: Sequence[MapFile]

    def __init__(self, view: View) -> None:
        self.view = view
        self._cells: dict[tuple[Grid, int], tuple[np.ndarray, np.ndarray]] = {}

    def named(self, quantity: str) -> list[MapFile]:
        return [one for one in self.maps if one.quantity == quantity]

    @abstractmethod
    def read(self, sheet: MapFile, band: str, pixels: int) -> np.ndarray:
        """One of `STATISTICS` on the view's grid of at most this many columns. "mean" is any map's first band."""

    def _under(self, grid: Grid, pixels: int) -> tuple[np.ndarray, np.ndarray]:
        """The row and column of `grid` under each pixel, or -1."""
        if (grid, pixels) not in self._cells:
            own = self.view.grid(pixels)
            xy = self.view.plane.unproject(own.centres((0, 0, own.height, own.width)), grid.crs)
            rows, columns = grid.positions(xy)
            inside = (rows >= 0) & (rows < grid.height) & (columns >= 0) & (columns < grid.width)
            found = np.where(inside, [rows, columns], -1).astype(np.int64).reshape(2, own.height, own.width)
            self._cells[grid, pixels] = found[0], found[1]
        return self._cells[grid, pixels]


class Written(Atlas):
    """Rasters on disk, read from their overviews."""

    def __init__(self, fit: Fit, view: View, maps: Sequence[MapFile]) -> None:
        super().__init__(view)
        self.maps = maps
        own = provenance(fit)
        formulas = {key: text for key, text in own.items() if "FORMULA" in key}
        with open_raster(maps[0].path, "The map") as dataset:
            tags, self._grid = dataset.tags(), Grid.of_dataset(dataset, "The map")
        if any(tags.get(key, "").split() != text.split() for key, text in formulas.items()):
            raise GeooccError(
                f"The maps in {maps[0].path.parent} come from a model with other formulas. "
                "Write this fit's maps there first, or leave `maps` out."
            )
        if any(tags.get(key) != own[key] for key in ("GEOOCC_METHOD", "GEOOCC_FAILED_CHECKS")):
            raise GeooccError(
                f"The maps in {maps[0].path.parent} come from another fit of these formulas, with another method or "
                "other failed checks. Write this fit's maps there first, or leave `maps` out."
            )

    def read(self, sheet: MapFile, band: str, pixels: int) -> np.ndarray:
        # A view of part of the raster needs a finer overview than its own number of pixels.
        seen = max(np.ptp(one[one >= 0]) + 1 if one.max() >= 0 else 1 for one in self._under(self._grid, 64))
        size = min(int(1.5 * pixels * max(self._grid.width, self._grid.height) / seen), _LARGEST_READ)
        values, grid = read_overview(sheet.path, 1 if band == "mean" else band, size)
        rows, columns = self._under(grid, pixels)
        return np.where(rows >= 0, values[rows, columns], np.nan)


class Predicted(Atlas):
    """Only the template's cells that the pixels show, so that the work does not grow with the template."""

    def __init__(self, fit: Fit, view: View) -> None:
        super().__init__(view)
        self._fit, self._canvas = fit, Canvas.of(fit, Sources.of(fit.model))
        self._quantities = Quantities(self._canvas.sources)
        with warnings.catch_warnings():  # What cannot be mapped is simply not shown.
            warnings.simplefilter("ignore", GeooccWarning)
            plan = plan_maps(self._quantities, only=None, seasons=None, change=None, logit=False)
        files = plan.files(Path())
        self._outputs = {file: one.output for file, one in zip(files, plan.maps, strict=True) if one.output}
        self.maps = list(self._outputs)
        self._places: dict[int, tuple[Places, np.ndarray]] = {}
        self._found: dict[tuple[MapFile, int], np.ndarray] = {}
        self.read(self.maps[0], "mean", _COLUMNS_FOR_A_TRIAL)  # A layer that has gone missing fails here.

    def read(self, sheet: MapFile, band: str, pixels: int) -> np.ndarray:
        # Each season adds steps to the work for a cell, so a model of many gets fewer pixels.
        coarse = pixels / math.sqrt(len(self._quantities.steps) / _STEPS_AT_FULL_SIZE)
        places, shown = self._shown(pixels := min(pixels, max(int(coarse), 120)))
        if (sheet, pixels) not in self._found:
            found = Predictor(self._fit, self._quantities, [self._outputs[sheet]]).summaries(places)[0][0]
            self._found[sheet, pixels] = np.pad(found, ((0, 0), (0, 1)), constant_values=np.nan)
        return self._found[sheet, pixels][STATISTICS.index(band)][shown]

    def _shown(self, pixels: int) -> tuple[Places, np.ndarray]:
        """The distinct cells, and which of them each pixel shows, or -1."""
        if pixels not in self._places:
            grid = self._canvas.grid
            rows, columns = self._under(grid, pixels)
            cells, shown = np.unique(rows * grid.width + columns, return_inverse=True)
            held = self._canvas.holds(*np.divmod(cells, grid.width))
            if not held.any():
                raise GeooccError("The template has no cell in the study area. Check its extent and its CRS.")
            places = Places.in_cells(self._canvas.sources, grid, *np.divmod(cells[held], grid.width))
            self._places[pixels] = places, np.where(held, np.cumsum(held) - 1, -1)[shown].reshape(rows.shape)
        return self._places[pixels]

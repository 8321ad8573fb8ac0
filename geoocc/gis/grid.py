"""The lattice of cells that a map is drawn on."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyproj
import shapely

from geoocc.errors import GeooccError
from geoocc.gis.crs import parse_crs
from geoocc.gis.datasets import open_raster
from geoocc.gis.seams import turn_of, unwrap

Window = tuple[int, int, int, int]
"""Row and column of the top left cell, height and width."""

Transform = tuple[float, float, float, float, float, float]
"""(a, b, c, d, e, f) with x = a * column + b * row + c and y = d * column + e * row + f, as in rasterio."""


@dataclass(frozen=True)
class Grid:
    """A raster's cells, without their values. A `crs` of None means local coordinates."""

    transform: Transform
    width: int
    height: int
    crs: pyproj.CRS | None

    @classmethod
    def of(cls, path: str | Path, *, what: str = "The template") -> Self:
        """The grid of a raster file."""
        with open_raster(path, what) as dataset:
            return cls.of_dataset(dataset, what)

    @classmethod
    def of_dataset(cls, dataset: Any, what: str) -> Self:
        """The grid of an open rasterio dataset."""
        if dataset.transform.is_identity or dataset.transform.is_degenerate:
            raise GeooccError(
                f"{what}: {dataset.name} does not say where its cells lie. Georeference or warp it in QGIS."
            )
        crs = parse_crs(dataset.crs.to_wkt(version="WKT2_2019")) if dataset.crs else None
        return cls(tuple(dataset.transform)[:6], dataset.width, dataset.height, crs)

    @classmethod
    def over(
        cls, bounds: Sequence[float], crs: pyproj.CRS | None, *, cells: int = 250_000, resolution: float | None = None
    ) -> Self:
        """Square cells that cover (west, south, east, north): about `cells` of them, or of side `resolution`."""
        west, south, east, north = map(float, bounds)
        across, down = east - west, north - south
        if resolution is None:
            resolution = max(math.sqrt(across * down / cells), max(across, down) / cells) or 1.0
        if not resolution > 0:
            raise GeooccError(f"A grid's resolution must be above zero, not {resolution}.")
        width, height = (max(1, math.ceil(side / resolution - 1e-6)) for side in (across, down))
        return cls((resolution, 0.0, west, 0.0, -resolution, north), width, height, crs)

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        """West, south, east and north."""
        corners = self.coordinates(np.array([0, self.height])[:, None], np.array([0, self.width]))
        return (*corners.min(axis=0).tolist(), *corners.max(axis=0).tolist())

    @cached_property
    def turn(self) -> float:
        """The x distance once round the globe (360 in degrees), or 0 if x does not repeat."""
        return turn_of(self.crs)

    def coordinates(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """(n, 2) coordinates of fractional rows and columns, which are broadcast together."""
        a, b, c, d, e, f = self.transform
        return np.stack([a * columns + (b * rows + c), d * columns + (e * rows + f)], axis=-1).reshape(-1, 2)

    def positions(self, xy: np.ndarray, *, wrap: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Fractional rows and columns of coordinates. Longitudes are moved by whole turns towards the grid."""
        a, b, c, d, e, f = self.transform
        x, y = xy[:, 0] - c, xy[:, 1] - f
        with np.errstate(invalid="ignore"):
            if wrap and (turn := self.turn):
                x = x - turn * np.round((x - (a * self.width + b * self.height) / 2) / turn)
            return (a * y - d * x) / (a * e - b * d), (e * x - b * y) / (a * e - b * d)

    def covers(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Which fractional positions are on the grid, its outer edge included."""
        return (np.abs(rows - self.height / 2) <= self.height / 2 + 1e-6) & (
            np.abs(columns - self.width / 2) <= self.width / 2 + 1e-6
        )

    def crop(self, bounds: Sequence[float]) -> Self:
        """The cells of this grid that (west, south, east, north) touches."""
        west, south, east, north = bounds
        if self.turn and east < west:
            east += self.turn
        if self.turn and east - west > self.turn / 2:  # The bounds of anything that crosses the antimeridian.
            west, east = self.bounds[::2]
        pieces = []
        for shift in self._shifts():
            corners = np.array([(x + shift, y) for x in (west, east) for y in (south, north)])
            places = np.column_stack(self.positions(corners, wrap=False))
            start = np.maximum(np.floor(places.min(axis=0) + 1e-6), 0)
            stop = np.minimum(np.ceil(places.max(axis=0) - 1e-6), (self.height, self.width))
            if (stop > start).all():
                pieces += [start, stop]
        if not pieces:
            raise GeooccError(
                "The map's template does not overlap the study area. Check its CRS, or choose another template."
            )
        (row, column), (height, width) = np.min(pieces, axis=0), np.ptp(pieces, axis=0)
        window = int(row), int(column), int(height), int(width)
        return type(self)(self.window_transform(window), window[3], window[2], self.crs)

    def windows(self, size: int) -> list[Window]:
        """Tiles of at most `size` cells a side, row by row."""
        return [
            self._tile(row, column, size)
            for row in range(0, self.height, size)
            for column in range(0, self.width, size)
        ]

    def window_transform(self, window: Window) -> Transform:
        """The transform of a window's own cells."""
        a, b, _, d, e, _ = self.transform
        x, y = self.coordinates(np.array(window[0]), np.array(window[1]))[0].tolist()
        return a, b, x, d, e, y

    def centres(self, window: Window) -> np.ndarray:
        """(n, 2) coordinates of a window's cell centres, row by row."""
        rows, columns = window_cells(window)
        return self.coordinates(rows + 0.5, columns + 0.5)

    def inside(self, geometry: shapely.Geometry, window: Window) -> np.ndarray:
        """(height, width) mask of the cells whose centres lie in the polygons of `geometry`, in this grid's CRS."""
        top, left, height, width = window
        parts = shapely.get_parts(shapely.get_parts(unwrap(np.array([geometry]), self.crs)))
        xy, ring = shapely.get_coordinates(shapely.get_rings(shapely.orient_polygons(parts)), return_index=True)
        joined = ring[1:] == ring[:-1]
        # Each edge that crosses a row of centres adds to the winding number of the cells to its right. The
        # arithmetic is in whole-grid positions, so that rounding cannot depend on the window.
        winding = np.zeros((height, width + 1), np.int32)
        for shift in self._shifts():
            rows, columns = self.positions(xy + np.array([shift, 0]), wrap=False)
            line = np.clip(np.ceil(rows - 0.5), top, top + height).astype(np.int64)
            edges = np.flatnonzero(joined & (line[1:] != line[:-1]))
            counts = np.abs(line[edges + 1] - line[edges])
            edges = np.repeat(edges, counts)
            row = np.minimum(line[edges], line[edges + 1]) + ragged_range(counts)
            rise = rows[edges + 1] - rows[edges]
            column = columns[edges] + (row + 0.5 - rows[edges]) / rise * (columns[edges + 1] - columns[edges])
            first = np.clip(np.ceil(column - 0.5) - left, 0, width).astype(np.int64)
            np.add.at(winding, (row - top, first), np.sign(rise).astype(np.int32))
        return np.cumsum(winding[:, :-1], axis=1, dtype=np.int32) != 0

    def windows_on(self, geometry: shapely.Geometry, size: int) -> list[Window]:
        """Those of `windows(size)` that come within a cell of a shape in this grid's CRS.

        Squares of tiles are quartered only where they meet the shape, so empty ground costs nothing.
        """

        def in_cells(shift: float) -> shapely.Geometry:
            step = np.array([shift, 0])
            return shapely.transform(geometry, lambda xy: np.column_stack(self.positions(xy + step, wrap=False)))

        copies = np.array([in_cells(shift) for shift in self._shifts()])
        shapely.prepare(copies)
        side = size * 2 ** math.ceil(math.log2(max(self.height, self.width, size) / size))
        corners = np.zeros((1, 2), np.int64)
        while True:
            squares = shapely.box(*(corners - 1).T, *(corners + side + 1).T)
            on_grid = (corners < (self.height, self.width)).all(axis=1)
            corners = corners[on_grid & shapely.intersects(copies[:, None], squares).any(axis=0)]
            if side == size:
                break
            side //= 2
            corners = (corners[:, None] + side * np.array([[0, 0], [0, 1], [1, 0], [1, 1]])).reshape(-1, 2)
        return [self._tile(row, column, size) for row, column in sorted(corners.tolist())]

    def to_json(self) -> dict[str, Any]:
        """Plain values that `from_json` reads."""
        crs = None if self.crs is None else self.crs.to_wkt()
        return {"transform": list(self.transform), "width": self.width, "height": self.height, "crs": crs}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """The grid that `to_json` described."""
        a, b, c, d, e, f = map(float, data["transform"])
        crs = None if data["crs"] is None else pyproj.CRS.from_wkt(data["crs"])
        return cls((a, b, c, d, e, f), int(data["width"]), int(data["height"]), crs)

    def _tile(self, row: int, column: int, size: int) -> Window:
        return row, column, min(size, self.height - row), min(size, self.width - column)

    def _shifts(self) -> tuple[float, ...]:
        return (-self.turn, 0.0, self.turn) if self.turn else (0.0,)


def window_cells(window: Window) -> tuple[np.ndarray, np.ndarray]:
    """A window's rows and columns, shaped to broadcast together."""
    row, column, height, width = window
    return np.arange(row, row + height)[:, None], np.arange(column, column + width)[None, :]


def ragged_range(counts: np.ndarray) -> np.ndarray:
    """`range(count)` for each count, end to end."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)

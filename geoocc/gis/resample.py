"""A raster covariate's value in any cell of the template's lattice.

Sites and maps both come here, and a cell's value depends on nothing but its row and column. GDAL's warper cannot
promise that: its kernels and its approximations follow the window that is being read.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pyproj

from geoocc.errors import GeooccError
from geoocc.gis.bands import Band
from geoocc.gis.crs import Plane, same_crs, transform_xy
from geoocc.gis.grid import Grid, Window, window_cells
from geoocc.gis.recipes import Covariate

_BLOCK = 520  # Cells a side that are read together: a map tile and its margin.
_DISC_CELLS = 3000**2
_COARSER = 1.5  # A template cell that covers more raster cells than this summarises them.


class RasterSampler:
    """One recipe and season, seen through the cells of `grid` (by default the raster's own)."""

    def __init__(self, recipe: Covariate, season: str, grid: Grid | None, plane: Plane) -> None:
        self.recipe, self.band = recipe, Band(recipe, season)
        self.source = self.band.grid
        self.grid = grid or self.source
        try:
            plane.require_match(self.source.crs, self.band.title)
            self._codes = np.array(recipe.shared_codes(), self.band.dtype)
            self._same_crs = same_crs(self.grid.crs, self.source.crs)
            self._offset = self._lattice_offset()
            if recipe.radius is not None or recipe.nearest is not None:
                self._true_to_scale = _is_true_to_scale(self.source)
            self._radius, self._nearest = (self._ground_distance(key, plane) for key in ("radius", "nearest"))
        except GeooccError:
            self.close()
            raise

    def close(self) -> None:
        """Release the file."""
        self.band.close()

    def covers(self, xy: np.ndarray, plane: Plane) -> np.ndarray:
        """Which coordinates in the surveys' CRS lie on the raster."""
        return self.source.covers(*self.source.positions(transform_xy(xy, plane.source, self.source.crs)))

    def window(self, window: Window) -> np.ndarray:
        """The values in a window of the lattice."""
        row, column, height, width = window
        if self._offset is not None and self._radius is None:
            values = self._read((row + self._offset[0], column + self._offset[1], height, width))
            if self._nearest is None or not np.isnan(values).any():
                return values
        rows, columns = window_cells(window)
        if self._same_crs:
            return self._values(self._boxes(rows, columns)).reshape(height, width)
        places = self._places(*window_cells((row, column, height + 1, width + 1))).reshape(height + 1, width + 1, 2)
        here, below, beside = (part.reshape(-1, 2) for part in (places[:-1, :-1], places[1:, :-1], places[:-1, 1:]))
        return self._values(self._footprints(here, below, beside)).reshape(height, width)

    def cells(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The values in scattered cells of the lattice."""
        return self._values(self._boxes(rows, columns))

    def _lattice_offset(self) -> tuple[int, int] | None:
        """The raster's row and column at the lattice's origin, if their cells coincide."""
        if not self._same_crs:
            return None
        corners = np.array([[0, 0], [self.grid.height, 0], [0, self.grid.width]])
        shifts = np.column_stack(self.source.positions(self.grid.coordinates(*corners.T), wrap=False)) - corners
        row, column = np.round(shifts[0]).astype(int).tolist()
        middle = self.grid.coordinates(np.array(self.grid.height / 2), np.array(self.grid.width / 2))
        wraps = not np.array_equal(self.source.positions(middle), self.source.positions(middle, wrap=False))
        seam = self.source.turn and np.ptp(self.source.bounds[::2]) > self.source.turn / 2
        if wraps or (seam and not self.source.covers(*(corners + shifts).T).all()):
            return None
        return (row, column) if np.abs(shifts - (row, column)).max() < 1e-3 else None

    def _places(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Where the centres of lattice cells fall, as fractional rows and columns of the raster."""
        if self._offset is not None:
            rows, columns = np.broadcast_arrays(rows + self._offset[0] + 0.5, columns + self._offset[1] + 0.5)
            places = np.column_stack([rows.ravel(), columns.ravel()])
            if self.source.turn and (beyond := ~self.source.covers(*places.T)).any():
                # What runs off one side of a world raster comes back on the other.
                places[beyond] = np.column_stack(self.source.positions(self.source.coordinates(*places[beyond].T)))
            return places
        xy = transform_xy(self.grid.coordinates(rows + 0.5, columns + 0.5), self.grid.crs, self.source.crs)
        # Rounded, so that a centre on the line between two cells always falls on the same side of it.
        return np.round(np.column_stack(self.source.positions(xy)) * 2.0**24) / 2.0**24

    def _boxes(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        here = self._places(rows, columns)
        if not self._same_crs:
            return self._footprints(here, self._places(rows + 1, columns), self._places(rows, columns + 1))
        steps = self._places(np.array([0, 1, 0]), np.array([0, 0, 1]))
        size = self._footprints(steps[:1], steps[1:2], steps[2:])[:, 2:]
        return np.hstack([here, np.broadcast_to(size, here.shape)])

    def _footprints(self, here: np.ndarray, below: np.ndarray, beside: np.ndarray) -> np.ndarray:
        """Each cell as a box along the raster's axes: row, column, half height, half width."""
        with np.errstate(invalid="ignore"):
            down, across = below - here, beside - here
            if self.source.turn:
                columns = self.source.turn / np.hypot(self.source.transform[0], self.source.transform[3])
                for step in (down, across):
                    step[:, 1] -= columns * np.round(step[:, 1] / columns)
            size = np.sqrt(down**2 + across**2) / 2
            # A neighbour across the edge of a world projection would stretch the box over the whole raster.
            size = np.minimum(size, 100 * size[:, ::-1])
        size[~np.isfinite(size)] = 0.5
        return np.hstack([here, size])

    def _values(self, boxes: np.ndarray) -> np.ndarray:
        values = self._summarise(boxes)
        if self._nearest is not None and (missing := np.flatnonzero(np.isnan(values))).size:
            from geoocc.gis import kernels

            moved = boxes[missing]
            moved[:, :2] = self._in_discs(kernels.nearest_valid, moved[:, :2], self._nearest, (2,))
            values[missing] = self._summarise(moved)
        return values

    def _summarise(self, boxes: np.ndarray) -> np.ndarray:
        places, recipe = boxes[:, :2], self.recipe
        values = self._apply(_pick, places, np.zeros_like(places))
        if self._offset is not None and self._radius is None:
            return values.astype(self.band.dtype)
        from geoocc.gis import kernels

        coarser = 4 * boxes[:, 2] * boxes[:, 3] > _COARSER
        if self._radius is not None:
            chosen = self.source.covers(*places.T) | coarser
            means = self._in_discs(kernels.disc_mean, places[chosen], self._radius)
            # A small disc may hold no cell's centre.
            values[chosen] = np.where(np.isnan(means), values[chosen], means)
        elif (chosen := coarser if recipe.categorical else coarser | ~np.isnan(values)).any():
            boxes = boxes[chosen]
            if not recipe.has_classes:
                boxes[:, 2:] = np.maximum(boxes[:, 2:], 0.5)
            kernel = kernels.box_mode if recipe.categorical else kernels.box_mean
            values[chosen] = self._apply(kernel, boxes, boxes[:, 2:])
        return values.astype(self.band.dtype)

    def _read(self, window: Window) -> np.ndarray:
        values = self.band.read(window)
        if self.recipe.share:
            return np.where(np.isnan(values), values, np.isin(values, self._codes))
        return values

    def _apply(
        self, kernel: Callable, items: np.ndarray, reach: np.ndarray, shape: tuple[int, ...] = (), align: int = 1
    ) -> np.ndarray:
        """Run a kernel on items that start with a position, reading the raster `reach` around a block at a time."""
        result = np.full((len(items), *shape), np.nan)
        rows, columns = items[:, 0], items[:, 1]
        tops, bottoms, lefts, rights = (
            rows - reach[:, 0],
            rows + reach[:, 0],
            columns - reach[:, 1],
            columns + reach[:, 1],
        )
        near = (bottoms >= 0) & (tops < self.source.height) & (rights >= 0) & (lefts < self.source.width)
        for group in _blocks(rows, columns, np.flatnonzero(near)):
            top, left = max(int(tops[group].min()), 0), max(int(lefts[group].min()), 0) // align * align
            bottom = min(int(bottoms[group].max()) + 1, self.source.height)
            right = min(int(rights[group].max()) + 1, self.source.width)
            values = self._read((top, left, bottom - top, right - left))
            result[group] = kernel(values, top, left, items.take(group, axis=0))
        return result

    def _in_discs(self, kernel: Callable, places: np.ndarray, radius: float, shape: tuple[int, ...] = ()) -> np.ndarray:
        from geoocc.gis.kernels import RUN

        discs = self._discs(places, radius)
        reach = np.column_stack([discs[:, 2], discs[:, 3] + np.abs(discs[:, 4]) * discs[:, 2]])
        return self._apply(kernel, discs, reach, shape, RUN)

    def _discs(self, places: np.ndarray, radius: float) -> np.ndarray:
        """Circles on the ground as the ellipses of rows and columns that the kernels take."""
        down, across = _nominal_steps(self.source) if self._true_to_scale else ground_steps(self.source, places)
        radius *= 1 + 1e-9  # A centre exactly on the circle is inside.
        with np.errstate(invalid="ignore", divide="ignore"):
            width = np.hypot(*across.T)
            shear = -(down * across).sum(axis=1) / width**2
            ellipses = np.column_stack([radius * width / step_area(down, across), radius / width, shear])
        return np.hstack([places, np.broadcast_to(ellipses, (len(places), 3))])

    def _ground_distance(self, key: str, plane: Plane) -> float | None:
        """The recipe's radius or search distance, in metres or local units."""
        if (given := getattr(self.recipe, key)) is None:
            return None
        distance = plane.distance(given, f"`{key}` of covariate '{self.recipe.name}'") * (plane.metres or 1.0)
        size = np.array([self.source.height, self.source.width])
        span = 2 * self._discs(size[None] / 2, distance)[0, 2:4]
        if np.minimum(span, size).prod() > _DISC_CELLS:
            raise GeooccError(
                f"{self.recipe.what}: a `{key}` of {given} spans {span.max():,.0f} cells of {self.band.path}, and the "
                f"most is {_DISC_CELLS**0.5:,.0f}. Check its unit, or resample the raster to larger cells."
            )
        return distance


def cell_area(grid: Grid) -> float:
    """The ground area of a grid's middle cell, in square metres or local units."""
    middle = np.array([[grid.height / 2, grid.width / 2]])
    return float(step_area(*(_nominal_steps(grid) if grid.crs is None else ground_steps(grid, middle)))[0])


def ground_steps(grid: Grid, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Metres east and north covered by one row, and by one column, at each fractional position."""
    base = (grid.crs and grid.crs.geodetic_crs) or pyproj.CRS(4326)
    shape = base.get_geod() or pyproj.Geod(ellps="WGS84")
    small = 1 / 16
    here, below, beside = (
        transform_xy(grid.coordinates(places[:, 0] + down, places[:, 1] + across), grid.crs, base)
        * (2 * np.pi / replace(grid, crs=base).turn)
        for down, across in ((0, 0), (small, 0), (0, small))
    )
    with np.errstate(invalid="ignore"):
        flattening = 1 - shape.es * np.sin(here[:, 1]) ** 2
        radii = shape.a * np.column_stack([np.cos(here[:, 1]) / flattening**0.5, (1 - shape.es) / flattening**1.5])
        down, across = (step - 2 * np.pi * np.round(step / (2 * np.pi)) for step in (below - here, beside - here))
    return down * radii / small, across * radii / small


def _nominal_steps(grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    a, b, _, d, e, _ = grid.transform
    metres = 1.0 if grid.crs is None else grid.crs.axis_info[0].unit_conversion_factor
    return np.array([[b, e]]) * metres, np.array([[a, d]]) * metres


def _is_true_to_scale(grid: Grid) -> bool:
    """Whether the CRS's own distances are within 1% of the ground's all over the grid, as a national grid's are."""
    if grid.crs is None or grid.crs.is_geographic:
        return grid.crs is None
    places = np.array([[0, 0], [0, 1], [1, 0], [1, 1], [0.5, 0.5]]) * (grid.height, grid.width)
    pairs = zip(ground_steps(grid, places), _nominal_steps(grid), strict=True)
    return all(np.allclose(np.hypot(*ground.T), np.hypot(*nominal.T), rtol=0.01, atol=0) for ground, nominal in pairs)


def step_area(down: np.ndarray, across: np.ndarray) -> np.ndarray:
    return np.abs(down[:, 0] * across[:, 1] - down[:, 1] * across[:, 0])


def _pick(values: np.ndarray, top: int, left: int, places: np.ndarray) -> np.ndarray:
    return values[places[:, 0].astype(np.int64) - top, places[:, 1].astype(np.int64) - left]


def _blocks(rows: np.ndarray, columns: np.ndarray, chosen: np.ndarray) -> Iterator[np.ndarray]:
    """The chosen indices, in groups that lie close together."""
    if not chosen.size:
        return
    down, across = (((axis - axis.min()) / _BLOCK).astype(np.int64) for axis in (rows[chosen], columns[chosen]))
    keys = down * (across.max() + 1) + across
    order = np.argsort(keys, kind="stable")
    yield from np.split(chosen[order], np.flatnonzero(np.diff(keys[order])) + 1)

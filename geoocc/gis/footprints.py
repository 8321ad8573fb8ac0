"""The cells of a lattice that sites occupy, and the summary of a covariate over them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import pyproj
import shapely

from geoocc.gis.crs import Plane, transform_geometry, transform_xy
from geoocc.gis.grid import Grid
from geoocc.gis.layers import repair
from geoocc.gis.seams import unwrap

_SAMPLES = 4096  # Points laid over a polygon to weigh the cells that its outline cuts.
_BATCH = 500_000
_SCATTERED = 1000  # Parts whose bounds fill less than one part in this many of their common bounds are taken singly.

Cells = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""For each cell under a site: the site's index, the cell's row and column, and its weight."""


def site_positions(geometry: np.ndarray, plane: Plane) -> np.ndarray:
    """Where a model places each site, given in the surveys' CRS: (n, 2) centroids in the plane, or NaN."""
    shapes = unwrap(geometry, plane.source).copy()
    areas = shapely.get_dimensions(shapes) == 2
    shapes[areas] = repair(shapes[areas])
    return shapely.bounds(shapely.centroid(transform_geometry(shapes, plane.source, plane.crs)))[:, :2]


def site_points(geometry: np.ndarray) -> np.ndarray:
    """(n, 2) coordinates of some point on each site, to tell which layers it is on; NaN for one with no geometry."""
    points = geometry.copy()
    shapes = shapely.get_type_id(geometry) > shapely.GeometryType.POINT
    points[shapes] = shapely.point_on_surface(geometry[shapes])
    return shapely.bounds(points)[:, :2]


def summarise(
    values_in: Callable[[np.ndarray, np.ndarray], np.ndarray],
    grid: Grid,
    geometry: np.ndarray,
    crs: pyproj.CRS | None,
    *,
    classes: bool,
) -> np.ndarray:
    """The value of each point's cell, and each polygon's mean or commonest class. The lattice has no edge."""
    result = np.full(len(geometry), np.nan)
    rows, columns = grid.positions(transform_xy(site_points(geometry), crs, grid.crs))
    placed = np.isfinite(rows) & np.isfinite(columns)
    # Polygons get this too, for those so thin that no sample falls in them.
    result[placed] = values_in(_cell(rows[placed], grid.height), _cell(columns[placed], grid.width))
    areas = np.flatnonzero(placed & (shapely.get_dimensions(geometry) == 2))
    totals = []
    for sites, rows, columns, weights in _batches(
        cells_under(grid, transform_geometry(geometry[areas], crs, grid.crs))
    ):
        cells = pd.DataFrame({"site": areas[sites], "value": values_in(rows, columns).astype(float), "area": weights})
        cells = cells.dropna()
        if not classes:
            cells["value"] *= cells["area"]
        totals.append(cells.groupby(["site", "value"] if classes else "site").sum())
    if totals:
        total = pd.concat(totals).groupby(level=totals[0].index.names).sum().reset_index()
        if classes:
            total["area"] = total["area"].round(9)  # A tie must not be settled by rounding.
            total = total.sort_values("area", ascending=False, kind="stable").drop_duplicates("site")
        result[total["site"]] = total["value"] if classes else total["value"] / total["area"]
    return result


def _cell(position: np.ndarray, count: int) -> np.ndarray:
    """A position on a line belongs to the next cell, except on the grid's far edge."""
    cell = np.floor(position + 1e-6).astype(np.int64)
    return np.where(np.abs(position - count) <= 1e-6, count - 1, cell)


def cells_under(grid: Grid, polygons: np.ndarray) -> Iterator[Cells]:
    """The cells under polygons in the grid's CRS. One polygon's weights are in proportion to the area it covers."""
    for site, polygon in enumerate(on_lattice(grid, shapely.force_2d(polygons))):
        if not np.isfinite(shapely.bounds(polygon)).all():
            continue
        parts = shapely.get_parts(polygon)
        parts = parts[~shapely.is_empty(parts)]
        scattered = len(parts) > 1 and polygon.envelope.area > _SCATTERED * shapely.area(shapely.envelope(parts)).sum()
        for part in parts if scattered else [polygon]:
            for rows, columns, shares in _shares_of_cells(part):
                yield np.full(len(rows), site), rows, columns, shares


def _shares_of_cells(polygon: shapely.Geometry) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The rows and columns under a polygon on the lattice, and the share of each cell that it covers."""
    bounds = polygon.bounds
    left, top = (math.floor(edge + 1e-6) for edge in bounds[:2])
    width, height = max(math.ceil(bounds[2] - 1e-6) - left, 1), max(math.ceil(bounds[3] - 1e-6) - top, 1)
    fine = math.ceil(math.sqrt(_SAMPLES / (width * height)))
    samples = Grid((1 / fine, 0, left, 0, 1 / fine, top), width * fine, height * fine, None)
    for row, column, down, across in replace(samples, width=width, height=height).windows(1024):
        inside = samples.inside(polygon, (row * fine, column * fine, down * fine, across * fine))
        counts = inside.reshape(down, fine, across, fine).sum(axis=(1, 3))
        rows, columns = np.nonzero(counts)
        yield rows + top + row, columns + left + column, counts[rows, columns] / fine**2


def on_lattice(grid: Grid, polygons: np.ndarray) -> np.ndarray:
    """Polygons in columns and rows. If the grid's x repeats, one that lies across its seam stays in one piece."""
    polygons = unwrap(polygons, grid.crs)
    xy = shapely.get_coordinates(polygons)
    if turn := grid.turn:
        parts, owner = shapely.get_parts(polygons, return_index=True)
        bounds = shapely.bounds(parts)
        middles = (bounds[:, :2] + bounds[:, 2:]) / 2
        anchors = grid.coordinates(*grid.positions(middles[np.searchsorted(owner, owner)]))
        turns = np.round((middles[:, 0] - anchors[:, 0]) / turn)
        xy[:, 0] -= turn * np.repeat(turns, shapely.get_num_coordinates(parts))
    return shapely.set_coordinates(polygons.copy(), np.column_stack(grid.positions(xy, wrap=False)[::-1]))


def _batches(pieces: Iterator[Cells]) -> Iterator[tuple[np.ndarray, ...]]:
    batch, size = [], 0
    for piece in pieces:
        batch.append(piece)
        if (size := size + len(piece[0])) >= _BATCH:
            yield tuple(map(np.concatenate, zip(*batch, strict=True)))
            batch, size = [], 0
    if size:
        yield tuple(map(np.concatenate, zip(*batch, strict=True)))

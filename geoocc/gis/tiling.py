"""Cut an outline into hexagons or squares."""

import heapq
import math

import numpy as np
import shapely

from geoocc import limits
from geoocc.errors import GeooccError, suggestion
from geoocc.gis.crs import Plane
from geoocc.gis.layers import repair

_SLIVER = 0.2499  # Of a cell. Just under a quarter, which an outline with round coordinates cuts exactly.
# Corners, and the step from row to row, count whole units, so that adjacent cells get the very same vertices.
_SHAPES = {
    "hexagon": ([(1, -1), (1, 1), (0, 2), (-1, 1), (-1, -1), (0, -2)], (1, 3), (0.5, 0.5 / math.sqrt(3))),
    "square": ([(1, -1), (1, 1), (-1, 1), (-1, -1)], (0, 2), (0.5, 0.5)),
}


def tile(outline: shapely.Geometry, size: float, shape: str, plane: Plane) -> np.ndarray:
    """Polygons that cover the outline exactly, row by row from the south-west, with centres `size` apart."""
    if shape not in _SHAPES:
        raise GeooccError(f"'{shape}' is not a shape of region. {suggestion(shape, _SHAPES)}")
    corners, (stagger, rise), units = _SHAPES[shape]
    west, south, east, north = outline.bounds
    unit = size * np.array(units)
    columns, rows = (east - west) / size + 3, (north - south) / (rise * unit[1]) + 2
    if columns * rows > limits.MESH_NODES:
        workable = plane.format(math.sqrt((east - west) * (north - south) / 1000))
        raise GeooccError(
            f"A size of {plane.format(size)} would make over {limits.MESH_NODES:,} cells. "
            f'Check the unit, or try "{workable}".'
        )
    row, column = np.indices((int(rows), int(columns))).reshape(2, -1)
    centres = np.column_stack([2 * column + stagger * (row % 2) - 1, rise * row + 1])
    cells = shapely.polygons((centres[:, None] + corners) * unit + (west, south))
    whole, tree = cells[0].area, shapely.STRtree(cells)
    touched = np.sort(tree.query(outline, "intersects"))
    cut = np.setdiff1d(touched, tree.query(outline, "contains"))
    cells[cut] = repair(shapely.intersection(cells[cut], outline))
    pieces = cells[touched]
    return _absorb_slivers(pieces[shapely.area(pieces) > 1e-12 * min(whole, outline.area)], _SLIVER * whole, size)


def _absorb_slivers(pieces: np.ndarray, least: float, size: float) -> np.ndarray:
    """Join each small piece, smallest first, to the one it shares most border with; an islet, to the nearest."""
    tree, owner, pieces = shapely.STRtree(pieces), np.arange(len(pieces)), pieces.copy()
    queue = sorted((area, index) for index, area in enumerate(shapely.area(pieces)) if area < least)
    while queue:
        area, small = heapq.heappop(queue)
        if owner[small] != small or area != pieces[small].area:
            continue
        others = np.setdiff1d(owner[tree.query(pieces[small], "dwithin", distance=size / 2)], small)
        if not others.size:
            continue
        shared = shapely.length(shapely.intersection(pieces[others], pieces[small]))
        apart = shapely.distance(pieces[others], pieces[small])
        large = others[np.argmax(np.round((shared - apart) / size, 6))]
        pieces[large] = shapely.union(pieces[large], pieces[small])
        owner[owner == small] = large
        if pieces[large].area < least:
            heapq.heappush(queue, (pieces[large].area, large))
    return pieces[np.unique(owner)]

"""Lay out a mesh, in units of its fine edge.

The fine zone is cut from an equilateral lattice, which meets an edge limit with the fewest nodes. It is every lattice
triangle that the region touches, so an outline of any detail is generalised without its vertices becoming nodes.
Delaunay refinement then grades the triangles out to a rounded convex rim.
"""

import itertools
import math
from typing import Any

import numpy as np
import pythoncdt
import shapely

from geoocc.errors import GeooccError
from geoocc.gis.triangles import edge_lengths, numbered_by_use, ragged_range, rim_edges

ROW_HEIGHT = math.sqrt(3) / 2
_ROW = 1 << 32  # A lattice node's key is its row times this, plus its place in the row.
_STEP = 0.1013  # Not a round number, so that round coordinates give no ties for rounding error to break.
_SMALLEST_ANGLE = math.radians(25)
_WORTH_GRADING = 1.5  # Below this ratio of edges, carrying the fine lattice on to the rim takes fewer nodes.
_COARSE_SHARE = 0.97
_MIDDLE_SHARE = 0.8  # leaves the middle zone's lattice some slack, since its seams are not fixed
_OFFSET = 0.0137  # so that no node of one lattice falls on a node of another
_ROUNDS = 100
_POINTS_AT_ONCE = 200_000


def triangulate(
    zone: shapely.Geometry,
    sites: np.ndarray,
    extent: np.ndarray,
    coarse: float,
    buffer: float,
    middle: tuple[shapely.Geometry, float] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and triangles with edges up to 1 over the zone and sites, and up to `coarse` for `buffer` around `extent`.

    `middle` is a second zone, with the limit for the triangles whose centres lie in it.
    """
    keys = _fine_keys(zone, sites)
    shore = _positions(keys[np.unique(_seam(keys))])
    rim = _rim(_hull(extent), _hull(shore), coarse, buffer)
    if coarse < _WORTH_GRADING:
        keys = np.union1d(keys, _keys_within(rim, 1.0))
    ring = np.arange(len(rim))
    # Lattice edges are all near their limit, so one split edge would unravel the rest if their seams were not fixed.
    nodes = [rim, _positions(keys)]
    fixed_edges = [np.column_stack([ring, np.roll(ring, -1)]), len(rim) + _seam(keys)]
    if coarse >= _WORTH_GRADING:
        spacing = _COARSE_SHARE * coarse
        seeds = _clear_of(keys, shore, _keys_within(rim, spacing), spacing)
        if middle is not None:
            seeds = seeds[~shapely.contains_xy(middle[0].buffer(spacing, quad_segs=2), spacing * _positions(seeds))]
        core = np.delete(np.arange(len(seeds)), _seam(seeds).ravel())  # Its outermost row gives way to the grading.
        nodes.append(spacing * _positions(seeds))
        fixed_edges.append(len(rim) + len(keys) + core[_seam(seeds[core])])
    if middle is not None:
        shapely.prepare(middle[0])
        spacing, inner = _MIDDLE_SHARE * middle[1], shapely.Polygon(rim).buffer(-coarse / 2)
        seeds = _fine_keys(shapely.transform(middle[0], lambda xy: xy / spacing), sites[:0])
        xy = spacing * _positions(_clear_of(keys, shore, seeds, spacing))
        nodes.append(xy[shapely.contains_xy(inner, xy)] + _OFFSET)
    return _refine(np.vstack(nodes), np.vstack(fixed_edges), coarse, middle)


def _hull(*points: np.ndarray) -> shapely.Geometry:
    return shapely.linestrings(np.vstack(points)).convex_hull


def _positions(keys: np.ndarray) -> np.ndarray:
    row = (keys + _ROW // 2) // _ROW
    return np.column_stack([keys - row * _ROW + row / 2, row * ROW_HEIGHT])


def _touched(xy: np.ndarray) -> np.ndarray:
    """Keys of the corners of all lattice triangles within half a step of the points."""
    row = xy[:, 1] / ROW_HEIGHT
    place = xy[:, 0] - row / 2
    # Three families of lines cut the plane into the lattice; a triangle lies in one strip of each.
    reach = _STEP / 2 / ROW_HEIGHT * np.array([[-1], [1]])
    strips = (np.floor(axis + reach).astype(np.int64) for axis in (place, row, place + row))
    keys = []
    for places, rows, diagonals in itertools.product(*strips):
        for inverted, corners in enumerate([(0, 1, _ROW), (1, _ROW, _ROW + 1)]):
            cells = np.unique((rows * _ROW + places)[diagonals - places - rows == inverted])
            keys += [cells + corner for corner in corners]
    return np.unique(np.concatenate(keys))


def _fine_keys(region: shapely.Geometry, sites: np.ndarray) -> np.ndarray:
    xy = np.vstack([shapely.get_coordinates(shapely.segmentize(region, _STEP)), sites])
    batches = np.array_split(xy, len(xy) // _POINTS_AT_ONCE + 1)
    keys = np.unique(np.concatenate([_touched(batch) for batch in batches]))
    # The outline never crosses a row between two of these nodes, so one test settles each gap.
    gaps = np.diff(keys) - 1
    open_gaps = np.flatnonzero((gaps > 0) & (gaps < _ROW // 2))
    shapely.prepare(region)
    inside = open_gaps[shapely.contains_xy(region, _positions(keys[open_gaps] + 1))]
    gap, place = ragged_range(gaps[inside])
    return np.sort(np.concatenate([keys, keys[inside][gap] + 1 + place]))


def _seam(keys: np.ndarray) -> np.ndarray:
    """The outer edges of the lattice triangles among these nodes."""
    corners = np.vstack([keys[:, None] + [0, 1, _ROW], keys[:, None] + [0, _ROW, _ROW - 1]])
    found = np.searchsorted(keys, corners).clip(max=len(keys) - 1)
    return rim_edges(found[(keys[found] == corners).all(axis=1)])


def _rim(hull: shapely.Geometry, fine_hull: shapely.Geometry, coarse: float, buffer: float) -> np.ndarray:
    """Evenly spaced points around the buffer, far enough out that the chords between them keep its width."""
    spacing = min(_COARSE_SHARE * coarse, 1.2 * max(buffer, 1))
    grown = shapely.buffer([hull, fine_hull], [1.002 * math.hypot(buffer, spacing / 2), ROW_HEIGHT], quad_segs=16)
    ring = shapely.orient_polygons(_hull(shapely.get_coordinates(grown))).exterior
    start = ring.project(ring.intersection(shapely.LineString([(0, 0), (ring.length, 0)])).centroid)
    count = math.ceil(ring.length / spacing)
    points = shapely.line_interpolate_point(ring, (start + np.arange(count) * ring.length / count) % ring.length)
    # Rounding leaves the triangulation the very same numbers, whatever units the region came in.
    return np.round(shapely.get_coordinates(points) * 256) / 256


def _keys_within(rim: np.ndarray, spacing: float) -> np.ndarray:
    """The nodes of a lattice of this spacing that lie well inside the rim."""
    room = shapely.Polygon(rim / spacing).buffer(-0.503)
    if room.is_empty:
        return np.empty(0, dtype=np.int64)
    keys = _fine_keys(room, np.empty((0, 2)))
    return keys[shapely.contains_xy(room, _positions(keys))]


def _clear_of(fine_keys: np.ndarray, shore: np.ndarray, keys: np.ndarray, spacing: float) -> np.ndarray:
    """The coarse nodes outside the fine zone, and so far from it that no edges of the two lattices can cross."""
    xy = spacing * _positions(keys)
    row = np.round(xy[:, 1] / ROW_HEIGHT).astype(np.int64)
    covered = np.isin(row * _ROW + np.round(xy[:, 0] - row / 2).astype(np.int64), fine_keys)
    clearance = 0.553 * math.hypot(spacing, 1)
    covered[shapely.STRtree(shapely.points(shore)).query(shapely.points(xy), "dwithin", distance=clearance)[0]] = True
    return keys[~covered]


def _refine(
    nodes: np.ndarray, fixed_edges: np.ndarray, coarse: float, middle: tuple[shapely.Geometry, float] | None
) -> tuple[np.ndarray, np.ndarray]:
    """Add nodes until no angle is too small and no edge too long."""
    work: Any = pythoncdt.Triangulation(
        pythoncdt.VertexInsertionOrder.AUTO, pythoncdt.IntersectingConstraintEdges.NOT_ALLOWED, 0.0
    )
    work.insert_vertices(np.ascontiguousarray(nodes))
    work.insert_edges(np.ascontiguousarray(fixed_edges, dtype=np.uintc))
    for _ in range(_ROUNDS):
        outside = work.collect_outer_triangles()
        work.refine_triangles(10 * len(nodes), pythoncdt.RefinementCriterion.SMALLEST_ANGLE, _SMALLEST_ANGLE, outside)
        vertices = work.vertices_array()
        nodes = np.column_stack([vertices["x"], vertices["y"]])
        triangles = np.delete(work.triangles_array()["vertices"].astype(np.int64), list(outside), axis=0)
        lengths = edge_lengths(nodes[triangles])
        limits = np.full(len(triangles), coarse)
        if middle is not None:
            limits[shapely.contains_xy(middle[0], nodes[triangles].mean(axis=1))] = min(middle[1], coarse)
        too_long = lengths > limits[:, None] * (1 + 1e-9)
        if not too_long.any():
            return numbered_by_use(nodes, triangles)
        work.insert_vertices(_splits(nodes, triangles, lengths, too_long))
    raise GeooccError("The mesh could not be refined to its edge limits. Try a slightly different `max_edge`.")


def _splits(nodes: np.ndarray, triangles: np.ndarray, lengths: np.ndarray, too_long: np.ndarray) -> np.ndarray:
    """Midpoints of edges that are too long, longest first. One node often mends the edges near it, so those wait."""
    triangle, corner = np.nonzero(too_long)
    order = np.argsort(-lengths[triangle, corner], kind="stable")
    ends = np.column_stack([triangles[triangle, corner], triangles[triangle, (corner + 1) % 3]])[order]
    busy: set[int] = set()
    chosen = []
    for one, other in ends.tolist():
        if one not in busy and other not in busy:
            busy.update((one, other))
            chosen.append((one, other))
    return nodes[chosen].mean(axis=1)

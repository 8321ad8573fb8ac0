"""Make a mesh follow a coast, in units of its fine edge.

The coast is generalised to a tenth of the local edge, except at narrows. A strait or a spit keeps its own detail, so
that it neither closes nor changes much in width. The triangles that span it are thin, which suits a field that is
nearly linear across it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pythoncdt
import shapely

from geoocc.gis.triangles import numbered_by_use, rim_edges, signed_areas

Sizes = Callable[[np.ndarray], np.ndarray]
"""The length that edges should have at each of (n, 2) points."""

_TOLERANCE = 0.1  # of the local edge
_FINEST_TOLERANCE = 0.0125  # in narrows; their shores still never cross
_NARROW = 3.0  # tolerances between two shores, within which neither may move further
_DETOUR = 1.0  # local edges along the coast, beyond which two near points are on opposite shores
_SHORTEST_RING = 0.25  # of the local edge; a smaller pond blocks nothing, and a smaller rock with no site holds nothing
_CLEARANCE = 0.4  # of the local edge, between the coast and any other node


def follow_coast(
    nodes: np.ndarray, triangles: np.ndarray, barrier: shapely.Geometry, sites: np.ndarray, sizes: Sizes
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """New nodes and triangles with the barrier's outline among their edges, and flags for the triangles inside it."""
    rim = rim_edges(triangles)
    hull = shapely.linestrings(nodes[np.unique(rim)]).convex_hull
    barrier = shapely.intersection(barrier, hull.buffer(float(sizes(nodes).max()), quad_segs=2))
    rings = _generalise(_rings(barrier), sites, sizes)
    barrier = shapely.build_area(shapely.node(shapely.multilinestrings(rings))) if len(rings) else shapely.Polygon()

    segments = _segments(rings, sizes)
    # At the rim the coast is left to the triangles' centres, so that it makes no slivers there.
    ends = shapely.points(segments.reshape(-1, 2))
    room = np.where(shapely.contains(hull, ends), shapely.distance(hull.exterior, ends), 0)
    segments = segments[(room > _CLEARANCE * sizes(segments.reshape(-1, 2))).reshape(-1, 2).all(axis=1)]
    crowded = shapely.STRtree(shapely.linestrings(segments)).query(
        shapely.points(nodes), "dwithin", distance=_CLEARANCE * sizes(nodes)
    )[0]
    kept = np.setdiff1d(np.arange(len(nodes)), np.setdiff1d(crowded, rim))
    shore, shore_edges = np.unique(segments.reshape(-1, 2), axis=0, return_inverse=True)
    fixed_edges = np.vstack([np.searchsorted(kept, rim), len(kept) + shore_edges.reshape(-1, 2)])

    nodes, triangles = _triangulate(np.vstack([nodes[kept], shore]), fixed_edges)
    shapely.prepare(barrier)
    return nodes, triangles, shapely.contains_xy(barrier, nodes[triangles].mean(axis=1))


def _rings(area: shapely.Geometry) -> np.ndarray:
    parts = shapely.get_parts(area)
    rings = shapely.get_rings(parts[shapely.get_type_id(parts) == shapely.GeometryType.POLYGON])
    return _lines(*shapely.get_coordinates(rings, return_index=True))


def _lines(xy: np.ndarray, line: np.ndarray) -> np.ndarray:
    return shapely.linestrings(xy, indices=line) if len(xy) else np.empty(0, object)


def _generalise(rings: np.ndarray, sites: np.ndarray, sizes: Sizes) -> np.ndarray:
    """Simplify with tolerances that double, pinning each vertex once its own tolerance is passed."""
    if not len(rings):
        return rings
    small = shapely.length(rings) < _SHORTEST_RING * sizes(shapely.bounds(rings)[:, :2])
    small[shapely.STRtree(rings).query(shapely.points(sites), "dwithin", distance=_SHORTEST_RING / 4)[1]] = False
    rings, tolerance = rings[~small], _FINEST_TOLERANCE
    while len(rings):
        edge = max(tolerance / _TOLERANCE, 1.0)
        # A long straight shore needs vertices along it, to be seen as one side of a strait.
        xy, ring = shapely.get_coordinates(shapely.segmentize(rings, edge), return_index=True)
        pinned = _TOLERANCE * sizes(xy) < 0.7 * tolerance
        if pinned.all():
            break
        if tolerance > _FINEST_TOLERANCE:
            pinned |= _in_narrows(xy, ring, tolerance, edge)
        rings, tolerance = _simplify(xy, ring, pinned, tolerance), 2 * tolerance
    return rings


def _along(xy: np.ndarray, ring: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each vertex's distance along its ring, and that ring's length."""
    first = np.searchsorted(ring, ring)
    travelled = np.concatenate([[0], np.cumsum(np.linalg.norm(np.diff(xy, axis=0), axis=1))])
    along = travelled - travelled[first]
    return along, along[np.searchsorted(ring, ring, "right") - 1]


def _in_narrows(xy: np.ndarray, ring: np.ndarray, tolerance: float, edge: float) -> np.ndarray:
    """Flags for the vertices that face another shore across a small gap, and for the ends of that shore's segment."""
    start = np.flatnonzero(ring[:-1] == ring[1:])
    segments = shapely.STRtree(shapely.linestrings(np.stack([xy[start], xy[start + 1]], axis=1)))
    vertex, segment = segments.query(shapely.points(xy), "dwithin", distance=_NARROW * tolerance)
    (along, length), start = _along(xy, ring), start[segment]
    apart = np.abs(along[vertex, None] - along[np.column_stack([start, start + 1])])
    apart = np.minimum(apart, length[vertex, None] - apart).min(axis=1)
    facing = (ring[vertex] != ring[start]) | (apart > _DETOUR * edge)
    return np.isin(np.arange(len(xy)), np.concatenate([vertex[facing], start[facing], start[facing] + 1]))


def _simplify(xy: np.ndarray, ring: np.ndarray, pinned: np.ndarray, tolerance: float) -> np.ndarray:
    """Cut the rings at the pinned vertices, and simplify the pieces together so that none comes to cross another."""
    first, last = np.searchsorted(ring, ring), np.searchsorted(ring, ring, "right") - 1
    place, count = np.arange(len(xy)) - first, last - first
    pinned = pinned | (place == 0) | (place == count // 3) | (place == 2 * count // 3)  # no ring can collapse
    cuts = pinned & (place > 0) & (place < count)
    vertex = np.repeat(np.arange(len(xy)), 1 + cuts)
    begins = (place[vertex] == 0) | (np.diff(vertex, prepend=-1) == 0)
    pieces = shapely.multilinestrings(_lines(xy[vertex], np.cumsum(begins) - 1))
    xy, piece = shapely.get_coordinates(shapely.get_parts(shapely.simplify(pieces, tolerance)), return_index=True)
    return shapely.remove_repeated_points(_lines(xy, ring[vertex[begins]][piece]))


def _segments(rings: np.ndarray, sizes: Sizes) -> np.ndarray:
    """The rings as (n, 2, 2) segments, halved until none is longer than the local edge."""
    xy, ring = shapely.get_coordinates(rings, return_index=True)
    segments = np.stack([xy[:-1], xy[1:]], axis=1)[ring[:-1] == ring[1:]]
    while (long := np.linalg.norm(segments[:, 1] - segments[:, 0], axis=1) > sizes(segments.mean(axis=1))).any():
        start, end, middle = segments[long, 0], segments[long, 1], segments[long].mean(axis=1)
        segments = np.vstack([segments[~long], np.stack([start, middle], axis=1), np.stack([middle, end], axis=1)])
    # Rounding joins vertices that are a hair apart, and gives the same mesh whatever units the coast came in.
    segments = np.round(segments * 2**14) / 2**14
    return segments[(segments[:, 0] != segments[:, 1]).any(axis=1)]


def _triangulate(nodes: np.ndarray, fixed_edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    work: Any = pythoncdt.Triangulation(
        pythoncdt.VertexInsertionOrder.AUTO, pythoncdt.IntersectingConstraintEdges.TRY_RESOLVE, 1e-6
    )
    work.insert_vertices(np.ascontiguousarray(nodes))
    work.insert_edges(np.ascontiguousarray(fixed_edges, dtype=np.uintc))
    work.erase_outer_triangles()
    vertices = work.vertices_array()
    nodes, triangles = np.column_stack([vertices["x"], vertices["y"]]), work.triangles_array()["vertices"]
    return numbered_by_use(nodes, triangles[signed_areas(nodes[triangles]) != 0].astype(np.int64))

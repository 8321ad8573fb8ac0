"""Arrays of triangles: their measures, and how loose polygons are joined into a mesh."""

import math

import numpy as np
import shapely

from geoocc import limits
from geoocc.errors import GeooccError, listing

_REMEDY = "Give a layer of triangles that share their corners, or let geoocc build one from a boundary."


def ragged_range(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For runs of the given lengths: the run that each item belongs to, and its place in that run."""
    run = np.repeat(np.arange(len(counts)), counts)
    return run, np.arange(len(run)) - (np.cumsum(counts) - counts)[run]


def edge_lengths(corners: np.ndarray) -> np.ndarray:
    """The three sides of each of (m, 3, 2) triangles, each starting at its corner."""
    return np.linalg.norm(np.roll(corners, -1, axis=1) - corners, axis=2)


def signed_areas(corners: np.ndarray) -> np.ndarray:
    """The area of each of (m, 3, 2) triangles; negative if its corners run clockwise."""
    (ax, ay), (bx, by) = (corners[:, 1] - corners[:, 0]).T, (corners[:, 2] - corners[:, 0]).T
    return (ax * by - ay * bx) / 2


def rim_edges(triangles: np.ndarray) -> np.ndarray:
    """The (k, 2) edges that belong to one triangle only."""
    edges = np.sort(triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2), axis=1).astype(np.int64)
    _, first, counts = np.unique(edges[:, 0] << 32 | edges[:, 1], return_index=True, return_counts=True)
    return edges[first[counts == 1]]


def outline_of(nodes: np.ndarray, triangles: np.ndarray) -> shapely.Geometry:
    """The polygon that the triangles cover."""
    return shapely.build_area(shapely.multilinestrings(nodes[rim_edges(triangles)]))


def numbered_by_use(nodes: np.ndarray, triangles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the nodes as the triangles first use them, which a file of triangles preserves."""
    used, first, inverse = np.unique(triangles.ravel(), return_index=True, return_inverse=True)
    order = np.argsort(first)
    return nodes[used[order]], np.argsort(order)[inverse].reshape(-1, 3)


def read_corners(geometry: np.ndarray, what: str) -> np.ndarray:
    """The (m, 3, 2) corners of an array of triangular polygons."""
    parts, feature = geometry.copy(), np.arange(len(geometry))
    if (shapely.get_type_id(parts) != shapely.GeometryType.POLYGON).any():  # splitting copies every shape
        parts, feature = shapely.get_parts(geometry, return_index=True)
    odd = shapely.get_num_coordinates(parts) != 4
    parts[odd] = shapely.simplify(parts[odd], 0)
    wrong = (shapely.get_type_id(parts) != shapely.GeometryType.POLYGON) | (shapely.get_num_coordinates(parts) != 4)
    if wrong.any() or not len(parts):
        raise GeooccError(
            f"In {what}, these features are not triangles: {listing(feature[wrong] + 1) or 'all'}. {_REMEDY}"
        )
    return shapely.get_coordinates(parts).reshape(-1, 4, 2)[:, :3]


def join_corners(corners: np.ndarray, what: str) -> tuple[np.ndarray, np.ndarray]:
    """Make one node of each shared corner, even if rounding has set its copies a hair apart."""
    if not np.isfinite(corners).all():
        raise GeooccError(f"Some corners of {what} are missing, or impossible in its CRS. {_REMEDY}")
    areas, longest = signed_areas(corners), edge_lengths(corners).max(axis=1)
    if (flat := np.flatnonzero(np.abs(areas) <= 1e-10 * longest**2)).size:
        raise GeooccError(f"In {what}, these triangles have no area: {listing(flat + 1)}. {_REMEDY}")
    corners = np.where(areas[:, None, None] > 0, corners, corners[:, ::-1])
    unique, inverse = np.unique(corners[..., 0] + 1j * corners[..., 1], return_inverse=True)
    nodes, triangles = np.column_stack([unique.real, unique.imag]), inverse.reshape(-1, 3)
    exposed = np.unique(rim_edges(triangles))
    points = shapely.points(nodes[exposed])
    one, other = exposed[shapely.STRtree(points).query(points, "dwithin", distance=_hair(corners))]
    merged = np.arange(len(nodes))
    np.minimum.at(merged, one, other)
    nodes, triangles = numbered_by_use(nodes, merged[triangles])
    if len(nodes) > limits.MESH_NODES:
        raise GeooccError(f"There are {len(nodes):,} nodes in {what}; the limit is {limits.MESH_NODES:,}. Coarsen it.")
    _check_fit(nodes, triangles, what)
    return nodes, triangles


def _check_fit(nodes: np.ndarray, triangles: np.ndarray, what: str) -> None:
    """Refuse overlaps, and corners part-way along an edge: the field would tear there."""
    corners, rim = nodes[triangles], rim_edges(triangles)
    exposed = np.unique(rim)
    edges = shapely.STRtree(shapely.linestrings(nodes[rim]))
    node, edge = edges.query(shapely.points(nodes[exposed]), "dwithin", distance=_hair(corners))
    if (hanging := exposed[node][(rim[edge] != exposed[node, None]).all(axis=1)]).size:
        x, y = nodes[hanging[0]]
        raise GeooccError(f"In {what}, a corner at ({x:.9g}, {y:.9g}) lies on another triangle's edge. {_REMEDY}")
    area = signed_areas(corners).sum()
    if edges.query(edges.geometries, "crosses").size or not math.isclose(
        outline_of(nodes, triangles).area, area, rel_tol=1e-8
    ):
        raise GeooccError(f"In {what}, some triangles overlap or are repeated. {_REMEDY}")


def _hair(corners: np.ndarray) -> float:
    """A distance too small to be meant: far below the height of the thinnest triangle."""
    return 1e-3 * float((np.abs(signed_areas(corners)) / edge_lengths(corners).max(axis=1)).min())

"""Build a mesh from a boundary or from the sites, with defaults that follow the size of the study."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from geoocc import limits
from geoocc.errors import GeooccError
from geoocc.gis.crs import BARE, Plane, parse_crs
from geoocc.gis.layers import dissolve, label, plane_of, read_layer, read_polygons
from geoocc.gis.mesh import Mesh, is_coordinates, site_coordinates
from geoocc.gis.triangulating import ROW_HEIGHT, triangulate

# Lengths here are in diameters of the region.
_BUFFER = 0.25
_COARSE_EDGE = 0.1
_FINE_EDGES = 1 / 60, 1 / 15
_REACH_OF_A_SITE = 0.12
_SITE_CELL = 0.0337
_FINE_NODES_PER_SITE = 1.5
_FINE_NODES, _FINE_NODES_WITHOUT_SITES = (200, 700), 450
_WORKABLE_NODES = 10_000
_MARGIN = 0.998  # Edges stay within their limit when the mesh is taken to a neighbouring projection.


def build_mesh(
    boundary: Any = None,
    *,
    sites: Any = None,
    max_edge: Any = None,
    buffer: Any = None,
    crs: Any = None,
    plane: Plane | None = None,
) -> Mesh:
    """Build a mesh that is fine over the study area and coarse in a buffer around it.

    Parameters
    ----------
    boundary
        The study area: a polygon layer, GeoDataFrame or shapely geometry. It is kept as the maps' mask.
    sites
        Surveys, a point layer, or an (n, 2) array. Without a boundary they define the study area.
    max_edge
        The longest edge inside the study area, or a pair: inside, and in the buffer. A distance is text such as
        "2 km", or a number in the units of the CRS. The default gives a few hundred to a thousand nodes.
    buffer
        The width of the outer zone, by default a quarter of the study area's diameter.
    crs
        The CRS of inputs that carry none. Inputs in degrees are meshed in an equal-area projection.
    plane
        The coordinates to build in; by default those of the sites, else of the boundary.
        An array of sites is taken to be in this plane already.
    """
    if hasattr(boundary, "plane") and sites is None:
        boundary, sites = None, boundary
    if boundary is None and sites is None:
        raise GeooccError("A mesh needs a boundary, or sites to build around.")
    plane, outline, xy, bare = _gather(boundary, sites, crs, plane)
    frame = _Frame.around(xy if outline is None else shapely.get_coordinates(outline))
    xy = frame.enter(xy)
    region = _around_sites(xy) if outline is None else shapely.transform(outline, frame.enter)
    width = _BUFFER if buffer is None else plane.distance(buffer, "buffer", allow_zero=True) / frame.diameter
    if width > 100:
        raise GeooccError(
            f"buffer is {buffer}, but the study area is only {plane.format(frame.diameter)} across. Check its unit."
        )
    if outline is not None:
        xy = xy[shapely.contains_xy(region.convex_hull.buffer(max(width, _BUFFER / 5)), xy)]
    fine, coarse = _edges(max_edge, plane, frame.diameter, _default_edge(region, len(xy)))
    _check_size(region, fine, coarse, width, plane, frame.diameter)
    unit = fine * _MARGIN
    # An outer edge longer than the whole mesh limits nothing.
    ratio, width = round(min(coarse, 2 * (1 + fine + width)) / fine, 6), round(width / unit, 6)
    nodes, triangles = triangulate(shapely.transform(region, lambda xy: xy / unit), xy / unit, ratio, width)
    return Mesh(frame.leave(nodes * unit), triangles, plane.crs, outline, bare)


def _gather(
    boundary: Any, sites: Any, crs: Any, plane: Plane | None
) -> tuple[Plane, shapely.Geometry | None, np.ndarray, bool]:
    """The plane, the outline and the distinct sites in it, and whether they came as bare geometry or numbers."""
    stated, crs, layers = crs is not None or plane is not None, parse_crs(crs), {}
    if boundary is not None:
        layers["boundary"] = read_polygons(boundary, what="the boundary")
    if hasattr(sites, "plane"):
        plane, stated = plane or sites.plane, True
    elif sites is not None and not is_coordinates(sites):
        layers["sites"] = read_layer(sites, what="the sites", kinds=["Point"])
    elif sites is not None and plane is None and crs is not None:
        xy = site_coordinates(sites, Plane(None, None))
        plane = Plane.around(xy, crs)
        sites = plane.project(xy, crs)
    layers = {name: layer.set_crs(crs) if layer.crs is None else layer for name, layer in layers.items()}
    if plane is None:
        placed = [layer for layer in layers.values() if layer.crs is not None]
        plane = plane_of(placed[-1]) if placed else Plane(None, None)
        if sites is not None and is_coordinates(sites):
            sites = plane.project(site_coordinates(sites, plane), plane.source)
    outline = None
    if boundary is not None:
        outline = dissolve(plane.adopt(layers["boundary"], label(boundary, "the boundary")).geometry.to_numpy())
    if "sites" in layers:
        sites = layers["sites"].explode() if isinstance(sites, shapely.MultiPoint) else layers["sites"]
    xy = np.empty((0, 2)) if sites is None else site_coordinates(sites, plane)
    xy = np.unique(xy[np.isfinite(xy).all(axis=1)], axis=0)
    if outline is None and len(xy) < 2:
        raise GeooccError("A mesh needs sites in two or more places, or a boundary. Check the sites' coordinates.")
    bare = plane.crs is None and not stated and all(BARE in layer.attrs for layer in layers.values())
    return plane, outline, xy, bare


@dataclass(frozen=True)
class _Frame:
    """Coordinates centred on the region, along its diameter, in which the mesh owes nothing to the CRS."""

    centre: np.ndarray
    rotation: np.ndarray
    diameter: float

    @classmethod
    def around(cls, xy: np.ndarray) -> _Frame:
        hull = shapely.linestrings(xy).convex_hull
        corners = shapely.get_coordinates(hull)
        angles = np.radians(np.arange(180) + 12.34)
        heights = (corners @ [math.cos(angle), math.sin(angle)] for angle in angles)
        spans = np.array([corners[height.argmax()] - corners[height.argmin()] for height in heights])
        lengths = np.linalg.norm(spans, axis=1)
        # A rectangle has two diameters, which a change of projection must not swap: take the first near the longest.
        chosen = np.argmax(lengths > 0.987 * lengths.max())
        cosine, sine = spans[chosen] / lengths[chosen]
        thin = hull.area < 1e-6 * lengths.max() ** 2
        centre = shapely.get_coordinates((hull.envelope if thin else hull).centroid)[0]
        return cls(centre, np.array([[cosine, -sine], [sine, cosine]]), float(lengths.max()))

    def enter(self, xy: np.ndarray) -> np.ndarray:
        return (xy - self.centre) @ self.rotation / self.diameter

    def leave(self, xy: np.ndarray) -> np.ndarray:
        return self.diameter * xy @ self.rotation.T + self.centre


def _around_sites(xy: np.ndarray) -> shapely.Geometry:
    """The sites' convex hull, less the ground that is far from all of them."""
    cells = np.unique(np.round(xy / _SITE_CELL), axis=0) * _SITE_CELL
    near = shapely.union_all(shapely.buffer(shapely.points(cells), _REACH_OF_A_SITE, quad_segs=2))
    # Rounding error decides which sites of a straight row are corners of the hull, so none of them is kept.
    return shapely.linestrings(xy).convex_hull.simplify(1e-6).buffer(1e-5, quad_segs=1).intersection(near)


def _default_edge(region: shapely.Geometry, sites: int) -> float:
    nodes = np.clip(_FINE_NODES_PER_SITE * sites, *_FINE_NODES) if sites else _FINE_NODES_WITHOUT_SITES
    return float(np.clip(math.sqrt(region.area / ROW_HEIGHT / nodes), *_FINE_EDGES))


def _edges(max_edge: Any, plane: Plane, diameter: float, default: float) -> tuple[float, float]:
    given = [] if max_edge is None else list(max_edge) if np.ndim(max_edge) else [max_edge]
    if len(given) > 2:
        raise GeooccError(f"max_edge has {len(given)} values. Give one, or two: inside, and in the outer buffer.")
    edges = [plane.distance(value, "max_edge") / diameter for value in given] or [default]
    fine, coarse = edges[0], edges[1] if len(edges) == 2 else max(3 * edges[0], _COARSE_EDGE)
    if coarse < fine * (1 - 1e-9):
        raise GeooccError(f"max_edge is {given[0]} inside and {given[1]} outside. The shorter, inner edge goes first.")
    if fine > 10:
        raise GeooccError(
            f"max_edge is {given[0]}, but the study area is only {plane.format(diameter)} across. "
            f'Check the unit and the CRS, or try "{plane.format(default * diameter)}".'
        )
    return fine, max(coarse, fine)


def _check_size(
    region: shapely.Geometry, fine: float, coarse: float, buffer: float, plane: Plane, diameter: float
) -> None:
    """Refuse a mesh with too many nodes before making any, and name edges that would do."""
    hull, area, perimeter = region.convex_hull, region.area, region.length
    whole = hull.buffer(buffer).area

    def expected(fine: float, coarse: float) -> float:
        fine = max(fine, 1e-100)
        inside = min(area + 2 * perimeter * fine, hull.area + 2 * hull.length * fine)
        outer_edge = fine if coarse < 1.5 * fine else 0.9 * coarse
        return (inside / fine / fine + max(whole - inside, 0) / outer_edge / outer_edge) / ROW_HEIGHT + 1 / fine

    if (nodes := expected(fine, coarse)) <= limits.MESH_NODES:
        return
    asked = f"{plane.format(fine * diameter)} and {plane.format(coarse * diameter)}"
    while expected(fine, max(coarse, 4 * fine)) > _WORKABLE_NODES:
        fine *= 1.1
    inner, outer = (plane.format(float(f"{edge * diameter:.2g}")) for edge in (fine, max(coarse, 4 * fine)))
    raise GeooccError(
        f"Edges of {asked} would make about {float(f'{nodes:.2g}'):,.0f} mesh nodes over a study area "
        f"{plane.format(diameter)} across; the limit is {limits.MESH_NODES:,}. "
        f'Check the unit, or try max_edge = ["{inner}", "{outer}"], which gives about {_WORKABLE_NODES:,}.'
    )

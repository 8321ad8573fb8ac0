"""Build a mesh from a boundary or from the sites, with defaults that follow the ground that was surveyed."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import shapely

from geoocc import limits
from geoocc.errors import GeooccError
from geoocc.gis.barriers import Barrier, BarrierShape
from geoocc.gis.coasts import follow_coast
from geoocc.gis.crs import BARE, Plane, parse_crs
from geoocc.gis.ground import Frame, Ground
from geoocc.gis.layers import dissolve, label, plane_of, read_layer, read_polygons
from geoocc.gis.mesh import Mesh, is_coordinates, site_coordinates
from geoocc.gis.triangulating import ROW_HEIGHT, triangulate

# Lengths here are in diameters of the region.
_BUFFER = 0.25
_COARSE_EDGE = 0.1
_LONGEST_EDGE = 1 / 15
_SHORTEST_EDGE = 1 / 60  # of a starting mesh, in diameters of an area that its sites fill
_REACH_OF_A_SITE = 0.12
_SITE_CELL = 0.0337
_FINE_NODES_PER_SITE = 1.5
_FINE_NODES, _NODES_WITHOUT_SITES = (200, 700), 450
_EDGES_PER_SCALE = 3.5  # so that a field that the data leave at its prior's range can be drawn
_SURVEYED_SHARE = 1 / 3  # of the study area; patches that cover more would save too few nodes to mesh apart
_MIDDLE_RATIO = 3  # with no data, edges nearly as long as the range still give a field its right variance
_REACH_IN_SCALES = 3
_MIDDLE_NODES = 2  # the most for the unsurveyed part of the study area, for each node on the patches
_WORKABLE_NODES = 10_000
_MARGIN = 0.998  # Edges stay within their limit when the mesh is taken to a neighbouring projection.


def build_mesh(
    boundary: Any = None,
    *,
    sites: Any = None,
    max_edge: Any = None,
    buffer: Any = None,
    barrier: Any = None,
    barrier_range: float | None = None,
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
        "2 km", or a number in the units of the CRS. The default is the mesh that a fit starts from.
    buffer
        The width of the outer zone, by default a quarter of the study area's diameter.
    barrier, barrier_range
        What fields do not cross: True for all that lies outside the boundary, or a polygon layer. Inside it their
        range is multiplied by `barrier_range`, by default 0.1.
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
    layout = Layout.of(
        boundary, sites, buffer=buffer, barrier=barrier, barrier_range=barrier_range, crs=crs, plane=plane
    )
    return layout.default_mesh() if max_edge is None else layout.mesh_with(max_edge)


@dataclass(frozen=True)
class Layout:
    """A study area, ready to be meshed at any fineness.

    Attributes
    ----------
    outline, barrier
        The maps' mask, if there is one, and the barrier, in the plane.
    region, sites, buffer
        The study area, the sites and the buffer's width, in the frame.
    """

    plane: Plane
    frame: Frame
    outline: shapely.Geometry | None
    barrier: BarrierShape | None
    region: shapely.Geometry
    sites: np.ndarray
    buffer: float
    bare: bool

    @classmethod
    def of(
        cls,
        boundary: Any,
        sites: Any,
        *,
        buffer: Any = None,
        barrier: Any = None,
        barrier_range: float | None = None,
        crs: Any = None,
        plane: Plane | None = None,
    ) -> Layout:
        """The arguments are those of `build_mesh`."""
        plane, outline, xy, bare = _gather(boundary, sites, crs, plane)
        frame = Frame.around(xy if outline is None else shapely.get_coordinates(outline))
        shape = BarrierShape.read(barrier, barrier_range, outline, plane)
        if shape and outline is not None:
            outline = shape.open_part(outline)
        xy = frame.enter(xy)
        region = _around_sites(xy) if outline is None else shapely.transform(outline, frame.enter)
        width = _BUFFER if buffer is None else plane.distance(buffer, "buffer", allow_zero=True) / frame.diameter
        if width > 100:
            raise GeooccError(
                f"buffer is {buffer}, but the study area is only {plane.format(frame.diameter)} across. Check its unit."
            )
        if outline is not None:
            xy = xy[shapely.contains_xy(region.convex_hull.buffer(max(width, _BUFFER / 5)), xy)]
        return cls(plane, frame, outline, shape, region, xy, width, bare)

    @cached_property
    def _ground(self) -> Ground | None:
        return Ground.under(self.sites) if len(self.sites) > 1 else None

    @cached_property
    def _fine_zone(self) -> shapely.Geometry:
        """The whole study area, unless the sites lie in patches that leave most of it unsurveyed."""
        ground, zone = self._ground, self.region
        if ground is None:
            return zone
        if self.outline is None and ground.scale / 2 < _REACH_OF_A_SITE:
            zone = zone.intersection(_near(self.sites, ground.scale / 2))
        return zone if ground.patches.area > _SURVEYED_SHARE * zone.area else ground.patches

    @cached_property
    def first_edge(self) -> float:
        """The inner edge of the default mesh, in the plane's units."""
        nodes = (
            np.clip(_FINE_NODES_PER_SITE * len(self.sites), *_FINE_NODES) if len(self.sites) else _NODES_WITHOUT_SITES
        )
        edge = math.sqrt(self._fine_zone.area / ROW_HEIGHT / nodes)
        scale = self._ground.scale if self._ground else 0.25
        # A thin zone has little area, but takes several rows of nodes along its whole length.
        shortest = min(3 * self._fine_zone.simplify(edge / 2).length / nodes, _SHORTEST_EDGE)
        return self.frame.diameter * min(
            max(edge, shortest, 4 * scale * _SHORTEST_EDGE), max(scale / _EDGES_PER_SCALE, edge / 2), _LONGEST_EDGE
        )

    def default_mesh(self, edge: float | None = None) -> Mesh:
        """Fine on the surveyed ground, a third as fine over the rest of the study area, and coarse beyond.

        `edge` is the inner one, in the plane's units.
        """
        fine, zone = (edge or self.first_edge) / self.frame.diameter, self._fine_zone
        coarse = max(3 * fine, _COARSE_EDGE)
        scale = self._ground.scale if self._ground else 0.25
        # Triangles that grew at once from fine to far longer than the range would distort the field at a patch's edge.
        margin = zone.simplify(fine / 2).buffer(scale / 2, quad_segs=2)
        if zone is self.region:
            return self._mesh(
                zone,
                self.sites,
                fine,
                coarse,
                None if coarse < 2.1 * _MIDDLE_RATIO * fine else (margin, _MIDDLE_RATIO * fine),
            )
        middle = self.region.simplify(fine / 2)
        if self.outline is None:  # nobody asked for a map of ground that is many ranges from any site
            middle = middle.intersection(_near(self.sites, _REACH_IN_SCALES * scale))
        middle = middle.union(margin)
        middle_edge = fine * max(
            _MIDDLE_RATIO, math.sqrt(middle.area / (zone.area + fine * zone.length) / _MIDDLE_NODES)
        )
        return self._mesh(zone, self.sites[:0], fine, max(coarse, middle_edge), (middle, middle_edge))

    def mesh_with(self, max_edge: Any) -> Mesh:
        """With edges as the user gave them, over the whole study area."""
        fine, coarse = _edges(max_edge, self.plane, self.frame.diameter, self.first_edge / self.frame.diameter)
        return self._mesh(self.region, self.sites, fine, coarse, None)

    def _mesh(
        self,
        zone: shapely.Geometry,
        sites: np.ndarray,
        fine: float,
        coarse: float,
        middle: tuple[shapely.Geometry, float] | None,
    ) -> Mesh:
        _check_size(zone, fine, coarse, self.buffer, self.plane, self.frame.diameter)
        unit = fine * _MARGIN

        def in_edges(shape: shapely.Geometry) -> shapely.Geometry:
            return shapely.transform(shape, lambda xy: xy / unit)

        # An outer edge longer than the whole mesh limits nothing.
        ratio, width = round(min(coarse, 2 * (1 + fine + self.buffer)) / fine, 6), round(self.buffer / unit, 6)
        extent = np.vstack([shapely.get_coordinates(self.region), self.sites]) / unit
        between = None if middle is None else (in_edges(middle[0]), round(middle[1] / fine, 6))
        nodes, triangles = triangulate(in_edges(zone), sites / unit, extent, ratio, width, between)
        if self.barrier is None:
            return Mesh(self.frame.leave(nodes * unit), triangles, self.plane.crs, self.outline, self.bare)

        plain = Mesh(nodes, triangles)
        covered = shapely.transform(
            plain.outline.buffer(2 * ratio, quad_segs=2), lambda xy: self.frame.leave(xy * unit)
        )
        water = in_edges(shapely.transform(self.barrier.within(covered), self.frame.enter))
        nodes, triangles, inside = follow_coast(
            nodes, triangles, water, self.sites / unit, lambda xy: np.nan_to_num(plain.edge_length_at(xy), nan=ratio)
        )
        if len(nodes) > limits.MESH_NODES:
            raise GeooccError(
                f"Following the barrier's outline takes {len(nodes):,} mesh nodes; the limit is {limits.MESH_NODES:,}. "
                "Use a longer max_edge, or leave the smallest polygons out of the barrier."
            )
        mask = self.outline or self.barrier.open_part(
            shapely.transform(plain.outline, lambda xy: self.frame.leave(xy * unit))
        )
        barrier = Barrier(inside, self.barrier.share, follows_coast=True)
        return Mesh(self.frame.leave(nodes * unit), triangles, self.plane.crs, mask, self.bare, barrier)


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


def _near(xy: np.ndarray, reach: float) -> shapely.Geometry:
    """The ground within about this distance of a site."""
    side = _SITE_CELL * reach / _REACH_OF_A_SITE
    cells = np.unique(np.round(xy / side), axis=0) * side
    return shapely.union_all(shapely.buffer(shapely.points(cells), reach, quad_segs=2))


def _around_sites(xy: np.ndarray) -> shapely.Geometry:
    """The sites' convex hull, less the ground that is far from all of them."""
    near = _near(xy, _REACH_OF_A_SITE)
    # Rounding error decides which sites of a straight row are corners of the hull, so none of them is kept.
    return shapely.linestrings(xy).convex_hull.simplify(1e-6).buffer(1e-5, quad_segs=1).intersection(near)


def _edges(max_edge: Any, plane: Plane, diameter: float, default: float) -> tuple[float, float]:
    given = list(max_edge) if np.ndim(max_edge) else [max_edge]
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

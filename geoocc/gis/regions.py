"""Regions: which one a place lies in, and which ones touch."""

from __future__ import annotations

import re
import threading
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from numpy.typing import ArrayLike
from pyproj import CRS
from scipy import sparse

from geoocc.errors import GeooccError, listing, refuse, suggestion
from geoocc.gis.crs import Plane, same_crs
from geoocc.gis.layers import dissolve, label, plane_of, read_polygons, repair
from geoocc.gis.tiling import tile

if TYPE_CHECKING:
    from geopandas import GeoDataFrame
    from libpysal.graph import Graph

_EARTH_RADIUS = 6.4e6
_NUDGE = np.array([0.9, 0.37])  # Along no border that anyone would draw.
_prepared = threading.Lock()  # GEOS indexes a prepared shape on first use, which two threads must not do at once.


@dataclass(frozen=True, eq=False)
class Regions:
    """Named polygons in the model's plane.

    Attributes
    ----------
    ids
        Distinct names, as text.
    geometry
        A valid polygon or multipolygon for each.
    crs
        A projected CRS, or None for coordinates with no georeference.
    slack
        How far reprojection may have bent a straight border, in the CRS's units.
    """

    ids: np.ndarray
    geometry: np.ndarray
    crs: CRS | None = None
    slack: float = 0.0

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"Regions({listing(self.ids, 5)})"

    @cached_property
    def _size(self) -> float:
        return float(np.sqrt(np.median(shapely.area(self.geometry))))

    @property
    def tolerance(self) -> float:
        """The widest gap or overlap that is put down to digitising, in the CRS's units."""
        metres = Plane(self.crs, self.crs).metres
        drawing = 1e-4 * self._size if metres is None else max(1e-5 * self._size, 0.01 / metres)
        return drawing + min(self.slack, 2e-3 * self._size)

    def locate(self, xy: ArrayLike, *, sites: ArrayLike | None = None, what: str = "the regions") -> np.ndarray:
        """The index of the region at each point, or -1.

        A point on a border goes to the region east of it (north, if the border runs due east), and a point in a
        hairline gap to a region beside it. Where regions overlap, the first has the point.

        Parameters
        ----------
        xy
            (n, 2) coordinates in the regions' CRS.
        sites
            The IDs of the points, if they are sites. One that lies in no region, or well inside two, is refused.
        what
            Names the layer in those errors.
        """
        xy = np.asarray(xy, dtype=float).reshape(-1, 2)
        found = np.full(len(xy), -1)
        reach = self.tolerance
        for shift in [1e-9 * self._size * _NUDGE, *(reach * np.array([[1, 1], [-1, -1], [1, -1], [-1, 1]]))]:
            lost = np.flatnonzero(found < 0)
            found[lost] = self._first_containing(xy[lost] + shift)
        if sites is not None:
            self._check_sites(xy, found, np.asarray(sites), what)
        return found

    def covers(self, xy: ArrayLike) -> np.ndarray:
        """Which points lie in a region."""
        return self.locate(xy) >= 0

    def _first_containing(self, xy: np.ndarray) -> np.ndarray:
        order = np.argsort(xy[:, 0], kind="stable")
        x, y, found = xy[order, 0], xy[order, 1], np.full(len(xy), -1)
        west, south, east, north = shapely.bounds(self.geometry).T
        starts, stops = np.searchsorted(x, west), np.searchsorted(x, east, side="right")
        lowest, highest = np.fmin.reduce(y, initial=np.inf), np.fmax.reduce(y, initial=-np.inf)
        for region in np.flatnonzero((stops > starts) & (north >= lowest) & (south <= highest)):
            strip = slice(starts[region], stops[region])
            near = strip.start + np.flatnonzero(
                (y[strip] >= south[region]) & (y[strip] <= north[region]) & (found[strip] < 0)
            )
            with _prepared:
                shapely.prepare(self.geometry[region])
                found[near[shapely.intersects_xy(self.geometry[region], x[near], y[near])]] = region
        located = np.empty_like(found)
        located[order] = found
        return located

    def _check_sites(self, xy: np.ndarray, found: np.ndarray, sites: np.ndarray, what: str) -> None:
        if (outside := sites[found < 0]).size:
            refuse(
                f"These sites lie in none of {what}: {listing(outside)}. "
                "Check their coordinates and the layer's CRS, or extend the polygons to cover them.",
                outside,
            )
        points = shapely.points(xy)
        with _prepared:
            region, site = shapely.STRtree(points).query(self.geometry, "contains")
        shared = np.bincount(site, minlength=len(xy))[site] > 1
        region, site = region[shared], site[shared]
        deep = ~shapely.dwithin(shapely.boundary(self.geometry)[region], points[site], self.tolerance)
        doubled = deep & (np.bincount(site[deep], minlength=len(xy))[site] > 1)
        if doubled.any():
            names = sites[np.unique(site[doubled])]
            refuse(
                f"These sites lie in more than one of {what}: {listing(names)}. "
                f"Remove the overlaps among {listing(self.ids[region[doubled]])}.",
                names,
            )

    def adjacency(self) -> sparse.csr_array:
        """A symmetric matrix with 1 for regions that touch, even at a corner, and 0 on its diagonal."""
        with _prepared:
            one, other = shapely.STRtree(self.geometry).query(self.geometry, "dwithin", distance=self.tolerance)
        above = one < other
        upper = sparse.csr_array((np.ones(above.sum()), (one[above], other[above])), shape=(len(self), len(self)))
        return sparse.csr_array(upper + upper.T)

    def to_frame(self) -> GeoDataFrame:
        """A row per region, with its `id`."""
        from geopandas import GeoDataFrame

        return GeoDataFrame({"id": self.ids}, geometry=self.geometry, crs=self.crs)


def read_regions(source: Any, *, id: str | None = None, plane: Plane | None = None) -> Regions:
    """Read a polygon layer as regions, in order of their IDs.

    Parameters
    ----------
    source
        A path, GeoDataFrame or list of shapely polygons.
    id
        The column that names the regions; features that share a name are one region.
        By default each feature is a region, named by a column `id` if that tells them apart, else numbered from 1.
    plane
        The coordinates to bring them into; by default the layer's own, or an equal-area projection of degrees.
    """
    if isinstance(source, Regions):
        if plane is None or same_crs(plane.crs, source.crs):
            return source
        source, id = source.to_frame(), "id"
    what = label(source, "the regions")
    layer = read_polygons(source, what="the regions", fid=id is not None and id.casefold() == "fid")
    plane = plane or plane_of(layer)
    features = plane.adopt(layer, what).geometry.to_numpy()
    members: dict[str, list[int]] = {}
    for feature, name in enumerate(_names(layer, id, what)):
        members.setdefault(name, []).append(feature)
    ids, features = sorted(members, key=_natural), repair(features)
    geometry = [dissolve(features[members[name]]) if members[name][1:] else features[members[name][0]] for name in ids]
    return Regions(np.array(ids), np.array(geometry), plane.crs, _slack(layer, plane))


def _names(layer: GeoDataFrame, id: str | None, what: str) -> list[str]:
    columns = [str(column) for column in layer.columns if column != layer.geometry.name]
    wanted = (id or "id").strip().casefold()
    matches = [id] if id in columns else [column for column in columns if column.strip().casefold() == wanted]
    if id is not None and not matches:
        raise GeooccError(f"There is no column '{id}' in {what}. {suggestion(id, columns)}")
    if matches:
        values = layer.rename(columns=str)[matches[0]]
        # GDAL gives whole numbers as reals when the field is a real one, or has gaps.
        names = [str(int(v) if isinstance(v, float) and v.is_integer() else v).strip() for v in values.tolist()]
        blank = np.flatnonzero(values.isna().to_numpy() | (np.array(names) == ""))
        if id is not None and blank.size:
            raise GeooccError(f"In {what}, '{id}' is empty for feature {listing(blank + 1)}. Give each region an ID.")
        if id is not None or (not blank.size and len(set(names)) == len(names)):
            return names
    return [str(number + 1) for number in range(len(layer))]


def _natural(name: str) -> tuple[list[str], str]:
    """A key that puts R2 before R10."""
    return [piece.zfill(30) if piece.isdecimal() else piece for piece in re.split(r"(\d+)", name)], name


def _slack(layer: GeoDataFrame, plane: Plane) -> float:
    """A long edge that is straight in one CRS bows in another, away from the corners that lay along it."""
    crs = layer.crs or plane.source
    if plane.metres is None or same_crs(crs, plane.crs):
        return 0.0
    rings = shapely.get_rings(shapely.get_parts(layer.geometry.to_numpy()))
    xy, ring = shapely.get_coordinates(rings, return_index=True)
    longest = np.linalg.norm(np.diff(plane.project(xy, crs), axis=0), axis=1)[np.diff(ring) == 0].max()
    return float(longest**2 * plane.metres / (4 * _EARTH_RADIUS))


def neighbours(source: Any, *, id: str | None = None) -> Graph:
    """The graph of regions that touch, even at a corner or across a hairline gap.

    Parameters
    ----------
    source
        A polygon layer or GeoDataFrame.
    id
        The column that names the regions, as in `read_regions`.

    Returns
    -------
    libpysal.graph.Graph
        Binary weights, indexed by the IDs as text. Islands are its `isolates`.
    """
    from libpysal.graph import Graph

    regions = read_regions(source, id=id)
    adjacency = regions.adjacency()
    touching = np.split(regions.ids[adjacency.indices], adjacency.indptr[1:-1])
    return Graph.from_dicts({name: row.tolist() for name, row in zip(regions.ids.tolist(), touching, strict=True)})


def links(regions: Regions) -> GeoDataFrame:
    """A line for each pair of neighbours, between points inside them, with their IDs in `from_id` and `to_id`."""
    from geopandas import GeoDataFrame

    one, other = sparse.triu(regions.adjacency()).nonzero()
    centres = shapely.centroid(regions.geometry)
    with _prepared:
        inside = shapely.contains(regions.geometry, centres)
    xy = shapely.get_coordinates(np.where(inside, centres, shapely.point_on_surface(regions.geometry)))
    lines = shapely.linestrings(np.stack([xy[one], xy[other]], axis=1))
    return GeoDataFrame({"from_id": regions.ids[one], "to_id": regions.ids[other]}, geometry=lines, crs=regions.crs)


def cut_regions(boundary: Any, *, size: Any, shape: str = "hexagon", plane: Plane | None = None) -> GeoDataFrame:
    """Cut a study area into cells. Pieces under a quarter of a cell join a neighbour.

    Parameters
    ----------
    boundary
        A polygon layer, GeoDataFrame or shapely geometry.
    size
        The distance between the centres of adjacent cells, such as "10 km".
    shape
        "hexagon" or "square".
    plane
        The coordinates to cut in; by default the boundary's own, or an equal-area projection of degrees.

    Returns
    -------
    GeoDataFrame
        Polygons that tile the boundary, with an `id` that counts from 1.
    """
    from geopandas import GeoDataFrame

    layer = read_polygons(boundary, what="the boundary")
    plane = plane or plane_of(layer)
    outline = dissolve(plane.adopt(layer, label(boundary, "the boundary")).geometry.to_numpy())
    cells = tile(outline, plane.distance(size, "size"), shape, plane)
    return GeoDataFrame({"id": np.arange(1, len(cells) + 1)}, geometry=cells, crs=plane.crs)

"""Regions: which one a place lies in, and which ones are neighbours."""

from __future__ import annotations

import re
import threading
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from numpy.typing import ArrayLike
from pyproj import CRS
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from geoocc.errors import GeooccError, listing, refuse, suggestion
from geoocc.gis.crs import Plane, same_crs
from geoocc.gis.graphs import Features, count_shared, id_text, read_pairs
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
    id_column
        The layer's column that holds the IDs, or None if its features were numbered.
    fixed_pairs
        Links to use in place of `touching`: those that the user gave, or that a saved model was fitted with.
    neighbours_given
        Whether the user gave them.
    """

    ids: np.ndarray
    geometry: np.ndarray
    crs: CRS | None = None
    slack: float = 0.0
    id_column: str | None = None
    fixed_pairs: np.ndarray | None = None
    neighbours_given: bool = False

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

    @cached_property
    def touching(self) -> np.ndarray:
        """The regions that touch, even at a corner, as sorted rows of two indices with the smaller first."""
        with _prepared:
            found = shapely.STRtree(self.geometry).query(self.geometry, "dwithin", distance=self.tolerance)
        return np.unique(found.T[found[0] < found[1]], axis=0)

    @property
    def pairs(self) -> np.ndarray:
        """The links between neighbours, in the form of `touching`."""
        return self.touching if self.fixed_pairs is None else self.fixed_pairs

    def adjacency(self) -> sparse.csr_array:
        """A symmetric matrix with 1 for neighbours, and 0 on its diagonal."""
        one, other = self.pairs.T
        upper = sparse.csr_array((np.ones(len(one)), (one, other)), shape=(len(self), len(self)))
        return sparse.csr_array(upper + upper.T)

    def neighbour_ids(self) -> dict[str, list[str]]:
        """The IDs of each region's neighbours."""
        adjacency = self.adjacency()
        rows = np.split(self.ids[adjacency.indices], adjacency.indptr[1:-1])
        return {name: row.tolist() for name, row in zip(self.ids.tolist(), rows, strict=True)}

    def edits(self) -> tuple[int, int]:
        """How many links join regions that do not touch, and how many pairs that touch have no link."""
        shared = count_shared(self.pairs, self.touching)
        return len(self.pairs) - shared, len(self.touching) - shared

    def describe_graph(self) -> str:
        """The graph's size, how it differs from that of the borders, and its separate parts."""
        sentences = [f"{len(self):,} regions and {len(self.pairs):,} links."]
        if self.neighbours_given:
            added, removed = self.edits()
            sentences.append(f"Against the regions that touch, the given graph adds {added:,} and removes {removed:,}.")
        count, component = connected_components(self.adjacency(), directed=False)
        islands = self.ids[np.bincount(component)[component] == 1]
        if count - len(islands) > 1:
            sentences.append(f"The linked regions form {count - len(islands):,} separate groups.")
        if len(islands):
            sentences.append(f"With no neighbour: {listing(islands)}.")
        return " ".join(sentences)

    def to_graph(self) -> Graph:
        """A libpysal graph with binary weights, indexed by the IDs. Islands are its `isolates`."""
        from libpysal.graph import Graph

        return Graph.from_dicts(self.neighbour_ids())

    def to_frame(self) -> GeoDataFrame:
        """A row per region, with its `id`."""
        from geopandas import GeoDataFrame

        return GeoDataFrame({"id": self.ids}, geometry=self.geometry, crs=self.crs)


def read_regions(source: Any, *, id: str | None = None, plane: Plane | None = None, neighbours: Any = None) -> Regions:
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
    neighbours
        A GAL file, or a libpysal Graph or W. By default, regions that touch are neighbours.
    """
    if isinstance(source, Regions):
        if neighbours is None and (plane is None or same_crs(plane.crs, source.crs)):
            return source
        moved = read_regions(source.to_frame(), id="id", plane=plane, neighbours=neighbours)
        if neighbours is not None:
            return moved
        return replace(source, geometry=moved.geometry, crs=moved.crs, slack=moved.slack)
    what = label(source, "the regions")
    layer = read_polygons(source, what="the regions", fid=id is not None and id.casefold() == "fid")
    plane = plane or plane_of(layer)
    features = plane.adopt(layer, what).geometry.to_numpy()
    names, id_column = _names(layer, id, what)
    members: dict[str, list[int]] = {}
    for feature, name in enumerate(names):
        members.setdefault(name, []).append(feature)
    ids, features = sorted(members, key=_natural), repair(features)
    geometry = [dissolve(features[members[name]]) if members[name][1:] else features[members[name][0]] for name in ids]
    regions = Regions(np.array(ids), np.array(geometry), plane.crs, _slack(layer, plane), id_column)
    if neighbours is None:
        return regions
    index = {name: place for place, name in enumerate(ids)}
    columns = {str(name): values for name, values in layer.items()}
    known = Features(ids, np.array([index[name] for name in names]), id_column, columns, regions.touching)
    return replace(regions, fixed_pairs=read_pairs(neighbours, known, what), neighbours_given=True)


def _names(layer: GeoDataFrame, id: str | None, what: str) -> tuple[list[str], str | None]:
    """Each feature's ID, and the column that holds them, if one does."""
    columns = [str(column) for column in layer.columns if column != layer.geometry.name]
    wanted = (id or "id").strip().casefold()
    matches = [id] if id in columns else [column for column in columns if column.strip().casefold() == wanted]
    if id is not None and not matches:
        raise GeooccError(f"There is no column '{id}' in {what}. {suggestion(id, columns)}")
    if matches:
        values = layer.rename(columns=str)[matches[0]]
        names = [id_text(value) for value in values.tolist()]
        blank = np.flatnonzero(values.isna().to_numpy() | (np.array(names) == ""))
        if id is not None and blank.size:
            raise GeooccError(f"In {what}, '{id}' is empty for feature {listing(blank + 1)}. Give each region an ID.")
        if id is not None or (not blank.size and len(set(names)) == len(names)):
            return names, matches[0]
    return [str(number + 1) for number in range(len(layer))], None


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


def links(regions: Regions) -> GeoDataFrame:
    """A line for each pair of neighbours, between points inside them, with their IDs in `from_id` and `to_id`."""
    from geopandas import GeoDataFrame

    one, other = regions.pairs.T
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

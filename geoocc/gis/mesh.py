"""A triangle mesh, its finite-element matrices, and its file."""

from __future__ import annotations

import math
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import ArrayLike
from pyproj import CRS
from scipy import sparse

from geoocc.errors import GeooccError, listing
from geoocc.files import PathLike
from geoocc.gis.barriers import Barrier
from geoocc.gis.crs import BARE, Plane, crs_name, parse_crs, same_crs, transform_geometry
from geoocc.gis.layers import is_path, label, layer_names, read_layer, read_polygons, split_source
from geoocc.gis.triangles import edge_lengths, join_corners, outline_of, read_corners, signed_areas

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

    from geoocc.gis.locating import Locator

_LAYER, _BOUNDARY_LAYER = "mesh", "mesh_boundary"


class Noise(NamedTuple):
    """Each node's share of the white noise. It is the lumped mass, but for barriers and the islands among them."""

    mass: np.ndarray
    damping: np.ndarray

    def at(self, kappa_squared: float) -> np.ndarray:
        return self.mass / (1 + self.damping / kappa_squared)


@dataclass(frozen=True, eq=False, repr=False)
class Mesh:
    """Triangles on which a spatial field is linear. Make one with `build_mesh` or `read_mesh`.

    Attributes
    ----------
    nodes
        (n, 2) coordinates.
    triangles
        (m, 3) indices into `nodes`.
    crs
        A projected CRS, or None for coordinates with no georeference.
    boundary
        The exact outline of the study area, if one was given. It only masks the maps.
    bare
        Whether the mesh came from shapely geometry with no CRS, and so is taken to be in the surveys' CRS.
    barrier
        The triangles that fields do not cross, if there are any.
    """

    nodes: np.ndarray
    triangles: np.ndarray
    crs: CRS | None = None
    boundary: shapely.Geometry | None = None
    bare: bool = False
    barrier: Barrier | None = None

    def __post_init__(self) -> None:
        nodes, triangles = np.array(self.nodes, dtype=float), np.array(self.triangles, dtype=np.int64)
        if nodes.shape[1:] != (2,) or triangles.shape[1:] != (3,) or not triangles.size or not np.isfinite(nodes).all():
            raise GeooccError("A mesh needs an (n, 2) array of finite coordinates and an (m, 3) array of node indices.")
        if triangles.min() < 0 or triangles.max() >= len(nodes) or not signed_areas(nodes[triangles]).all():
            raise GeooccError("Every triangle of a mesh must join three of its nodes that are not in line.")
        if self.barrier and (self.barrier.inside.shape != (len(triangles),) or not 0 < self.barrier.share <= 1):
            raise GeooccError("A mesh's barrier needs a flag for each triangle, and a share of the range up to 1.")
        nodes.flags.writeable = triangles.flags.writeable = False  # The matrices are cached.
        for name, value in {"nodes": nodes, "triangles": triangles, "crs": parse_crs(self.crs)}.items():
            object.__setattr__(self, name, value)

    def __reduce__(self) -> tuple[type[Mesh], tuple[Any, ...]]:
        return Mesh, tuple(getattr(self, field.name) for field in fields(self))

    def __repr__(self) -> str:
        edges = f"edges {self._longest_edges.min():.5g} to {self._longest_edges.max():.5g}"
        size = f"{len(self.nodes):,} nodes, {len(self.triangles):,} triangles"
        return f"Mesh({size}, {edges} {Plane(self.crs, self.crs).unit}, {crs_name(self.crs)})"

    @cached_property
    def _matrices(self) -> tuple[sparse.csc_array, sparse.csc_array]:
        from skfem import Basis, BilinearForm, ElementTriP1, MeshTri
        from skfem.helpers import dot, grad
        from skfem.models.poisson import mass

        centred = self.nodes - self.nodes.mean(axis=0)
        basis = Basis(MeshTri(np.ascontiguousarray(centred.T), np.ascontiguousarray(self.triangles.T)), ElementTriP1())
        weights = self.barrier.weights[:, None] if self.barrier else 1.0
        stiffness = BilinearForm(lambda u, v, _: weights * dot(grad(u), grad(v)))
        return sparse.csc_array(mass.assemble(basis)), sparse.csc_array(stiffness.assemble(basis))

    def mass(self, lumped: bool = True) -> sparse.csc_array:
        """The mass matrix, in squared units of the CRS. Lumped, it is diagonal and holds each node's area."""
        mass = self._matrices[0]
        return sparse.diags_array(mass.sum(axis=1), format="csc") if lumped else mass.copy()

    def stiffness(self) -> sparse.csc_array:
        """The stiffness matrix: integrals of products of the basis functions' gradients, weighted in a barrier."""
        return self._matrices[1].copy()

    @cached_property
    def noise(self) -> Noise:
        """The variance of the white noise that drives a field, at each node."""
        mass = self.mass().diagonal()
        if self.barrier is None:
            return Noise(mass, np.zeros(len(mass)))
        shares = np.abs(signed_areas(self.nodes[self.triangles])) * self.barrier.weights / 3
        weighted = np.bincount(self.triangles.ravel(), np.repeat(shares, 3), len(mass))
        return Noise(weighted, self.barrier.island_damping(self.triangles, mass, weighted))

    def precision(self, range: float | str, sigma: float = 1.0) -> sparse.csc_array:
        """The precision of a Matérn field of smoothness 1 at the nodes.

        Parameters
        ----------
        range
            The distance at which correlation falls to 0.14: text such as "25 km", or a number in the mesh's units.
        sigma
            The field's marginal standard deviation.
        """
        plane = Plane.around(self.nodes, self.crs) if isinstance(range, str) else Plane(None, None)
        kappa_squared = 8 / plane.distance(range, "range") ** 2
        if not 0 < sigma < math.inf:
            raise GeooccError(f"sigma is {sigma}, but it must be greater than zero, and finite.")
        operator = kappa_squared * self.mass() + self.stiffness()
        squared = operator @ sparse.diags_array(1 / self.noise.at(kappa_squared)) @ operator
        return sparse.csc_array((squared + squared.T) / (8 * math.pi * kappa_squared * sigma**2))

    @cached_property
    def _locator(self) -> Locator:
        from geoocc.gis.locating import Locator

        return Locator.over(self.nodes[self.triangles])

    def locate(self, xy: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The triangle under each point, and the (n, 3) weights of its corners. Off the mesh: -1, and zeros.

        A point on a shared edge goes to the first of its triangles.
        """
        x, y = np.asarray(xy, dtype=float).reshape(-1, 2).T
        triangle, weights = self._locator(x, y)
        if self._ashore is not None:
            # The mesh's shore is generalised, so a beach can lie in a triangle of the barrier.
            offshore = np.flatnonzero((triangle >= 0) & self._ashore[triangle].any(axis=1))
            landward = (weights[offshore] + 1e-12) * self._ashore[triangle[offshore]]
            weights[offshore] = landward / landward.sum(axis=1, keepdims=True)
        return triangle, weights

    @cached_property
    def _ashore(self) -> np.ndarray | None:
        """Flags for the corners of the barrier's triangles that are on the shore, if the mesh follows one."""
        if self.barrier is None or not self.barrier.follows_coast:
            return None
        return self.barrier.on_land(self.triangles)[self.triangles] & self.barrier.inside[:, None]

    def covers(self, xy: np.ndarray) -> np.ndarray:
        """Which of (n, 2) points are in the study area: the boundary, or without one the mesh."""
        if self.boundary is None:
            return self.locate(xy)[0] >= 0
        outline = copy(self.boundary)  # Preparing a shape is not safe while threads share it.
        shapely.prepare(outline)
        return shapely.intersects_xy(outline, *xy.T)

    def locate_grid(self, transform: Any, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """`locate` for the cell centres of a raster of (rows, columns) in the mesh's CRS, flattened row by row."""
        row, column = np.arange(shape[0])[:, None] + 0.5, np.arange(shape[1]) + 0.5
        x = (transform.c + transform.a * column) + transform.b * row
        y = (transform.f + transform.e * row) + transform.d * column
        return self.locate(np.column_stack([x.ravel(), y.ravel()]))

    def projector(self, points: Any, *, ids: ArrayLike | None = None) -> sparse.csr_array:
        """The matrix that interpolates values at the nodes to the points.

        Parameters
        ----------
        points
            An (n, 2) array in the mesh's CRS, a point layer in any CRS, or surveys.
        ids
            Names for the points, should any be off the mesh. By default they are numbered from 1.
        """
        triangle, weights = self.locate(site_coordinates(points, Plane(self.crs, self.crs)))
        if (off := np.flatnonzero(triangle < 0)).size:
            names = off + 1 if ids is None else np.asarray(ids)[off]
            raise GeooccError(
                f"These points are off the mesh: {listing(names)}. "
                "Check their coordinates and CRS, or build a mesh that covers them.",
                () if ids is None else names,
            )
        entries = weights.ravel(), self.triangles[triangle].ravel(), 3 * np.arange(len(triangle) + 1)
        projector = sparse.csr_array(entries, shape=(len(triangle), len(self.nodes)))
        projector.sort_indices()
        return projector

    @cached_property
    def _longest_edges(self) -> np.ndarray:
        return edge_lengths(self.nodes[self.triangles]).max(axis=1)

    def edge_length_at(self, xy: ArrayLike) -> np.ndarray:
        """The longest edge of the triangle under each point; NaN off the mesh."""
        triangle, _ = self.locate(xy)
        return np.where(triangle >= 0, self._longest_edges[triangle], np.nan)

    @cached_property
    def outline(self) -> shapely.Geometry:
        """The polygon that the whole mesh covers."""
        return outline_of(self.nodes, self.triangles)

    def to_plane(self, plane: Plane) -> Mesh:
        """The same mesh in the coordinates of `plane`."""
        if same_crs(self.crs, plane.crs):
            return self
        if self.bare and plane.source is not None and plane.source.is_projected:
            return replace(self, crs=plane.source, bare=False).to_plane(plane)
        if self.bare and plane.source is not None:
            raise GeooccError(
                "There is no CRS on the mesh, which was built from shapely geometry, and the surveys are in degrees. "
                'Say what the geometry is in, as in build_mesh(boundary, crs="EPSG:4326").'
            )
        plane.require_match(self.crs, "the mesh")
        nodes = plane.project(self.nodes, self.crs)
        if not np.isfinite(nodes).all():
            raise GeooccError(f"The mesh, in {crs_name(self.crs)}, has no place in {plane.describe()}. Check its CRS.")
        boundary = transform_geometry(np.array([self.boundary]), self.crs, plane.crs)[0]
        return replace(self, nodes=nodes, crs=plane.crs, boundary=boundary, bare=False)

    def to_frame(self) -> GeoDataFrame:
        """A row per triangle, with the indices of its nodes, its longest edge and whether it is in a barrier."""
        from geopandas import GeoDataFrame

        columns = {f"node{corner + 1}": self.triangles[:, corner] for corner in range(3)}
        if self.barrier:
            columns["barrier"] = self.barrier.inside
            columns["barrier_range"] = np.full(len(self.triangles), self.barrier.share)
            columns["follows_coast"] = np.full(len(self.triangles), self.barrier.follows_coast)
        geometry = shapely.polygons(self.nodes[self.triangles])
        return GeoDataFrame({**columns, "longest_edge": self._longest_edges}, geometry=geometry, crs=self.crs)

    def save(self, path: PathLike, *, inputs: Iterable[object] = ()) -> None:
        """Write the layers `mesh` and `mesh_boundary` to a GeoPackage, keeping any others. `inputs` are refused."""
        from geopandas import GeoDataFrame

        from geoocc.gis.styles import mesh_style, write_styled_layers

        path, layers = Path(path).expanduser(), {_LAYER: self.to_frame()}
        if self.boundary is not None:
            layers[_BOUNDARY_LAYER] = GeoDataFrame(geometry=[self.boundary], crs=self.crs)
        elif path.is_file() and _BOUNDARY_LAYER in layer_names(path):
            layers[_BOUNDARY_LAYER] = GeoDataFrame(geometry=[], crs=self.crs)  # An earlier mesh's must not mask this.
        write_styled_layers(path, {name: (frame, mesh_style()) for name, frame in layers.items()}, inputs=inputs)


def site_coordinates(sites: Any, plane: Plane) -> np.ndarray:
    """(n, 2) coordinates in the plane, from surveys, a layer, or an array that is already in it."""
    if hasattr(sites, "plane"):
        if sites.xy is None or sites.plane is None:
            raise GeooccError("The surveys have no coordinates. Name their `x` and `y` columns, or give a point layer.")
        return sites.xy if plane.crs is None else plane.project(sites.xy, sites.plane.crs)
    if is_coordinates(sites):
        xy = np.asarray(sites, dtype=float)
        if xy.shape[-1] != 2 or xy.ndim > 2:
            raise GeooccError(f"The points have shape {xy.shape}. Give a row per point, with x and y.")
        return xy.reshape(-1, 2)
    layer = read_layer(sites, what="the sites", kinds=["Point"])
    geometry = plane.adopt(layer, label(sites, "the sites")).geometry.to_numpy()
    if isinstance(sites, shapely.MultiPoint):
        geometry = shapely.get_parts(geometry)
    return shapely.bounds(shapely.centroid(geometry))[:, :2]


def is_coordinates(sites: Any) -> bool:
    """Whether `sites` is plain numbers, rather than a layer."""
    return not hasattr(sites, "crs") and not is_path(sites) and np.asarray(sites).dtype.kind in "fiu"


def read_mesh(source: Any, *, layer: str | None = None) -> Mesh:
    """Read a saved mesh, or any layer of triangles that share their corners.

    Parameters
    ----------
    source
        A path or GeoDataFrame. A layer in degrees is brought into an equal-area projection.
    layer
        The layer to read from a file that has several.
    """
    if isinstance(source, Mesh):
        return source
    what = label(source, "the mesh")
    frame = read_layer(source, what="the mesh", layer=layer, kinds=["Polygon"], prefer=_LAYER)
    corners = read_corners(frame.geometry.to_numpy(), what)
    plane = Plane(frame.crs, frame.crs)
    if frame.crs is not None and frame.crs.is_geographic:
        plane = Plane.around(corners, frame.crs)
        corners = plane.project(corners, frame.crs).reshape(-1, 3, 2)
    nodes, triangles = join_corners(corners, what)
    boundary = _saved_boundary(source, layer, plane) if is_path(source) else None
    return Mesh(nodes, triangles, plane.crs, boundary, BARE in frame.attrs, _saved_barrier(frame))


def _saved_barrier(frame: GeoDataFrame) -> Barrier | None:
    names = ["barrier", "barrier_range", "follows_coast"]
    if not set(names) <= set(frame.columns):
        return None
    try:
        inside, share, follows_coast = frame[names].to_numpy(float).T
    except (TypeError, ValueError):
        raise GeooccError(
            f"The mesh's columns {listing(names)} must hold numbers. Remove them, or save it again."
        ) from None
    return Barrier(inside > 0, float(share[0]), bool(follows_coast[0] > 0))


def _saved_boundary(source: PathLike, layer: str | None, plane: Plane) -> shapely.Geometry | None:
    import pyogrio

    path, options = split_source(source)
    if options.get("layername", layer or _LAYER) != _LAYER or not {_LAYER, _BOUNDARY_LAYER} <= layer_names(path).keys():
        return None
    if not pyogrio.read_info(path.absolute(), layer=_BOUNDARY_LAYER)["features"]:
        return None
    what = "the mesh's boundary"
    return plane.adopt(read_polygons(path, what=what, layer=_BOUNDARY_LAYER), what).union_all()

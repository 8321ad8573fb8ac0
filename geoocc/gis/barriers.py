"""Barriers: triangles in which a field's range is cut short, as in Bakka and others (2019)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import shapely
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from geoocc.errors import GeooccError
from geoocc.gis.crs import Plane
from geoocc.gis.layers import dissolve, label, read_polygons

DEFAULT_SHARE = 0.1
_LEAST_SHARE = 0.001  # a smaller one blocks no more, and makes the precision singular
# The most variance, in sigma², of an island's mean level. With its own detail that keeps its SD under 2 sigma.
_ISLAND_VARIANCE = 2.0


@dataclass(frozen=True, eq=False)
class Barrier:
    """Which triangles of a mesh are in the barrier, and the share of the range that is left there.

    `follows_coast` marks a mesh that was built along the barrier's outline. Islands on it have their variance capped,
    and a point just off its generalised shore takes the shore's value.
    """

    inside: np.ndarray
    share: float = DEFAULT_SHARE
    follows_coast: bool = False

    @property
    def weights(self) -> np.ndarray:
        """Of each triangle, in the stiffness and in the noise."""
        return np.where(self.inside, self.share**2, 1.0)

    def on_land(self, triangles: np.ndarray) -> np.ndarray:
        """Flags for the nodes that have a triangle outside the barrier."""
        return np.bincount(triangles[~self.inside].ravel(), minlength=triangles.max() + 1) > 0

    def island_damping(self, triangles: np.ndarray, mass: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """For each node, the b with which the noise's variance is divided by 1 + b / kappa².

        An island far smaller than the range has one level, whose variance is v = 4 pi sum(noise) / (kappa sum(mass))²
        times sigma². Dividing by 1 + v / cap keeps that under the cap at every range, and spares large islands.
        """
        if not self.follows_coast:
            return np.zeros(len(mass))
        land = triangles[~self.inside]
        links = sparse.coo_array(
            (np.ones(land.size), (land.ravel(), np.roll(land, 1, axis=1).ravel())), (len(mass),) * 2
        )
        island = connected_components(links, directed=False)[1]
        damping = 4 * math.pi * np.bincount(island, noise) / np.bincount(island, mass) ** 2 / _ISLAND_VARIANCE
        return np.where(self.on_land(triangles), damping[island], 0.0)


@dataclass(frozen=True)
class BarrierShape:
    """A barrier as it was asked for: `area` itself, or with `inverted` all that lies outside it."""

    area: shapely.Geometry
    inverted: bool
    share: float

    @classmethod
    def read(cls, given: Any, share: Any, boundary: shapely.Geometry | None, plane: Plane) -> BarrierShape | None:
        """From the options `barrier` and `barrier_range`, in the plane that the boundary is in."""
        if given is None or given is False:
            if share is not None:
                raise GeooccError("`barrier_range` is given, but there is no `barrier`. Add one, or remove it.")
            return None
        share = DEFAULT_SHARE if share is None else share
        if isinstance(share, bool) or not isinstance(share, Real) or not _LEAST_SHARE <= float(share) <= 1:
            raise GeooccError(
                f"barrier_range is {share!r}, but it is the share of the range that is left inside a barrier: "
                f"a number from {_LEAST_SHARE} to 1, such as {DEFAULT_SHARE}."
            )
        if given is not True:
            layer = plane.adopt(read_polygons(given, what="the barrier"), label(given, "the barrier"))
            return cls(dissolve(layer.geometry.to_numpy()), False, float(share))
        if boundary is None:
            raise GeooccError(
                "`barrier = true` means all that lies outside the boundary, but there is no `boundary`. Give one, or "
                "give `barrier` a polygon layer."
            )
        return cls(boundary, True, float(share))

    def within(self, outline: shapely.Geometry) -> shapely.Geometry:
        """The barrier as polygons, at least as far as `outline` goes."""
        return outline.difference(self.area) if self.inverted else self.area

    def open_part(self, area: shapely.Geometry) -> shapely.Geometry:
        """What is left of a study area."""
        left = area if self.inverted else area.difference(self.area)
        if not left.area:
            raise GeooccError(
                "The barrier covers the whole study area. It should be the water or other ground to avoid."
            )
        return left

    def holds(self, xy: np.ndarray) -> np.ndarray:
        shapely.prepare(self.area)
        return shapely.intersects_xy(self.area, xy) != self.inverted

    def depth(self, xy: np.ndarray) -> np.ndarray:
        """How far each point lies inside the barrier, or zero."""
        inside, depth = self.holds(xy), np.zeros(len(xy))
        if inside.any():
            shore = self.area.boundary
            shapely.prepare(shore)
            depth[inside] = shapely.length(shapely.shortest_line(shore, shapely.points(xy[inside])))
        return depth

"""The ground that was surveyed: the patches that the sites lie in, and the scale of distance that they suggest."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import shapely

_NEIGHBOUR = 8  # discs that reach this far along a site's neighbours leave no holes among evenly scattered sites
_MOST_SITES = 1000  # more add nothing to the outline of the patches
_MOST_PATCHES = 25  # clusters that are more numerous, such as the stops on routes, are the sites of a larger patch
_SHARE_IN_PATCHES = 0.9  # of the sites; the rest may be scattered
_FEWEST_IN_A_PATCH = 3
_MARGIN = 0.3  # of the discs' radius, that a patch keeps around its outermost sites
_SCALE_PER_WIDTH = 0.4  # times the root of its area, this is at least a quarter of any compact patch's diameter


@dataclass(frozen=True)
class Frame:
    """Coordinates centred on a region, along its diameter, in which a mesh owes nothing to the CRS."""

    centre: np.ndarray
    rotation: np.ndarray
    diameter: float

    @classmethod
    def around(cls, xy: np.ndarray) -> Frame:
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


@dataclass(frozen=True)
class Ground:
    """The patches, in the sites' own coordinates, and the median of the default prior for a field's range."""

    patches: shapely.Geometry
    scale: float

    @classmethod
    def under(cls, xy: np.ndarray) -> Ground:
        """From sites in two or more places.

        The scale is a quarter of the sites' diameter if they fill it. Otherwise it follows the area that they do cover:
        between that of all the patches and that of one, since a field may vary on either scale.
        """
        xy = np.unique(xy, axis=0)
        frame = Frame.around(xy)
        sites = np.unique(np.round(frame.enter(xy), 7), axis=0)
        sites = sites[:: math.ceil(len(sites) / _MOST_SITES)]
        distances = np.sort(np.linalg.norm(sites[:, None] - sites, axis=2), axis=1)
        radius = max(float(np.median(distances[:, min(_NEIGHBOUR, len(sites) - 1)])), 1e-6)
        while True:
            pieces = shapely.get_parts(shapely.union_all(shapely.buffer(shapely.points(sites), radius, quad_segs=3)))
            counts = np.bincount(shapely.STRtree(pieces).query(shapely.points(sites), "intersects")[1])
            chosen = np.argsort(-counts, kind="stable")[:_MOST_PATCHES]
            chosen = chosen[counts[chosen] >= min(_FEWEST_IN_A_PATCH, len(sites))]
            if counts[chosen].sum() >= _SHARE_IN_PATCHES * len(sites):
                break
            radius *= 1.5
        patches = shapely.buffer(pieces[chosen], -(1 - _MARGIN) * radius, quad_segs=3)
        areas = shapely.area(patches)
        area = math.sqrt(areas.sum() * np.average(areas, weights=counts[chosen]))
        scale = min(diameter(xy) / 4, _SCALE_PER_WIDTH * math.sqrt(area) * frame.diameter)
        return cls(shapely.transform(shapely.union_all(patches), frame.leave), scale)


def diameter(xy: np.ndarray | None) -> float:
    """The width of the smallest circle around the points."""
    return 2 * float(shapely.minimum_bounding_radius(shapely.linestrings(np.vstack([xy, xy]))))  # type: ignore[list-item]


def range_scale(xy: np.ndarray) -> float:
    """The median of the default prior for a field's range, or zero if the sites are all in one place."""
    return Ground.under(xy).scale if np.ptp(xy, axis=0).any() else 0.0


def lone_sites(xy: np.ndarray) -> np.ndarray:
    """Flags for one or two places that lie further from all the other sites than those are across."""
    places, place = np.unique(xy, axis=0, return_inverse=True)
    if len(places) > 2 * _NEIGHBOUR:
        order = np.argsort(np.linalg.norm(places - np.median(places, axis=0), axis=1), kind="stable")
        for count in (2, 1):
            rest, far = places[order[:-count]], order[-count:]
            if np.linalg.norm(places[far, None] - rest, axis=2).min() > diameter(rest):
                return np.isin(place, far)
    return np.zeros(len(xy), bool)

"""Shapes of study area, and the places, meshes and regions that are laid over one. Distances are in metres."""

import numpy as np
import shapely
from geopandas import GeoDataFrame

import geoocc

CRS = "EPSG:5070"
ORIGIN = (0.0, 1_500_000.0)  # where that CRS hardly distorts distances


def _disc(east: float, north: float, radius: float) -> shapely.Geometry:
    return shapely.Point(east, north).buffer(radius)


# A new shape is one entry. The islands give `bym` a graph of several components, and often a region with no neighbour.
AREAS: dict[str, shapely.Geometry] = {
    "square": shapely.box(0, 0, 60e3, 60e3),
    "disc": _disc(0, 0, 30e3),
    "strip": shapely.box(0, 0, 100e3, 20e3),
    "islands": shapely.union_all([_disc(0, 0, 20e3), _disc(50e3, 5e3, 14e3), _disc(28e3, 32e3, 2e3)]),
}


def outline(name: str) -> shapely.Geometry:
    """The named shape, in `CRS`."""
    return shapely.transform(AREAS[name], lambda xy: xy + ORIGIN)


def scatter(random: np.random.Generator, area: shapely.Geometry, count: int) -> np.ndarray:
    """(count, 2) coordinates, uniform over the area."""
    west, south, east, north = area.bounds
    inside = np.empty((0, 2))
    while len(inside) < count:
        tried = random.uniform((west, south), (east, north), (count, 2))
        inside = np.vstack([inside, tried[shapely.contains_xy(area, *tried.T)]])
    return inside[:count]


def coarse_mesh(area: shapely.Geometry, nodes: int) -> tuple[geoocc.Mesh, float]:
    """The first of ever finer meshes that has at least nine tenths of this many nodes, and its inner edge."""
    edge = 3 * (area.area / nodes) ** 0.5
    while True:
        mesh = geoocc.build_mesh(area, crs=CRS, max_edge=[edge, 3 * edge])
        if len(mesh.nodes) >= 0.9 * nodes:
            return mesh, edge
        edge *= 0.93


def districts(area: shapely.Geometry, count: int) -> GeoDataFrame:
    """Square cells clipped to the area, of such a size that `count` whole ones would cover it."""
    side = (area.area / count) ** 0.5
    west, south, east, north = area.bounds
    eastings = west + side * np.arange((east - west) // side + 2)
    northings = south + side * np.arange((north - south) // side + 2)
    cells = shapely.box(eastings[:-1, None], northings[:-1], eastings[1:, None], northings[1:]).ravel()
    pieces = shapely.intersection(cells, area)
    pieces = pieces[shapely.area(pieces) > 1.0]
    return GeoDataFrame({"id": np.arange(len(pieces))}, geometry=pieces, crs=CRS)

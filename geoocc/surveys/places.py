"""Where each site is, and the usual ways in which coordinates go wrong."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import shapely
from pyproj import CRS

from geoocc.errors import GeooccError, listing, refuse
from geoocc.gis.crs import Plane, crs_name, parse_crs, same_crs, transform_xy
from geoocc.gis.footprints import site_positions
from geoocc.gis.layers import repair
from geoocc.gis.seams import unwrap
from geoocc.surveys.columns import Table
from geoocc.surveys.options import Options

_AREA_MARGIN = 20
"""Degrees beyond its official area in which a projected CRS is still believable."""


@dataclass(frozen=True, eq=False)
class Places:
    """Each site's shape in its own CRS and its position in the plane. Refused sites are not `usable`."""

    plane: Plane
    xy: np.ndarray
    geometry: np.ndarray
    usable: np.ndarray
    note: str


def has_places(table: Table, options: Options) -> bool:
    """Whether a table says where its sites are."""
    return table.geometry is not None or (table.has(options.x) and table.has(options.y))


def _telling_rows(table: Table, row_site: np.ndarray, made: np.ndarray | None, options: Options) -> np.ndarray:
    """The rows to take positions from. Unmade visits count only at sites that get no position otherwise."""
    if made is None:
        return np.flatnonzero(row_site >= 0)
    shapes = table.geometry
    given = table.column(str(options.x), "x").given().codes >= 0 if shapes is None else ~shapes.isna()
    return np.flatnonzero((row_site >= 0) & (made | ~np.isin(row_site, row_site[made & given])))


def locate_sites(
    table: Table, row_site: np.ndarray, made: np.ndarray | None, ids: np.ndarray, usable: np.ndarray, options: Options
) -> Places | None:
    """Find and check the position of each `usable` site. None if all were refused.

    `row_site` is each row's position in `ids`, or -1, and `made` flags the rows of a survey table that have a visit.
    """
    rows = _telling_rows(table, row_site, made, options)
    site, usable = row_site[rows], usable.copy()

    def reject(flags: np.ndarray, problem: str) -> None:
        if (flags := flags & usable).any():
            refuse(f"{table.source}: {problem.replace('{}', 'site ' + listing(ids[flags]))}", ids[flags])
            usable[flags] = False

    crs = _choose_crs(table, options)
    if table.geometry is None:
        x, y = table.column(str(options.x), "x"), table.column(str(options.y), "y")
        found = np.column_stack([x.take(rows).numbers(), y.take(rows).numbers()])
        shapes, origin = None, f"columns '{x.name}' and '{y.name}'"
        if re.fullmatch(r"(decimal)?lat(itude)?(_.*)?", x.name.casefold()) and "lon" in y.name.casefold():
            problem = f"x is '{x.name}' and y is '{y.name}', so they are swapped for {{}}. x is longitude, y latitude."
            reject(usable, problem)
    else:
        shapes, origin = shapely.force_2d(np.asarray(table.geometry)[rows]), "the geometry"
        found = shapely.bounds(shapes)
    known = np.isfinite(found).all(axis=1)
    by_site = pd.DataFrame(found[known]).groupby(site[known])
    low, high = (extreme.reindex(range(len(ids))).to_numpy() for extreme in (by_site.min(), by_site.max()))
    reject(np.isnan(low[:, 0]), "coordinates are missing for {}. Fill them in, or remove those rows.")
    if not usable.any():
        return None
    tolerance = 1e-9 * np.abs(low[usable]).max()
    reject(
        (high - low > tolerance).any(axis=1),
        "more than one position is given for {}. Give each site one position, in the surveys or in a `sites` table, "
        "and different places different IDs.",
    )
    if shapes is None:
        geometry, xy = shapely.points(np.nan_to_num(low)), low
    else:
        geometry = np.full(len(ids), None, dtype=object)
        geometry[site[known]] = shapes[known]
        geometry = _simple_shapes(unwrap(geometry, crs))
        reject(
            (shapely.get_type_id(geometry) != 0) & (shapely.get_dimensions(geometry) != 2) | shapely.is_empty(geometry),
            "{} is not one point or a polygon with some area. Use centroids, or buffer lines into polygons.",
        )
        xy = low[:, :2]
        xy = np.where((shapely.get_dimensions(geometry) == 2)[:, None], _first_vertices(geometry), xy)
    for check in (_check_origin, _check_degrees, _check_projected, _check_strays):
        if usable.any() and (result := check(xy[usable], crs)):
            flags = np.zeros(len(ids), bool)
            flags[usable] = result[0]
            reject(flags, result[1])
    if not usable.any():
        return None
    plane = Plane.around(xy[usable], crs)
    xy = np.array(plane.project(np.where(usable[:, None], xy, xy[usable][0]), crs))
    if (areas := usable & (shapely.get_dimensions(geometry) == 2)).any():
        xy[areas] = site_positions(geometry[areas], plane)
    reject(~np.isfinite(xy).all(axis=1), "{} is on the far side of the Earth from the others. Check the signs.")
    return Places(plane, xy, geometry, usable, f"Positions: {origin} of {table.source}; {plane.describe()}.")


def _choose_crs(table: Table, options: Options) -> CRS | None:
    own = None if table.geometry is None else parse_crs(table.geometry.crs)
    if own is not None:
        given = parse_crs(options.crs)
        if options.x is None and given is not None and not same_crs(own, given):
            raise GeooccError(
                f"{table.source} is in {crs_name(own)}, but `crs` says {crs_name(given)}. "
                "Remove `crs`, since a layer brings its own, or assign the right CRS to the layer."
            )
        return own
    if options.crs is None:
        cause = "" if table.geometry is None else " (a shapefile keeps it in its .prj file)"
        raise GeooccError(
            f'{table.source}: the sites have coordinates but no CRS{cause}. Set `crs`: "EPSG:4326" for longitude and '
            'latitude, the code of their projection, or "local" for plane coordinates with no georeference.'
        )
    return parse_crs(options.crs)


def _simple_shapes(geometry: np.ndarray) -> np.ndarray:
    single = (shapely.get_type_id(geometry) == shapely.GeometryType.MULTIPOINT) & (
        shapely.get_num_geometries(geometry) == 1
    )
    geometry[single] = shapely.get_geometry(geometry[single], 0)
    areas = shapely.get_dimensions(geometry) == 2
    geometry[areas] = repair(geometry[areas])
    return geometry


def _first_vertices(geometry: np.ndarray) -> np.ndarray:
    """A vertex is on its polygon even across the antimeridian, where the centroid in degrees is not."""
    vertices, owner = shapely.get_coordinates(geometry, return_index=True)
    first = np.full((len(geometry), 2), np.nan)
    first[owner[::-1]] = vertices[::-1]
    return first


Finding = tuple[np.ndarray, str] | None


def _spread(xy: np.ndarray) -> tuple[np.ndarray, float]:
    """The middle of the sites, and the radius that holds most of them."""
    middle = np.median(xy, axis=0)
    return middle, float(np.quantile(np.hypot(*(xy - middle).T), 0.8, method="lower"))


def _check_origin(xy: np.ndarray, crs: CRS | None) -> Finding:
    origin = (xy == 0).all(axis=1)
    if origin.any() and not origin.all() and (crs is None or crs.is_projected):
        others = xy[~origin]
        if np.hypot(*others.T).min() <= 2 * np.ptp(others, axis=0).max() or (crs is None and len(others) < 3):
            return None  # The corner of a local grid.
    return origin, "{} is at (0, 0), which usually stands for unknown coordinates. Correct them, or remove those rows."


def _impossible(degrees: np.ndarray) -> np.ndarray:
    return (degrees[:, 0] < -180) | (degrees[:, 0] > 360) | (np.abs(degrees[:, 1]) > 90)


def _check_degrees(xy: np.ndarray, crs: CRS | None) -> Finding:
    if crs is None or not crs.is_geographic:
        return None
    wrong = _impossible(xy)
    if not _impossible(xy[wrong, ::-1]).any():
        return wrong, "the latitude of {} is beyond 90 degrees, so x and y are probably swapped. x is longitude."
    return wrong, (
        f"{crs_name(crs)} is in degrees, but the coordinates of {{}} are not longitudes and latitudes. "
        "They are probably projected: set `crs` to their own CRS. Otherwise look for a lost decimal mark."
    )


def _outside(xy: np.ndarray, crs: Any, margin: float) -> np.ndarray:
    west, south, east, north = crs.area_of_use.bounds
    longitude, latitude = np.nan_to_num(transform_xy(xy, crs, "EPSG:4326"), posinf=999, neginf=999).T
    width = east - west if east > west else east - west + 360
    inside = (latitude >= south - margin) & (latitude <= north + margin)
    return ~(inside & ((longitude - west + margin) % 360 <= width + 2 * margin))


def _check_projected(xy: np.ndarray, crs: CRS | None) -> Finding:
    if crs is None or crs.area_of_use is None:
        return None
    if crs.is_projected and not _impossible(xy).any() and (xy != np.round(xy)).any():
        return np.ones(len(xy), bool), (
            f"{crs_name(crs)} is projected, but the coordinates of {{}} look like degrees. "
            'For longitude and latitude, set `crs` to "EPSG:4326".'
        )
    outside = _outside(xy, crs, 3)
    if not outside.any():
        return None
    area = f"the area of {crs_name(crs)}"
    if outside.all() and not _outside(xy[:, ::-1], crs, 3).any():
        return (
            outside,
            f"{{}} is outside {area}, but would be inside if x and y were swapped. x is easting or longitude.",
        )
    far = _outside(xy, crs, _AREA_MARGIN) & crs.is_projected
    return far, f"{{}} is far outside {area}. Check the CRS and the units, and that x and y are not swapped."


def _check_strays(xy: np.ndarray, crs: CRS | None) -> Finding:
    middle, radius = _spread(xy)
    if len(xy) < 5 or radius == 0:
        return None
    far = np.hypot(*(xy - middle).T) > 20 * radius
    return far & (np.hypot(*(xy[:, ::-1] - middle).T) < 3 * radius), (
        "{} is far from the others, but would be among them if its x and y were swapped. Correct its coordinates."
    )

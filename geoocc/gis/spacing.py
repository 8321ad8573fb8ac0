"""A map's grid from a CRS and a resolution, in place of a template raster."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import shapely
from pyproj import CRS

from geoocc.errors import GeooccError, suggestion
from geoocc.gis.crs import Plane, crs_name, parse_crs, transform_geometry, transform_xy
from geoocc.gis.grid import Grid
from geoocc.gis.seams import turn_of, world_of

_KEYS = ("crs", "resolution")
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_ANGLE = re.compile(rf"({_NUMBER})\s*(°|deg|degrees?)?")
_FINEST = 1e-9  # In any unit. Coordinates cannot tell smaller cells apart.
_COARSEST_DEGREES = 10  # A larger number was meant as metres.
_MAPPED_CELLS = 10**9  # One map of this many takes 20 GB of scratch space.
_SPANNED_CELLS = 10**11  # Empty cells cost only their tiles' entries in the file's index.


def choose_template(template: Any, crs: Any, resolution: Any) -> Any:
    """The one `template` that these three options stand for: a raster, a mapping of the other two, or None."""
    given = {key: value for key, value in zip(_KEYS, (crs, resolution), strict=True) if value is not None}
    if given and template is not None:
        raise GeooccError(
            f"Both `template` and `{next(iter(given))}` are given, but a template has its own CRS and resolution. "
            "Give either `template`, or `crs` and `resolution`."
        )
    return given or template


@dataclass(frozen=True)
class Spacing:
    """Square cells whose edges lie on multiples of `resolution`, in the units of `crs`, without end.

    Every grid that is taken from it has the same cells, so sites and maps see the same values.
    """

    crs: CRS | None
    resolution: float

    @classmethod
    def parse(cls, given: Mapping[str, Any], plane: Plane) -> Self:
        """From the user's `crs` and `resolution`. The CRS is the plane's by default."""
        if unknown := [key for key in given if key not in _KEYS]:
            raise GeooccError(f"The template has an unknown key '{unknown[0]}'. {suggestion(str(unknown[0]), _KEYS)}")
        if (resolution := given.get("resolution")) is None:
            raise GeooccError('The maps\' `crs` needs a `resolution`, the side of a cell, such as "1 km". Add one.')
        if given.get("crs") is None:
            return cls(plane.crs, _length(resolution, plane.crs, plane.source))
        crs = parse_crs(given["crs"])
        plane.require_match(crs, "the maps' grid")
        if crs is not None and crs.is_geographic:
            return cls(crs, _angle(resolution, crs))
        in_degrees = plane.source is not None and plane.source.is_geographic
        return cls(crs, _length(resolution, crs, crs if in_degrees else plane.source))

    def under_sites(self, geometry: np.ndarray, plane: Plane) -> Grid:
        """A grid that holds points or polygons in the surveys' CRS, none of them on its edge."""
        placed = transform_geometry(geometry, plane.source, self.crs)
        areas = shapely.area(placed)
        self._require_at_most(areas[np.isfinite(areas)].sum() / self.resolution**2, _MAPPED_CELLS)
        return self._over(placed, plane, margin=1)

    def for_study(self, area: shapely.Geometry, plane: Plane) -> Grid:
        """The grid of the maps of an area in the plane. Refuses a resolution that makes no sense there."""
        placed = transform_geometry(np.array([area]), plane.crs, self.crs)
        if not np.isfinite(xy := shapely.get_coordinates(placed)).all():
            raise GeooccError(f"The study area has no place in {crs_name(self.crs)}. Give the maps another `crs`.")
        if 0 < np.ptp(xy, axis=0).max() < self.resolution:
            raise GeooccError(
                f"A `resolution` of {self._format(self.resolution)} is wider than the whole study area. Check its unit."
            )
        self._require_at_most(placed[0].area / self.resolution**2, _MAPPED_CELLS)
        grid = self._over(placed, plane, margin=0)
        self._require_at_most(grid.width * grid.height, _SPANNED_CELLS)
        return grid

    def _over(self, shapes: np.ndarray, plane: Plane, margin: int) -> Grid:
        """The cells that cover shapes in `crs`, and `margin` more on each side."""
        xy = shapely.get_coordinates(shapes)
        xy = xy[np.isfinite(xy).all(axis=1)]
        if not len(xy):
            xy = np.zeros((1, 2))
        if turn_of(self.crs) and plane.crs is not None:
            xy[:, 0] = self._in_one_piece(xy[:, 0], plane.crs)
        size = self.resolution
        west, south = (math.floor(edge / size + 1e-6) - margin for edge in xy.min(axis=0))
        east, north = (math.ceil(edge / size - 1e-6) + margin for edge in xy.max(axis=0))
        transform = size, 0.0, west * size, 0.0, -size, north * size
        return Grid(transform, max(east - west, 1), max(north - south, 1), self.crs)

    def _in_one_piece(self, x: np.ndarray, plane_crs: CRS) -> np.ndarray:
        """Move x by whole turns to the side of the antimeridian that the model's plane is centred on."""
        turn, world = turn_of(self.crs), world_of(plane_crs)
        centre = transform_xy([world.meridian, 0], world.degrees, self.crs)[0, 0]
        moved = x - turn * np.round((x - centre) / turn)
        # A study round a pole has no side. It keeps the usual longitudes, if a turn leaves the cells the same.
        cells = turn / self.resolution
        return x if np.ptp(moved) > 0.9 * turn and abs(cells - round(cells)) < 1e-6 else moved

    def _require_at_most(self, cells: float, limit: int) -> None:
        if cells > limit:
            workable = float(f"{self.resolution * math.sqrt(1000 * cells / limit):.1g}")
            raise GeooccError(
                f"A `resolution` of {self._format(self.resolution)} would make {cells:,.0f} cells, and the limit is "
                f'{limit:,}. Check its unit, or try "{self._format(workable)}".'
            )

    def to_json(self) -> dict[str, Any]:
        """Plain values that `from_json` reads."""
        return {"crs": None if self.crs is None else self.crs.to_wkt(), "resolution": self.resolution}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """The spacing that `to_json` described."""
        if not 0 < (resolution := float(data["resolution"])) < math.inf:
            raise ValueError(f"the maps' resolution is {resolution}")
        return cls(None if data["crs"] is None else CRS.from_wkt(data["crs"]), resolution)

    def _format(self, length: float) -> str:
        if self.crs is not None and self.crs.is_geographic:
            return f"{length * 360 / turn_of(self.crs):g} degrees"
        return Plane(self.crs, self.crs).format(length)


def _length(resolution: Any, crs: CRS | None, source: CRS | None) -> float:
    """A cell's side in the units of a projected `crs`. A bare number must mean the same there as in `source`."""
    text, own = str(resolution).strip().casefold(), Plane(crs, source)
    if angle := _ANGLE.fullmatch(text):
        if angle[2]:
            raise GeooccError(
                f"The maps' `resolution` is '{resolution}', but their CRS, {crs_name(crs)}, is not in degrees. "
                'Give a distance, or set `crs = "EPSG:4326"`.'
            )
        if source is not None and source.is_projected and (unit := Plane(source, source).unit) != own.unit:
            raise GeooccError(
                f"The maps' `resolution` is {resolution} with no unit, but the surveys are in {unit} and the maps in "
                f'{own.unit}. Add a unit, such as "{text} m".'
            )
    if (length := own.distance(resolution, "The maps' `resolution`")) < _FINEST:
        raise GeooccError(f"The maps' `resolution` is '{resolution}', which is too small for a cell. Check its unit.")
    return length


def _angle(resolution: Any, crs: CRS) -> float:
    """A cell's side in the units of a geographic `crs`."""
    angle = _ANGLE.fullmatch(str(resolution).strip().casefold())
    if angle is None or not _FINEST <= float(angle[1]) <= _COARSEST_DEGREES:
        raise GeooccError(
            f"The maps' `crs`, {crs_name(crs)}, is in degrees, so `resolution` must be a number of degrees above 0 "
            f"and up to {_COARSEST_DEGREES}, not '{resolution}'. 0.01 degrees is about 1.1 km from north to south. "
            "For cells of one size on the ground, choose a projected `crs`."
        )
    return float(angle[1]) * (turn_of(crs) / 360)

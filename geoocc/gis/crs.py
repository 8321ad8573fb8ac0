"""Coordinate systems and distances: the one place where units are handled."""

from __future__ import annotations

import math
import re
import warnings
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from numpy.typing import ArrayLike
from pyproj import CRS, Transformer
from pyproj.crs import ProjectedCRS
from pyproj.crs.coordinate_operation import LambertAzimuthalEqualAreaConversion
from pyproj.exceptions import ProjError

from geoocc.errors import GeooccError, GeooccWarning
from geoocc.gis.seams import cut_at_seams, in_degrees, unwrap, world_of

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

#: The key in a layer's `attrs` that marks bare shapely geometry, which is taken to be in the surveys' CRS.
BARE = "geoocc_bare_geometry"

_METRES = {
    name: metres
    for names, metres in {
        "m metre metres meter meters": 1.0,
        "km kilometre kilometres kilometer kilometers": 1000.0,
        "cm": 0.01,
        "mm": 0.001,
        "ft foot feet": 0.3048,
        "us-ft ftus": 1200 / 3937,
        "yd yard yards": 0.9144,
        "mi mile miles": 1609.344,
        "nmi": 1852.0,
    }.items()
    for name in names.split()
}
_UNIT_WORDS = {"metre": "m", "meter": "m", "kilometre": "km", "foot": "ft", "us survey foot": "US ft"}
_DISTANCE = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*([a-z-]*)")
_TOLERATED_DISTORTION = 1.1
_PIECES_ACROSS_A_LAYER = 500
_NEAR_A_SEAM = 5  # Degrees beyond the sites that their boundary and mesh may well reach.


def parse_crs(value: Any) -> CRS | None:
    """The horizontal CRS that `value` names, or None for plane coordinates with no georeference."""
    if value is None or (isinstance(value, str) and value.strip().casefold() == "local"):
        return None
    try:
        crs = value if isinstance(value, CRS) else CRS.from_user_input(value.strip() if type(value) is str else value)
    except ProjError as error:
        raise GeooccError(
            f"'{value}' is not a known CRS. Give a code such as \"EPSG:4326\" (longitude and latitude), "
            'or "local" for plane coordinates with no georeference.'
        ) from error
    if crs.is_engineering or crs.name.casefold().startswith("undefined"):
        return None
    if not (crs.is_projected or crs.is_geographic):
        raise GeooccError(f"{crs_name(crs)} is not a CRS for maps. Give a projected CRS, or one in degrees.")
    return crs.to_2d() if len(crs.axis_info) > 2 else crs


def crs_name(crs: CRS | None) -> str:
    """A short name for messages."""
    if crs is None:
        return "local coordinates"
    code = crs.to_json_dict().get("id")
    return f"{code['authority']}:{code['code']} ({crs.name})" if code else crs.name


def same_crs(first: CRS | None, second: CRS | None) -> bool:
    """Whether x and y mean the same in both."""
    if first is None or second is None:
        return first is second
    return first is second or first.equals(second, ignore_axis_order=True)


@lru_cache(maxsize=64)
def _transformer(source: CRS, target: CRS) -> Transformer:
    try:
        return Transformer.from_crs(source, target, always_xy=True)
    except ProjError as error:
        raise GeooccError(
            f"Coordinates cannot be converted from {crs_name(source)} to {crs_name(target)}. "
            "Check the CRS of each layer."
        ) from error


def transform_xy(xy: ArrayLike, source: Any, target: Any) -> np.ndarray:
    """Convert (n, 2) coordinates, x or longitude first. A point that has no place in `target` is not finite."""
    xy = np.asarray(xy, dtype=float).reshape(-1, 2)
    source, target = parse_crs(source), parse_crs(target)
    if same_crs(source, target):
        return xy
    if source is None or target is None:
        raise GeooccError(
            f"Coordinates cannot be converted from {crs_name(source)} to {crs_name(target)}. "
            "Give every input its CRS, or none of them."
        )
    converted = np.array(xy.T, order="C")
    _transformer(source, target).transform(converted[0], converted[1], inplace=True)
    return np.ascontiguousarray(converted.T)


def transform_geometry(geometry: np.ndarray, source: CRS | None, target: CRS | None) -> np.ndarray:
    """Convert an array of shapes.

    Long edges gain vertices, so that they keep their course. A shape across the edge of a world map is cut there.
    """
    if same_crs(source, target) or not shapely.get_num_coordinates(geometry).any():
        return geometry
    geometry = unwrap(geometry, source)
    span = np.ptp(shapely.get_coordinates(geometry), axis=0).max()
    if 0 < span < np.inf:
        geometry = shapely.segmentize(geometry, span / _PIECES_ACROSS_A_LAYER)
    converted = _transform_vertices(geometry, source, target)
    if source is not None and target is not None and (world := world_of(target)).lobes:
        extended = np.flatnonzero(shapely.get_dimensions(geometry) > 0)
        degrees = _transform_vertices(geometry[extended], source, world.degrees)
        torn, pieces = cut_at_seams(degrees, world, from_plane=source.is_projected)
        converted[extended[torn]] = _transform_vertices(pieces, world.degrees, target)
    return converted


def _transform_vertices(geometry: np.ndarray, source: CRS | None, target: CRS | None) -> np.ndarray:
    return shapely.transform(geometry, lambda xy: transform_xy(xy, source, target))


@dataclass(frozen=True)
class Plane:
    """The flat coordinates in which a model lives.

    Attributes
    ----------
    crs
        A projected CRS, or None for coordinates with no georeference.
    source
        The surveys' own CRS.
    stretch
        Map distance over ground distance. It is 1 unless `crs` is badly distorted at the sites, as Web Mercator is.
    """

    crs: CRS | None
    source: CRS | None
    stretch: float = 1.0

    @classmethod
    def around(cls, xy: ArrayLike, crs: Any) -> Plane:
        """The plane for points in `crs`.

        That is `crs` itself if it is projected and has no seam near the points, else an equal-area one centred on them.
        """
        crs = parse_crs(crs)
        if crs is None:
            return cls(None, None)
        xy = np.asarray(xy, dtype=float).reshape(-1, 2)
        xy = xy[np.isfinite(xy).all(axis=1)]
        if crs.is_projected and not _near_seam(xy, crs):
            return cls(crs, crs, _stretch(xy, crs))
        return cls(_equal_area(xy, crs), crs)

    @property
    def unit(self) -> str:
        """The unit of coordinates and ranges, such as "m"."""
        if self.crs is None:
            return "units"
        name = self.crs.axis_info[0].unit_name
        return _UNIT_WORDS.get(name.casefold(), name)

    @property
    def metres(self) -> float | None:
        """Metres on the ground in one unit of the plane, if that is known."""
        return None if self.crs is None else self.crs.axis_info[0].unit_conversion_factor / self.stretch

    def distance(self, value: Any, what: str = "distance", *, allow_zero: bool = False) -> float:
        """A distance in the plane's units, from text such as "25 km" or a number in the units of the surveys' CRS."""
        match = _DISTANCE.fullmatch(str(value).strip().casefold())
        if match is None or (match[2] and match[2] not in _METRES):
            raise GeooccError(
                f"{what} is '{value}', which is not a distance. Write a number and a unit (m, km, ft, yd or mi), "
                'such as "2.5 km", with a decimal point and no thousands separator.'
            )
        number, unit = float(match[1]), match[2]
        if number == 0 and allow_zero:
            return 0.0
        if not 0 < number < math.inf:
            raise GeooccError(f"{what} is '{value}', but it must be greater than zero, and finite.")
        if not unit:
            if self.source is not None and self.source.is_geographic:
                raise GeooccError(
                    f"{what} is {value} with no unit, but the coordinates are in degrees, which do not measure "
                    f'distance. Add a unit, such as "{number:g} km" or "{number:g} m".'
                )
            if self.source is not None and self.metres is not None and not same_crs(self.crs, self.source):
                return number * self.source.axis_info[0].unit_conversion_factor / self.metres
            return number
        if self.metres is None:
            raise GeooccError(
                f"{what} is '{value}', but the coordinates have no CRS, so their unit is unknown. "
                "Give a plain number in the units of the coordinates, or set their CRS. Shapely geometry has none, "
                "so pass `crs` with it, or a GeoDataFrame."
            )
        return number * _METRES[unit] / self.metres

    def format(self, length: float) -> str:
        """A length in the plane as text that `distance` reads back, to three figures."""
        metres = length * (self.metres or 1)
        number, unit = (metres / 1000, " km") if self.metres and metres >= 1000 else (metres, " m" * bool(self.metres))
        return np.format_float_positional(number, precision=3, fractional=False, trim="-") + unit

    def project(self, xy: ArrayLike, crs: Any) -> np.ndarray:
        """Bring (n, 2) coordinates from `crs` into the plane."""
        return transform_xy(xy, crs, self.crs)

    def unproject(self, xy: ArrayLike, crs: Any) -> np.ndarray:
        """Take (n, 2) coordinates from the plane into `crs`."""
        return transform_xy(xy, self.crs, crs)

    def require_match(self, crs: CRS | None, what: str) -> None:
        """Refuse `what` if only one of it and the plane is georeferenced."""
        if crs is None and self.crs is not None:
            raise GeooccError(
                f"There is no CRS on {what}, but the surveys are in {crs_name(self.source)}. "
                "Assign the CRS it was made in (in QGIS: Assign projection); a shapefile needs its .prj file."
            )
        if crs is not None and self.crs is None:
            raise GeooccError(
                f"The surveys have local coordinates with no CRS, so {what}, in {crs_name(crs)}, cannot be lined "
                "up with them. Set `crs` to the CRS of the surveys' coordinates."
            )

    def adopt(self, layer: GeoDataFrame, what: str) -> GeoDataFrame:
        """The layer in the plane, without Z or M values. `what` names it in errors."""
        from geopandas import GeoSeries

        crs = self.source if layer.attrs.get(BARE) and layer.crs is None else parse_crs(layer.crs)
        self.require_match(crs, what)
        geometry = transform_geometry(shapely.force_2d(layer.geometry.to_numpy()), crs, self.crs)
        if not np.isfinite(shapely.get_coordinates(geometry)).all():
            raise GeooccError(
                f"Some coordinates of {what} are missing, or impossible in {crs_name(crs)}. "
                "Check that this is really its CRS, and that x and y are not swapped."
            )
        adopted = layer.set_crs(None, allow_override=True)
        adopted[layer.geometry.name] = GeoSeries(geometry, index=layer.index)
        adopted.attrs.pop(BARE, None)
        return adopted.set_crs(self.crs, allow_override=True)

    def describe(self) -> str:
        """One line for summaries and reports."""
        if self.crs is None:
            return "local coordinates with no georeference"
        origin = "" if same_crs(self.crs, self.source) else f", projected from {crs_name(self.source)}"
        return f"{crs_name(self.crs)}, in {self.unit}{origin}"

    def to_json(self) -> dict[str, Any]:
        """Plain values that `from_json` reads back."""
        crs, source = (None if crs is None else crs.to_wkt() for crs in (self.crs, self.source))
        return {"crs": crs, "source": source, "stretch": self.stretch}

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> Plane:
        """The plane that `to_json` described."""
        return cls(parse_crs(state["crs"]), parse_crs(state["source"]), float(state["stretch"]))


def _near_seam(xy: np.ndarray, crs: CRS) -> bool:
    """Whether points lie across or beside the edge of a world projection, rather than all round the globe."""
    if not (world := world_of(crs)).lobes:
        return False
    longitude = transform_xy(xy, crs, world.degrees)[:, 0]
    from_seam = (longitude[np.isfinite(longitude)] - world.meridian) % 360 - 180
    if not from_seam.size or np.ptp(from_seam) >= 180:
        return False
    return bool(from_seam.min() < _NEAR_A_SEAM and from_seam.max() > -_NEAR_A_SEAM)


def _equal_area(xy: np.ndarray, crs: CRS) -> CRS:
    base = in_degrees(crs)
    longitude, latitude = np.radians(transform_xy(xy, crs, base)).T
    # The mean direction from the Earth's centre knows no antimeridian, and exact sums know no row order.
    directions = np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)
    x, y, z = (math.fsum(axis.tolist()) for axis in directions)
    north, east = (round(math.degrees(angle), 2) + 0.0 for angle in (math.atan2(z, math.hypot(x, y)), math.atan2(y, x)))
    name = f"Lambert azimuthal equal-area at latitude {north:g}, longitude {east:g}"
    conversion = LambertAzimuthalEqualAreaConversion(north, east)
    return CRS.from_wkt(ProjectedCRS(conversion, name=name, geodetic_crs=base).to_wkt())


def _stretch(xy: np.ndarray, crs: CRS) -> float:
    """Measure the projection against the ellipsoid at the middle of the points."""
    base = in_degrees(crs)
    if not len(xy) or (ellipsoid := base.get_geod()) is None:
        return 1.0
    step = 100 / crs.axis_info[0].unit_conversion_factor
    middle = np.quantile(xy, 0.5, axis=0, method="lower")
    longitude, latitude = transform_xy(middle + step * np.array([[0, 0], [0, 0], [1, 0], [0, 1]]), crs, base).T
    ground = np.array(ellipsoid.inv(longitude[:2], latitude[:2], longitude[2:], latitude[2:])[2])
    if not (ground > 0).all() or np.abs(np.log(100 / ground)).max() < math.log(_TOLERATED_DISTORTION):
        return 1.0
    across, along = 100 / ground
    warnings.warn(
        f"{crs_name(crs)} stretches distances here by {across:.2f} along x and {along:.2f} along y. Distances given "
        "with a unit are taken on the ground, but ranges are reported in the CRS's stretched units. "
        "Reproject to a local CRS, or to degrees, to avoid this.",
        GeooccWarning,
        stacklevel=3,
    )
    return math.sqrt(across * along)

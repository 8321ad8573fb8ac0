"""The line along which a world map is cut open, and shapes that lie across it or round a pole."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import shapely
from pyproj import CRS, Transformer
from pyproj.exceptions import ProjError
from shapely.affinity import translate

_CENTRAL_MERIDIAN = (
    "longitude of natural origin",
    "longitude of false origin",
    "longitude of origin",
    "longitude of projection centre",
    "lon_0",
)
_HAIR = 1e-7  # Degrees, or about a centimetre: enough for PROJ to tell the two sides of a seam apart.
_FULL_TURN = 0.99997  # An edge this long is the side of a world map, not a step across its seam.
_CUT_STEP = 0.01  # Degrees between the vertices of a cut, which then follows a curved seam to within 10 cm.

Box = tuple[float, float, float, float]
_ONE_LOBE: tuple[Box, ...] = ((-180, -90, 180, 90),)
_GOODE_LOBES: tuple[Box, ...] = (
    (-180, 0, -40, 90),
    (-40, 0, 180, 90),
    (-180, -90, -100, 0),
    (-100, -90, -20, 0),
    (-20, -90, 80, 0),
    (80, -90, 180, 0),
)


@dataclass(frozen=True)
class World:
    """How a CRS lays out the globe.

    Attributes
    ----------
    degrees
        Longitude and latitude on its datum.
    meridian
        Its central meridian, in those degrees.
    lobes
        The pieces that it cuts the globe into, with longitudes counted from `meridian`. There are none if it has no
        seam opposite that meridian, as with UTM and azimuthal projections.
    turn
        The x distance once round the globe, if x repeats as it does in degrees and in Mercator. Otherwise 0.
    middle, poles
        If x repeats: the x of the central meridian, and the y of the south and north poles.
    """

    degrees: CRS
    meridian: float = 0.0
    lobes: tuple[Box, ...] = ()
    turn: float = 0.0
    middle: float = 0.0
    poles: tuple[float, float] = (-90.0, 90.0)


def in_degrees(crs: CRS) -> CRS:
    """Plain longitude and latitude, on the same datum where possible, which spares a datum shift."""
    base = crs.geodetic_crs
    if base is None or base.is_derived or base.axis_info[0].unit_name.casefold() != "degree":
        return CRS.from_epsg(4326)
    return base


@lru_cache(maxsize=64)
def world_of(crs: CRS) -> World:
    """Find a CRS's seam by projecting points on both sides of it."""
    degrees = in_degrees(crs)
    if crs.is_geographic:
        turn = round(2 * math.pi / crs.axis_info[0].unit_conversion_factor, 6)
        return World(degrees, lobes=_ONE_LOBE, turn=turn, poles=(-turn / 4, turn / 4))
    conversion = (crs.source_crs if crs.is_bound and crs.source_crs else crs).coordinate_operation
    if conversion is None:
        return World(degrees)
    angles = [one for one in conversion.params if one.name.casefold() in _CENTRAL_MERIDIAN]
    meridian = math.degrees(float(angles[0].value) * angles[0].unit_conversion_factor) if angles else 0.0
    try:
        transformer = Transformer.from_crs(degrees, crs, always_xy=True)
    except ProjError:
        return World(degrees, meridian)

    def project(east: float, latitudes: list[float]) -> np.ndarray:
        return np.array(transformer.transform([meridian + east] * len(latitudes), latitudes))

    with np.errstate(invalid="ignore"):
        gaps = np.hypot(*(project(180 - _HAIR, [-30, 30]) - project(_HAIR - 180, [-30, 30])))
    if not (np.isfinite(gaps) & (gaps * crs.axis_info[0].unit_conversion_factor > 1000)).all():
        return World(degrees, meridian)
    if conversion.method_name.casefold() in ("interrupted goode homolosine", "proj igh"):
        return World(degrees, meridian, _GOODE_LOBES)
    centre, quarter = project(0, [0, 60]), project(90, [0, 60])
    across, up = quarter - centre
    if not np.allclose([across[1], *up], [across[0], 0, 0], rtol=0, atol=1e-9 * abs(across[0])):
        return World(degrees, meridian, _ONE_LOBE)
    south, north = project(0, [_HAIR - 90, 90 - _HAIR])[1]
    return World(degrees, meridian, _ONE_LOBE, 4 * abs(float(across[0])), float(centre[0, 0]), (south, north))


def turn_of(crs: CRS | None) -> float:
    """The x distance once round the globe (360 in degrees), or 0 if x does not repeat."""
    return 0.0 if crs is None else world_of(crs).turn


def unwrap(geometry: np.ndarray, crs: CRS | None) -> np.ndarray:
    """Make shapes that step across the antimeridian, from 179 to -179, continue to 181 instead.

    A ring that goes right round the globe encloses the nearer pole.
    """
    if crs is None or not (world := world_of(crs)).turn:
        return geometry
    stepping = _with_steps(geometry, world.turn / 2, world.turn * _FULL_TURN)
    geometry = geometry.copy()
    for index in stepping:
        geometry[index] = _joined(list(_continuous_parts(geometry[index], world)))
    return geometry


def cut_at_seams(geometry: np.ndarray, world: World, *, from_plane: bool) -> tuple[np.ndarray, np.ndarray]:
    """Which shapes in `world.degrees` lie across a seam, and those shapes in pieces that do not. Edges must be short.

    `from_plane` says that the shapes were projected, so that the longitude of a vertex at a pole means nothing.
    """

    def from_meridian(xy: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return np.column_stack([(xy[:, 0] - world.meridian + 180) % 360 - 180, xy[:, 1]])

    geometry = shapely.transform(geometry, from_meridian)
    if len(world.lobes) == 1:
        torn = _with_steps(geometry, 180, math.inf)
    else:
        in_one_lobe = shapely.covers(shapely.box(*np.transpose(world.lobes))[:, None], shapely.envelope(geometry))
        torn = np.flatnonzero((shapely.get_dimensions(geometry) > 0) & ~in_one_lobe.any(axis=0))
    xy, owner = shapely.get_coordinates(geometry, return_index=True)
    torn = np.setdiff1d(torn, owner[~np.isfinite(xy).all(axis=1)])
    globe, pieces = World(world.degrees, turn=360.0), np.empty(len(torn), object)
    for number, shape in enumerate(geometry[torn]):
        parts = _continuous_parts(shape, globe, skip_poles=from_plane)
        cut = _joined([piece for part in parts for lobe in world.lobes for piece in _within(part, lobe)])
        pieces[number] = translate(shapely.segmentize(cut, _CUT_STEP), world.meridian)
    return torn, pieces


def _with_steps(geometry: np.ndarray, shortest: float, longest: float) -> np.ndarray:
    """The indices of the shapes that have an edge whose length along x is between these."""

    def are_steps(x: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            lengths = np.abs(np.diff(x))
        return (lengths > shortest) & (lengths < longest)

    def has_step(shape: shapely.Geometry) -> bool:
        parts = _simple_parts(shape)
        paths = [*shapely.get_rings(parts), *parts[shapely.get_dimensions(parts) == 1]]
        return any(are_steps(shapely.get_coordinates(path)[:, 0]).any() for path in paths)

    xy, owner = shapely.get_coordinates(geometry, return_index=True)
    suspects = np.unique(owner[1:][are_steps(xy[:, 0]) & (np.diff(owner) == 0)])
    return np.array([index for index in suspects if has_step(geometry[index])], dtype=np.int64)


def _simple_parts(shape: shapely.Geometry) -> np.ndarray:
    parts = shapely.get_parts(shapely.get_parts(shape))
    return parts[~shapely.is_empty(parts)]


def _joined(parts: list[shapely.Geometry]) -> shapely.Geometry:
    return parts[0] if len(parts) == 1 else shapely.union_all(parts)


def _continuous_parts(shape: shapely.Geometry, world: World, *, skip_poles: bool = False) -> Iterator[shapely.Geometry]:
    """Each part with no step in x, and with its west end on the map."""

    def path(line: shapely.Geometry) -> np.ndarray:
        xy = shapely.get_coordinates(line)
        if skip_poles:
            xy = xy[np.abs(xy[:, 1]) < 90 - _HAIR]
        if line.is_closed:
            xy = np.vstack([xy, xy[:1]])
        xy[1:, 0] -= world.turn * np.cumsum(np.round(np.diff(xy[:, 0]) / world.turn))
        xy[:, 0] -= world.turn * math.floor((xy[:, 0].min() - world.middle) / world.turn + 0.5)
        return xy

    def enclosed(ring: shapely.Geometry) -> shapely.Geometry:
        xy = path(ring)
        if abs(xy[-1, 0] - xy[0, 0]) > world.turn / 2:
            pole = min(world.poles, key=lambda y: abs(y - xy[:, 1].mean()))
            # The ring is opened where it is nearest to the pole, so that the way there does not cross it.
            start = int(np.argmin(np.abs(xy[:-1, 1] - pole)))
            xy = np.vstack([xy[start:-1], xy[: start + 1] + (xy[-1] - xy[0])])
            xy = np.vstack([xy, [xy[-1, 0], pole], [xy[0, 0], pole]])
        return shapely.make_valid(shapely.Polygon(xy), method="structure", keep_collapsed=False)

    for part in _simple_parts(shape):
        if isinstance(part, shapely.Polygon):
            area = enclosed(part.exterior)
            holes = [enclosed(ring) for ring in part.interiors]
            copies = [translate(hole, times * world.turn) for hole in holes for times in (-1, 0, 1)]
            yield area - shapely.union_all(copies) if holes else area
        elif isinstance(part, shapely.LineString):
            yield shapely.LineString(path(part))
        else:
            yield part


def _within(part: shapely.Geometry, lobe: Box) -> Iterator[shapely.Geometry]:
    """What falls in a lobe, from any turn of the globe, kept just clear of the lobe's edges."""
    west, south, east, north = lobe
    box = shapely.box(west + _HAIR, max(south, _HAIR - 90), east - _HAIR, min(north, 90 - _HAIR))
    for shift in (-720, -360, 0, 360):
        pieces = _simple_parts(translate(part, shift) & box)
        yield from pieces[shapely.get_dimensions(pieces) == shapely.get_dimensions(part)]

"""Vector layers in and out."""

from __future__ import annotations

import os
import sqlite3
import warnings
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely

from geoocc.errors import GeooccError, GeooccWarning, listing, suggestion
from geoocc.files import PathLike, staged_file
from geoocc.gis.crs import BARE, Plane, parse_crs
from geoocc.gis.seams import unwrap

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

# GDAL follows these wherever they lead: to a server, or into a pipeline of commands.
_POINTERS = (b"<ogrvrtdatasource", b"<ogrwfsdatasource", b"wfs_capabilities", b"gdal_streamed_alg")
_DRIVERS = {".gpkg": "GPKG", ".shp": "ESRI Shapefile", ".geojson": "GeoJSON", ".json": "GeoJSON", ".fgb": "FlatGeobuf"}


def is_path(source: object) -> bool:
    """Whether `source` names a file, rather than holding the data."""
    return isinstance(source, str | os.PathLike)


def label(source: object, what: str) -> str:
    """`what`, with the file's name if there is one, for messages."""
    return f"{what} ({source})" if is_path(source) and str(source) not in what else what


def split_source(source: PathLike) -> tuple[Path, dict[str, str]]:
    """The file and the options of a source as QGIS writes it: "file.gpkg|layername=roads"."""
    name, *options = os.fspath(source).split("|")
    return Path(name).expanduser(), {
        key.strip().lower(): value for key, _, value in (o.partition("=") for o in options)
    }


def _check_name(path: Path) -> None:
    from pyogrio.util import vsi_path

    # Except on a Windows drive, pyogrio parses a path as a URL, and would open some other file.
    name = str(path.absolute())
    if ("!" in name or ";" in name) and not vsi_path(name).endswith(name):
        raise GeooccError(f"The path of a vector layer cannot contain '!' or ';', as {name} does. Rename it.")


def layer_names(path: Path) -> dict[str, str | None]:
    """The geometry type of each layer in a local file; None for a plain table."""
    import pyogrio

    try:
        if not path.exists():
            raise GeooccError(f"{path} does not exist. Check the path; only local files are read.")
        _check_name(path)
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(4096).lower()
            if any(pointer in start for pointer in _POINTERS):
                raise GeooccError(f"{path} only points to data held elsewhere. Export the layer to a GeoPackage.")
        return {name: kind for name, kind in pyogrio.list_layers(path.absolute()) if name != "layer_styles"}
    except (OSError, RuntimeError, ValueError) as error:
        raise GeooccError(
            f"{path} cannot be read as a vector layer. If it opens in QGIS, export it to a GeoPackage. ({error})"
        ) from error


def read_layer(
    source: Any,
    *,
    what: str,
    layer: str | None = None,
    kinds: Iterable[str] = (),
    prefer: str | None = None,
    fid: bool = False,
) -> GeoDataFrame:
    """Read a vector layer, in its own CRS.

    Parameters
    ----------
    source
        A path (or "file.gpkg|layername=x"), GeoDataFrame, GeoSeries, or shapely geometry, alone or in a list.
    what
        Names the layer in messages, such as "the boundary".
    layer
        The layer to read from a file that has several.
    kinds
        Geometry types that suit, such as "Point" or "Polygon". If one layer alone suits, it need not be named.
    prefer
        The layer to take, if the file has it and none is named.
    fid
        Add a file's feature IDs as the column `fid`, which QGIS shows like any other.
    """
    import geopandas

    if is_path(source):
        frame = _read_file(source, what, layer, tuple(kinds), prefer)
        if fid and "fid" not in frame:
            frame["fid"] = frame.index
        frame = frame.reset_index(drop=True)
    elif isinstance(source, geopandas.GeoDataFrame) and source.active_geometry_name in source.columns:
        frame = source.copy()
    elif isinstance(source, geopandas.GeoSeries):
        frame = geopandas.GeoDataFrame(geometry=source.rename("geometry"))
    else:
        shapes = list(source) if isinstance(source, list | tuple | np.ndarray) else [source]
        if not all(isinstance(shape, shapely.Geometry) for shape in shapes):
            raise GeooccError(
                f"A {type(source).__name__} with no geometry cannot be {what}. "
                "Give a path, a GeoDataFrame or a shapely geometry."
            )
        frame = geopandas.GeoDataFrame(geometry=shapes)
        frame.attrs[BARE] = True
    if frame.empty:
        raise GeooccError(f"There are no features in {label(source, what)}. Check the layer, and any filter on it.")
    crs = parse_crs(frame.crs)
    return frame if crs is frame.crs else frame.set_crs(None, allow_override=True).set_crs(crs)


def _read_file(
    source: PathLike, what: str, layer: str | None, kinds: tuple[str, ...], prefer: str | None
) -> GeoDataFrame:
    import geopandas
    import pyogrio

    path, options = split_source(source)
    if unknown := options.keys() - {"layername", "layerid"}:
        raise GeooccError(f"{source}: '{listing(sorted(unknown))}' is not supported. Export those features to a file.")
    types = layer_names(path)
    if "layerid" in options:
        layer = layer or {str(index): name for index, name in enumerate(types)}.get(options["layerid"], "layerid")
    name = _choose(path, what, types, options.get("layername", layer), kinds, prefer)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Measured .M. geometry")
            frame = pyogrio.read_dataframe(
                path.absolute(), layer=name, force_2d=True, on_invalid="fix", fid_as_index=True
            )
    except (OSError, RuntimeError, ValueError, shapely.errors.ShapelyError) as error:
        raise GeooccError(f"{path} is damaged, or cannot be read as {what}. Export it again. ({error})") from error
    if not isinstance(frame, geopandas.GeoDataFrame):
        raise GeooccError(f"{source} is a table with no geometry, so it cannot be {what}. Give a vector layer.")
    return frame


def _choose(
    path: Path, what: str, types: dict[str, str | None], layer: str | None, kinds: tuple[str, ...], prefer: str | None
) -> str:
    if layer is not None:
        for name in sorted(types, key=lambda name: name != layer):
            if name.casefold() == layer.casefold():
                return name
        raise GeooccError(f"{path} has no layer '{layer}'. {suggestion(layer, types)}")
    if prefer is not None and prefer in types:
        return prefer
    spatial = {name: kind for name, kind in types.items() if kind}
    suitable = [name for name, kind in spatial.items() if any(word in kind for word in (*kinds, "Unknown", "Geometry"))]
    names = (suitable if kinds else []) or list(spatial) or list(types)
    if not names:
        raise GeooccError(f"{path} has no vector layers, so it cannot be {what}.")
    if len(names) > 1:
        raise GeooccError(
            f"{path} has several layers that could be {what}: {listing(names, 30)}. "
            f'Choose one, as in "{path.name}|layername={names[0]}".'
        )
    return names[0]


def repair(geometry: np.ndarray) -> np.ndarray:
    """Valid polygons that cover the same ground. Lines and points vanish, leaving empty shapes."""
    geometry = geometry.copy()
    broken = ~shapely.is_valid(geometry) & ~shapely.is_missing(geometry)
    geometry[broken] = shapely.make_valid(geometry[broken], method="structure", keep_collapsed=False)
    kind = shapely.get_type_id(geometry)
    for index in np.flatnonzero((kind != shapely.GeometryType.POLYGON) & (kind != shapely.GeometryType.MULTIPOLYGON)):
        parts = shapely.get_parts(geometry[index : index + 1])
        polygons = parts[shapely.get_dimensions(parts) == 2]
        geometry[index] = shapely.union_all(polygons) if len(polygons) else shapely.Polygon()
    return geometry


def read_polygons(source: Any, *, what: str, layer: str | None = None, fid: bool = False) -> GeoDataFrame:
    """Read a layer as `read_layer` does, as valid 2D polygons. Features with no area are left out, with a warning."""
    from geopandas import GeoSeries

    frame = read_layer(source, what=what, layer=layer, kinds=["Polygon"], fid=fid)
    what = label(source, what)
    geometry = shapely.force_2d(frame.geometry.to_numpy())
    xy, owner = shapely.get_coordinates(geometry, return_index=True)
    if (broken := owner[~np.isfinite(xy).all(axis=1)]).size:
        raise GeooccError(f"In {what}, feature {listing(broken + 1)} has a vertex with no coordinates. Remove it.")
    if frame.crs is not None and frame.crs.is_geographic and (np.abs(xy) > [400, 100]).any():
        raise GeooccError(
            f"The CRS of {what} is in degrees, but its coordinates are not longitudes and latitudes. "
            "Assign the CRS it was made in, and check that x and y are not swapped."
        )
    geometry = repair(unwrap(geometry, frame.crs))
    empty = shapely.is_empty(geometry)
    if empty.all():
        found = listing(frame.geom_type.dropna()) or "no geometry"
        raise GeooccError(f"There are no polygons with any area in {what}: it holds {found}. Give a polygon layer.")
    if empty.any():
        numbers = listing(np.flatnonzero(empty) + 1)
        warnings.warn(f"In {what}, features with no area were left out: {numbers}.", GeooccWarning, stacklevel=2)
    frame[frame.geometry.name] = GeoSeries(geometry, index=frame.index, crs=frame.crs)
    return frame[~empty]


def plane_of(layer: GeoDataFrame) -> Plane:
    """The plane for a layer that is used without surveys."""
    return Plane.around(shapely.get_coordinates(layer.geometry.to_numpy()), layer.crs)


def dissolve(polygons: np.ndarray) -> shapely.Geometry:
    """One valid shape that covers an array of polygons."""
    polygons = repair(polygons)
    return polygons[0] if len(polygons) == 1 else shapely.union_all(polygons)


def write_layers(path: PathLike, layers: Mapping[str, GeoDataFrame], *, inputs: Iterable[object] = ()) -> None:
    """Write named layers to a GeoPackage, all or nothing. Other layers that it holds are kept.

    A single layer may also go to a shapefile, GeoJSON or FlatGeobuf. Files among `inputs` are never replaced.
    """
    import pyogrio

    path = Path(path).expanduser()
    driver = _DRIVERS.get(path.suffix.lower())
    if driver is None or (driver != "GPKG" and len(layers) > 1):
        raise GeooccError(f"Cannot write these layers to {path}. Give a file name that ends in .gpkg.")
    _check_name(path)
    with staged_file(path, inputs=inputs) as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided")
        try:
            if driver == "GPKG" and path.exists():
                # SQLite's own copy includes edits that QGIS still holds in the write-ahead log.
                with closing(sqlite3.connect(path)) as earlier, closing(sqlite3.connect(scratch)) as copy:
                    earlier.execute("PRAGMA schema_version")  # Fails if locked, where backup would wait for ever.
                    earlier.backup(copy)
            for name, frame in layers.items():
                options = geopackage_options(frame) if driver == "GPKG" else {}
                pyogrio.write_dataframe(frame, scratch, layer=name, driver=driver, **options)
        except (RuntimeError, sqlite3.Error) as error:
            raise GeooccError(
                f"Cannot write {path}: {error}. Check that the disk is not full, and that any file of that name is "
                "sound and not being edited in QGIS. Earlier results are unchanged."
            ) from error


def geopackage_options(frame: GeoDataFrame) -> dict[str, Any]:
    """Keep the format's own columns clear of the user's, and write a version that older QGIS reads quietly."""
    taken = {str(column).casefold() for column in frame.columns}
    names = {"FID": "fid", "GEOMETRY_NAME": "geom"}
    for option in names:
        while names[option] in taken:
            names[option] += "_"
    return {"layer_options": names, "dataset_options": {"VERSION": "1.2"}}

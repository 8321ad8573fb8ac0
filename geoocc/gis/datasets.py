"""Opening raster files: local ones only, with messages in place of GDAL's errors."""

import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

from geoocc.errors import GeooccError

if TYPE_CHECKING:
    from rasterio.io import DatasetReader

# GDAL also has drivers that turn a small local file into requests to a server.
_FILE_DRIVERS = (
    "GTiff VRT HFA AAIGrid GRASSASCIIGrid AIG EHdr ENVI ERS RRASTER SAGA RST GPKG netCDF HDF5Image GRIB GSAG GSBG "
    "GS7BG JP2OpenJPEG PNG JPEG SRTMHGT USGSDEM DTED XYZ PCRaster ILWIS OpenFileGDB"
)
_CACHE_BYTES = 192 * 2**20


def open_raster(path: str | Path, what: str, **options: Any) -> "DatasetReader":
    """Open a raster on this computer for reading. `what` names it in messages."""
    import rasterio

    path = Path(path).absolute()
    _require_local(path, what)
    limit_cache()
    try:
        with rasterio.Env(), warnings.catch_warnings():
            warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
            dataset = rasterio.io.DatasetReader(path, driver=_FILE_DRIVERS.split(), sharing=False, **options)
    except rasterio.errors.RasterioError as error:
        raise GeooccError(
            f"{what}: {path} cannot be read as a raster ({error}). Export it from QGIS as a GeoTIFF. "
            "For a vector layer, `distance = true` gives the distance to its features."
        ) from error
    if not dataset.count:
        dataset.close()
        raise GeooccError(f"{what}: {path} holds several rasters. Export the one you want as a GeoTIFF.")
    return dataset


def open_own(path: Path, mode: str, **profile: Any) -> Any:
    """Open or create a GeoTIFF that geoocc is in the course of writing."""
    import rasterio

    with warnings.catch_warnings():  # Cells of side 1 from the origin are a real grid in local coordinates.
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        return rasterio.open(path, mode, driver="GTiff", **profile)


def limit_cache() -> None:
    """Hold GDAL's block cache, by default 5% of the computer's memory, to a size that streaming needs."""
    from rasterio.env import get_gdal_config, set_gdal_config

    if "GDAL_CACHEMAX" not in os.environ and get_gdal_config("GDAL_CACHEMAX") > _CACHE_BYTES:
        set_gdal_config("GDAL_CACHEMAX", _CACHE_BYTES)


def class_names(path: Path, band: int) -> dict[float, str]:
    """The class names in a raster's .aux.xml, from its attribute table or its category list."""
    try:
        element = ElementTree.parse(f"{path}.aux.xml").find(f"PAMRasterBand[@band='{band}']")
    except (OSError, ElementTree.ParseError):
        return {}
    if element is None:
        return {}
    names = {float(code): item.text for code, item in enumerate(element.iterfind("CategoryNames/Category"))}
    usages = [field.findtext("Usage") for field in element.iterfind("GDALRasterAttributeTable/FieldDefn")]
    name_usage, value_usage = "2", "5"
    if name_usage in usages and value_usage in usages:
        rows = element.iterfind("GDALRasterAttributeTable/Row")
        names = {
            float(row[usages.index(value_usage)].text or "nan"): row[usages.index(name_usage)].text for row in rows
        }
    return {code: name.strip() for code, name in names.items() if name and name.strip()}


def _require_local(path: Path, what: str, parents: tuple[Path, ...] = ()) -> None:
    """Refuse a missing file, and a virtual raster that draws on anything but files."""
    if not path.exists():
        owner = f", which {parents[-1].name} draws on," if parents else ""
        raise GeooccError(f"{what}: {path}{owner} does not exist. Give the path of a raster on this computer.")
    try:
        if path.is_dir() or path.resolve() in parents:
            return
        with path.open("rb") as file:
            header = file.read(1024)
        if parents and header.lstrip().startswith(b"<") and b"<VRTDataset" not in header:
            raise GeooccError(f"{what}: {parents[-1]} draws on {path}, which is not a raster file. Export a GeoTIFF.")
        elements = ElementTree.parse(path).iter() if b"<VRTDataset" in header else ()
    except (OSError, ElementTree.ParseError) as error:
        raise GeooccError(f"{what}: {path} cannot be read ({error}). Export it from QGIS as a GeoTIFF.") from error
    for element in elements:
        if element.tag.casefold() in ("sourcefilename", "sourcedataset"):
            folder = path.parent if element.get("relativeToVRT") == "1" else Path.cwd()
            _require_local(folder / (element.text or ""), what, (*parents, path.resolve()))

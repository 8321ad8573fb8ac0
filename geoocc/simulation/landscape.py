"""The simulated island on which every simulated survey takes place."""

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import shapely
from pyproj import CRS

from geoocc.gis.grid import Grid
from geoocc.simulation.fields import matern

# 64 by 48 km of the open Atlantic in UTM zone 28N, so that no basemap can make it pass for a real place.
CRS_CODE, CELL = "EPSG:32628", 125.0
GRID = Grid((CELL, 0.0, 468_000.0, 0.0, -CELL, 6_048_000.0), 512, 384, CRS(CRS_CODE))
SHAPE = GRID.height, GRID.width
COVER = {1: "pasture", 2: "woodland", 3: "heath", 4: "bog"}
NOTICE = "SIMULATED by geoocc. This is not a real place, and these are not real data."

_COVER_COLOURS = {1: (222, 230, 160), 2: (52, 120, 70), 3: (166, 124, 160), 4: (140, 184, 196)}
_SEED, _DISTRICTS, _NO_ELEVATION = 3, 36, -9999


@dataclass(frozen=True, kw_only=True, eq=False)
class Landscape:
    """Layers on `GRID`, and the coast.

    Attributes
    ----------
    elevation, cover
        Whole metres, and the codes of `COVER`. Both reach one cell past the coast, and are nodata beyond.
    land
        The cells whose centres are inside `boundary`.
    """

    elevation: np.ndarray
    cover: np.ndarray
    land: np.ndarray
    boundary: shapely.Geometry

    @cached_property
    def xy(self) -> np.ndarray:
        """The centres of the land cells, row by row."""
        return GRID.centres((0, 0, *SHAPE))[self.land.ravel()]

    @cached_property
    def _district_centres(self) -> np.ndarray:
        from scipy.cluster.vq import kmeans2

        start = self.xy[np.random.default_rng(_SEED).choice(len(self.xy), _DISTRICTS, replace=False)]
        centres = kmeans2(self.xy[::7], start, minit="matrix")[0].round(-1) + 0.37
        return centres[np.argsort(centres[:, 0])]

    @cached_property
    def districts(self) -> np.ndarray:
        """Polygons that tile the land."""
        seeds = shapely.multipoints(self._district_centres)
        cells = shapely.voronoi_polygons(seeds, extend_to=self.boundary, ordered=True)
        return shapely.intersection(shapely.get_parts(cells), self.boundary)

    @cached_property
    def district(self) -> np.ndarray:
        """The index of each land cell's district."""
        from scipy.spatial import KDTree

        return KDTree(self._district_centres).query(self.xy)[1]

    def write_rasters(self, folder: Path) -> None:
        """Write `elevation.tif` and `landcover.tif`."""
        import rasterio

        profile = {"driver": "GTiff", "count": 1, "width": GRID.width, "height": GRID.height, "crs": CRS_CODE}
        profile |= {"transform": rasterio.Affine(*GRID.transform), "compress": "deflate", "tiled": True}
        with rasterio.open(folder / "elevation.tif", "w", dtype="int16", nodata=_NO_ELEVATION, **profile) as raster:
            raster.write(self.elevation, 1)
            raster.update_tags(TIFFTAG_IMAGEDESCRIPTION=f"Elevation in metres. {NOTICE}")
        with rasterio.open(folder / "landcover.tif", "w", dtype="uint8", nodata=0, **profile) as raster:
            raster.write_colormap(1, _COVER_COLOURS)
            raster.write(self.cover, 1)
            classes = ", ".join(f"{code} {name}" for code, name in COVER.items())
            raster.update_tags(TIFFTAG_IMAGEDESCRIPTION=f"Land cover: {classes}. {NOTICE}")

    def write_outlines(self, folder: Path, *, districts: bool = True) -> None:
        """Write `boundary.gpkg`, and `districts.gpkg` if asked."""
        from geopandas import GeoDataFrame

        from geoocc.gis.layers import write_layers

        layers = {"boundary": GeoDataFrame({"note": [NOTICE]}, geometry=[self.boundary], crs=CRS_CODE)}
        if districts:
            codes = [f"D{number + 1:02}" for number in range(_DISTRICTS)]
            layers["districts"] = GeoDataFrame({"code": codes, "note": NOTICE}, geometry=self.districts, crs=CRS_CODE)
        for name, layer in layers.items():
            write_layers(folder / f"{name}.gpkg", {name: layer})


@cache
def island() -> Landscape:
    """The landscape, which is the same whatever the seed of a survey."""
    from scipy import ndimage

    random = np.random.default_rng(_SEED)
    height = _terrain(random)
    boundary = _coast(height)
    land = GRID.inside(boundary, (0, 0, *SHAPE))
    known = ndimage.binary_dilation(land, np.ones((3, 3), bool))
    elevation = np.where(known, height.clip(0).round(), _NO_ELEVATION).astype(np.int16)
    cover = np.where(known, _cover(random, height), 0).astype(np.uint8)
    return Landscape(elevation=elevation, cover=cover, land=land, boundary=boundary)


def _terrain(random: np.random.Generator) -> np.ndarray:
    """Metres above the sea: a bent dome, raised in ridges and cut by valleys that drown into sea lochs."""
    rows, columns = np.indices(SHAPE)
    east, north = 2 * columns / GRID.width - 1, 1 - 2 * rows / GRID.height

    def noise(kilometres: float, smoothness: float = 2.0) -> np.ndarray:
        return matern(random, SHAPE, kilometres * 1000 / CELL, smoothness)

    rim = np.maximum(abs(east), abs(north))
    along, across = east + 0.1 * noise(25), north - 0.3 * east + 0.12 * noise(25)
    dome = 1 - (along / 0.95) ** 2 - (across / 0.85) ** 2 + 0.16 * noise(7) - 25 * (rim - 0.78).clip(0) ** 2
    # The zero lines of a smooth field wind and branch: folded up they are ridges, and folded down, valleys.
    valleys = np.tanh(1.3 * abs(noise(12, 2.5) + 0.08 * noise(2)))
    ridges = sum(share * (0.8 - abs(noise(size))) for size, share in ((8, 0.25), (4, 0.15), (2, 0.07)))
    mass = np.tanh(1.6 * dome.clip(0)) * valleys
    return 190 * dome + 400 * mass * (0.75 + ridges) + 150 * (valleys - 0.9 + ridges) + 9 * noise(1.5, 1)


def _coast(height: np.ndarray) -> shapely.Geometry:
    """The line of sea level, without the smallest skerries and ponds."""
    from rasterio import Affine
    from rasterio.features import shapes, sieve
    from scipy import ndimage

    zoom = 4
    dry = ndimage.zoom(height, zoom, order=1, grid_mode=True, mode="nearest") > 0
    dry = sieve(dry.astype(np.uint8), 10 * zoom**2)
    _, _, west, _, _, north = GRID.transform
    found = shapes(dry, dry > 0, transform=Affine(CELL / zoom, 0, west, 0, -CELL / zoom, north))
    land = shapely.MultiPolygon([shapely.geometry.shape(outline) for outline, _ in found])
    return shapely.set_precision(shapely.make_valid(land.simplify(1.1 * CELL / zoom)), 1)


def _cover(random: np.random.Generator, height: np.ndarray) -> np.ndarray:
    """Pasture on gentle lowland, woods on valley sides, heath on the tops and bog on wet flats."""
    from scipy import ndimage

    slope = np.hypot(*np.gradient(ndimage.gaussian_filter(height, 2), CELL))
    suits = [
        1.6 - height / 110 - 6 * slope,
        0.1 + 7 * slope - ((height - 170) / 170) ** 2,
        (height - 330) / 130,
        0.9 - 14 * slope - ((height - 260) / 330) ** 2,
    ]
    return 1 + np.argmax([suit + 0.5 * matern(random, SHAPE, 3500 / CELL, 1.5) for suit in suits], axis=0)

"""Small raster files for tests."""

import numpy as np
import rasterio
import shapely
from rasterio import Affine

from geoocc.gis.covariates import Covariates
from geoocc.gis.crs import Plane

UTM = "EPSG:32633"
WEST, NORTH = 500_000.0, 6_000_000.0
PLANE = Plane.around([[WEST, NORTH]], UTM)


def lattice(size=30.0, west=WEST, north=NORTH):
    return Affine(size, 0, west, 0, -size, north)


def write_raster(path, values, transform=None, crs=UTM, nodata=None, mask=None, **attributes):
    values = np.asarray(values)
    values = values[None] if values.ndim == 2 else values
    count, height, width = values.shape
    profile = {"count": count, "height": height, "width": width, "dtype": values.dtype, "nodata": nodata}
    with rasterio.open(path, "w", driver="GTiff", transform=transform or lattice(), crs=crs, **profile) as raster:
        raster.write(values)
        if mask is not None:
            raster.write_mask(mask)
        for name, value in attributes.items():
            setattr(raster, name, value)
    return path


def cell_points(*cells, transform=None):
    """Points at the centres of (row, column) cells."""
    return shapely.points([(transform or lattice()) @ (column + 0.5, row + 0.5) for row, column in cells])


def sample(spec, geometry, *, plane=PLANE, template=None, missing="error"):
    covariates = Covariates.create({"x": spec}, plane, template=template)
    return covariates.at_sites("x", geometry, [f"s{i}" for i in range(len(geometry))], missing=missing)


def whole_map(covariates, name="x", tile=10_000, season=""):
    grid = covariates.grid
    result = np.empty((grid.height, grid.width))
    with covariates.open() as reader:
        for window in grid.windows(tile):
            row, column, height, width = window
            result[row : row + height, column : column + width] = reader.read(name, window, season)
    return result

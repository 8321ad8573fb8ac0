"""The cells that maps and zones cover: the template's, within the study area."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import shapely

from geoocc.gis.covariates import Reader
from geoocc.gis.crs import transform_geometry
from geoocc.gis.grid import Grid, Window
from geoocc.model.rows import Values
from geoocc.results.fit import Fit
from geoocc.results.sources import Places, Sources, Unavailable

_MARGIN = 0.05  # of the sites' extent, around a grid that has only them to go by
_LARGE_TEMPLATE = 25_000_000


@dataclass(frozen=True)
class Canvas:
    """A grid, the covariates on it, and the study area.

    Attributes
    ----------
    boundary
        The mask, in the grid's CRS. Without one, the mesh is the mask, if there is a mesh.
    window
        The part of the grid that the mask may reach.
    """

    sources: Sources
    grid: Grid
    boundary: shapely.Geometry | None
    window: Window

    @classmethod
    def of(cls, fit: Fit, sources: Sources) -> Self:
        """The template, else a grid over the boundary or the sites. A huge one is cut down to a small study area."""
        plane, mesh, covariates = fit.model.plane, fit.model.mesh, sources.covariates
        if plane is None or covariates is None or fit.site_geometry is None:
            raise Unavailable("The surveys had no coordinates, so nothing can be mapped. Give `x`, `y` and `crs`.")
        boundary = mesh.boundary if mesh else None
        if (grid := covariates.grid) is None:
            shapes = transform_geometry(fit.site_geometry, plane.source, plane.crs) if boundary is None else boundary
            bounds = shapely.total_bounds(shapes)
            margin = _MARGIN * (bounds[2:] - bounds[:2]).max() * (boundary is None)
            grid = Grid.over(bounds + margin * np.array([-1, -1, 1, 1]), plane.crs)
        window = 0, 0, grid.height, grid.width
        if mesh:
            mask = transform_geometry(np.array([mesh.outline if boundary is None else boundary]), plane.crs, grid.crs)
            boundary = None if boundary is None else mask[0]
            if np.isfinite(bounds := shapely.total_bounds(mask)).all():
                inner = grid.crop(bounds)
                if grid.width * grid.height > max(_LARGE_TEMPLATE, 4 * inner.width * inner.height):
                    grid = inner
                rows, columns = grid.positions(inner.coordinates(np.zeros(1), np.zeros(1)), wrap=False)
                window = round(rows[0]), round(columns[0]), inner.height, inner.width
        return cls(replace(sources, covariates=replace(covariates, grid=grid)), grid, boundary, window)

    def windows(self, size: int) -> list[Window]:
        """The tiles that reach into the study area's bounds."""
        top, left, height, width = self.window
        return [
            tile
            for tile in self.grid.windows(size)
            if top - size < tile[0] < top + height and left - size < tile[1] < left + width
        ]

    def tile(self, window: Window, reader: Reader) -> tuple[np.ndarray, Places]:
        """Which of a window's cells are in the study area, row by row, and those cells."""
        grid, mesh, covariates = self.grid, self.sources.model.mesh, self.sources.covariates
        assert covariates is not None

        def layer(name: str, season: str) -> Values:
            values = reader.read(name, window, season).ravel()[inside].astype(float)
            if not covariates.recipes[name].categorical:
                return values
            positions, codes = pd.factorize(values)
            merged, labels = pd.factorize(np.array([reader.label(name, code) for code in codes], dtype=object))
            return pd.Categorical.from_codes(np.append(merged, -1)[positions], pd.Index(labels))

        xy = grid.centres(window)
        inside = np.ones(len(xy), bool) if self.boundary is None else grid.inside(self.boundary, window).ravel()
        xy = xy if inside.all() else xy.compress(inside, axis=0)
        places = Places(sources=self.sources, count=len(xy), xy=xy, crs=grid.crs, layer=layer)
        if mesh and self.boundary is None and not (inside := places.on_mesh[0] >= 0).all():
            places = replace(places, count=int(inside.sum()), xy=xy.compress(inside, axis=0))
        return inside, places

    def holds(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Which scattered cells are in the study area."""
        model, held = self.sources.model, self.grid.covers(rows + 0.5, columns + 0.5)
        if model.mesh and model.plane:
            xy = model.plane.project(self.grid.coordinates(rows + 0.5, columns + 0.5), self.grid.crs)
            held &= model.mesh.covers(xy)
        return held

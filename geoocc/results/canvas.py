"""The cells that maps and zones cover: the template's, within the study area."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import shapely

from geoocc.gis.covariates import Reader
from geoocc.gis.crs import Plane, transform_geometry
from geoocc.gis.grid import Grid, Window, window_cells
from geoocc.gis.mesh import Mesh
from geoocc.gis.spacing import Spacing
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
    outline
        The boundary, or else the mesh's outline, in the grid's CRS. None if there is neither, or if part of it has no
        place in that CRS.
    window
        The part of the grid that the outline may reach.
    """

    sources: Sources
    grid: Grid
    outline: shapely.Geometry | None
    window: Window

    @classmethod
    def of(cls, fit: Fit, sources: Sources) -> Self:
        """The template, else a grid over the boundary or the sites. A huge one is cut down to a small study area."""
        plane, mesh, covariates = fit.model.plane, fit.model.mesh, sources.covariates
        if plane is None or covariates is None or fit.site_geometry is None:
            raise Unavailable("The surveys had no coordinates, so nothing can be mapped. Give `x`, `y` and `crs`.")
        grid = covariates.grid or study_grid(covariates.spacing, fit.site_geometry, mesh, plane)
        outline, window = None, (0, 0, grid.height, grid.width)
        if mesh:
            area = mesh.outline if mesh.boundary is None else mesh.boundary
            placed = transform_geometry(np.array([area]), plane.crs, grid.crs)[0]
            if np.isfinite(shapely.get_coordinates(placed)).all():
                outline, inner = placed, grid.crop(placed.bounds)
                if grid.width * grid.height > max(_LARGE_TEMPLATE, 4 * inner.width * inner.height):
                    grid = inner
                rows, columns = grid.positions(inner.coordinates(np.zeros(1), np.zeros(1)), wrap=False)
                window = round(rows[0]), round(columns[0]), inner.height, inner.width
        return cls(replace(sources, covariates=replace(covariates, grid=grid, spacing=None)), grid, outline, window)

    def windows(self, size: int) -> list[Window]:
        """The tiles that reach into the study area."""
        return self.grid.windows(size) if self.outline is None else self.grid.windows_on(self.outline, size)

    def tile(self, window: Window, reader: Reader) -> tuple[np.ndarray, Places]:
        """Which of a window's cells are in the study area, row by row, and those cells."""
        grid, covariates = self.grid, self.sources.covariates
        assert covariates is not None

        def layer(name: str, season: str) -> Values:
            values = reader.read(name, window, season).ravel()[inside].astype(float)
            if not covariates.recipes[name].categorical:
                return values
            positions, codes = pd.factorize(values)
            merged, labels = pd.factorize(np.array([reader.label(name, code) for code in codes], dtype=object))
            return pd.Categorical.from_codes(np.append(merged, -1)[positions], pd.Index(labels))

        if self.outline is not None:
            inside = grid.inside(self.outline, window).ravel()
        else:
            inside = self.holds(*(axis.ravel() for axis in np.broadcast_arrays(*window_cells(window))))
        xy = grid.centres(window)
        xy = xy if inside.all() else xy.compress(inside, axis=0)
        return inside, Places(sources=self.sources, count=len(xy), xy=xy, crs=grid.crs, layer=layer)

    def holds(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Which scattered cells are in the study area."""
        model, held = self.sources.model, self.grid.covers(rows + 0.5, columns + 0.5)
        if model.mesh and model.plane:
            xy = model.plane.project(self.grid.coordinates(rows + 0.5, columns + 0.5), self.grid.crs)
            held &= model.mesh.covers(xy)
        return held


def study_grid(spacing: Spacing | None, sites: np.ndarray, mesh: Mesh | None, plane: Plane) -> Grid:
    """A grid over the boundary, or else round the sites, which are in the surveys' CRS."""
    if (area := mesh.boundary if mesh else None) is None:
        bounds = shapely.total_bounds(transform_geometry(sites, plane.source, plane.crs))
        margin = _MARGIN * (bounds[2:] - bounds[:2]).max()
        area = shapely.box(*(bounds + margin * np.array([-1, -1, 1, 1])))
    return Grid.over(area.bounds, plane.crs) if spacing is None else spacing.for_study(area, plane)

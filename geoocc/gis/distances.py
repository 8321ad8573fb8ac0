"""The distance to the nearest feature of a vector layer, as a covariate."""

import numpy as np
import shapely

from geoocc.errors import GeooccError
from geoocc.gis.crs import Plane, transform_xy
from geoocc.gis.grid import Grid, Window
from geoocc.gis.layers import read_layer, repair
from geoocc.gis.recipes import Covariate


class DistanceSampler:
    """Exact distances in the plane, in metres (or local units), from cell centres. They are 0 inside polygons."""

    def __init__(self, recipe: Covariate, season: str, grid: Grid, plane: Plane) -> None:
        self.grid, self._plane = grid, plane
        what = f"the layer of covariate '{recipe.name}'"
        source = recipe.features if recipe.path is None else recipe.file(season)
        layer = read_layer(source, what=what, layer=recipe.layer)
        if recipe.features_crs is not None:
            layer = layer.set_crs(recipe.features_crs)
        parts = shapely.get_parts(plane.adopt(layer, what).geometry.to_numpy())
        while (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():
            parts = shapely.get_parts(parts)
        parts = parts[~shapely.is_empty(parts)]
        if not len(parts):
            raise GeooccError(f"No feature in {what} has a geometry, so there is nothing to measure a distance to.")
        is_area = shapely.get_dimensions(parts) == 2
        self._areas = shapely.disjoint_subset_union_all(repair(parts[is_area]))
        shapely.prepare(self._areas)
        self._segments, self._boxes = _segment_tree(np.concatenate([parts[~is_area], shapely.get_rings(parts)]))

    def close(self) -> None:
        """Nothing is held open."""

    def covers(self, xy: np.ndarray, plane: Plane) -> np.ndarray:
        """A distance exists wherever the coordinates do."""
        return np.isfinite(xy).all(axis=1)

    def window(self, window: Window) -> np.ndarray:
        """The distances in a window of the lattice."""
        return self._from(self.grid.centres(window)).reshape(window[2:])

    def cells(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The distances in scattered cells of the lattice."""
        return self._from(self.grid.coordinates(rows + 0.5, columns + 0.5))

    def _from(self, xy: np.ndarray) -> np.ndarray:
        from geoocc.gis.kernels import segment_distance

        xy = transform_xy(xy, self.grid.crs, self._plane.crs)
        distances = segment_distance(self._segments, self._boxes, xy)
        if not self._areas.is_empty:
            distances[shapely.contains_xy(self._areas, *xy.T)] = 0
        return (distances * (self._plane.metres or 1.0)).astype(np.float32)


def _segment_tree(paths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Segments (x, y, dx, dy) in a spatial order, and the heap of bounding boxes over them."""
    from scipy.spatial import KDTree

    from geoocc.gis.kernels import LEAF

    xy, path = shapely.get_coordinates(paths, return_index=True)
    # Each path's last vertex gets a segment of no length, which is also how a point takes part.
    ends = np.where((np.diff(path, append=-1) == 0)[:, None], np.roll(xy, -1, axis=0), xy)
    leaves = 1 << (-(-len(xy) // LEAF) - 1).bit_length()
    # Repeating some segments fills every leaf, so that the heap splits where the k-d tree does.
    order = KDTree((xy + ends) / 2, leafsize=1).indices[np.arange(leaves * LEAF) * len(xy) // (leaves * LEAF)]
    xy, ends = xy[order], ends[order]
    lower, upper = np.minimum(xy, ends), np.maximum(xy, ends)
    boxes, count = np.zeros((2 * leaves, 4)), leaves
    while count:
        lower, upper = lower.reshape(count, -1, 2).min(axis=1), upper.reshape(count, -1, 2).max(axis=1)
        boxes[count : 2 * count] = np.hstack([lower, upper])
        count //= 2
    return np.hstack([xy, ends - xy]), boxes

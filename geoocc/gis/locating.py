"""Which triangle lies under each point, fast enough for every cell of a map."""

from __future__ import annotations

from dataclasses import dataclass

import numba
import numpy as np

from geoocc.gis.triangles import ragged_range

# How far below zero a barycentric weight may fall, so that rounding drops no point from an edge.
_SLACK = 1e-7


@dataclass(frozen=True, eq=False)
class Locator:
    """A grid of buckets, each listing in order the triangles that may reach into it.

    Attributes
    ----------
    grid
        West, south, buckets per unit length, columns and rows.
    starts, members
        Bucket `b` holds `members[starts[b]:starts[b + 1]]`.
    frames
        For each triangle, its first corner and the matrix that turns an offset from there into two weights.
    """

    grid: tuple[float, float, float, int, int]
    starts: np.ndarray
    members: np.ndarray
    frames: np.ndarray

    @classmethod
    def over(cls, corners: np.ndarray) -> Locator:
        """Index triangles given as an (m, 3, 2) array."""
        margin = 4 * _SLACK * np.ptp(corners, axis=1)
        low, high = corners.min(axis=1) - margin, corners.max(axis=1) + margin
        origin, budget = low.min(axis=0), 8 * len(corners) + 100_000
        density = 3 / float(np.median(high - low))
        while True:
            first, last = np.floor((low - origin) * density), np.floor((high - origin) * density)
            if max((last - first + 1).prod(axis=1).sum(), (last.max(axis=0) + 1).prod()) <= budget:
                break
            density /= 1.4
        first, spans = first.astype(np.int64), (last - first + 1).astype(np.int64)
        columns, rows = (int(count) + 1 for count in last.max(axis=0))
        triangle, place = ragged_range(spans.prod(axis=1))
        up, across = np.divmod(place, spans[triangle, 0])
        bucket = (first[triangle, 1] + up) * columns + first[triangle, 0] + across
        starts = np.concatenate([[0], np.cumsum(np.bincount(bucket, minlength=columns * rows))])
        inverse = np.linalg.inv((corners[:, 1:] - corners[:, :1]).transpose(0, 2, 1))
        return cls(
            (float(origin[0]), float(origin[1]), density, columns, rows),
            starts,
            triangle[np.argsort(bucket, kind="stable")],
            np.ascontiguousarray(np.hstack([corners[:, 0], inverse.reshape(-1, 4)])),
        )

    def __call__(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first triangle under each point and its three weights; -1 and zeros where there is none."""
        x, y = (np.require(axis, float, ["C", "W"]) for axis in (x, y))
        found, weights = np.full(len(x), -1, dtype=np.int64), np.zeros((len(x), 3))
        _search(x, y, self.grid, self.starts, self.members, self.frames, found, weights)
        return found, weights


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _search(
    x: np.ndarray,
    y: np.ndarray,
    grid: tuple[float, float, float, int, int],
    starts: np.ndarray,
    members: np.ndarray,
    frames: np.ndarray,
    found: np.ndarray,
    weights: np.ndarray,
) -> None:
    west, south, density, columns, rows = grid
    for point in range(len(x)):
        column, row = (x[point] - west) * density, (y[point] - south) * density
        if not (0 <= column < columns and 0 <= row < rows):
            continue
        bucket = int(row) * columns + int(column)
        for member in range(starts[bucket], starts[bucket + 1]):
            triangle = members[member]
            east, north = x[point] - frames[triangle, 0], y[point] - frames[triangle, 1]
            second = frames[triangle, 2] * east + frames[triangle, 3] * north
            third = frames[triangle, 4] * east + frames[triangle, 5] * north
            first = 1 - second - third
            if first >= -_SLACK and second >= -_SLACK and third >= -_SLACK:
                found[point] = triangle
                weights[point, 0], weights[point, 1], weights[point, 2] = first, second, third
                break

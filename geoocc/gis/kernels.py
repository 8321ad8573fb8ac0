"""Compiled loops for sampling layers.

A position is a fractional (row, column) in the whole raster; `values` is the part of it that starts at cell
(`top`, `left`). Each result depends on its own position alone, which is why tiling cannot change a map.
"""

import math

import numpy as np
from numba import njit

RUN = 256
"""Running sums along rows restart at every multiple of this column, so they are the same in every tile."""

LEAF = 8
"""Segments in each leaf of the tree of bounding boxes."""

_SLIVER = 1e-5  # An overlap this small, in cells, is rounding error.
_compiled = njit(cache=True, nogil=True, error_model="numpy")


@_compiled
def _span(centre: float, reach: float, start: int, count: int) -> tuple[int, int]:
    """The cells among `count` from `start` that centre ± reach overlaps."""
    first, stop = math.floor(centre - reach + _SLIVER), math.ceil(centre + reach - _SLIVER)
    return max(first, start), min(stop, start + count)


@_compiled
def _overlap(cell: int, centre: float, reach: float) -> float:
    return min(cell + 1.0, centre + reach) - max(float(cell), centre - reach)


@_compiled
def box_mean(values: np.ndarray, top: int, left: int, boxes: np.ndarray) -> np.ndarray:
    """Area-weighted mean of the valid cells under each box (row, column, half height, half width).

    Under a box of one cell this is bilinear interpolation.
    """
    result = np.empty(len(boxes))
    for i in range(len(boxes)):
        row, column, down, across = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]
        first_row, stop_row = _span(row, down, top, values.shape[0])
        first, stop = _span(column, across, left, values.shape[1])
        total = area = 0.0
        for r in range(first_row, stop_row):
            height = _overlap(r, row, down)
            for c in range(first, stop):
                value = values[r - top, c - left]
                if value == value:
                    weight = height * _overlap(c, column, across)
                    total += weight * value
                    area += weight
        result[i] = total / area
    return result


@_compiled
def box_mode(values: np.ndarray, top: int, left: int, boxes: np.ndarray) -> np.ndarray:
    """The class that covers most of each box. The lowest code wins a tie."""
    result = np.full(len(boxes), np.nan)
    codes, areas = np.empty(values.size), np.empty(values.size)
    for i in range(len(boxes)):
        row, column, down, across = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]
        first_row, stop_row = _span(row, down, top, values.shape[0])
        first, stop = _span(column, across, left, values.shape[1])
        found = 0
        for r in range(first_row, stop_row):
            height = _overlap(r, row, down)
            for c in range(first, stop):
                value = values[r - top, c - left]
                if value == value:
                    k = 0
                    while k < found and codes[k] != value:
                        k += 1
                    if k == found:
                        codes[k], areas[k] = value, 0.0
                        found += 1
                    areas[k] += height * _overlap(c, column, across)
        most = 0.0
        for k in range(found):
            if areas[k] > most + _SLIVER or (areas[k] > most - _SLIVER and codes[k] < result[i]):
                most, result[i] = areas[k], codes[k]
    return result


@_compiled
def disc_mean(values: np.ndarray, top: int, left: int, discs: np.ndarray) -> np.ndarray:
    """Mean of the valid cells whose centres lie in each disc. `left` must be a multiple of RUN.

    A disc is (row, column, half height, half width, shear): on the lattice it is an ellipse, whose chord at
    `offset` rows from its centre is centred `shear * offset` columns along.
    """
    height, width = values.shape
    sums, counts = np.empty((height, width)), np.empty((height, width), np.int16)
    for r in range(height):
        total, count = 0.0, 0
        for c in range(width):
            if c % RUN == 0:
                total, count = 0.0, 0
            if values[r, c] == values[r, c]:
                total += values[r, c]
                count += 1
            sums[r, c], counts[r, c] = total, count
    totals, cells, start = np.zeros(len(discs)), np.zeros(len(discs)), 0
    columns = np.floor(discs[:, 1]).astype(np.int64) - left
    while start < len(discs):
        # Neighbours along a row usually differ by whole cells, and then share their chords.
        shape, stop = _disc_shape(discs, start), start + 1
        while stop < len(discs) and _disc_shape(discs, stop) == shape:
            stop += 1
        row, fraction, down, across, shear = shape
        for r in range(max(math.ceil(row - down), top), min(math.floor(row + down) + 1, top + height)):
            middle, chord = fraction + shear * (r - row), across * math.sqrt(max(1 - ((r - row) / down) ** 2, 0.0))
            before, after, line = math.ceil(middle - chord), math.floor(middle + chord), np.uint64(r - top)
            for i in range(np.uint64(start), np.uint64(stop)):  # Unsigned indices skip the test for wrapping round.
                first, last = max(columns[i] + before, 0), min(columns[i] + after, width - 1)
                if first <= last:
                    total, count, end = (
                        sums[line, np.uint64(last)],
                        int(counts[line, np.uint64(last)]),
                        first | (RUN - 1),
                    )
                    while end < last:
                        total += sums[line, np.uint64(end)]
                        count += counts[line, np.uint64(end)]
                        end += RUN
                    if first & (RUN - 1):
                        total -= sums[line, np.uint64(first - 1)]
                        count -= counts[line, np.uint64(first - 1)]
                    totals[i] += total
                    cells[i] += count
        start = stop
    return totals / cells


@_compiled
def _disc_shape(discs: np.ndarray, i: int) -> tuple[float, float, float, float, float]:
    return discs[i, 0] - 0.5, discs[i, 1] - math.floor(discs[i, 1]) - 0.5, discs[i, 2], discs[i, 3], discs[i, 4]


@_compiled
def nearest_valid(values: np.ndarray, top: int, left: int, discs: np.ndarray) -> np.ndarray:
    """The position of the nearest centre of a valid cell within each disc, or NaN."""
    height, width = values.shape
    neighbours = np.empty((height, width, 2), np.int32)
    for r in range(height):
        before = after = -1
        for c in range(width):
            mirror = width - 1 - c
            before = c if values[r, c] == values[r, c] else before
            after = mirror if values[r, mirror] == values[r, mirror] else after
            neighbours[r, c, 0], neighbours[r, mirror, 1] = before, after
    result = np.full((len(discs), 2), np.nan)
    for i in range(len(discs)):
        row, column, down, across, shear = discs[i, 0] - 0.5, discs[i, 1] - 0.5, discs[i, 2], discs[i, 3], discs[i, 4]
        best = 1.0
        for r in range(max(math.ceil(row - down), top), min(math.floor(row + down) + 1, top + height)):
            middle = column + shear * (r - row)
            for side in range(2):
                c = neighbours[r - top, min(max(math.floor(middle) + side - left, 0), width - 1), side]
                distance = ((r - row) / down) ** 2 + ((c + left - middle) / across) ** 2
                if c >= 0 and distance < best:
                    best, result[i, 0], result[i, 1] = distance, r + 0.5, c + left + 0.5
    return result


@_compiled
def _box_gap(boxes: np.ndarray, node: int, x: float, y: float) -> float:
    return max(boxes[node, 0] - x, x - boxes[node, 2], 0.0) ** 2 + max(boxes[node, 1] - y, y - boxes[node, 3], 0.0) ** 2


@_compiled
def segment_distance(segments: np.ndarray, boxes: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """Distance from each point to the nearest segment (x, y, dx, dy), by a binary heap of their bounding boxes."""
    result, leaves = np.full(len(xy), np.nan), len(boxes) // 2
    stack, gaps = np.empty(128, np.int64), np.empty(128)
    for i in range(len(xy)):
        x, y = xy[i, 0], xy[i, 1]
        if not math.isfinite(x + y):
            continue
        best, depth, stack[0], gaps[0] = np.inf, 1, 1, 0.0
        while depth:
            depth -= 1
            node = stack[depth]
            if gaps[depth] >= best:
                continue
            if node < leaves:
                first, second = _box_gap(boxes, 2 * node, x, y), _box_gap(boxes, 2 * node + 1, x, y)
                nearer = 2 * node + (second < first)
                stack[depth], gaps[depth] = nearer ^ 1, max(first, second)
                stack[depth + 1], gaps[depth + 1] = nearer, min(first, second)
                depth += 2
                continue
            for k in range((node - leaves) * LEAF, min((node - leaves + 1) * LEAF, len(segments))):
                px, py, dx, dy = x - segments[k, 0], y - segments[k, 1], segments[k, 2], segments[k, 3]
                along = min(max((px * dx + py * dy) / max(dx * dx + dy * dy, 1e-300), 0.0), 1.0)
                best = min(best, (px - along * dx) ** 2 + (py - along * dy) ** 2)
        result[i] = math.sqrt(best)
    return result

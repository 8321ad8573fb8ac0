"""Mean occupancy over polygons, averaged within each draw so that the intervals are joint."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoDataFrame
from shapely.affinity import translate

from geoocc import progress
from geoocc.cluster import distribute
from geoocc.errors import GeooccError
from geoocc.gis.crs import BARE, Plane, transform_geometry
from geoocc.gis.footprints import cells_under, on_lattice, site_points
from geoocc.gis.grid import Grid
from geoocc.gis.layers import dissolve, label, read_polygons, repair
from geoocc.gis.regions import read_regions
from geoocc.gis.resample import ground_steps, step_area
from geoocc.gis.triangles import signed_areas
from geoocc.results import kernels
from geoocc.results.canvas import Canvas
from geoocc.results.fit import Fit
from geoocc.results.forecasts import chosen_seasons, season_label, season_pair
from geoocc.results.prediction import STATISTICS, Predictor, Unseen, warn_unseen
from geoocc.results.quantities import Quantities
from geoocc.results.scores import statistics
from geoocc.results.sources import Places, Sources
from geoocc.results.verdicts import FailedChecks

_CELLS_IN_ALL, _CELLS_PER_ZONE = 2_000_000, (2_000, 250_000)  # beyond these, cells are sampled on a coarser lattice
_CELLS_FOR_TREND = 10_000
_BATCH_CELLS, _BATCH_MEANS = 50_000, 1_000


class _Sample(NamedTuple):
    """The template's cells under a polygon, how much of each it covers, and its share within bounds.

    A polygon no larger than a cell is `one_site`: like the cell, it keeps the variance of a new `iid()` group.
    `cells` is its area within bounds, in cells.
    """

    rows: np.ndarray
    columns: np.ndarray
    cover: np.ndarray
    share: float
    one_site: bool = False
    cells: float = 0.0


def summarise_zones(
    fit: Fit,
    polygons: Any,
    *,
    id: str | None = None,
    seasons: Any = None,
    change: Any = None,
    covariates: Mapping[str, Any] | None = None,
) -> GeoDataFrame:
    """A row per `zone` and `season`, in the polygons' CRS, with the statistics and the `mapped_share` of its area.

    With several seasons, each row also has its `change` since the season `change_from`, with `change_sd`,
    `change_lower`, `change_median` and `change_upper`, and `p_decline`. That season is the first of `change`, or
    else of `seasons`. The last column names the fit's `failed_checks`.
    """
    model, canvas = fit.model, Canvas.of(fit, Sources.of(fit.model, covariates))
    assert model.plane is not None
    pair = () if change is None else season_pair(model, change)
    chosen = sorted({*pair, *(chosen_seasons(model, seasons) if seasons is not None or not pair else ())})
    layer = read_polygons(polygons, what="the zones", fid=str(id).casefold() == "fid")
    if layer.attrs.pop(BARE, False):
        layer = layer.set_crs(model.plane.source)
    model.plane.require_match(layer.crs, label(polygons, "the zones"))
    zones = read_regions(layer, id=id, plane=Plane(layer.crs, layer.crs))
    shapes = transform_geometry(zones.geometry, layer.crs, canvas.grid.crs)
    base = pair[0] if pair else chosen[0] if len(chosen) > 1 else None
    budget = int(np.clip(_CELLS_IN_ALL / len(shapes), *_CELLS_PER_ZONE))
    table, unseen = _summarise(
        fit, canvas, (_sample(canvas, shape, budget) for shape in shapes), len(shapes), chosen, base
    )
    warn_unseen(unseen, "sampled cells")
    if not table["mapped_share"].any():
        raise GeooccError(f"None of {label(polygons, 'the zones')} lies on the map. Check their CRS and position.")
    table.insert(0, "zone", np.repeat(zones.ids, len(chosen)))
    table = FailedChecks.of(fit.record).mark(table)
    return GeoDataFrame(table, geometry=np.repeat(zones.geometry, len(chosen)), crs=layer.crs)


def season_trend(fit: Fit, seasons: Any = None) -> pd.DataFrame:
    """Mean occupancy in each season over the boundary, or else over the sites' convex hull, as for a zone.

    Raises `GeooccError` if occupancy cannot be mapped.
    """
    model, canvas = fit.model, Canvas.of(fit, Sources.of(fit.model))
    assert model.plane is not None and fit.site_geometry is not None
    if (area := model.mesh.boundary if model.mesh else None) is None:
        sites = transform_geometry(fit.site_geometry, model.plane.source, model.plane.crs)
        area = shapely.convex_hull(shapely.multipoints(shapely.get_coordinates(sites)))
        area = area if area.area else area.buffer(area.length / 100 or 1)
    shapes, chosen = (
        transform_geometry(np.array([area]), model.plane.crs, canvas.grid.crs),
        chosen_seasons(model, seasons),
    )
    # The area holds all the sites, however few cells it has.
    sample = _sample(canvas, shapes[0], _CELLS_FOR_TREND)._replace(one_site=False)
    table, _ = _summarise(fit, canvas, [sample], 1, chosen, chosen[0] if len(chosen) > 1 else None)
    return table


def _summarise(
    fit: Fit, canvas: Canvas, samples: Iterable[_Sample], zones: int, seasons: list[int], base: int | None
) -> tuple[pd.DataFrame, Unseen]:
    """A row for each of the `zones` in each season, with the change since the season `base`."""
    quantities = Quantities(canvas.sources)
    steps = [quantities.get("occupancy", season) for season in seasons]
    # Each change is averaged over the cells that have both seasons, so that a cloud in one is not taken for a trend.
    changes = [None if base is None else quantities.change(base, season) for season in seasons]
    steps += [step for step in changes if step is not None]
    predictor = Predictor(fit, quantities, [(kernels.ACCUMULATE, step) for step in steps])
    unseen: Unseen = Counter()
    parts: list[np.ndarray] = []
    for found, met in distribute(_average, _batches(samples, len(steps)), shared=(canvas, predictor)):
        parts.append(found)
        unseen += met
        progress.report("Zones", sum(map(len, parts)) / zones)
    found = np.concatenate(parts)
    table = pd.DataFrame(found[:, : len(seasons), :6].reshape(-1, 6), columns=[*STATISTICS, "mapped_share"])
    table.insert(0, "season", np.tile([season_label(fit.model, season) for season in seasons], zones))
    if base is not None:
        differences = np.full((zones, len(seasons), 7), np.nan)
        differences[:, [step is not None for step in changes]] = found[:, len(seasons) :]
        names = ["change", *(f"change_{name}" for name in STATISTICS[1:]), "p_decline"]
        table["change_from"] = season_label(fit.model, base)
        table[names] = np.delete(differences, 5, axis=2).reshape(-1, 6)
    return table, unseen


def _batches(samples: Iterable[_Sample], outputs: int) -> Iterator[list[_Sample]]:
    batch, cells = [], 0
    for sample in samples:
        batch.append(sample)
        if (cells := cells + len(batch[-1].rows)) >= _BATCH_CELLS or len(batch) * outputs >= _BATCH_MEANS:
            yield batch
            batch, cells = [], 0
    if batch:
        yield batch


def _sample(canvas: Canvas, shape: shapely.Geometry, budget: int) -> _Sample:
    """All the cells under a polygon, or the middle one of each square of so many that the budget is kept."""
    (top, left, height, width), nothing = canvas.window, _Sample(*np.zeros((3, 0), np.int64), 0.0)  # type: ignore[call-arg]
    if not np.isfinite(shapely.get_coordinates(shape)).all():
        return nothing
    whole = repair(on_lattice(canvas.grid, np.array([shape])))
    copies = whole
    if turn := canvas.grid.turn:  # what runs off one side of a world map comes back on the other
        step = np.diff(canvas.grid.positions(np.array([[0, 0], [turn, 0]]), wrap=False)).ravel()[::-1]
        copies = np.array([translate(whole[0], *(times * step)) for times in (-1, 0, 1)])
    placed = np.array([dissolve(shapely.intersection(copies, shapely.box(left, top, left + width, top + height)))])
    if not (area := placed[0].area):
        return nothing
    side = 2 * math.ceil((math.sqrt(max(area, placed[0].envelope.area / 100) / budget) - 1) / 2) + 1
    pieces = cells_under(Grid((side, 0, 0, 0, side, 0), 1, 1, None), placed)
    _, rows, columns, cover = map(np.concatenate, zip(*pieces, strict=True))
    if not len(rows):  # so thin that it slipped between the samples
        (columns, rows), cover, side = np.floor(site_points(placed)).astype(np.int64).T, np.ones(1), 1
    one_site = round(whole[0].area, 6) <= 1
    return _Sample(rows * side + side // 2, columns * side + side // 2, cover, area / whole[0].area, one_site, area)


def _average(shared: tuple[Canvas, Predictor], batch: list[_Sample]) -> tuple[np.ndarray, Unseen]:
    """Zones by outputs by the statistics, the share of the area that has a value, and the chance of a negative mean."""
    (canvas, predictor), zone = shared, np.repeat(np.arange(len(batch)), [len(one.rows) for one in batch])
    rows, columns, area = map(np.concatenate, list(zip(*batch, strict=True))[:3])
    if canvas.grid.crs is not None:
        area = np.nan_to_num(area * step_area(*ground_steps(canvas.grid, np.column_stack([rows, columns]) + 0.5)))
    held, whole = canvas.holds(rows, columns), np.bincount(zone, area, len(batch))
    rows, columns = rows[held], columns[held]
    places = Places.in_cells(canvas.sources, canvas.grid, rows, columns)
    one_site = np.array([one.one_site for one in batch])
    extent = _extents(canvas, batch)
    draws, mean, mapped, unseen = predictor.averages(places, zone[held], area[held], one_site=one_site, extent=extent)
    share = np.round(mapped * (np.array([one.share for one in batch]) / np.maximum(whole, 1e-300))[:, None], 9)
    decline = np.where(mapped > 0, (draws < 0).mean(axis=-1), np.nan)
    summary = statistics(draws) | {"mean": mean}
    return np.stack([*summary.values(), share, decline], axis=-1), unseen


def _extents(canvas: Canvas, batch: list[_Sample]) -> np.ndarray:
    """Each zone's area in the model's plane, less one cell, since a map takes a cell to be a point."""
    plane, grid = canvas.sources.model.plane, canvas.grid
    assert plane is not None
    first = np.array([(one.rows[0], one.columns[0]) if len(one.rows) else (0, 0) for one in batch])
    half_cell = (first[:, None] + np.array([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0]])).reshape(-1, 2)
    corners = plane.project(grid.coordinates(*half_cell.T), grid.crs).reshape(-1, 3, 2)
    with np.errstate(invalid="ignore"):  # a cell that the plane cannot hold is off the mesh too
        return 2 * np.abs(signed_areas(corners)) * np.maximum([one.cells - 1 for one in batch], 0)

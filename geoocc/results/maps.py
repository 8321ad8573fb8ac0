"""Rasters from a fit. All of them are computed together, a tile at a time."""

import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from geoocc import progress
from geoocc.cluster import distribute
from geoocc.errors import GeooccError, GeooccWarning
from geoocc.files import PathLike, staged
from geoocc.gis.cog import CogWriter
from geoocc.gis.covariates import Reader
from geoocc.gis.grid import Window
from geoocc.gis.styles import write_raster_style
from geoocc.model.rows import as_labels, codes_among
from geoocc.results.canvas import Canvas
from geoocc.results.fit import Fit
from geoocc.results.forecasts import chosen_seasons
from geoocc.results.mapfiles import MapFile, find_maps, provenance, with_limits
from geoocc.results.mapplan import Plan, Planned, plan_maps
from geoocc.results.prediction import Predictor, Unseen, sign, warn_unseen
from geoocc.results.quantities import Quantities
from geoocc.results.sources import Places, Sources, Unavailable

__all__ = ["MapFile", "find_maps", "render_maps", "write_maps"]

_CELLS_PER_READER = 4_000_000


def write_maps(fit: Fit, folder: PathLike, **options: Any) -> list[Path]:
    """Write the maps and their styles into `folder`, all or none. The options are those of `render_maps`."""
    last = max(len(fit.model.seasons) - 1, *chosen_seasons(fit.model, options.get("seasons")))
    inputs = [options.get("template"), *Sources.of(fit.model, options.get("covariates")).files(range(last + 1))]
    with staged(folder, inputs=[*fit.inputs, *inputs]) as scratch:
        written = render_maps(fit, scratch, required=True, **options)
    return [Path(folder).expanduser() / one.path.name for one in written]


def render_maps(
    fit: Fit,
    scratch: Path,
    *,
    only: str | Sequence[str] | None = None,
    seasons: Any = None,
    change: Any = None,
    covariates: Mapping[str, Any] | None = None,
    template: Any = None,
    logit: bool = False,
    scheduler: str | None = None,
    required: bool = False,
    tile: int | None = None,
) -> list[MapFile]:
    """Write the maps straight into a staged folder. See `Fit.write_maps` for the options.

    A map that lacks an input is left out with a warning, unless `only` asked for it.

    Parameters
    ----------
    required
        Whether it is an error that nothing can be mapped. Otherwise the result is then empty.
    tile
        Cells a side that are computed together, which changes no value.
    """
    try:
        canvas = Canvas.of(fit, Sources.of(fit.model, covariates, template))
        quantities = Quantities(canvas.sources)
        plan = plan_maps(quantities, only=only, seasons=seasons, change=change, logit=logit)
    except Unavailable as error:
        if required or only is not None:
            raise
        warnings.warn(f"No maps were made. {error}", GeooccWarning, stacklevel=2)
        return []
    outputs = plan.outputs
    job = _Job(canvas, plan, Predictor(fit, quantities, outputs) if outputs else None)
    windows = canvas.windows(tile or (256 if len(outputs) < 24 else 128))
    files = plan.files(Path(scratch))
    Path(scratch).mkdir(parents=True, exist_ok=True)
    extremes: list[list[float]] = [[] for _ in files]
    unseen: Unseen = Counter()
    common = provenance(fit)
    with ExitStack() as stack:
        stack.callback(job.close)
        writers = []
        for order, (one, file) in enumerate(zip(plan.maps, files, strict=True)):
            tags = common | file.tags | {"GEOOCC_ORDER": f"{order:05}"}
            stack.callback(progress.report, "Writing maps", 1 - order / len(files))
            writers.append(stack.enter_context(CogWriter(file.path, canvas.grid, one.bands, tags=tags)))
        tiles = stack.enter_context(closing(distribute(_tile, windows, shared=job, scheduler=scheduler)))  # type: ignore[type-var]
        for done, (window, (values, met)) in enumerate(zip(windows, tiles, strict=True), 1):
            unseen += met
            for writer, bands, ends in zip(writers, values, extremes, strict=False):
                writer.write(window, bands)
                if np.isfinite(largest := np.fmax.reduce(np.abs(bands[0]))):
                    ends.append(float(largest))
            progress.report("Mapping", done / len(windows))
        if not any(extremes):
            raise GeooccError(
                "No cell of the template has a value: each is outside the study area or lacks a covariate. "
                "Check that the layers cover the area, and their CRS."
            )
    warn_unseen(unseen, "cells")
    files = with_limits(files, extremes)
    for file in files:
        write_raster_style(file.path, file.kind, limit=file.limit)
    return files


@dataclass(frozen=True)
class _Job:
    """What every tile needs. Readers are kept between tiles, since opening one may mean indexing a vector layer."""

    canvas: Canvas
    plan: Plan
    predictor: Predictor | None
    _idle: list[tuple[Reader, int]] = field(default_factory=list)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return _Job, (self.canvas, self.plan, self.predictor)

    @contextmanager
    def reader(self, window: Window) -> Iterator[Reader]:
        assert self.canvas.sources.covariates is not None
        band = window[0] * self.canvas.grid.width // _CELLS_PER_READER
        try:
            reader, earlier = self._idle.pop()
        except IndexError:
            reader, earlier = self.canvas.sources.covariates.open(), band
        if earlier != band:  # GDAL would keep the blocks of rows that are done, in the heap of every thread
            reader.close()
        try:
            yield reader
        finally:
            self._idle.append((reader, band))

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[0].close()


def _tile(job: _Job, window: Window) -> tuple[list[np.ndarray], Unseen]:
    """Each map's bands by cells; nothing, for a window outside the study area."""
    with job.reader(window) as reader:
        inside, places = job.canvas.tile(window, reader)
        if not places.count:
            return [], Counter()
        found, unseen = job.predictor.summaries(places) if job.predictor else (np.zeros(0), Counter())
        slots = job.predictor.slots if job.predictor else []
        statistics = {output: found[slot] for output, slot in zip(job.plan.outputs, slots, strict=True)}
        values = []
        for one in job.plan.maps:
            bands = _bands(one, statistics[one.output]) if one.output else _extrapolation(places, job.plan)
            if one.masks:
                mapped = np.any([np.isfinite(statistics[mask][0]) for mask in one.masks], axis=0)
                bands = np.where(mapped, bands, np.float32(np.nan))
            if places.count < len(inside):
                bands, known = np.full((len(bands), len(inside)), np.nan, np.float32), bands
                for band, source in zip(bands, known, strict=True):
                    band[inside] = source
            values.append(bands)
    return values, unseen


def _bands(planned: Planned, statistics: np.ndarray) -> np.ndarray:
    if "sign" in planned.bands:
        return np.vstack([statistics, sign(statistics[2], statistics[4])])
    return statistics[: len(planned.bands)]


def _extrapolation(places: Places, plan: Plan) -> np.ndarray:
    """The most that a covariate passes its surveyed range, in widths of that range, and whether a class is new."""
    beyond, strange, missing = np.zeros(places.count), np.zeros(places.count, bool), np.zeros(places.count, bool)
    for part_name, name, season in plan.watched:
        part = places.sources.model.parts[part_name]
        variable, values = part.variables[name], places.column(part, name, season)
        assert values is not None
        if isinstance(values, np.ndarray) and variable.low is not None and variable.high is not None:
            excess = np.maximum(variable.low - values, values - variable.high) / (variable.high - variable.low or 1)
            beyond = np.fmax(beyond, excess)
            missing |= np.isnan(values)
        else:
            codes = codes_among(as_labels(values), variable.levels)
            strange |= codes == -2
            missing |= codes == -1
    return np.where(missing, np.nan, [beyond, strange]).astype(np.float32)

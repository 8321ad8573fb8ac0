"""Predictions at points."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoDataFrame

from geoocc.errors import GeooccError, GeooccWarning, listing
from geoocc.gis.crs import BARE, transform_geometry
from geoocc.gis.layers import is_path, label, read_layer
from geoocc.gis.mesh import is_coordinates
from geoocc.model.model import Model
from geoocc.model.rows import Values, as_labels
from geoocc.results import kernels
from geoocc.results.fit import Fit
from geoocc.results.forecasts import chosen_seasons, season_label
from geoocc.results.prediction import STATISTICS, Predictor, warn_unseen
from geoocc.results.quantities import TRANSITIONS, Quantities
from geoocc.results.sources import Places, Sources
from geoocc.results.verdicts import FailedChecks
from geoocc.surveys import column_values, read_table
from geoocc.surveys.tables import is_plain_table

_AXES = (("x", "y"), ("east", "north"), ("easting", "northing"))
_DEGREES = (("lon", "lat"), ("long", "lat"), ("longitude", "latitude"))


def predict_points(
    fit: Fit,
    points: Any,
    *,
    seasons: Any = None,
    quantity: str = "occupancy",
    covariates: Mapping[str, Any] | None = None,
    logit: bool = False,
) -> GeoDataFrame:
    """The points' own columns, `season` and the statistics, with each point's seasons together. See `Fit.predict`."""
    model, frame = fit.model, _read(points, fit.model)
    places = _places(Sources.of(model, covariates), frame, label(points, "the points"))
    quantities, chosen = Quantities(places.sources), chosen_seasons(model, seasons)
    if seasons is None and quantity in TRANSITIONS:
        chosen = chosen[1:] or chosen
    steps = [quantities.get(quantity, season, logit=logit) for season in chosen]
    predictor = Predictor(fit, quantities, [(kernels.SUMMARISE, step) for step in steps])
    found, unseen = predictor.summaries(places)
    warn_unseen(unseen, "points")
    if (blank := np.flatnonzero(np.isnan(found[:, 0]).any(axis=0))).size:
        warnings.warn(
            f"These points have no prediction, being off the mesh or without a covariate: rows {listing(blank + 1)}.",
            GeooccWarning,
            stacklevel=3,
        )
    values = found[predictor.slots].transpose(1, 2, 0).reshape(len(STATISTICS), -1).astype(float)
    result = frame.iloc[np.repeat(np.arange(len(frame)), len(chosen))]
    result = result if len(chosen) == 1 else result.reset_index(drop=True)
    result.attrs.pop(BARE, None)
    labels = np.tile([season_label(model, season) for season in chosen], len(frame))
    result = result.assign(season=labels, **dict(zip(STATISTICS, values, strict=True)))
    return FailedChecks.of(fit.record).mark(result)


def _read(points: Any, model: Model) -> GeoDataFrame:
    """The points as a layer. A plain table's coordinates, and bare geometry, are in the surveys' CRS."""
    plane = model.plane
    crs = plane.source if plane else None
    if is_path(points) and is_plain_table(points):
        points = read_table(points)
    if isinstance(points, pd.DataFrame) and not isinstance(points, GeoDataFrame):
        own = [tuple(name.strip().casefold() for name in model.axes)] if model.axes else []
        pairs = (*own, *_AXES, *(_DEGREES if crs and crs.is_geographic else ())) if plane else ()
        columns = _columns(points)
        axes = next((pair for pair in pairs if columns.keys() >= set(pair)), ())
        xy = [_values(points, columns[axis], text=False) for axis in axes]
        geometry = shapely.points(*xy) if xy else np.full(len(points), None)
        return GeoDataFrame(points.drop(columns="geometry", errors="ignore"), geometry=geometry, crs=crs)
    if isinstance(points, shapely.MultiPoint):
        points = shapely.get_parts(points)
    elif is_coordinates(points) and np.shape(points)[-1:] == (2,):
        points = shapely.points(np.reshape(points, (-1, 2)))
    frame = read_layer(points, what="the points", kinds=("Point", "Polygon"), prefer="sites")
    return frame.set_crs(crs) if frame.attrs.get(BARE) else frame


def _columns(frame: pd.DataFrame) -> dict[str, Any]:
    return {str(column).strip().casefold(): column for column in frame.columns}


def _values(frame: pd.DataFrame, column: Any, *, text: bool) -> Values:
    series = column_values(frame, str(column), text=text)
    if series.dtype != "category":
        return as_labels(series.to_numpy(float)) if text else series.to_numpy(float)
    if not text:
        raise GeooccError(f"The points' column '{column}' must hold numbers, but has {listing(series.dropna(), 5)}.")
    return series.array


def _places(sources: Sources, frame: GeoDataFrame, what: str) -> Places:
    plane, geometry, columns = sources.model.plane, frame.geometry.to_numpy(), _columns(frame)
    names = {name for part in sources.model.parts.values() for name in part.variables}
    own = {name: name if name in frame.columns else columns.get(name.casefold()) for name in names}
    located = plane is not None and not shapely.is_missing(geometry).all()
    sources = replace(sources, columns=frozenset(name for name in own if own[name] is not None), located=located)

    def table(name: str, text: bool) -> Values:
        return _values(frame, own[name], text=text)

    if plane is None or not located:
        return Places(sources=sources, count=len(frame), table=table)
    plane.require_match(frame.crs, what)
    return Places.at(sources, transform_geometry(shapely.force_2d(geometry), frame.crs, plane.source), table=table)

"""`layers.gpkg`: the sites with their results, the mesh, the regions with their effects, and neighbour links."""

import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoDataFrame

from geoocc.files import PathLike
from geoocc.gis import styles
from geoocc.gis.regions import links
from geoocc.model.layers import linked_layers
from geoocc.model.terms import Grouped, Regional, Spatial
from geoocc.results import kernels
from geoocc.results.fit import Fit
from geoocc.results.mapfiles import distinct_names
from geoocc.results.prediction import STATISTICS, Predictor, sign
from geoocc.results.quantities import Quantities
from geoocc.results.sources import Places, Sources
from geoocc.results.verdicts import FailedChecks

Layer = tuple[GeoDataFrame, styles.Style]


def write_result_layers(fit: Fit, path: PathLike, *, inputs: Iterable[object] = ()) -> bool:
    """Write the styled layers to a GeoPackage, keeping any others that it holds. False if there is nothing to place.

    They are `sites`, `mesh`, and for each region layer `regions_<name>` and, if it has a `bym` term, `links_<name>`.
    """
    model = fit.model
    if model.plane is None or fit.site_geometry is None:
        return False
    named = [("sites", _sites(fit, fit.site_geometry))]
    if model.mesh and any(isinstance(term, Spatial) for _, term in model.terms):
        named.append(("mesh", (model.mesh.to_frame(), styles.mesh_style())))
    for name, regions in model.regions.items():
        named.append((f"regions_{name}", _regions(fit, name)))
        # A given graph with no links is written too, so that it replaces the links of an earlier fit.
        if name in linked_layers(model) and (len(regions.pairs) or regions.neighbours_given):
            named.append((f"links_{name}", (links(regions), styles.links_style())))
    names = distinct_names([name for name, _ in named])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided")
        styles.write_styled_layers(
            Path(path).expanduser(), dict(zip(names, (one for _, one in named), strict=True)), inputs=inputs
        )
    return True


def _sites(fit: Fit, geometry: np.ndarray) -> Layer:
    """A row per surveyed site and season. Seasons run in order, so the latest is drawn on top."""
    cells = fit.cells.sort_values(["season", "site"], kind="stable").reset_index(drop=True)
    table = cells.select_dtypes(["number", "bool"]).assign(
        site=fit.site_ids[cells["site"]],
        season=np.array(fit.model.seasons)[cells["season"]],
        detected=(cells["detections"] > 0).astype(int),
    )
    crs = fit.model.plane.source if fit.model.plane else None
    areas = shapely.get_dimensions(geometry).max() == 2
    style = styles.polygons_style("psi") if areas else styles.sites_style()
    table = FailedChecks.of(fit.record).mark(table)
    return GeoDataFrame(table, geometry=geometry[cells["site"]], crs=crs), style


def _regions(fit: Fit, layer: str) -> Layer:
    """Each term's statistics and sign, with its fixed part, as on its raster. A slope is styled before an effect."""
    regions = fit.model.regions[layer]
    sources = Sources(model=fit.model, covariates=None, columns=frozenset([layer]), located=False)
    quantities, frame = Quantities(sources), regions.to_frame()
    terms = {
        name: term
        for name, (_, term) in quantities.surfaces.items()
        if isinstance(term, Regional | Grouped) and term.group == layer
    }
    if not terms:
        return frame, styles.mesh_style()
    predictor = Predictor(fit, quantities, [(kernels.SUMMARISE, quantities.get(name, 0)) for name in terms])
    places = Places(sources=sources, count=len(regions), table=lambda *_: pd.Categorical(regions.ids))
    prefixes = distinct_names(list(terms))
    for prefix, found in zip(prefixes, predictor.summaries(places)[0].astype(float), strict=True):
        frame[[f"{prefix}_{statistic}" for statistic in STATISTICS]] = found.T
        frame[f"{prefix}_sign"] = sign(found[2], found[4]).astype(int)
    shown = prefixes[int(np.argmax([term.by is not None for term in terms.values()]))] + "_mean"
    frame = FailedChecks.of(fit.record).mark(frame)
    return frame, styles.polygons_style(shown, "diverging", limit=styles.nice_limit(frame[shown]))

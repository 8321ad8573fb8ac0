"""From surveys to a fit."""

import hashlib
import platform
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from scipy.linalg import block_diag

import geoocc
from geoocc import parallel
from geoocc.errors import GeooccError, suggestion
from geoocc.files import existing_files
from geoocc.inference.methods import METHODS, solve
from geoocc.model.design import Design, build_design
from geoocc.model.refinement import refine_mesh
from geoocc.results.checks import run_checks
from geoocc.results.computation import computation_checks
from geoocc.results.fit import Fit
from geoocc.results.scores import PilotCorrection, equilibrium, score_cells
from geoocc.results.verdicts import FailedChecks
from geoocc.surveys import Surveys


def fit(
    surveys: Surveys,
    *,
    occupancy: str = "1",
    detection: str = "1",
    colonisation: str | None = None,
    extinction: str | None = None,
    covariates: Mapping[str, Any] | None = None,
    regions: Mapping[str, Any] | None = None,
    mesh: Any = None,
    template: Any = None,
    priors: Mapping[str, Any] | None = None,
    method: str = "auto",
    seed: int = 1,
) -> Fit:
    """Fit an occupancy model.

    Parameters
    ----------
    surveys
        From `read_surveys`.
    occupancy, detection
        Formulas, such as ``"scale(elev) + spatial()"``.
    colonisation, extinction
        Both formulas make a dynamic model, in which `occupancy` describes the first season.
    covariates
        Names mapped to rasters, or to recipes such as ``{"path": "cover.tif", "categorical": True}``.
    regions
        Names mapped to polygon layers, or to ``{"path": layer, "id": column}``. A mapping may also have
        `neighbours`: a GAL file, or a libpysal Graph or W.
    mesh
        A `Mesh`, a layer of triangles, or options such as ``{"boundary": "area.gpkg", "max_edge": "2 km"}``.
        The options `barrier` and `barrier_range` are as in `build_mesh`. By default a mesh is built around the sites,
        if a formula has a field, and is refined until it is fine enough for the data.
    template
        The raster whose grid the covariates are resampled to and the maps are made on. By default the finest.
    priors
        Such as ``{"occupancy": "normal(0, 1.5)", "detection.Intercept": "logistic(0, 1)"}``.
    method
        "auto" is exact unless an approximation proves as accurate. The others are "laplace", "mcmc" and "ml".
    seed
        The same seed gives the same result.
    """
    check_settings(method, seed)
    if not isinstance(surveys, Surveys):
        raise GeooccError("fit() takes surveys, not a path or table. Read them first with geoocc.read_surveys().")
    design = build_design(
        surveys,
        occupancy=occupancy,
        detection=detection,
        colonisation=colonisation,
        extinction=extinction,
        covariates=covariates,
        regions=regions,
        mesh=mesh,
        template=template,
        priors=priors,
        method=method,
    )
    given = [mesh, template, *(covariates or {}).values(), *(regions or {}).values()]
    layers = [path for one in given for path in (one.values() if isinstance(one, Mapping) else [one])]
    result = fit_design(design, method, seed, inputs=layers)
    FailedChecks.of(result.record).warn_if_unreliable()
    return result


def check_settings(method: str, seed: int) -> None:
    """Refuse an unknown method or an unusable seed."""
    if method not in METHODS:
        raise GeooccError(f"There is no method '{method}'. {suggestion(str(method), METHODS)}")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise GeooccError(f"The seed is {seed!r}, but it must be a whole number, zero or more.")


def fit_design(design: Design, method: str = "auto", seed: int = 1, *, inputs: Iterable[object] = ()) -> Fit:
    """Fit a model that has been set up, then score and check it. `inputs` are the files behind its layers."""
    with parallel.using():
        refined = refine_mesh(design)
        design, model, surveys = refined.design, refined.design.model, design.surveys
        posterior = solve(design.problem(), method, seed)
        draws = design.effects(posterior.latent)
        transform = block_diag(
            *(part.transform for part in model.parts.values()), np.eye(len(posterior.hyperparameters))
        )
        found, correction = dict(posterior.diagnostics), None
        if posterior.pilot is not None:
            correction = PilotCorrection.of(design.histories, *map(design.effects, posterior.pilot))
            found["waic_error"] = correction.waic_error
        cells, scores = score_cells(design, draws, correction)
        if posterior.method == "ml":
            covariance = transform @ np.array(found.pop("covariance")) @ transform.T
            found |= {
                "estimate": (transform @ found["estimate"]).tolist(),
                "standard_error": np.sqrt(covariance.diagonal()).tolist(),
            }
            scores = {}
        scores |= {
            name: found.pop(name) for name in ("log_marginal_likelihood", "log_likelihood", "aic") if name in found
        }
        record = {
            "converged": posterior.converged,
            "method": posterior.method,
            "requested_method": method,
            "reason": found.pop("reason"),
            "seed": int(seed),
            "formulas": {name: part.formula for name, part in model.parts.items()},
            "crs": model.plane.describe() if model.plane else None,
            "data": _inventory(design),
            **({"mesh": refined.record} if refined.record else {}),
            "dropped": dict(surveys.dropped),
            **scores,
            **({} if model.kind == "static" else {"equilibrium": equilibrium(design, draws)}),
            "diagnostics": found,
            "checks": computation_checks(posterior),
            "versions": _versions(),
        }
        result = Fit(
            model=model,
            draws=draws,
            hyperparameters=posterior.hyperparameters,
            trace=posterior.trace @ transform.T,
            record=record,
            site_ids=surveys.site_ids,
            site_geometry=surveys.geometry,
            cells=cells,
            inputs=tuple(existing_files([*surveys.files, *inputs])),
        )
        run_checks(design, result)
    return result


def _inventory(design: Design) -> dict[str, Any]:
    """Counts, and a digest of the histories that is the same for the same rows in any order or layout."""
    surveys, cells = design.surveys, design.cells
    totals = [
        np.bincount(cells.of_visit, count, len(cells.site))[cells.surveyed]
        for count in (surveys.detections, surveys.trials)
    ]
    digest = hashlib.sha256("\0".join([*surveys.site_ids.tolist(), *surveys.seasons]).encode())
    digest.update(np.array([cells.site[cells.surveyed], cells.season[cells.surveyed], *totals], "<i8").tobytes())
    digest.update(f"{design.histories.log_arrangements.sum():.4f}".encode())
    return {
        "source": surveys.source,
        "sites": len(surveys.site_ids),
        "seasons": len(surveys.seasons),
        "site_seasons": int(cells.surveyed.sum()),
        "visits": len(surveys.site),
        "detections": int(surveys.detections.sum()),
        "sites_with_detections": len(np.unique(surveys.site[surveys.detections > 0])),
        "digest": digest.hexdigest(),
    }


def _versions() -> dict[str, str]:
    libraries = ("numpy", "scipy", "numba", "pandas", "formulaic", "shapely", "pyproj", "rasterio", "skfem")
    loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in libraries}
    return {"geoocc": geoocc.__version__, "python": platform.python_version()} | {
        name: one for name, one in loaded.items() if one
    }

"""The run that a project file describes."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from geoocc.errors import GeooccError, GeooccWarning
from geoocc.files import PathLike
from geoocc.project.outputs import FIT_FILES, MODEL, PREVIOUS, RUN_FILES, replacing
from geoocc.project.project import Project
from geoocc.project.schema import read_project

if TYPE_CHECKING:
    from pandas import DataFrame

    from geoocc.results.fit import Fit
    from geoocc.surveys import Surveys


def run_project(
    project: Project | PathLike, out: PathLike | None = None, *, fit_only: bool = False, scheduler: str | None = None
) -> Fit | DataFrame:
    """Fit a project's model and write its results, all or nothing.

    Parameters
    ----------
    project
        A project file, or what `read_project` gave.
    out
        The results folder. By default `results` beside the project file.
    fit_only
        Write the model and its tables, but no maps, layers or report.
    scheduler
        The address of a Dask scheduler to fit the species, or to compute one species' map tiles.

    Returns
    -------
    Fit or DataFrame
        The fit; or, if `detections` is a list, a table of each species' status.
    """
    project = project if isinstance(project, Project) else read_project(project)
    if project.species is not None:
        from geoocc.project.species import run_species

        return run_species(project, project.folder(out), fit_only=fit_only, scheduler=scheduler)
    return run_one(project, project.folder(out), fit_only=fit_only, scheduler=scheduler)


def run_one(
    project: Project,
    folder: Path,
    *,
    fit_only: bool,
    surveys: Surveys | None = None,
    scheduler: str | None = None,
    record: Mapping[str, Any] | None = None,
) -> Fit:
    """Fit one species and publish its outputs in `folder`. `record` is added to `fit.json`."""
    from geoocc.results.storage import write_results

    protect(project, [folder / name for name in FIT_FILES + RUN_FILES * (not fit_only)])
    # The folder is claimed first, so that one that cannot be written is found before a long fit.
    with replacing(folder, project, keep_previous=fit_only) as scratch:
        fit = project.fit(surveys)
        fit.record.update(record or {})
        write_results(fit, scratch, folder)
        if not fit_only:
            _write_products(fit, project, scratch, scheduler)
        before = _version(folder / PREVIOUS / MODEL)
    if _version(folder / PREVIOUS / MODEL) != before:
        _warn(f"The earlier model's maps and other results do not describe this one, and moved to {folder / PREVIOUS}.")
    return fit


def protect(project: Project, targets: list[Path]) -> None:
    """Refuse, before any work, to write where an input lies."""
    inputs = project.inputs()
    for target in targets:
        if target.is_file() and any(target.samefile(path) for path in inputs if path.exists()):
            raise GeooccError(f"{target} is one of the inputs, which are never overwritten. Choose another --out.")


def _write_products(fit: Fit, project: Project, scratch: Path, scheduler: str | None) -> None:
    from geoocc.report import write_report
    from geoocc.results.layers import write_result_layers
    from geoocc.results.maps import render_maps
    from geoocc.surveys import write_table

    maps = scratch / "maps"
    maps.mkdir()
    if fit.model.plane is None:
        _warn("The surveys have no coordinates, so there are no maps or layers. Give `x`, `y` and `crs` to get them.")
    else:
        render_maps(fit, maps, scheduler=scheduler, **project.map_options)
    if fit.model.plane is not None or fit.model.regions:
        write_result_layers(fit, scratch / "layers.gpkg")
    write_table(fit.curves(), scratch / "curves.csv")
    write_report(fit, scratch / "report.html", maps=maps)


def _version(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.is_file() else None


def _warn(message: str) -> None:
    warnings.warn(message, GeooccWarning, stacklevel=3)

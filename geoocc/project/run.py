"""The run that a project file describes."""

from __future__ import annotations

import json
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from geoocc import progress
from geoocc.errors import GeooccError, GeooccWarning
from geoocc.files import PathLike, staged
from geoocc.project.outputs import CV_FILES, FIT_FILES, RUN_FILES, read_record, replacing, scores_stamp
from geoocc.project.project import Project
from geoocc.project.schema import read_project

if TYPE_CHECKING:
    from pandas import DataFrame

    from geoocc.gis.mesh import Mesh
    from geoocc.results.fit import Fit
    from geoocc.results.validation import Validation
    from geoocc.surveys import Surveys


def run_project(
    project: Project | PathLike,
    out: PathLike | None = None,
    *,
    fit_only: bool = False,
    scheduler: str | None = None,
    processes: bool = False,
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
    processes
        Fit several species at a time, in a process for each core. A script must then keep its work under
        ``if __name__ == "__main__":``.

    Returns
    -------
    Fit or DataFrame
        The fit; or, if `detections` is a list, a table of each species' status.
    """
    project = project if isinstance(project, Project) else read_project(project)
    if project.species is not None:
        from geoocc.project.species import run_species

        return run_species(project, project.folder(out), fit_only=fit_only, scheduler=scheduler, processes=processes)
    return run_one(project, project.folder(out), fit_only=fit_only, scheduler=scheduler)


def run_one(
    project: Project,
    folder: Path,
    *,
    fit_only: bool,
    surveys: Surveys | None = None,
    mesh: Mesh | None = None,
    scheduler: str | None = None,
) -> Fit:
    """Fit one species and publish its outputs in `folder`."""
    from geoocc.results.storage import write_results

    protect(project, [folder / name for name in FIT_FILES + RUN_FILES * (not fit_only)])
    # The folder is claimed first, so that one that cannot be written is found before a long fit.
    with replacing(folder, project, keep_previous=fit_only) as scratch:
        fit = project.fit(surveys, mesh)
        write_results(fit, scratch, folder)
        if not fit_only:
            _write_products(fit, project, scratch, scheduler)
    return fit


def validate_project(project: Project, out: PathLike | None = None, **options: Any) -> Validation:
    """Cross-validate a project's model, with the options of `cross_validate`, and write `cv.json` and `cv.csv`."""
    from geoocc.results.validation import validate_design

    folder = project.folder(out)
    protect(project, [folder / name for name in CV_FILES])
    with staged(folder, inputs=project.inputs()) as scratch:
        stamp = scores_stamp(project)
        validation = validate_design(project.design(), method=project.method, seed=project.seed, **options)
        validation.write(scratch)
        record = read_record(scratch / "cv.json") | {"project": stamp}
        (scratch / "cv.json").write_text(json.dumps(record, indent=2) + "\n")
    return validation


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
        message = "The surveys have no coordinates, so there are no maps or layers. Give `x`, `y` and `crs` for them."
        warnings.warn(message, GeooccWarning, stacklevel=2)
    else:
        render_maps(fit, maps, scheduler=scheduler, **project.map_options)
        write_result_layers(fit, scratch / "layers.gpkg")
    progress.report("Report", 0)
    write_table(fit.curves(), scratch / "curves.csv")
    write_report(fit, scratch / "report.html", maps=maps)
    progress.report("Report", 1)

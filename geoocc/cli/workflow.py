"""The commands that lead from a project file to maps."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from geoocc.cli.console import say
from geoocc.cli.options import (
    Change,
    Crs,
    ModelFile,
    ProjectFile,
    Results,
    Scenario,
    Scheduler,
    Seasons,
    Species,
    WithOptionalBlocks,
    XColumn,
    YColumn,
    app,
    pairs,
)

if TYPE_CHECKING:
    from geoocc.project.project import Project
    from geoocc.results.verdicts import FailedChecks


@app.command()
def demo(folder: Annotated[Path, Argument(metavar="[DIR]", help="Where to write it.")] = Path("geoocc-demo")) -> None:
    """Write the sample project and run it."""
    from geoocc.simulation import write_demo

    path = write_demo(folder)
    say(f"Wrote a simulated study: {path}\n")
    run(path)


@app.command()
def init(
    surveys: Annotated[str, Argument(metavar="SURVEYS", help="The survey table, layer or Camtrap DP package.")],
    layers: Annotated[
        list[str] | None, Argument(metavar="[LAYER]...", help="Rasters, a boundary, regions, a site table.")
    ] = None,
    out: Annotated[Path, Option(metavar="FILE", help="The project file to write.")] = Path("project.toml"),
    detections: Annotated[
        list[str] | None, Option(metavar="NAME", help="The column, stem or species; repeat for many species.")
    ] = None,
    site: Annotated[str | None, Option(metavar="COLUMN", help="The column of site IDs.")] = None,
    season: Annotated[str | None, Option(metavar="COLUMN", help="The column of seasons.")] = None,
    x: XColumn = None,
    y: YColumn = None,
    crs: Crs = None,
) -> None:
    """Write a commented project file from what the files hold."""
    from geoocc.project.init import init_project

    stated = {"detections": detections, "site": site, "season": season, "x": x, "y": y, "crs": crs}
    say(init_project(surveys, layers or [], out, stated={key: value for key, value in stated.items() if value}))


@app.command()
def check(project: ProjectFile, out: Results = None) -> None:
    """List every problem in a project's inputs, without fitting."""
    from geoocc.project.check import check_project

    findings = check_project(project, out, write_sites=True)
    say(findings)
    if findings.problems:
        raise typer.Exit(2)


@app.command()
def fit(project: ProjectFile, out: Results = None, species: Species = None, scheduler: Scheduler = None) -> None:
    """Fit the model, and write it with its tables."""
    _run(_read(project, species), out, scheduler, fit_only=True)


@app.command("map")
def map_(
    model: ModelFile,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The maps go into DIR/maps. Default: the model's folder.")
    ] = None,
    only: Annotated[
        list[str] | None, Option(metavar="NAME", help="A map to write, such as occupancy; repeat for more.")
    ] = None,
    seasons: Seasons = None,
    change: Change = None,
    covariate: Scenario = None,
    template: Annotated[str | None, Option(metavar="RASTER", help="The raster whose grid the maps take.")] = None,
    crs: Annotated[
        str | None, Option("--crs", metavar="CRS", help="The maps' CRS, with --resolution, in place of a template.")
    ] = None,
    resolution: Annotated[str | None, Option(metavar="DISTANCE", help="The side of a cell, such as '1 km'.")] = None,
    logit: Annotated[bool | None, Option("--logit/--no-logit", help="Give probabilities as logits.")] = None,
    scheduler: Scheduler = None,
) -> None:
    """Write rasters from a saved model."""
    from geoocc.project.saved import map_model

    options = {"only": only, "seasons": seasons, "change": change, "logit": logit}
    grid = {"template": template, "crs": crs, "resolution": resolution}
    scenario = pairs("--covariate", covariate)
    paths, failed = map_model(model, out, covariates=scenario, scheduler=scheduler, **options, **grid)
    say("\n".join(f"Wrote {path}" for path in paths))
    _say_failed(failed)


@app.command()
def run(project: ProjectFile, out: Results = None, species: Species = None, scheduler: Scheduler = None) -> None:
    """Fit the model, then write its maps, layers and report."""
    _run(_read(project, species), out, scheduler, fit_only=False)


@app.command(cls=WithOptionalBlocks)
def cv(
    project: ProjectFile,
    out: Results = None,
    buffer: Annotated[
        str | None, Option(metavar="DISTANCE", help="Leave out the sites within this distance too, such as '5 km'.")
    ] = None,
    window: Annotated[
        int | None, Option(metavar="SEASONS", help="Leave out only the seasons within this many steps.")
    ] = None,
    groups: Annotated[str | None, Option(metavar="COLUMN", help="Leave out the groups that a column names.")] = None,
    blocks: Annotated[
        str | None, Option(metavar="[SIZE]", help="Refit without spatial blocks, of this size or a chosen one.")
    ] = None,
    species: Species = None,
) -> None:
    """Cross-validate the model; write cv.json and cv.csv."""
    from geoocc.project.run import validate_project

    read = _read(project, species)
    size = True if blocks == "auto" else blocks
    say(validate_project(read, out, buffer=buffer, window=window, groups=groups, blocks=size))
    say(f"\nWrote cv.json and cv.csv in {read.folder(out)}")


@app.command()
def compare(
    models: Annotated[list[Path], Argument(metavar="MODEL...", help="Model files or results folders.")],
    out: Annotated[Path | None, Option(metavar="FILE", help="Also write the table as CSV.")] = None,
) -> None:
    """Compare models that were fitted to the same surveys."""
    from geoocc.project.saved import compare_models
    from geoocc.results.comparison import describe_comparison

    say(describe_comparison(compare_models(models, out)))


@app.command()
def zones(
    model: ModelFile,
    polygons: Annotated[str, Argument(metavar="POLYGONS", help="The layer of zones.")],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="A .gpkg or .csv. Default: zones.gpkg beside the model.")
    ] = None,
    id: Annotated[str | None, Option(metavar="COLUMN", help="The column that names the zones.")] = None,
    seasons: Seasons = None,
    change: Change = None,
    covariate: Scenario = None,
) -> None:
    """Mean occupancy per polygon and season, and its change."""
    from geoocc.project.saved import zone_model

    scenario = pairs("--covariate", covariate)
    table, path, failed = zone_model(model, polygons, out, id=id, seasons=seasons, change=change, covariates=scenario)
    say(table.to_string(index=False, float_format="{:.3g}".format, na_rep="", max_rows=40))
    _say_failed(failed)
    say(f"\nWrote {path}")


def _say_failed(failed: "FailedChecks") -> None:
    """Name the failed checks beside the results, which may be sent to a file, and warn of them too."""
    if failed:
        say(f"FAILED checks: {failed}")
        failed.warn()


def _read(path: Path, species: str | None) -> "Project":
    from geoocc.project.schema import read_project

    project = read_project(path)
    return project if species is None else project.for_species(species)


def _run(project: "Project", out: Path | None, scheduler: str | None, *, fit_only: bool) -> None:
    from geoocc.project.run import run_project

    folder = project.folder(out)
    result = run_project(project, folder, fit_only=fit_only, scheduler=scheduler, processes=True)
    if project.species is None:
        say(result)
    else:
        from geoocc.project.species import describe_species

        say(describe_species(result))
    say(f"\nResults are in {folder}")
    if not fit_only and project.species is None:
        say(f"Start with {folder / 'report.html'}")

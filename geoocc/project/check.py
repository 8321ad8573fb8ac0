"""Every problem in a project at once, and what a fit would be given."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd
import shapely

from geoocc.errors import GeooccError, gathering, listing
from geoocc.files import PathLike, staged
from geoocc.gis import styles
from geoocc.gis.crs import parse_crs
from geoocc.gis.recipes import Covariate
from geoocc.inference.problem import DRAWS
from geoocc.model.data import Data
from geoocc.model.design import Design
from geoocc.model.fixed import CoefficientPrior
from geoocc.model.formula import parse_formula
from geoocc.model.layers import gather_layers, linked_layers
from geoocc.project.project import Project, layer_files
from geoocc.project.schema import read_project
from geoocc.project.species import read_all
from geoocc.results.fitting import check_settings
from geoocc.surveys import Surveys
from geoocc.surveys.formats import open_surveys
from geoocc.surveys.options import Options
from geoocc.surveys.places import has_places

SITES_FILE = "problems.gpkg"
_LIBRARY_BYTES = 360 * 2**20
_ORIGINS = {"covariate": "layer", "region": "region layer", "season": "column, by season"}


@dataclass(repr=False)
class Findings:
    """What `check_project` returns. Print it for a report.

    Attributes
    ----------
    problems
        Errors that would stop a fit, each with its `sites`.
    notes
        How the inputs were understood, and the size of the model.
    layer
        The file to which the offending sites were written, if they were.
    """

    problems: list[GeooccError] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    layer: Path | None = None

    def __repr__(self) -> str:
        count = len(self.problems)
        lines = [*self.notes, *[""] * bool(self.notes)]
        lines.append(f"{count} problem{'s' * (count > 1)}:" if count else "No problems found.")
        lines += [f"{number:>2}. {problem}" for number, problem in enumerate(self.problems, 1)]
        return "\n".join(lines + [f"\nThe sites concerned are in {self.layer}"] * (self.layer is not None))

    def attempt(self, step: Callable[..., Any], *arguments: Any, sound: bool = False, **keywords: Any) -> Any:
        """The step's result, or None if it stopped or, with `sound`, had any problem. Its problems are kept."""
        result = None
        with gathering() as problems:
            result = step(*arguments, **keywords)
        for problem in problems:
            if all(str(problem) != str(known) for known in self.problems):
                self.problems.append(problem)
        return None if sound and problems else result


def check_project(project: Project | PathLike, out: PathLike | None = None, *, write_sites: bool = False) -> Findings:
    """Find all that would stop a fit, without fitting.

    Parameters
    ----------
    project
        A project file, or what `read_project` gave.
    out, write_sites
        With `write_sites`, the offending sites go to `problems.gpkg` in this results folder.
    """
    findings = Findings()
    read = project if isinstance(project, Project) else findings.attempt(read_project, project)
    if read is None:
        return findings
    surveys = _surveys(read, findings)
    usable = _usable_settings(read, surveys, findings)
    if surveys is None:
        for source in read.sources():
            if not layer_files(source) and not any(source in str(known) for known in findings.problems):
                findings.problems.append(GeooccError(f"{source} does not exist, or is empty. Check the path."))
    else:
        findings.notes += [f"Surveys: {surveys.source}, {len(surveys.site):,} visits.", *surveys.notes]
        _check_model(usable, surveys, findings)
        lost = (read.covariates | read.regions).keys() - (usable.covariates | usable.regions).keys()
        echoes = tuple(f"The model uses '{name}'" for name in lost)
        findings.problems = [problem for problem in findings.problems if not str(problem).startswith(echoes)]
    if write_sites:
        findings.layer = findings.attempt(_write_sites, read, findings.problems, read.folder(out) / SITES_FILE)
    return findings


def _surveys(project: Project, findings: Findings) -> Surveys | None:
    if project.species is None:
        return findings.attempt(project.read_surveys)
    species = findings.attempt(read_all, project) or {}
    usable = {name: one for name, one in species.items() if isinstance(one, Surveys)}
    findings.notes += [f"Species: {listing(usable, 30)}. What follows is for the first."] * bool(usable)
    findings.notes += [f"{name} will be skipped: {one}" for name, one in species.items() if name not in usable]
    return next(iter(usable.values()), None)


def _usable_settings(project: Project, surveys: Surveys | None, findings: Findings) -> Project:
    """Try each setting alone, and return the project without those that fail, so that the rest can be tried."""

    def passes(step: Callable[..., Any], *arguments: Any) -> bool:
        return findings.attempt(lambda: step(*arguments) or True, sound=True) is not None

    def open_covariate(name: str, recipe: Any) -> Any:
        return Covariate.parse(name, recipe) if surveys is None else gather_layers(surveys, {name: recipe}, {}, None)

    def open_regions(name: str, given: Any) -> Any:
        alone = replace(project, regions={name: given})
        return surveys is None or gather_layers(surveys, {}, alone.region_layers(surveys), None)

    model = {part: text if passes(parse_formula, text, part) else "1" for part, text in project.formulas.items()}
    intact = model == project.formulas
    if passes(check_settings, project.method, project.seed):
        model["method"] = project.method
    texts = {key: text for key, text in project.priors.items() if not isinstance(text, Mapping)}
    wrong = [key for key, text in texts.items() if not passes(CoefficientPrior.parse, text, key)]
    template = project.maps.get("template")
    templated = surveys is None or template is None or passes(gather_layers, surveys, {}, {}, template)
    return replace(
        project,
        model=model,
        covariates={name: one for name, one in project.covariates.items() if passes(open_covariate, name, one)},
        regions={name: one for name, one in project.regions.items() if passes(open_regions, name, one)},
        priors={key: one for key, one in project.priors.items() if key not in wrong and (intact or "." not in key)},
        maps=project.maps if templated and intact else {},
    )


def _check_model(project: Project, surveys: Surveys, findings: Findings) -> None:
    def check_values() -> None:
        layers = gather_layers(
            surveys, project.covariates, project.region_layers(surveys), project.maps.get("template")
        )
        formulas = {part: parse_formula(text, part) for part, text in project.formulas.items()}
        Data(surveys, *layers).complete(formulas, chained=False)

    if (design := findings.attempt(project.design, surveys)) is not None:
        findings.notes += findings.attempt(lambda: list(_describe(design))) or []
    else:  # The design stops at its first obstacle, so the steps behind that are tried alone.
        findings.attempt(check_values)
        mesh = findings.attempt(lambda: project.starting_mesh(surveys).mesh)
        findings.notes += [f"Mesh: {len(mesh.nodes):,} nodes."] if mesh else []


def _describe(design: Design) -> Iterator[str]:
    model, surveys = design.model, design.surveys
    yield from (f"Left out: {what} ({count:,})." for what, count in surveys.dropped.items() if count)
    yield f"CRS: {model.plane.describe() if model.plane else 'none, because there are no coordinates'}."
    for name, part in model.parts.items():
        origins = [f"{column} ({_ORIGINS.get(one.source, 'column')})" for column, one in part.variables.items()]
        yield f"{name} ~ {part.formula}" + f"\n  from {', '.join(origins)}" * bool(origins)
    if model.mesh:
        yield f"Mesh: {len(model.mesh.nodes):,} nodes and {len(model.mesh.triangles):,} triangles."
        if design.layout:
            yield "  The fit starts from this mesh, and refines it if the data need that."
        if model.mesh.barrier:
            yield f"  {model.mesh.barrier.inside.sum():,} of the triangles are in the barrier."
    for name, regions in model.regions.items():
        if name in linked_layers(model):
            yield f"Neighbours of {name}: {regions.describe_graph()}"
        elif regions.neighbours_given:
            yield f"Neighbours of {name}: given, but not used, because no formula has bym({name})."
    if model.covariates and (grid := model.covariates.grid):
        yield f"Map grid: {grid.width:,} by {grid.height:,} cells."
    problem = design.problem()
    # A factor for each thread, and the draws as the engine's unknowns and again as effects.
    need = _LIBRARY_BYTES + 2 * problem.pattern.bytes + 3 * 4 * DRAWS * model.effects
    size = f"{need / 2**30:.1f} GB" if need > 2**30 else f"{round(need / 2**20, -1):.0f} MB"
    yield f"Unknowns: {model.effects:,}. Expected memory for the fit: about {size}."


def _write_sites(project: Project, problems: list[GeooccError], path: Path) -> Path | None:
    """A row per site and problem. With none, the layer of an earlier check is removed."""
    from geopandas import GeoDataFrame

    rows = [(site, number, str(one)) for number, one in enumerate(problems, 1) for site in one.sites]
    if not rows and not path.is_file():
        return None
    with staged(path.parent, inputs=project.inputs(), obsolete=[path]) as scratch:
        if rows:
            points, crs = _positions(project)
            table = pd.DataFrame(rows, columns=["site", "number", "problem"])
            frame = GeoDataFrame(table, geometry=[points.get(site) for site in table["site"]], crs=crs)
            styles.write_styled_layers(scratch / path.name, {"problems": (frame, styles.problems_style())})
    return path if rows else None


def _positions(project: Project) -> tuple[dict[str, Any], Any]:
    """Where the files put each site, however wrongly. The surveys themselves leave such sites out."""
    settings = dict(project.surveys)
    path, detections = settings.pop("path"), settings.pop("detections")
    with gathering(), suppress(StopIteration):
        opened = open_surveys(path, project.species or [detections], Options(**settings))
        options = opened.options
        table = next(one for one in (opened.sites, opened.table) if one is not None and has_places(one, options))
        ids = table.text(options.site) if options.site else [str(row + 1) for row in range(len(table))]
        if table.geometry is not None:
            points, crs = shapely.point_on_surface(table.geometry.to_numpy()), table.geometry.crs
        else:
            points, crs = shapely.points(*(table.column(str(axis)).numbers() for axis in (options.x, options.y))), None
        placed = shapely.is_valid(points) & ~shapely.is_empty(points)
        found = {site: point for site, point, known in zip(ids, points, placed, strict=True) if known}
        return found, crs or parse_crs(options.crs)
    return {}, None

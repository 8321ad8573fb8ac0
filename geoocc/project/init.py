"""Writing a first project file, with comments that say what to change."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from geoocc.errors import GeooccError, listing
from geoocc.files import staged_file
from geoocc.model.trends import trend_terms
from geoocc.project.check import Findings, check_project
from geoocc.project.draft import Draft, draft_project
from geoocc.project.project import Project
from geoocc.project.species import pool_sites, read_all
from geoocc.project.syntax import to_key, to_toml
from geoocc.surveys import Surveys

_PATHS = ("path", "sites", "effort", "checklists", "boundary")
_MEANINGS = {
    "path": "a row per visit, or a column per visit",
    "sites": "joined on `site`",
    "effort": "camera days per occasion",
    "checklists": "they supply the non-detections",
    "site": "the column of site IDs",
    "season": "occupancy may differ between seasons, but not within one",
    "detections": "a column, the stem of y1, y2 and so on, or a species",
    "trials": "detections are counts out of this many tries",
    "x": "easting or longitude",
    "y": "northing or latitude",
    "crs": 'such as "EPSG:4326"; "local" means no georeference',
    "missing": 'leave out what lacks a covariate; "error" stops instead',
}
_FEWEST_FOR_A_FIELD = 20


def init_project(surveys: str, layers: Sequence[str], out: Path, *, stated: Mapping[str, Any]) -> str:
    """Write a project file for these files, and return what its user should know. It never replaces a file."""
    out = out.expanduser().absolute()
    out = out / "project.toml" if out.is_dir() or not out.suffix else out
    if out.exists():
        raise GeooccError(f"{out} exists already, and is never overwritten. Choose another name with --out.")
    draft = draft_project(surveys, layers, stated)
    try:
        read = pool_sites(read_all(_project(draft, out, {})))
    except GeooccError:  # The check below lists the reason with any others.
        read = None
    model = _first_model(draft, read)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        findings = _settle(draft, out, model, most=0 if read is None else max(1, len(read.site_ids) // 10))
    with staged_file(out) as scratch:
        scratch.write_text("\n".join(_lines(draft, read, model, out.parent)) + "\n", encoding="utf-8")
    lines = [f"Wrote {out}", "", *(read.notes if read else ()), *(f"{part} ~ {text}" for part, text in model.items())]
    lines += ["", *(f"To review: {doubt}" for doubt in draft.doubts)] * bool(draft.doubts)
    if findings.problems:
        return "\n".join([*lines, "", f"It needs editing before it runs. {Findings(findings.problems)}"])
    return "\n".join([*lines, "", f'Read it through, then: geoocc run "{out}"'])


def _project(draft: Draft, path: Path, model: dict[str, str]) -> Project:
    layers: dict[str, Any] = {"covariates": draft.covariates, "regions": draft.regions, "mesh": draft.mesh}
    return Project(path=path, surveys=draft.surveys, model=model, priors={}, maps={}, **layers)


def _first_model(draft: Draft, surveys: Surveys | None) -> dict[str, str]:
    terms = [name if one.get("categorical") else f"scale({name})" for name, one in draft.covariates.items()]
    if surveys is not None and surveys.xy is not None and len(surveys.xy) >= _FEWEST_FOR_A_FIELD:
        terms.append("spatial()")
    cameras = surveys is not None and surveys.notes[0].startswith(("Camtrap DP", "camtrapR")) and surveys.has("effort")
    varied = cameras and surveys is not None and surveys.visit_values("effort").nunique() > 1
    return {"occupancy": " + ".join(terms) or "1", "detection": "log(effort)" if varied else "1"}


def _settle(draft: Draft, path: Path, model: dict[str, str], *, most: int) -> Findings:
    """Check the draft. If a few sites with no covariate are all that is wrong, it says so and leaves them out."""
    findings = check_project(_project(draft, path, model))
    sites = {site for problem in findings.problems for site in problem.sites}
    if 0 < len(sites) <= most:
        draft.surveys["missing"] = "drop"
        if not (again := check_project(_project(draft, path, model))).problems:
            draft.doubts.append(f'`missing = "drop"` leaves out sites with no covariate: {listing(sorted(sites))}.')
            return again
        del draft.surveys["missing"]
    return findings


def _comment(text: str) -> str:
    return "# " + "".join(letter if letter.isprintable() else " " for letter in text)


def _relative(options: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    def shorten(source: str) -> str:
        name, bar, layer = source.partition("|")
        path = Path(name).parent.resolve() / Path(name).name
        near = path.parts[:2] == folder.resolve().parts[:2] or path.parent == folder.resolve()
        return (Path(os.path.relpath(path, folder.resolve())) if near else path).as_posix() + bar + layer

    return {key: shorten(value) if key in _PATHS else value for key, value in options.items()}


def _ways_to_model_change(surveys: Surveys, occupancy: str) -> Iterator[str]:
    yield "# As it stands, every season has the same occupancy."
    if surveys.season_column and surveys.season_numbers is not None:
        terms = trend_terms(surveys.season_column, len(np.unique(surveys.season)))
        if len(terms) > 1:
            yield "# For a trend, use this line instead. Its iid() keeps a few bad seasons from passing for one."
        else:
            yield "# For a trend, use this line instead. So few seasons cannot tell one from chance ups and downs."
        formula = " + ".join(terms if occupancy == "1" else [occupancy, *terms])
        yield _comment(f"occupancy = {to_toml(formula)}")
    yield "# For gains and losses at each site, add autologistic() to occupancy, or use:"
    yield '# colonisation = "1"\n# extinction = "1"'


def _lines(draft: Draft, surveys: Surveys | None, model: Mapping[str, str], folder: Path) -> Iterator[str]:
    yield "# A geoocc project. Paths are relative to this file. Remove a leading # to use a line."
    yield "# `geoocc check` lists any problems, and `geoocc run` fits the model and maps it."
    yield from (_comment(f"To review: {doubt}") for doubt in draft.doubts)
    yield "\n[surveys]"
    keys = _relative(draft.surveys, folder)
    for key, meaning in _MEANINGS.items():
        if key in keys:
            yield f"{key} = {to_toml(keys[key])}  # {meaning}"
        if key == "detections" and len(draft.species) > 1:
            yield f"# detections = {to_toml(draft.species)}  # in place of the line above, for many species"
    if surveys is not None and surveys.season_column and not surveys.ordered:
        rows = surveys.records.row_season
        order = [surveys.seasons[index] for index in dict.fromkeys(rows[rows >= 0].tolist())]
        yield f"# season_order = {to_toml(order)}  # put these in time order, for a model with time in it"
    if surveys is not None and surveys.plane is None:
        yield '# x = "longitude"  # maps need coordinates\n# y = "latitude"\n# crs = "EPSG:4326"'
    if "missing" not in keys:
        yield f'# missing = "drop"  # {_MEANINGS["missing"]}'
    for title, layers, example in (
        ("[covariates]  # layers that are sampled at the sites and mapped", draft.covariates, 'elev = "dem.tif"'),
        ("[regions]  # polygons, for bym(name) or iid(name)", draft.regions, 'district = "districts.gpkg"'),
    ):
        yield "\n" + title
        for name, options in layers.items():
            options = _relative(options, folder)
            yield f"{to_key(name)} = {to_toml(options if len(options) > 1 else options['path'])}"
        yield from [f"# {example}"] * (not layers)
    yield "\n[mesh]  # by default it is built around the sites"
    yield from (f"{key} = {to_toml(value)}" for key, value in _relative(draft.mesh, folder).items())
    yield from ['# boundary = "study_area.gpkg"  # the maps stop at its edge'] * ("boundary" not in draft.mesh)
    yield from ['# max_edge = ["2 km", "8 km"]  # inside, and in the outer buffer'] * ("path" not in draft.mesh)
    yield "\n[model]"
    if surveys is not None:
        yield _comment(f"The columns that a formula can use: {listing(surveys.names, 40)}.")
        yield "# Only layers under [covariates] and [regions] can be mapped."
    yield f"occupancy = {to_toml(model['occupancy'])}  # what makes a site occupied"
    yield f"detection = {to_toml(model['detection'])}  # what makes a visit find the species; 1 is a constant"
    if surveys is not None and len(surveys.seasons) > 1:
        yield from _ways_to_model_change(surveys, model["occupancy"])
    yield '\n[priors]  # the defaults are weak, whatever the units\n# occupancy = "normal(0, 1.5)"'
    yield '\n[maps]\n# template = "dem.tif"  # the grid; by default that of the finest covariate'

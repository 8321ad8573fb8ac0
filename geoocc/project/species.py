"""Many species on one mesh: a folder each, a table of their status, and expected richness."""

import hashlib
import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from geoocc import parallel, progress
from geoocc.cluster import distribute
from geoocc.errors import GeooccError, GeooccWarning, listing
from geoocc.files import staged_file
from geoocc.gis.mesh import Mesh
from geoocc.project.outputs import (
    FIT_FILES,
    PREVIOUS,
    RUN_FILES,
    SPECIES_TABLE,
    outputs_in,
    read_record,
    replacing,
)
from geoocc.project.processes import in_processes
from geoocc.project.project import Project
from geoocc.project.richness import write_richness
from geoocc.project.run import protect, run_one
from geoocc.results.mapfiles import distinct_names
from geoocc.results.verdicts import FailedChecks, FailedCheckWarning
from geoocc.surveys import Surveys, read_species, write_table

_STAMP = ".done.json"
_RESERVED = ("maps", PREVIOUS, SPECIES_TABLE, *FIT_FILES, *RUN_FILES)
_EDITED_BY_QGIS = (".qml", ".gpkg")


@dataclass(frozen=True)
class _Batch:
    project: Project
    mesh: Mesh | None
    fit_only: bool


class _Task(NamedTuple):
    name: str
    surveys: Surveys
    folder: Path
    fingerprint: str


class _Outcome(NamedTuple):
    refusal: str | None
    warnings: list[str]


def read_all(project: Project) -> dict[str, Surveys | GeooccError]:
    """Each species' surveys, or why it has none. It is an error if no species has any."""
    species = read_species(**project.surveys)
    if not any(isinstance(one, Surveys) for one in species.values()):
        raise _nothing_fitted({name: str(error) for name, error in species.items()})
    return species


def pool_sites(species: Mapping[str, Surveys | GeooccError]) -> Surveys:
    """Surveys that stand for all the species where only the sites' IDs and positions matter."""
    usable = [one for one in species.values() if isinstance(one, Surveys)]
    if usable[0].xy is None:
        return usable[0]
    ids, first = np.unique(np.concatenate([one.site_ids for one in usable]), return_index=True)
    return replace(usable[0], site_ids=ids, xy=np.concatenate([np.asarray(one.xy) for one in usable])[first])


def run_species(
    project: Project, folder: Path, *, fit_only: bool, scheduler: str | None, processes: bool
) -> pd.DataFrame:
    """Fit each species that is not done already, then write what concerns them all. See `run_project`."""
    protect(project, [folder / SPECIES_TABLE])
    fingerprint = project.fingerprint()  # Before reading, so that a file that changes meanwhile is read again.
    species = read_all(project)
    pooled = pool_sites(species)
    mesh = project.build_mesh(pooled, [one for one in species.values() if isinstance(one, Surveys)])
    shared = [fingerprint, project.map_options, pooled.seasons, pooled.plane and pooled.plane.to_json()]
    digest = hashlib.sha256(json.dumps(shared).encode() + (mesh.nodes.tobytes() if mesh else b"")).hexdigest()
    folders = dict(zip(species, distinct_names([*_RESERVED, *species])[len(_RESERVED) :], strict=True))
    reasons = {name: str(one) for name, one in species.items() if isinstance(one, GeooccError)}
    tasks = [
        _Task(name, one, folder / folders[name], f"{digest} {name}")
        for name, one in species.items()
        if isinstance(one, Surveys)
    ]
    pending = [task for task in tasks if not _is_done(task, mapped=not fit_only)]
    reasons |= _fit_all(_Batch(project, mesh, fit_only), pending, scheduler, processes)
    fitted = [task for task in tasks if task.name not in reasons]
    if not fitted:
        raise _nothing_fitted(reasons)
    for name in reasons:
        if outputs_in(folder / folders[name]):
            with replacing(folder / folders[name], project, keep_previous=True):
                pass
    table = pd.DataFrame([_row(name, folder / folders[name], reasons.get(name)) for name in species])
    table = table.astype(dict.fromkeys(("sites", "sites_with_detections"), "Int64"))
    with replacing(folder, project, keep_previous=fit_only) as scratch:
        write_table(table, scratch / SPECIES_TABLE)
        if pooled.plane is not None and (not fit_only or all(_is_done(task, mapped=True) for task in fitted)):
            write_richness({task.name: task.folder / "maps" for task in fitted}, scratch / "maps")
    table.attrs["reused"] = len(tasks) - len(pending)
    _warn_of_unreliable(table)
    return table


def _warn_of_unreliable(table: pd.DataFrame) -> None:
    fitted = table[table["status"] == "fitted"]
    for text, names in fitted.groupby("failed_checks")["species"]:
        failed = FailedChecks.parse(str(text))
        if failed.computation:
            warnings.warn(f"{listing(names)}: {failed.notice}", FailedCheckWarning, stacklevel=4)


def describe_species(table: Any) -> str:
    """The table of `run_species`, for a terminal."""
    width, lines = table["species"].str.len().max(), []
    for row in table.itertuples():
        if row.status == "skipped":
            lines.append(f"{row.species:{width}}  SKIPPED: {row.reason}")
        else:
            found = f"detected at {row.sites_with_detections:,} of {row.sites:,} sites"
            failed = f"; FAILED checks: {row.failed_checks}" * bool(row.failed_checks)
            lines.append(f"{row.species:{width}}  {found}; mean occupancy {row.mean_psi:.2f}{failed}")
    count, reused = (table["status"] == "fitted").sum(), table.attrs["reused"]
    earlier = f" ({reused} in an earlier run, from the same inputs)" * bool(reused)
    return "\n".join([*lines, "", f"Fitted {count} of {len(table)} species{earlier}."])


def _fit_all(batch: _Batch, tasks: Sequence[_Task], scheduler: str | None, processes: bool) -> dict[str, str]:
    """Fit the species, pass on their warnings, and return the reasons of those that were refused."""
    outcomes: Any
    if scheduler is not None and tasks:
        outcomes = distribute(_fit_species, tasks, shared=batch, scheduler=scheduler)
    elif processes and min(len(tasks), parallel.cores()) > 1:
        outcomes = in_processes(_fit_species, tasks, shared=batch)
    else:
        outcomes = (_fit_species(batch, task) for task in tasks)
    reasons: dict[str, str] = {}
    warned: dict[str, list[str]] = {}
    progress.report("Species", 0)
    with closing(outcomes):
        for done, (task, outcome) in enumerate(zip(tasks, outcomes, strict=True), 1):
            reasons |= {} if outcome.refusal is None else {task.name: outcome.refusal}
            for message in outcome.warnings:
                warned.setdefault(message, []).append(task.name)
            progress.report("Species", done / len(tasks))
    for message, names in warned.items():
        warnings.warn(f"{listing(names)}: {message}", GeooccWarning, stacklevel=4)
    return reasons


def _fit_species(batch: _Batch, task: _Task) -> _Outcome:
    project, refusal = batch.project.for_species(task.name), None
    with warnings.catch_warnings(record=True) as caught, progress.listening(None):
        warnings.simplefilter("always", GeooccWarning)
        warnings.simplefilter("ignore", FailedCheckWarning)  # The batch warns, of species from earlier runs too.
        try:
            run_one(project, task.folder, fit_only=batch.fit_only, surveys=task.surveys, mesh=batch.mesh)
            stamp = {"fingerprint": task.fingerprint, "mapped": not batch.fit_only, "files": dict(_digests(task))}
            with staged_file(task.folder / _STAMP) as scratch:
                scratch.write_text(json.dumps(stamp))
        except GeooccError as error:
            refusal = str(error)
    return _Outcome(refusal, [str(one.message) for one in caught])


def _digests(task: _Task) -> Iterator[tuple[str, str]]:
    for path in outputs_in(task.folder):
        with path.open("rb") as file:
            digest = "" if path.suffix in _EDITED_BY_QGIS else hashlib.file_digest(file, "sha256").hexdigest()
        yield path.relative_to(task.folder).as_posix(), digest


def _is_done(task: _Task, *, mapped: bool) -> bool:
    """Whether these inputs were run before, and all that they gave is still there, unchanged."""
    stamp = read_record(task.folder / _STAMP)
    if stamp.get("fingerprint") == task.fingerprint and (stamp.get("mapped") or not mapped):
        with suppress(OSError, KeyError, AttributeError):
            return stamp["files"].items() <= dict(_digests(task)).items()
    return False


def _row(name: str, folder: Path, reason: str | None) -> dict[str, Any]:
    if reason is not None:
        return {"species": name, "status": "skipped", "reason": reason, "folder": ""}
    record = read_record(folder / "fit.json")
    return {
        **{"species": name, "status": "fitted", "reason": "", "folder": folder.name},
        **{key: record["data"][key] for key in ("sites", "sites_with_detections")},
        "mean_psi": pd.read_csv(folder / "fitted.csv", usecols=["psi"])["psi"].mean(),
        **{key: record[key] for key in ("method", "converged")},
        "failed_checks": str(FailedChecks.of(record)),
    }


def _nothing_fitted(reasons: Mapping[str, str]) -> GeooccError:
    distinct = list(dict.fromkeys(reasons.values()))
    lines = [f"{listing(name for name in reasons if reasons[name] == reason)}: {reason}" for reason in distinct]
    return GeooccError(distinct[0] if len(distinct) == 1 else "\n  ".join(["No species could be fitted.", *lines]))

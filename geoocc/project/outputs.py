"""A results folder only ever shows one model: what an earlier one left there goes when the new one arrives."""

import filecmp
import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from geoocc.errors import GeooccWarning
from geoocc.files import duplicate, staged
from geoocc.project.project import Project

MODEL, SPECIES_TABLE, PREVIOUS = "model.geoocc", "species.csv", "previous"
FIT_FILES = (MODEL, "summary.csv", "fitted.csv", "fit.json")
RUN_FILES = ("layers.gpkg", "curves.csv", "report.html")
CV_FILES = ("cv.json", "cv.csv")
SPECIES_HEADER = "species,status,reason,folder"


@contextmanager
def replacing(folder: Path, project: Project, *, keep_previous: bool) -> Iterator[Path]:
    """Yield a scratch folder whose contents take the place of the results in `folder`, in one step.

    Earlier outputs that the block does not write again are deleted. With `keep_previous`, they move to
    `previous/` instead, together with their model, or stay if the model has not changed.
    """
    obsolete: list[Path] = []
    inputs = project.inputs()
    with staged(folder, inputs=inputs, obsolete=obsolete) as scratch:
        yield scratch
        earlier = [path for path in outputs_in(folder) if path not in inputs]
        obsolete += [path for path in _stale_scores(folder, project) if path not in inputs]
        if not (keep_previous and _same_model(folder, scratch)):
            obsolete += earlier
        moving = keep_previous and any(not (scratch / path.relative_to(folder)).exists() for path in obsolete)
        if moving:
            for path in obsolete:
                kept = scratch / PREVIOUS / path.relative_to(folder)
                kept.parent.mkdir(parents=True, exist_ok=True)
                duplicate(path, kept)
            obsolete += outputs_in(folder / PREVIOUS) + _stale_scores(folder / PREVIOUS, None)
    if moving:
        message = f"Results of an earlier model were moved to {folder / PREVIOUS}."
        warnings.warn(message, GeooccWarning, stacklevel=3)


def outputs_in(folder: Path) -> list[Path]:
    """The files that `fit`, `map` and `run` wrote there. Names alone prove nothing without a model beside them."""
    paths = [folder / name for name in FIT_FILES + RUN_FILES] if (folder / MODEL).is_file() else []
    if (table := folder / SPECIES_TABLE).is_file() and SPECIES_HEADER.encode() in table.read_bytes()[:100]:
        paths.append(table)
    if (folder / "maps").is_dir():
        from geoocc.results.maps import find_maps

        paths += [path for one in find_maps(folder / "maps") for path in (one.path, one.path.with_suffix(".qml"))]
    return [path for path in paths if path.is_file()]


def read_record(path: Path) -> dict[str, Any]:
    """A JSON file's entries, or none if it is absent or damaged."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def scores_stamp(project: Project) -> str:
    """What `cv.json` keeps of its project, so that a later fit can tell whether the scores are its own."""
    return f"{project.fingerprint()} {project.surveys['detections']}"


def _stale_scores(folder: Path, project: Project | None) -> list[Path]:
    stamp = read_record(folder / "cv.json").get("project")
    if stamp is None or (project is not None and stamp == scores_stamp(project)):
        return []
    return [folder / name for name in CV_FILES if (folder / name).is_file()]


def _same_model(folder: Path, scratch: Path) -> bool:
    old, new = folder / MODEL, scratch / MODEL
    return old.is_file() and new.is_file() and filecmp.cmp(old, new, shallow=False)

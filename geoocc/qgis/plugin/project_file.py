"""The project file that the fit algorithm writes, and the folder of layers beside it."""

from __future__ import annotations

import itertools
import json
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

NAME = "qgis-fit.toml"
_HEADER = f"# Written by the geoocc plugin for QGIS. To repeat the run, in this folder: geoocc run {NAME} --out .\n"


def to_toml(tables: Mapping[str, Mapping[str, Any]], folder: Path) -> str:
    """TOML without the empty tables and the values that are None. Paths inside `folder` are made relative to it."""

    def pairs(table: Mapping[str, Any]) -> list[str]:
        return [f"{key(name)} = {value(item)}" for name, item in table.items() if item is not None]

    def key(name: str) -> str:
        return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else value(name)

    def value(item: Any) -> str:
        if isinstance(item, Path):
            return value((item.relative_to(folder) if item.is_relative_to(folder) else item).as_posix())
        if isinstance(item, Mapping):
            return "{ " + ", ".join(pairs(item)) + " }"
        if isinstance(item, list):
            return "[" + ", ".join(map(value, item)) + "]"
        if not isinstance(item, str):
            return json.dumps(item)
        # Never \n or \t, which geoocc would take for part of a Windows path.
        escaped = item.replace("\\", "\\\\").replace('"', '\\"')
        return '"' + re.sub(r"[\x00-\x1f\x7f]", lambda found: f"\\u{ord(found[0]):04x}", escaped) + '"'

    filled = {name: lines for name, table in tables.items() if (lines := pairs(table))}
    return _HEADER + "".join("\n".join(["", f"[{name}]", *lines, ""]) for name, lines in filled.items())


@dataclass(frozen=True)
class Draft:
    """Where one run's project file and exported layers go."""

    project: Path
    layers: Path


@contextmanager
def drafting(folder: Path) -> Iterator[Draft]:
    """Make room for a run in `folder`. If the block writes no model, the folder is left as it was.

    Otherwise the draft becomes `NAME`. An earlier project file, which the user may have edited, gets a number, and
    its layers stay where they are.
    """
    created = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    layers = _vacant(folder, "inputs-{}")
    layers.mkdir()
    draft = Draft(folder / f"running-{layers.name}.toml", layers)
    before = _model_version(folder)
    try:
        yield draft
    finally:
        # The model decides, not the exit status: Cancel may come just after geoocc has put its results in place.
        if _model_version(folder) != before:
            if (folder / NAME).exists():
                (folder / NAME).rename(_vacant(folder, "qgis-fit-earlier-{}.toml"))
            draft.project.rename(folder / NAME)
            _remove_if_empty(layers)
        else:
            draft.project.unlink(missing_ok=True)
            shutil.rmtree(layers, ignore_errors=True)
            if created:
                _remove_if_empty(folder)


def _model_version(folder: Path) -> tuple[int, int] | None:
    model = folder / "model.geoocc"
    return (model.stat().st_mtime_ns, model.stat().st_ino) if model.is_file() else None


def _vacant(folder: Path, pattern: str) -> Path:
    return next(path for number in itertools.count(1) if not (path := folder / pattern.format(number)).exists())


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()

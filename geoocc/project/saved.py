"""What is made from saved models: maps, zone summaries and comparisons."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from geoocc.errors import GeooccError
from geoocc.files import PathLike, staged_file
from geoocc.gis import styles
from geoocc.project.outputs import MODEL
from geoocc.project.project import layer_files
from geoocc.project.steps import write_features
from geoocc.results.comparison import compare
from geoocc.results.storage import load
from geoocc.results.verdicts import FailedChecks
from geoocc.surveys import write_table

_MAP_OPTIONS = ("only", "seasons", "change", "logit")


def map_model(
    model: PathLike, out: PathLike | None, *, covariates: Mapping[str, str], **options: Any
) -> tuple[list[Path], FailedChecks]:
    """Write maps into `out`/maps. Returns their paths, and the model's failed checks.

    Options that are None come from the [maps] that the model was fitted with.
    """
    fit, home = load(model), _model_file(model).parent
    folder = home if out is None else Path(out).expanduser()
    if covariates and out is None:
        raise GeooccError("A scenario's maps would replace the model's own. Give them a folder with --out.")
    saved = {key: value for key, value in fit.record.get("maps", {}).items() if key in _MAP_OPTIONS}
    given = {key: value for key, value in options.items() if value is not None}
    if "only" in given:
        given["only"] = [name.strip() for text in given["only"] for name in _split(text)]
    if given.keys() & {"only", "seasons"}:  # A saved change would add maps that were not asked for.
        saved.pop("change", None)
    paths = fit.write_maps(folder / "maps", covariates=_scenario(covariates), **saved | given)
    return paths, FailedChecks.of(fit.record)


def zone_model(
    model: PathLike, polygons: str, out: PathLike | None, *, covariates: Mapping[str, str], **options: Any
) -> tuple[pd.DataFrame, Path, FailedChecks]:
    """Write the zones as a table or a styled layer. Returns their main columns, the file and the failed checks."""
    fit = load(model)
    path = _model_file(model).with_name("zones.gpkg") if out is None else Path(out)
    zones = fit.zones(polygons, covariates=_scenario(covariates), **options)
    inputs = [_model_file(model), *fit.inputs, *layer_files(polygons), *covariates.values()]
    write_features(path, "zones", zones, styles.polygons_style("mean"), inputs=inputs)
    main = ["zone", *["season"] * (len(fit.model.seasons) > 1), "mean", "lower", "upper", "change", "p_decline"]
    return pd.DataFrame(zones[[column for column in main if column in zones]]), path, FailedChecks.of(fit.record)


def compare_models(models: Sequence[PathLike], out: PathLike | None) -> pd.DataFrame:
    """The comparison, which is also written to `out` if that is given."""
    table = compare(models)
    if out is not None:
        inputs = [path for model in models for path in (_model_file(model), *load(model).inputs)]
        with staged_file(out, inputs=inputs) as scratch:
            write_table(table, scratch)
    return table


def _model_file(model: PathLike) -> Path:
    path = Path(model).expanduser()
    return path / MODEL if path.is_dir() else path


def _split(text: str) -> list[str]:
    """Commas separate names, except in the name of a term, such as spatial(by=x, time='ar1')."""
    return [text] if "(" in text else text.split(",")


def _scenario(covariates: Mapping[str, str]) -> dict[str, Any]:
    """A number, rather than a path, holds everywhere."""
    scenario: dict[str, Any] = dict(covariates)
    for name, text in covariates.items():
        with suppress(ValueError):
            scenario[name] = float(text)
    return scenario

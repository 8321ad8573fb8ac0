"""Several models of the same surveys, side by side."""

import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from geoocc.errors import GeooccError, listing
from geoocc.files import PathLike
from geoocc.results.fit import Fit
from geoocc.results.storage import load

Source = Fit | PathLike
_BAYESIAN = ["waic", "waic_difference", "waic_difference_se", "waic_parameters", "dic", "log_marginal_likelihood"]
_LIKELIHOOD = ["aic", "aic_difference", "aic_weight", "log_likelihood", "parameters"]


def compare(*fits: Source | Iterable[Source] | Mapping[str, Source]) -> pd.DataFrame:
    """Rank models that were fitted to the same rows, best first.

    Parameters
    ----------
    *fits
        Fits or paths of saved models: one by one, in a sequence, or in a mapping from their names.

    Returns
    -------
    DataFrame
        A row per model. Bayesian fits are ranked by `waic`, with its difference from the best and that difference's
        standard error, and also give `dic` and `log_marginal_likelihood`. Maximum-likelihood fits follow, ranked among
        themselves by `aic`: the two criteria are not on one scale.
    """
    named = _named(fits)
    first = next(iter(named))
    for name, fit in named.items():
        if fit.record["data"]["digest"] != named[first].record["data"]["digest"]:
            raise GeooccError(
                f"'{first}' and '{name}' were fitted to different rows, so their scores cannot be compared: "
                f"{_difference(first, named[first], name, fit)}. Fit every model to the same surveys. With "
                '`missing = "drop"`, first remove the rows that lack a covariate of any of the models.'
            )
    rows = []
    for criterion in ("waic", "aic"):
        rows += _ranked({name: fit for name, fit in named.items() if criterion in fit.record}, criterion)
    table = pd.DataFrame(rows)
    leading = ["model", "method", "rank", *_BAYESIAN, *_LIKELIHOOD, "failed_checks"]
    formulas = ["occupancy", "detection", "colonisation", "extinction"]
    return table[[column for column in leading + formulas if column in table]]


def _named(given: Iterable[Any]) -> dict[str, Fit]:
    pairs: list[tuple[Any, Any]] = []
    for one in given:
        if isinstance(one, Mapping):
            pairs += one.items()
        else:
            several = isinstance(one, Iterable) and not isinstance(one, str | pd.DataFrame)
            pairs += [(None, source) for source in (one if several else [one])]
    if not pairs:
        raise GeooccError("There are no models to compare. Give fits, or the paths of their model.geoocc files.")
    names = []
    for number, (name, source) in enumerate(pairs, 1):
        if not isinstance(source, Fit | str | os.PathLike):
            raise GeooccError(f"Model {number} is a {type(source).__name__}, but compare() takes fits or their paths.")
        names.append(
            str(name) if name is not None else f"model {number}" if isinstance(source, Fit) else _title(source)
        )
    named: dict[str, Fit] = {}
    for number, (name, (_, source)) in enumerate(zip(names, pairs, strict=True), 1):
        label = name if names.count(name) == 1 or isinstance(source, Fit) else os.fspath(source)
        named[f"{label} ({number})" if label in named else label] = source if isinstance(source, Fit) else load(source)
    return named


def _title(source: PathLike) -> str:
    path = Path(source).absolute()
    return path.parent.name if path.name == "model.geoocc" else path.name.removesuffix(".geoocc")


def _ranked(fits: dict[str, Fit], criterion: str) -> list[dict[str, Any]]:
    order, rows = sorted(fits, key=lambda name: fits[name].record[criterion]), []
    for rank, name in enumerate(order, 1):
        fit, best = fits[name], fits[order[0]]
        record = fit.record
        row = {"model": name, "method": record["method"], "rank": rank, **record["formulas"]}
        row |= {score: record[score] for score in _BAYESIAN + _LIKELIHOOD if score in record}
        row[f"{criterion}_difference"] = record[criterion] - best.record[criterion]
        row["failed_checks"] = ", ".join(check["name"] for check in record["checks"] if not check["passed"])
        if criterion == "waic":
            # A site's seasons are not independent evidence, so sites are the units.
            by_site = (fit.cells["waic"] - best.cells["waic"]).groupby(fit.cells["site"]).sum()
            row["waic_difference_se"] = math.sqrt(len(by_site)) * by_site.std()
        else:
            odds = sum(math.exp((best.record["aic"] - other.record["aic"]) / 2) for other in fits.values())
            row |= {"aic_weight": math.exp(-row["aic_difference"] / 2) / odds, "parameters": fit.model.coefficients}
        rows.append(row)
    return rows


def _difference(name: str, fit: Fit, other_name: str, other: Fit) -> str:
    """The first way in which two fits' rows differ."""
    tables = [one.fitted()[["site", "season"]].join(one.cells[["trials", "detections"]]) for one in (fit, other)]
    for column in ("site", "season"):
        ours, theirs = (table[column] for table in tables)
        extras = {name: ours[~ours.isin(theirs)], other_name: theirs[~theirs.isin(ours)]}
        found = [
            f"only '{owner}' has {column} {listing(extra.replace('', '(unnamed)'), 5)}"
            for owner, extra in extras.items()
            if len(extra)
        ]
        if found:
            return ", and ".join(found)
    both = tables[0].merge(tables[1], how="outer", on=["site", "season"]).fillna(0)
    for column, what in (("trials", "visits or trials"), ("detections", "detections")):
        ours, theirs = both[f"{column}_x"], both[f"{column}_y"]
        if (ours != theirs).any():
            return (
                f"the {what} differ at site {listing(both['site'][ours != theirs], 5)} "
                f"({ours.sum():,.0f} against {theirs.sum():,.0f} in all)"
            )
    return "they have the same totals, but group them into visits or order the seasons differently"

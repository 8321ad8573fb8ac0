"""Several models of the same surveys, side by side."""

import math
import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from geoocc.errors import GeooccError, GeooccWarning, listing
from geoocc.files import PathLike
from geoocc.results.fit import Fit
from geoocc.results.storage import load
from geoocc.results.verdicts import FailedChecks, FailedCheckWarning

Source = Fit | PathLike
_BAYESIAN = [
    "waic",
    "waic_difference",
    "waic_difference_se",
    "waic_error",
    "waic_parameters",
    "dic",
    "log_marginal_likelihood",
]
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
        themselves by `aic`: the two criteria are not on one scale. A fit whose score cannot be trusted comes last,
        with no `rank` and no differences, and `not_ranked` says why.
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
    reasons = _reasons_not_to_rank(named)
    rows = []
    for criterion in ("waic", "aic"):
        sound = {name: fit for name, fit in named.items() if name not in reasons and _criterion(fit) == criterion}
        rows += _ranked(sound, criterion)
    for name, reason in reasons.items():
        rows.append(_row(name, named[name]) | {"not_ranked": reason})
        category = FailedCheckWarning if FailedChecks.of(named[name].record).computation else GeooccWarning
        warnings.warn(_refusal(name, reason), category, stacklevel=2)
    table = pd.DataFrame(rows).astype({"rank": "Int64"})
    leading = ["model", "method", "rank", *_BAYESIAN, *_LIKELIHOOD, "failed_checks", "not_ranked"]
    formulas = ["occupancy", "detection", "colonisation", "extinction"]
    return table[[column for column in leading + formulas if column in table]]


def describe_comparison(table: pd.DataFrame) -> str:
    """The table of `compare` for a terminal, with the reasons for missing ranks below it."""
    shown = table.drop(columns="not_ranked").assign(rank=table["rank"].astype("string").fillna(""))
    text = shown.to_string(index=False, float_format="{:.2f}".format, na_rep="")
    refusals = [_refusal(name, why) for name, why in zip(table["model"], table["not_ranked"], strict=True) if why]
    return "\n".join([text, "", *refusals]) if refusals else text


def _refusal(name: str, reason: str) -> str:
    return f"'{name}' is not ranked. {reason}"


def _criterion(fit: Fit) -> str:
    return "aic" if fit.record["method"] == "ml" else "waic"


def _waic_error(fit: Fit) -> float | None:
    """How far an approximate WAIC may be from the exact one, if that was measured."""
    return fit.record["diagnostics"].get("waic_error")


def _reasons_not_to_rank(fits: dict[str, Fit]) -> dict[str, str]:
    reasons = {}
    for name, fit in fits.items():
        failed = FailedChecks.of(fit.record).computation
        if failed:
            reasons[name] = (
                f"It failed {' and '.join(failed)}, so its scores are unreliable. Follow the check's advice."
            )
        elif not math.isfinite(fit.record[_criterion(fit)]):
            reasons[name] = f"Its {_criterion(fit).upper()} is not a finite number."
    methods = {fit.record["method"] for name, fit in fits.items() if name not in reasons and _criterion(fit) == "waic"}
    if len(methods) > 1:
        for name, fit in fits.items():
            if name not in reasons and fit.record["method"] == "laplace" and _waic_error(fit) is None:
                reasons[name] = (
                    "Its WAIC comes from the Laplace approximation with no measure of its error, so it may differ "
                    "from an exact method's by the method alone. Fit it again."
                )
    return {name: reasons[name] for name in fits if name in reasons}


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


def _row(name: str, fit: Fit) -> dict[str, Any]:
    """What can be said of a fit by itself."""
    record = fit.record
    row = {"model": name, "method": record["method"], "rank": None, **record["formulas"]}
    row |= {score: record[score] for score in _BAYESIAN + _LIKELIHOOD if score in record}
    row |= {"failed_checks": str(FailedChecks.of(record)), "not_ranked": ""}
    if _criterion(fit) == "aic":
        row |= {"aic_difference": math.nan, "aic_weight": math.nan, "parameters": fit.model.coefficients}
    else:
        row |= {"waic_difference": math.nan, "waic_difference_se": math.nan}
    if _waic_error(fit) is not None:
        row["waic_error"] = _waic_error(fit)
    return row


def _ranked(fits: dict[str, Fit], criterion: str) -> list[dict[str, Any]]:
    order, rows = sorted(fits, key=lambda name: fits[name].record[criterion]), []
    for rank, name in enumerate(order, 1):
        fit, best = fits[name], fits[order[0]]
        difference = fit.record[criterion] - best.record[criterion]
        row = _row(name, fit) | {"rank": rank, f"{criterion}_difference": difference}
        if criterion == "waic":
            row["waic_difference_se"] = 0.0 if rank == 1 else _difference_error(fit, best)
        else:
            odds = sum(math.exp((best.record["aic"] - other.record["aic"]) / 2) for other in fits.values())
            row["aic_weight"] = math.exp(-difference / 2) / odds
        rows.append(row)
    return rows


def _difference_error(fit: Fit, best: Fit) -> float:
    """The standard error of a difference in WAIC, with the error of any approximation on either side."""
    # A site's seasons are not independent evidence, so sites are the units.
    by_site = (fit.cells["waic"] - best.cells["waic"]).groupby(fit.cells["site"]).sum()
    sampling = math.sqrt(len(by_site)) * by_site.std()
    return math.hypot(sampling, _waic_error(fit) or 0.0, _waic_error(best) or 0.0)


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

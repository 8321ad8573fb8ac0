"""The table of estimates, and the text that a person reads after a fit."""

from textwrap import fill

import numpy as np
import pandas as pd
from scipy.special import ndtri

from geoocc.results.fit import Fit
from geoocc.results.scores import statistics

METHOD_NAMES = {
    "laplace": "the integrated Laplace approximation",
    "mcmc": "exact sampling (MCMC)",
    "importance": "exact importance resampling",
    "ml": "maximum likelihood",
}
SCORE_NAMES = {
    "waic": "WAIC",
    "dic": "DIC",
    "log_marginal_likelihood": "log marginal likelihood",
    "log_likelihood": "log-likelihood",
    "aic": "AIC",
}


def summarise(fit: Fit) -> pd.DataFrame:
    """`summary.csv`: part by part, coefficients and then hyperparameters."""
    if fit.record["method"] == "ml":
        estimate, error = (np.array(fit.record["diagnostics"][name]) for name in ("estimate", "standard_error"))
        reach = ndtri(0.975) * error
        columns = {
            "mean": estimate,
            "sd": error,
            "lower": estimate - reach,
            "median": estimate,
            "upper": estimate + reach,
        }
    else:
        columns = statistics(fit.trace.reshape(-1, fit.trace.shape[2]).T)
    table = pd.DataFrame(fit.model.parameters, columns=["part", "term", "parameter"]).assign(**columns)
    place = {name: index for index, name in enumerate(fit.model.parts)}
    return table.sort_values("part", key=lambda parts: parts.map(place), kind="stable", ignore_index=True)


def describe(fit: Fit) -> str:
    """The data, the method, the estimates, the scores and the failed checks."""
    record, data, model = fit.record, fit.record["data"], fit.model
    seasons = f", {data['seasons']} seasons" * (data["seasons"] > 1)
    lines = [
        f"{data['sites']:,} sites{seasons}, {data['visits']:,} visits; "
        f"detected at {data['sites_with_detections']:,} sites.",
        *(f"Left out: {what} ({count:,})." for what, count in record["dropped"].items() if count),
        *([f"Coordinates: {record['crs']}."] if record["crs"] else []),
        f"Fitted by {METHOD_NAMES[record['method']]}, because {record['reason']}."
        + " It did NOT converge." * (not record["converged"]),
    ]
    table = summarise(fit)
    labels = table["term"].where(table["parameter"] == "coefficient", table["term"] + " " + table["parameter"])
    width = max(labels.str.len().max(), 12)
    for name, part in model.parts.items():
        lines += ["", f"{name} ~ {part.formula}", f"  {'':{width}} {'median':>11}   95% interval"]
        for label, row in zip(labels, table.itertuples(), strict=True):
            if row.part == name:
                show = model.plane.format if row.parameter == "range" and model.plane else "{:.3g}".format
                lines.append(f"  {label:{width}} {show(row.median):>11}   {show(row.lower)} to {show(row.upper)}")
    lines.append("")
    for name, found in record.get("equilibrium", {}).items():
        lines.append(
            f"Equilibrium occupancy {name.replace('_', ' ')}: {found['mean']:.3f} "
            f"({found['lower']:.3f} to {found['upper']:.3f})."
        )
    lines.append(
        "Scores: "
        + ", ".join(f"{title} {record[name]:.1f}" for name, title in SCORE_NAMES.items() if name in record)
        + "."
    )
    failed = [check for check in record["checks"] if not check["passed"]]
    lines.append(f"Checks: {len(record['checks']) - len(failed)} passed, {len(failed)} failed.")
    for check in failed:
        text = f"FAILED {check['name']}: {check['message']} {check['advice']}"
        lines.append(fill(text, 100, initial_indent="  ", subsequent_indent="    "))
    return "\n".join(lines)

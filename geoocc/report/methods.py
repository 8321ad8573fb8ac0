"""The methods, in words that a report could quote. Every statement is read from the fit."""

import re
from collections.abc import Iterable

from geoocc.gis.regions import Regions
from geoocc.model.blocks import TREND_SD
from geoocc.model.fixed import EFFECT_SD, INTERCEPT_SD
from geoocc.model.layers import linked_layers
from geoocc.model.model import Model, Part
from geoocc.model.terms import AnyTerm, Grouped, Regional, Smooth, Spatial, Statement
from geoocc.report.drawing import number
from geoocc.results.fit import Fit
from geoocc.results.summary import SCORE_NAMES

_VISIT_DESIGNS = {
    "removal": "Visits to a site stopped at the first detection of the season (a removal design).",
    "mixed": "Visits ended more often after a first detection than after a miss, as in a partial removal design.",
    "conditional": "Visits went on more often after a first detection than after a miss, as in a conditional design.",
}


def methods(fit: Fit) -> list[str]:
    """Paragraphs on the data and the model, on the priors and the fitting, and on the checks and the software."""
    priors = [] if fit.record["method"] == "ml" else _priors(fit.model)
    return [" ".join(one) for one in (_data(fit) + _model(fit.model), priors + _fitting(fit), _closing(fit))]


def _join(words: Iterable[str]) -> str:
    *most, last = words
    return f"{', '.join(most)} and {last}" if most else last


def _data(fit: Fit) -> list[str]:
    data, labels = fit.record["data"], fit.model.seasons
    span = f" ({labels[0]} to {labels[-1]})" * fit.model.ordered
    trials = int(fit.cells["trials"].sum())
    sentences = [
        f"We analysed {data['visits']:,} visits to {data['sites']:,} sites"
        + f" over {len(labels)} seasons{span}" * (len(labels) > 1)
        + f"; the species was detected at {data['sites_with_detections']:,} of the sites."
    ]
    if trials != data["visits"]:
        sentences.append(f"Detections were modelled as binomial counts, out of {trials:,} trials in all.")
    if design := _VISIT_DESIGNS.get(fit.record.get("visit_design", "fixed")):
        sentences.append(design)
    if dropped := [f"{what} ({count:,})" for what, count in fit.record["dropped"].items() if count]:
        sentences.append(f"We left out: {_join(dropped)}.")
    return sentences


def _model(model: Model) -> list[str]:
    kind = {
        "static": "an occupancy model"
        + " in which, given its terms, a site's states in different seasons are independent" * (len(model.seasons) > 1),
        "autologistic": "an auto-logistic occupancy model, in which a site's true state depends on that of the "
        "season before",
        "dynamic": "a dynamic occupancy model of first-season occupancy, colonisation and extinction",
    }[model.kind]
    formulas = "; ".join(f"{name} ~ {part.formula}" for name, part in model.parts.items())
    sentences = [
        f"We fitted {kind}.",
        "It allows for imperfect detection, and assumes that there are no false detections and that a site's state "
        "does not change within a season.",
        f"The linear predictors, on the logit scale, were: {formulas}.",
    ]
    if "scale(" in formulas:
        sentences.append("Covariates under scale() were standardised by their mean and standard deviation.")
    sentences += [f"In {part.name}, the term {term.name} was {_term(term)}." for part, term in model.terms]
    sentences += [_neighbours(name, model.regions[name]) for name in linked_layers(model)]
    if model.mesh and model.plane and any(isinstance(term, Spatial) for _, term in model.terms):
        sentences.append(
            "Fields had smoothness 1 and were represented by the SPDE method on a triangular mesh of "
            f"{len(model.mesh.nodes):,} nodes, in {model.plane.describe()}."
        )
        if barrier := model.mesh.barrier:
            sentences.append(
                f"Inside barriers their range was multiplied by {barrier.share:g} (Bakka and others, 2019)."
            )
    return sentences


def _neighbours(name: str, regions: Regions) -> str:
    if not regions.neighbours_given:
        return f"Regions of {name} were neighbours if they touched, even at a corner."
    added, removed = regions.edits()
    return (
        f"We supplied the neighbour graph of {name} (links: {len(regions.pairs):,}; added between regions that do not "
        f"touch: {added:,}; removed between regions that do: {removed:,})."
    )


def _term(term: AnyTerm) -> str:
    if isinstance(term, Spatial):
        times = {"ar1": ", first-order autoregressive between seasons", "iid": ", independent in each season"}
        words = "a Matérn Gaussian field" + times.get(term.time or "", "")
    elif isinstance(term, Smooth):
        # The axis of a heavy-tailed covariate holds its median and spread in full precision.
        axis = re.sub(r"\d+\.\d{7,}", lambda long: f"{float(long[0]):.6g}", term.expression)
        words = f"a second-order random walk over {term.size} knots of {axis}"
    elif isinstance(term, Regional):
        words = f"a scaled Besag-York-Mollié (BYM2) effect over the {term.size:,} regions of {term.group}"
    elif isinstance(term, Grouped):
        words = f"an independent normal effect for each of the {term.size:,} levels of {term.group}"
    else:
        words = f"a first-order autoregressive effect of {term.group}"
    return f"a varying coefficient of {term.by}, modelled as {words}" if term.by else words


def _priors(model: Model) -> list[str]:
    parts = list(model.parts.values())
    chosen = [clause for part in parts for clause in _chosen(part)]
    sentences = []
    if chosen:
        sentences.append(f"Priors, given by their location and scale (the SD, if normal), were {_join(chosen)}.")
    if any(name not in part.priors for part in parts for name in part.coefficient_names):
        sentences.append(
            f"{'Other coefficients' if chosen else 'Coefficients'} had normal priors centred on zero, with SD "
            f"{INTERCEPT_SD:g} for each predictor's mean logit and SD {EFFECT_SD:g} for each difference between "
            "classes"
            + ", for the auto-logistic term," * (model.kind == "autologistic" and _lag_by_default(parts[0]))
            + " and for the effect of one standard deviation of each other covariate, net of those before it."
        )
        sentences.append("The means and standard deviations behind these priors discounted any extreme outliers.")
    stated = [
        f"{_join(_statement(one, model) for one in term.priors if one.parameter != 'mix')} for {part.name} {term.name}"
        for part, term in model.terms
    ]
    if stated:
        sentences.append(f"Penalised-complexity priors were set by {'; '.join(stated)}.")
    if any(isinstance(term, Regional) for _, term in model.terms):
        sentences.append("The spatially structured share of a regional effect's variance was uniform on (0, 1).")
    if any(isinstance(term, Smooth) for _, term in model.terms):
        sentences.append(f"A smooth's linear part had a normal prior with SD {TREND_SD:g} per SD of its knots.")
    return sentences


def _lag_by_default(part: Part) -> bool:
    return part.autologistic not in part.priors


def _chosen(part: Part) -> list[str]:
    users: dict[str, list[str]] = {}
    for name, prior in part.priors.items():
        users.setdefault(str(prior), []).append(name)
    return [
        f"{prior} for every {part.name} coefficient"
        if len(names) == len(part.coefficient_names)
        else f"{prior} for {part.name} {', '.join(names)}"
        for prior, names in users.items()
    ]


def _statement(statement: Statement, model: Model) -> str:
    value = number(statement.value)
    if statement.parameter == "range" and model.plane:
        value = model.plane.format(statement.value)
    event = {"range": "range <", "sigma": "sigma >", "rho": "|rho| >"}[statement.parameter]
    return f"P({event} {value}) = {statement.probability:g}"


def _fitting(fit: Fit) -> list[str]:
    method, found = fit.record["method"], fit.record["diagnostics"]
    if method == "ml":
        how = (
            "Parameters were estimated by maximum likelihood, with Wald intervals; predictions carry the uncertainty "
            f"of {fit.draws.shape[1]:,} draws from the estimates' asymptotic normal distribution."
        )
    elif method == "mcmc":
        how = (
            f"The posterior was sampled by Markov chain Monte Carlo, in {found['chains']} chains of "
            f"{found['iterations']:,} iterations after warm-up (largest R-hat {found['r_hat']:.3f}, smallest "
            f"effective sample size {found['effective_size']:,.0f})."
        )
    elif method == "importance":
        how = (
            "The posterior was sampled by Pareto-smoothed importance resampling "
            f"(Pareto k {found['pareto_k']:.2f}, effective sample size {found['effective_size']:,.0f})."
        )
    else:
        how = (
            "The posterior was found by a Laplace approximation with a correction to its mean"
            + ", integrated numerically over the hyperparameters" * bool(fit.model.terms)
            + "."
        )
        if "interval_error" in found:  # an older saved model has no such measure
            how += (
                " Short exact chains put its largest error, at an end of a 95% interval, at "
                f"{found['interval_error']:.2f} posterior SD."
            )
    sentences = ["The true occupancy states were summed out of the likelihood.", how]
    if method != "ml":
        draws = fit.draws.shape[1]
        sentences.append(f"Predictions are means and 95% equal-tailed credible intervals of {draws:,} joint draws.")
    return sentences + ["The fit did not converge."] * (not fit.record["converged"])


def _closing(fit: Fit) -> list[str]:
    record, versions = fit.record, dict(fit.record["versions"])
    failed = [check["name"] for check in record["checks"] if not check["passed"]]
    passed = [check["name"] for check in record["checks"] if check["passed"]]
    verdicts = [
        f"{verb} the checks of {_join(names)}" for verb, names in (("failed", failed), ("passed", passed)) if names
    ]
    scores = [f"{title} {record[name]:,.1f}" for name, title in SCORE_NAMES.items() if name in record]
    own, python = versions.pop("geoocc"), versions.pop("python")
    libraries = ", ".join(f"{name} {version}" for name, version in versions.items())
    return [
        *([f"The model {'; it '.join(verdicts)}."] if verdicts else []),
        *([f"Its scores were {_join(scores)}."] if scores else []),
        f"The analysis used geoocc {own} with random seed {record['seed']}, on Python {python} ({libraries}).",
    ]

"""The pass-or-fail list that follows every fit."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from geoocc.errors import listing
from geoocc.gis.ground import diameter
from geoocc.gis.triangles import edge_lengths
from geoocc.model.design import Design
from geoocc.model.terms import Spatial
from geoocc.model.trends import SEASONS_FOR_NOISE, written_name
from geoocc.results.estimability import led_by_prior, unbounded
from geoocc.results.fit import Fit
from geoocc.results.residuals import MORAN_SITES, morans_i, predictive_test, quantile_residuals
from geoocc.results.scores import batches
from geoocc.results.seasonal import season_test
from geoocc.results.sequential import first_detection_residuals, sequential_test
from geoocc.results.verdicts import Check, verdict
from geoocc.surveys.stopping import Schedule, recognise_schedule

EDGES_PER_RANGE = 3
REPEATS = 10
LEVEL = 0.005  # of each statistical test
# A large survey makes any flaw significant, so a failure must also be at least this big.
_DISPERSION, _MISCOUNT, _MORAN = 1.05, 0.1, 0.01
_FEWEST_SITES = 20  # for Moran's I
_WIDEST_FACTOR = 2.0  # between the ends of the interval of the number of occupied sites, past which it says little
_FACTOR_DRAWS = 200  # enough to place the ends of that interval


def run_checks(design: Design, fit: Fit) -> None:
    """Fill the record's `checks` and the tests behind them, and add `residual` to `fit.cells`."""
    random, draws = np.random.default_rng([fit.record["seed"], 1]), fit.draws
    if design.flat:  # under separation, draws from the asymptotic normal mean nothing
        draws = np.broadcast_to(draws.mean(axis=1, keepdims=True, dtype=float), draws.shape)
    schedule = recognise_schedule(design.surveys)
    fit.record["visit_design"] = schedule.kind
    if schedule.kind == "fixed":
        residuals = quantile_residuals(design.histories, draws[:, 0], random)
    else:
        residuals = first_detection_residuals(design.histories, schedule, draws[:, 0], random)
    fit.cells["residual"] = residuals[design.cells.surveyed]
    fit.record["checks"] += [
        *_fields(design, fit),
        *([] if design.flat else [_priors(design, fit)]),
        _separation(design, fit),
        _repeats(design, fit, schedule),
        *_histories(design, fit, schedule, draws, random),
        *_seasons(design, fit, schedule, draws),
        *_autocorrelation(design, fit, random),
    ]


def _fields(design: Design, fit: Fit) -> Iterator[Check]:
    model, xy = design.model, design.surveys.xy
    ranges = {
        f"{part.name} {term.name}": float(np.median(fit.hyperparameters[term.first_hyperparameter]))
        for part, term in model.terms
        if isinstance(term, Spatial)
    }
    if not ranges:
        return
    assert model.mesh is not None and model.plane is not None and xy is not None
    mesh, show, extent = model.mesh, model.plane.format, diameter(xy)
    edge = float(np.median(edge_lengths(mesh.nodes[mesh.triangles[mesh.locate(xy)[0]]])))
    name, shortest = min(ranges.items(), key=lambda item: item[1])
    yield verdict(
        "mesh",
        shortest >= EDGES_PER_RANGE * edge,
        f"The range of {name}, {show(shortest)}, spans {shortest / edge:.1f} mesh edges at the sites, where they are "
        f"about {show(edge)} long. It should span at least {EDGES_PER_RANGE}.",
        f"The mesh is too coarse to draw this field. Set max_edge to {show(float(f'{shortest / 5:.2g}'))} or less. If "
        "the range then shrinks again, the variation is between single sites, and iid() describes it better.",
    )
    name, longest = max(ranges.items(), key=lambda item: item[1])
    yield verdict(
        "range",
        longest <= extent,
        f"The range of {name}, {show(longest)}, is {'within' if longest <= extent else 'beyond'} the extent of the "
        f"sites, {show(extent)}.",
        "Such a field is only a broad trend, so its range and sigma cannot be told apart. Put the coordinates or a "
        "covariate with that trend in the formula, or remove the field.",
    )


def _priors(design: Design, fit: Fit) -> Check:
    uninformed, pulled = led_by_prior(design, fit)
    found = [f"The data add little to the prior for: {listing(uninformed)}."] * bool(uninformed)
    found += [f"The prior pulls against the data for: {listing(pulled)}."] * bool(pulled)
    return verdict(
        "priors",
        not found,
        " ".join(found) or "The data, and not the priors, decide the estimates that matter.",
        "Do not report these as findings. Check that their priors say what you believe, in the right units, and fit "
        "again with wider ones to see whether the map changes. Remove a term that the data cannot inform.",
    )


def _separation(design: Design, fit: Fit) -> Check:
    pinned, names = unbounded(design, fit)
    found = [
        f"The data push {part} to {value} everywhere, so it cannot be estimated." for part, value in pinned.items()
    ]
    if names:
        found.append(
            f"These cannot be estimated from the data, which set no limit on them: {listing(names)}. Usually a "
            "covariate or class separates the sites or visits with detections from those without."
        )
    meaning = (
        'Their estimates, standard errors and maps mean nothing; method = "auto" keeps them finite.'
        if design.flat
        else "Their size, and the map where they apply, come from the prior."
    )
    return verdict(
        "separation",
        not found,
        " ".join(found) or "No sign of separation, or of a probability pinned at 0 or 1.",
        f"{meaning} Merge classes in which the species was always or never found, remove a covariate that gives away "
        "the result, or add sites and visits.",
    )


def _repeats(design: Design, fit: Fit, schedule: Schedule) -> Check:
    seen, repeats = (int((fit.cells["detections"] >= least).sum()) for least in (1, 2))
    enough = repeats >= min(REPEATS, max(seen / 2, 3))
    if schedule.kind in ("removal", "mixed") and not enough:
        return _misses(design, fit, seen)
    return verdict(
        "repeat detections",
        enough,
        f"The species was detected more than once at {repeats:,} of the {seen:,} {_units(fit)} where it was found.",
        "That is too few repeat detections to tell a rare species from one that is hard to detect, so the level of "
        "occupancy is uncertain. Add visits, keep the detection formula simple, or give detection a prior from another "
        "study.",
    )


def _misses(design: Design, fit: Fit, seen: int) -> Check:
    """With no repeats, detection is known only from how fast first detections fall off from one visit to the next."""
    histories, surveyed = design.histories, design.cells.surveyed
    runs = batches(len(histories.cell), min(_FACTOR_DRAWS, fit.draws.shape[1]))
    occupied = [histories.states(fit.draws[:, run].astype(float)).occupied[surveyed].sum(axis=0) for run in runs]
    fewest, most = np.quantile(np.concatenate(occupied), [0.025, 0.975])
    return verdict(
        "repeat detections",
        most <= _WIDEST_FACTOR * fewest,
        f"Visits stopped at a first detection, so detection is estimated from how soon that came. The species was "
        f"found at {seen:,} {_units(fit)}, and is estimated to have been at {fewest:,.0f} to {most:,.0f}.",
        "First detections fall off too little from one visit to the next to tell how many were missed, so the level of "
        "occupancy is uncertain. Allow more visits before giving up, go on after a detection at some sites, or give "
        "detection a prior from another study.",
    )


def _units(fit: Fit) -> str:
    return "sites" if len(fit.model.seasons) == 1 else "site-seasons"


def _histories(
    design: Design, fit: Fit, schedule: Schedule, draws: np.ndarray, random: np.random.Generator
) -> Iterator[Check]:
    if fit.cells["trials"].max() < 2:
        return
    if schedule.kind == "fixed":
        test = predictive_test(design.histories, design.cells.surveyed, draws, random)
        simulated = "Surveys simulated from the model have detection histories like the real ones."
        remedy = (
            "Detection probably differs between sites in a way that the model lacks, which makes occupancy come out "
            f"too low. Add covariates or iid({design.surveys.site_column or 'site'}) to the detection formula. If "
            "visits follow each other closely, merge them into longer occasions."
        )
    else:
        test = sequential_test(design.histories, schedule, draws, random)
        simulated = (
            "The number of visits depended on what they found, so each was simulated given those before it. The "
            "simulated detections are like the real ones."
        )
        remedy = (
            "Detection probably changes from visit to visit, or differs between sites, in a way that the model lacks. "
            "That biases occupancy, above all where visits stop at a detection. Add covariates such as date, effort "
            "or habitat to the detection formula."
        )
    fit.record["posterior_predictive"] = test
    found = list(_misfits(test, _units(fit)))
    yield verdict("detection histories", not found, " ".join(found) or simulated, remedy)


def _misfits(test: dict[str, Any], units: str) -> Iterator[str]:
    """A sentence for each comparison of the posterior predictive test that fails."""
    if "dispersion" in test and test["dispersion_p_value"] < LEVEL and test["dispersion"] > _DISPERSION:
        yield (
            f"Where the species was found, the number of detections varies {test['dispersion']:.2f} times as much as "
            f"the model expects ({_chance(test['dispersion_p_value'])})."
        )
    openings = {
        "counts": "The number of detections is {detections}",
        "first_detections": "The first detection came on visit {visit}",
        "later_detections": "The number of detections after the first is {detections}",
    }
    classes = sum(len(test.get(table, [])) for table in openings)
    for table, opening in openings.items():
        rows = test.get(table, [])
        missed = [row for row in rows if abs(row["observed"] - row["replicated"]) > _MISCOUNT * row["replicated"]]
        if missed and (worst := min(missed, key=lambda row: row["p_value"]))["p_value"] < LEVEL / classes:
            yield (
                f"{opening.format(**worst)} at {worst['observed']:,} {units}, but at about "
                f"{worst['replicated']:,.0f} in surveys simulated from the model."
            )


def _seasons(design: Design, fit: Fit, schedule: Schedule, draws: np.ndarray) -> Iterator[Check]:
    count = fit.cells["season"].nunique()
    if count < 2:
        return
    test = fit.record["by_season"] = season_test(design, schedule, draws)
    column = written_name(design.surveys.season_column or "season")
    term = f"iid({column})" if count >= SEASONS_FOR_NOISE and not design.flat else f"C({column})"
    found, remedies = [], []
    if test["found_p_value"] < LEVEL:
        worst = max(test["seasons"], key=lambda row: abs(row["residual"]))
        found.append(
            "The number of sites with a detection differs between seasons more than the model allows "
            f"({_chance(test['found_p_value'])}). In {worst['season']} it is {worst['found']:,}, where about "
            f"{worst['expected']:,.0f} are expected."
        )
        where = "colonisation and extinction formulas" if design.model.kind == "dynamic" else "occupancy formula"
        remedies.append(f"Add {term} to the {where}, or a covariate that explains the good and bad seasons.")
    if test["detections_p_value"] < LEVEL:
        found.append(
            "Where the species was found, it was detected more readily in some seasons than the model allows "
            f"({_chance(test['detections_p_value'])})."
        )
        remedies.append(f"Add {term} to the detection formula, or a change in detection may pass for one in occupancy.")
    if term.startswith("C("):
        remedies.append(f"{term} takes the place of a trend in that formula.")
    yield verdict(
        "seasons",
        not found,
        " ".join(found) or "The residuals differ no more between seasons than chance allows.",
        " ".join(
            ["Any trend, change or probability of decline from this model is surer than it should be.", *remedies]
        ),
    )


def _autocorrelation(design: Design, fit: Fit, random: np.random.Generator) -> Iterator[Check]:
    xy, site = design.surveys.xy, fit.cells["site"].to_numpy()
    if xy is None or len(xy) < _FEWEST_SITES or not np.ptp(xy, axis=0).any():
        return
    by_site = np.bincount(site, fit.cells["residual"]) / np.sqrt(np.bincount(site))
    sample = np.sort(random.permutation(len(xy))[:MORAN_SITES])
    test = fit.record["moran"] = morans_i(xy[sample], by_site[sample])
    passed = test["p_value"] >= LEVEL or test["i"] < _MORAN
    has_field = any(isinstance(term, Spatial) for _, term in design.model.terms)
    remedy = "a finer mesh, or spatial() in the other formula" if has_field else "spatial() in the occupancy formula"
    yield verdict(
        "spatial autocorrelation",
        passed,
        f"The residuals of neighbouring sites are {'no more' if passed else 'more'} alike than chance allows "
        f"(Moran's I = {test['i']:.3f}, {_chance(test['p_value'])}).",
        "The model misses a spatial pattern, so its intervals are too narrow. Map the residuals to look for a missing "
        f"covariate, or try {remedy}.",
    )


def _chance(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"

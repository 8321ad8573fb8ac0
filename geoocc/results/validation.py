"""How well a model predicts surveys that it has not seen."""

import inspect
import math
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from scipy.special import logsumexp

from geoocc import parallel, progress
from geoocc.errors import GeooccError, suggestion
from geoocc.files import PathLike, staged
from geoocc.gis.crs import Plane
from geoocc.gis.ground import diameter
from geoocc.inference.leave_out import Groups, Prediction, leave_out, predict
from geoocc.inference.methods import solve
from geoocc.inference.mode import Singular
from geoocc.model.design import Design, build_design
from geoocc.model.latent import require_seasons
from geoocc.model.refinement import refine_mesh
from geoocc.results import folds
from geoocc.results.computation import computation_checks
from geoocc.results.estimability import prior_scores
from geoocc.results.fitting import check_settings
from geoocc.results.scores import batches
from geoocc.results.verdicts import Check, FailedChecks
from geoocc.surveys import Surveys, write_table

VALIDATION_FILES = ("cv.json", "cv.csv")
_BLOCKS_ACROSS = 8  # the sites' extent, by default


@dataclass(frozen=True, eq=False, repr=False)
class Validation:
    """What `cross_validate` returns.

    Attributes
    ----------
    table
        A row per surveyed site and season: `site`, `season`, `log_score`, `psi` as predicted without it, and
        `left_out`, the number of site-seasons that were left out with it, itself included. Blocks add `fold`.
        `failed_checks` names the checks of the computation that any of the fits failed.
    settings
        What was left out, the formulas, the method that ran, whether it converged, and its `checks`.
    """

    table: pd.DataFrame
    settings: dict[str, Any]

    @property
    def log_score(self) -> float:
        """The mean natural log of the predictive probability of a site-season's history. Higher is better."""
        return float(self.table["log_score"].mean())

    @property
    def standard_error(self) -> float:
        """Of `log_score`, with sites as the independent units."""
        by_site = (self.table["log_score"] - self.log_score).groupby(self.table["site"]).sum()
        return float(math.sqrt(len(by_site)) * by_site.std() / len(self.table))

    def __repr__(self) -> str:
        text = (
            f"Log score {self.log_score:.4f} (standard error {self.standard_error:.4f}) over {len(self.table):,} "
            f"site-seasons. Higher is better.\nLeft out: {self.settings['left_out']}; "
            f"{self.table['left_out'].mean():,.1f} site-seasons at a time, on average."
        )
        failed = FailedChecks.of(self.settings)
        if not failed:
            return text
        details = [
            f"FAILED {check['name']}: {check['message']} {check['advice']}"
            for check in self.settings["checks"]
            if not check["passed"]
        ]
        return "\n".join([text, failed.notice, *details])

    def write(self, folder: PathLike) -> None:
        """Write `cv.json` and `cv.csv`."""
        record = {"log_score": self.log_score, "standard_error": self.standard_error, "site_seasons": len(self.table)}
        with staged(folder) as scratch:
            (scratch / "cv.json").write_bytes(msgspec.json.format(msgspec.json.encode(record | self.settings)) + b"\n")
            write_table(self.table, scratch / "cv.csv")


def cross_validate(
    surveys: Surveys,
    *,
    buffer: float | str | None = None,
    window: int | None = None,
    groups: str | None = None,
    blocks: float | str | bool | None = None,
    method: str = "auto",
    seed: int = 1,
    **model: Any,
) -> Validation:
    """Score a model on each surveyed site-season, as predicted without it and its group.

    Give one of `buffer`, `groups` and `blocks`. With none, each site is left out alone.

    Parameters
    ----------
    surveys
        From `read_surveys`.
    buffer
        Leave out the sites within this distance too, such as "25 km". Needs no refit.
    window
        With a buffer, leave out only this many seasons on either side. By default all seasons are left out.
    groups
        A column or region layer. Site-seasons that share its value are left out together. Needs no refit.
    blocks
        The side of square blocks, or True for an eighth of the sites' extent. They are dealt into five folds, and the
        model is fitted again without each fold.
    method, seed, **model
        As in `geoocc.fit`.
    """
    check_settings(method, seed)
    if not isinstance(surveys, Surveys):
        raise GeooccError("cross_validate() takes surveys, not a path or table. Read them with geoocc.read_surveys().")
    known = [*inspect.signature(build_design).parameters, "buffer", "window", "groups", "blocks", "seed"]
    if unknown := [name for name in model if name not in known]:
        raise GeooccError(f"cross_validate() has no option '{unknown[0]}'. {suggestion(unknown[0], known)}")
    design = build_design(surveys, method=method, **model)
    return validate_design(design, buffer=buffer, window=window, groups=groups, blocks=blocks, method=method, seed=seed)


def validate_design(
    design: Design,
    *,
    buffer: float | str | None = None,
    window: int | None = None,
    groups: str | None = None,
    blocks: float | str | bool | None = None,
    method: str = "auto",
    seed: int = 1,
) -> Validation:
    """`cross_validate` for a model that has been set up."""
    check_settings(method, seed)
    if method == "ml" and not design.flat:
        raise GeooccError('method = "ml" needs a model that was set up for it, without priors.')
    method, blocks = "ml" if design.flat else method, None if blocks is False else blocks
    if (buffer is not None or window is not None) + (groups is not None) + (blocks is not None) > 1:
        raise GeooccError("Give only one of `buffer` (with or without `window`), `groups` and `blocks`.")
    surveys, cells = design.surveys, design.cells
    if len(surveys.site_ids) < 2:
        raise GeooccError("Cross-validation needs at least two sites.")
    with parallel.using():
        design = refine_mesh(design).design
        if blocks is not None:
            prediction, columns, settings = _refit_blocks(design, blocks, method, seed)
        else:
            plan, settings = _buffers(design, buffer, window) if groups is None else _named_groups(design, groups)
            prediction, columns, ran = _without_refits(design, plan, method, seed)
            settings |= ran
    columns = {
        "site": surveys.site_ids[cells.site],
        "season": np.array(surveys.seasons)[cells.season],
        **prediction._asdict(),
        **columns,
    }
    settings |= {"seed": int(seed), "formulas": {name: part.formula for name, part in design.model.parts.items()}}
    table = pd.DataFrame({name: column[cells.surveyed] for name, column in columns.items()})
    failed = FailedChecks.of(settings)
    failed.warn_if_unreliable(stacklevel=3, advice="cv.json and Validation.settings")
    return Validation(failed.mark(table), settings)


def _distance(surveys: Surveys, given: Any, what: str, *, allow_zero: bool = False) -> float:
    if surveys.plane is not None:
        return surveys.plane.distance(given, what, allow_zero=allow_zero)
    if allow_zero and Plane(None, None).distance(given, what, allow_zero=True) == 0:
        return 0.0
    raise GeooccError(
        f"{what} needs the sites' coordinates. Give `x`, `y` and `crs`, or use a buffer of 0 or `groups`."
    )


def _buffers(design: Design, buffer: Any, window: Any) -> tuple[Groups, dict[str, Any]]:
    surveys = design.surveys
    distance = _distance(surveys, 0 if buffer is None else buffer, "The buffer", allow_zero=True)
    if window is not None:
        if isinstance(window, bool) or not isinstance(window, Integral) or int(window) < 0:
            raise GeooccError(f"The window is {window!r}, but it must be a whole number of seasons, zero or more.")
        if (window := int(window)) and len(surveys.seasons) > 1:
            require_seasons(surveys, "A window", ordered=True)
    shown = surveys.plane.format(distance) if surveys.plane and distance else "0"
    words = f"each site with those within {shown}" if distance else "each site alone"
    words += "" if window is None else f", in its season and {window} on either side"
    return folds.buffered(design, distance, window), {"left_out": words, "buffer": shown, "window": window}


def _named_groups(design: Design, name: str) -> tuple[Groups, dict[str, Any]]:
    return folds.labelled(design, name), {"left_out": f"each group of '{name}'", "groups": name}


def _without_refits(
    design: Design, plan: Groups, method: str, seed: int
) -> tuple[Prediction, dict[str, np.ndarray], dict[str, Any]]:
    sizes = plan.members @ np.diff(plan.pieces.indptr)
    if sizes.max() == design.cells.surveyed.sum():
        raise GeooccError("That leaves out every survey at once. Use a smaller buffer, or at least two groups.")
    problem = design.problem()
    posterior = solve(problem, method, seed)
    pairs = zip(problem.hyperparameters, posterior.hyperparameters, strict=True)
    scores = np.array([prior_scores(prior, values).mean() for prior, values in pairs])
    draws = np.array(posterior.diagnostics["estimate"])[:, None] if design.flat else posterior.latent
    try:
        prediction = leave_out(problem, scores, draws, plan, np.random.default_rng([seed, 2]))
    except Singular:
        raise GeooccError(
            "Without one of the groups the model cannot be estimated. Use smaller groups, a simpler model or `blocks`."
        ) from None
    ran: dict[str, Any] = {"refits": 0, "method": posterior.method, "converged": posterior.converged}
    ran["checks"] = computation_checks(posterior)
    return prediction, {"left_out": sizes[plan.owner[plan.target]]}, ran


def _refit_blocks(
    design: Design, blocks: Any, method: str, seed: int
) -> tuple[Prediction, dict[str, np.ndarray], dict[str, Any]]:
    surveys, cells = design.surveys, design.cells
    if surveys.plane is None or surveys.xy is None:
        raise GeooccError("Blocks need the sites' coordinates. Give `x`, `y` and `crs`, or use `groups`.")
    size = diameter(surveys.xy) / _BLOCKS_ACROSS if blocks is True else surveys.plane.distance(blocks, "The block size")
    fold = folds.block_folds(surveys.xy, size or 1, np.random.default_rng([seed, 2]))[cells.site]
    if (count := int(fold.max()) + 1) < 2:
        raise GeooccError(f"One block of {surveys.plane.format(size)} holds every site. Use smaller blocks.")
    result, converged = Prediction(np.empty(len(fold)), np.empty(len(fold))), True
    methods: list[str] = []
    checks: dict[str, Check] = {}  # of each name, the first that failed, or else the last
    for one in range(count):
        progress.report("Refitting", one / count)
        hidden = fold == one
        with progress.listening(None):
            posterior = solve(design.problem(~hidden[cells.of_visit]), method, seed)
        draws, histories = design.effects(posterior.latent), design.histories.keep_visits(hidden[cells.of_visit])
        runs = batches(len(fold), draws.shape[1])
        scores, psi = zip(*(predict(histories, hidden, draws[:, run].astype(float)) for run in runs), strict=True)
        shares = np.array([[run.stop - run.start] for run in runs]) / draws.shape[1]
        result.log_score[hidden] = logsumexp(scores, axis=0, b=shares)[hidden]
        result.psi[hidden] = (shares * psi).sum(axis=0)[hidden]
        methods, converged = [*methods, posterior.method], converged and posterior.converged
        for check in computation_checks(posterior):
            if check["name"] not in checks or checks[check["name"]]["passed"]:
                checks[check["name"]] = check | {"message": f"Without fold {one + 1}: {check['message']}"}
    progress.report("Refitting", 1)
    shown = surveys.plane.format(size)
    settings = {"left_out": f"each of {count} folds of blocks {shown} wide", "blocks": shown, "refits": count}
    settings |= {"method": ", ".join(sorted(set(methods))), "converged": converged, "checks": list(checks.values())}
    return result, {"left_out": np.bincount(fold[cells.surveyed])[fold], "fold": fold + 1}, settings

"""Fit one study and score it against its truth."""

import time
import warnings
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

import geoocc
from benchmarks.gauntlet.ranks import rank_truths
from benchmarks.gauntlet.soundness import find_flaws
from benchmarks.gauntlet.studies import Study, build_study
from geoocc import parallel

QUANTITIES = ("psi", "coefficients", "hyperparameters")
_ROUNDING = 1e-6  # of a probability in single precision


@dataclass
class Result:
    """One line of the results file.

    Attributes
    ----------
    method, ran
        The method that was asked for, and the one that ran.
    seconds
        The processor time of `geoocc.fit`.
    flaws
        Why the fit is unsound. A sound fit has none.
    coverage
        For each of `QUANTITIES` that the study has, the share of its 95% intervals that hold the truth.
    claimed, real
        The mean posterior variance and the mean squared error, of psi and of the coefficients.
    ranks
        For a truth from the prior, its ranks by kind of parameter.
    """

    seed: int
    scale: float
    method: str
    truth: str
    traits: dict[str, list[str]]
    formulas: dict[str, str]
    ran: str = "raised"
    seconds: float = 0.0
    flaws: list[str] = field(default_factory=list)
    coverage: dict[str, float] = field(default_factory=dict)
    claimed: dict[str, float] = field(default_factory=dict)
    real: dict[str, float] = field(default_factory=dict)
    ranks: dict[str, list[int]] = field(default_factory=dict)


def run_study(seed: int, scale: float = 1.0, method: str = "auto") -> Result:
    """Build, fit and score a study on one thread. An error in fitting or predicting is a flaw of that study."""
    with parallel.using(1), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        study = build_study(seed, scale)
        result = Result(seed, scale, method, study.plan.truth, study.plan.traits(), study.formulas)
        began = time.process_time()
        try:
            try:
                fit = geoocc.fit(study.surveys, **study.keywords, method=method)
            finally:
                result.seconds = time.process_time() - began
            _score(result, study, fit)
        except Exception as error:
            result.flaws.append(f"raised {type(error).__name__}: {error}")
    return result


def _score(result: Result, study: Study, fit: geoocc.Fit) -> None:
    result.ran = fit.record["method"]
    psi = fit.predict(study.places).assign(true=study.psi.ravel())
    result.flaws = find_flaws(fit, psi, study.tries)

    names = ["part", "term", "parameter"]
    estimates = fit.summary().set_index(names).loc[[one[:3] for one in study.parameters]]
    estimates = estimates.reset_index().assign(true=[one.true for one in study.parameters])
    is_coefficient = estimates["parameter"] == "coefficient"
    result.coverage["psi"] = _covered(psi, _ROUNDING)
    result.coverage["coefficients"] = _covered(estimates[is_coefficient])
    if not is_coefficient.all():
        result.coverage["hyperparameters"] = _covered(estimates[~is_coefficient])

    # A range's posterior has no variance, so hyperparameters have no such ratio.
    for quantity, table in {"psi": psi, "coefficients": estimates[is_coefficient]}.items():
        claimed = np.mean(table["sd"].to_numpy() ** 2)
        real = np.mean((table["mean"] - table["true"]).to_numpy() ** 2)
        if np.isfinite(claimed + real):
            result.claimed[quantity] = float(claimed)
            result.real[quantity] = float(real)
    if study.plan.truth == "prior":
        result.ranks = rank_truths(fit, study)


def _covered(table: pd.DataFrame, slack: float = 0.0) -> float:
    return float(table["true"].between(table["lower"] - slack, table["upper"] + slack).mean())

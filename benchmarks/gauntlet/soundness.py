"""What can be seen to be wrong with a fit without knowing the truth."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

import geoocc

_STATISTICS = ["mean", "sd", "lower", "median", "upper"]
_LOPSIDED = 1e-3  # the least share of an interval on either side of its median; a range's prior has 0.03
_NO_WIDTH = 1e-6  # relative to the median: ten times the rounding of single precision
_SATURATED = 1e-3  # this near to 0 or 1, an honest interval for a probability can be narrower than its rounding
_MONTE_CARLO = 3.0  # allowance for the error in a log marginal likelihood and in a mean log-likelihood
_OCCAM = 200.0  # more than a few coefficients and hyperparameters can cost a log marginal likelihood


def find_flaws(fit: geoocc.Fit, psi: pd.DataFrame, tries: int) -> list[str]:
    """Why the fit is unsound, if it is. `psi` is from `fit.predict`, and `tries` counts the chances of a detection."""
    summary, record = fit.summary(), fit.record
    passed = fit.checks().set_index("name")["passed"]
    inner = psi[psi["median"].between(_SATURATED, 1 - _SATURATED)]
    found = {
        "did not converge": not (record["converged"] and passed["convergence"]),
        "failed the approximation check": not passed.get("approximation", True),
        "summary not finite": not np.isfinite(summary[_STATISTICS].to_numpy()).all(),
        "psi not finite": not (np.isfinite(psi[_STATISTICS].to_numpy()).all() and np.isfinite(fit.fitted().psi).all()),
        "WAIC not finite": not math.isfinite(record.get("waic", math.nan)),
        "an interval of no width": _is_narrow(summary) or _is_lopsided(summary) or _is_narrow(inner),
        "impossible log marginal likelihood": not _is_possible_evidence(record, tries),
    }
    return [flaw for flaw, present in found.items() if present]


def _is_narrow(table: pd.DataFrame) -> bool:
    return bool((table["upper"] - table["lower"] <= _NO_WIDTH * table["median"].abs()).any())


def _is_lopsided(table: pd.DataFrame) -> bool:
    """Whether half of some interval has no width, as when most of the draws are one value."""
    shorter = np.minimum(table["upper"] - table["median"], table["median"] - table["lower"])
    return bool((shorter <= _LOPSIDED * (table["upper"] - table["lower"])).any())


def _is_possible_evidence(record: Mapping[str, Any], tries: int) -> bool:
    """Whether the log marginal likelihood is finite and within the bounds that hold for every model.

    It is the log of a probability. It falls short of the posterior mean of the log-likelihood by the divergence of the
    posterior from the prior. And no model with intercepts does much worse than a coin tossed at every try.
    """
    evidence = record.get("log_marginal_likelihood", math.nan)
    mean_log_likelihood = (record["dic_parameters"] - record["dic"]) / 2
    return -tries * math.log(2) - _OCCAM < evidence < min(0.0, mean_log_likelihood + _MONTE_CARLO)

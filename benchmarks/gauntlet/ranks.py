"""Simulation-based calibration: a truth from the prior has a uniform rank among draws from the exact posterior."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.stats import chi2

import geoocc
from benchmarks.gauntlet.studies import Study

DRAWS = 49  # so few, spread over the whole sample, that they are nearly independent
_SITES = 4
_RESOLVED = 1e-5  # single precision cannot order probabilities nearer than this to 1, so they tie
_DEGREE = 4  # odd degrees find bias and skew, and even ones a wrong width or wrong tails


def rank_truths(fit: geoocc.Fit, study: Study) -> dict[str, list[int]]:
    """Ranks from 0 to `DRAWS`, by kind: of every parameter, and of psi at a few sites in the last season."""
    random = np.random.default_rng([study.seed, 2])
    columns = {tuple(name): column for column, name in enumerate(fit.model.parameters)}
    trace = fit.trace.reshape(-1, len(columns))
    trace = trace[_spread(len(trace))]
    ranks: dict[str, list[int]] = {}
    for one in study.parameters:
        draws = trace[:, columns[one.part, one.term, one.parameter]]
        ranks.setdefault(one.kind, []).append(rank_among(random, one.true, draws))

    truths = study.psi[:_SITES, -1].clip(_RESOLVED, 1 - _RESOLVED)
    psi = _psi_draws(fit, study.places[:_SITES]).clip(_RESOLVED, 1 - _RESOLVED)
    ranks["psi"] = [rank_among(random, true, draws) for true, draws in zip(truths, psi.T, strict=True)]
    return ranks


def rank_among(random: np.random.Generator, true: float, draws: np.ndarray) -> int:
    """How many draws are below the truth, with ties broken at random."""
    return int((draws < true).sum() + random.integers((draws == true).sum(), endpoint=True))


def _spread(count: int) -> np.ndarray:
    return np.linspace(0, count - 1, DRAWS).astype(int)


def _psi_draws(fit: geoocc.Fit, places: Any) -> np.ndarray:
    """(DRAWS, places) in the last season. `predict` gives only summaries, so it is handed one draw at a time."""
    season = fit.model.seasons[-1]
    draws = []
    for column in _spread(fit.draws.shape[1]):
        pair = [column, column]
        single = replace(fit, draws=fit.draws[:, pair], hyperparameters=fit.hyperparameters[:, pair])
        draws.append(single.predict(places, seasons=season)["mean"].to_numpy())
    return np.array(draws)


def uniformity(studies: Sequence[Sequence[int]]) -> float:
    """The p-value of Neyman's smooth test that the ranks are uniform.

    Ranks within one study are correlated, so each study gives one mean score and the variance is estimated from those.
    The statistic cannot exceed the number of studies, so it takes about 30 of them to reject anything.
    """
    polynomials = legvander(np.linspace(-1, 1, DRAWS + 1), _DEGREE)[:, 1:]
    polynomials -= polynomials.mean(axis=0)
    scores = np.array([polynomials[list(ranks)].mean(axis=0) for ranks in studies])
    total = scores.sum(axis=0)
    return float(chi2.sf(total @ np.linalg.pinv(scores.T @ scores) @ total, _DEGREE))

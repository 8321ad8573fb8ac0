"""Residuals summed by season: whether seasons differ by more than the model allows.

Sites share their seasons. If a model lacks that shared noise, it takes one good year for hundreds of independent
witnesses to a trend. The sums are of plain residuals, because randomised ones would drown a rare species in noise.
"""

from typing import Any

import numpy as np
from scipy.special import chdtrc, xlogy

from geoocc.inference.histories import Histories, softplus_and_sigmoid
from geoocc.model.design import Design
from geoocc.results.residuals import moments_if_seen
from geoocc.results.sequential import presence_before, search
from geoocc.surveys.stopping import Schedule

_DRAWS = 20  # their median statistic is steady to about a quarter of one draw's noise
_LEAST_VARIANCE = 5.0  # of a season's number of detections, under which its sum is too skewed to be taken as normal


def season_test(design: Design, schedule: Schedule, draws: np.ndarray) -> dict[str, Any]:
    """Test where the species was found in each season, and how often it was detected there.

    Under the right model, a sum of squared residuals at one posterior draw is chi-squared with a degree of freedom for
    each season, whatever was fitted. The median over draws varies less than that, so the p-values are cautious.
    """
    histories, season = design.histories, design.cells.season
    surveyed = np.unique(season[design.cells.surveyed])
    chosen = draws[:, : 2 * _DRAWS : 2].T.astype(float)  # neighbouring draws may mirror each other
    sums = [_found(histories, schedule, season, latent)[:, surveyed] for latent in chosen]
    observed, expected, residuals = np.moveaxis(np.array(sums), 1, 0)
    repeats = np.array([_repeats(histories, schedule, season, latent)[surveyed] for latent in chosen])
    repeats = repeats[:, np.isfinite(repeats).all(axis=0)]
    return {
        "found_p_value": _p_value(residuals),
        "detections_p_value": _p_value(repeats),
        "seasons": [
            {
                "season": design.model.seasons[index],
                "found": int(observed[0, column]),
                "expected": float(expected[:, column].mean()),
                "residual": float(residuals[:, column].mean()),
            }
            for column, index in enumerate(surveyed)
        ],
    }


def _p_value(residuals: np.ndarray) -> float:
    """From draws by seasons. One season has no other to differ from."""
    seasons = residuals.shape[1]
    return float(chdtrc(seasons, np.median((residuals**2).sum(axis=1)))) if seasons > 1 else 1.0


def _found(histories: Histories, schedule: Schedule, season: np.ndarray, latent: np.ndarray) -> np.ndarray:
    """By season, the number of sites with a detection, its expectation given earlier seasons, and its residual."""
    if schedule.kind == "fixed":
        design, _, trials = histories.pooled
        finding = -np.expm1(-(trials @ softplus_and_sigmoid(design @ latent)[0]))
        cell = np.flatnonzero(np.diff(trials.indptr))
        found, chance = histories.seen[cell], (presence_before(histories, latent) * finding)[cell]
    else:
        steps = search(histories, schedule, latent)
        cell, found, chance = steps.cell, steps.found, steps.hazard
    chance = chance.clip(1e-12, 1 - 1e-12)
    tries, observed, expected, variance = (
        np.bincount(season[cell], values, season.max() + 1)
        for values in (np.ones(len(cell)), found, chance, chance * (1 - chance))
    )
    # The root of the binomial deviance is nearly normal even for a few sites. Unequal chances shrink its variance.
    with np.errstate(invalid="ignore", divide="ignore"):  # in seasons with no survey
        missed = tries - observed
        deviance = 2 * (xlogy(observed, observed / expected) + xlogy(missed, missed / (tries - expected)))
        deviance *= expected * (1 - expected / tries) / variance
    return np.array([observed, expected, np.sign(observed - expected) * np.sqrt(deviance.clip(0))])


def _repeats(histories: Histories, schedule: Schedule, season: np.ndarray, latent: np.ndarray) -> np.ndarray:
    """By season, the residual of the number of detections where the species was found, or NaN if they are too few."""
    if schedule.kind == "fixed":
        design, detections, trials = histories.pooled
        mean, variance, _ = moments_if_seen(trials, *softplus_and_sigmoid(design @ latent))
        cell = np.flatnonzero(histories.seen)
        error, variance = (detections.sum(axis=1) - mean)[cell], variance[cell]
    else:
        later = ~schedule.searching
        visit, tries = schedule.visit[later], schedule.trials[later]
        chance = softplus_and_sigmoid(histories.detection @ latent)[1][visit]
        cell, index = np.unique(histories.cell[visit], return_inverse=True)
        error = np.bincount(index, schedule.detections[later] - tries * chance)
        variance = np.bincount(index, tries * chance * (1 - chance))
    errors, variances, counts = (
        np.bincount(season[cell], values, season.max() + 1) for values in (error, variance, np.ones(len(cell)))
    )
    usable = variances >= _LEAST_VARIANCE
    residuals = np.full(len(errors), np.nan)
    if usable.any():
        # Differences between the sites of one season are another check's business, so they widen the yardstick.
        within = error - (errors / np.maximum(counts, 1))[season[cell]]
        dispersion = max(1.0, within @ within / variance.sum())
        residuals[usable] = errors[usable] / np.sqrt(dispersion * variances[usable])
    return residuals
